import math
from datetime import UTC, date, datetime, timedelta
from operator import attrgetter

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from adamas import AdamasError, DataWarning, data
from tests.data.pipeline.trials import applied, values

pytestmark = pytest.mark.usefixtures("_any_parts")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "name"), [(data.Standardize, "StandardScaler"), (data.MinMax, "MinMaxScaler")]
)
def test_marking_filling_and_scaling_agree_with_scikit_learn(sklearn, step, name):
    from sklearn import impute, preprocessing

    x = np.random.default_rng(0).normal([5, -300, 0], [1, 40, 1e-3], (30, 3))
    x[::4, 0] = x[1::7, 1] = x[2, 2] = x[25, 2] = -999
    train, later = x[:20], x[20:]
    filler = impute.SimpleImputer(missing_values=-999).fit(train)
    scaler = getattr(preprocessing, name)().fit(filler.transform(train))
    found = applied([data.Missing(-999), data.Impute(indicator=True), step()], train, later).to_numpy()
    assert_allclose(found, np.hstack([scaler.transform(filler.transform(later)), later == -999]), atol=1e-12)


def test_large_values_that_differ_by_one_stay_apart():
    table = {"t": [1_700_000_000 + n for n in range(9)], "y": [0.5] * 9}
    x, _ = data.Pipeline([data.Standardize()], target="y").fit(table).arrays(table)
    assert_allclose(x[:, 0], (np.arange(9) - 4) / np.arange(9).std(), atol=1e-6)


@pytest.mark.parametrize("step", [data.Standardize(), data.MinMax()])
def test_a_constant_is_scaled_by_one(step):
    train = {"a": [0.1] * 9 + [None]}
    assert values([data.Impute(), step], train, {"a": [0.1, 2.1]}) == {"a": [0, 2]}
    assert_allclose(values([data.Impute(), data.Log(), step], train, {"a": [0.1, 1]})["a"], [0, math.log(10)])


def test_markers_match_by_type_and_through_float32():
    table = {
        "a": pl.Series([-99.9, 1], dtype=pl.Float32),
        "b": [-1, 2],
        "c": ["?", "-1"],
        "d": [math.nan, 1.0],
    }
    expected = {"a": [None, 1], "b": [None, 2], "c": [None, "-1"], "d": [None, 1]}
    assert values([data.Missing([-99.9, -1, "?"])], table) == expected


def test_text_and_booleans_are_filled_with_the_commonest():
    table = {"a": ["y", "x", None, "y"], "b": [False, None, False, True]}
    assert values([data.Impute(["a", "b"])], table) == {"a": list("yxyy"), "b": [False, False, False, True]}
    assert values([data.Impute(value="?")], table)["a"] == list("yx?y")


def test_steps_on_numbers_work_inside_lists():
    table = {"l": [[1.0, None], None, [], [math.nan, -999.0, 4.0]]}
    found = values([data.Missing(-999), data.Impute(indicator=True), data.MinMax()], table)
    assert found == {
        "l": [[0, 0.5], None, [], [0.5, 0.5, 1]],
        "l_missing": [[False, True], None, [], [True, True, False]],
    }


@pytest.mark.parametrize(
    "later", [data.Standardize(), data.Impute(indicator=True), data.Missing(0), data.Log()]
)
@pytest.mark.parametrize("maker", [data.OneHot("c"), data.Index("c"), data.Pad("l")])
def test_what_a_step_encoded_is_left_alone_by_default(maker, later):
    table = pl.DataFrame({"c": list("aba"), "l": [[1], [2, 3], []], "a": [1.0, 2, 4], "b": [10.0, 50, 70]})
    found = applied([maker, later], table)
    assert found[maker.columns].equals(applied([maker], table)[maker.columns])
    assert found["a", "b"].equals(applied([later], table)["a", "b"])


def test_logarithms():
    assert_allclose(values([data.Log(offset=1)], {"a": [0, 9]})["a"], [0, math.log(10)])
    with pytest.raises(AdamasError, match="Row 4 has 0 in the column 'a'"):
        applied([data.Log()], {"a": [1, 2, None, 3, 0]})
    images = pl.Series([None, [[1, 1]], [[1, -3]]], dtype=pl.Array(pl.Int64, (1, 2)))
    with pytest.raises(AdamasError, match="Row 2 has -3"):
        applied([data.Log("a")], {"a": images})


@pytest.mark.parametrize("known", [["b", "a", "", "c"], [3, -1, 2**60 + 1, 2**60], [0.1, 2.0, -1.5, 7.0]])
@pytest.mark.slow
def test_categories_agree_with_scikit_learn(sklearn, known):
    from sklearn.preprocessing import OneHotEncoder

    column = known * 2
    expected = OneHotEncoder(sparse_output=False).fit_transform(np.array(column)[:, None])
    assert values([data.OneHot("c")], {"c": [*column, None]})["c"] == [*expected.tolist(), [0] * 4]
    assert values([data.Index("c")], {"c": [*column, None]})["c"] == [*(expected.argmax(1) + 1), 0]


def test_unseen_categories_are_counted_or_refused():
    train, later = {"c": list("abb")}, {"c": ["a", "z", None, "b", "z", "q"]}
    with pytest.warns(DataWarning, match="3 rows had a category of 'c'.*'z'; 'q'"):
        assert values([data.Index()], train, later) == {"c": [1, 0, 0, 2, 0, 0]}
    with pytest.raises(AdamasError, match="Row 1 has 'z'"):
        applied([data.Index(unknown="error")], train, later)
    assert values([data.Index(most=1)], train, later) == {"c": [0, 0, 0, 1, 0, 0]}
    assert values([data.OneHot(categories=["b", "a"])], train) == {"c": [[0, 1], [1, 0], [1, 0]]}


@pytest.mark.parametrize(
    ("given", "to", "pattern", "expected"),
    [
        ([" 1", "2.0", None, "-30"], "int", None, [1, 2, None, -30]),
        ([1.0, 2.5, None, 3.0, math.inf], "text", None, ["1", "2.5", None, "3", "inf"]),
        (["Yes", "false", "1"], "bool", None, [True, False, True]),
        (["1e3", "nan"], "float", None, [1000, None]),
        (["2020-02-01", "0987-01-02"], "date", None, [date(2020, 2, 1), date(987, 1, 2)]),
        (["02/01/2020"], "date", "%m/%d/%Y", [date(2020, 2, 1)]),
        ([datetime(2020, 2, 1, tzinfo=UTC)], "date", None, [date(2020, 2, 1)]),
        (
            ["2020-02-01T03:04", "2020-02-01"],
            "datetime",
            None,
            [datetime(2020, 2, 1, 3, 4), datetime(2020, 2, 1)],
        ),
        (["2020-02-01 03:00+0100"], "datetime", "%Y-%m-%d %H:%M%z", [datetime(2020, 2, 1, 2)]),
    ],
)
def test_casts(given, to, pattern, expected):
    assert values([data.Cast("a", to, pattern)], {"a": given}) == {"a": expected}


@pytest.mark.parametrize(
    ("given", "to", "pattern"),
    [
        (2.5, "int", None),
        ("2.5", "int", None),
        (1e30, "int", None),
        (2, "bool", None),
        ("01/02/2020", "date", None),
        ("01-02-03", "date", None),
        ("1/2/20", "date", "%d/%m/%Y"),
        ("2020-01-02 12:00", "date", None),
        (datetime(2020, 1, 2, 12), "date", None),
    ],
)
def test_a_cast_that_loses_something_names_the_row(given, to, pattern):
    with pytest.raises(AdamasError, match="Row 4 has"):
        applied([data.Cast("a", to, pattern)], {"a": [None] * 4 + [given]})


@pytest.mark.parametrize(("given", "to"), [(timedelta(1), "date"), (5, "date"), (date(2020, 1, 1), "int")])
def test_a_cast_with_no_meaning_is_refused(given, to):
    with pytest.raises(AdamasError, match="cannot be read as"):
        applied([data.Cast("a", to)], {"a": [given]})


def test_date_parts_agree_with_the_standard_library():
    moments = [datetime(1968, 12, 30, tzinfo=UTC) + n * timedelta(days=3001, seconds=9999) for n in range(8)]
    parts = {name: attrgetter(name) for name in ("year", "month", "day", "hour", "minute", "second")}
    parts |= {
        "quarter": lambda t: (t.month + 2) // 3,
        "week": lambda t: t.isocalendar().week,
        "weekday": datetime.isoweekday,
        "yearday": lambda t: t.timetuple().tm_yday,
        "timestamp": datetime.timestamp,
    }
    expected = {f"t_{name}": [*map(part, moments), None] for name, part in parts.items()}
    assert values([data.DateParts(parts=list(parts))], {"t": [*moments, None]}) == expected


def test_selecting_dropping_and_renaming():
    table = {"a": [1], "b": [2], "c": [3], "y": [0.5]}
    steps = [data.Rename({"a": "b", "b": "a"}), data.Drop("c"), data.Select("a")]
    assert values(steps, table, target="y") == {"a": [2], "y": [0.5]}
    with pytest.raises(AdamasError, match=r"step 1, Rename.*'b' twice"):
        applied([data.Rename({"a": "b"})], table)


def test_the_target_is_spared_under_its_earlier_name_and_no_other_is():
    table = {"raw": [1.5, 3.5], "y": [1.5, 3.5]}
    steps = [data.MinMax(), data.Rename({"y": "x", "raw": "y"})]
    assert values(steps, table, target="y") == {"y": [1.5, 3.5], "x": [0, 1]}
    steps = [data.MinMax(), data.Rename({"y": "x"}), data.Derive("y", "x + 0.5")]
    assert values(steps, table, target="y")["x"] == [0, 1]


def test_lists_are_padded_and_masked():
    table = {"a": [[1, None], None, [], [5]], "b": [[True, False], [], None, [True]]}
    assert values([data.Pad(["a", "b"], name="jets")], table) == {
        "jets": [[[1, 1], [None, 0]], [[0, 0]] * 2, [[0, 0]] * 2, [[5, 1], [0, 0]]],
        "jets_mask": [[True, True], [False, False], [False, False], [True, False]],
    }
    with pytest.warns(DataWarning, match="1 row had more than the 2 values"):
        assert values([data.Pad("a")], {"a": table["a"]}, {"a": [[1, 2, 3]]})["a"] == [[[1], [2]]]
    with pytest.raises(AdamasError, match="Row 1 has 1 values in 'a', but 2 in 'b'"):
        applied([data.Pad(["a", "b"])], {"a": [[1], [1]], "b": [[1], [1, 2]]})


@pytest.mark.parametrize(("length", "horizon"), [(1, 0), (3, 0), (2, 1), (4, 2), (50, 0)])
def test_windows_never_cross_interleaved_groups(length, horizon):
    random = np.random.default_rng(length)
    groups = [(["a", "b", None][random.integers(3)], int(random.integers(2))) for _ in range(45)]
    seen, expected = {}, []
    for row, group in enumerate(groups):
        (past := seen.setdefault(group, [])).append([row, -row])
        if len(past) >= length + horizon:
            expected.append((row, past[: len(past) - horizon][-length:]))
    table = pl.DataFrame(groups, ["g", "h"], orient="row").with_columns(t=np.arange(45), v=-np.arange(45))
    window = data.Window(["t", "v"], length, horizon, group=["g", "h"], order="t")
    assert applied([window], table)["t", "window"].rows() == expected


def test_windows_refuse_disorder_their_own_target_and_lists():
    with pytest.raises(AdamasError, match="Row 3 has 3 in 't', after 3"):
        applied([data.Window("t", 2, order="t")], {"t": [1, 2, 3, 3]})
    with pytest.raises(AdamasError, match="its own target"):
        applied([data.Window("t", 2)], {"t": [1, 2]}, target="t")
    with pytest.raises(AdamasError, match="Pad it first"):
        data.Pipeline([data.Window("l", 2)]).schemas({"l": pl.List(pl.Int64)})


def test_steps_after_a_window_learn_from_the_rows_that_it_keeps():
    assert values([data.Window("a", 2), data.MinMax()], {"a": [-50, 1, 2, 3]})["a"] == [0, 0.5, 1]


def test_a_window_takes_arrays_whose_length_is_learned():
    found = values([data.OneHot(), data.Window("c", 2), data.Standardize()], {"c": list("aba")})
    assert found["window"] == [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]


@pytest.mark.parametrize("ngrams", [1, 3])
@pytest.mark.slow
def test_tokens_agree_with_scikit_learn(sklearn, ngrams):
    from sklearn.feature_extraction.text import CountVectorizer

    random = np.random.default_rng(0)
    texts = [", ".join(random.choice(["A", "a", "cat", "É", "42"], n)) for n in (3, 0, 7, 1, 5, 2, 6)]
    counter = CountVectorizer(token_pattern=r"\w+", ngram_range=(1, ngrams))
    counts, terms = counter.fit_transform(texts).toarray(), counter.get_feature_names_out()
    pipeline = data.Pipeline([data.Tokenize("t", 30, ngrams=ngrams)]).fit({"t": texts})
    known = pipeline.categories("t")
    assert known[2:] == [term for _, term in sorted(zip(-counts.sum(0), terms, strict=True))]
    for numbers, own in zip(pipeline.transform({"t": texts}).collect()["t"], counts, strict=True):
        assert sorted(known[n] for n in numbers if n) == np.repeat(terms, own).tolist()


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        ({}, "b zebra A", [3, 1, 2, 0]),
        ({}, None, [0, 0, 0, 0]),
        ({"keep": "end"}, "b a", [0, 0, 3, 2]),
        ({"keep": "end"}, "b b a a b", [3, 2, 2, 3]),
        ({"lower": False}, "A a", [1, 2, 0, 0]),
        ({"most": 1}, "b a", [1, 2, 0, 0]),
        ({}, "don\N{RIGHT SINGLE QUOTATION MARK}t 猫猫", [4, 1, 1, 0]),
        ({"unit": "character"}, "a ?", [3, 2, 1, 0]),
    ],
)
def test_options_of_tokens(options, text, expected):
    steps = [data.Tokenize("t", 4, **options)]
    assert values(steps, {"t": ["a a a b b don't"]}, {"t": [text]}) == {"t": [expected]}
