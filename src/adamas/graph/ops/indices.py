"""The ops that make or use indices, which are whole numbers in float32.

A bad index is an error under `jit`, and on tensors and arrays. A network cannot raise one while it runs, so
there it gives NaN. Along a masked axis, indices count only the real steps.
"""

import math
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from adamas.arguments import whole_number
from adamas.errors import AdamasError
from adamas.graph import primitives, views
from adamas.graph.methods import Concrete, composed
from adamas.graph.ops import reductions
from adamas.graph.ops.elementwise import equal, floor, ones_like, where
from adamas.graph.ops.shapes import expand_dims, reshape
from adamas.graph.value import CAPTURE, UNKNOWN, Operand, Value, as_float, as_operand, as_operands, describe
from adamas.graph.views import MAX_TABLE_ROWS

_MAX_COMPARISONS = 32
"""Along an axis up to this long, comparing an index with every position is quicker than a lookup."""


@composed
def argmax(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """Return the index of the largest element along an axis, or of the first one if several tie.

    NaN counts as the largest, as in NumPy. In a network it gives NaN, so that it never passes for a class.

    Args:
        x: An array of any shape.
        axis: The axis to search, or None for the flattened array. In a network it cannot be the rows.
        keepdims: Whether that axis stays, with a length of 1.

    Example:
        >>> print(ops.argmax(ad.tensor([[1, 2], [5, 5]]), axis=1).numpy())
        [1. 0.]
    """
    x = as_operand(x)
    if axis is None:
        return reshape(argmax(reductions.flattened(x, "search"), 0), (1,) * x.ndim if keepdims else ())
    axis = views.checked_axis(x, axis, "search")
    is_largest = equal(x, reductions.max(x, axis, keepdims=True))
    if not x.has_rows:
        is_largest = is_largest | ~equal(x, x)
    first = reductions.min(where(is_largest, _positions_in(x, axis), math.inf), axis, keepdims)
    return where(first < math.inf, first, math.nan) if x.has_rows else first


@composed
def argmin(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """Return the index of the smallest element along an axis. See `argmax`.

    Example:
        >>> print(ops.argmin(ad.tensor([[2, 1], [5, 5]]), axis=1).numpy())
        [1. 0.]
    """
    return argmax(-as_operand(x), axis, keepdims)


@composed
def one_hot(x: Value, num_classes: int, axis: int = -1) -> Value:
    """Return, for each index in `x`, a 1 at its class and zeros at the others.

    Args:
        x: Whole numbers from 0 to `num_classes - 1`, or -1 for no class, which gives only zeros.
        num_classes: The length of the new axis.
        axis: The place of the new axis in the result. In a network it comes after the rows.

    Example:
        >>> print(ops.one_hot(ad.tensor([2, 0, -1]), 3).numpy())
        [[0. 0. 1.]
         [1. 0. 0.]
         [0. 0. 0.]]
    """
    count = whole_number("num_classes", num_classes)
    indices = expand_dims(as_operand(x), axis)
    result = where(equal(indices, _positions(indices, axis % indices.ndim, count)), 1, 0)
    message = (
        f"one_hot got an index that is not a whole number from 0 to {count - 1}, or -1 for no class. "
        "Is num_classes one more than the largest index?"
    )
    return _if_valid(result, _is_whole_within(indices, -1, count), message)


@composed
def take_along_axis(x: Value, indices: Value, axis: int | None = -1) -> Value:
    """Return the elements of `x` that `indices` pick along one axis.

    Args:
        x: An array of any shape.
        indices: Whole numbers, of which negative ones count from the end. They have as many axes as `x`, and
            broadcast with it along the others.
        axis: The axis to pick along, or None for the flattened array. In a network it cannot be the rows.

    Example:
        >>> q = ad.tensor([[1, 2], [3, 5]])
        >>> print(ops.take_along_axis(q, [[1], [0]], axis=1).numpy())
        [[2.]
         [3.]]
    """
    x, indices = as_operands(x, indices)
    if axis is None:
        x, axis = reductions.flattened(x, "take along"), 0
    axis = views.checked_axis(x, axis, "take along")
    pairs = [pair for a, pair in enumerate(zip(x.shape, indices.shape, strict=False)) if a != axis]
    if indices.ndim != x.ndim or any(a != b and 1 not in (a, b) for a, b in pairs):
        raise AdamasError(
            f"Cannot take along axis {axis} of {describe(x.shape)} at indices of {describe(indices.shape)}. "
            "They need as many axes, and the others must broadcast. For one a row, use indices[:, None]."
        )
    length: Any = x.shape[axis]
    if _is_ragged(x, axis):
        length = reductions.sum(ones_like(x), axis, keepdims=True)
    message = (
        f"take_along_axis got an index that is not a whole number from {-x.shape[axis]} to "
        f"{x.shape[axis] - 1}, for axis {axis} of {describe(x.shape)}."
    )
    is_valid = _is_whole_within(indices, -length, length)
    from_start = where(is_valid, where(indices < 0, indices + length, indices), 0)
    return _if_valid(_take(x, from_start, axis), is_valid, message)


def _take(x: Any, indices: Value, axis: int) -> Value:
    """Take along an axis, at indices that lie within it."""
    if isinstance(x, Concrete):
        return x._like(np.take_along_axis(np.asarray(x, np.float32), np.asarray(indices, np.int64), axis))  # type: ignore[no-any-return]
    # The axes after the last along which the indices vary are the columns of a table.
    leading = 1 + max(a for a, length in enumerate(indices.shape) if length != 1 or a == axis)
    entries = math.prod(x.shape[:leading])
    is_quicker = indices.shape[axis] > 1 and x.shape[axis] > _MAX_COMPARISONS
    if is_quicker and CAPTURE.get() and not x.has_rows and not indices.has_rows and entries <= MAX_TABLE_ROWS:
        places = (indices if a == axis else _positions(x, a, x.shape[a]) for a in range(leading))
        flat = reduce(add, (place * math.prod(x.shape[a + 1 : leading]) for a, place in enumerate(places)))
        table = reshape(as_float(x), (entries, -1))
        taken = Value("take", (table, reshape(flat, (-1,))), (flat.size, table.shape[1]), "float32", axis=0)
        return reshape(taken, (*flat.shape[:leading], *x.shape[leading:]))
    choices = expand_dims(x, axis)
    is_taken = equal(expand_dims(indices, axis + 1), _positions_in(choices, axis + 1))
    return reductions.sum(where(is_taken, choices, 0), axis + 1)


def _is_ragged(x: Value, axis: int) -> bool:
    """Return whether the number of real entries along an axis may be known only when the network runs."""
    return x.shape[axis] is UNKNOWN or x.is_masked


def _positions_in(x: Value, axis: int) -> Value:
    """Return 0, 1, 2 and so on along an axis of `x`, in a shape that broadcasts with it."""
    if _is_ragged(x, axis):
        return reductions.cumsum(ones_like(x), axis) - 1
    return _positions(x, axis, x.shape[axis])


def _positions(x: Value, axis: int, count: int) -> Value:
    if count > MAX_TABLE_ROWS:
        raise AdamasError(
            f"An axis of {count:,} entries is past the limit of {MAX_TABLE_ROWS:,}, up to which float32 "
            "holds every index. Reshape it to two axes."
        )
    numbers = primitives.positions(count) if isinstance(x, Value) else x._like(np.arange(count))
    return reshape(numbers, (count, *[1] * (x.ndim - axis - 1)))


def _is_whole_within(indices: Value, start: Operand, stop: Operand) -> Value:
    return (indices >= start) & (indices < stop) & equal(indices, floor(indices))


def _if_valid(result: Value, is_valid: Value, message: str) -> Value:
    """Return `result`, after seeing to it that a bad index raises this message, or else gives NaN."""
    recorder = CAPTURE.get()
    if isinstance(is_valid, Concrete):
        if not is_valid.all():
            raise AdamasError(message)
    elif recorder and not result.has_rows:
        recorder.require(is_valid, message)
    else:
        return where(is_valid, result, math.nan)
    return result
