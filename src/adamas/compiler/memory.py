"""Placing buffers in an arena, where those that are never alive together share bytes."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)

ALIGNMENT = 64


@dataclass(frozen=True)
class Lifetime:
    """A buffer's size in bytes, and the first and last time at which it is in use."""

    size: int
    first: int = 0
    last: int = 0


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def place(buffers: Mapping[Key, Lifetime], guard_bytes: int) -> tuple[dict[Key, int], int]:
    """Return each buffer's offset, and the arena's size.

    The largest goes first, each into the lowest gap that fits. With `guard_bytes`, no two share any byte.
    """
    times = sorted({time for life in buffers.values() for time in (life.first, life.last)})
    occupancy = _Occupancy(len(times))
    offsets: dict[Key, int] = {}
    total = 0
    for key, life in sorted(buffers.items(), key=lambda item: -item[1].size):
        size = aligned(life.size + guard_bytes)
        if guard_bytes:
            offsets[key] = total or aligned(guard_bytes)
        else:
            offsets[key] = occupancy.allocate(
                size, bisect_left(times, life.first), bisect_left(times, life.last)
            )
        total = max(total, offsets[key] + size)
    return offsets, total


class _ByteRanges:
    """A set of bytes, kept as the ascending starts and stops of ranges that do not touch."""

    def __init__(self) -> None:
        self._bounds: list[int] = []

    def add(self, start: int, stop: int) -> None:
        low, high = bisect_left(self._bounds, start), bisect_right(self._bounds, stop)
        # An end that lands at an odd position lies in an existing range, whose own end takes over.
        self._bounds[low:high] = [end for end, position in ((start, low), (stop, high)) if position % 2 == 0]

    def first_gap(self, offset: int, size: int) -> int:
        """Return the lowest offset, from `offset` on, at which `size` bytes are all outside the set."""
        bounds = self._bounds
        position = bisect_right(bounds, offset) // 2 * 2
        while position < len(bounds) and bounds[position] < offset + size:
            offset = bounds[position + 1]
            position += 2
        return offset


class _Occupancy:
    """The bytes in use at each time, as a segment tree, so that no buffer is compared with every other.

    Node 1 spans all times, and the halves of node `n` are `2 * n` and `2 * n + 1`.
    """

    def __init__(self, times: int) -> None:
        self._first_leaf = 1 << max(times - 1, 0).bit_length()
        # A lifetime is the union of a few nodes. Its bytes are recorded at those, and also at or below them.
        self._at: defaultdict[int, _ByteRanges] = defaultdict(_ByteRanges)
        self._at_or_below: defaultdict[int, _ByteRanges] = defaultdict(_ByteRanges)

    def allocate(self, size: int, first: int, last: int) -> int:
        """Take the lowest `size` bytes that are free from time `first` to `last`, and return their offset."""
        nodes, ancestors = self._nodes(first, last)
        in_the_way = [self._at_or_below[node] for node in nodes]
        in_the_way += [self._at[node] for node in ancestors if node in self._at]
        offset, previous = 0, -1
        while offset != previous:
            previous = offset
            for ranges in in_the_way:
                offset = ranges.first_gap(offset, size)
        for node in nodes:
            self._at[node].add(offset, offset + size)
        for node in (*nodes, *ancestors):
            self._at_or_below[node].add(offset, offset + size)
        return offset

    def _nodes(self, first: int, last: int) -> tuple[list[int], set[int]]:
        """Return the fewest nodes that together span exactly these times, and all their ancestors."""
        nodes = []
        start, stop = self._first_leaf + first, self._first_leaf + last + 1
        while start < stop:
            if start % 2:
                nodes.append(start)
            if stop % 2:
                nodes.append(stop - 1)
            start, stop = (start + 1) // 2, stop // 2
        ancestors = set()
        for node in nodes:
            while node > 1 and node // 2 not in ancestors:
                node //= 2
                ancestors.add(node)
        return nodes, ancestors
