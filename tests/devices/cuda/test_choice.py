"""How `auto` and `adamas devices` treat a GPU."""

import pytest

pytestmark = pytest.mark.slow

CHOOSE = """
    from adamas.devices.choice import automatic_choice

    gpu.configure({})
    choice, said = scenes.said_by(automatic_choice)
    print(choice, "tested" if "cuGraphLaunch" in gpu.calls() else "untested", said)
"""
LIST = """
    from typer.testing import CliRunner
    from adamas.cli import app

    gpu.configure({})
    result = CliRunner().invoke(app, ["devices"], catch_exceptions=False)
    print(result.stdout, "exit", result.exit_code)
"""


def test_auto_takes_a_gpu_that_passes_its_self_test_and_remembers_that(on_standin):
    script = CHOOSE.format("version=13010")
    said = "Adamas chose cuda:0 (Stand-in GPU, sm_90, driver for CUDA 13.1, NVRTC "
    assert on_standin(script).startswith(f"cuda:0 tested {said}")
    assert on_standin(script).startswith(f"cuda:0 untested {said}")


def test_auto_says_why_it_leaves_a_gpu_that_computes_wrongly(on_standin):
    output = on_standin(CHOOSE.format("computes_wrongly=1"))
    assert output.startswith("cpu tested Adamas is not using cuda:0, which failed its self-test: its results")
    assert output.endswith("Adamas chose the cpu.")


def test_auto_says_why_it_leaves_a_gpu_whose_driver_is_too_old(on_standin):
    output = on_standin(CHOOSE.format("version=11080"))
    assert output.startswith("cpu untested Adamas is not using cuda:0. The NVIDIA driver supports CUDA 11.8")


def test_devices_lists_each_gpu_with_its_self_test(on_standin):
    lines = [" ".join(line.split()) for line in on_standin(LIST.format("version=13030, gpus=2")).splitlines()]
    for name in ("cuda:0", "cuda:1"):
        (at,) = (number for number, line in enumerate(lines) if line.startswith(name))
        assert lines[at].startswith(f"{name} Stand-in GPU, sm_90, driver for CUDA 13.3")
        assert lines[at + 1] == "self-test passed"
    assert lines[-2:] == ["auto chooses cuda:0", "exit 0"]


def test_devices_fails_if_a_gpu_computes_wrongly(on_standin):
    output = on_standin(LIST.format("computes_wrongly=1"))
    assert "self-test FAILED: its results are wrong" in output
    assert output.endswith("chooses cpu\n exit 1")
