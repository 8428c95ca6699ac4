"""The ops that compute each element from the same element of their operands."""

import math
from collections.abc import Callable, Mapping

from adamas.graph.dtypes import INTEGERS, promoted
from adamas.graph.methods import for_tensors_too
from adamas.graph.value import Operand, Value, as_float, as_value, constant, elementwise


@for_tensors_too
def abs(x: Value) -> Value:
    """Return the absolute value of each element of `x`. The gradient at 0 is 0.

    Example:
        >>> print(ops.abs(ad.tensor([-1, 0, 2])).numpy())
        [1. 0. 2.]
    """
    return elementwise("abs", x)


@for_tensors_too
def sign(x: Value) -> Value:
    """Return -1, 0 or 1 for each element of `x` that is negative, zero or positive. The gradient is 0.

    Example:
        >>> print(ops.sign(ad.tensor([-3, 0, 2])).numpy())
        [-1.  0.  1.]
    """
    x = as_value(x)
    if x.dtype in INTEGERS:
        return clip(x, 0 if x.dtype == "uint8" else -1, 1)
    return where(x > 0, 1, where(x < 0, -1, stop_gradient(x)))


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
def sin(x: Value) -> Value:
    """Return the sine of each element of `x`, which is in radians.

    Example:
        >>> print(ops.sin(ad.tensor([0, 1, 1e30])).numpy().round(3))
        [ 0.     0.841 -0.791]
    """
    return elementwise("sin", x)


@for_tensors_too
def cos(x: Value) -> Value:
    """Return the cosine of each element of `x`, which is in radians.

    Example:
        >>> print(ops.cos(ad.tensor([0, 1])).numpy().round(3))
        [1.   0.54]
    """
    return elementwise("cos", x)


@for_tensors_too
def arctan2(x1: Operand, x2: Operand) -> Value:
    """Return the angle of each point `(x2, x1)`, from `-pi` to `pi`. The gradient at the origin is 0.

    Args:
        x1: The second coordinate, or y: an array or a number.
        x2: The first coordinate, or x, whose shape broadcasts with that of `x1`.

    Example:
        >>> print(ops.arctan2(ad.tensor([1, 0, -1]), -1).numpy().round(3))
        [ 2.356  3.142 -2.356]
    """
    return elementwise("arctan2", x1, x2)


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
    x = as_float(x)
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
    x = as_float(x)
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
def zeros_like(x: Value) -> Value:
    """Return zeros in the shape of `x`. They are integers if it is, and else float32.

    Example:
        >>> print(ops.zeros_like(ad.tensor([-1, 2])).numpy())
        [0. 0.]
    """
    return _filled_like(as_value(x), 0)


@for_tensors_too
def ones_like(x: Value) -> Value:
    """Return ones in the shape of `x`. They are integers if it is, and else float32.

    Example:
        >>> print(ops.ones_like(ad.tensor([-1, 2])).numpy())
        [1. 1.]
    """
    return _filled_like(as_value(x), 1)


def _filled_like(x: Value, number: int) -> Value:
    return where(x > 0, constant(number, promoted([x.dtype])), number)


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
