import json
import subprocess
import sys

import pytest
from safetensors import safe_open

import adamas as ad
from tests.data import dataset_files


def adamas(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "adamas", *map(str, arguments)], capture_output=True, text=True
    )


def test_it_trains_the_sample_prints_the_result_and_saves_the_model(tmp_path):
    run = adamas("train", "mnist-sample", "--epochs", 2, "--device", "cpu", "--out", tmp_path / "digits")
    results = ad.load(tmp_path / "digits").evaluate(*ad.datasets.load("mnist-sample")[1])
    assert run.stdout == f"test loss {results['loss']:.4f}\ntest accuracy {results['accuracy']:.4f}\n"
    assert results["accuracy"] > 0.9
    assert "epoch 2/2" in run.stderr


def test_cifar10_has_its_own_recipe_resumes_and_plots(tmp_path):
    folder, checkpoint = dataset_files.write(tmp_path / "data", dataset_files.cifar_files()), tmp_path / "run"
    command = [
        "train",
        "cifar10",
        "--data",
        folder,
        "--device",
        "cpu",
        "--checkpoint",
        checkpoint,
        "--resume",
    ]
    assert "Training 1,250,858 parameters on 110 images" in adamas(*command, "--epochs", 1).stderr
    run = adamas(*command, "--epochs", 2, "--plot", tmp_path / "history.png")
    assert ("epoch 1/2" in run.stderr, "epoch 2/2" in run.stderr) == (False, True)
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")
    with safe_open(checkpoint, "numpy") as file:
        stored = json.loads(file.metadata()["adamas"])["model"]["training"]
    optimizer = stored["optimizer"]
    assert (optimizer["kind"], optimizer["epsilon"], stored["step"]) == ("RMSprop", 1e-16, 2 * 4)
    model = ad.load(checkpoint)
    assert model.learning_rate == pytest.approx(1e-4 / (1 + 8e-6), rel=1e-7)
    model.summary(print_fn=(lines := []).append)
    assert {"RandomFlip", "RandomTranslation"} < set(lines[0].split())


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
def test_a_mistake_is_printed_before_training_and_without_a_traceback(arguments, message):
    run = adamas("train", *arguments)
    assert run.returncode != 0
    assert message in run.stderr
    assert (run.stdout, "Traceback" in run.stderr, "Training" in run.stderr) == ("", False, False)


def test_it_knows_its_version():
    assert adamas("--version").stdout == f"adamas {ad.__version__}\n"
