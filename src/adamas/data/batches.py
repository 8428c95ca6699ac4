"""`Batch`, the form in which rows of arrays pass between data sources, shards and models."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError

Array = NDArray[Any]
Arrays = Array | Sequence[Array] | Mapping[str, Array]
"""One array, or a list or a dictionary of arrays, as `fit` takes for x and y."""


def leaves(arrays: Any) -> list[Any]:
    """Return one array, or those of a list or a dictionary, as a flat list. None has none."""
    if isinstance(arrays, Mapping | list | tuple):
        return list(arrays.values() if isinstance(arrays, Mapping) else arrays)
    return [] if arrays is None else [arrays]


def map_arrays(arrays: Any, function: Callable[[Any], Any]) -> Any:
    """Apply `function` to one array, or to each array of a list or a dictionary. None stays None."""
    if isinstance(arrays, Mapping):
        return {name: function(array) for name, array in arrays.items()}
    if isinstance(arrays, list | tuple):
        return [function(array) for array in arrays]
    return None if arrays is None else function(arrays)


@dataclass(frozen=True)
class Batch:
    """Any number of rows of inputs, with their targets and sample weights if they have any."""

    x: Arrays
    y: Arrays | None = None
    weights: Array | None = None
    numbers: Array | None = None
    """Each row's number in its source, for error messages."""

    def __len__(self) -> int:
        return len(leaves(self.x)[0])

    def __getitem__(self, rows: slice | Array) -> "Batch":
        numbers = None if self.numbers is None else self.numbers[rows]
        return self.with_arrays((array[rows] for array in self.arrays), numbers)

    @property
    def arrays(self) -> list[Array]:
        """The arrays of x, y and the weights, in that order."""
        return [*leaves(self.x), *leaves(self.y), *leaves(self.weights)]

    @property
    def row_bytes(self) -> int:
        """The size of one row, over all arrays."""
        return sum(array.itemsize * math.prod(array.shape[1:]) for array in self.arrays)

    def with_arrays(self, arrays: Iterable[Any], numbers: Array | None = None) -> "Batch":
        """Return a batch of the same structure, whose `arrays` are the given ones."""
        remaining = iter(arrays)
        x, y, weights = (
            map_arrays(part, lambda _: next(remaining)) for part in (self.x, self.y, self.weights)
        )
        return Batch(x, y, weights, numbers)

    def as_tuple(self) -> tuple[Any, ...]:
        """Return `(x, y, weights)`, without the last parts if they are absent."""
        return (self.x, self.y, self.weights)[: 3 if self.weights is not None else 1 + (self.y is not None)]


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Join batches of one structure. A single batch is returned without copying."""
    if len(batches) == 1:
        return batches[0]
    numbers = [batch.numbers for batch in batches if batch.numbers is not None]
    arrays = map(np.concatenate, zip(*(batch.arrays for batch in batches), strict=True))
    return batches[0].with_arrays(arrays, np.concatenate(numbers) if numbers else None)


class _Sliceable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Self: ...


Chunk = TypeVar("Chunk", bound=_Sliceable)


def in_multiples(
    chunks: Iterable[Chunk], size: int, join: Callable[[Sequence[Any]], Any] = concatenate
) -> Iterator[Chunk]:
    """Cut the rows anew, so that every chunk but the last has a multiple of `size` rows.

    Only the `size` rows around each old boundary are copied, by `join`. The other chunks are slices.
    """
    pending: list[Chunk] = []
    missing = 0
    for chunk in chunks:
        rest = chunk
        if pending:
            pending.append(chunk[:missing])
            rest = chunk[missing:]
            missing -= len(pending[-1])
            if missing:
                continue
            yield join(pending)
        cut = len(rest) - len(rest) % size
        if cut:
            yield rest[:cut]
        pending = [rest[cut:]] if cut < len(rest) else []
        missing = size - len(rest) % size
    if pending:
        yield join(pending)


def is_stream(source: object) -> bool:
    """Return whether `source` is an iterable of batches or a function that gives one, and not array-like."""
    array_protocols = ("__array__", "__array_interface__", "__dlpack__", "__buffer__")
    if isinstance(source, Sequence | Mapping | set) or any(hasattr(source, name) for name in array_protocols):
        return False
    return isinstance(source, Iterable) or callable(source)


def iterate(stream: Any) -> Iterator[Any]:
    """Start a pass over a user's iterable of batches, or over the one that their function returns."""
    items = stream if isinstance(stream, Iterable) else stream()
    if not isinstance(items, Iterable):
        raise AdamasError(
            f"A function must return an iterable of batches, but gave a {type(items).__name__}."
        )
    return iter(items)


def unpack(item: object, number: int, *, needs_y: bool = True) -> tuple[Any, Any, Any]:
    """Return the x, y and weights (or None) of a user's batch. `number` names the batch in an error."""
    if not needs_y and not isinstance(item, tuple | list):
        return item, None, None
    if not needs_y and isinstance(item, tuple | list) and len(item) == 1:
        return item[0], None, None
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        length = f" of length {len(item)}" if isinstance(item, tuple | list) else ""
        raise AdamasError(
            "Without y, an iterable must give batches that are (x, y) or (x, y, weights), but batch "
            f"{number} is a {type(item).__name__}{length}."
        )
    return item[0], item[1], item[2] if len(item) > 2 else None


def check_same_layout(first: Batch, batch: Batch, number: int) -> None:
    """Raise unless two batches have the same structure, types and row shapes."""
    if _describe(batch) != _describe(first):
        raise AdamasError(
            f"Batch {number} has {_describe(batch)}, but the first had {_describe(first)}. "
            "Give every batch the same parts, shapes and types, and pad sequences to one length."
        )


def _describe(batch: Batch) -> str:
    parts = {"x": batch.x, "y": batch.y, "weights": batch.weights}
    return ", ".join(
        f"{name} of {map_arrays(part, lambda array: f'{array.dtype}{list(array.shape[1:])}')}"
        for name, part in parts.items()
        if part is not None
    )
