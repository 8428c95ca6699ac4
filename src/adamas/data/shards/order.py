"""The order in which an epoch reads rows: shuffled across all files, yet in runs that disks and caches like.

The rows are cut into blocks, and the blocks into equal strata. Each window takes one block from every stratum
at random, and shuffles their rows. So each holds every file's share, even where a file has only one class.
"""

from collections.abc import Iterator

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
        self._windows = -(-blocks // max(_WINDOW_BYTES // (self._block * row_bytes), _FEWEST_STRATA))
        self._strata = -(-blocks // self._windows)

    def in_turn(self) -> Iterator[slice]:
        step = self._strata * self._block
        return (slice(start, min(start + step, self.rows)) for start in range(0, self.rows, step))

    def shuffled(self, seed: int, epoch: int) -> "Iterator[tuple[Array, np.random.Generator]]":
        """For each window, its rows' numbers in rising order, and what to shuffle them with."""
        places = np.tile(np.arange(self._windows, dtype=np.int32), (self._strata, 1))
        np.random.default_rng([seed, 4, epoch]).permuted(places, axis=1, out=places)
        for window in range(self._windows):
            starts = (np.arange(self._strata) * self._windows + places[:, window]) * self._block
            numbers = (starts[:, None] + np.arange(self._block)).reshape(-1)
            yield (
                numbers[: np.searchsorted(numbers, self.rows)],
                np.random.default_rng([seed, 5, epoch, window]),
            )
