"""The reductions that are written in other ops: products, counts, medians, norms and weighted means."""

import math
from numbers import Real
from typing import Any

import numpy as np

from adamas.errors import AdamasError
from adamas.graph import views
from adamas.graph.dtypes import accumulated
from adamas.graph.methods import Axes, composed
from adamas.graph.ops import reductions
from adamas.graph.ops.counting import is_ragged, real_length, with_axes
from adamas.graph.ops.elementwise import abs, equal, floor, ones_like, stop_gradient, where
from adamas.graph.ops.indexing.gathering import take_unchecked
from adamas.graph.ops.indexing.sorting import sort
from adamas.graph.ops.rearranging import along, moveaxis
from adamas.graph.ops.shapes import concatenate, reshape, squeeze
from adamas.graph.value import Value, as_operand, as_operands, describe


@composed
def any(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Return whether any element along some axes is not 0. The axes are given as for `sum`.

    Example:
        >>> print(ops.any(ad.tensor([[0, 2], [0, 0]]), axis=1).numpy())
        [ True False]
    """
    return as_operand(x).any(axis, keepdims=keepdims)


@composed
def all(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Return whether no element along some axes is 0. The axes are given as for `sum`.

    Example:
        >>> print(ops.all(ad.tensor([[0, 2], [3, 5]]), axis=1).numpy())
        [False  True]
    """
    return as_operand(x).all(axis, keepdims=keepdims)


@composed
def count_nonzero(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Count the elements along some axes that are not 0, in int64. The axes are given as for `sum`.

    Example:
        >>> print(ops.count_nonzero(ad.tensor([[0, 2], [3, 5]]), axis=1).numpy())
        [1 2]
    """
    return reductions.sum(as_operand(x).astype("bool").astype("int32"), axis, keepdims)


def _within_rows(x: Value, axis: Axes, verb: str) -> list[int]:
    return [views.checked_axis(x, a, verb) for a in sorted(reductions.checked_axes(x, axis))]


def _as_factors(x: Value) -> Value:
    x = as_operand(x)
    return x.astype(accumulated([str(x.dtype)]))


@composed
def prod(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Multiply the elements along some axes, which are given as for `sum`. Zeros get their right gradients.

    Example:
        >>> print(ops.prod(ad.tensor([[1, 2], [3, 5]]), axis=1).numpy())
        [ 2. 15.]
    """
    x = _as_factors(x)
    axes = _within_rows(x, axis, "multiply along")
    for each in axes:
        if not x.shape[each]:
            x = reductions.sum(x, each, keepdims=True) + 1
        if is_ragged(x, each):
            length = _length_as_index(x, each)
            x = where(length > 0, take_unchecked(cumprod(x, each), length - 1, each), 1)
        while (half := x.shape[each] // 2) > 0:
            pairs = along(x, each, slice(half)) * along(x, each, slice(-half, None))
            x = concatenate([pairs, along(x, each, slice(half, -half))], each) if x.shape[each] % 2 else pairs
    return x if keepdims else squeeze(x, axes)


def _length_as_index(x: Value, axis: int) -> Any:
    length = real_length(x, axis)
    return with_axes(length, 0, x.ndim - length.ndim)


@composed
def cumprod(x: Value, axis: int | None = None) -> Value:
    """Return the running products along an axis, as `cumsum` does sums. Zeros get their right gradients.

    Example:
        >>> print(ops.cumprod(ad.tensor([2, 3, 5])).numpy())
        [ 2.  6. 30.]
    """
    x = _as_factors(x)
    if axis is None:
        x, axis = reductions.flattened(x, "multiply along"), 0
    axis = views.checked_axis(x, axis, "multiply along")
    if is_ragged(x, axis):  # It stays whole until its length is known and its padding is 1.
        return Value("cumprod", (x,), x.shape, x.dtype, axis=axis)
    for reach in (2**bit for bit in range((x.shape[axis] - 1).bit_length())):
        later = along(x, axis, slice(reach, None)) * along(x, axis, slice(-reach))
        x = concatenate([along(x, axis, slice(reach)), later], axis)
    return x


@composed
def median(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Return the middle element along some axes, or the mean of the middle two, or NaN if there is one.

    Example:
        >>> print(ops.median(ad.tensor([[1, 9, 2, 4]]), axis=1).numpy())
        [3.]
    """
    x = as_operand(x).astype("float32")
    axes = _within_rows(x, axis, "sort")
    others = [length for a, length in enumerate(x.shape) if a not in axes]
    lines = sort(
        reshape(moveaxis(x, axes, range(-len(axes), 0)), (*others, math.prod(x.shape[a] for a in axes)))
    )
    last = lines.ndim - 1
    if is_ragged(lines, last):
        length = _length_as_index(lines, last)
        places = floor((length - 1) / 2), floor(length / 2), length - 1
        low, high, largest = (where(length > 0, take_unchecked(lines, at, last), 0)[..., 0] for at in places)
    else:
        length = lines.shape[-1]
        low, high, largest = (lines[..., at] for at in ((length - 1) // 2, length // 2, -1))
    middle = where(equal(largest, largest), 0.5 * low + 0.5 * high, math.nan)
    return reshape(middle, [1 if a in axes else n for a, n in enumerate(x.shape)]) if keepdims else middle


@composed
def average(x: Value, axis: Axes = None, weights: Value | None = None, keepdims: bool = False) -> Value:
    """Return the mean along some axes, in which each element counts in proportion to its weight.

    Args:
        x: An array of any shape.
        axis: As for `sum`.
        weights: An array with as many axes as `x`, which broadcasts to it, or a vector along the one axis.
        keepdims: Whether each of those axes stays, with a length of 1.

    Example:
        >>> print(ops.average(ad.tensor([1, 5]), weights=[3, 1]).numpy())
        2.0
    """
    if weights is None:
        return reductions.mean(x, axis, keepdims)
    x, weights = (each.astype("float32") for each in as_operands(x, weights))
    if weights.ndim != x.ndim:
        axes = sorted(reductions.checked_axes(x, axis))
        if len(axes) != 1 or weights.shape != (x.shape[axes[0]],):
            raise AdamasError(
                f"Weights of {describe(weights.shape)} fit neither {describe(x.shape)} nor one axis of it."
            )
        weights = reshape(weights, [length if a in axes else 1 for a, length in enumerate(x.shape)])
    weights = weights * ones_like(x)
    return reductions.sum(x * weights, axis, keepdims) / reductions.sum(weights, axis, keepdims)


@composed
def norm(x: Value, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Value:
    """Return the size of the vectors or matrices along some axes. The gradient at 0 is 0.

    Args:
        x: An array of any shape.
        ord: By default the root of the sum of the squares. For vectors it may be any power that is positive,
            0 to count, or either infinity. For matrices it may be "fro", 1, -1, or either infinity.
        axis: One axis for vectors, two for matrices, or None for all.
        keepdims: Whether each of those axes stays, with a length of 1.

    Example:
        >>> print(ops.norm(ad.tensor([[3, 4]]), axis=1).numpy())
        [5.]
    """
    x = as_operand(x).astype("float32")
    axes = sorted(reductions.checked_axes(x, axis))
    ord = ord.item() if isinstance(ord, np.generic) else ord
    if ord is None or (ord, len(axes)) in (("fro", 2), (2, 1)):
        return _root(reductions.sum(x * x, axis, keepdims), 2)
    if isinstance(ord, Real) and len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        down, across = (a % x.ndim for a in (axes if axis is None else axis))
        sums = reductions.sum(abs(x), down if ord in (1, -1) else across, keepdims=True)
        return (reductions.max if ord > 0 else reductions.min)(sums, axes, keepdims)
    if not isinstance(ord, int | float) or len(axes) != 1 or not (ord >= 0 or ord == -math.inf):
        raise AdamasError(f"There is no norm of order {ord!r} over {len(axes)} axes. See help(ops.norm).")
    if math.isinf(ord):
        return (reductions.max if ord > 0 else reductions.min)(abs(x), axis, keepdims)
    if ord in (0, 1):
        return reductions.sum(abs(x) if ord else ~equal(x, 0), axis, keepdims)
    largest = stop_gradient(reductions.max(abs(x), axis, keepdims=True))
    scale = where((largest > 0) & (largest < math.inf), largest, 1)  # A high power would overflow.
    total = scale * _root(reductions.sum((abs(x) / scale) ** ord, axis, keepdims=True), ord)
    return total if keepdims else squeeze(total, axes)


def _root(total: Value, power: float) -> Value:
    return where(equal(total, 0), 0, where(equal(total, 0), 1, total) ** (1 / power))
