"""Feeds that hold only a few parts of their rows at once, and read the next on another thread."""

import copy
import re
import warnings
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from adamas.data import batches
from adamas.data.batches import Batch
from adamas.data.holdout_mask import held_rows, is_held
from adamas.data.prefetch import Prefetch
from adamas.data.shards.store import Choice, Store
from adamas.devices.base import Array
from adamas.errors import AdamasError, DataWarning
from adamas.training import classes
from adamas.training.examples import Examples, WeightMeans, examples, targets_of
from adamas.training.feeds import Feed, Part, Shuffle, digest
from adamas.training.objective import Objective

_SHUFFLED_BYTES = 32 << 20


@contextmanager
def _renumbering(numbers: Array | None) -> Iterator[None]:
    """Make an error name a row by its place in the whole source."""
    try:
        yield
    except AdamasError as error:
        if numbers is None:
            raise
        raise AdamasError(
            re.sub(r"^Row (\d+)", lambda row: f"Row {numbers[int(row[1])]}", str(error))
        ) from None


class _Streaming(Feed):
    def __init__(self, objective: Objective, negative_weights: str) -> None:
        self.objective, self._negative_weights = objective, negative_weights
        self._class_weights: Array | None = None

    def _begin_with(self, first: Examples) -> None:
        self.objective, self.form = first.objective, first.form

    def _examples(self, batch: Batch, *, is_checked: bool = False) -> Examples:
        with _renumbering(batch.numbers):
            found = examples(
                self.objective, batch.x, batch.y, batch.weights, self._negative_weights, is_checked
            )
        return classes.with_weights(found, self._class_weights)

    @abstractmethod
    def _in_turn(self) -> Iterator[Examples]: ...

    def pieces(self) -> Generator[Examples, None, None]:
        with Prefetch(self._in_turn()) as pieces:
            yield from pieces

    def weigh(self, class_weight: object) -> None:
        self._class_weights = classes.table_of(self.objective, class_weight)
        self.form = replace(self.form, has_class_weights=class_weight is not None)

    def _taken(self, prefetch: Prefetch[Part]) -> Generator[Part, None, None]:
        before = self.waited
        with prefetch:
            for part in prefetch:
                self.waited = before + prefetch.waited
                yield part
            self.waited = before + prefetch.waited

    def _digests(self, data: object) -> dict[str, str]:
        return {
            "training data": digest(data),
            "sample weights": digest(self._negative_weights),
            "class weights": digest(None, [self._class_weights]),
        }

    def digest_for_validation(self) -> str:
        return digest(self.digests())


def _for_steps(found: Examples, means: WeightMeans) -> Batch:
    return Batch(found.arrays | found.scaled_weights(means), found.y, found.weights)


def _parts(windows: Iterable[Batch], batch: int) -> Iterator[Part]:
    for part in batches.in_multiples(windows, batch):
        assert isinstance(part.x, dict)
        yield Part(part.x, np.arange(len(part), dtype=np.int64), tuple(batches.leaves(part.y)), part.weights)


class ShardFeed(_Streaming):
    advice = (
        "Keep the shards on a faster disk, or on a machine with the memory to cache them, "
        "or leave a core free with ADAMAS_THREADS."
    )

    def __init__(self, objective: Objective, store: Store, negative_weights: str) -> None:
        super().__init__(objective, negative_weights)
        self._store, self.rows = store, store.rows
        self._chosen: Choice | None = None
        self._choice: object = None
        self._means, self._is_checked = WeightMeans(), False
        self._ahead: dict[object, Prefetch[Part]] = {}
        self._begin_with(self._examples(store.shards[0][:1]))

    def _in_turn(self) -> Iterator[Examples]:
        for batch in self._store.in_turn(self._chosen):
            yield self._examples(batch, is_checked=self._is_checked)

    def split(self, share: float, seed: int) -> tuple[Feed, Feed]:
        def each_class() -> Iterator[Array]:
            for batch in self._store.in_turn():
                with _renumbering(batch.numbers):
                    found = classes.first_classes(
                        self.objective, targets_of(self.objective, batch.y, len(batch))
                    )
                yield np.zeros(len(batch), np.int32) if found is None else found

        mask = held_rows(each_class, share, seed)
        kept, held_out = copy.copy(self), copy.copy(self)
        kept._chosen, held_out._chosen = (
            (lambda rows: ~is_held(mask, rows)),
            (lambda rows: is_held(mask, rows)),
        )
        kept._choice = held_out._choice = [share, seed]
        return kept, held_out

    def weigh(self, class_weight: object) -> None:
        """One pass checks every row, which no epoch then need do again."""
        super().weigh(class_weight)
        for piece in self._in_turn():
            self._means.add(piece)
        self._means.check()
        self.rows, self._is_checked = self._means.rows, True

    def parts(self, shuffle: Shuffle, start: int, batch: int) -> Generator[Part, None, None]:
        present = self._ahead.pop((shuffle, start), None) or self._reading(shuffle, start, batch)
        self.close()
        for count, part in enumerate(self._taken(present)):
            if not count:  # So that the next epoch does not begin with a wait.
                following = shuffle and (shuffle[0], shuffle[1] + 1)
                self._ahead = {(following, 0): self._reading(following, 0, batch)}
            yield part

    def _reading(self, shuffle: Shuffle, start: int, batch: int) -> Prefetch[Part]:
        store, chosen = self._store, self._chosen
        windows = store.shuffled(*shuffle, chosen, start) if shuffle else store.in_turn(chosen, start)
        ready = (_for_steps(self._examples(window, is_checked=True), self._means) for window in windows)
        return Prefetch(_parts(ready, batch))

    def close(self) -> None:
        while self._ahead:
            self._ahead.popitem()[1].close()

    def digests(self) -> dict[str, str]:
        return self._digests([self._store.digest, self._choice])


class IterableFeed(_Streaming):
    """Each epoch goes through the iterable again, so it may give other rows."""

    advice = (
        "Make the iterable faster or its batches larger, "
        "or write them once with ad.data.prepare and train from those shards."
    )
    rows = None

    def __init__(
        self, objective: Objective, read: Callable[[], Iterator[Any]], negative_weights: str
    ) -> None:
        """`read` gives a user's batches, or our own."""
        super().__init__(objective, negative_weights)
        self._read, self._has_warned = read, False
        self._like: Batch | None = None
        rest = self._checked()
        first = next(rest)
        self._begin_with(self._as_examples(first))
        self._begun: Iterator[Batch] | None = chain([first], rest)

    def _checked(self) -> Iterator[Batch]:
        is_empty = True
        for number, item in enumerate(self._read()):
            batch = item if isinstance(item, Batch) else Batch(*batches.parts_of(item, number))
            if getattr(batch.x, "shape", (1,))[:1] == (0,):
                continue
            try:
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
            again = " If it can be read only once, pass a function that makes it anew." * (
                self._like is not None
            )
            raise AdamasError(f"The data has no rows.{again}")

    def _as_examples(self, batch: Batch) -> Examples:
        found = Examples(
            self.objective, tuple(batches.leaves(batch.x)), tuple(batches.leaves(batch.y)), batch.weights
        )
        return classes.with_weights(found, self._class_weights)

    def _windows(self, size: int) -> Iterator[Batch]:
        source, self._begun = self._begun or self._checked(), None
        waiting, held = [], 0
        for batch in source:
            waiting.append(batch)
            if (held := held + sum(array.nbytes for array in batch.arrays)) >= size:
                yield batches.joined(waiting)
                waiting, held = [], 0
        if waiting:
            yield batches.joined(waiting)

    def _in_turn(self) -> Iterator[Examples]:
        return map(self._as_examples, self._windows(_SHUFFLED_BYTES // 32))

    def parts(self, shuffle: Shuffle, start: int, batch: int) -> Generator[Part, None, None]:
        return self._taken(Prefetch(_parts(self._ready(shuffle, start), batch)))

    def _ready(self, shuffle: Shuffle, start: int) -> Iterator[Batch]:
        means = WeightMeans()
        for number, window in enumerate(self._windows(_SHUFFLED_BYTES // (1 if shuffle else 32))):
            if shuffle:
                window = window[
                    np.random.default_rng([shuffle[0], 6, shuffle[1], number]).permutation(len(window))
                ]
            found = self._as_examples(window)
            if shuffle and number:
                self._warn_if_sorted(found)
            means.add(found)
            if start < len(window):
                yield _for_steps(found, means)[start:]
            start = max(start - len(window), 0)
        means.check()

    def _warn_if_sorted(self, window: Examples) -> None:
        own = classes.first_classes(self.objective, window.y)
        if not self._has_warned and own is not None and len(own) > 1000 and own.min() == own.max():
            self._has_warned = True
            warnings.warn(
                f"{len(own):,} rows in a row are all of class {own[0]}. An iterable is shuffled only "
                f"{_SHUFFLED_BYTES >> 20} MiB at a time: to shuffle all of it, train from ad.data.prepare's "
                "shards.",
                DataWarning,
                stacklevel=2,
            )

    def split(self, share: float, seed: int) -> tuple[Feed, Feed]:
        raise AdamasError(
            "An iterable has no share to hold out. Give validation its own rows, or prepare shards."
        )

    def digests(self) -> dict[str, str]:
        return self._digests(["an iterable", repr(self.form)])
