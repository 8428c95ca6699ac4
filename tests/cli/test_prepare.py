import json

import polars as pl
import pytest

import adamas as ad


@pytest.fixture
def shards(adamas, points):
    points[:200].write_csv("first.csv")
    points[200:].write_csv("later.csv")
    assert "Wrote 200 rows" in adamas("prepare", "first.csv", "--target", "y", "--out", "train").err


def test_shards_train_and_predict_as_their_table_does(adamas, shards):
    adamas("prepare", "later.csv", "--pipeline", "train", "--out", "test")
    run = adamas("train", "train", "--test", "test", "--epochs", 10, "--out", "model")
    assert run.results["test accuracy"] > 0.9
    assert "on 160 rows" in run.err
    assert adamas("predict", "model", "test").table.equals(adamas("predict", "model", "later.csv").table)
    assert json.loads(adamas("inspect", "test", "--json").out) == {
        "rows": 100,
        "shape": [2],
        "labels": ["down", "up"],
    }
    assert "columns to predict from: a, b" in adamas("inspect", "test").out


def test_a_declared_pipeline_is_fitted(adamas, shards):
    ad.data.Pipeline([ad.data.Drop("b"), ad.data.MinMax()], target="y").save("steps.json")
    adamas("prepare", "later.csv", "--pipeline", "steps.json", "--out", "own")
    scaled = ad.data.Shards("own").pipeline.transform(pl.read_csv("later.csv")).collect()["a"]
    assert (scaled.min(), scaled.max()) == pytest.approx((0, 1))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("prepare first.csv --target y --out train", "--overwrite"),
        ("prepare first.csv --target y --pipeline train --out more", "--pipeline says what to learn"),
        ("prepare train --out more", "prepared already"),
        ("train train --task regression", "settled when they were prepared"),
        ("train train --test other", "made by another pipeline"),
    ],
)
def test_a_mistake_is_named(adamas, shards, command, message):
    adamas("prepare", "later.csv", "--target", "y", "--out", "other")
    run = adamas(*command.split())
    assert (run.code, message in run.err) == (1, True)


def test_a_tilde_that_the_shell_left_is_the_home_folder(adamas, points, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    points.write_csv("rows.csv")
    assert adamas("prepare", "rows.csv", "--target", "y", "--out=~/first").code == 0
    assert adamas("prepare", "rows.csv", "--pipeline=~/first", "--out=~/second").code == 0
    assert (tmp_path / "second/shards.json").exists()
