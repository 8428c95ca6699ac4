"""Each example trains on a few of its real rows."""

import os
import runpy
import sys

import numpy as np
import pytest

from tests.support.processes import ROOT

DATA = {
    "mnist_cnn": None,
    "mnist_mlp": None,
    "tiny_mlp": None,
    "cifar_cnn": "cifar10",
    "cifar_resnet": "cifar10",
    "higgs_mlp": "physics",
    "imdb_lstm": "text",
    "imdb_fasttext": "text",
    "char_lstm": "text/nietzsche.txt",
    "char_two_heads": "text/nietzsche.txt",
}


def test_every_example_is_tried():
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {*DATA, "common", "text"}


@pytest.mark.parametrize("name", DATA)
def test_an_example_lowers_its_loss_and_reports(name, request, monkeypatch, capsys):
    arguments = ["--rows", "200", "--epochs", "4", "--device", os.environ.get("ADAMAS_TEST_DEVICES", "cpu").split(",")[0]]
    if DATA[name] == "cifar10":
        arguments += ["--data", str(request.getfixturevalue("cifar_folder"))]
    elif DATA[name]:
        arguments += ["--data", str(request.getfixturevalue("shared_data") / DATA[name])]
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    printed = capsys.readouterr()
    losses = [float(line.split()[3]) for line in printed.err.splitlines() if line.startswith("epoch") and "%" not in line]
    assert len(losses) == 4
    assert losses[-1] < losses[0]
    assert np.isfinite([float(line.split()[1]) for line in printed.out.splitlines()] or np.nan).all()
