"""The ops in which layers and losses are written. They follow NumPy, and are differentiated for you.

A value's first axis is the batch. No op here mixes rows, so a row's result never depends on its batch.
Given tensors, an op runs at once. There, and under `jit`, no axis is special.
"""

import builtins
import math
from collections.abc import Callable, Mapping, Sequence

from adamas.arguments import whole_numbers
from adamas.errors import AdamasError
from adamas.graph import primitives, views
from adamas.graph.methods import Axes, for_tensors_too
from adamas.graph.value import (
    ROWS,
    UNKNOWN,
    Operand,
    Value,
    as_float,
    as_value,
    describe,
    elementwise,
)

__all__ = [
    "abs",
    "clip",
    "concatenate",
    "elu",
    "equal",
    "erf",
    "exp",
    "expm1",
    "floor",
    "gelu",
    "leaky_relu",
    "log",
    "log1p",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "pad",
    "relu",
    "reshape",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "sqrt",
    "square",
    "stop_gradient",
    "sum",
    "tanh",
    "transpose",
    "where",
]

concatenate = for_tensors_too(views.concatenate)
pad = for_tensors_too(views.pad)
transpose = for_tensors_too(views.transpose)


@for_tensors_too
def abs(x: Value) -> Value:
    """`|x|`, with a gradient of 0 at 0."""
    return elementwise("abs", x)


@for_tensors_too
def square(x: Value) -> Value:
    """`x * x`."""
    return elementwise("multiply", x, x)


@for_tensors_too
def sqrt(x: Value) -> Value:
    """The square root."""
    return elementwise("sqrt", x)


@for_tensors_too
def exp(x: Value) -> Value:
    """`e ** x`."""
    return elementwise("exp", x)


@for_tensors_too
def expm1(x: Value) -> Value:
    """`exp(x) - 1`, accurate near 0."""
    return elementwise("expm1", x)


@for_tensors_too
def log(x: Value) -> Value:
    """The natural logarithm."""
    return elementwise("log", x)


@for_tensors_too
def log1p(x: Value) -> Value:
    """`log(1 + x)`, accurate near 0."""
    return elementwise("log1p", x)


@for_tensors_too
def erf(x: Value) -> Value:
    """The error function."""
    return elementwise("erf", x)


@for_tensors_too
def floor(x: Value) -> Value:
    """The whole number at or below `x`, with a gradient of 0."""
    return elementwise("floor", x)


@for_tensors_too
def relu(x: Value) -> Value:
    """`maximum(x, 0)`, with a gradient of 0 at 0."""
    return elementwise("relu", x)


@for_tensors_too
def elu(x: Value) -> Value:
    """`x` where it is positive, and `exp(x) - 1` elsewhere."""
    return elementwise("elu", x)


@for_tensors_too
def leaky_relu(x: Value, negative_slope: float = 0.2) -> Value:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    x = as_value(x)
    return where(x > 0, x, negative_slope * x)


@for_tensors_too
def gelu(x: Value, approximate: bool = False) -> Value:
    """`x` times the normal distribution's cumulative function at `x`, or its usual approximation by tanh."""
    x = as_value(x)
    if approximate:
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


@for_tensors_too
def silu(x: Value) -> Value:
    """`x * sigmoid(x)`."""
    return sigmoid(x) * x


@for_tensors_too
def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    return elementwise("tanh", x)


@for_tensors_too
def sigmoid(x: Value) -> Value:
    """`1 / (1 + exp(-x))`."""
    return elementwise("sigmoid", x)


@for_tensors_too
def softplus(x: Value) -> Value:
    """`log(1 + exp(x))`, without overflow."""
    return elementwise("softplus", x)


@for_tensors_too
def softmax(x: Value, axis: int = -1) -> Value:
    """`exp(x) / sum(exp(x))` along `axis`."""
    x = as_float(x)
    last = len(x.shape) - 1
    if axis != -1 and (own := views.own_axis(x, axis, "take a softmax over")) != last:
        swapped = [{own: last, last: own}.get(a, a) for a in range(last + 1)]
        return transpose(softmax(transpose(x, swapped)), swapped)
    if x.shape[-1:] == (1,) and not x.has_rows:
        return exp(x - x)
    if not x.shape or x.shape[-1] < 2:
        raise AdamasError(
            f"A softmax over one output, as in shape {describe(x.shape)}, is always 1. For two classes use "
            'one "sigmoid" output with loss="binary_cross_entropy", or two "softmax" outputs.'
        )
    return Value("softmax", (x,), x.shape, "float32")


@for_tensors_too
def maximum(x1: Operand, x2: Operand) -> Value:
    """The larger of each pair, or NaN if either is NaN. A tie shares the gradient equally."""
    return elementwise("maximum", x1, x2)


@for_tensors_too
def minimum(x1: Operand, x2: Operand) -> Value:
    """The smaller of each pair, or NaN if either is NaN. A tie shares the gradient equally."""
    return elementwise("minimum", x1, x2)


@for_tensors_too
def clip(x: Value, x_min: Operand, x_max: Operand) -> Value:
    """`x` held between the two bounds."""
    return minimum(maximum(x, x_min), x_max)


@for_tensors_too
def equal(x1: Operand, x2: Operand) -> Value:
    """Whether each pair is equal. The other comparisons are the operators `<`, `<=`, `>` and `>=`."""
    return elementwise("equal", x1, x2)


@for_tensors_too
def where(condition: Value, x1: Operand, x2: Operand) -> Value:
    """`x1` where the condition holds, and `x2` elsewhere."""
    return elementwise("where", condition, x1, x2)


@for_tensors_too
def stop_gradient(x: Value) -> Value:
    """`x`, treated as a constant when differentiating."""
    return elementwise("stop_gradient", x)


@for_tensors_too
def reshape(x: Value, shape: Sequence[int]) -> Value:
    """The same elements in another shape, which starts with -1 for the rows. One more length may be -1."""
    x = as_value(x)
    if whole_numbers([shape]) and not x.has_rows:
        shape = [shape]  # type: ignore[list-item]
    lengths = list(shape[x.has_rows :]) if isinstance(shape, Sequence) else [0]
    fits = whole_numbers(lengths) and all(n > 0 or n == -1 for n in lengths) and lengths.count(-1) <= 1
    if fits and -1 in lengths:
        lengths[lengths.index(-1)] = x.size // -math.prod(lengths)
    fits = fits and math.prod(lengths) == x.size
    if fits and lengths.count(UNKNOWN) > 1:
        # Several unknown lengths must be those of `x`, in their order.
        known, wanted = ([n for n in each if n is not UNKNOWN] for each in (x.shape[1:], lengths))
        fits = lengths.count(UNKNOWN) == x.shape.count(UNKNOWN) and math.prod(known) == math.prod(wanted)
    if not fits or (x.has_rows and tuple(shape[:1]) != (ROWS,)):
        rows = "starts with -1 for the rows and " if x.has_rows else ""
        raise AdamasError(
            f"Cannot reshape {describe(x.shape)} to {shape}: a shape {rows}keeps every element."
        )
    return primitives.reshape(x, (*x.shape[: x.has_rows], *(n if n is UNKNOWN else int(n) for n in lengths)))


@for_tensors_too
def sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The sum along `axis`."""
    return _reduce("sum", x, axis, keepdims)


@for_tensors_too
def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The mean along `axis`."""
    x, total = as_value(x), sum(x, axis, keepdims)
    lengths = {a: x.shape[a] for a in sorted(_axes("mean", x, axis))}
    if x.is_masked:
        return Value("mean", (total, x), total.shape, "float32", axes=tuple(lengths))
    for open_axis in (a for a, length in lengths.items() if length is UNKNOWN):
        total = total / primitives.length(x, open_axis)
    count = math.prod(length for length in lengths.values() if length is not UNKNOWN)
    return total if count == 1 else total * (1 / count)


@for_tensors_too
def max(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The largest element along `axis`. Ties share the gradient equally."""
    return _reduce("max", x, axis, keepdims)


@for_tensors_too
def min(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The smallest element along `axis`. Ties share the gradient equally."""
    return -max(-as_value(x), axis, keepdims)


ACTIVATIONS: Mapping[str, Callable[[Value], Value]] = {
    "linear": lambda x: x,
    "relu": relu,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "elu": elu,
    "gelu": gelu,
    "silu": silu,
    "swish": silu,
    "leaky_relu": leaky_relu,
    "softplus": softplus,
}
"""The elementwise ones, by Keras's names."""


def _axes(op: str, x: Value, axis: Axes) -> set[int]:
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
    return axes


def _reduce(op: str, x: Value, axis: Axes, keepdims: bool) -> Value:
    x = as_value(x)
    axes = _axes(op, x, axis)
    kept = primitives.reduce(op, x, axes)
    return (
        kept
        if keepdims
        else primitives.reshape(kept, tuple(n for a, n in enumerate(x.shape) if a not in axes))
    )
