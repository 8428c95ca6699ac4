"""Choosing which whole groups to hold out, and the time from which rows are held out."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from adamas.data.splits.stratified import random_keys, rows_to_hold_out

_SEARCHED_GROUPS = 128
_MAX_SUBSET_SUM = 1 << 20
_BINS = 1 << 18


def choose_groups(sizes: NDArray[np.int64], share: float, seed: int) -> NDArray[np.intp]:
    """Return the numbers of some, but not all, of two or more groups, whose sizes add up to nearly `share`.

    Groups are taken in a shuffled order. Around the point where the share is reached, the best subset is
    searched for, since a few large groups could otherwise miss it by far.
    """
    order = np.argsort(random_keys(len(sizes), seed))
    reached = int(np.searchsorted(sizes[order].cumsum(), rows_to_hold_out(int(sizes.sum()), share)))
    first = max(0, min(reached - _SEARCHED_GROUPS // 2, len(sizes) - _SEARCHED_GROUPS))
    taken, searched = order[:first], order[first : first + _SEARCHED_GROUPS]
    unit = math.ceil(int(sizes[searched].sum()) / _MAX_SUBSET_SUM)  # Coarser sizes bound the search.
    weights = np.maximum(1, (sizes[searched] + unit // 2) // unit).tolist()
    chosen = _nearest_subset(weights, (float(sizes.sum() * share) - sizes[taken].sum()) / unit)
    return np.concatenate([taken, searched[chosen]])


def _nearest_subset(weights: list[int], target: float) -> list[int]:
    """Return the indices of some, but not all, weights whose sum is nearest `target`.

    Of several such subsets, the one with the earliest weights is chosen.
    """
    # Bit s of sums[n] says that some of the first n weights add up to s.
    sums = [1]
    for weight in weights:
        sums.append(sums[-1] | (sums[-1] << weight))
    bits = np.frombuffer(sums[-1].to_bytes(sum(weights) // 8 + 1, "little"), np.uint8)
    possible = np.flatnonzero(np.unpackbits(bits, bitorder="little"))[1:-1]
    remainder = int(possible[np.abs(possible - target).argmin()])
    chosen = []
    for index in reversed(range(len(weights))):
        if not (sums[index] >> remainder) & 1:
            chosen.append(index)
            remainder -= weights[index]
    return chosen


def last_training_time(read_times: Callable[[], Iterator[NDArray[np.uint64]]], share: float) -> int | None:
    """Return the time after which nearly `share` of the rows lie, or None if all times are equal.

    Sorting would need every time in memory. Instead, each pass narrows the range to one bin of a histogram.
    """
    rows, low, high = 0, 2**64 - 1, 0
    for times in read_times():
        rows += len(times)
        low, high = min(low, int(times.min())), max(high, int(times.max()))
    training_rows = rows - rows_to_hold_out(rows, share)
    if low == high:
        return None
    rows_below, rows_inside = 0, rows  # Relative to the range from `low` to `high`.
    while low < high:
        width = (high - low) // _BINS + 1
        counts = np.zeros(_BINS, np.int64)
        minima, maxima = np.full(_BINS, high, np.uint64), np.full(_BINS, low, np.uint64)
        for times in read_times():
            inside = times[(times >= np.uint64(low)) & (times <= np.uint64(high))]
            bins = ((inside - np.uint64(low)) // np.uint64(width)).astype(np.intp)
            np.add.at(counts, bins, 1)
            np.minimum.at(minima, bins, inside)
            np.maximum.at(maxima, bins, inside)
        index = int(np.searchsorted(counts.cumsum(), training_rows - rows_below))
        rows_below += int(counts[:index].sum())
        rows_inside = int(counts[index])
        low, high = int(minima[index]), int(maxima[index])
    # The rows at exactly this time go together, to the side that leaves the share nearer and neither empty.
    rows_through = rows_below + rows_inside
    is_nearer_held_out = rows_below > 0 and training_rows - rows_below < rows_through - training_rows
    return low - 1 if is_nearer_held_out or rows_through == rows else low
