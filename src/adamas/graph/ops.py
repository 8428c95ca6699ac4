"""The ops in which layers, losses and traced functions are written. They follow NumPy, and have gradients.

In a network, a value's first axis is the rows of the batch. No op mixes those, so a row's result never
depends on the rest of its batch. Given tensors, an op runs at once. There, and under `jit`, no axis is
special.
"""

import math
from collections.abc import Callable, Mapping, Sequence

from adamas.arguments import are_whole_numbers
from adamas.errors import AdamasError
from adamas.graph import primitives, views
from adamas.graph.methods import Axes, for_tensors_too
from adamas.graph.value import ROWS, UNKNOWN, Operand, Value, as_float, as_value, describe, elementwise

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
    """Return the absolute value of each element of `x`. The gradient at 0 is 0.

    Example:
        >>> print(ops.abs(ad.tensor([-1, 0, 2])).numpy())
        [1. 0. 2.]
    """
    return elementwise("abs", x)


@for_tensors_too
def square(x: Value) -> Value:
    """Return the square of each element of `x`.

    Example:
        >>> print(ops.square(ad.tensor([-1, 0, 2])).numpy())
        [1. 0. 4.]
    """
    return elementwise("multiply", x, x)


@for_tensors_too
def sqrt(x: Value) -> Value:
    """Return the square root of each element of `x`.

    Example:
        >>> print(ops.sqrt(ad.tensor([4, 9])).numpy())
        [2. 3.]
    """
    return elementwise("sqrt", x)


@for_tensors_too
def exp(x: Value) -> Value:
    """Return `e` to the power of each element of `x`.

    Example:
        >>> print(ops.exp(ad.tensor([-1, 0, 2])).numpy().round(3))
        [0.368 1.    7.389]
    """
    return elementwise("exp", x)


@for_tensors_too
def expm1(x: Value) -> Value:
    """Return `exp(x) - 1` for each element, accurately even near 0.

    Example:
        >>> print(ops.expm1(ad.tensor([-1, 0, 2])).numpy().round(3))
        [-0.632  0.     6.389]
    """
    return elementwise("expm1", x)


@for_tensors_too
def log(x: Value) -> Value:
    """Return the natural logarithm of each element of `x`.

    Example:
        >>> print(ops.log(ad.tensor([1, 10])).numpy().round(3))
        [0.    2.303]
    """
    return elementwise("log", x)


@for_tensors_too
def log1p(x: Value) -> Value:
    """Return `log(1 + x)` for each element, accurately even near 0.

    Example:
        >>> print(ops.log1p(ad.tensor([0, 1])).numpy().round(3))
        [0.    0.693]
    """
    return elementwise("log1p", x)


@for_tensors_too
def erf(x: Value) -> Value:
    """Return the error function of each element of `x`.

    Example:
        >>> print(ops.erf(ad.tensor([-1, 0, 2])).numpy().round(3))
        [-0.843  0.     0.995]
    """
    return elementwise("erf", x)


@for_tensors_too
def floor(x: Value) -> Value:
    """Round each element of `x` down to a whole number. The gradient is 0.

    Example:
        >>> print(ops.floor(ad.tensor([-0.5, 2.7])).numpy())
        [-1.  2.]
    """
    return elementwise("floor", x)


@for_tensors_too
def relu(x: Value) -> Value:
    """Return `maximum(x, 0)` for each element. The gradient at 0 is 0.

    Example:
        >>> print(ops.relu(ad.tensor([-1, 0, 2])).numpy())
        [0. 0. 2.]
    """
    return elementwise("relu", x)


@for_tensors_too
def elu(x: Value) -> Value:
    """Return `x` where it is positive, and `exp(x) - 1` elsewhere.

    Example:
        >>> print(ops.elu(ad.tensor([-1, 0, 2])).numpy().round(3))
        [-0.632  0.     2.   ]
    """
    return elementwise("elu", x)


@for_tensors_too
def leaky_relu(x: Value, negative_slope: float = 0.2) -> Value:
    """Return `x` where it is positive, and `negative_slope * x` elsewhere.

    Example:
        >>> print(ops.leaky_relu(ad.tensor([-1, 0, 2])).numpy().round(3))
        [-0.2  0.   2. ]
    """
    x = as_value(x)
    return where(x > 0, x, negative_slope * x)


@for_tensors_too
def gelu(x: Value, approximate: bool = False) -> Value:
    """Return `x` times the standard normal cumulative distribution at `x`, for each element.

    Args:
        x: An array of any shape.
        approximate: Whether to use the usual approximation by tanh.

    Example:
        >>> print(ops.gelu(ad.tensor([-1, 0, 2])).numpy().round(3))
        [-0.159  0.     1.954]
    """
    x = as_value(x)
    if approximate:
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


@for_tensors_too
def silu(x: Value) -> Value:
    """Return `x * sigmoid(x)` for each element.

    Example:
        >>> print(ops.silu(ad.tensor([-1, 0, 2])).numpy().round(3))
        [-0.269  0.     1.762]
    """
    return sigmoid(x) * x


@for_tensors_too
def tanh(x: Value) -> Value:
    """Return the hyperbolic tangent of each element of `x`.

    Example:
        >>> print(ops.tanh(ad.tensor([-1, 0, 2])).numpy().round(3))
        [-0.762  0.     0.964]
    """
    return elementwise("tanh", x)


@for_tensors_too
def sigmoid(x: Value) -> Value:
    """Return `1 / (1 + exp(-x))` for each element.

    Example:
        >>> print(ops.sigmoid(ad.tensor([-1, 0, 2])).numpy().round(3))
        [0.269 0.5   0.881]
    """
    return elementwise("sigmoid", x)


@for_tensors_too
def softplus(x: Value) -> Value:
    """Return `log(1 + exp(x))` for each element, without overflow.

    Example:
        >>> print(ops.softplus(ad.tensor([-1, 0, 2])).numpy().round(3))
        [0.313 0.693 2.127]
    """
    return elementwise("softplus", x)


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


@for_tensors_too
def maximum(x1: Operand, x2: Operand) -> Value:
    """Return the larger of each pair of elements, or NaN if either is NaN. A tie shares the gradient equally.

    Args:
        x1: An array or a number.
        x2: Another, whose shape broadcasts with that of `x1`.

    Example:
        >>> print(ops.maximum(ad.tensor([-1, 0, 2]), 1).numpy())
        [1. 1. 2.]
    """
    return elementwise("maximum", x1, x2)


@for_tensors_too
def minimum(x1: Operand, x2: Operand) -> Value:
    """Return the smaller of each pair of elements, or NaN if either is NaN. A tie shares the gradient
    equally.

    Args:
        x1: An array or a number.
        x2: Another, whose shape broadcasts with that of `x1`.

    Example:
        >>> print(ops.minimum(ad.tensor([-1, 0, 2]), 1).numpy())
        [-1.  0.  1.]
    """
    return elementwise("minimum", x1, x2)


@for_tensors_too
def clip(x: Value, x_min: Operand, x_max: Operand) -> Value:
    """Limit each element of `x` to a range.

    Args:
        x: An array of any shape.
        x_min: The lower bound: a number, or an array that broadcasts with `x`.
        x_max: The upper bound, likewise.

    Example:
        >>> print(ops.clip(ad.tensor([-1, 0, 2]), 0, 1).numpy())
        [0. 0. 1.]
    """
    return minimum(maximum(x, x_min), x_max)


@for_tensors_too
def equal(x1: Operand, x2: Operand) -> Value:
    """Return whether each pair of elements is equal. The other comparisons are `<`, `<=`, `>` and `>=`.

    Args:
        x1: An array or a number.
        x2: Another, whose shape broadcasts with that of `x1`.

    Example:
        >>> print(ops.equal(ad.tensor([-1, 0, 2]), 2).numpy())
        [False False  True]
    """
    return elementwise("equal", x1, x2)


@for_tensors_too
def where(condition: Value, x1: Operand, x2: Operand) -> Value:
    """Choose each element from `x1` or `x2`. The three shapes broadcast together.

    Args:
        condition: A comparison, such as `x > 0`.
        x1: The array or number to take where the condition holds.
        x2: The one to take elsewhere.

    Example:
        >>> print(ops.where(ad.tensor([-1, 0, 2]) > 0, 5, 7).numpy())
        [7. 7. 5.]
    """
    return elementwise("where", condition, x1, x2)


@for_tensors_too
def stop_gradient(x: Value) -> Value:
    """Return `x` unchanged, but treat it as a constant when differentiating.

    Example:
        >>> print(ad.grad(lambda x: (x * ops.stop_gradient(x)).sum())(ad.tensor([-1, 0, 2])).numpy())
        [-1.  0.  2.]
    """
    return elementwise("stop_gradient", x)


@for_tensors_too
def reshape(x: Value, shape: Sequence[int]) -> Value:
    """Return the elements of `x`, in their order, in another shape.

    Args:
        x: An array of any shape.
        shape: The new lengths, of which one may be -1 to take what is left. In a network, the shape
            also starts with -1 for the rows.

    Example:
        >>> print(ops.reshape(ad.tensor([[1, 2], [3, 5]]), (-1, 4)).numpy())
        [[1. 2. 3. 5.]]
    """
    x = as_value(x)
    if are_whole_numbers([shape]) and not x.has_rows:
        shape = [shape]  # type: ignore[list-item]
    rows = (ROWS,) if x.has_rows else ()
    lengths = list(shape[len(rows) :]) if isinstance(shape, Sequence) else [0]
    fits = are_whole_numbers(lengths) and all(n > 0 or n == -1 for n in lengths) and lengths.count(-1) <= 1
    if fits and -1 in lengths:
        lengths[lengths.index(-1)] = x.size // -math.prod(lengths)
    fits = fits and math.prod(lengths) == x.size
    if fits and lengths.count(UNKNOWN) > 1:
        # Several unknown lengths must be those of `x`, in their order.
        known, wanted = ([n for n in each if n is not UNKNOWN] for each in (x.shape[1:], lengths))
        fits = lengths.count(UNKNOWN) == x.shape.count(UNKNOWN) and math.prod(known) == math.prod(wanted)
    if not fits or (x.has_rows and tuple(shape[:1]) != (ROWS,)):
        hint = "starts with -1 for the rows and " if x.has_rows else ""
        raise AdamasError(
            f"Cannot reshape {describe(x.shape)} to {shape}: a shape {hint}keeps every element."
        )
    return primitives.reshape(x, (*rows, *(n if n is UNKNOWN else int(n) for n in lengths)))


@for_tensors_too
def sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Add up the elements of `x` along some axes.

    Args:
        x: An array of any shape.
        axis: An axis or several, or None for all. In a network they cannot include the rows.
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
        axis: An axis or several, or None for all. In a network they cannot include the rows.
        keepdims: Whether each of those axes stays, with a length of 1.

    Example:
        >>> print(ops.mean(ad.tensor([[1, 2], [3, 5]]), axis=1).numpy().round(3))
        [1.5 4. ]
    """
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
    """Return the largest element of `x` along some axes. Ties share the gradient equally.

    Args:
        x: An array of any shape.
        axis: An axis or several, or None for all. In a network they cannot include the rows.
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
        axis: An axis or several, or None for all. In a network they cannot include the rows.
        keepdims: Whether each of those axes stays, with a length of 1.

    Example:
        >>> print(ops.min(ad.tensor([[1, 2], [3, 5]]), axis=1).numpy())
        [1. 3.]
    """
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
"""The elementwise activations, by Keras's names."""


def _axes(op: str, x: Value, axis: Axes) -> set[int]:
    rank = len(x.shape)
    if axis is None:
        requested: Sequence[int] = range(rank)
    else:
        requested = axis if isinstance(axis, Sequence) else [axis]
    if not are_whole_numbers(requested) or not all(-rank <= a < rank for a in requested):
        raise AdamasError(f"A value of shape {describe(x.shape)} has no axis {axis}.")
    axes = {int(a) % rank for a in requested}
    if x.has_rows and 0 in axes:
        raise AdamasError(
            f"A {op} over axis={axis} of shape {describe(x.shape)} would mix the rows of a batch. "
            "Reduce each row alone, as with axis=-1: Adamas weights and averages the rows itself."
        )
    return axes


def _reduce(op: str, x: Value, axis: Axes, keepdims: bool) -> Value:
    x = as_value(x)
    axes = _axes(op, x, axis)
    reduced = primitives.reduce(op, x, axes)
    if keepdims:
        return reduced
    return primitives.reshape(reduced, tuple(n for a, n in enumerate(x.shape) if a not in axes))
