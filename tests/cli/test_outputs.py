"""No command replaces its input, a file of another kind or another run, unless --overwrite says so."""

from pathlib import Path

import polars as pl
import pytest

import adamas as ad


@pytest.fixture
def folder(adamas, points):
    """The folder `d` holds the tables a.csv and b.csv, and `model` takes their columns."""
    points.write_csv("rows.csv")
    model = ad.Sequential([ad.Input((2,)), ad.Dense(2, "softmax")], device="cpu")
    model.pipeline = ad.data.Pipeline(target="y").fit(points)
    model.save("model")
    Path("d").mkdir()
    points[:150].write_csv("d/a.csv")
    points[150:].write_csv("d/b.csv")
    points.write_parquet("other.parquet")
    points.rename({"y": "prediction"}).write_csv("mine.csv")
    Path("photo.png").write_bytes(b"\x89PNG\r\n\x1a\n and so on")


@pytest.mark.parametrize(
    "command",
    [
        "predict model d/*.csv --out d/a.csv",
        "predict model d --out d/b.csv",
        "predict model d --out rows.csv",
        "predict model d --out other.parquet",
        "predict model d --out mine.csv",
        "train d --target y --epochs 1 --out d/b.csv",
        "train d --target y --epochs 1 --out other.parquet",
        "train d --target y --epochs 1 --checkpoint rows.csv",
        "train d --target y --epochs 1 --plot photo.png",
    ],
)
@pytest.mark.slow
def test_a_users_file_is_replaced_only_with_overwrite(adamas, folder, command):
    victim = Path(command.split()[-1])
    before = victim.read_bytes()
    run = adamas(*command.split())
    assert (run.code, "--overwrite" in run.err, victim.read_bytes()) == (1, True, before)
    assert adamas(*command.split(), "--overwrite").code == 0
    assert victim.read_bytes() != before


def test_bench_refuses_to_replace_other_json(adamas):
    Path("rows.json").write_text('[{"a": 1}]')
    assert "--overwrite" in adamas("bench", "--json", "rows.json").err


@pytest.mark.parametrize("name", ["answers.csv", "answers.parquet"])
@pytest.mark.parametrize("target", ["y", pl.col("a") + pl.col("b")])
@pytest.mark.slow
def test_earlier_predictions_are_replaced(adamas, train, points, name, target):
    train(points.with_columns(y=target, id=pl.int_range(pl.len())), epochs=1)
    assert adamas("predict", "model", "rows.csv", "--keep", "id", "--out", name).code == 0
    assert adamas("predict", "model", "rows.csv", "--out", name).code == 0
    assert (pl.read_csv if name.endswith("csv") else pl.read_parquet)(name).columns[0] == "prediction"


@pytest.mark.slow
def test_a_model_and_a_plot_are_replaced(train, points):
    train(points, "--plot", "loss.png", epochs=1)
    first = ad.load("model").get_weights()[0]
    assert train(points, "--plot", "loss.png", epochs=2).code == 0
    assert (ad.load("model").get_weights()[0] != first).any()


@pytest.mark.slow
def test_a_run_is_not_lost_when_resume_is_forgotten(train, points):
    train(points, "--checkpoint", "run", epochs=2)
    before = Path("run").read_bytes()
    run = train(points, "--checkpoint", "run", epochs=3)
    assert (run.code, "--resume" in run.err, Path("run").read_bytes()) == (1, True, before)
    assert " of 3," in train(points, "--checkpoint", "run", "--resume", epochs=3).err
    assert " of 1," in train(points, "--checkpoint", "run", "--overwrite", epochs=1).err


@pytest.mark.parametrize(
    "command",
    ["predict model d --out", "train d --target y --out", "train d --target y --resume --checkpoint"],
)
def test_a_name_that_is_too_long_is_refused_before_the_work(adamas, folder, command):
    run = adamas(*command.split(), "a" * 300 + ".csv")
    assert (run.code, "too long" in run.err, "Epoch" in run.err) == (1, True, False)
