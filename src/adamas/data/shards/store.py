"""Reading the rows of shards, in their stored order or shuffled."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from adamas.data.batch_share import BatchShare
from adamas.data.batches import Array, Batch
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards.order import EpochOrder
from adamas.data.shards.shuffling import BufferPool, copy_rows, permutation
from adamas.errors import AdamasError

RowFilter = Callable[[Array], Array]
"""A function from row numbers to a boolean for each, which says whether the row is in the epoch."""


def no_rows_error() -> AdamasError:
    return AdamasError("There are no rows, or the pipeline keeps none.")


def places_to_read(done: int, count: int, start: int, share: BatchShare | None) -> slice | Array:
    """Return which of `count` rows to read, given that `done` rows of the epoch come before them.

    They are those from the epoch's row `start` on that belong to `share`.
    """
    skipped = min(max(start - done, 0), count)
    if share is None or share.ranks == 1:
        return slice(skipped, None)
    return skipped + share.places(done + skipped, done + count)


class RowDigest:
    """A SHA-256 of rows' types, shapes and values, which does not depend on how they are cut into batches."""

    def __init__(self) -> None:
        self._hashes: list[hashlib._Hash] = []

    def add(self, batch: Batch) -> None:
        if not self._hashes:
            self._hashes = [hashlib.sha256(f"{a.dtype}{a.shape[1:]}".encode()) for a in batch.arrays]
        for array_hash, array in zip(self._hashes, batch.arrays, strict=True):
            array_hash.update(array.reshape(-1).view(np.uint8).data)

    def hexdigest(self) -> str:
        return hashlib.sha256(b"".join(array_hash.digest() for array_hash in self._hashes)).hexdigest()


class ShardStore(ABC):
    """The rows of shards, wherever they are kept.

    `in_order` and `shuffled` each read one epoch, in large batches, and take the same three limits. The epoch
    has the rows that pass `keep`. Its first `start` rows are skipped, as when a fit resumes. Of the rest,
    only those in a `share` of each training batch are read.
    """

    is_trusted = True
    """Whether rows that were checked once are sure to be the same when they are read again."""

    def __init__(
        self,
        first_row: Batch,
        counts: Sequence[int],
        preprocessing: Preprocessing,
        written_digest: str | None,
        location: str,
    ) -> None:
        self.first_row = first_row
        self.preprocessing = preprocessing
        self.written_digest = written_digest
        """The digest in the manifest, or None for temporary shards."""
        self._location = location
        self._is_verified = written_digest is None
        self._shard_starts = np.cumsum([0, *counts], dtype=np.int64)
        self.rows = int(self._shard_starts[-1])
        self.order = EpochOrder(self.rows, first_row.row_bytes)

    @cached_property
    def digest(self) -> str:
        """The `RowDigest` of all rows. Only temporary shards need to be read for it."""
        if self.written_digest:
            return self.written_digest
        digest = RowDigest()
        for batch in self.in_order():
            digest.add(batch)
        return digest.hexdigest()

    @abstractmethod
    def in_order(
        self, keep: RowFilter | None = None, start: int = 0, share: BatchShare | None = None
    ) -> Iterator[Batch]:
        """Yield the rows in their stored order, with their numbers. The arrays may be read-only."""

    @abstractmethod
    def shuffled(
        self,
        seed: int,
        epoch: int,
        keep: RowFilter | None = None,
        start: int = 0,
        share: BatchShare | None = None,
    ) -> Iterator[Batch]:
        """Yield the rows in new arrays, in the order that `EpochOrder` gives for this seed and epoch."""

    def verified(self, keep: RowFilter | None = None) -> Iterator[Batch]:
        """Yield the rows in order, and then raise if their values are not those that were written."""
        digest = None if self._is_verified else RowDigest()
        for batch in self.in_order():
            assert batch.numbers is not None
            if digest:
                digest.add(batch)
            kept = batch if keep is None else batch[np.flatnonzero(keep(batch.numbers))]
            if len(kept):
                yield kept
        if digest and digest.hexdigest() != self.written_digest:
            raise AdamasError(
                f"The shards in {self._location} were altered: their values are not those that were written. "
                "Prepare or copy them again."
            )
        self._is_verified = True


class MappedStore(ShardStore):
    """Shards whose arrays are mapped into this process's memory."""

    def __init__(
        self,
        shards: Sequence[Batch],
        preprocessing: Preprocessing,
        written_digest: str | None = None,
        location: str = "",
    ) -> None:
        super().__init__(shards[0][:1], [*map(len, shards)], preprocessing, written_digest, location)
        self._shards = shards

    def in_order(
        self, keep: RowFilter | None = None, start: int = 0, share: BatchShare | None = None
    ) -> Iterator[Batch]:
        done = 0
        for batch in self._views():
            assert batch.numbers is not None
            kept = np.arange(len(batch)) if keep is None else np.flatnonzero(keep(batch.numbers))
            wanted = kept[places_to_read(done, len(kept), start, share)]
            done += len(kept)
            if len(wanted):
                is_contiguous = wanted[-1] - wanted[0] < len(wanted)
                yield batch[wanted[0] : wanted[-1] + 1] if is_contiguous else batch[wanted]

    def _views(self) -> Iterator[Batch]:
        """Yield all rows as views of the files, cut at the end of each window and of each shard."""
        for window in range(self.order.ordered_windows):
            rows = self.order.ordered_window(window)
            first, last = np.searchsorted(self._shard_starts, [rows.start, rows.stop - 1], "right") - 1
            for index in range(first, last + 1):
                shard, offset = self._shards[index], int(self._shard_starts[index])
                start, stop = max(rows.start, offset), min(rows.stop, offset + len(shard))
                views = (array[start - offset : stop - offset] for array in shard.arrays)
                yield shard.with_arrays(views, np.arange(start, stop, dtype=np.int64))

    def shuffled(
        self,
        seed: int,
        epoch: int,
        keep: RowFilter | None = None,
        start: int = 0,
        share: BatchShare | None = None,
    ) -> Iterator[Batch]:
        pool, done = BufferPool(), 0
        for window in range(self.order.shuffled_windows):
            numbers, random = self.order.shuffled_window(seed, epoch, window)
            if keep is not None:
                numbers = numbers[keep(numbers)]
            wanted = places_to_read(done, len(numbers), start, share)
            done += len(numbers)
            if start < done and len(numbers) and (isinstance(wanted, slice) or len(wanted)):
                yield self.read_window(numbers, random, wanted, pool)

    def read_window(
        self, numbers: Array, random: "np.random.Generator | None", wanted: slice | Array, pool: BufferPool
    ) -> Batch:
        """Shuffle the rows `numbers` (ascending) with `random`, and return those that land at `wanted`."""
        count = len(numbers)
        places = np.arange(count, dtype=np.int64) if random is None else permutation(count, random)
        if isinstance(wanted, slice):
            return self._gather(numbers, places, pool)[wanted]
        # Only the wanted rows are copied, each straight to its place in the result.
        result_places = np.full(count, -1, np.int64)
        result_places[wanted] = np.arange(len(wanted))
        places = result_places[places]
        kept = np.flatnonzero(places >= 0)
        return self._gather(numbers[kept], places[kept], pool)

    def _gather(self, numbers: Array, places: Array, pool: BufferPool) -> Batch:
        """Copy row `numbers[i]` (ascending) to row `places[i]` of a new batch."""
        result = pool.empty(len(numbers), self.first_row)
        outputs = result.arrays
        cuts = np.searchsorted(numbers, self._shard_starts)
        for index in np.flatnonzero(np.diff(cuts)).tolist():
            in_shard = slice(cuts[index], cuts[index + 1])
            rows = numbers[in_shard] - self._shard_starts[index]
            for array, out in zip(self._shards[index].arrays, outputs, strict=True):
                copy_rows(array, rows, out, places[in_shard])
        return result
