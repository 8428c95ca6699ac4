"""Correcting a random split so that identical rows are on the same side.

A *group* is all the copies of one row, and a *single* is a row with no copy. Whole groups are held out first.
Then as few singles as possible change sides, to give each class its count again. A split with no groups is
unchanged. No choice depends on the value of a hash, since Polars' hashes differ between its versions.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from adamas.data.batches import Array, Batch
from adamas.data.splits.row_hashes import BatchHasher, Duplicates, RowHasher, find_duplicates
from adamas.data.splits.stratified import (
    BitMask,
    ClassReader,
    Counts,
    Integers,
    add_counts,
    is_held,
    random_keys,
    sample_quotas,
    set_bits,
)

Booleans = NDArray[np.bool_]
_CHUNK_ROWS = 1 << 16

# Each class has four strata, by what a row is and by its side in the uncorrected split.
_TRAINING_SINGLES, _HELD_SINGLES, _TRAINING_COPIES, _HELD_COPIES = range(4)
_STRATA = 4


def keep_together(mask: BitMask, hasher: RowHasher, classes: ClassReader, seed: int) -> BitMask:
    """Return a mask that holds out nearly as many rows of each class, and cuts no group."""
    with find_duplicates(hasher) as duplicates:
        if not duplicates.groups or duplicates.are_natural():
            return mask
        return _correct(mask, duplicates, classes, seed)


def keep_together_in_batches(
    mask: BitMask, batches: Callable[[], Iterator[Batch]], classes: ClassReader, seed: int
) -> BitMask:
    """Apply `keep_together` to the rows that each call of `batches` yields."""
    return keep_together(mask, BatchHasher(batches), classes, seed)


def keep_together_in_arrays(
    held: Booleans, x: Sequence[Array], y: Sequence[Array], classes: Array | None, seed: int
) -> Booleans:
    """Apply `keep_together` to arrays, with a boolean for each row in place of a bit."""
    numbers = np.zeros(len(held), np.uint8) if classes is None else classes

    def read_classes() -> Iterator[Integers]:
        return (numbers[start : start + _CHUNK_ROWS] for start in range(0, len(held), _CHUNK_ROWS))

    mask = keep_together_in_batches(np.packbits(held), lambda: iter([Batch(x, y)]), read_classes, seed)
    return np.unpackbits(mask, count=len(held)).astype(bool)


class _Chunk(NamedTuple):
    start: int
    groups: Counts
    """Each row's group, or -1 for a single."""
    strata: Counts
    """Each row's stratum, counted over all classes."""


def _correct(mask: BitMask, duplicates: Duplicates, classes: ClassReader, seed: int) -> BitMask:
    def read_chunks() -> Iterator[_Chunk]:
        start = 0
        for chunk in classes():
            groups = duplicates.group_numbers(start, len(chunk))
            held = is_held(mask, np.arange(start, start + len(chunk), dtype=np.int64))
            strata = np.where(groups < 0, _TRAINING_SINGLES, _TRAINING_COPIES) + held
            yield _Chunk(start, groups, _STRATA * chunk.astype(np.int64) + strata)
            start += len(chunk)

    counts, sizes, group_classes, first_rows = _count(read_chunks(), duplicates)
    # A group is preferred if its first row was held out, so that a few copies change the split only a little.
    order = np.argsort(first_rows)
    was_training = ~is_held(mask, first_rows[order])
    order = order[np.lexsort((random_keys(len(order), seed), was_training, group_classes[order]))]
    is_group_held = np.zeros(len(order), bool)
    is_group_held[order], singles = _choose(counts, sizes[order], group_classes[order])
    if not is_group_held.any() and not singles.any():  # Each class is the copies of one row.
        return mask

    # Singles that were held out stay so, as far as they are needed. Only the rest come from training.
    quotas = np.zeros_like(counts)
    quotas[:, _HELD_SINGLES] = np.minimum(singles, counts[:, _HELD_SINGLES])
    quotas[:, _TRAINING_SINGLES] = singles - quotas[:, _HELD_SINGLES]
    held_groups = np.zeros_like(mask)

    def read_strata() -> Iterator[Counts]:
        for chunk in read_chunks():  # The same pass marks the rows of the held-out groups.
            set_bits(held_groups, chunk.start, (chunk.groups >= 0) & is_group_held[chunk.groups])
            yield chunk.strata

    held_singles = sample_quotas(read_strata, counts.reshape(-1), quotas.reshape(-1), seed)
    return held_singles | held_groups


def _count(chunks: Iterator[_Chunk], duplicates: Duplicates) -> tuple[Counts, Counts, Counts, Counts]:
    """Return the rows in each stratum, of shape (classes, 4), and each group's size, class and first row."""
    counts = np.zeros(0, np.int64)
    sizes = np.zeros(duplicates.groups, np.int64)
    classes = np.zeros(duplicates.groups, np.int64)
    first_rows = np.full(duplicates.groups, duplicates.rows, np.int64)
    for chunk in chunks:
        counts = add_counts(counts, chunk.strata)
        rows = np.flatnonzero(chunk.groups >= 0)
        groups = chunk.groups[rows]
        np.add.at(sizes, groups, 1)
        np.minimum.at(first_rows, groups, chunk.start + rows)
        classes[groups] = chunk.strata[rows] // _STRATA
    return np.pad(counts, (0, -len(counts) % _STRATA)).reshape(-1, _STRATA), sizes, classes, first_rows


def _choose(counts: Counts, sizes: Counts, classes: Counts) -> tuple[Booleans, Counts]:
    """Return whether each group is held out, and how many singles of each class are.

    The groups' `sizes` and `classes` are sorted by class, and within a class by preference.
    """

    def rows_by_class(is_counted: Booleans) -> Counts:
        return np.bincount(classes[is_counted], sizes[is_counted], len(counts)).astype(np.int64)

    rows = counts.sum(axis=1)
    wanted = counts[:, _HELD_SINGLES] + counts[:, _HELD_COPIES]
    singles = counts[:, _TRAINING_SINGLES] + counts[:, _HELD_SINGLES]
    # A group that is far too large stays in training. Making up for it must not take most of the other rows.
    in_small_groups = rows_by_class(sizes <= 2 * wanted[classes])
    available = in_small_groups + singles
    max_share = np.maximum(0.5, wanted / np.maximum(rows, 1))
    target = np.minimum(wanted, max_share * available + 0.5).astype(np.int64)
    group_target = np.floor(target * (in_small_groups / np.maximum(available, 1))).astype(np.int64)

    # Each round takes, in every class, the longest run of preferred groups that fits in the room left.
    is_taken = np.zeros(len(sizes), bool)
    while True:
        rows_left = group_target - rows_by_class(is_taken)
        fitting = np.flatnonzero(~is_taken & (sizes <= rows_left[classes]))
        if not len(fitting):
            break
        ends = sizes[fitting].cumsum()
        class_starts = (ends - sizes[fitting])[np.searchsorted(classes[fitting], classes[fitting])]
        is_taken[fitting[ends - class_starts <= rows_left[classes[fitting]]]] = True
    held_singles = np.minimum(target - rows_by_class(is_taken), singles)

    # Round up with the smallest group of the classes that fall shortest, while that brings the total nearer.
    held = rows_by_class(is_taken) + held_singles
    shortfall = wanted - held
    spare = np.flatnonzero(~is_taken & (sizes < (rows - held)[classes]))
    spare = spare[np.lexsort((sizes[spare], classes[spare]))]
    smallest = spare[np.unique(classes[spare], return_index=True)[1]]
    missing, is_empty = int(shortfall.sum()), not held.any()
    for group in smallest[np.argsort(sizes[smallest] - 2 * shortfall[classes[smallest]], kind="stable")]:
        if is_empty or (sizes[group] < 2 * missing and shortfall[classes[group]] > 0):
            is_taken[group] = True
            missing -= sizes[group]
            is_empty = False
    return is_taken, held_singles
