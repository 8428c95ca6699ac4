"""Reading rows from mapped arrays, in turn or shuffled."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from adamas.data.batch_share import Share
from adamas.data.batches import Array, Batch
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards.order import Order
from adamas.data.shards.shuffling import Rooms, move, permutation
from adamas.errors import AdamasError

Choice = Callable[[Array], Array]
"""From rows' numbers to whether each counts."""


def wanted_places(done: int, count: int, start: int, share: Share | None) -> slice | Array:
    """Which of the `count` rows that follow an epoch's first `done` are to be read."""
    skipped = min(max(start - done, 0), count)
    if share is None or share.ranks == 1:
        return slice(skipped, None)
    return skipped + share.places(done + skipped, done + count)


class Digest:
    """Of the rows' values, however they are cut into parts."""

    def __init__(self) -> None:
        self._each: list[hashlib._Hash] = []

    def add(self, batch: Batch) -> None:
        self._each = self._each or [hashlib.sha256(f"{a.dtype}{a.shape[1:]}".encode()) for a in batch.arrays]
        for own, array in zip(self._each, batch.arrays, strict=True):
            own.update(array.reshape(-1).view(np.uint8).data)

    def __str__(self) -> str:
        return hashlib.sha256(b"".join(own.digest() for own in self._each)).hexdigest()


class BaseStore(ABC):
    """The rows of shards, wherever they are kept."""

    is_trusted = True
    """Whether rows that were checked once can be taken to be the same when they are read again."""

    def __init__(
        self, like: Batch, counts: Sequence[int], preprocessing: Preprocessing, digest: str | None, name: str
    ) -> None:
        """`like` is the first row. `digest` is what the shards of this name had when they were written."""
        self.like, self.counts, self.preprocessing, self._digest, self._name = (
            like,
            counts,
            preprocessing,
            digest,
            name,
        )
        self._is_verified = digest is None
        self._starts = np.cumsum([0, *counts], dtype=np.int64)
        self.rows = int(self._starts[-1])
        self.order = Order(self.rows, sum(array.nbytes for array in like.arrays))

    @property
    def written_digest(self) -> str | None:
        return self._digest

    @property
    @abstractmethod
    def digest(self) -> str: ...

    @abstractmethod
    def in_turn(
        self, chosen: Choice | None = None, start: int = 0, share: Share | None = None
    ) -> Iterator[Batch]:
        """Of the chosen rows, the first `start` are left out, and so are those of other ranks' shares."""

    @abstractmethod
    def shuffled(
        self, seed: int, epoch: int, chosen: Choice | None = None, start: int = 0, share: Share | None = None
    ) -> Iterator[Batch]:
        """New arrays. Their order follows from the seed, the epoch and the rows' count and size alone."""

    def verified(self, chosen: Choice | None = None) -> Iterator[Batch]:
        """In turn. A whole pass ends with an error if the files have changed since they were written."""
        found = None if self._is_verified else Digest()
        for part in self.in_turn():
            assert part.numbers is not None
            if found:
                found.add(part)
            if len(own := part if chosen is None else part[np.flatnonzero(chosen(part.numbers))]):
                yield own
        if found and str(found) != self._digest:
            raise AdamasError(
                f"The shards in {self._name} were altered: their values are not those that were written. "
                "Prepare or copy them again."
            )
        self._is_verified = True


class Store(BaseStore):
    def __init__(
        self, shards: Sequence[Batch], preprocessing: Preprocessing, digest: str | None = None, name: str = ""
    ) -> None:
        super().__init__(shards[0][:1], [*map(len, shards)], preprocessing, digest, name)
        self.shards = shards

    @cached_property
    def digest(self) -> str:
        found = Digest()
        for shard in () if self._digest else self.shards:
            found.add(shard)
        return self._digest or str(found)

    def in_turn(
        self, chosen: Choice | None = None, start: int = 0, share: Share | None = None
    ) -> Iterator[Batch]:
        """Views of the files, unless only some rows are wanted."""
        done = 0
        for rows in self.order.in_turn():
            for shard, first in self._overlapping(rows.start, rows.stop):
                numbers = np.arange(
                    max(rows.start, first), min(rows.stop, first + len(shard)), dtype=np.int64
                )
                part = shard[numbers[0] - first : numbers[-1] + 1 - first]
                part = part.holding(part.arrays, numbers)
                places = np.arange(len(part)) if chosen is None else np.flatnonzero(chosen(numbers))
                wanted, done = places[wanted_places(done, len(places), start, share)], done + len(places)
                if len(wanted):
                    is_run = wanted[-1] - wanted[0] < len(wanted)
                    yield part[wanted[0] : wanted[-1] + 1] if is_run else part[wanted]

    def shuffled(
        self, seed: int, epoch: int, chosen: Choice | None = None, start: int = 0, share: Share | None = None
    ) -> Iterator[Batch]:
        rooms, done = [Rooms() for _ in self.like.arrays], 0
        for window, random in self.order.shuffled(seed, epoch):
            numbers = window if chosen is None else window[chosen(window)]
            wanted, done = wanted_places(done, len(numbers), start, share), done + len(numbers)
            if start < done and len(numbers) and (isinstance(wanted, slice) or len(wanted)):
                yield self.window(numbers, random, wanted, rooms)

    def window(
        self, numbers: Array, random: "np.random.Generator | None", wanted: slice | Array, rooms: list[Rooms]
    ) -> Batch:
        """Of these rows, which rise, those at the `wanted` places once `random` has shuffled them."""
        count = len(numbers)
        places = np.arange(count, dtype=np.int64) if random is None else permutation(count, random)
        if isinstance(wanted, slice):
            return self._gathered(numbers, places, rooms)[wanted]
        own = np.full(len(numbers), -1, np.int64)
        own[wanted] = np.arange(len(wanted))
        places = own[places]
        kept = np.flatnonzero(places >= 0)
        return self._gathered(numbers[kept], places[kept], rooms)

    def _overlapping(self, start: int, stop: int) -> Iterable[tuple[Batch, int]]:
        first, last = np.searchsorted(self._starts, [start, stop - 1], "right") - 1
        return ((self.shards[place], int(self._starts[place])) for place in range(first, last + 1))

    def _gathered(self, numbers: Array, places: Array, rooms: list[Rooms]) -> Batch:
        """Each of these rows, which rise, at its place."""
        like = self.like
        arrays = [own.empty(len(numbers), array) for own, array in zip(rooms, like.arrays, strict=True)]
        cuts = np.searchsorted(numbers, self._starts)
        for shard in np.flatnonzero(np.diff(cuts)).tolist():
            own = slice(cuts[shard], cuts[shard + 1])
            rows = numbers[own] - self._starts[shard]
            for array, out in zip(self.shards[shard].arrays, arrays, strict=True):
                move(array, rows, out, places[own])
        return like.holding(arrays)
