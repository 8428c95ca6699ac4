"""Finding identical rows, by 64-bit hashes that are kept in a temporary file."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from adamas.cancellation import raise_if_cancelled
from adamas.data.batches import Array, Batch, leaves
from adamas.data.splits.stratified import random_keys, rows_changed_error
from adamas.errors import failing_to

Hashes = NDArray[np.uint64]

MAX_LEVELS = 100
"""A column of measurements with more distinct values than this does not repeat them by chance."""
_HASH_BYTES = 8
_HASHES_AT_ONCE = 1 << 19
_MAX_PASSES = 32
_BLOCK_BYTES = 1 << 18
_SAMPLE_ROWS = 4096
_SAMPLE_BYTES = 8 << 20
_MAX_NATURAL_ROWS = 16_384
_FEW_ROWS = 64
_COMBINATIONS_PER_ROW = 8


class RowHasher(Protocol):
    """What `Duplicates` needs of a data set. Each call is a pass over the rows."""

    def hashes(self) -> Iterator[Hashes]:
        """Yield a hash of each row's features and targets, in chunks of any sizes."""

    def entropy(self, sample: NDArray[np.int64]) -> float:
        """Return the sum of the feature columns' entropies, or infinity if one holds measurements.

        They are estimated from the rows in `sample`, which are distinct and in random order.
        """


class Duplicates:
    """The groups of identical rows. Memory grows with the number of groups, not with the number of rows.

    Attributes:
        rows: The number of rows.
        distinct: The number of different rows.
        groups: The number of different rows that occur more than once.
    """

    def __init__(self, hasher: RowHasher, file: IO[bytes]) -> None:
        self._hasher = hasher
        self._file = file
        self.rows = 0
        for hashes in hasher.hashes():
            with failing_to("keep the rows' hashes in a temporary file (see TMPDIR)"):
                file.write(hashes.tobytes())
                file.flush()
            self.rows += len(hashes)
        # To bound memory, each pass over the file counts the hashes in one range of values.
        passes = min(math.ceil(self.rows / _HASHES_AT_ONCE), _MAX_PASSES)
        self.distinct = 0
        repeated = [np.empty(0, np.uint64)]
        for index in range(passes):
            values, counts = np.unique(self._hashes_in_range(index, passes), return_counts=True)
            self.distinct += len(values)
            repeated.append(values[counts > 1])
        self._repeated = np.concatenate(repeated)
        self.groups = len(self._repeated)

    def group_numbers(self, start: int, count: int) -> NDArray[np.int64]:
        """Return the group of each of `count` rows from `start` on, or -1 for a row with no copy."""
        self._file.seek(_HASH_BYTES * start)
        hashes = self._read(count)
        if len(hashes) < count:
            raise rows_changed_error()
        order = np.argsort(hashes)  # Sorted keys are found much faster.
        groups = np.empty(count, np.int64)
        groups[order] = np.searchsorted(self._repeated, hashes[order])
        return np.where(self._repeated[np.minimum(groups, self.groups - 1)] == hashes, groups, -1)

    def are_natural(self) -> bool:
        """Return whether rows repeat because the columns allow only a few, as some categorical columns do.

        New data then repeats the training rows too, and holding out whole groups would understate the score.
        """
        if self.distinct > _MAX_NATURAL_ROWS:
            return False
        if self.distinct <= min(_FEW_ROWS, math.isqrt(self.rows)):
            return True
        draws = (random_keys(_SAMPLE_ROWS, 0) % np.uint64(self.rows)).astype(np.int64)
        sample = draws[np.sort(np.unique(draws, return_index=True)[1])]
        # The exponential of the entropy is the number of likely combinations of the columns' values.
        return self._hasher.entropy(sample) <= math.log(max(self.rows, _COMBINATIONS_PER_ROW * self.distinct))

    def _read(self, count: int) -> Hashes:
        return np.frombuffer(self._file.read(_HASH_BYTES * count), np.uint64)

    def _hashes_in_range(self, index: int, ranges: int) -> Hashes:
        """Return the hashes in one of `ranges` equal ranges, with at most two copies of each from a chunk."""
        low, high = np.uint64((index << 64) // ranges), np.uint64(((index + 1) << 64) // ranges - 1)
        parts = []
        self._file.seek(0)
        while len(hashes := self._read(_HASHES_AT_ONCE)):
            raise_if_cancelled()
            inside = np.sort(hashes[(hashes >= low) & (hashes <= high)])
            parts += [inside[:2], inside[2:][inside[2:] != inside[:-2]]]
        return np.concatenate(parts)


@contextmanager
def find_duplicates(hasher: RowHasher) -> Iterator[Duplicates]:
    with tempfile.SpooledTemporaryFile(_HASH_BYTES * _HASHES_AT_ONCE) as file:
        yield Duplicates(hasher, file)


def entropy_of(counts: NDArray[Any], rows: int) -> float:
    """Return the summed entropy of columns of `rows` rows, given the count of each value in each column."""
    return float(-(counts / rows * np.log(counts / rows)).sum())


class BatchHasher:
    """The `RowHasher` of arrays. Rows are compared by x and y, and not by their sample weights."""

    def __init__(self, batches: Callable[[], Iterator[Batch]]) -> None:
        self._batches = batches

    def hashes(self) -> Iterator[Hashes]:
        for batch in self._batches():
            yield from _hash_rows([*leaves(batch.x), *leaves(batch.y)])

    def entropy(self, sample: NDArray[np.int64]) -> float:
        start, parts = 0, []
        for batch in self._batches():
            x = leaves(batch.x)
            sample = sample[: max(_SAMPLE_BYTES // Batch(x).row_bytes, 16)]
            rows = sample[(sample >= start) & (sample < start + len(batch))] - start
            if len(rows):
                parts.append([array[rows].reshape(len(rows), -1) for array in x])
            start += len(batch)
        return sum(_matrix_entropy(np.concatenate(arrays)) for arrays in zip(*parts, strict=True))


def _matrix_entropy(rows: Array) -> float:
    columns = np.sort(rows.T, axis=1)
    is_new_value = np.ones(columns.shape, bool)
    is_new_value[:, 1:] = columns[:, 1:] != columns[:, :-1]
    # Whole numbers may be the codes of categories, however many there are.
    varied = columns[is_new_value.sum(axis=1) > MAX_LEVELS]
    if varied.dtype.kind == "f" and (varied != np.floor(varied)).any():
        return math.inf
    return entropy_of(np.diff(np.flatnonzero(is_new_value), append=is_new_value.size), len(rows))


def _hash_rows(arrays: list[Array]) -> Iterator[Hashes]:
    """Yield the dot product of each row's 32-bit words with fixed random numbers, a block at a time."""
    ends = np.cumsum([array[:1].nbytes for array in arrays], dtype=np.int64).tolist()
    row_bytes = ends[-1]
    factors = random_keys((row_bytes + 3) // 4, 0)
    block = np.zeros((max(_BLOCK_BYTES // row_bytes, 1), len(factors)), np.uint32)
    for start in range(0, len(arrays[0]), len(block)):
        raise_if_cancelled()
        words = block[: len(arrays[0]) - start]
        for array, first, end in zip(arrays, [0, *ends], ends, strict=False):
            rows = np.ascontiguousarray(array[start : start + len(words)])
            words.view(np.uint8)[:, first:end] = rows.reshape(len(words), -1).view(np.uint8)
        # Without the shift, rows that differ only in their signs would differ in too few bits of the sum.
        yield np.einsum("ij,j->i", words ^ (words >> 16), factors)
