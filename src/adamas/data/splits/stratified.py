"""Holding out the same share of each class, at random.

There are two algorithms, which hold out different rows for the same seed. `hold_out_in_memory` is for arrays,
and `hold_out_streaming` for tables and shards, which may be larger than memory. Neither can replace the
other, and neither may change: a checkpoint resumes, and a saved model's validation score stays honest, only
if its seed still holds out the same rows.
"""

import warnings
from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError, DataWarning

Integers: TypeAlias = NDArray[np.integer[Any]]
Counts: TypeAlias = NDArray[np.int64]
BitMask: TypeAlias = NDArray[np.uint8]
"""A bit for each row, as `np.packbits` orders them, which is set if the row is held out."""
ClassReader: TypeAlias = Callable[[], Iterator[Integers]]
"""A function that starts a pass over the rows' class numbers (from 0 up), in chunks of any sizes."""

_FEISTEL_ROUNDS = 6


def hold_out_in_memory(rows: int, classes: Integers | None, share: float, seed: int) -> NDArray[np.bool_]:
    """Return whether each row is held out. Each class gives `share` of its rows, to within one row."""
    if not 0 < share < 1:
        raise AdamasError(f"validation, as a share of the rows, must be between 0 and 1, but is {share!r}.")
    count = round(share * rows)
    if not 0 < count < rows:
        raise AdamasError(
            f"validation={share} of {rows} rows leaves none to {'train on' if count else 'validate on'}. "
            "Change the share, or give more rows."
        )
    order = np.random.default_rng([seed, 3]).permutation(rows)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    # The rows are sorted by class and shuffled within each, so evenly spaced ones are a stratified sample.
    held = np.zeros(rows, bool)
    held[order[(2 * np.arange(count) + 1) * rows // (2 * count)]] = True
    return held


def hold_out_streaming(classes: ClassReader, share: float, seed: int) -> BitMask:
    """Hold out `share` of each class, in two passes and with one bit of memory for each row."""
    check_share(share, seed)
    counts = np.zeros(0, np.int64)
    for chunk in classes():
        if chunk.size and chunk.min() < 0:
            raise AdamasError(f"Classes are numbered from 0, but one is {chunk.min()}.")
        counts = add_counts(counts, chunk)
    return sample_quotas(classes, counts, _quotas(counts, share, seed), seed)


def sample_quotas(classes: ClassReader, counts: Counts, quotas: Counts, seed: int) -> BitMask:
    """Choose `quotas[c]` at random of the `counts[c]` rows of each class, in one pass.

    The nth row of a class is chosen if a seeded permutation of the class sends n below the quota. The
    permutation is computed and not stored, so the choice depends on neither the chunks nor NumPy's version.
    """
    keys = random_keys(len(counts), seed)
    mask = np.zeros((counts.sum() + 7) // 8, np.uint8)
    seen, start = np.zeros_like(counts), 0
    for chunk in classes():
        if not chunk.size:
            continue
        if chunk.max() >= len(seen):
            raise rows_changed_error()
        indices = _indices_within_class(chunk, seen)
        if (seen > counts).any():
            raise rows_changed_error()
        set_bits(mask, start, _permute(indices, counts[chunk], keys[chunk]) < quotas[chunk])
        start += len(chunk)
    return mask


def is_held(mask: BitMask, rows: Integers) -> NDArray[np.bool_]:
    """Return the mask's bits for these row numbers."""
    return np.asarray((mask[rows >> 3] >> (7 - (rows & 7))) & 1, bool)


def set_bits(mask: BitMask, start: int, bits: NDArray[np.bool_]) -> None:
    """Set the mask's bit for row `start + i` wherever `bits[i]` is true."""
    packed = np.packbits(np.concatenate([np.zeros(start % 8, bool), bits]))
    mask[start // 8 :][: len(packed)] |= packed


def add_counts(counts: Counts, values: Integers) -> Counts:
    """Return a histogram with more values added to it. It grows to hold the largest."""
    total = np.bincount(values.astype(np.intp, copy=False), minlength=len(counts))
    total[: len(counts)] += counts
    return total


def check_share(share: object, seed: object) -> None:
    if not isinstance(share, Real) or not 0 < float(share) < 1:
        raise AdamasError(f"The share to hold out must be between 0 and 1, such as 0.2, but is {share!r}.")
    if not isinstance(seed, Integral):
        raise AdamasError(f"seed must be a whole number, but is {seed!r}.")


def rows_to_hold_out(rows: int, share: float) -> int:
    """Return the count nearest to `share` of the rows that leaves neither side empty."""
    if rows < 2:
        raise AdamasError(f"A split needs at least 2 rows, but there {'is 1' if rows else 'are none'}.")
    return min(max(1, round(rows * float(share))), rows - 1)


def rows_changed_error() -> AdamasError:
    return AdamasError("The rows changed while they were being split. Is a file still being written?")


def random_keys(count: int, seed: int) -> NDArray[np.uint64]:
    """Return distinct pseudo-random numbers, which are the same for a seed with any version of NumPy."""
    return _splitmix(np.arange(count, dtype=np.uint64) + _splitmix(np.array([int(seed) % 2**64], np.uint64)))


def _quotas(counts: Counts, share: float, seed: int) -> Counts:
    """Return the rows to hold out of each class, by largest remainders. Each keeps a row to train on."""
    wanted = rows_to_hold_out(int(counts.sum()), share)
    exact = counts * float(share)
    limits = np.maximum(counts - 1, 0)
    quotas = np.minimum(exact.astype(np.int64), limits)
    by_remainder = np.lexsort((random_keys(len(counts), seed), quotas - exact))
    can_grow = by_remainder[(quotas < limits)[by_remainder]]
    quotas[can_grow[: max(0, wanted - quotas.sum())]] += 1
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


def _indices_within_class(chunk: Integers, seen: Counts) -> Counts:
    """Return how many rows of its class came before each row, and add the chunk's counts to `seen`."""
    # NumPy sorts 16-bit numbers by radix, in linear time.
    order = np.argsort(chunk.astype(np.uint16) if len(seen) <= 1 << 16 else chunk, kind="stable")
    counts = np.bincount(chunk.astype(np.intp), minlength=len(seen))
    class_starts = counts.cumsum() - counts
    indices = np.empty(len(chunk), np.int64)
    indices[order] = np.arange(len(chunk), dtype=np.int64) + (seen - class_starts)[chunk[order]]
    seen += counts
    return indices


def _permute(indices: Counts, sizes: Counts, keys: NDArray[np.uint64]) -> Counts:
    """Map each index through the permutation of `range(size)` that its key picks.

    A Feistel network permutes the smallest square that holds the range. An index that lands outside the range
    goes through it again ("cycle walking").
    """
    side = np.sqrt(sizes - 1).astype(np.uint64) + np.uint64(1)
    left, right = np.divmod(indices.astype(np.uint64), side)
    shift = np.uint64(32)
    for step in range(_FEISTEL_ROUNDS):
        left += ((_splitmix(keys + right + np.uint64(step << 32)) >> shift) * side) >> shift
        left, right = right, np.minimum(left, left - side)  # Modulo `side`, as a negative difference wraps.
    permuted: Counts = (left * side + right).astype(np.int64)
    outside = np.flatnonzero(permuted >= sizes)
    if outside.size:
        permuted[outside] = _permute(permuted[outside], sizes[outside], keys[outside])
    return permuted


def _splitmix(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply SplitMix64's output function, a bijection that mixes all bits."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers ^= numbers >> np.uint64(shift)
        numbers *= np.uint64(factor)
    return numbers ^ (numbers >> np.uint64(31))
