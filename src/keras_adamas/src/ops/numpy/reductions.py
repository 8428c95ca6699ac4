"""The ops that combine the elements along some axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adamas.graph import ops
from adamas.graph.value import Value
from keras_adamas.src.dtypes import DType, canonical, floating, is_float
from keras_adamas.src.errors import ArgumentError
from keras_adamas.src.operands import convert_to_tensor, result_type, wrap
from keras_adamas.src.ops.arguments import checked_axes, checked_axis, plain
from keras_adamas.src.ops.numpy.arithmetic import maximum, minimum
from keras_adamas.src.ops.numpy.creation import full, zeros
from keras_adamas.src.ops.numpy.indexing import subscript
from keras_adamas.src.ops.numpy.shapes import diagonal, moveaxis, ravel, reshape
from keras_adamas.src.tensor import Tensor

_EXACT_IN_FLOAT32 = 2**24


def reduced(op: Callable[..., Value], x: Tensor, axis: Any, keepdims: bool, dtype: Any, empty: Any) -> Tensor:
    """Apply one of the graph's reductions. Over no elements it gives `empty`, or an error if that is None."""
    axes = checked_axes(op.__name__, axis, x.ndim)
    if x.size:
        return wrap(op(x.value, axis=axes, keepdims=keepdims), dtype)
    if empty is None and 0 in (x.shape[a] for a in axes):
        raise ArgumentError(f"{op.__name__} has no result over the empty axes {axes} of the shape {x.shape}.")
    shape = [1 if a in axes else length for a, length in enumerate(x.shape) if keepdims or a not in axes]
    return full(shape, 0 if empty is None else empty, dtype)


def _total_type(x: Tensor) -> DType:
    return x.dtype if is_float(x.dtype) else canonical("uint32" if x.dtype.kind == "u" else "int32")


def _as_summand(x: Tensor) -> Tensor:
    """The graph adds booleans up in float32, which is quick, but exact only for so many."""
    return convert_to_tensor(x, "int32") if x.dtype == "bool" and x.size > _EXACT_IN_FLOAT32 else x


def sum(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    tensor = convert_to_tensor(x)
    return reduced(ops.sum, _as_summand(tensor), axis, keepdims, _total_type(tensor), 0)


def prod(x: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    tensor = convert_to_tensor(x, dtype)
    return reduced(ops.prod, tensor, axis, keepdims, dtype or _total_type(tensor), 1)


def _statistic(op: Callable[..., Value]) -> Callable[..., Tensor]:
    def apply(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        tensor = convert_to_tensor(x)
        return reduced(
            op, convert_to_tensor(tensor, "float32"), axis, keepdims, floating(tensor.dtype), np.nan
        )

    return apply


mean = _statistic(ops.mean)
var = _statistic(ops.var)
std = _statistic(ops.std)
median = _statistic(ops.median)


def max(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    largest = reduced(ops.max, tensor, axis, keepdims, tensor.dtype, initial)
    return largest if initial is None else maximum(largest, convert_to_tensor(initial, tensor.dtype))


def min(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    smallest = reduced(ops.min, tensor, axis, keepdims, tensor.dtype, initial)
    return smallest if initial is None else minimum(smallest, convert_to_tensor(initial, tensor.dtype))


def ptp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return max(x, axis, keepdims) - min(x, axis, keepdims)


def any(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return reduced(ops.any, convert_to_tensor(x), axis, keepdims, "bool", False)


def all(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return reduced(ops.all, convert_to_tensor(x), axis, keepdims, "bool", True)


def count_nonzero(x: Any, axis: Any = None) -> Tensor:
    return sum(convert_to_tensor(x, "bool"), axis)


def trace(x: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tensor:
    return sum(diagonal(x, offset, axis1, axis2), -1)


def average(x: Any, axis: Any = None, weights: Any = None) -> Tensor:
    if weights is None:
        return mean(x, axis)
    tensor, factors = convert_to_tensor(x), convert_to_tensor(weights)
    dtype, axes = floating(result_type(tensor, factors)), checked_axes("average", axis, tensor.ndim)
    if factors.shape != tensor.shape:
        if factors.shape != tuple(tensor.shape[a] for a in axes):
            raise ArgumentError(f"Weights of {factors.shape} fit neither {tensor.shape} nor its axes {axes}.")
        factors = reshape(factors, factors.shape + (1,) * (tensor.ndim - factors.ndim))
        factors = moveaxis(factors, range(len(axes)), axes)
    factors = convert_to_tensor(factors, dtype)
    return sum(tensor * factors, axes) / sum(factors, axes)


def _position(op: Callable[..., Value]) -> Callable[..., Tensor]:
    def apply(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        tensor = convert_to_tensor(x)
        if not tensor.size:
            return zeros(max(tensor, axis, keepdims).shape, "int32")
        axis = None if axis is None else checked_axis(op.__name__, axis, tensor.ndim)
        return wrap(op(tensor.value, axis, keepdims))

    return apply


argmax = _position(ops.argmax)
argmin = _position(ops.argmin)


def _running(op: Callable[[Value, int], Value]) -> Callable[..., Tensor]:
    def apply(x: Any, axis: Any = None, dtype: Any = None) -> Tensor:
        tensor = convert_to_tensor(ravel(x) if axis is None else x, dtype)
        axis = checked_axis(op.__name__, 0 if axis is None else axis, tensor.ndim)
        dtype = "int32" if tensor.dtype == "bool" else tensor.dtype
        return wrap(op(_as_summand(tensor).value, axis) if tensor.size else tensor.value, dtype)

    return apply


cumsum = _running(ops.cumsum)
cumprod = _running(ops.cumprod)


def _neighbours(op: str, x: Tensor, axis: Any) -> tuple[Tensor, Tensor]:
    """Return all entries but the first along an axis, and all but the last."""
    leading = [slice(None)] * checked_axis(op, axis, x.ndim)
    return subscript(x, (*leading, slice(1, None))), subscript(x, (*leading, slice(-1)))


def diff(a: Any, n: Any = 1, axis: Any = -1) -> Tensor:
    tensor, order = convert_to_tensor(a), plain("diff", n)
    if order < 0:
        raise ArgumentError(f"The order of diff must be 0 or more, but is {order}.")
    for _ in range(order):
        later, earlier = _neighbours("diff", tensor, axis)
        tensor = later != earlier if tensor.dtype == "bool" else later - earlier
    return tensor


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Tensor:
    heights = convert_to_tensor(y)
    later, earlier = _neighbours(
        "trapezoid", moveaxis(convert_to_tensor(y, floating(heights.dtype)), axis, -1), -1
    )
    if x is not None:
        places = convert_to_tensor(x)
        dx = diff(places if places.ndim == 1 else moveaxis(places, axis, -1))
    return 0.5 * sum((later + earlier) * dx, -1)
