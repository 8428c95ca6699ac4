from datetime import date, timedelta
from pathlib import Path

import polars as pl
import pytest

import adamas as ad

ROW = pl.int_range(pl.len())


def changed(column, value, *rows):
    return pl.when(ROW.is_in(rows)).then(pl.lit(value)).otherwise(column).alias(column)


@pytest.mark.slow
def test_a_few_hundred_rows_get_enough_steps_for_a_hard_shape(train, points):
    run = train(points.with_columns(y=pl.col("a") * pl.col("b") > 0), epochs=None)
    assert run.results["validation accuracy"] > 0.9
    assert "warning" not in run.err


@pytest.mark.slow
def test_values_near_1_7e9_are_learned_and_scored_in_their_units(adamas, train, points):
    table = points.with_columns(y=1.7e9 + 10 * (pl.col("a") + pl.col("b")))
    results = train(table, "--test", "rows.csv", epochs=40).results
    errors = adamas("predict", "model", "rows.csv").table["prediction"].cast(float) - table["y"]
    assert results["test mae"] == pytest.approx(errors.abs().mean(), rel=1e-3)
    assert results["test rmse"] == pytest.approx((errors**2).mean() ** 0.5, rel=1e-3)
    assert results["test rmse"] < 1


@pytest.mark.slow
def test_free_text_is_read_by_its_words(adamas, train, points):
    table = points.select("y", note=pl.format("visit {} went {} today", ROW, "y"))
    assert train(table, epochs=30).results["validation accuracy"] == 1


@pytest.mark.parametrize("marker", ["?", "NA"])
def test_a_class_that_may_mean_unknown_is_a_stop(train, points, marker):
    table = points.with_columns(changed("y", marker, 3, 4, 5))
    run = train(table)
    assert (run.code, f"--missing '{marker}'" in run.err) == (1, True)
    assert "Leaving out 3 rows" in train(table, "--missing", marker).err
    assert ad.load("model").labels == ["down", "up"]


def test_a_marker_in_one_column_holds_in_the_others(adamas, train, points):
    assert "a  number (-999 is missing)" in train(points.with_columns(changed("a", -999, *range(9)))).err
    pl.DataFrame({"a": [1, 1], "b": [-999, None]}).write_csv("new.csv")
    assert adamas("predict", "model", "new.csv").table.n_unique() == 1


def test_minus_99_among_its_neighbours_is_a_number(prepare, points):
    assert "is missing" not in prepare(points.with_columns(level=ROW % 20 - 99)).err


@pytest.mark.parametrize(
    "columns",
    [
        {"twin": pl.col("a") + pl.col("b")},
        {"twin": pl.col("y").str.to_uppercase()},
        {"twin": "a", "y": pl.col("a") ** 2, "a": "b"},
    ],
)
def test_a_column_that_gives_the_target_away_is_named(prepare, points, columns):
    assert "almost exactly from 'twin' alone" in prepare(points.with_columns(**columns)).err


def test_ties_in_a_file_sorted_by_class_give_nothing_away(prepare, points):
    assert "alone" not in prepare(points.sort("y").with_columns(coin=ROW % 2)).err


def test_identifiers_constants_and_the_group_are_left_out(train, points):
    train(
        points.with_columns(EventId=ROW, name=pl.format("n{}", ROW), one=1, run=ROW // 10), "--group", "run"
    )
    assert ad.load("model").pipeline.columns == ["a", "b"]


def test_time_holds_out_the_latest_rows(train, points):
    table = points.with_columns(t=300 - ROW).with_columns(y=pl.col("a") + 100 * (pl.col("t") > 240))
    assert train(table, "--time", "t", "--drop", "t").results["validation mae"] == pytest.approx(100, abs=1)


@pytest.mark.slow
def test_columns_named_like_those_that_steps_make_are_kept(train, points):
    days = [date(2024, 1, 1) + timedelta(n) for n in range(300)]
    table = points.with_columns(
        changed("a", None, *range(9)), a_missing=ROW < 9, day=pl.Series(days), day_month=ROW % 7
    )
    assert train(table, epochs=1).code == 0
    assert ad.load("model").pipeline.columns == ["a", "b", "a_missing", "day", "day_month"]


@pytest.mark.slow
def test_balance_lifts_a_rare_class(adamas, train, points):
    table, shares = points.with_columns(y=ROW % 10 == 0), []
    for flags in ([], ["--balance"]):
        train(table, *flags, epochs=20)
        shares.append(adamas("predict", "model", "rows.csv").table["probability_True"].cast(float).mean())
    assert shares[0] < 0.25 < 0.35 < shares[1]


@pytest.mark.parametrize("command", ["train", "prepare"])
def test_an_error_has_the_row_of_the_file_though_rows_were_left_out(adamas, points, command):
    table = points.with_columns(changed("a", None, 0, 1)).with_columns(changed("a", 1e200, 200))
    table.write_csv("rows.csv")
    run = adamas(command, "rows.csv", "--target", "a", "--type", "a=number", "--out", "made")
    assert "Row 200 has 1e+200" in run.err


def test_a_new_label_in_the_test_rows_is_refused_before_training(train, points):
    points.with_columns(changed("y", None, 0)).with_columns(changed("y", "left", 7)).write_csv("test.csv")
    run = train(points, "--test", "test.csv")
    assert "In the test data: Row 7 has the label 'left'" in run.err
    assert (run.code, "Training" in run.err) == (1, False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "with --target. They are 'a', 'b', 'y'"),
        ("--target Y", "For --target, there is no column 'Y'"),
        ("--target y --drop a,c", "For --drop, there is no column 'c'"),
        ("--target y --time c", "For --time, there is no column 'c'"),
        ("--target y --drop y", "--drop cannot name it"),
        ("--target y --group y", "--group cannot name the target"),
        ("--target y --drop a,b,day", "No column is left"),
        ("--target a --weight y", "--weight needs numbers"),
        ("--target y --task regression", "A regression needs numbers"),
        ("--target a --balance", "too many values for classes"),
        ("--target a --balance --task regression", "--balance is for classes"),
        ("--target day", "'day' holds Date"),
        ("--target one", "The only value of the target 'one' is 1.5"),
        ("--target y --validation 20", "between 0 and 1"),
        ("--target y --image-size 8", "are for images"),
        ("--target y --data .", "--data is for the built-in"),
        ("--target y --plot rows.csv", "must end in .png"),
        ("--target y --checkpoint rows.csv", "names rows.csv, which is being read"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_model(adamas, points, flags, message):
    points.with_columns(day=pl.date(2024, 1, ROW % 2 + 1), one=1.5).write_csv("rows.csv")
    run = adamas("train", "rows.csv", "--out", "model", *flags.split())
    assert message in run.err
    assert (run.code, run.out, Path("model").exists()) == (1, "", False)


def test_a_table_with_no_rows_or_a_name_that_polars_would_expand_is_refused(train, points):
    assert "No row has a value for the target 'y'" in train(points.clear()).err
    assert "the name '*' for a pattern" in train(points.rename({"a": "*"})).err


def test_a_built_in_data_set_takes_no_flags_for_tables(adamas):
    assert "is a built-in data set" in adamas("train", "mnist-sample", "--target", "y").err
