"""The feed for shards, which also serves a table once it has been transformed into temporary shards."""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

import numpy as np

from adamas.data.batch_share import BatchShare
from adamas.data.batches import Batch, in_multiples
from adamas.data.prefetch import Prefetch
from adamas.data.shards.store import RowFilter, ShardStore
from adamas.devices.base import Array
from adamas.training.inputs.digests import Digester
from adamas.training.inputs.examples import Examples, check_stored_batch
from adamas.training.inputs.feed import Feed, Shuffle, stream_digests
from adamas.training.inputs.weighting import WeightMeans, with_class_weights
from adamas.training.objective import Objective

_ROWS_PER_TURN = 1024  # Ranks take turns at this many rows when they check or evaluate shards.


@dataclass(frozen=True)
class ShardRows:
    """The rows of some shards, or of one side of their split, and the settings with which to check them."""

    objective: Objective
    store: ShardStore
    negative_weights: str
    class_weights: Array | None = None
    """The weight of each class."""
    selection: RowFilter | None = None
    """After a split, the function that says which rows are on this side."""
    split_settings: object = None
    """After a split, a JSON value that identifies it in a digest."""

    @staticmethod
    def of(objective: Objective, store: ShardStore, negative_weights: str) -> "ShardRows":
        """Check the store's first row, which also sizes the network for the length of its sequences."""
        first_row = check_stored_batch(objective, store.first_row, negative_weights)
        return ShardRows(first_row.objective, store, negative_weights)

    def __len__(self) -> int:
        return self.store.rows

    def check(self, batch: Batch, *, is_reread: bool = False) -> Examples:
        """Check a batch of these rows. `is_reread` says that an earlier pass has checked them all."""
        examples = check_stored_batch(
            self.objective,
            batch,
            self.negative_weights,
            skip_input_values=is_reread and self.store.is_trusted,
        )
        return with_class_weights(examples, self.class_weights)

    def in_order(self, rank: int = 0, ranks: int = 1, *, is_reread: bool = False) -> Iterator[Examples]:
        """Yield one rank's rows. A single process reads every row, so it verifies the shards' digest too."""
        if ranks == 1:
            batches = self.store.verified(self.selection)
        else:
            batches = self.store.in_order(self.selection, 0, BatchShare(_ROWS_PER_TURN * ranks, rank, ranks))
        for batch in batches:
            yield self.check(batch, is_reread=is_reread)


class ShardFeed(Feed):
    """Holds a few shuffle windows at a time, and reads the next on another thread."""

    advice = (
        "Keep the shards on a faster disk, or on a machine with the memory to cache them, "
        "or leave a core free with ADAMAS_THREADS."
    )

    def __init__(self, shards: ShardRows, means: WeightMeans | None = None) -> None:
        """`means` comes from a pass that has checked every row. Without it, the feed can only evaluate."""
        self._shards, self._means = shards, means
        self._first_row = shards.check(shards.store.first_row)
        self.objective, self.spec = shards.objective, self._first_row.spec
        self.rows = len(shards) if means is None else means.rows
        self._next_epoch: dict[tuple[Shuffle, int], Prefetch[Examples]] = {}
        """The reader that has begun the next epoch, if any has, under its `shuffle` and `start`."""

    def epoch(self, shuffle: Shuffle, start: int, share: BatchShare) -> Generator[Examples, None, None]:
        reader = self._next_epoch.pop((shuffle, start), None) or Prefetch(self._read(shuffle, start, share))
        self.close()
        for examples in self._timed(reader):
            if not self._next_epoch:  # Begin the next epoch now, so that it does not start with a wait.
                next_shuffle = None if shuffle is None else (shuffle[0], shuffle[1] + 1)
                self._next_epoch[next_shuffle, 0] = Prefetch(self._read(next_shuffle, 0, share))
            yield examples

    def _read(self, shuffle: Shuffle, start: int, share: BatchShare) -> Iterator[Examples]:
        """Read only this rank's share of each batch."""
        shards, means = self._shards, self._means
        assert means is not None
        if shuffle:
            windows = shards.store.shuffled(*shuffle, shards.selection, start, share)
        else:
            windows = shards.store.in_order(shards.selection, start, share)
        rows_left = means.rows - start
        for batches in in_multiples(windows, share.size):
            examples = means.scale(shards.check(batches, is_reread=True))
            if share.ranks > 1:
                rows = min(math.ceil(len(examples) / share.size) * share.batch, rows_left)
                examples = replace(examples, rows_of_all_ranks=rows)
            rows_left -= len(examples)
            yield examples
        if share.ranks > 1 and rows_left:  # This rank has no rows in the last batch, but must take the step.
            no_rows = np.zeros(0, np.int64)
            yield replace(means.scale(self._first_row), order=no_rows, rows_of_all_ranks=rows_left)

    def in_order(self, rank: int = 0, ranks: int = 1) -> Generator[Examples, None, None]:
        with Prefetch(self._shards.in_order(rank, ranks, is_reread=self._means is not None)) as reader:
            yield from reader

    def digests(self, digester: Digester) -> dict[str, str]:
        shards = self._shards
        identity = [digester.of_store(shards.store), shards.split_settings]
        return stream_digests(identity, shards.negative_weights, shards.class_weights)

    def close(self) -> None:
        while self._next_epoch:
            _, reader = self._next_epoch.popitem()
            reader.close()
