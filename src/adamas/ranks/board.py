"""Sums among the ranks of one machine, through memory that they share.

A library's all-reduce copies each byte more often, and here the cores that would do so have kernels to run.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MOST_RANKS = 8
"""With more, the parts are too small to pay for a NumPy call each."""
BYTES = 1 << 24
"""For all ranks together. A container may have only 64 MiB to share."""
LEAST_BYTES = 1 << 17
"""For less, the two meetings take longer than the library's sum."""


@dataclass(frozen=True)
class Board:
    cells: NDArray[np.uint8]
    """(rank, part, byte). A rank writes only its own row."""
    rank: int
    meet: Callable[[], None]
    """Returns once all have called it, and can see what the others wrote before they did."""

    def add_up(self, array: NDArray[np.generic]) -> None:
        cells, flat = self.cells.view(array.dtype), array.reshape(-1)
        room = len(cells) * cells.shape[2]
        with np.errstate(all="ignore"):  # A divergence is found once all ranks have it.
            for start in range(0, len(flat), room):
                self._add_up(np.array_split(flat[start : start + room], len(cells)), cells)

    def _add_up(self, parts: list[NDArray[np.generic]], cells: NDArray[np.generic]) -> None:
        """Each rank adds up one part, so all get the same bits. Each cell is read before the next meeting."""
        rank, own = self.rank, parts[self.rank]
        others = [(other, part) for other, part in enumerate(parts) if other != rank]
        for other, part in others:
            cells[rank, other, : len(part)] = part
        self.meet()
        for other, _ in others:
            np.add(own, cells[other, rank, : len(own)], out=own)
        cells[rank, rank, : len(own)] = own
        self.meet()
        for other, part in others:
            part[:] = cells[other, other, : len(part)]
