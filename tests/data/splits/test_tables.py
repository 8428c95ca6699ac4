import hashlib
import sys
from datetime import date, datetime, timedelta
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st

import adamas as ad
from adamas.data.tables.table import frames, from_frames
from adamas.errors import DataWarning

SHARES = st.floats(0.01, 0.99)


def numbered(key):
    return pl.DataFrame({"key": key}).with_row_index("row")


def collected(table, sides):
    """Both sides, checked to hold each row once and in order."""
    train, held = (side.collect() for side in sides)
    assert pl.concat([train, held]).sort("row").equals(table)
    assert train["row"].is_sorted()
    assert held["row"].is_sorted()
    assert train.height > 0 < held.height
    return train, held


def test_a_random_split_holds_out_the_share_and_follows_its_seed():
    table = numbered(range(1000))
    held = [collected(table, ad.data.split(table, seed=seed))[1] for seed in (0, 0, 1)]
    assert [side.height for side in held] == [200] * 3
    assert held[0].equals(held[1])
    assert 20 < len(set(held[0]["row"]) & set(held[2]["row"])) < 65


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Int8, pl.Float64, pl.Date])
def test_rows_sorted_by_class_are_stratified_and_a_class_of_one_trains(kind):
    key = pl.Series([1] * 90 + [2] * 10 + [3])
    table = numbered((key.cast(pl.String) if kind == pl.Categorical else key).cast(kind))
    rows = collected(table, ad.data.split(table, stratify="key"))[1]["row"].to_numpy()
    assert np.bincount(key.to_numpy()[rows]).tolist() == [0, 18, 2]


def test_classes_too_small_to_give_the_share_are_reported():
    with pytest.warns(DataWarning, match="Only 1 rows are held out, not 20"):
        ad.data.split(numbered([0, *range(99)]), stratify="key")


@settings(max_examples=30)
@given(st.lists(st.integers(1, 60), min_size=2, max_size=7), SHARES, st.integers(0, 9))
def test_whole_groups_come_as_near_to_the_share_as_they_can(sizes, share, seed):
    table = numbered([f"g{group}" for group, size in enumerate(sizes) for _ in range(size)])
    train, held = collected(table, ad.data.split(table, share, group="key", seed=seed))
    assert not set(train["key"]) & set(held["key"])
    sums = [sum(some) for count in range(1, len(sizes)) for some in combinations(sizes, count)]
    wanted = share * table.height
    assert abs(held.height - wanted) == pytest.approx(min(abs(total - wanted) for total in sums))


def test_many_groups_are_chosen_by_the_seed_whatever_the_order_of_rows():
    table = numbered(np.random.default_rng(0).integers(0, 900, 10_000))
    held = ad.data.split(table, group="key")[1].collect()
    assert held.height == 2000
    assert ad.data.split(table.reverse(), group="key")[1].collect().reverse().equals(held)
    assert not ad.data.split(table, group="key", seed=1)[1].collect().equals(held)


@settings(max_examples=40)
@given(
    st.one_of(
        st.lists(values, min_size=2, max_size=30).filter(lambda times: len(set(times)) > 1)
        for values in (
            st.integers(-3, 3),
            st.integers(-(2**63), 2**63 - 1),
            st.floats(allow_nan=False),
            st.dates(),
            st.datetimes(),
        )
    ),
    SHARES,
)
def test_the_latest_rows_are_held_out_and_equal_times_stay_together(times, share):
    table = numbered(times)
    train, held = collected(table, ad.data.split(table, share, time="key"))
    assert train["key"].max() < held["key"].min()
    possible = {sum(time > cut for time in times) for cut in times} - {0}
    wanted = round(share * len(times))
    assert abs(held.height - wanted) == min(abs(count - wanted) for count in possible)


def test_close_times_far_from_an_outlier_are_told_apart():
    start = datetime(2024, 1, 1)
    table = numbered([datetime(1, 1, 1), *(start - timedelta(microseconds=n) for n in range(99))])
    assert ad.data.split(table, time="key")[1].collect()["row"].to_list() == list(range(1, 21))


@pytest.mark.parametrize(
    "ids",
    [
        pl.Series([-4, -3, 2**62 + 1, 1, 7]),
        pl.Series([2**64 - 1, 2**64 - 2, 2**64 - 3], dtype=pl.UInt64),
        pl.Series([2**100, 2**100 + 1, 2**100 + 2], dtype=pl.Int128),
        pl.Series([3.0, 4.0, -1.0]),
        pl.Series([0, 1, 2, 127], dtype=pl.Int8),
    ],
)
def test_a_whole_numbers_fold_is_its_remainder(ids):
    table = numbered(ids)
    for fold, sides in enumerate(ad.data.folds(table, 3, id="key")):
        assert {int(key) % 3 for key in collected(table, sides)[1]["key"]} == {fold}


def test_a_texts_fold_is_the_documented_hash():
    table = numbered([f"événement {n}" for n in range(50)])
    for fold, sides in enumerate(ad.data.folds(table, 4, id="key")):
        digests = [hashlib.sha256(key.encode()).hexdigest() for key in collected(table, sides)[1]["key"]]
        assert {int(digest[:16], 16) % 4 for digest in digests} == {fold}


@pytest.mark.parametrize("option", [None, "stratify", "group", "time"])
def test_sides_stream_alike_from_any_chunks_and_under_later_steps(option):
    table = numbered(np.random.default_rng(0).integers(0, 40, 3000))
    options = {option: "key"} if option else {}
    expected = ad.data.split(table, **options)[1].collect()
    held = ad.data.split(from_frames(table.schema, lambda _: table.iter_slices(97)), **options)[1]
    assert pl.concat(frames(held, 100)).equals(expected)
    for step in (
        lambda side: side.select("row"),
        lambda side: side.filter(pl.col("row") > 1500).head(7),
        lambda side: side.head(300).filter(pl.col("key") % 2 == 0),
        lambda side: side.tail(5),
        lambda side: side.select(pl.len()),
    ):
        assert step(held).collect().equals(step(expected))
    assert ad.data.split(held, 0.5)[1].collect().equals(ad.data.split(expected, 0.5)[1].collect())


def test_a_table_whose_order_changes_at_each_run_is_still_shared_out():
    table = numbered(range(2000))
    sides = ad.data.split(table.lazy().group_by("row").agg(pl.col("key").first()))
    assert pl.concat(side.collect() for side in sides).sort("row").equals(table)


@pytest.mark.parametrize("option", ["stratify", "group", "time", "id"])
@pytest.mark.parametrize("hole", [None, float("nan")])
def test_a_missing_value_is_refused_with_its_row(option, hole):
    table = numbered([1.0, 2.0] * 35_000 + [hole])
    with pytest.raises(ad.AdamasError, match=r"Row 70,000 .* no value for 'key'"):
        ad.data.folds(table, 2, id="key") if option == "id" else ad.data.split(table, **{option: "key"})


@pytest.mark.parametrize(
    ("key", "options", "message"),
    [
        ([1, 2], {"share": 20}, "between 0 and 1"),
        ([1, 2], {"seed": 0.5}, "seed must be"),
        ([1, 2], {"group": "key", "time": "key"}, "got group and time"),
        ([1, 2], {"group": "Key"}, r"\(row, key\), but is 'Key'"),
        ([[1], [2]], {"group": "key"}, "one plain value"),
        ([1], {}, "at least 2 rows"),
        ([], {"time": "row"}, "there are none"),
        ([1, 1], {"group": "key"}, "needs two groups"),
        ([date(2024, 1, 1)] * 2, {"time": "key"}, "two different times"),
        (["9/1/24", "10/1/24"], {"time": "key"}, "holds String"),
        ([1, 2], {"stratify": "key"}, "a class of its own"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(key, options, message):
    with pytest.raises(ad.AdamasError, match=message):
        ad.data.split(numbered(key), **options)


@pytest.mark.parametrize(
    ("ids", "k", "message"),
    [
        ([0, 2, 4], 2, "Fold 1 of 2 would be empty"),
        ([0, 1], 1, "at least 2"),
        ([0.5, 1.0], 2, "the float 0.5"),
        ([2.0**60, 1.0], 2, "exact whole number"),
        ([date(2024, 1, 1)], 2, "holds Date"),
    ],
)
def test_folds_that_cannot_be_made_are_refused(ids, k, message):
    with pytest.raises(ad.AdamasError, match=message):
        ad.data.folds(numbered(ids), k, id="key")


def test_a_file_is_split_as_its_table_is(tmp_path):
    table = numbered(range(50))
    table.write_parquet(tmp_path / "a.parquet")
    assert collected(table, ad.data.split(tmp_path / "a.parquet"))[1].equals(
        ad.data.split(table)[1].collect()
    )


@pytest.mark.parametrize(
    ("key", "option"),
    [([1, 2, 3, 4], "time"), ([1, 2, 3, 4], "group"), ([1.0, 2.0, 3.0], "id"), (list("abcdefgh"), "id")],
)
def test_rows_that_an_earlier_filter_drops_have_no_say(key, option):
    whole = numbered([*key, None, *([0.5, float("nan")] if isinstance(key[0], float) else [])])
    table = whole.lazy().filter(pl.col("row") < len(key))
    sides = (
        ad.data.folds(table, 2, id="key")[0] if option == "id" else ad.data.split(table, **{option: "key"})
    )
    collected(whole.head(len(key)), sides)


def test_a_file_is_split_in_every_way_without_cloudpickle(tmp_path, monkeypatch):
    """The tests' other packages install it, but the data extra does not."""
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    pl.DataFrame({"n": range(100), "key": ["a", "b", "c", "d", "e"] * 20}).write_csv(
        path := tmp_path / "a.csv"
    )
    ways = {}, {"stratify": "key"}, {"group": "key"}, {"time": "n"}
    for sides in (*(ad.data.split(path, 0.2, **way) for way in ways), *ad.data.folds(path, 5, id="n")):
        assert [side.filter(pl.col("n") >= 0).collect().shape for side in sides] == [(80, 2), (20, 2)]
