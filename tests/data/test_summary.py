import pickle
from datetime import date
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from adamas.data.summary import MAX_DISTINCT, Lengths, summarize


def of(values, kind=None):
    return summarize(pl.Series("count", values, kind).to_frame().lazy()).columns["count"]


def test_numbers_leave_out_what_is_missing_or_infinite():
    found = of([1.0, None, float("nan"), float("inf"), 4.0, 1.0])
    assert (found.missing, found.infinite, found.min, found.max, found.mean) == (2, 1, 1, 4, 2)
    assert (found.distinct, found.frequent[0], found.is_whole) == (3, (1.0, 2), False)


@pytest.mark.parametrize(
    ("values", "is_whole"),
    [
        ([1, 2], True),
        ([1.0, None], True),
        ([1.5], False),
        (["1"], False),
        ([None], False),
        ([Decimal("1.5")], False),
    ],
)
def test_whole_numbers(values, is_whole):
    assert of(values).is_whole is is_whole


def test_counts_are_exact_up_to_the_cap_across_frames():
    values = np.arange(15 * MAX_DISTINCT) % MAX_DISTINCT + 2**60
    found = of(values)
    assert (found.distinct, found.min, found.max) == (MAX_DISTINCT, 2**60, 2**60 + MAX_DISTINCT - 1)
    assert {count for _, count in found.frequent} == {15}
    assert of(np.append(values, 0)).distinct is None


def test_a_marker_shows_past_the_cap_even_if_it_comes_late():
    values = np.random.default_rng(0).normal(size=200_000)
    values[150_000::100] = -999
    found = of(values)
    assert (found.distinct, found.frequent) == (None, ((-999, 500),))
    assert found.mean == pytest.approx(values.mean())


def test_text_has_words_and_long_texts_stay_distinct():
    assert of(["one two  three", "four", None], pl.Categorical).mean_words == 2
    found = of(["a" * 9999 + end for end in "xyx"])
    assert [count for _, count in found.frequent] == [2, 1]
    assert len(found.frequent[0][0]) < 300


def test_lists_and_arrays_describe_their_values():
    found = of([[1, 5], [], None, [3]])
    assert (found.missing, found.lengths, found.min, found.max, found.mean) == (1, Lengths(0, 1, 2), 1, 5, 3)
    images = of(np.full((2, 3, 3), 200, np.uint8))
    assert (images.mean, images.is_counted) == (200, False)


def test_other_types_and_no_rows():
    assert of([date(2024, 1, 2), date(2023, 1, 2)]).min == date(2023, 1, 2)
    assert of([True, False, True, True]).mean == 0.75
    assert of([{"a": 1}, None]).missing == 1
    empty = of([], pl.Float32)
    assert (empty.distinct, empty.min, empty.mean) == (0, None, None)


@pytest.mark.parametrize("find_repeats", [True, False])
@pytest.mark.parametrize("step", [1, 0.25])
def test_extremes_and_samples_have_exact_counts_over_many_frames(find_repeats, step):
    values = np.random.default_rng(0).integers(0, 50_000, 200_000) * step
    table = pl.DataFrame({"x": values}).lazy()
    column = summarize(table, find_repeats=find_repeats).columns["x"]
    counts = list(zip(*np.unique(values, return_counts=True), strict=True))
    assert list(column.extremes) == counts[:20] + counts[-20:]
    assert (column.distinct, bool(column.frequent)) == (None, find_repeats)
    if step == 1:
        assert len(column.sample) == 2000
        assert set(column.sample) <= set(counts)
        assert column.estimated_distinct == pytest.approx(len(counts), rel=0.05)


def test_the_summaries_of_separate_rows_add_up_to_that_of_all():
    table = pl.DataFrame(
        {
            "whole": [n % 50 for n in range(90)],
            "late fractions": [1.0] * 60 + [0.5, None, float("inf")] * 10,
            "text": ["a b", "c", None] * 30,
            "late dates": [None] * 60 + [date(2024, 1, day) for day in range(1, 31)],
            "lists": [[1, 2], [], [3]] * 30,
        }
    )
    first, empty, second = (summarize(part.lazy()) for part in (table[:60], table[:0], table[60:]))
    before = first.columns["text"].frequent
    merged, whole = first + empty + pickle.loads(pickle.dumps(second)), summarize(table.lazy())
    assert (merged.rows, first.columns["text"].frequent) == (90, before)
    for name, column in whole.columns.items():
        assert merged.columns[name].mean == pytest.approx(column.mean)
        for field in (
            *("missing", "infinite", "min", "max", "is_whole", "distinct", "frequent", "extremes"),
            *("word_counts", "lengths"),
        ):
            assert getattr(merged.columns[name], field) == getattr(column, field), (name, field)
