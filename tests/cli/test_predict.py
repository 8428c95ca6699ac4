import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import adamas as ad


@pytest.mark.parametrize(
    ("up", "down"),
    [("+1", "-1"), ("1.0", "0.0"), ("1", "0"), ("True", "False"), ("true", "false"), ("01", "NZ")],
)
@pytest.mark.slow
def test_labels_and_ids_are_spelled_as_they_came(adamas, train, points, up, down):
    table = points.with_columns(pl.col("y").replace({"up": up, "down": down}))
    table = table.with_columns(id=pl.Series([f"{n:05}" for n in range(300)]))
    train(table)
    answers = adamas("predict", "model", "rows.csv", "--keep", "id").table
    titles = {"id", "prediction", f"probability_{up.lower()}", f"probability_{down.lower()}"}
    assert set(map(str.lower, answers.columns)) == titles
    assert answers["id"].equals(table["id"])
    assert (answers["prediction"] == table["y"]).mean() > 0.9


def test_a_formula_stays_text_in_csv_and_is_unchanged_in_parquet(adamas, train, points):
    train(points.with_columns(pl.col("y").replace({"up": "=A1"})))
    assert set(adamas("predict", "model", "rows.csv").table["prediction"]) == {"'=A1", "down"}
    adamas("predict", "model", "rows.csv", "--out", "out.parquet")
    assert set(pl.read_parquet("out.parquet")["prediction"]) == {"=A1", "down"}


def test_columns_are_bound_by_name_in_any_format(adamas, train, points):
    train(points.with_columns(y=pl.col("a") > 2 * pl.col("b")))
    points.select("b", "a", extra=1).write_parquet("new.parquet")
    assert adamas("predict", "model", "new.parquet").table.equals(
        adamas("predict", "model", "rows.csv").table
    )
    points.select("b").write_csv("short.csv")
    run = adamas("predict", "model", "short.csv")
    assert (run.code, run.out, "no column 'a'" in run.err) == (1, "", True)


def test_headerless_columns_that_may_have_shifted_are_refused(adamas, points):
    points.select("y", "a", "b", one=1).write_csv("rows.csv", include_header=False)
    adamas("train", "rows.csv", "--no-header", "--target", "column_1", "--epochs", 2, "--out", "model")
    points.select("a", "b", one=1).write_csv("new.csv", include_header=False)
    assert "had 4 columns and no header, but this one has 3" in adamas("predict", "model", "new.csv").err
    named = adamas("predict", "model", "new.csv", "--names", "column_2,column_3,column_4")
    assert named.table.equals(adamas("predict", "model", "rows.csv", "--no-header").table)


def test_a_headerless_file_is_read_with_the_flags_of_training(adamas, points):
    rows = points.write_csv(include_header=False)
    Path("rows.csv").write_text(f"Roof\n40.1,3.5\n{rows}broken,1.5,up\n")
    flags = ["--skip-lines", 2, "--missing", "broken", "--epochs", 1, "--out", "model"]
    assert adamas("train", "rows.csv", "--target", "column_3", *flags).code == 0
    assert adamas("predict", "model", "rows.csv").table.height == points.height + 1


def test_a_headerless_file_may_lack_a_target_that_came_last(adamas, points):
    points.write_csv("rows.csv", include_header=False)
    adamas("train", "rows.csv", "--target", "column_3", "--epochs", 2, "--out", "model")
    points.drop("y").write_csv("new.csv", include_header=False)
    assert adamas("predict", "model", "new.csv").table.equals(adamas("predict", "model", "rows.csv").table)


def test_declared_markers_are_stored_and_an_unanswerable_row_stays_in_place(adamas, train, points):
    train(points, "--missing", "-7", "--missing", "n.d.")
    Path("new.csv").write_text("a,b\n-7,1\nn.d.,1\ninf,1\n,1\n")
    run = adamas("predict", "model", "new.csv")
    first, second, third, fourth = run.table.rows()
    assert first == second == fourth != third == (None, None, None)
    assert "1 row got no prediction" in run.err


def test_no_rows_give_a_header_and_the_input_is_never_overwritten(adamas, train, points):
    train(points)
    points.clear().write_csv("none.csv")
    assert adamas("predict", "model", "none.csv").out == "prediction,probability_down,probability_up\n"
    assert "which is being read" in adamas("predict", "model", "rows.csv", "--out", "rows.csv").err
    assert "must end in .csv or .parquet" in adamas("predict", "model", "rows.csv", "--out", "a.xlsx").err
    assert "no column 'c'" in adamas("predict", "model", "rows.csv", "--keep", "c", "--out", "a.csv").err
    assert sorted(map(str, Path().iterdir())) == ["model", "none.csv", "rows.csv"]


def test_a_model_of_arrays_takes_columns_in_order(adamas, points):
    model = ad.Sequential([ad.Input((2,)), ad.Dense(3, "softmax")], seed=0)
    model.save("model")
    points.write_csv("rows.csv")
    answers = adamas("predict", "model", "rows.csv", "--keep", "y").table
    expected = model.predict(points.drop("y").to_numpy())
    np.testing.assert_allclose(answers.drop("y", "prediction").cast(pl.Float64), expected, rtol=1e-5)
    assert answers["prediction"].cast(int).to_list() == expected.argmax(axis=1).tolist()


@pytest.mark.slow
def test_a_closed_pipe_ends_it_quietly(train, points):
    train(points)
    pl.concat([points] * 100).write_csv("many.csv")
    command = [sys.executable, "-m", "adamas", "predict", "model", "many.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"prediction,")
        process.stdout.close()
        assert process.stderr.read() == b""
