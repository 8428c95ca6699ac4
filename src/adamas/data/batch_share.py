"""Which rows of each batch are one rank's."""

from dataclasses import dataclass

import numpy as np

from adamas.data.batches import Array


@dataclass(frozen=True)
class Share:
    """The same places in every batch. A short last batch may so have none for the later ranks."""

    batch: int
    """The rows in a step, of all ranks together. It is at least `ranks`."""
    rank: int = 0
    ranks: int = 1

    @property
    def first(self) -> int:
        return -(-self.batch * self.rank // self.ranks)

    @property
    def size(self) -> int:
        return -(-self.batch * (self.rank + 1) // self.ranks) - self.first

    @property
    def cuts(self) -> tuple[int, ...]:
        """Every rank's `first`, and then the batch."""
        return tuple(Share(self.batch, rank, self.ranks).first for rank in range(self.ranks + 1))

    def count(self, rows: int) -> int:
        """How many of an epoch's first `rows` are its own."""
        steps, rest = divmod(rows, self.batch)
        return steps * self.size + min(max(rest - self.first, 0), self.size)

    def places(self, start: int, stop: int) -> Array:
        """Its own among the places from `start` to `stop` in an epoch, counted from `start`."""
        steps, within = np.divmod(np.arange(self.count(start), self.count(stop)), self.size)
        places: Array = steps * self.batch + within + (self.first - start)
        return places
