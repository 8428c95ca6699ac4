"""A rank's run of a query is cut from the rows that ranks have compared."""

from itertools import count
from types import SimpleNamespace

import polars as pl
import pytest

import adamas as ad
from adamas.data.tables.table import frames, from_frames
from adamas.distributed.row_runs import rows_of_rank
from adamas.process_group import SINGLE_PROCESS

ROWS = pl.DataFrame({"a": range(20_000)})


def run_of(read, own):
    division = SimpleNamespace(ranks=SINGLE_PROCESS, of_rows=lambda _: own)
    portion = rows_of_rank(from_frames(ROWS.schema, read), ["a"], division, is_query=True)
    return [value for frame in frames(portion.table) for value in frame["a"]]


@pytest.mark.parametrize("own", [range(0), range(5000), range(4999, 12_001), range(14_000, 20_000)])
def test_a_run_is_the_same_however_the_frames_are_cut(own):
    sizes = iter((5000, 7000))
    assert run_of(lambda _: ROWS.iter_slices(next(sizes)), own) == list(own)


@pytest.mark.parametrize("later", [ROWS.reverse(), ROWS[:9000], ROWS[1:]])
def test_a_query_that_gives_other_rows_the_second_time_is_refused(later):
    readings = count()
    with pytest.raises(ad.AdamasError, match="when it was read again"):
        run_of(lambda _: (later if next(readings) else ROWS).iter_slices(5000), range(5000, 10_000))
