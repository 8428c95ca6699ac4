"""Which groups to hold out, and from what time on."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from adamas.data.splits.stratified import scrambled, wanted_rows

_FREE_GROUPS = 128
_SUMS = 1 << 20
_BINS = 1 << 18


def held_groups(sizes: NDArray[np.int64], share: float, seed: int) -> NDArray[np.intp]:
    """The numbers of some but not all of two or more groups, whose sizes add up to nearly the share.

    Groups are taken in a shuffled order. Among those around the point where the share is reached, every
    subset is considered, since a few large groups can otherwise miss it by far.
    """
    order = np.argsort(scrambled(len(sizes), seed))
    wanted = wanted_rows(int(sizes.sum()), share)
    reached = int(np.searchsorted(sizes[order].cumsum(), wanted))
    first = max(0, min(reached - _FREE_GROUPS // 2, len(sizes) - _FREE_GROUPS))
    taken, free = order[:first], order[first : first + _FREE_GROUPS]
    unit = -(-int(sizes[free].sum()) // _SUMS)
    weights = np.maximum(1, (sizes[free] + unit // 2) // unit).tolist()
    chosen = _nearest_subset(weights, (float(sizes.sum() * share) - sizes[taken].sum()) / unit)
    return np.concatenate([taken, free[chosen]])


def _nearest_subset(weights: list[int], target: float) -> list[int]:
    """Neither none nor all of them. Earlier ones are preferred."""
    # Bit s of sums[n] says that some of the first n weights add up to s.
    sums = [1]
    for weight in weights:
        sums.append(sums[-1] | sums[-1] << weight)
    bits = np.frombuffer(sums[-1].to_bytes(sum(weights) // 8 + 1, "little"), np.uint8)
    possible = np.flatnonzero(np.unpackbits(bits, bitorder="little"))[1:-1]
    left, chosen = int(possible[np.abs(possible - target).argmin()]), []
    for index in reversed(range(len(weights))):
        if not sums[index] >> left & 1:
            chosen.append(index)
            left -= weights[index]
    return chosen


def last_training_time(times: Callable[[], Iterator[NDArray[np.uint64]]], share: float) -> int | None:
    """The time after which nearly the share of rows lie, or None if all times are equal.

    Sorting would need every time in memory. Each pass instead narrows the range to one bin of a histogram.
    """
    rows, low, high = 0, 2**64 - 1, 0
    for chunk in times():
        rows, low, high = rows + len(chunk), min(low, int(chunk.min())), max(high, int(chunk.max()))
    training = rows - wanted_rows(rows, share)
    if low == high:
        return None
    before, inside = 0, rows
    while low < high:
        width = (high - low) // _BINS + 1
        counts = np.zeros(_BINS, np.int64)
        least, greatest = np.full(_BINS, high, np.uint64), np.full(_BINS, low, np.uint64)
        for chunk in times():
            near = chunk[(chunk >= np.uint64(low)) & (chunk <= np.uint64(high))]
            bins = ((near - np.uint64(low)) // np.uint64(width)).astype(np.intp)
            np.add.at(counts, bins, 1)
            np.minimum.at(least, bins, near)
            np.maximum.at(greatest, bins, near)
        found = int(np.searchsorted(counts.cumsum(), training - before))
        before, inside = before + int(counts[:found].sum()), int(counts[found])
        low, high = int(least[found]), int(greatest[found])
    # The rows at this very time go, together, to whichever side leaves the share nearer.
    after = before + inside
    return low - 1 if after == rows or (before and training - before < after - training) else low
