"""The ops that only move elements. Their arguments are checked, and none moves an element between rows."""

import math
from collections.abc import Sequence
from typing import Any

from adamas.arguments import are_whole_numbers
from adamas.errors import AdamasError
from adamas.graph.primitives import as_summand, reshape
from adamas.graph.value import (
    MAX_RANK,
    MAX_SIZE,
    UNKNOWN,
    Shape,
    Value,
    as_float,
    as_number,
    as_value,
    describe,
    in_common_type,
)

SliceBounds = tuple[int | None, int | None, int]
"""The start, stop and step of a Python slice."""

MAX_TABLE_ROWS = 2**24
"""Indices travel as float32, which holds every whole number up to here."""


def checked_axis(x: Value, axis: int, verb: str) -> int:
    """Return `axis` counted from the front. If it is the rows, refuse to `verb` it."""
    rank = len(x.shape)
    if not are_whole_numbers([axis]) or not -rank <= axis < rank:
        raise AdamasError(f"A value of shape {describe(x.shape)} has no axis {axis!r}.")
    if x.has_rows and axis % rank == 0:
        raise AdamasError(f"Cannot {verb} the first axis of {describe(x.shape)}: it is the rows of a batch.")
    return int(axis % rank)


def _resized(x: Value, axis: int, *lengths: int) -> tuple[int, ...]:
    return *x.shape[:axis], *lengths, *x.shape[axis + 1 :]


def extent(lengths: Shape) -> tuple[int, int]:
    """Return a comparable product of lengths: how many are unknown, and the product of the others."""
    return lengths.count(UNKNOWN), math.prod(length for length in lengths if length is not UNKNOWN)


def axis_after_reshape(before: Shape, after: Shape, axis: int) -> int | None:
    """Return where a reshape leaves an axis, or None if it splits the axis or merges it with another."""
    around = extent(before[:axis]), extent(before[axis + 1 :])
    for place in range(len(after)):
        if (extent(after[:place]), extent(after[place + 1 :])) == around:
            return place
    return None


def picked(value: Value) -> range:
    """Return the positions along its axis that a `slice` op takes."""
    return range(value.inputs[0].shape[value.attrs["axis"]])[slice(*value.attrs["part"])]


def sliced(x: Value, axis: int, part: SliceBounds) -> Value:
    """Return the elements that `slice(*part)` takes along one axis."""
    axis = checked_axis(x, axis, "slice")
    start, stop, step = part
    ends = [end for end in (start, stop) if end is not None]
    if not are_whole_numbers([*ends, step]) or not step or UNKNOWN in part:
        raise AdamasError(f"A slice takes whole numbers and a step that is not 0, but got {part}.")
    positions = range(x.shape[axis])[start:stop:step]
    if not positions:
        raise AdamasError(f"The slice {start}:{stop}:{step} of axis {axis} of {describe(x.shape)} is empty.")
    if positions == range(x.shape[axis]) and not x.is_masked:
        return x
    length = len(positions)
    step = max(-MAX_SIZE, min(step, MAX_SIZE))  # A longer one takes the same single place.
    positions = range(x.shape[axis])[start:stop:step]
    if x.shape[axis] is not UNKNOWN and not x.is_masked:
        part = (positions[0], positions.stop if positions.stop >= 0 else None, int(step))
    elif x.shape[axis] is UNKNOWN and length != len(range(2 * int(UNKNOWN))[start:stop:step]):
        length = UNKNOWN
    plain = tuple(None if n is None else int(n) for n in part)
    return Value("slice", (x,), _resized(x, axis, length), x.dtype, axis=axis, part=plain)


def flip(x: Value, axis: int) -> Value:
    return sliced(x, axis, (None, None, -1))


def basic_subscript(x: Value, key: object) -> Value:
    """Return `x[key]` by NumPy's basic indexing."""
    keys: list[Any] = list(key) if isinstance(key, tuple) else [key]
    ends = (end for k in keys if isinstance(k, slice) for end in (k.start, k.stop, k.step))
    if not are_whole_numbers(end for end in ends if end is not None):
        raise AdamasError(f"A slice takes whole numbers, but the index is {key}.")
    unnamed_axes = len(x.shape) - sum(k is not None and k is not ... for k in keys)
    if unnamed_axes < 0 or keys.count(...) > 1:
        raise AdamasError(f"The index {key} does not fit the shape {describe(x.shape)}.")
    at = keys.index(...) if ... in keys else len(keys)
    keys[at : at + 1] = [slice(None)] * unnamed_axes
    if x.has_rows and keys[0] != slice(None):
        raise AdamasError(f"The first axis of {describe(x.shape)} is the rows, so an index starts with `:`.")

    shape, axis = [], 0
    for index in keys:
        if index is None:
            shape.append(1)
            continue
        if not isinstance(index, slice):
            if not -x.shape[axis] <= index < x.shape[axis] and x.shape[axis] is not UNKNOWN:
                raise AdamasError(f"Axis {axis} of {describe(x.shape)} has no place {index}.")
            x = sliced(x, axis, (index, index + 1 or None, 1))
        elif index != slice(None):
            x = sliced(x, axis, (index.start, index.stop, 1 if index.step is None else index.step))
        if isinstance(index, slice):
            shape.append(x.shape[axis])
        axis += 1
    return reshape(x, tuple(shape))


def transpose(x: Value, axes: Sequence[int] | None = None) -> Value:
    """Reorder the axes of `x`.

    Args:
        x: An array of any shape.
        axes: The old axes in their new order. By default they are reversed. A network's rows stay first.

    Example:
        >>> print(ops.transpose(ad.tensor([[1, 2], [3, 5]])).numpy())
        [[1. 3.]
         [2. 5.]]
    """
    x = as_value(x)
    rank = len(x.shape)
    rows = [0] if x.has_rows else []
    requested = [*rows, *range(rank - 1, len(rows) - 1, -1)] if axes is None else axes
    fits = (
        isinstance(requested, Sequence)
        and are_whole_numbers(requested)
        and all(-rank <= a < rank for a in requested)
    )
    order = tuple(int(a) % rank for a in requested) if fits else ()
    if not fits or sorted(order) != list(range(rank)) or list(order[: len(rows)]) != rows:
        raise AdamasError(
            f"Cannot transpose {describe(x.shape)} to axes {axes}: name each once"
            + (
                ", and the rows first. Only a loss function or a step of your own can pair rows."
                if rows
                else "."
            )
        )
    shape = tuple(x.shape[axis] for axis in order)
    moved = [axis for axis in order if x.shape[axis] != 1]
    return (
        reshape(x, shape) if moved == sorted(moved) else Value("transpose", (x,), shape, x.dtype, axes=order)
    )


def concatenate(xs: Sequence[Value], axis: int = 0) -> Value:
    """Join arrays along an existing axis.

    Args:
        xs: Arrays whose shapes differ only along `axis`.
        axis: The axis to join along. In a network it cannot be the rows.

    Example:
        >>> print(ops.concatenate([ad.tensor([-1, 0, 2]), ad.tensor([7])]).numpy())
        [-1.  0.  2.  7.]
    """
    if not isinstance(xs, list | tuple) or not xs:
        raise AdamasError(f"concatenate takes a list of values, but got {xs!r}.")
    parts = in_common_type(*xs)
    axis = checked_axis(parts[0], axis, "concatenate along")
    for part in parts:
        if len(part.shape) != len(parts[0].shape) or _resized(part, axis) != _resized(parts[0], axis):
            raise AdamasError(
                f"The shapes {describe(parts[0].shape)} and {describe(part.shape)} differ on another axis "
                f"than {axis}, so they cannot be concatenated along it."
            )
        checked_axis(part, axis, "concatenate along")  # It may have rows though the first has none.
    if len(parts) > MAX_RANK:  # A kernel takes only so many buffers.
        return concatenate(
            [concatenate(parts[i : i + MAX_RANK], axis) for i in range(0, len(parts), MAX_RANK)], axis
        )
    shape = _resized(parts[0], axis, sum(part.shape[axis] for part in parts))
    return parts[0] if len(parts) == 1 else Value("concatenate", parts, shape, parts[0].dtype, axis=axis)


def padded(x: Value, axis: int, before: int, after: int, step: int = 1) -> Value:
    """Put zeros before and after one axis, and `step - 1` zeros between its neighbours."""
    if not are_whole_numbers([before, after]) or not 0 <= min(before, after) <= max(before, after) < UNKNOWN:
        raise AdamasError(f"Padding must be whole numbers of at least 0, but is {(before, after)}.")
    if (before, after, step) == (0, 0, 1):
        return x
    axis, before, after = checked_axis(x, axis, "pad"), int(before), int(after)
    shape = _resized(x, axis, before + (x.shape[axis] - 1) * step + 1 + after)
    x = as_number(x)
    return Value("pad", (x,), shape, x.dtype, axis=axis, before=before, after=after, step=step)


def pad(x: Value, pad_width: Sequence[Sequence[int]]) -> Value:
    """Put zeros (before, after) each axis of `x`, which `ops.pad` has given a pair for each."""
    x = as_value(x)
    for axis, (before, after) in enumerate(pad_width):
        x = padded(x, axis, before, after)
    return x


def cumsum(x: Value, axis: int) -> Value:
    """Return the running sums along an axis, which must have been checked."""
    x = as_summand(x)
    return Value("cumsum", (x,), x.shape, x.dtype, axis=axis)


def take(x: Value, indices: Value, axis: int) -> Value:
    """Return the entries of `x` at `indices`, which are clamped to the axis. NaN counts as 0.

    Along axis 0, `x` is a table, and `indices` has any shape. Along any other, `indices` has the rank of `x`
    and broadcasts with it, as for NumPy's `take_along_axis`, or else it is (rows, count).
    """
    axis = checked_axis(x, axis, "take along")
    lengths = aligned(indices.shape, x.ndim, axis) if axis else indices.shape
    if not lengths or (axis and len(lengths) != x.ndim):
        raise AdamasError(
            f"Cannot take along axis {axis} of {describe(x.shape)} at indices of {describe(indices.shape)}."
        )
    shape = broadcast_around(axis, lengths[axis], x.shape, lengths) if axis else (*lengths, *x.shape[1:])
    return Value("take", (x, index_operand(indices, x.shape[axis])), shape, x.dtype, axis=axis)


def aligned(shape: Shape, rank: int, axis: int) -> Shape:
    """Return the shape in which the indices of a `take` broadcast with an array of this rank."""
    return shape if len(shape) != 2 else (shape[0], *(shape[1] if a == axis else 1 for a in range(1, rank)))


def broadcast_around(axis: int, length: int, *shapes: Shape) -> Shape:
    """Broadcast shapes of one rank together, except along `axis`, which gets this length."""
    others = [set(lengths) - {1} or {1} for lengths in zip(*shapes, strict=True)]
    if any(len(lengths) > 1 for a, lengths in enumerate(others) if a != axis):
        raise AdamasError(f"The shapes {' and '.join(map(describe, shapes))} do not broadcast together.")
    return tuple(length if a == axis else lengths.pop() for a, lengths in enumerate(others))


def index_operand(indices: Value, length: int) -> Value:
    """Return `indices` in a type that kernels clamp, and that can name every entry of an axis this long."""
    if indices.dtype == "float32" and length > MAX_TABLE_ROWS and length is not UNKNOWN:
        raise AdamasError(
            f"An axis of {length:,} entries is past the limit of {MAX_TABLE_ROWS:,} for indices in float32."
        )
    return indices if indices.dtype in ("float32", "int32", "int64") else as_float(indices)


def scatter_add(indices: Value, rows: Value, length: int, *, touched_only: bool = False) -> Value:
    """Return a table in which each entry is the sum of the `rows` that have its index, added in their order.

    With `touched_only`, the entries that no index names may hold anything.
    """
    shape = (length, *rows.shape[len(indices.shape) :])
    return Value("scatter_add", (indices, rows), shape, "float32", touched_only=touched_only)


def put(table: Value, indices: Value, rows: Value) -> Value:
    """Return `table` with the entries at `indices` replaced. Equal indices must come with equal `rows`."""
    return Value("put", (table, indices, rows), table.shape, "float32")
