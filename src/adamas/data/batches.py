"""Rows of arrays as they pass between sources, shards and models."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError

Array = NDArray[Any]
Arrays = Array | Sequence[Array] | Mapping[str, Array]
"""As `fit` takes x and y: one array, or a list or a dictionary of them."""


def leaves(arrays: Arrays | None) -> list[Array]:
    if arrays is None or isinstance(arrays, np.ndarray):
        return [] if arrays is None else [arrays]
    return list(arrays.values() if isinstance(arrays, Mapping) else arrays)


def mapped(arrays: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(arrays, Mapping):
        return {name: change(array) for name, array in arrays.items()}
    if isinstance(arrays, list | tuple):
        return [change(array) for array in arrays]
    return None if arrays is None else change(arrays)


@dataclass(frozen=True)
class Batch:
    x: Arrays
    y: Arrays | None = None
    weights: Array | None = None
    numbers: Array | None = None
    """Each row's place in its source, for messages."""

    def __len__(self) -> int:
        return len(leaves(self.x)[0])

    @property
    def arrays(self) -> list[Array]:
        return [*leaves(self.x), *leaves(self.y), *leaves(self.weights)]

    def holding(self, arrays: Iterable[Any], numbers: Array | None = None) -> "Batch":
        """Other arrays, in the places of its own."""
        rest = iter(arrays)
        x, y, weights = (mapped(own, lambda _: next(rest)) for own in (self.x, self.y, self.weights))
        return Batch(x, y, weights, numbers)

    def __getitem__(self, rows: slice | Array) -> "Batch":
        numbers = None if self.numbers is None else self.numbers[rows]
        return self.holding((array[rows] for array in self.arrays), numbers)

    def as_tuple(self) -> tuple[Any, ...]:
        return tuple(part for part in (self.x, self.y, self.weights) if part is not None)


def joined(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    numbers = [batch.numbers for batch in batches if batch.numbers is not None]
    arrays = map(np.concatenate, zip(*(batch.arrays for batch in batches), strict=True))
    return batches[0].holding(arrays, np.concatenate(numbers) if numbers else None)


def in_multiples(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """The same rows, cut so that only the last part is no multiple of `size`. Few are copied."""
    waiting: list[Batch] = []
    lacking = size
    for batch in batches:
        if waiting:
            waiting.append(batch[:lacking])
            batch, lacking = batch[lacking:], lacking - len(waiting[-1])
            if lacking:
                continue
            yield joined(waiting)
        if whole := len(batch) - len(batch) % size:
            yield batch[:whole]
        waiting, lacking = [batch[whole:]] * (whole < len(batch)), size - len(batch) % size
    if waiting:
        yield joined(waiting)


def is_stream(given: object) -> bool:
    """Whether this is an iterable of batches, or a function that gives one, and could not be an array."""
    arrayish = ("__array__", "__array_interface__", "__dlpack__", "__buffer__")
    if isinstance(given, Sequence | Mapping | set) or any(hasattr(given, name) for name in arrayish):
        return False
    return isinstance(given, Iterable) or callable(given)


def opened(stream: Any) -> Iterator[Any]:
    items = stream if isinstance(stream, Iterable) else stream()
    if not isinstance(items, Iterable):
        raise AdamasError(
            f"A function must return an iterable of batches, but gave a {type(items).__name__}."
        )
    return iter(items)


def parts_of(item: object, number: int) -> tuple[Any, Any, Any]:
    """A user's batch as x, y and weights."""
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        length = f" of length {len(item)}" if isinstance(item, tuple | list) else ""
        raise AdamasError(
            "Without y, an iterable must give batches that are (x, y) or (x, y, weights), but batch "
            f"{number} is a {type(item).__name__}{length}."
        )
    return item[0], item[1], item[2] if len(item) > 2 else None


def check_alike(first: Batch, batch: Batch, number: int) -> None:
    """One compiled step, or one set of files, must take them all."""
    if _form(batch) != _form(first):
        raise AdamasError(
            f"Batch {number} has {_form(batch)}, but the first had {_form(first)}. "
            "Give every batch the same parts, shapes and types, and pad sequences to one length."
        )


def _form(batch: Batch) -> str:
    parts = {"x": batch.x, "y": batch.y, "weights": batch.weights}
    return ", ".join(
        f"{name} of {mapped(part, lambda array: f'{array.dtype}{list(array.shape[1:])}')}"
        for name, part in parts.items()
        if part is not None
    )
