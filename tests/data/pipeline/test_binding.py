from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import adamas as ad
from adamas import AdamasError, DataWarning, data
from tests.data.pipeline.trials import applied, values

TRAIN = pl.DataFrame({"n": [1, 3, 1, 3], "c": ["1", "x", "x", "1"], "y": ["no", "yes"] * 2})


@pytest.fixture(scope="module")
def pipeline():
    return data.Pipeline([data.Standardize(), data.OneHot()], target="y").fit(TRAIN)


def test_columns_are_bound_by_name(pipeline):
    x, y = pipeline.arrays(TRAIN.select("y", pl.struct("n").alias("extra"), "c", "n")[:2])
    assert (x.tolist(), y.tolist()) == ([[-1, 1, 0], [1, 0, 1]], [0, 1])
    assert (pipeline.columns, pipeline.shape) == (["n", "c"], (3,))
    assert pipeline.transform(TRAIN.drop("y")).collect().columns == ["n", "c"]
    with pytest.raises(AdamasError, match="no column 'c'"):
        pipeline.arrays(TRAIN.drop("c"))


@pytest.mark.parametrize(("n", "expected"), [(2.5, 0.5), ("4", 2), (True, -1), (Decimal("2.25"), 0.25)])
@pytest.mark.parametrize("c", [[1], [1.0], pl.Series(["1"], dtype=pl.Categorical)])
def test_other_types_are_converted(pipeline, n, expected, c):
    assert pipeline.arrays(pl.DataFrame({"n": [n], "c": c, "y": ["no"]}))[0].tolist() == [[expected, 1, 0]]


@pytest.mark.parametrize("n", ["many", date(2020, 1, 1), [1], b"1", None, np.inf, 1e300])
def test_what_cannot_be_converted_is_named(pipeline, n):
    with pytest.raises(AdamasError, match="column 'n'"):
        pipeline.arrays(pl.DataFrame({"n": [n], "c": ["x"], "y": ["no"]}))


def test_nothing_is_cut_short_to_the_type_of_training():
    pairs = {"a": np.array([[1, 2]])}
    assert values([data.Select("a")], pairs, {"a": [[0.5, 2.5]]}) == {"a": [[0.5, 2.5]]}
    hours = [data.DateParts(parts="hour")]
    assert values(hours, {"t": [date(2020, 1, 1)]}, {"t": [datetime(2020, 1, 1, 5)]}) == {"t_hour": [5]}
    with pytest.raises(AdamasError, match="Row 0"):
        applied([data.Select("a")], {"a": [[True]]}, {"a": [[2]]})
    with pytest.raises(AdamasError, match="column 'a'"):
        applied([data.Select("a")], pairs, {"a": [[1, 2, 3]]})


def test_text_in_a_file_stays_text_where_it_looks_like_numbers(tmp_path):
    (tmp_path / "new.csv").write_text("c,n\n1.50,1\n1.5,2\n")
    pipeline = data.Pipeline([data.Index()]).fit({"c": ["1.5", "1.50", "x"]})
    assert pipeline.transform(tmp_path / "new.csv").collect()["c"].to_list() == [2, 1]


@pytest.mark.usefixtures("_any_parts")
def test_respelt_labels_are_counted_and_new_ones_refused(pipeline):
    with pytest.warns(DataWarning, match=r"3 rows had a label.*'No\.' as 'no'"):
        _, y = pipeline.arrays(TRAIN.with_columns(y=pl.Series(["No.", "yes", " no", "YES"])))
    assert y.tolist() == [0, 1, 0, 1]
    for label, message in [("maybe", "Row 3 has the label 'maybe'"), (None, "Row 3 has no value")]:
        with pytest.raises(AdamasError, match=message):
            pipeline.arrays(TRAIN.with_columns(y=pl.Series(["no", "no", "no", label])))


def test_a_label_that_could_be_either_of_two_is_refused():
    pipeline = data.Pipeline(target="y").fit({"x": [1, 2], "y": ["ab", "AB"]})
    with pytest.raises(AdamasError, match="the label 'Ab'"):
        pipeline.arrays({"x": [1], "y": ["Ab"]})


def test_an_empty_table(pipeline):
    assert pipeline.transform(TRAIN.clear()).collect().schema == pipeline.schemas()[-1]
    with pytest.raises(AdamasError, match="no rows"):
        pipeline.arrays(TRAIN.clear())


@pytest.mark.parametrize(
    "name", ["", " ", "0", "place", "value", "one", "a.b", 'say "hi"', "^a", "select", "é\n"]
)
def test_odd_names(name):
    quoted = name.replace('"', '""')
    steps = [data.Derive("z", f'"{quoted}" + 1'), data.MinMax(), data.Window(name, 1, order=name)]
    found = applied(steps, {name: [1, 3], "1": [4, 2]})
    assert found.columns == [name, "1", "z", "window"]
    assert found.rows() == [(0, 1, 0, [[0]]), (1, 0, 1, [[1]])]


@pytest.mark.parametrize("name", ["*", "^a.*$"])
def test_names_that_polars_takes_for_patterns_are_refused(name):
    with pytest.raises(AdamasError, match="pattern"):
        data.Pipeline([data.Standardize()]).fit(pl.DataFrame({name: [1, 2], "ab": [3, 4]}))
    with pytest.raises(AdamasError, match="pattern"):
        applied([data.Rename({"a": name})], {"a": [1], "ab": [2]})


def test_asking_for_some_columns_gives_the_same_rows():
    lazy = data.Pipeline([data.Filter("a > 1"), data.Window("a", 2)]).transform(
        {"a": [1, 2, 3], "b": [4, 5, 6]}
    )
    assert lazy.select("b").collect()["b"].to_list() == [6]
    assert lazy.select(pl.len()).collect().item() == 1


def test_the_target_is_never_an_input():
    with pytest.raises(AdamasError, match="'y' is the target"):
        data.Pipeline(target="y", inputs=["n", "y"]).fit(TRAIN).arrays(TRAIN)


def test_several_inputs_keep_their_types():
    pipeline = data.Pipeline([data.Index()], target="y", inputs={"sizes": "n", "codes": "c"}).fit(TRAIN)
    x, _ = pipeline.arrays(TRAIN)
    assert (x["codes"].dtype, x["codes"].tolist()) == (np.int32, [[1], [2], [2], [1]])
    assert (x["sizes"].dtype, pipeline.shape) == (np.float32, {"sizes": (1,), "codes": (1,)})


def test_a_pipeline_never_changes():
    step = data.Drop(["n"])
    pipeline = data.Pipeline([step], target="y").fit(TRAIN)
    step.columns.append("c")
    pipeline.steps[0].columns.clear()
    pipeline.labels.reverse()
    assert pipeline == data.Pipeline([data.Drop("n")], target="y").fit(TRAIN)


def test_a_missing_row_of_an_array_moves_no_other():
    grids = pl.Series([[[1, 2], None], None, [[3, 4], [5, None]]], dtype=pl.Array(pl.Int64, (2, 2)))
    expected = [[[1, 2, None, None]], [[None] * 4], [[3, 4, 5, None]]]
    assert values([data.Window("a", 1)], {"a": grids})["window"] == expected


def test_a_row_with_no_input_at_all_is_counted_in_a_warning():
    table = {"a": [1.0, 2.0], "b": [3.0, 5.0], "y": [0.5, 1.5]}
    model = ad.Sequential([ad.Input((2,)), ad.Dense(1)], seed=0)
    model.pipeline = ad.data.Pipeline([ad.data.Impute()], target="y").fit(table)
    with pytest.warns(ad.DataWarning, match="^1 row had no value in any column"):
        assert model.predict({"a": [None, 1.0, None], "b": [None, None, 2.0]}).shape == (3, 1)
