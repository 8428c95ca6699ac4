"""Holding out a share of the training rows for validation.

Each class gives the same share of its rows. The copies of a row stay on one side, or else the validation
would score rows that were trained on.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from adamas.data.batches import Array, Batch
from adamas.data.shards.store import ShardStore
from adamas.data.shards.temporary import Check
from adamas.data.splits.duplicates import keep_together_in_arrays, keep_together_in_batches
from adamas.data.splits.stratified import hold_out_in_memory, hold_out_streaming, is_held
from adamas.errors import DataWarning, renumbering_rows
from adamas.training.inputs.coordination import Coordinator
from adamas.training.inputs.digests import Digester
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.feed import ArrayFeed
from adamas.training.inputs.shard_feed import ShardFeed, ShardRows
from adamas.training.inputs.targets import check_targets, row_classes

if TYPE_CHECKING:
    from adamas.data.pipeline.core import PipelineCore

Rows = TypeVar("Rows", bound=Examples | ShardRows)


def split(
    rows: Rows, share: float, seed: int, coordinator: Coordinator, resumed_digest: str | None = None
) -> tuple[Rows, Rows]:
    """Return the training rows and the held-out rows. Neither is a copy of the data.

    `resumed_digest` is that of the rows which a resumed run held out.
    """
    split_rows: Any = _split_arrays if isinstance(rows, Examples) else _split_shards
    training, held_out = split_rows(rows, share, seed, coordinator, split_copies=False)
    if resumed_digest is not None:
        # The weights are left out because they may all be 0 in a split that is not the run's own.
        feed = (
            ShardFeed(held_out) if isinstance(rows, ShardRows) else ArrayFeed(replace(held_out, weights=None))
        )
        digest = partial(feed.validation_digest, Digester())
        if coordinator.once("reading the data for a checkpoint", digest) != resumed_digest:
            # A run of format 3 may have had the copies of a row on both sides.
            training, held_out = split_rows(rows, share, seed, coordinator, split_copies=True)
    return training, held_out


def _split_arrays(
    examples: Examples, share: float, seed: int, coordinator: Coordinator, *, split_copies: bool
) -> tuple[Examples, Examples]:
    classes = row_classes(examples.objective, examples.y)
    mask = hold_out_in_memory(len(examples), classes, share, seed)
    if not split_copies:
        keep_together = partial(keep_together_in_arrays, mask, examples.x, examples.y, classes, seed)
        mask = coordinator.once("looking for copies", keep_together)
    return replace(examples, order=np.flatnonzero(~mask)), replace(examples, order=np.flatnonzero(mask))


def _split_shards(
    shards: ShardRows, share: float, seed: int, coordinator: Coordinator, *, split_copies: bool
) -> tuple[ShardRows, ShardRows]:
    """Split in a few passes over the shards, with one bit of memory for each row."""
    objective, store = shards.objective, shards.store

    def read_classes() -> Iterator[Array]:
        for batch in store.in_order():
            assert batch.numbers is not None
            with renumbering_rows(batch.numbers.__getitem__):
                classes = row_classes(*check_targets(objective, batch.y, len(batch))[:2])
            yield np.zeros(len(batch), np.int32) if classes is None else classes

    mask = random_mask = hold_out_streaming(read_classes, share, seed)
    if not split_copies:
        keep_together = partial(keep_together_in_batches, random_mask, store.in_order, read_classes, seed)
        mask = coordinator.once("looking for copies", keep_together)
    settings = [share, seed] if np.array_equal(mask, random_mask) else [share, seed, "copies together"]
    return (
        replace(shards, selection=lambda rows: ~is_held(mask, rows), split_settings=settings),
        replace(shards, selection=lambda rows: is_held(mask, rows), split_settings=settings),
    )


def refit_and_transform(
    pipeline: "PipelineCore",
    source: object,
    share: float,
    seed: int,
    coordinator: Coordinator,
    check: Check,
    as_rows: Callable[[ShardStore], ShardRows],
) -> ShardStore:
    """Refit the pipeline without the rows that `split` will hold out, and then transform all of the rows.

    The split depends on each row's class and copies, so the table is first transformed without refitting.
    """
    from adamas.data.pipeline.reading import open_table  # These need Polars.
    from adamas.data.tables.row_order import is_ordered, ordered
    from adamas.data.tables.table import frames, from_frames

    table = coordinator.open_table(pipeline, source if is_ordered(source) else ordered(open_table(source)))
    passes_filters = bytearray()  # A flag for each row of `table.rows`, up to the last one that passed.

    def check_and_record(batch: Batch) -> None:
        check(batch)
        assert batch.numbers is not None
        flags = np.zeros(batch.numbers[-1] + 1 - len(passes_filters), bool)
        flags[batch.numbers - len(passes_filters)] = True
        passes_filters.extend(flags.tobytes())

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # The second transformation gives the same warnings.
        is_training = split(as_rows(table.to_shards(check_and_record)), share, seed, coordinator)[0].selection
    first_stored_row = table.first_stored_row(passes_filters.count(1))

    def read_training_rows(columns: list[str] | None) -> Iterator[Any]:
        assert is_training
        table_row, stored_row = 0, first_stored_row  # The shards lack the rows that the filters dropped.
        for frame in frames(table.rows, columns=columns):
            stored = np.flatnonzero(np.frombuffer(passes_filters, bool)[table_row : table_row + frame.height])
            keep = np.ones(frame.height, bool)
            keep[stored] = is_training(np.arange(stored_row, stored_row + len(stored), dtype=np.int64))
            table_row += frame.height
            stored_row += len(stored)
            yield frame.filter(keep)

    table.refit(from_frames(table.rows.collect_schema(), read_training_rows))
    return table.to_shards(check)
