"""Rows from an iterable of batches, which is all read on other threads."""

import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain
from typing import Any

import numpy as np

from adamas.data import batches
from adamas.data.batches import Array, Batch
from adamas.data.prefetch import Prefetch, stop_if_abandoned
from adamas.data.preprocessing import Preprocessing
from adamas.errors import AdamasError
from adamas.training.inputs import classes
from adamas.training.inputs.examples import Examples, WeightMeans
from adamas.training.inputs.feeds import Feed, Part, Shuffle
from adamas.training.inputs.source_kinds import refuse_raw
from adamas.training.inputs.streaming import StreamingFeed, for_steps, in_parts
from adamas.training.objective import Objective

_SHUFFLED_BYTES = 32 << 20
_CHUNK_BYTES = 1 << 20
_MIN_PAIRS = 2000


def _gathered(parts: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Joined until they have `size` bytes."""
    waiting, held = [], 0
    for part in parts:
        waiting.append(part)
        if (held := held + sum(array.nbytes for array in part.arrays)) >= size:
            yield batches.joined(waiting)
            waiting, held = [], 0
    if waiting:
        yield batches.joined(waiting)


def _has_no_rows(x: Any) -> bool:
    arrays = x.values() if isinstance(x, Mapping) else x if isinstance(x, list | tuple) else [x]
    return all(getattr(array, "shape", ())[:1] == (0,) for array in arrays)


def _check_mixed(first: Array, later: Array) -> None:
    """Refuse a stream that is sorted by class, given the classes in two of its shuffle windows.

    In mixed data, two rows share a class as often across windows as within one, however rare a class is.
    """
    size = max(first.max(), later.max()) + 1
    counts = [np.bincount(own, minlength=size).astype(float) for own in (first, later)]
    pairs = [own @ (own - 1) for own in counts]
    if min(pairs) < _MIN_PAIRS:
        return
    within = (pairs[0] / (len(first) * (len(first) - 1)) + pairs[1] / (len(later) * (len(later) - 1))) / 2
    if counts[0] @ counts[1] / (len(first) * len(later)) < within / 2:
        raise AdamasError(
            f"The iterable is sorted by class: its first {len(first):,} rows have other classes than later "
            f"ones. Only {_SHUFFLED_BYTES >> 20} MiB are shuffled at a time, so the network would forget the "
            "earlier classes. Shuffle the source, or train from the shards that ad.data.prepare makes of it. "
            "To train in this order, pass shuffle=False."
        )


class IterableFeed(StreamingFeed):
    """Each epoch goes through the iterable again, so it may give other rows."""

    advice = (
        "Make the iterable faster or its batches larger, "
        "or write them once with ad.data.prepare and train from those shards."
    )
    rows = None

    def __init__(
        self,
        objective: Objective,
        preprocessing: Preprocessing,
        read: Callable[[], Iterator[Any]],
        negative_weights: str,
    ) -> None:
        """`read` gives a user's batches, or our own."""
        super().__init__(objective, negative_weights)
        self._legend, self._read = preprocessing, read
        self._like: Batch | None = None
        # Even the first batch is not read here: a generator may hold what belongs to one thread.
        self._first_pass = Prefetch(self._chunks())
        try:
            first = next(rest := iter(self._first_pass))
        except BaseException:
            self.close()
            raise
        self._begin_with(self._as_examples(first))
        self._begun: Iterator[Batch] | None = chain([first], rest)

    def close(self) -> None:
        self._first_pass.close()

    def _chunks(self) -> Iterator[Batch]:
        """The first batch at once, and then enough at a time to be worth handing to another thread."""
        checked = self._checked()
        yield next(checked)
        yield from _gathered(checked, _CHUNK_BYTES)

    def _checked(self) -> Iterator[Batch]:
        is_empty = True
        for number, item in enumerate(self._read()):
            stop_if_abandoned()
            batch = item if isinstance(item, Batch) else Batch(*batches.parts_of(item, number))
            if _has_no_rows(batch.x):
                continue
            try:
                refuse_raw(batch.x, self._legend)
                found = self._examples(batch)
            except AdamasError as error:
                raise error if batch is item else AdamasError(f"In batch {number}: {error}") from None
            own, is_empty = Batch(found.x, found.y, found.weights), False
            if self._like is None:
                self._like, self.objective = own[:1], found.objective
            batches.check_alike(self._like, own, number)
            # The iterable may fill the same arrays again.
            yield own if batch is item else own.holding(array.copy() for array in own.arrays)
        if is_empty:
            again = " If it can be read only once, pass a function that makes it anew."
            raise AdamasError(f"The data has no rows.{'' if self._like is None else again}")

    def _as_examples(self, batch: Batch) -> Examples:
        found = Examples(
            self.objective, tuple(batches.leaves(batch.x)), tuple(batches.leaves(batch.y)), batch.weights
        )
        return classes.with_weights(found, self._class_weights)

    def _pass(self) -> Iterator[Batch]:
        chunks, self._begun = self._begun or self._chunks(), None
        return chunks

    def _in_turn(self) -> Iterator[Examples]:
        self.checksum = 0
        for chunk in self._pass():
            self._add_to_checksum(chunk.arrays)
            yield self._as_examples(chunk).part(self.ranks.rank, self.ranks.count)

    def parts(self, shuffle: Shuffle, start: int, batch: int) -> Generator[Part, None, None]:
        with closing(self._taken(Prefetch(in_parts(self._ready(shuffle, start), batch)))) as parts:
            for part in parts:
                self.checksum = 0
                self._add_to_checksum(part.tables.values())
                yield part

    def _add_to_checksum(self, arrays: Iterable[Array]) -> None:
        for array in arrays if self.ranks.count > 1 else ():
            self.checksum = zlib.crc32(np.ascontiguousarray(array).data, self.checksum)

    def _ready(self, shuffle: Shuffle, start: int) -> Iterator[Batch]:
        means, first_classes = WeightMeans(), None
        for number, window in enumerate(
            _gathered(self._pass(), _SHUFFLED_BYTES if shuffle else _CHUNK_BYTES)
        ):
            if shuffle:
                random = np.random.default_rng([shuffle[0], 6, shuffle[1], number])
                window = window[random.permutation(len(window))]
            found = self._as_examples(window)
            if shuffle and (own := classes.first_classes(self.objective, found.y)) is not None:
                first_classes = own if first_classes is None else first_classes
                _check_mixed(first_classes, own)
            means.add(found)
            if start < len(window):
                yield for_steps(found, means)[start:]
            start = max(start - len(window), 0)
        means.check()

    def split(self, share: float, seed: int, split_copies: bool = False) -> tuple[Feed, Feed]:
        raise AdamasError(
            "An iterable has no share to hold out. Give validation its own rows, or prepare shards."
        )

    def digests(self, quickly: bool) -> dict[str, str]:
        return self._digests(["an iterable", repr(self.form)])
