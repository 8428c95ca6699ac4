"""Keeping the rows that `fit` holds out of a table out of its pipeline's statistics too."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from adamas.data.batches import Array, Batch
from adamas.data.pipeline import tables
from adamas.data.pipeline.pipeline import Pipeline
from adamas.data.pipeline.refitting import refitted
from adamas.data.shards.store import Choice, Store
from adamas.data.shards.transforming import temporary_together
from adamas.data.tables.frames import frames, from_frames
from adamas.data.tables.row_order import is_ordered, ordered
from adamas.distributed.pipelines import portion_of
from adamas.distributed.portion import Portion
from adamas.errors import DataWarning
from adamas.process_group import ProcessGroup


def on_training_rows(
    pipeline: Pipeline,
    source: object,
    ranks: ProcessGroup,
    check: Callable[[Batch], object],
    hold_out: Callable[[Store], Choice],
) -> Store:
    """All rows, transformed by the pipeline once it is refitted without those that `hold_out` picks.

    The split depends on each row's class and copies, so the table is first transformed without refitting.
    """
    if not is_ordered(source):
        source = ordered(tables.opened(source))
    rows = portion_of(pipeline, source, ranks)
    is_kept = bytearray()  # For each of this rank's rows, whether the pipeline's filters let it through.

    def check_and_note(batch: Batch) -> None:
        check(batch)
        assert batch.numbers is not None
        flags = np.zeros(batch.numbers[-1] + 1 - len(is_kept), bool)
        flags[batch.numbers - len(is_kept)] = True
        is_kept.extend(flags.tobytes())

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # The transformation that is trained on gives them.
        is_held = hold_out(temporary_together(rows, pipeline, check_and_note))
    first = sum(ranks.gather("counting transformed rows", is_kept.count(1))[: ranks.rank])
    table = _without(rows.table, np.frombuffer(is_kept, bool), is_held, first)
    return temporary_together(rows, refitted(pipeline, Portion(table, ranks, rows.number_of(0))), check)


def _without(table: pl.LazyFrame, is_kept: Array, is_held: Choice, first: int) -> pl.LazyFrame:
    """`is_held` takes rows' numbers among those that were kept, which start at `first` for this table."""

    def read(columns: list[str] | None) -> Iterator[pl.DataFrame]:
        start, number = 0, first
        for frame in frames(table, columns=columns):
            places, counts = (
                np.flatnonzero(is_kept[start : start + frame.height]),
                np.ones(frame.height, bool),
            )
            counts[places] = ~is_held(np.arange(number, number + len(places), dtype=np.int64))
            start, number = start + frame.height, number + len(places)
            yield frame.filter(counts)

    return from_frames(table.collect_schema(), read)
