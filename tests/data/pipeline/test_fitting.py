import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from adamas import AdamasError, data
from adamas.data.tables.table import from_frames
from tests.data.pipeline.trials import applied

STEPS = [
    *(data.Missing(7), data.Missing([7, 8, 9]), data.Impute(), data.Impute("a", 3), data.Impute("c")),
    *(data.Standardize(), data.Standardize("a"), data.MinMax(), data.Log(offset=20), data.Log("a", 9)),
    *(data.Filter("k % 5 > 0"), data.Filter("a IS NULL OR a < 6"), data.Derive("b", "a + b")),
    *(data.Impute(indicator=True), data.OneHot(), data.Index(most=2), data.Tokenize("c", 2)),
    *(data.Pad("l"), data.Window("b", 2)),
]
chains = st.lists(st.sampled_from(STEPS), min_size=2, max_size=6, unique_by=id)


def table_of(rows):
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "k": range(rows),
            "a": [None if n % 4 == 2 else int(random.integers(1, 10)) for n in range(rows)],
            "b": np.where(np.arange(rows) % 7 == 3, np.nan, random.uniform(1, 5, rows)),
            "c": [["z", None, "x", "z", None, "y", "z"][n % 7] for n in range(rows)],
            "l": [[n % 9, None, 2.5][: n % 4] for n in range(rows)],
        },
        strict=False,
    )


TABLE = table_of(24)


def passes(steps, **options):
    reads = []

    def read(columns):
        reads.append(columns)
        yield TABLE

    assert data.Pipeline(steps, **options).fit(from_frames(TABLE.schema, read)).is_fitted
    return len(reads)


def test_steps_that_learn_share_one_pass():
    steps = [data.Missing(7), data.Filter("k > 0"), data.Impute(indicator=True), data.Log(offset=1)]
    steps += [data.Standardize(), data.MinMax(), data.Impute("c"), data.OneHot(), data.Pad("l")]
    assert passes(steps, target="k") == 1
    assert passes([data.Drop("k"), data.Log(offset=1)]) == 0
    assert passes([data.Standardize(), data.Derive("d", "a * b"), data.MinMax()]) == 2


def fitted_in_stages(steps):
    """Each statistic is measured on the real output of the steps before it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("adamas.data.pipeline.fitting._Proxy.serves", lambda self, _: not self.skipped)
        return applied(steps, TABLE)


@pytest.mark.slow
@settings(max_examples=35)
@given(chains)
def test_one_pass_learns_what_many_would(steps):
    try:
        expected = fitted_in_stages(steps)
    except AdamasError:
        with pytest.raises(AdamasError):
            applied(steps, TABLE)
    else:
        assert_frame_equal(applied(steps, TABLE), expected, rel_tol=1e-9, abs_tol=1e-9)


@settings(max_examples=20)
@given(st.lists(st.sampled_from(STEPS[:13]), min_size=2, max_size=5), st.integers(0, 24))
def test_chains_equal_single_steps_and_shards_equal_the_whole(steps, cut):
    expected, merged = TABLE, data.Pipeline(steps)
    for step in steps:
        expected = applied([step], expected)
    while not merged.is_fitted:
        shards = [pickle.loads(pickle.dumps(merged.measure(part))) for part in (TABLE[:cut], TABLE[cut:])]
        merged = merged.fit(sum(shards))
    assert_frame_equal(merged.transform(TABLE).collect(), expected, rel_tol=1e-9, abs_tol=1e-9)


def test_counts_lengths_and_labels_of_shards_add_up():
    steps = [data.Derive("t", "c"), data.Tokenize("t", 2), data.Index(most=2), data.Pad("l")]
    declared = data.Pipeline([*steps, data.Derive("y", "k > 20")], target="y", balance=True)
    assert declared.fit(sum(map(declared.measure, TABLE.iter_slices(3)))) == declared.fit(TABLE)
    with pytest.raises(AdamasError, match="another pipeline"):
        data.Pipeline(steps).fit(declared.measure(TABLE))


def test_what_is_filled_in_counts_as_a_word_and_as_a_label():
    table = {"t": ["b", "b", None, None, "a a a"], "y": ["u", None, "v", "v", "u"]}
    pipeline = data.Pipeline([data.Impute(["t", "y"]), data.Tokenize("t", 1)], target="y").fit(table)
    assert pipeline.categories("t") == [None, None, "b", "a"]
    assert pipeline.arrays(table)[1].tolist() == [0, 0, 1, 1, 0]


@pytest.mark.parametrize("rows", [1, 2, 7, 8, 9, 128, 257])
@pytest.mark.parametrize(
    "steps",
    [
        [data.Missing([7, 8]), data.Impute(indicator=True), data.Standardize(), data.OneHot()],
        [data.Missing([7, 8, 9]), data.Impute(value=-0.0), data.Index()],
        [data.Standardize(), data.Impute(value=0, indicator=True), data.MinMax(), data.Index()],
        [data.Impute(), data.Log(offset=1), data.Derive("c", "c = 'z'"), data.Impute("c", indicator=True)],
    ],
)
def test_arrays_hold_the_bits_of_the_transformed_table(steps, rows):
    table = table_of(max(rows, 24) + 1).drop("l").with_columns(k=0.5)
    pipeline, part = data.Pipeline(steps, target="k").fit(table), table[1 : rows + 1]
    columns = pipeline.transform(part).collect().drop("k")
    expected = np.column_stack([each.to_numpy().astype(float) for each in columns]).astype(np.float32)
    assert pipeline.arrays(part)[0].tobytes() == expected.tobytes()


@pytest.mark.parametrize("step", [data.Impute(), data.Standardize(), data.MinMax(), data.OneHot("a")])
def test_nothing_to_learn_from_is_an_error(step):
    table = pl.DataFrame({"a": [None, np.nan]})
    with pytest.raises(AdamasError, match=r"'a'.*training row"):
        data.Pipeline([step]).fit(table)
    with pytest.raises(AdamasError, match="no rows"):
        data.Pipeline([step]).fit(table.clear())


@pytest.mark.usefixtures("_any_parts")
def test_an_infinite_value_is_named():
    with pytest.raises(AdamasError, match="Row 4 has -inf in the column 'a'"):
        data.Pipeline([data.Standardize()]).fit({"a": [1.0, None, 2.0, 3.0, -np.inf]})


@pytest.mark.usefixtures("_any_parts")
def test_balanced_classes_have_one_total():
    table = {"x": [0.0] * 5, "y": list("abbab"), "w": [1, 10, 20, 3, -2]}
    _, y, weights = data.Pipeline(target="y", weight="w", balance=True).fit(table).arrays(table)
    assert_allclose(np.bincount(y, weights), [16, 16])


@pytest.mark.parametrize(
    ("y", "steps", "labels"),
    [
        ([3, 1, 3], [], [1, 3]),
        ([3.0, 1.0], [], [1, 3]),
        ([True, False], [], [False, True]),
        ([0.5, 1.0], [], None),
        (list(range(20)), [], list(range(20))),
        (list(range(21)), [], None),
        ([3, 1], [data.MinMax("y"), data.Impute("y")], None),
    ],
)
def test_the_task_follows_from_the_target(y, steps, labels):
    assert data.Pipeline(steps, target="y").fit({"x": y, "y": y}).labels == labels


def test_the_indicator_of_a_scaled_column_is_a_class():
    steps = [data.Standardize(), data.Impute(indicator=True)]
    assert data.Pipeline(steps, target="a_missing").fit({"a": [1, None, 3]}).labels == [False, True]
