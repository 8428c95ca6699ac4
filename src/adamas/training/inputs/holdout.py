"""Holding out a share of the training rows for validation.

Each class gives the same share of its rows. The copies of a row stay on one side, or else the validation
would score rows that were trained on.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from adamas.data.splits.duplicates import keep_together_in_arrays, keep_together_in_batches
from adamas.data.splits.stratified import hold_out_in_memory, hold_out_streaming, is_held
from adamas.devices.base import Array
from adamas.errors import renumbering_rows
from adamas.training.inputs.coordination import Coordinator
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.shard_feed import ShardRows
from adamas.training.inputs.targets import check_targets, row_classes


def split_arrays(
    examples: Examples, share: float, seed: int, coordinator: Coordinator, *, split_copies: bool = False
) -> tuple[Examples, Examples]:
    """Return the training rows and the held-out rows. Both use the arrays of `examples`."""
    classes = row_classes(examples.objective, examples.y)
    mask = hold_out_in_memory(len(examples), classes, share, seed)
    if not split_copies:
        keep_together = partial(keep_together_in_arrays, mask, examples.x, examples.y, classes, seed)
        mask = coordinator.once("looking for copies", keep_together)
    return replace(examples, order=np.flatnonzero(~mask)), replace(examples, order=np.flatnonzero(mask))


def split_shards(
    shards: ShardRows, share: float, seed: int, coordinator: Coordinator, *, split_copies: bool = False
) -> tuple[ShardRows, ShardRows]:
    """Return the training rows and the held-out rows. The split takes one bit of memory for each row."""
    objective, store = shards.objective, shards.store

    def read_classes() -> Iterator[Array]:
        for batch in store.in_order():
            assert batch.numbers is not None
            with renumbering_rows(batch.numbers.__getitem__):
                classes = row_classes(objective, check_targets(objective, batch.y, len(batch)))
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
