"""The ops that combine the elements along some axes."""

import math
from collections.abc import Sequence
from typing import Any

from adamas.arguments import are_whole_numbers
from adamas.errors import AdamasError
from adamas.graph import primitives, views
from adamas.graph.dtypes import accumulated
from adamas.graph.methods import Axes, Concrete, composed, for_tensors_too
from adamas.graph.ops.elementwise import abs, exp, log, maximum, stop_gradient, where
from adamas.graph.ops.integers import as_real, in_reverse_order
from adamas.graph.ops.shapes import reshape, squeeze, transpose
from adamas.graph.value import ROWS, UNKNOWN, Value, as_float, as_operand, as_value, describe


@for_tensors_too
def sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Add up the elements of `x` along some axes. Integers add up in int64.

    Args:
        x: An array of any shape.
        axis: An axis or several, or None for all. In a network, only a loss may include the rows.
        keepdims: Whether each of those axes stays, with a length of 1.

    Example:
        >>> print(ops.sum(ad.tensor([[1, 2], [3, 5]]), axis=1).numpy())
        [3. 8.]
    """
    return _reduce("sum", x, axis, keepdims)


@for_tensors_too
def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Average the elements of `x` along some axes.

    Args:
        x: An array of any shape.
        axis: An axis or several, or None for all. In a network, only a loss may include the rows.
        keepdims: Whether each of those axes stays, with a length of 1.

    Example:
        >>> print(ops.mean(ad.tensor([[1, 2], [3, 5]]), axis=1).numpy().round(3))
        [1.5 4. ]
    """
    x = as_float(x)
    total = sum(x, axis, keepdims)
    lengths = {a: x.shape[a] for a in sorted(checked_axes(x, axis))}
    if x.is_masked and ROWS in lengths.values():
        return total / maximum(sum(where(x > 0, 1, 1), axis, keepdims), 1)
    if x.is_masked:
        return Value("mean", (total, x), total.shape, "float32", axes=tuple(lengths))
    for open_axis in (a for a, length in lengths.items() if length in (UNKNOWN, ROWS)):
        total = total / primitives.length(x, open_axis)
    count = math.prod(length for length in lengths.values() if length not in (UNKNOWN, ROWS))
    return total if count == 1 else total * (1 / count)


@for_tensors_too
def max(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Return the largest element of `x` along some axes. Ties share the gradient equally.

    Args:
        x: An array of any shape.
        axis: An axis or several, or None for all. In a network, only a loss may include the rows.
        keepdims: Whether each of those axes stays, with a length of 1.

    Example:
        >>> print(ops.max(ad.tensor([[1, 2], [3, 5]]), axis=1).numpy())
        [2. 5.]
    """
    return _reduce("max", x, axis, keepdims)


@for_tensors_too
def min(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Return the smallest element of `x` along some axes. Ties share the gradient equally.

    Args:
        x: An array of any shape.
        axis: An axis or several, or None for all. In a network, only a loss may include the rows.
        keepdims: Whether each of those axes stays, with a length of 1.

    Example:
        >>> print(ops.min(ad.tensor([[1, 2], [3, 5]]), axis=1).numpy())
        [1. 3.]
    """
    return in_reverse_order(max(in_reverse_order(as_value(x)), axis, keepdims))


@for_tensors_too
def softmax(x: Value, axis: int = -1) -> Value:
    """Return `exp(x) / sum(exp(x))` along one axis, in the shape of `x`.

    Args:
        x: The logits.
        axis: The axis along which the results add up to 1. In a network it cannot be the rows.

    Example:
        >>> print(ops.softmax(ad.tensor([[0, 0], [0, 1]])).numpy().round(3))
        [[0.5   0.5  ]
         [0.269 0.731]]
    """
    x = as_float(x)
    last = len(x.shape) - 1
    if axis != -1 and (axis := views.checked_axis(x, axis, "take a softmax over")) != last:
        swapped = list(range(last + 1))
        swapped[axis], swapped[last] = last, axis
        return transpose(softmax(transpose(x, swapped)), swapped)
    if x.shape[-1:] == (1,) and not x.has_rows:
        return exp(x - x)
    if not x.shape or x.shape[-1] < 2:
        raise AdamasError(
            f"A softmax over one output, as in shape {describe(x.shape)}, is always 1. For two classes use "
            'one "sigmoid" output with loss="binary_cross_entropy", or two "softmax" outputs.'
        )
    return Value("softmax", (x,), x.shape, "float32")


@composed
def log_softmax(x: Value, axis: int = -1) -> Value:
    """Return `log(softmax(x))`, which stays finite where the softmax would round to 0.

    Args:
        x: The logits.
        axis: The axis of the classes. In a network it cannot be the rows.

    Example:
        >>> print(ops.log_softmax(ad.tensor([0, -200])).numpy())
        [   0. -200.]
    """
    x = as_real(as_operand(x))
    axis = views.checked_axis(x, axis, "take a softmax over")
    shifted = x - stop_gradient(max(x, axis, keepdims=True))
    return shifted - log(sum(exp(shifted), axis, keepdims=True))


@composed
def logsumexp(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Return `log(sum(exp(x)))` along some axes, without overflow.

    Args:
        x: An array of any shape.
        axis: An axis or several, or None for all. In a network, only a loss may include the rows.
        keepdims: Whether each of those axes stays, with a length of 1.

    Example:
        >>> print(ops.logsumexp(ad.tensor([[0, 0], [100, 100]]), axis=1).numpy().round(3))
        [  0.693 100.693]
    """
    x = as_real(as_operand(x))
    largest = stop_gradient(max(x, axis, keepdims=True))
    shift = where(abs(largest) < math.inf, largest, 0)  # An infinity less itself would be NaN.
    total = log(sum(exp(x - shift), axis, keepdims=True)) + shift
    return total if keepdims else squeeze(total, axis)


@composed
def var(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Return the variance of `x` along some axes, which are given as for `sum`.

    Example:
        >>> print(ops.var(ad.tensor([[1, 2], [3, 7]]), axis=1).numpy())
        [0.25 4.  ]
    """
    return as_operand(x).var(axis, keepdims=keepdims)


@composed
def std(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Return the standard deviation of `x` along some axes, which are given as for `sum`.

    Example:
        >>> print(ops.std(ad.tensor([[1, 2], [3, 7]]), axis=1).numpy())
        [0.5 2. ]
    """
    return as_operand(x).std(axis, keepdims=keepdims)


@composed
def cumsum(x: Value, axis: int | None = None) -> Value:
    """Return the running sums of `x` along an axis.

    Args:
        x: An array of any shape.
        axis: The axis to add along, or None for the flattened array. In a network it cannot be the rows.

    Example:
        >>> print(ops.cumsum(ad.tensor([[1, 2], [3, 5]]), axis=1).numpy())
        [[1. 3.]
         [3. 8.]]
    """
    x = as_operand(x)
    if axis is None:
        x, axis = flattened(x, "add along"), 0
    axis = views.checked_axis(x, axis, "add along")
    if not isinstance(x, Concrete):
        return views.cumsum(x, axis)
    sums = x.astype(accumulated([str(x.dtype)]))
    _accumulate(transpose(sums, [axis, *(other for other in range(x.ndim) if other != axis)]))
    return sums


def _accumulate(x: Any) -> None:
    """Turn a tensor into its running sums along the first axis, in place, by adding up pairs."""
    if len(x) > 1:
        x[1::2] += x[:-1:2]
        _accumulate(x[1::2])
        x[2::2] += x[1:-1:2]


def flattened(x: Value, verb: str) -> Value:
    """Return `x` as a vector, for an op that was given no axis. If it has rows, refuse to `verb` it."""
    if x.has_rows:
        raise AdamasError(
            f"To {verb} all of {describe(x.shape)} would mix the rows of a batch. Give an axis, such as -1."
        )
    return reshape(x, (x.size,))


def checked_axes(x: Value, axis: Axes) -> set[int]:
    """Return the axes that a reduction was given, counted from the front."""
    rank = len(x.shape)
    if axis is None:
        requested: Sequence[int] = range(rank)
    else:
        requested = axis if isinstance(axis, Sequence) else [axis]
    if not are_whole_numbers(requested) or not all(-rank <= a < rank for a in requested):
        raise AdamasError(f"A value of shape {describe(x.shape)} has no axis {axis}.")
    return {int(a) % rank for a in requested}


def _reduce(op: str, x: Value, axis: Axes, keepdims: bool) -> Value:
    x = as_value(x)
    axes = checked_axes(x, axis)
    rows = axes & {0} if x.has_rows else set()  # Each row is reduced on its own first.
    reduced = primitives.reduce(op, primitives.reduce(op, x, axes - rows), rows)
    if keepdims:
        return reduced
    return primitives.reshape(reduced, tuple(n for a, n in enumerate(x.shape) if a not in axes))
