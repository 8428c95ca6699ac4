"""Each example trains on a few rows."""

import gzip
import os
import runpy
import sys

import numpy as np
import polars as pl
import pytest

import adamas as ad
from tests.data import dataset_files
from tests.support.jobs import job
from tests.support.networks import points
from tests.support.processes import ROOT

DATA = {
    "mnist_cnn": None,
    "mnist_mlp": None,
    "tiny_mlp": None,
    "cifar_cnn": "cifar_folder",
    "cifar_resnet": "cifar_folder",
    "higgs_mlp": "physics",
    "particle_transformer": "physics",
    "root_events": "physics/uproot-HZZ.root",
    "penguins": "tables/penguins_raw.csv",
    "bike": "tables/bike_hour.csv",
    "imdb_lstm": "reviews_folder",
    "imdb_fasttext": "reviews_folder",
    "char_lstm": "text/nietzsche.txt",
    "char_two_heads": "text/nietzsche.txt",
}


@pytest.fixture(scope="module")
def cifar_folder(tmp_path_factory):
    """Files like CIFAR-10's, in which an image's brightness gives its class away."""
    labels = np.arange(200) % 10
    split = np.random.default_rng(0).integers(0, 25, (200, 32, 32, 3)) + 25 * labels[:, None, None, None]
    files = dataset_files.cifar_files([(split.astype(np.uint8), labels)] * 2)
    return dataset_files.write(tmp_path_factory.mktemp("cifar"), files)


@pytest.fixture(scope="module")
def reviews_folder(shared_data, tmp_path_factory):
    """A sample of the reviews, since reading them all takes longer than training on a few."""
    folder = tmp_path_factory.mktemp("reviews")
    for name in ("imdb_train.csv.gz", "imdb_test.csv.gz"):
        sample = pl.read_csv(shared_data / "text" / name).sample(200, seed=0)
        (folder / name).write_bytes(gzip.compress(sample.write_csv().encode(), 1))
    return folder


def test_every_example_is_tried():
    tests = [*(ROOT / "tests/examples").glob("test_*.py"), *(ROOT / "tests/keras_backend").glob("test_*.py")]
    with_own_tests = {path.stem.removeprefix("test_") for path in tests}
    scripts = {path.stem for path in (ROOT / "examples").glob("*.py")}
    assert scripts - with_own_tests == {*DATA, "common", "control", "text"}


@pytest.mark.parametrize(
    "name", [name if name == "tiny_mlp" else pytest.param(name, marks=pytest.mark.slow) for name in DATA]
)
def test_an_example_lowers_its_loss_and_reports(name, request, monkeypatch, capsys):
    device = os.environ.get("ADAMAS_TEST_DEVICES", "cpu").split(",")[0]
    arguments = ["--rows", "200", "--epochs", "4", "--device", device]
    if DATA[name] in ("cifar_folder", "reviews_folder"):
        arguments += ["--data", str(request.getfixturevalue(DATA[name]))]
    elif DATA[name]:
        arguments += ["--data", str(request.getfixturevalue("shared_data") / DATA[name])]
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    printed = capsys.readouterr()
    losses = [
        float(line.split()[3])
        for line in printed.err.splitlines()
        if line.startswith("epoch") and "%" not in line
    ]
    assert len(losses) == 4
    assert losses[-1] < losses[0]
    assert np.isfinite([float(line.split()[1]) for line in printed.out.splitlines()] or np.nan).all()


@pytest.mark.slow
def test_the_cluster_example_trains_on_two_ranks_and_resumes(tmp_path):
    x, y = points(9000)
    table = {**{f"x{n}": column for n, column in enumerate(x.T)}, "Label": y.astype(str)}
    ad.data.prepare(
        pl.DataFrame(table), tmp_path / "shards", ad.data.Pipeline(target="Label").fit(pl.DataFrame(table))
    )
    twice = f"""
import runpy, sys
for epochs in "14":
    sys.argv[1:] = "shards", "model.safetensors", epochs
    runpy.run_path({str(ROOT / "examples/cluster/train.py")!r})
"""
    done = job(2, "-c", twice, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert ("epoch 1/4" in done.stderr, "epoch 4/4" in done.stderr) == (False, True)
    assert ad.load(tmp_path / "model.safetensors").evaluate(x, y)["accuracy"] > 0.8
