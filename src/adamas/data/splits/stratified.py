"""Choosing a share of each class at random, in two passes and a bit of memory for each row.

The nth row of a class is held out if a seeded permutation of the class sends n below the class's quota. The
permutation is computed, not stored, so the choice depends neither on the chunks nor on NumPy's generators.
"""

import warnings
from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError, DataWarning

Classes: TypeAlias = Callable[[], Iterator[NDArray[np.integer[Any]]]]

_ROUNDS = 6


def held_rows(classes: Classes, share: float, seed: int) -> NDArray[np.uint8]:
    """A bit for each row, as `np.packbits` orders them, set if the row is held out.

    `classes` is called twice, and gives the rows' class numbers, from 0 up, in chunks of any sizes.
    """
    check_share(share, seed)
    counts = np.zeros(0, np.int64)
    for chunk in classes():
        if chunk.size and chunk.min() < 0:
            raise AdamasError(f"Classes are numbered from 0, but one is {chunk.min()}.")
        found = np.bincount(chunk.astype(np.intp), minlength=len(counts))
        found[: len(counts)] += counts
        counts = found
    return chosen_rows(classes, counts, _quotas(counts, share, scrambled(len(counts), seed)), seed)


def chosen_rows(
    classes: Classes, counts: NDArray[np.int64], quotas: NDArray[np.int64], seed: int
) -> NDArray[np.uint8]:
    """A bit for each row, set at random for `quotas[c]` of the `counts[c]` rows of each class."""
    keys = scrambled(len(counts), seed)
    mask = np.zeros((counts.sum() + 7) // 8, np.uint8)
    seen, start = np.zeros_like(counts), 0
    for chunk in classes():
        if not chunk.size:
            continue
        ranks = _ranks(chunk, seen) if chunk.max() < len(seen) else None
        if ranks is None or (seen > counts).any():
            raise rows_changed()
        held = _permuted(ranks, counts[chunk], keys[chunk]) < quotas[chunk]
        packed = np.packbits(np.concatenate([np.zeros(start % 8, bool), held]))
        mask[start // 8 :][: len(packed)] |= packed
        start += len(chunk)
    return mask


def rows_changed() -> AdamasError:
    return AdamasError("The rows changed while they were being split. Is a file still being written?")


def is_held(mask: NDArray[np.uint8], rows: NDArray[np.integer[Any]]) -> NDArray[np.bool_]:
    """The mask's bits for these row numbers."""
    return np.asarray(mask[rows >> 3] >> (7 - (rows & 7)) & 1, bool)


def check_share(share: object, seed: object) -> None:
    if not isinstance(share, Real) or not 0 < float(share) < 1:
        raise AdamasError(f"The share to hold out must be between 0 and 1, such as 0.2, but is {share!r}.")
    if not isinstance(seed, Integral):
        raise AdamasError(f"seed must be a whole number, but is {seed!r}.")


def wanted_rows(rows: int, share: float) -> int:
    """The nearest count that leaves neither side empty."""
    if rows < 2:
        raise AdamasError(f"A split needs at least 2 rows, but there {'is 1' if rows else 'are none'}.")
    return min(max(1, round(rows * float(share))), rows - 1)


def scrambled(count: int, seed: int) -> NDArray[np.uint64]:
    """Distinct numbers that look random, and are the same for a seed everywhere."""
    return _mixed(np.arange(count, dtype=np.uint64) + _mixed(np.array([int(seed) % 2**64], np.uint64)))


def _quotas(counts: NDArray[np.int64], share: float, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Each class's share rounded down, then up for those that lost most, until the total is right."""
    wanted = wanted_rows(int(counts.sum()), share)
    exact, most = counts * float(share), np.maximum(counts - 1, 0)
    quotas = np.minimum(exact.astype(np.int64), most)
    order = np.lexsort((keys, quotas - exact))
    quotas[order[(quotas < most)[order]][: max(0, wanted - quotas.sum())]] += 1
    if not quotas.any():
        raise AdamasError(
            f"Each of the {counts.sum():,} rows is a class of its own, and a class keeps a row for training, "
            "so none can be held out. Stratify by a column with a few values, or by none."
        )
    if quotas.sum() < 0.9 * wanted - 1:
        warnings.warn(
            f"Only {quotas.sum():,} rows are held out, not {wanted:,}: many classes are small, and each "
            "keeps a row for training.",
            DataWarning,
            stacklevel=4,
        )
    return quotas


def _ranks(chunk: NDArray[np.integer[Any]], seen: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many rows of its class came before each row. Adds the chunk to `seen`."""
    # NumPy sorts 16-bit numbers by radix, in linear time.
    order = np.argsort(chunk.astype(np.uint16) if len(seen) <= 1 << 16 else chunk, kind="stable")
    found = np.bincount(chunk.astype(np.intp), minlength=len(seen))
    ranks = np.empty(len(chunk), np.int64)
    ranks[order] = np.arange(len(chunk), dtype=np.int64) + (seen - found.cumsum() + found)[chunk[order]]
    seen += found
    return ranks


def _permuted(
    ranks: NDArray[np.int64], counts: NDArray[np.int64], keys: NDArray[np.uint64]
) -> NDArray[np.int64]:
    """A Feistel network on the least square that holds `counts`, applied again to what lands outside it."""
    side = np.sqrt(counts - 1).astype(np.uint64) + np.uint64(1)
    left, right = np.divmod(ranks.astype(np.uint64), side)
    half = np.uint64(32)
    for turn in range(_ROUNDS):
        left += (_mixed(keys + right + np.uint64(turn << 32)) >> half) * side >> half
        left, right = right, np.minimum(left, left - side)  # Modulo `side`: a negative difference wraps.
    places: NDArray[np.int64] = (left * side + right).astype(np.int64)
    outside = np.flatnonzero(places >= counts)
    if outside.size:
        places[outside] = _permuted(places[outside], counts[outside], keys[outside])
    return places


def _mixed(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output function."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers ^= numbers >> np.uint64(shift)
        numbers *= np.uint64(factor)
    return numbers ^ numbers >> np.uint64(31)
