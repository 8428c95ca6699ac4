"""The ops in which losses and activations are written. They follow NumPy, and are differentiated for you.

A value's first axis is the batch. No op here mixes rows, so a row's result never depends on its batch.
"""

import builtins
import math
from collections.abc import Sequence

from adamas.errors import AdamasError
from adamas.graph import primitives
from adamas.graph.value import ROWS, Operand, Value, as_float, as_value, describe, elementwise, whole_numbers

__all__ = [
    "abs",
    "clip",
    "elu",
    "equal",
    "exp",
    "expm1",
    "log",
    "log1p",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "relu",
    "reshape",
    "sigmoid",
    "softmax",
    "softplus",
    "sqrt",
    "square",
    "stop_gradient",
    "sum",
    "tanh",
    "where",
]

Axes = int | Sequence[int] | None


def abs(x: Value) -> Value:
    """`|x|`, with a gradient of 0 at 0."""
    return elementwise("abs", x)


def square(x: Value) -> Value:
    """`x * x`."""
    return elementwise("multiply", x, x)


def sqrt(x: Value) -> Value:
    """The square root."""
    return elementwise("sqrt", x)


def exp(x: Value) -> Value:
    """`e ** x`."""
    return elementwise("exp", x)


def expm1(x: Value) -> Value:
    """`exp(x) - 1`, accurate near 0."""
    return elementwise("expm1", x)


def log(x: Value) -> Value:
    """The natural logarithm."""
    return elementwise("log", x)


def log1p(x: Value) -> Value:
    """`log(1 + x)`, accurate near 0."""
    return elementwise("log1p", x)


def relu(x: Value) -> Value:
    """`maximum(x, 0)`, with a gradient of 0 at 0."""
    return elementwise("relu", x)


def elu(x: Value) -> Value:
    """`x` where it is positive, and `exp(x) - 1` elsewhere."""
    return elementwise("elu", x)


def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    return elementwise("tanh", x)


def sigmoid(x: Value) -> Value:
    """`1 / (1 + exp(-x))`."""
    return elementwise("sigmoid", x)


def softplus(x: Value) -> Value:
    """`log(1 + exp(x))`, without overflow."""
    return elementwise("softplus", x)


def softmax(x: Value) -> Value:
    """`exp(x) / sum(exp(x))` over the last axis."""
    x = as_float(x)
    if not x.shape or x.shape[-1] < 2:
        raise AdamasError(
            f"A softmax over one output, as in shape {describe(x.shape)}, is always 1. For two classes use "
            'one "sigmoid" output with loss="binary_cross_entropy", or two "softmax" outputs.'
        )
    return Value("softmax", (x,), x.shape, "float32")


def maximum(a: Operand, b: Operand) -> Value:
    """The larger of each pair, or NaN if either is NaN. A tie shares the gradient equally."""
    return elementwise("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    """The smaller of each pair, or NaN if either is NaN. A tie shares the gradient equally."""
    return elementwise("minimum", a, b)


def clip(x: Value, x_min: Operand, x_max: Operand) -> Value:
    """`x` held between the two bounds."""
    return minimum(maximum(x, x_min), x_max)


def equal(a: Operand, b: Operand) -> Value:
    """Whether each pair is equal. The other comparisons are the operators `<`, `<=`, `>` and `>=`."""
    return elementwise("equal", a, b)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    """`a` where the condition holds, and `b` elsewhere."""
    return elementwise("where", condition, a, b)


def stop_gradient(x: Value) -> Value:
    """`x`, treated as a constant when differentiating."""
    return elementwise("stop_gradient", x)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """The same elements in another shape, which starts with -1 for the rows."""
    x = as_value(x)
    lengths = tuple(shape[x.has_rows :]) if isinstance(shape, Sequence) else (0,)
    fits = whole_numbers(lengths) and all(n > 0 for n in lengths) and math.prod(lengths) == x.size
    if not fits or (x.has_rows and tuple(shape[:1]) != (ROWS,)):
        rows = "starts with -1 for the rows and " if x.has_rows else ""
        raise AdamasError(
            f"Cannot reshape {describe(x.shape)} to {shape}: a shape {rows}keeps every element."
        )
    return primitives.reshape(x, (*x.shape[: x.has_rows], *map(int, lengths)))


def sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The sum along `axis`."""
    return _reduce("sum", x, axis, keepdims)


def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The mean along `axis`."""
    total = sum(x, axis, keepdims)
    count = as_value(x).size // total.size
    return total if count == 1 else total * (1 / count)


def max(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The largest element along `axis`. Ties share the gradient equally."""
    return _reduce("max", x, axis, keepdims)


def min(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The smallest element along `axis`. Ties share the gradient equally."""
    return -max(-as_value(x), axis, keepdims)


def _reduce(op: str, x: Value, axis: Axes, keepdims: bool) -> Value:
    x = as_value(x)
    rank = len(x.shape)
    given = range(rank) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    if not whole_numbers(given) or builtins.max([*given, *(-a - 1 for a in given), -1]) >= rank:
        raise AdamasError(f"A value of shape {describe(x.shape)} has no axis {axis}.")
    axes = {int(a) % rank for a in given}
    if x.has_rows and 0 in axes:
        raise AdamasError(
            f"A {op} over axis={axis} of shape {describe(x.shape)} would mix the rows of a batch. "
            "Reduce each row alone, as with axis=-1: Adamas weights and averages the rows itself."
        )
    kept = primitives.reduce(op, x, axes)
    return (
        kept
        if keepdims
        else primitives.reshape(kept, tuple(n for a, n in enumerate(x.shape) if a not in axes))
    )
