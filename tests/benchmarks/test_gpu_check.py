import json
from types import SimpleNamespace

import pytest

from adamas.bench.worker import ChildError
from adamas.errors import AdamasError
from benchmarks.gpu_check import command, find_devices, stages
from benchmarks.harness import ROOT
from benchmarks.race import gpu
from benchmarks.race.results import RunResult

BOTH = {"cuda:0": "A card", "opencl:0": "The same card"}


@pytest.fixture
def machine(monkeypatch):
    """Stands in for every child process. A test changes what they answer."""
    machine = SimpleNamespace(devices=BOTH, accuracy=0.97, torch="usable", broken=None, commands=[])
    machine.step_ms = {
        "adamas@cuda:0": 1,
        "adamas@opencl:0": 2,
        "torch-eager@cuda:0": 2,
        "torch-graph@cuda:0": 0.5,
    }
    machine.losses, machine.vendor = {}, "installed"

    def run_python(arguments, environment, seconds, echo=False):
        line = " ".join(arguments)
        machine.commands.append((line, environment))
        if machine.broken and machine.broken in line:
            raise ChildError("exit status 1")
        answers = {
            "find_devices": json.dumps({"devices": machine.devices}),
            "adamas train": f"test accuracy {machine.accuracy}",
            "profile_kernels": '"a table of kernels"',
            "import torch": machine.torch,
            "cudnn": machine.vendor,
        }
        return next((answer for key, answer in answers.items() if key in line), "")

    def run_in_fresh_worker(folder, name, workloads, *_, **__):
        return dict.fromkeys(
            workloads, RunResult(machine.step_ms[name], 1, None, machine.losses.get(name, 0.4), 0.2)
        )

    monkeypatch.setattr(stages, "run_python", run_python)
    monkeypatch.setattr(gpu, "run_python", run_python)
    monkeypatch.setattr(gpu, "run_in_fresh_worker", run_in_fresh_worker)
    monkeypatch.setattr(gpu, "save_workload_data", lambda *_: "some rows")
    monkeypatch.setattr("adamas.bench.contenders.find_spec", lambda _: True)
    return machine


@pytest.fixture
def check(machine, tmp_path, capsys):
    def run():
        status = command.main(["--json", str(tmp_path / "check.json")])
        document = json.loads((tmp_path / "check.json").read_text())
        failed = [stage["stage"] for stage in document["stages"] if not stage["passed"]]
        assert status == bool(failed)
        return failed, capsys.readouterr().out.partition("== summary")[2], document

    return run


def test_a_sound_machine_passes_and_the_summary_has_the_card_the_ratios_and_the_goal(check, machine):
    failed, text, document = check()
    assert not failed
    assert "cuda:0: A card" in text
    assert "adamas@cuda:0 is 0.50 (0.50 to 0.50) times as fast as torch-graph@cuda:0" in text
    assert "adamas@opencl:0 is 0.50 (0.50 to 0.50) times as fast as adamas@cuda:0" in text
    assert "adamas@cuda:0 REACHED it, adamas@opencl:0 MISSED it" in text
    assert list(document["profiles"]) == list(BOTH)
    tested = [given["ADAMAS_TEST_DEVICES"] for line, given in machine.commands if "pytest" in line]
    assert tested == ["cuda:0,opencl:0", "cuda:0,opencl:0", "cuda:0"]


def test_without_the_vendors_libraries_their_tests_are_skipped_with_the_remedy(check, machine):
    machine.vendor = "absent"
    failed, text, _ = check()
    assert not failed
    assert 'SKIPPED, for want of cuDNN or cuBLASLt: pip install ".[vendor]"' in text
    assert not any(stages.VENDOR_TESTS in line for line, _ in machine.commands)


def test_the_shared_tests_are_where_the_check_looks():
    assert (ROOT / stages.SHARED_TESTS).is_file()
    assert (ROOT / stages.VENDOR_TESTS).is_file()
    features = set(stages.feature_test_paths())
    assert {"tests/tracing", "tests/inference/test_jacobian.py"} <= features
    assert not {stages.SHARED_TESTS, "tests/tracing/test_models_under_jit.py"} & features, "none runs twice"


def test_no_gpu_fails_after_listing_the_devices(check, machine):
    machine.devices = {}
    failed, text, document = check()
    assert failed == ["find"]
    assert "No GPU was found" in text
    assert [stage["stage"] for stage in document["stages"]] == ["find", "self-test"]


@pytest.mark.parametrize(
    ("broken", "stage"),
    [
        (stages.SHARED_TESTS, "tests"),
        (stages.VENDOR_TESTS, "vendor"),
        ("--device cuda:0", "train cuda:0"),
        ("import torch", "race"),
    ],
)
def test_a_failed_stage_does_not_stop_the_rest(broken, stage, check, machine):
    machine.broken = broken
    failed, _, document = check()
    assert failed == [stage]
    assert len(document["races"]) == 3


@pytest.mark.parametrize(("accuracy", "failures"), [(0.95, 0), (0.9499, 2), ("nan", 2)])
def test_the_sample_must_reach_its_accuracy(accuracy, failures, check, machine):
    machine.accuracy = accuracy
    assert len(check()[0]) == failures


def test_a_torch_without_cuda_is_skipped_with_the_reason_and_no_goal_is_claimed(check, machine):
    machine.torch = "torch 2.13.0 was built without CUDA"
    failed, text, _ = check()
    assert not failed
    assert "Skipping PyTorch: torch 2.13.0 was built without CUDA" in text
    assert "not measured" in text


def test_a_wrong_loss_on_the_second_device_voids_the_race(check, machine):
    machine.losses = {"adamas@opencl:0": 2.3}
    failed, text, document = check()
    assert failed == ["race"]
    assert "NO RESULT" in text
    assert document["goal"]["reached"] == {}


def kind(name, *is_gpu):
    """None stands for a device that does not open."""

    def count():
        if not is_gpu:
            raise AdamasError("No driver.")
        return len(is_gpu)

    def open_device(index):
        if is_gpu[index] is None:
            raise AdamasError("It is busy.")
        return SimpleNamespace(name=f"{name}:{index}", description="", is_gpu=is_gpu[index])

    return SimpleNamespace(count=count, open=open_device)


@pytest.mark.parametrize(
    ("cuda", "opencl", "names", "faults"),
    [
        ([True, True], [False, True, True], ["cuda:0", "opencl:1"], []),
        ([], [False], [], []),
        ([None], [True], ["opencl:0"], ["cuda:0 does not open. It is busy."]),
    ],
)
def test_the_first_real_gpu_of_each_kind_is_found(cuda, opencl, names, faults, monkeypatch):
    kinds = {"cuda": kind("cuda", *cuda), "opencl": kind("opencl", *opencl)}
    monkeypatch.setattr(find_devices.choice, "backend_named", kinds.get)
    found = find_devices.first_gpus()
    assert (list(found.devices), found.faults) == (names, faults)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--data", "."], "mnist=DIR"),
        (["--data", "mnist=no/such"], "not a folder"),
        (["--json", "."], "a file"),
    ],
)
def test_bad_arguments_are_refused(arguments, complaint, capsys):
    with pytest.raises(SystemExit):
        command.parse_options(arguments)
    assert complaint in capsys.readouterr().err
