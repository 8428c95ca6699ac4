"""The ops that make or use indices, which are whole numbers in float32."""

import math

import numpy as np

from adamas.arguments import whole_number
from adamas.errors import AdamasError
from adamas.graph import primitives, views
from adamas.graph.methods import composed
from adamas.graph.ops import reductions
from adamas.graph.ops.elementwise import equal, where
from adamas.graph.ops.shapes import expand_dims, reshape, squeeze
from adamas.graph.value import Value, as_operand


@composed
def argmax(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """Return the index of the largest element along an axis.

    Example:
        >>> print(ops.argmax(ad.tensor([[1, 2], [5, 5]]), axis=1).numpy())
        [1. 0.]
    """
    x = as_operand(x)
    if axis is None:
        return reshape(argmax(reshape(x, (-1,)), 0), (1,) * (x.ndim * keepdims))
    axis = views.checked_axis(x, axis, "find an index along")
    is_largest = equal(x, reductions.max(x, axis, keepdims=True)) | ~equal(x, x)
    return reductions.min(where(is_largest, _positions(x, axis, x.shape[axis]), math.inf), axis, keepdims)


@composed
def one_hot(x: Value, num_classes: int, axis: int = -1) -> Value:
    """Return a 1 at each index, and zeros at the other classes.

    Example:
        >>> print(ops.one_hot(ad.tensor([2]), 3).numpy())
        [[0. 0. 1.]]
    """
    x = expand_dims(as_operand(x), axis)
    return where(equal(x, _positions(x, axis % x.ndim, whole_number("num_classes", num_classes))), 1, 0)


@composed
def take_along_axis(x: Value, indices: Value, axis: int = -1) -> Value:
    """Pick elements along an axis.

    Example:
        >>> print(ops.take_along_axis(ad.tensor([[1, 2], [3, 5]]), ad.tensor([[1], [0]])).numpy().tolist())
        [[2.0], [3.0]]
    """
    x, indices = as_operand(x), as_operand(indices)
    axis = views.checked_axis(x, axis, "take along")
    if indices.ndim != x.ndim:
        raise AdamasError("take_along_axis needs indices with as many axes as the array has.")
    chosen = expand_dims(where(indices < 0, indices + x.shape[axis], indices), axis + 1)
    is_taken = equal(chosen, _positions(chosen, axis + 1, x.shape[axis]))
    return squeeze(reductions.sum(where(is_taken, expand_dims(x, axis), 0), axis + 1, True), axis + 1)


def _positions(x: Value, axis: int, length: int) -> Value:
    numbers = primitives.positions(length) if isinstance(x, Value) else np.arange(length)
    return numbers.reshape(length, *[1] * (x.ndim - axis - 1))
