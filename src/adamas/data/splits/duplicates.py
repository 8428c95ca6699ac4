"""Correcting a random split so that the copies of a row are on one side.

Whole sets of copies are chosen first. Then as few single rows as possible change sides, to give each class
its count again. A split of rows with no copies is unchanged. No choice depends on a hash's value, since
Polars' hashes differ between its versions.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from adamas.data.batches import Array, Batch
from adamas.data.splits.row_hashes import ArrayRows, Copies, Rows, find_copies
from adamas.data.splits.stratified import Classes, chosen_rows, is_held, scrambled

Counts = NDArray[np.int64]
_CHUNK = 1 << 16


class _Chunk(NamedTuple):
    start: int
    classes: Counts
    sets: Counts
    """Each row's set of copies, or -1."""
    is_held: NDArray[np.bool_]

    @property
    def kinds(self) -> Counts:
        """Four for each class: single rows in training and held out, then copies in training and held out."""
        return np.asarray(4 * self.classes + 2 * (self.sets >= 0) + self.is_held)


def copies_together(mask: NDArray[np.uint8], rows: Rows, classes: Classes, seed: int) -> NDArray[np.uint8]:
    """A mask like that of `held_rows`, with nearly the same count of each class and no set of copies cut."""
    with find_copies(rows) as copies:
        if not copies.sets or copies.are_natural():
            return mask
        return _corrected(mask, copies, classes, seed)


def array_copies_together(
    held: NDArray[np.bool_], x: Sequence[Array], y: Sequence[Array], classes: Array | None, seed: int
) -> NDArray[np.bool_]:
    """The same for arrays, with a boolean for each row."""
    numbers = np.zeros(len(held), np.uint8) if classes is None else classes

    def chunks() -> Iterator[NDArray[np.integer[Any]]]:
        return (numbers[start : start + _CHUNK] for start in range(0, len(held), _CHUNK))

    mask = copies_together(np.packbits(held), ArrayRows(lambda: iter([Batch(x, y)])), chunks, seed)
    return np.unpackbits(mask, count=len(held)).astype(bool)


def _corrected(mask: NDArray[np.uint8], copies: Copies, classes: Classes, seed: int) -> NDArray[np.uint8]:
    def chunks() -> Iterator[_Chunk]:
        start = 0
        for own in classes():
            held = is_held(mask, np.arange(start, start + len(own), dtype=np.int64))
            yield _Chunk(start, own.astype(np.int64), copies.set_numbers(start, len(own)), held)
            start += len(own)

    counts, sizes, set_classes, first_rows = _survey(chunks(), copies)
    # A set is held out first if its first row was, so that a few copies change the split only a little.
    order = np.argsort(first_rows)
    order = order[
        np.lexsort((scrambled(len(order), seed), ~is_held(mask, first_rows[order]), set_classes[order]))
    ]
    is_set_held = np.zeros(len(order), bool)
    is_set_held[order], singles = _choose(counts, sizes[order], set_classes[order])
    if not is_set_held.any() and not singles.any():  # Each class is a single distinct row.
        return mask
    quotas = np.zeros_like(counts)
    quotas[:, 0], quotas[:, 1] = np.maximum(singles - counts[:, 1], 0), np.minimum(singles, counts[:, 1])
    held_sets = np.zeros_like(mask)

    def kinds() -> Iterator[Counts]:
        """The same pass notes the rows of the held-out sets."""
        for chunk in chunks():
            held = (chunk.sets >= 0) & is_set_held[chunk.sets]
            packed = np.packbits(np.concatenate([np.zeros(chunk.start % 8, bool), held]))
            held_sets[chunk.start // 8 :][: len(packed)] |= packed
            yield chunk.kinds

    held_singles = chosen_rows(kinds, counts.reshape(-1), quotas.reshape(-1), seed)
    return held_singles | held_sets


def _survey(chunks: Iterator[_Chunk], copies: Copies) -> tuple[Counts, Counts, Counts, Counts]:
    """The rows of each class and kind, and each set's size, class and first row."""
    counts = np.zeros(0, np.int64)
    sizes, classes = np.zeros(copies.sets, np.int64), np.zeros(copies.sets, np.int64)
    first_rows = np.full(copies.sets, copies.rows, np.int64)
    for chunk in chunks:
        found = np.bincount(chunk.kinds, minlength=max(len(counts), 4 * chunk.classes.max(initial=0) + 4))
        found[: len(counts)] += counts
        counts, rows = found, np.flatnonzero(chunk.sets >= 0)
        sets = chunk.sets[rows]
        np.add.at(sizes, sets, 1)
        np.minimum.at(first_rows, sets, chunk.start + rows)
        classes[sets] = chunk.classes[rows]
    return counts.reshape(-1, 4), sizes, classes, first_rows


def _choose(counts: Counts, sizes: Counts, classes: Counts) -> tuple[NDArray[np.bool_], Counts]:
    """Which sets to hold out, and how many single rows of each class. Sets come by class, preferred first."""

    def total(of: NDArray[np.bool_]) -> Counts:
        return np.bincount(classes[of], sizes[of], len(counts)).astype(np.int64)

    rows, wanted, singles = counts.sum(axis=1), counts[:, 1::2].sum(axis=1), counts[:, :2].sum(axis=1)
    # A set that is far too large stays in training. Making up for it must not take most of the other rows.
    eligible = total(sizes <= 2 * wanted[classes])
    loss_spec = np.minimum(wanted, np.maximum(0.5, wanted / np.maximum(rows, 1)) * (eligible + singles) + 0.5)
    loss_spec = loss_spec.astype(np.int64)
    room = np.floor(loss_spec * (eligible / np.maximum(eligible + singles, 1))).astype(np.int64)
    is_taken = np.zeros(len(sizes), bool)
    while len(fitting := np.flatnonzero(~is_taken & (sizes <= (left := room - total(is_taken))[classes]))):
        own, ends = classes[fitting], sizes[fitting].cumsum()
        starts = (ends - sizes[fitting])[np.searchsorted(own, own)]
        is_taken[fitting[ends - starts <= left[own]]] = True
    held_singles = np.minimum(loss_spec - total(is_taken), singles)

    # Round up with the smallest set of the classes that fall shortest, while that brings the total nearer.
    held = total(is_taken) + held_singles
    spare = np.flatnonzero(~is_taken & (sizes < (rows - held)[classes]))
    spare = spare[np.lexsort((sizes[spare], classes[spare]))]
    spare = spare[np.unique(classes[spare], return_index=True)[1]]
    lacking, is_empty = int((wanted - held).sum()), not held.any()
    for place in spare[np.argsort(sizes[spare] - 2 * (wanted - held)[classes[spare]], kind="stable")]:
        if is_empty or (sizes[place] < 2 * lacking and held[classes[place]] < wanted[classes[place]]):
            is_taken[place], lacking, is_empty = True, lacking - sizes[place], False
    return is_taken, held_singles
