"""The order in which an epoch reads rows: shuffled across all files, yet in runs that disks and caches like.

An epoch reads one *window* of a few megabytes at a time. To shuffle, the rows are cut into small blocks, and
the blocks into equal strata. Each window takes one block at random from every stratum, and shuffles their
rows. So every window has its share of every file, even where each file holds only one class.
"""

from functools import lru_cache

import numpy as np

from adamas.data.batches import Array

_BLOCK_BYTES = 16 << 10
_WINDOW_BYTES = 8 << 20
_MOST_BLOCKS = 1 << 21  # Past this, blocks grow, so that their order takes bounded memory.
_FEWEST_STRATA = 128


class EpochOrder:
    """The windows of a data set. They depend only on the number of rows and on a row's size."""

    def __init__(self, rows: int, row_bytes: int) -> None:
        self._rows = rows
        self._block_rows = max(_BLOCK_BYTES // row_bytes, _divide_up(rows, _MOST_BLOCKS), 1)
        blocks = _divide_up(rows, self._block_rows)
        window_blocks = max(_WINDOW_BYTES // (self._block_rows * row_bytes), _FEWEST_STRATA)
        self.shuffled_windows = _divide_up(blocks, window_blocks)
        self._strata = _divide_up(blocks, self.shuffled_windows)
        self.window_rows = self._strata * self._block_rows
        """The number of rows in a full window."""
        self.ordered_windows = _divide_up(rows, self.window_rows)

    def ordered_window(self, window: int) -> range:
        """Return the rows of a window in an epoch that is not shuffled."""
        return range(window * self.window_rows, min((window + 1) * self.window_rows, self._rows))

    def shuffled_window(self, seed: int, epoch: int, window: int) -> "tuple[Array, np.random.Generator]":
        """Return a window's row numbers, in ascending order, and the generator that shuffles them."""
        blocks = _block_choices(self._strata, self.shuffled_windows, seed, epoch)[:, window]
        starts = (np.arange(self._strata, dtype=np.int64) * self.shuffled_windows + blocks) * self._block_rows
        numbers = (starts[:, None] + np.arange(self._block_rows, dtype=np.int64)).reshape(-1)
        return numbers[: np.searchsorted(numbers, self._rows)], np.random.default_rng(
            [seed, 5, epoch, window]
        )


def _divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


@lru_cache(maxsize=8)
def _block_choices(strata: int, windows: int, seed: int, epoch: int) -> Array:
    """Return the block that each window takes from each stratum, with shape (strata, windows)."""
    choices = np.tile(np.arange(windows, dtype=np.int32), (strata, 1))
    np.random.default_rng([seed, 4, epoch]).permuted(choices, axis=1, out=choices)
    return choices
