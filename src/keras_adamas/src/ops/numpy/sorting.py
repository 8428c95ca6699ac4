"""The ops that sort and search, and the quantiles."""

import math
from collections.abc import Callable
from typing import Any

from adamas.graph import ops
from adamas.graph.ops.indexing.gathering import take_unchecked
from adamas.graph.value import Value, cast
from keras_adamas.src.dtypes import floating
from keras_adamas.src.errors import ArgumentError
from keras_adamas.src.operands import convert_to_tensor, promote, value_of, wrap
from keras_adamas.src.ops.arguments import checked_axes, checked_axis
from keras_adamas.src.ops.numpy.creation import full, zeros
from keras_adamas.src.ops.numpy.shapes import moveaxis, ravel, reshape, same_type
from keras_adamas.src.tensor import Tensor

_BETWEEN: dict[str, Callable[[Value, Value, Value], Value]] = {
    "linear": lambda low, high, share: ops.where(share > 0, low * (1 - share) + high * share, low),
    "lower": lambda low, high, share: low,
    "higher": lambda low, high, share: high,
    "midpoint": lambda low, high, share: 0.5 * low + 0.5 * high,
    "nearest": lambda low, high, share: ops.where(share > 0.5, high, low),
}
"""For each method, the quantile that lies this share of the way from one element to the next."""


def _lines(op: str, x: Any, axis: Any) -> tuple[Tensor, int]:
    tensor = convert_to_tensor(x)
    if axis is None or not tensor.ndim:
        return ravel(tensor), 0
    return tensor, checked_axis(op, axis, tensor.ndim)


def _sortable(x: Value) -> Value:
    return cast(x, "int32") if x.dtype == "bool" else x


def sort(x: Any, axis: Any = -1) -> Tensor:
    tensor, axis = _lines("sort", x, axis)
    return same_type(tensor, ops.sort(_sortable(tensor.value), axis)) if tensor.size else tensor


def argsort(x: Any, axis: Any = -1) -> Tensor:
    tensor, axis = _lines("argsort", x, axis)
    return wrap(ops.argsort(_sortable(tensor.value), axis)) if tensor.size else zeros(tensor.shape, "int32")


def searchsorted(sorted_sequence: Any, values: Any, side: str = "left") -> Tensor:
    (line, wanted), _ = promote(sorted_sequence, values)
    if line.ndim != 1:
        raise ArgumentError(
            f"searchsorted searches one vector, but got the shape {line.shape}. "
            "For several, use vectorized_map."
        )
    if not line.size or not wanted.size:
        return zeros(wanted.shape, "int32")
    return wrap(ops.searchsorted(_sortable(line), _sortable(wanted), side))


def digitize(x: Any, bins: Any) -> Tensor:
    edges = convert_to_tensor(bins)
    if edges.size < 2:
        return searchsorted(edges, x, "right")
    is_falling = edges.value[-1] < edges.value[0]
    rising = same_type(edges, ops.where(is_falling, edges.value[::-1], edges.value))
    counts = searchsorted(rising, x, "right").value
    return wrap(ops.where(is_falling, edges.size - counts, counts))


def isin(x1: Any, x2: Any, assume_unique: bool = False, invert: bool = False) -> Tensor:
    (wanted, members), _ = promote(x1, ravel(x2))
    if not wanted.size or not members.size:
        return full(wanted.shape, invert, "bool")
    line, flat = ops.sort(_sortable(members)), ops.ravel(_sortable(wanted))
    is_found = ops.reshape(
        ops.equal(take_unchecked(line, ops.searchsorted(line, flat), 0), flat), wanted.shape
    )
    return wrap(~is_found if invert else is_found)


def quantile(x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False) -> Tensor:
    if method not in _BETWEEN:
        raise ArgumentError(f"The method must be one of {', '.join(_BETWEEN)}, but is {method!r}.")
    tensor, shares = convert_to_tensor(x), value_of(q, "float32")
    axes, dtype = checked_axes("quantile", axis, tensor.ndim), floating(tensor.dtype)
    shape = [1 if a in axes else length for a, length in enumerate(tensor.shape) if keepdims or a not in axes]
    if not tensor.size or not shares.size:
        return full((*shares.shape, *shape), math.nan, dtype)
    count = math.prod(tensor.shape[a] for a in axes)
    lines = ops.sort(value_of(reshape(moveaxis(tensor, axes, range(-len(axes), 0)), (-1, count)), "float32"))
    places = ops.reshape(shares, (1, -1)) * (count - 1)
    low, high = (take_unchecked(lines, cast(at(places), "int32"), 1) for at in (ops.floor, ops.ceil))
    found = _BETWEEN[method](low, high, places - ops.floor(places))
    is_defined = ~ops.isnan(lines[:, -1:]) & (places >= 0) & (places <= count - 1)
    return reshape(wrap(ops.where(is_defined, found, math.nan).T, dtype), (*shares.shape, *shape))


def percentile(x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False) -> Tensor:
    return quantile(x, convert_to_tensor(q, "float32") / 100, axis, method, keepdims)
