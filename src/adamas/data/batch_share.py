"""Dividing each training batch among several readers."""

from dataclasses import dataclass

import numpy as np

from adamas.data.batches import Array


@dataclass(frozen=True)
class BatchShare:
    """The rows of each batch that belong to reader `rank` of `ranks`.

    They are at the same places in every batch, so a short last batch may have none for the later readers.
    """

    batch: int
    """The rows in a batch, for all readers together. It is at least `ranks`."""
    rank: int = 0
    ranks: int = 1

    @property
    def first(self) -> int:
        """The place in a batch of this reader's first row."""
        return self._start_of(self.rank)

    @property
    def size(self) -> int:
        """The number of this reader's rows in a full batch."""
        return self._start_of(self.rank + 1) - self.first

    @property
    def cuts(self) -> tuple[int, ...]:
        """The `first` of every reader, followed by the batch size."""
        return tuple(map(self._start_of, range(self.ranks + 1)))

    def count(self, rows: int) -> int:
        """Return how many of an epoch's first `rows` rows are this reader's."""
        batches, rest = divmod(rows, self.batch)
        return batches * self.size + min(max(rest - self.first, 0), self.size)

    def places(self, start: int, stop: int) -> Array:
        """Return which of an epoch's rows from `start` to `stop` are this reader's, counted from `start`."""
        batches, offsets = np.divmod(np.arange(self.count(start), self.count(stop)), self.size)
        places: Array = batches * self.batch + offsets + (self.first - start)
        return places

    def _start_of(self, rank: int) -> int:
        return (self.batch * rank + self.ranks - 1) // self.ranks
