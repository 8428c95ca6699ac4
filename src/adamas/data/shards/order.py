"""The order in which an epoch reads rows: shuffled across all files, yet in runs that disks and caches like.

The rows are cut into blocks, and the blocks into equal strata. Each window takes one block from every stratum
at random, and shuffles their rows. So each holds every file's share, even where a file has only one class.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from adamas.data.batches import Array

_BLOCK_BYTES = 16 << 10
_WINDOW_BYTES = 8 << 20
_MOST_BLOCKS = 1 << 21
"""Past this, blocks grow, so that their order takes bounded memory."""
_FEWEST_STRATA = 128


class Order:
    def __init__(self, rows: int, row_bytes: int) -> None:
        self.rows = rows
        self._block = max(_BLOCK_BYTES // row_bytes, -(-rows // _MOST_BLOCKS), 1)
        blocks = -(-rows // self._block)
        self.windows = -(-blocks // max(_WINDOW_BYTES // (self._block * row_bytes), _FEWEST_STRATA))
        self._strata = -(-blocks // self.windows)
        self.most = self._strata * self._block
        """The rows of a full window."""
        self.turns = -(-rows // self.most)

    def in_turn(self) -> Iterator[slice]:
        return map(self.turn, range(self.turns))

    def turn(self, number: int) -> slice:
        return slice(number * self.most, min((number + 1) * self.most, self.rows))

    def shuffled(self, seed: int, epoch: int) -> "Iterator[tuple[Array, np.random.Generator]]":
        return (self.window(seed, epoch, number) for number in range(self.windows))

    def window(self, seed: int, epoch: int, number: int) -> "tuple[Array, np.random.Generator]":
        """Its rows' numbers in rising order, and what to shuffle them with."""
        places = _blocks(self._strata, self.windows, seed, epoch)[:, number]
        starts = (np.arange(self._strata, dtype=np.int64) * self.windows + places) * self._block
        numbers = (starts[:, None] + np.arange(self._block, dtype=np.int64)).reshape(-1)
        return numbers[: np.searchsorted(numbers, self.rows)], np.random.default_rng([seed, 5, epoch, number])


@lru_cache(maxsize=8)
def _blocks(strata: int, windows: int, seed: int, epoch: int) -> Array:
    """Which block of each stratum each window takes."""
    places = np.tile(np.arange(windows, dtype=np.int32), (strata, 1))
    np.random.default_rng([seed, 4, epoch]).permuted(places, axis=1, out=places)
    return places
