"""Ops that take a length from another value, for networks whose lengths are open (`UNKNOWN`).

A shape cannot say which unknown length it has. So these ops name one by a *ruler*: any vector of that length,
usually `positions_along(x, axis)`. Its elements are never read, and ordinary ops do its arithmetic: a slice
shortens it, and a concatenation adds two lengths. Given known lengths, each function returns ordinary ops, so
no compiler or device ever sees the ops of this file.
"""

import math
from collections.abc import Sequence

from adamas.errors import AdamasError
from adamas.graph import primitives, views
from adamas.graph.interpreter import interpret
from adamas.graph.rows import mixes_rows
from adamas.graph.value import MAX_SIZE, ROWS, UNKNOWN, Shape, Value, broadcast_shape, describe, parameter
from adamas.graph.walk import topological

Length = int | Value
"""A number, `ROWS`, or a ruler."""


def positions_along(x: Value, axis: int) -> Value:
    """Return the int32 vector 0, 1, ... that is as long as an axis of `x`. It counts padding too."""
    axis = views.checked_axis(x, axis, "count along")
    if x.shape[axis] is not UNKNOWN:
        return primitives.positions(x.shape[axis])
    return Value("positions_along", (x,), (UNKNOWN,), "int32", axis=axis)


def positions_up_to(count: Value) -> Value:
    """Return the int32 vector 0, 1, ..., `count - 1`. `count` is computed from lengths and constants."""
    sources = topological([count], lambda value: value.op == "length")
    if count.shape or any(v.op == "parameter" or "stream" in v.attrs or mixes_rows(v) for v in sources):
        raise AdamasError("A length must be one number, computed from other lengths and from constants.")
    if any(value.op == "length" for value in sources):
        return Value("positions_up_to", (count,), (UNKNOWN,), "int32")
    (number,) = interpret([count], {})
    if not 1 <= number <= MAX_SIZE:
        raise AdamasError(f"A length must be from 1 to {MAX_SIZE:,}, but is {number:g}.")
    return primitives.positions(int(number))


def crop_to(x: Value, ruler: Value, axis: int) -> Value:
    """Return the first entries of `x` along an axis, as many as `ruler` has. Too few are an error."""
    axis, (length,) = views.checked_axis(x, axis, "crop"), _shape_of([ruler])
    if UNKNOWN in (length, x.shape[axis]):
        shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
        return Value("crop_to", (x, ruler), shape, x.dtype, axis=axis)
    if length > x.shape[axis]:
        raise AdamasError(
            f"The sequence has {length:,} steps, but the table of positions has only {x.shape[axis]:,}. "
            "Pass a shorter sequence."
        )
    return views.sliced(x, axis, (0, length, 1))


def reshape_to(x: Value, lengths: Sequence[Length]) -> Value:
    """Reshape `x`. If it has rows, `lengths` starts with `ROWS`."""
    shape = _shape_of(lengths)
    is_open = UNKNOWN in shape or UNKNOWN in x.shape
    size = math.prod(shape[1:] if x.has_rows else shape)
    if (shape[:1] == (ROWS,)) != x.has_rows or (size != x.row_size and not is_open):
        raise AdamasError(f"Cannot reshape {describe(x.shape)} to {describe(shape)}.")
    return _with_rulers("reshape_to", x, lengths) if is_open else primitives.reshape(x, shape)


def broadcast_to(x: Value, lengths: Sequence[Length]) -> Value:
    """Repeat `x` to fill a shape, by NumPy's rules. `lengths` may start with `ROWS`."""
    shape = _shape_of(lengths)
    if broadcast_shape([x, parameter("result", shape)]) != shape:
        raise AdamasError(f"Cannot broadcast {describe(x.shape)} to {describe(shape)}.")
    return _with_rulers("broadcast_to", x, lengths) if UNKNOWN in shape else primitives.broadcast(x, shape)


def lengths_from(shape: Shape, rulers: Sequence[Value]) -> list[Length]:
    """Return `shape` with the rulers, in their order, in place of its unknown lengths."""
    if shape.count(UNKNOWN) != len(rulers):
        raise AdamasError(f"The shape {describe(shape)} needs one input for each of its unknown lengths.")
    remaining = iter(rulers)
    return [next(remaining) if length is UNKNOWN else length for length in shape]


def _with_rulers(op: str, x: Value, lengths: Sequence[Length]) -> Value:
    rulers = [length for length in lengths if isinstance(length, Value) and length.shape[0] is UNKNOWN]
    return Value(op, (x, *rulers), _shape_of(lengths), x.dtype)


def _shape_of(lengths: Sequence[Length]) -> Shape:
    for axis, length in enumerate(lengths):
        if isinstance(length, Value):
            if length.ndim != 1 or length.has_rows:
                raise AdamasError(f"A length is taken from a vector, not from {describe(length.shape)}.")
        elif length is UNKNOWN or (length < 1 and (axis, length) != (0, ROWS)):
            raise AdamasError(f"A length must be at least 1, or be taken from a vector, but is {length!r}.")
    return tuple(length.shape[0] if isinstance(length, Value) else length for length in lengths)
