"""What a kernel generator needs to know about a processor."""

from collections.abc import Iterator
from dataclasses import dataclass

from adamas.kernels.index import Count, Index, minimum
from adamas.kernels.language import Builder

LINE = 16
"""The floats in a cache line. Rows of scratch are longer by one, so that they fall in other cache sets."""


@dataclass(frozen=True)
class Chip:
    """A processor's vector registers and cache sizes."""

    lanes: int
    """The number of float32 lanes in a vector register."""
    registers: int
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10


class ChipBuilder(Builder):
    """A builder that knows its chip."""

    chip: Chip

    def blocks(self, total: Count, size: int) -> Iterator[tuple[Index, Index]]:
        """Yield the start and length of each block of `size` in `total`. The last may be short."""
        for block in self.range((Index.of(total) + size - 1) // size):
            yield block * size, part(total, block * size, size)


def part(total: Count, start: Index, most: Count) -> Index:
    """Return how much of `total` lies in the `most` positions from `start`. It is negative past the end."""
    return minimum(total - start, most)
