import polars as pl
import pytest

from adamas.data.tables.frames import frames, from_frames
from tests.support import processes


def stream(sizes):
    def read(columns):
        start = 0
        for size in sizes:
            yield pl.DataFrame({"a": range(start, start := start + size)}, {"a": pl.Int64}).with_columns(
                b=-pl.col("a")
            )

    return from_frames(pl.Schema({"a": pl.Int64, "b": pl.Int64}), read)


@pytest.mark.parametrize("sizes", [[], [0], [1] * 50, [0, 7, 0, 100, 3, 0], [10_000, 1]])
@pytest.mark.parametrize("most", [1, 16, 5000])
@pytest.mark.parametrize("through_polars", [False, True])
def test_frames_keep_every_row_in_order_and_are_neither_empty_nor_too_long(sizes, most, through_polars):
    table = stream(sizes).filter(pl.col("a") >= 0) if through_polars else stream(sizes)
    found = list(frames(table, most, ["b"]))
    assert all(0 < frame.height <= most and frame.columns == ["b"] for frame in found)
    assert [-value for frame in found for value in frame["b"]] == list(range(sum(sizes)))


def test_a_process_that_leaves_a_query_unfinished_exits_cleanly():
    program = """
import polars as pl
from adamas.data.tables.frames import frames, from_frames

def read(columns):
    while True:
        yield pl.DataFrame({"a": range(100_000)})

unfinished = frames(from_frames(pl.Schema({"a": pl.Int64}), read).filter(pl.col("a") > 0))
print(next(unfinished).width)
"""
    assert processes.output_of(program) == "1"
