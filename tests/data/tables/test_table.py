"""`Table`, and iterating over its frames."""

import polars as pl
import pytest

from adamas.data.tables.table import ROW_NUMBER, Table, frames, from_frames
from tests.support import processes


def stream(sizes):
    def read(columns):
        start = 0
        for size in sizes:
            yield pl.DataFrame({"a": range(start, start := start + size)}, {"a": pl.Int64}).with_columns(
                b=-pl.col("a")
            )

    return from_frames(pl.Schema({"a": pl.Int64, "b": pl.Int64}), read)


@pytest.mark.parametrize(
    ("sizes", "most"),
    [
        ([], 1),
        ([0], 16),
        ([1] * 50, 16),
        ([1] * 50, 5000),
        ([0, 7, 0, 100, 3, 0], 1),
        ([0, 7, 0, 100, 3, 0], 16),
        ([10_000, 1], 5000),
    ],
)
@pytest.mark.parametrize("through_polars", [False, True])
def test_frames_keep_every_row_in_order_and_are_neither_empty_nor_too_long(sizes, most, through_polars):
    table = stream(sizes).filter(pl.col("a") >= 0) if through_polars else stream(sizes)
    found = list(frames(table, most, ["b"]))
    assert all(0 < frame.height <= most and frame.columns == ["b"] for frame in found)
    assert [-value for frame in found for value in frame["b"]] == list(range(sum(sizes)))


PRICES = "n;price;weight\n" + "".join(f"{n};{n % 7},25;{n % 3},5\n" for n in range(20))


@pytest.fixture(params=["file", "query"])
def prices(request, scan, chunking):
    table = scan(PRICES)
    return table if request.param == "file" else Table.of(table.head(99), is_ordered=True)


@pytest.mark.parametrize(
    "condition", [pl.col("price") > 3, (pl.col(ROW_NUMBER) % 3 == 1) & (pl.col("n") < 15), pl.col("n") < 0]
)
def test_where_and_only_give_what_filter_and_select_do(prices, condition):
    expected = prices.collect().with_row_index(ROW_NUMBER).filter(condition).select("weight", "n")
    table = prices.where(condition).only(["weight", "n"])
    assert table.collect().equals(expected)
    assert [row for frame in frames(table) for row in frame.rows()] == expected.rows()
    assert table.count_rows() == expected.height
    assert table.is_ordered
    assert table.conventions.decimal == ","


def test_where_and_only_leave_narrow_the_columns_that_the_condition_does_not_test(scan):
    table = scan(PRICES).where(pl.col("price") > 6).only(["price", "weight"])
    narrow, divisors = table.narrowed(["price", "weight"])
    assert divisors == {"weight": 10}
    assert next(frames(narrow)).rows() == [(6.25, 5), (6.25, 15)]


def test_a_query_keeps_the_conventions_and_nothing_else(scan):
    table = scan(PRICES)
    query = table.sort("price").filter(pl.col("n") > 9)
    assert query.conventions == table.conventions
    assert (query.is_ordered, query.place(0), query.count_rows()) == (False, "Row 1", 10)
    assert query.narrowed(["weight"])[1] == {}


def test_of_changes_nothing_in_place():
    query = pl.LazyFrame({"a": [1]})
    plain = Table.of(query)
    assert Table.of(plain, is_ordered=True).is_ordered
    assert (type(query), plain.is_ordered) == (pl.LazyFrame, False)


@pytest.mark.slow
def test_a_process_that_leaves_a_query_unfinished_exits_cleanly():
    program = """
import polars as pl
from adamas.data.tables.table import frames, from_frames

def read(columns):
    while True:
        yield pl.DataFrame({"a": range(100_000)})

unfinished = frames(from_frames(pl.Schema({"a": pl.Int64}), read).filter(pl.col("a") > 0))
print(next(unfinished).width)
"""
    assert processes.output_of(program) == "1"
