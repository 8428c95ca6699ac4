"""Holding out a share of the training rows for validation.

Each class gives the same share of its rows. The copies of a row stay on one side, or else the validation
would score rows that were trained on.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from adamas.data.splits.duplicates import keep_together_in_arrays, keep_together_in_batches
from adamas.data.splits.stratified import hold_out_in_memory, hold_out_streaming, is_held
from adamas.devices.base import Array
from adamas.errors import renumbering_rows
from adamas.training.inputs.array_feed import ArrayFeed
from adamas.training.inputs.coordination import Coordinator
from adamas.training.inputs.digests import Digester
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.feed import Feed
from adamas.training.inputs.shard_feed import ShardFeed, ShardRows
from adamas.training.inputs.targets import check_targets, row_classes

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
        feed: Feed
        if isinstance(held_out, Examples):  # The weights may all be 0 in a split that is not the run's own.
            feed = ArrayFeed(replace(held_out, weights=None))
        else:
            feed = ShardFeed(held_out)
        digest = coordinator.once(
            "reading the data for a checkpoint", partial(feed.validation_digest, Digester())
        )
        if digest != resumed_digest:  # A run of format 3 may have had the copies of a row on both sides.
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
