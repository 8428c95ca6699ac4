"""`adamas.auto` makes the command's choices for a Python caller, without printing."""

import logging

import numpy as np
import pandas as pd
import polars as pl
import pytest

import adamas as ad
from adamas.auto.analysis import choose_pipeline
from adamas.auto.task import LearningTask
from adamas.auto.training import AutoTrainer
from adamas.auto.training_data import load_test_data, load_training_data
from adamas.data.scanner import TableScanner


@pytest.mark.parametrize(
    "target", [pl.col("y"), (pl.col("a") > pl.col("b")).cast(int), pl.col("a") + pl.col("b")]
)
@pytest.mark.slow
def test_a_pandas_frame_gives_the_commands_model_and_scores_in_silence(train, points, target, capsys):
    table = points.with_columns(y=target, town=pl.format("t{}", pl.int_range(pl.len()) % 3))
    printed = train(table, "--test", "rows.csv", "--seed", 3, epochs=2).results
    frame = pd.DataFrame(table.to_dict(as_series=False))

    data = load_training_data(LearningTask([frame], target="y"), seed=3)
    trainer = AutoTrainer(data, seed=3, device="cpu")
    scores = {"validation": trainer.validation_scores(trainer.fit(epochs=2))}
    scores["test"] = trainer.test_scores(load_test_data([frame], data.pipeline, {}))

    assert capsys.readouterr() == ("", "")
    flat = {f"{side} {name}": score for side in scores for name, score in scores[side].items()}
    assert flat == pytest.approx(printed, abs=1e-4)
    for ours, theirs in zip(trainer.model.get_weights(), ad.load("model").get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_the_choices_are_logged(points, caplog):
    with caplog.at_level(logging.INFO, "adamas.auto"):
        choice = choose_pipeline(LearningTask([points.with_columns(one=1)], target="y"))
    assert choice.features == ["a", "b"]
    assert "one  constant, left out" in caplog.text


def test_each_column_is_summarised_once_though_some_targets_are_missing(points):
    summarised = []

    class RecordingScanner(TableScanner):
        def summarize(self, table, **options):
            summarised.extend(table.collect_schema())
            return super().summarize(table, **options)

    table = points.with_columns(y=pl.when(pl.int_range(pl.len()) > 4).then("y"))
    choice = choose_pipeline(LearningTask([table], target="y"), scanner=RecordingScanner())
    assert summarised == ["y", "a", "b"]
    assert (choice.rows.table.collect().height, choice.rows.original_row(0)) == (295, 5)
