import os
import pickle
import shutil
import subprocess
import sys

import pytest

import adamas as ad
from adamas.devices import choice
from adamas.devices.base import AbsentError
from tests.support import networks
from tests.support.devices import install_devices
from tests.support.processes import ROOT, output_of


def test_auto_takes_the_first_gpu_that_passes_says_so_and_tests_it_only_once(with_gpus, capsys):
    gpus = with_gpus(False, True, True)
    assert networks.classifier(device="auto").device == networks.classifier(device="auto").device == "cuda:1"
    first, second = capsys.readouterr().err.splitlines()
    assert "not using cuda:0, which failed its self-test: its results are wrong" in first
    assert second == f"Adamas chose cuda:1 ({gpus[1].description})."
    choice.automatic_choice.cache_clear()
    assert choice.automatic_choice() == "cuda:1"
    assert [gpu.builds for gpu in gpus] == [1, 1, 0]


def test_auto_falls_back_to_the_cpu_aloud(with_gpus, capsys):
    with_gpus(False)
    assert networks.classifier(device="auto").device == "cpu"
    assert capsys.readouterr().err.endswith("Adamas chose the cpu.\n")


def test_auto_passes_over_a_device_that_is_not_a_gpu(with_gpus, capsys):
    with_gpus(True)[0].is_gpu = False
    assert (choice.automatic_choice(), capsys.readouterr().err) == ("cpu", "")


@pytest.mark.parametrize("kind", [ad.AdamasError, AbsentError])
def test_auto_reports_a_broken_driver_but_not_an_absent_one(with_gpus, monkeypatch, capsys, kind):
    def count():
        raise kind("No luck.")

    with_gpus()
    install_devices(monkeypatch, "cuda", []).count = count
    said = "" if kind is AbsentError else "Adamas is not using cuda. No luck.\nAdamas chose the cpu.\n"
    assert (choice.automatic_choice(), capsys.readouterr().err) == ("cpu", said)


def test_a_pickled_model_whose_device_was_chosen_for_it_opens_where_there_is_no_gpu(with_gpus):
    with_gpus(True)
    pickled = pickle.dumps(model := networks.classifier(device="auto"))
    with_gpus()
    choice.automatic_choice.cache_clear()
    assert (model.device, pickle.loads(pickled).device) == ("cuda:0", "cpu")


def devices(**environment):
    command = [sys.executable, "-m", "adamas", "devices"]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.slow
def test_devices_lists_and_tests_what_it_finds(opencl):
    run = devices()
    lines = run.stdout.splitlines()
    for name in ("cpu", "opencl:0"):
        assert lines[[line.split()[0] for line in lines].index(name) + 1].strip() == "self-test passed"
    assert (run.returncode, lines[-1].split()[:2]) == (0, ["auto", "chooses"])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="hides the drivers from Linux's loader")
def test_a_missing_driver_or_package_is_named_with_how_to_get_it(opencl, tmp_path):
    script = """
        import sys
        model = networks.classifier()
        for hidden in (None, "pyopencl"):
            sys.modules[hidden] = None
            try:
                model.to("opencl")
            except ad.AdamasError as error:
                print(error)
        print(model.device, networks.same_weights(model, networks.classifier()))
    """
    no_driver, no_package, intact = output_of(script, OCL_ICD_VENDORS=str(tmp_path)).splitlines()
    assert "No OpenCL driver was found" in no_driver
    assert 'pip install ".[opencl]"' in no_package
    assert intact == "cpu True"


@pytest.mark.slow
def test_an_installed_package_adds_a_device(tmp_path):
    source = shutil.copytree(ROOT / "examples" / "interpreter_device", tmp_path / "source")
    site = tmp_path / "site"
    options = ["--quiet", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, source], check=True, capture_output=True
    )
    script = "model = networks.identity(device='interpreter'); print(model.device, model.predict([[3]]))"
    assert output_of(script, PYTHONPATH=str(site)) == "interpreter [[3.]]"

    (site / "adamas_interpreter.py").write_text("raise RuntimeError('broken')")
    listing = devices(PYTHONPATH=str(site), OCL_ICD_VENDORS=str(tmp_path)).stdout
    assert "interpreter not available. The package that provides interpreter" in listing


@pytest.mark.parametrize("name", ["cuda:", "cuda:-1", "CPU", "auto:0", "", None, 0])
def test_a_name_that_is_no_device_lists_those_that_are(name):
    with pytest.raises(ad.AdamasError, match=r'There is no device .* "cpu", "cuda", "opencl"'):
        networks.classifier(device=name)
