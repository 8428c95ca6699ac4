"""With no flags but those that say what to learn, `adamas train` does well on published files."""

import re

import polars as pl
import pytest

pytestmark = pytest.mark.slow


def test_atlas_without_weights(adamas, shared_data):
    files = sorted(shared_data.glob("physics/atlas_higgs_*.csv"))
    run = adamas("train", *files, "--target", "Label", "--drop", "EventId,Weight,KaggleSet,KaggleWeight")
    assert 0.87 <= run.results["validation roc_auc"] < 0.92
    assert "number (-999 is missing)" in run.err
    assert "warning" not in run.err


def test_atlas_with_weights_names_their_twin_and_predicts_from_parquet(adamas, shared_data):
    files = sorted(shared_data.glob("physics/atlas_higgs_*.csv"))
    command = ["train", *files, "--target", "Label", "--weight", "Weight", "--balance", "--out", "model"]
    assert "from 'KaggleWeight' alone" in adamas(*command, "--epochs", 1).err
    assert adamas(*command, "--epochs", 4, "--drop", "KaggleWeight").results["validation roc_auc"] > 0.87
    signal = pl.read_csv(files[1], infer_schema_length=None).drop("Label", "Weight", "KaggleWeight")
    signal.write_parquet("new.parquet")
    answers = adamas("predict", "model", "new.parquet", "--id", "EventId").table
    assert answers["EventId"].cast(int).equals(signal["EventId"])
    assert (answers["prediction"] == "s").mean() > 0.65


def test_adult_as_published(adamas, shared_data):
    data, test = shared_data / "tables/adult.data", shared_data / "tables/adult.test"
    run = adamas("train", data, "--target", "column_15", "--test", test, "--epochs", 3)
    assert run.results["test accuracy"] >= 0.85
    assert "16,281 rows" in run.err
    assert "'>50K.' as '>50K'" in run.err


def test_a_few_hundred_penguins(adamas, shared_data):
    run = adamas("train", shared_data / "tables/penguins_raw.csv", "--target", "Species", "--epochs", 30)
    assert run.results["validation accuracy"] > 0.97
    assert re.search("Individual ID +id, left out", run.err)


def test_jagged_branches(adamas, shared_data):
    events = shared_data / "physics/uproot-HZZ.root"
    run = adamas("train", events, "--target", "MET_px", "--epochs", 10, "--out", "model")
    answers = adamas("predict", "model", events, "--keep", "MET_px").table.cast(pl.Float64)
    assert run.results["validation rmse"] < 0.9 * answers["MET_px"].std()
    assert answers.select(pl.corr("MET_px", "prediction")).item() > 0.6
