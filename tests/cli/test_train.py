import json
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors import safe_open

import adamas as ad
from tests.data import dataset_files


@pytest.mark.slow
def test_it_trains_the_sample_prints_the_result_and_saves_the_model(adamas):
    run = adamas("train", "mnist-sample", "--epochs", 2, "--device", "cpu", "--out", "digits")
    results = ad.load("digits").evaluate(*ad.datasets.load("mnist-sample")[1])
    assert run.out == f"test loss {results['loss']:.4f}\ntest accuracy {results['accuracy']:.4f}\n"
    assert results["accuracy"] > 0.9
    assert "epoch 2/2" in run.err


@pytest.mark.slow
def test_cifar10_has_its_own_recipe_resumes_and_plots(adamas, tmp_path):
    folder = dataset_files.write(tmp_path / "data", dataset_files.cifar_files())
    command = ["train", "cifar10", "--data", folder, "--device", "cpu", "--checkpoint", "run", "--resume"]
    assert "Training 1,250,858 parameters on 110 images" in adamas(*command, "--epochs", 1).err
    run = adamas(*command, "--epochs", 2, "--plot", "history.png")
    assert ("epoch 1/2" in run.err, "epoch 2/2" in run.err) == (False, True)
    assert Path("history.png").read_bytes().startswith(b"\x89PNG")
    with safe_open("run", "numpy") as file:
        stored = json.loads(file.metadata()["adamas"])["model"]["training"]
    optimizer = stored["optimizer"]
    assert (optimizer["kind"], optimizer["epsilon"], stored["step"]) == ("RMSprop", 1e-16, 2 * 4)
    assert ad.load("run").learning_rate == pytest.approx(1e-4 / (1 + 8e-6), rel=1e-7)
    assert {"RandomFlip", "RandomTranslation"} < set(adamas("inspect", "run").out.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mnsit"], "The data sets are mnist-sample"),
        (["mnist", "--data", "no-such-folder"], "no-such-folder"),
        (["mnist-sample", "--device", "cuda:99"], "is not available"),
        (["mnist-sample", "--out", "no-such-folder/model"], "not a folder that you can write in"),
        (["mnist-sample", "--out", "."], "it is a folder"),
        (["mnist-sample", "--plot", "history.doc"], "must end in .png"),
        (["mnist-sample", "--resume"], "--resume needs --checkpoint"),
        (["mnist-sample", "--out", "same", "--checkpoint", "./same"], "both name same"),
        (["mnist-sample", "--epochs", "0"], "--epochs"),
    ],
)
def test_a_mistake_is_printed_before_training(adamas, arguments, message):
    run = adamas("train", *arguments)
    assert run.code != 0
    assert message in run.err
    assert (run.out, "Training" in run.err) == ("", False)


@pytest.mark.slow
def test_it_knows_its_version_without_importing_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "adamas", "--version"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == f"adamas {ad.__version__}\n"
    assert "numpy" not in done.stderr
