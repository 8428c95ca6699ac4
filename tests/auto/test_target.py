"""A target is learned as classes or as a quantity, or the command stops at a value that looks wrong."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

ROW = pl.int_range(pl.len())
RANDOM = np.random.default_rng(0)
SHUFFLED = RANDOM.permutation(600)


@pytest.mark.parametrize(
    ("target", "stray", "role"),
    [
        (pl.col("a") * 20 + 100, "-999", "number"),
        (pl.col("a") * 1e5 + 1e6, "-999", "number"),
        (pl.col("a") * 20 + 100, "1234567.5", "number"),
        (pl.col("a") * 20 + 100, "999", "number"),
        (pl.col("a") * 1e3 + 4e3, "-999.25", "number"),
        (ROW % 2, "-999", "category"),
        (ROW % 2, "99", "category"),
        (ROW % 3, "unsure", "category"),
        (pl.col("y"), "?", "category"),
        (pl.col("y"), "NA", "category"),
        (pl.col("y"), "dwon", "category"),
    ],
)
@pytest.mark.slow
def test_a_stray_target_is_a_stop_with_its_line_and_two_ways_on(train, prepare, points, target, stray, role):
    table = points.with_columns(y=pl.when(ROW == 200).then(pl.lit(stray)).otherwise(target.cast(pl.String)))
    run = train(table)
    assert (run.code, Path("model").exists()) == (1, False)
    assert "rows.csv, line 202" in run.err
    assert re.search(rf"--missing '?{re.escape(stray)}", run.err)
    assert f"--type y={role}" in run.err
    assert "Leaving out 1 row" in prepare(table, f"--missing={stray}").err
    assert train(table, "--type", f"y={role}", epochs=1).code == 0


@pytest.mark.parametrize(
    "target",
    [
        np.exp(2 * RANDOM.normal(size=300)),
        np.where(RANDOM.random(300) < 0.9, 0, RANDOM.exponential(1000, 300)),
        RANDOM.choice([11, 13, 211], 300),
        RANDOM.choice(["2", "3", "4", "5more"], 300),
        np.where(SHUFFLED[:300] % 2, "+", "-"),
        np.where(SHUFFLED[:300] % 2, 0, 230 + SHUFFLED[:300] / 600),
        RANDOM.choice(["a", "A", "b"], 300),
    ],
)
@pytest.mark.slow
def test_an_ordinary_target_is_no_stop(train, points, target):
    assert train(points.with_columns(y=pl.Series(target)), epochs=1).code == 0


@pytest.mark.parametrize("fill", [9_999_999, 65_535, -9_999.9, 1e30])
@pytest.mark.slow
def test_a_fill_value_in_many_rows_is_missing_in_a_feature_and_a_stop_in_the_target(train, points, fill):
    filled = pl.when(ROW % 3 == 2).then(fill).otherwise("a")
    run = train(points.with_columns(a=filled, y=filled.is_between(0, 10)), epochs=30)
    assert run.results["validation accuracy"] > 0.93
    assert "line 4: the target 'y' has" in train(points.with_columns(y=filled)).err


def test_a_target_with_units_is_a_stop(prepare, points):
    table = points.with_columns(y=pl.format("{} kg", ROW % 50))
    assert "look like a quantity" in prepare(table).err
    assert prepare(table, "--type", "y=category").code == 0


@pytest.mark.parametrize(
    "target", [[n // 1.8 for n in range(20)], [0] * 290 + [n * 100 for n in range(1, 11)]]
)
def test_whole_numbers_that_seldom_repeat_are_a_quantity(train, points, target):
    table = points.head(len(target)).with_columns(y=pl.Series(target))
    assert "validation rmse" in train(table, epochs=1).results


def test_two_common_spellings_of_a_class_are_a_stop(train, points):
    table = points.with_columns(y=pl.when(ROW < 40).then(pl.col("y").str.to_uppercase()).otherwise("y"))
    assert "which would be another class than" in train(table).err
