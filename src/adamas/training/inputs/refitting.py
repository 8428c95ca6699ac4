"""Keeping the rows that `fit` holds out of a table out of its pipeline's statistics too."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from adamas.data.batches import Array, Batch
from adamas.data.pipeline.core import PipelineCore
from adamas.data.pipeline.reading import open_table
from adamas.data.shards.store import RowFilter, ShardStore
from adamas.data.tables.frames import frames, from_frames
from adamas.data.tables.row_order import is_ordered, ordered
from adamas.errors import DataWarning
from adamas.training.inputs.coordination import Coordinator


def refit_and_transform(
    pipeline: PipelineCore,
    source: object,
    coordinator: Coordinator,
    check: Callable[[Batch], object],
    hold_out: Callable[[ShardStore], RowFilter],
) -> ShardStore:
    """Refit the pipeline without the rows that `hold_out` picks, and then transform all of the rows.

    The split depends on each row's class and copies, so the table is first transformed without refitting.
    """
    if not is_ordered(source):
        source = ordered(open_table(source))
    table = coordinator.open_table(pipeline, source)
    passes_filters = bytearray()  # A flag for each row of `table.rows`, up to the last one that passed.

    def check_and_record(batch: Batch) -> None:
        check(batch)
        assert batch.numbers is not None
        flags = np.zeros(batch.numbers[-1] + 1 - len(passes_filters), bool)
        flags[batch.numbers - len(passes_filters)] = True
        passes_filters.extend(flags.tobytes())

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # The second transformation gives the same warnings.
        is_held = hold_out(table.to_shards(pipeline, check_and_record))
    first_stored_row = table.first_stored_row(passes_filters.count(1))
    training_rows = _without_held_rows(
        table.rows, np.frombuffer(passes_filters, bool), is_held, first_stored_row
    )
    return table.to_shards(table.refit(pipeline, training_rows), check)


def _without_held_rows(
    table: pl.LazyFrame, passes_filters: Array, is_held: RowFilter, first_stored_row: int
) -> pl.LazyFrame:
    """Drop the held-out rows. `is_held` takes rows' numbers in the shards, which lack the filtered rows."""

    def read(columns: list[str] | None) -> Iterator[pl.DataFrame]:
        table_row, stored_row = 0, first_stored_row
        for frame in frames(table, columns=columns):
            stored = np.flatnonzero(passes_filters[table_row : table_row + frame.height])
            keep = np.ones(frame.height, bool)
            keep[stored] = ~is_held(np.arange(stored_row, stored_row + len(stored), dtype=np.int64))
            table_row += frame.height
            stored_row += len(stored)
            yield frame.filter(keep)

    return from_frames(table.collect_schema(), read)
