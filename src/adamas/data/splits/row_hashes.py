"""Finding the rows that are copies of each other, by 64-bit hashes that are kept in a temporary file."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from adamas.cancellation import raise_if_cancelled
from adamas.data.batches import Array, Batch, leaves
from adamas.data.splits.stratified import rows_changed, scrambled
from adamas.errors import failing_to

MAX_LEVELS = 100
"""A column of measurements with more values than this does not repeat them by chance."""
_HASHES_AT_ONCE = 1 << 19
_MAX_PASSES = 32
_BLOCK_BYTES = 1 << 18
_SAMPLE_ROWS = 4096
_SAMPLE_BYTES = 8 << 20
_MAX_NATURAL_ROWS = 16_384
_FEW_ROWS = 64
_COMBINATIONS_PER_ROW = 8


class Rows(Protocol):
    def hashes(self) -> Iterator[NDArray[np.uint64]]:
        """A hash of each row's features and targets, in chunks of any sizes."""

    def entropy(self, sample: NDArray[np.int64]) -> float:
        """The sum of the feature columns' entropies in these rows, or infinity if one holds measurements.

        `sample` holds distinct row numbers in random order.
        """


class Copies:
    """The sets of identical rows. Memory grows with the number of sets, not with the number of rows."""

    def __init__(self, source: Rows, file: IO[bytes]) -> None:
        self._source, self._file = source, file
        self.rows = 0
        for hashes in source.hashes():
            with failing_to("keep the rows' hashes in a temporary file (see TMPDIR)"):
                file.write(hashes.tobytes())
                file.flush()
            self.rows += len(hashes)
        self.distinct, repeated = 0, []
        passes = min(-(-self.rows // _HASHES_AT_ONCE), _MAX_PASSES)
        for number in range(passes):
            values, counts = np.unique(self._in_range(number, passes), return_counts=True)
            self.distinct += len(values)
            repeated.append(values[counts > 1])
        self._repeated = np.concatenate([np.empty(0, np.uint64), *repeated])
        self.sets = len(self._repeated)

    def _in_range(self, number: int, ranges: int) -> NDArray[np.uint64]:
        """The hashes in one of that many equal ranges, with at most two copies of each from a chunk."""
        low, high = np.uint64((number << 64) // ranges), np.uint64(((number + 1) << 64) // ranges - 1)
        parts = []
        self._file.seek(0)
        while len(hashes := np.frombuffer(self._file.read(8 * _HASHES_AT_ONCE), np.uint64)):
            raise_if_cancelled()
            own = np.sort(hashes[(hashes >= low) & (hashes <= high)])
            parts += [own[:2], own[2:][own[2:] != own[:-2]]]
        return np.concatenate(parts)

    def set_numbers(self, start: int, count: int) -> NDArray[np.int64]:
        """The set that each of these rows is in, or -1 for a row with no copy."""
        self._file.seek(8 * start)
        if len(hashes := np.frombuffer(self._file.read(8 * count), np.uint64)) < count:
            raise rows_changed()
        order, places = np.argsort(hashes), np.empty(count, np.int64)
        places[order] = np.searchsorted(self._repeated, hashes[order])  # Sorted keys are found much faster.
        return np.where(self._repeated[np.minimum(places, self.sets - 1)] == hashes, places, -1)

    def are_natural(self) -> bool:
        """Whether rows repeat because the columns allow only few, as a few categorical columns do.

        New data then repeats the training rows too, and holding out whole sets would understate the score.
        """
        if self.distinct > _MAX_NATURAL_ROWS:
            return False
        if self.distinct <= min(_FEW_ROWS, math.isqrt(self.rows)):
            return True
        draws = (scrambled(_SAMPLE_ROWS, 0) % np.uint64(self.rows)).astype(np.int64)
        sample = draws[np.sort(np.unique(draws, return_index=True)[1])]
        # The exponential of the entropy is the number of likely combinations of the columns' values.
        return self._source.entropy(sample) <= math.log(max(self.rows, _COMBINATIONS_PER_ROW * self.distinct))


@contextmanager
def find_copies(source: Rows) -> Iterator[Copies]:
    with tempfile.SpooledTemporaryFile(8 * _HASHES_AT_ONCE) as file:
        yield Copies(source, file)


def entropy_of(counts: NDArray[Any], rows: int) -> float:
    """The sum of the entropies of columns of that many rows, from the counts of all their values."""
    return float(-(counts / rows * np.log(counts / rows)).sum())


class ArrayRows:
    """Rows of x and y. Sample weights do not tell copies apart."""

    def __init__(self, batches: Callable[[], Iterator[Batch]]) -> None:
        self._batches = batches

    def hashes(self) -> Iterator[NDArray[np.uint64]]:
        for batch in self._batches():
            yield from _hashes([*leaves(batch.x), *leaves(batch.y)])

    def entropy(self, sample: NDArray[np.int64]) -> float:
        start, parts = 0, []
        for batch in self._batches():
            x = leaves(batch.x)
            sample = sample[: max(_SAMPLE_BYTES // sum(array[:1].nbytes for array in x), 16)]
            if len(own := sample[(sample >= start) & (sample < start + len(batch))] - start):
                parts.append([array[own].reshape(len(own), -1) for array in x])
            start += len(batch)
        return sum(_entropy(np.concatenate(arrays)) for arrays in zip(*parts, strict=True))


def _entropy(rows: Array) -> float:
    columns = np.sort(rows.T, axis=1)
    is_new = np.ones(columns.shape, bool)
    is_new[:, 1:] = columns[:, 1:] != columns[:, :-1]
    # Whole numbers may be the codes of categories, however many there are.
    varied = columns[is_new.sum(axis=1) > MAX_LEVELS]
    if varied.dtype.kind == "f" and (varied != np.floor(varied)).any():
        return math.inf
    return entropy_of(np.diff(np.flatnonzero(is_new), append=is_new.size), len(rows))


def _hashes(arrays: list[Array]) -> Iterator[NDArray[np.uint64]]:
    """The dot product of each row's 32-bit words with fixed random numbers, a cached block at a time."""
    ends = np.cumsum([array[:1].nbytes for array in arrays], dtype=np.int64).tolist()
    factors = scrambled(-(-ends[-1] // 4), 0)
    block = np.zeros((max(_BLOCK_BYTES // ends[-1], 1), len(factors)), np.uint32)
    for start in range(0, len(arrays[0]), len(block)):
        raise_if_cancelled()
        words = block[: len(arrays[0]) - start]
        for array, first, end in zip(arrays, [0, *ends], ends, strict=False):
            rows = np.ascontiguousarray(array[start : start + len(words)])
            words.view(np.uint8)[:, first:end] = rows.reshape(len(words), -1).view(np.uint8)
        # Without the shift, rows that differ only in their signs would differ in too few bits of the sum.
        yield np.einsum("ij,j->i", words ^ words >> 16, factors)
