"""Counting along an axis that may be masked or of any length, on values and on tensors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.graph import open_lengths, primitives
from adamas.graph.methods import Concrete
from adamas.graph.ops import reductions
from adamas.graph.ops.elementwise import ones_like, where
from adamas.graph.ops.shapes import reshape
from adamas.graph.value import ELEMENTWISE, UNKNOWN, Value, array_constant

_KEEPING_AXES = ELEMENTWISE | {
    *("matmul", "softmax", "dropout", "sum", "max", "cumsum", "cumprod"),
    *("slice", "pad", "concatenate", "take", "scatter", "argsort"),
}
"""The ops whose result has a mask along an axis only if one of their operands has."""


def constant_like(x: object, array: NDArray[Any]) -> Value:
    """Return an array as a tensor if `x` is one, and otherwise as a value."""
    dtype = array.dtype.name
    result: Value = x._like(array, dtype) if isinstance(x, Concrete) else array_constant(array, dtype)
    return result


def is_ragged(x: Value, axis: int) -> bool:
    """Return whether the number of real entries along an axis may be known only when the network runs."""
    return x.shape[axis] is UNKNOWN or may_be_padded(x, axis)


def may_be_padded(x: Value, axis: int) -> bool:
    """Follow an axis back towards the masks, and return False only if it certainly has none."""
    pending, seen = [(x, axis % x.ndim)], set()
    while pending:
        value, axis = pending.pop()
        if not value.is_masked or (id(value), axis) in seen:
            continue
        seen.add((id(value), axis))
        if "mask_axes" in value.attrs:
            if axis in value.attrs["mask_axes"]:
                return True
        elif value.op in _KEEPING_AXES and all(v.ndim == value.ndim for v in value.inputs if v.is_masked):
            pending += [(source, axis) for source in value.inputs]
        elif value.op == "transpose":
            pending.append((value.inputs[0], value.attrs["axes"][axis]))
        elif (
            value.op == "reshape"
            and axis == value.ndim - 1
            and value.shape[-1] == value.inputs[0].shape[-1] > 1
        ):
            pending.append((value.inputs[0], value.inputs[0].ndim - 1))
        else:
            return True
    return False


def _steps(x: Value, axis: int) -> Value:
    """Return ones along an axis of a masked value, with that axis's mask and no other."""
    others = [a for a in range(1, x.ndim) if a != axis]
    return ones_like(reductions.max(where(x > 0, 1, 1), others, keepdims=True))


def real_length(x: Value, axis: int) -> Any:
    """Return the number of real entries along an axis: an int, or a value that broadcasts with `x`."""
    if may_be_padded(x, axis):
        return reductions.sum(_steps(x, axis), axis, keepdims=True)
    return primitives.length(x, axis) if x.shape[axis] is UNKNOWN else x.shape[axis]


def positions_in(x: Value, axis: int) -> Value:
    """Return 0, 1, 2 and so on along an axis of `x`, in a shape of the same rank that broadcasts with it."""
    if may_be_padded(x, axis):
        return reductions.cumsum(_steps(x, axis), axis) - 1
    if isinstance(x, Value):
        numbers = open_lengths.positions_along(x, axis)
    else:
        numbers = constant_like(x, np.arange(x.shape[axis], dtype=np.int32))
    return reshape(numbers, [length if a == axis else 1 for a, length in enumerate(x.shape)])


def with_axes(x: Any, axis: int, count: int) -> Any:
    """Return `x` with this many new axes of length 1 at `axis`."""
    return x.reshape((*x.shape[:axis], *(1,) * count, *x.shape[axis:])) if count else x
