"""Placing buffers in an arena, where those that are never alive together share bytes."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)

ALIGNMENT = 64


@dataclass(frozen=True)
class Lifetime:
    size: int
    first: int = 0
    last: int = 0


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def place(buffers: Mapping[Key, Lifetime], guard_bytes: int) -> tuple[dict[Key, int], int]:
    """Each buffer's offset and the arena's size. The largest goes first, into the lowest gap that fits."""
    offsets: dict[Key, int] = {}
    taken: list[tuple[int, int, Lifetime]] = []
    for key, life in sorted(buffers.items(), key=lambda item: -item[1].size):
        size = aligned(life.size + guard_bytes)
        offset = aligned(guard_bytes)
        in_the_way = (
            t for t in taken if guard_bytes or (t[2].first <= life.last and life.first <= t[2].last)
        )
        for start, stop, _ in sorted(in_the_way, key=lambda t: t[0]):
            if offset + size <= start:
                break
            offset = max(offset, stop)
        offsets[key] = offset
        taken.append((offset, offset + size, life))
    return offsets, max((stop for _, stop, _ in taken), default=0)
