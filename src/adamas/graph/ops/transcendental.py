"""The trigonometric, hyperbolic and exponential ops that are written in other ops.

No formula cancels near 0 or overflows before its result does. Each is smooth wherever its function is, so
derivatives of every order are right, and the unused side of a `where` keeps a finite gradient.
"""

import math

from adamas.graph.methods import for_tensors_too
from adamas.graph.ops.arithmetic import round
from adamas.graph.ops.elementwise import (
    arctan2,
    clip,
    cos,
    equal,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    sin,
    softplus,
    sqrt,
    stop_gradient,
    where,
)
from adamas.graph.value import Operand, Value, as_float, cast

_LARGE = 1e9
"""From here on, `x * x + 1` rounds to `x * x`, even in float64."""


@for_tensors_too
def tan(x: Value) -> Value:
    """Return the tangent of each element of `x`, which is in radians.

    Example:
        >>> print(ops.tan(ad.tensor([0, 1])).numpy().round(3))
        [0.    1.557]
    """
    return sin(x) / cos(x)


@for_tensors_too
def arcsin(x: Value) -> Value:
    """Return the angle from `-pi / 2` to `pi / 2` whose sine is `x`.

    Example:
        >>> print(ops.arcsin(ad.tensor([0.5, 1])).numpy().round(3))
        [0.524 1.571]
    """
    x = as_float(x)
    return arctan2(x, sqrt(1 - x) * sqrt(1 + x))


@for_tensors_too
def arccos(x: Value) -> Value:
    """Return the angle from 0 to `pi` whose cosine is `x`.

    Example:
        >>> print(ops.arccos(ad.tensor([0.5, 1])).numpy().round(3))
        [1.047 0.   ]
    """
    x = as_float(x)
    return arctan2(sqrt(1 - x) * sqrt(1 + x), x)


@for_tensors_too
def arctan(x: Value) -> Value:
    """Return the angle from `-pi / 2` to `pi / 2` whose tangent is `x`.

    Example:
        >>> print(ops.arctan(ad.tensor([0, 1])).numpy().round(3))
        [0.    0.785]
    """
    return arctan2(x, 1)


@for_tensors_too
def sinh(x: Value) -> Value:
    """Return the hyperbolic sine of each element of `x`.

    Example:
        >>> print(ops.sinh(ad.tensor([0, 1])).numpy().round(3))
        [0.    1.175]
    """
    up, down = expm1(0.5 * as_float(x)), expm1(-0.5 * as_float(x))
    return (0.5 * (up - down)) * (up + down + 2)


@for_tensors_too
def cosh(x: Value) -> Value:
    """Return the hyperbolic cosine of each element of `x`.

    Example:
        >>> print(ops.cosh(ad.tensor([0, 1])).numpy().round(3))
        [1.    1.543]
    """
    difference = expm1(0.5 * as_float(x)) - expm1(-0.5 * as_float(x))
    return 1 + (0.5 * difference) * difference


@for_tensors_too
def arcsinh(x: Value) -> Value:
    """Return the inverse hyperbolic sine of each element of `x`.

    Example:
        >>> print(ops.arcsinh(ad.tensor([0, 1])).numpy().round(3))
        [0.    0.881]
    """
    sign = where(as_float(x) < 0, -1, 1)
    size = sign * x
    small = where(size > _LARGE, 1, size)
    return sign * _unless_large(size, log1p(small + small * small / (1 + sqrt(1 + small * small))))


@for_tensors_too
def arccosh(x: Value) -> Value:
    """Return the inverse hyperbolic cosine of each element of `x`, which is NaN below 1.

    Example:
        >>> print(ops.arccosh(ad.tensor([1, 2])).numpy().round(3))
        [0.    1.317]
    """
    x = as_float(x)
    small = where(x > _LARGE, 2, x)
    return _unless_large(x, log1p(small - 1 + sqrt(small - 1) * sqrt(small + 1)))


def _unless_large(x: Value, usual: Value) -> Value:
    """Return `usual`, or `log(2 * x)` where `x` is large."""
    return where(x > _LARGE, log(where(x > _LARGE, x, 1)) + math.log(2), usual)


@for_tensors_too
def arctanh(x: Value) -> Value:
    """Return the inverse hyperbolic tangent of each element of `x`.

    Example:
        >>> print(ops.arctanh(ad.tensor([0, 0.5])).numpy().round(3))
        [0.    0.549]
    """
    x = as_float(x)
    return 0.5 * (log1p(x) - log1p(-x))


@for_tensors_too
def exp2(x: Value) -> Value:
    """Return 2 to the power of each element of `x`, which is exact for whole numbers.

    Example:
        >>> print(ops.exp2(ad.tensor([-1, 3])).numpy())
        [0.5 8. ]
    """
    x = as_float(x)
    whole = cast(clip(x, -126, 127), "int32")
    size = abs(whole)
    power = as_float(1 << (size >> 3)) ** 8 * as_float(1 << (size & 7))
    return exp((x - whole) * math.log(2)) * where(whole < 0, 1 / power, power)


@for_tensors_too
def log2(x: Value) -> Value:
    """Return the logarithm to base 2 of each element of `x`, which is exact for powers of 2.

    Example:
        >>> print(ops.log2(ad.tensor([0.5, 8])).numpy())
        [-1.  3.]
    """
    return _logarithm(x, 2)


@for_tensors_too
def log10(x: Value) -> Value:
    """Return the logarithm to base 10 of each element of `x`, which is exact for powers of 10.

    Example:
        >>> print(ops.log10(ad.tensor([0.01, 1000])).numpy())
        [-2.  3.]
    """
    return _logarithm(x, 10)


def _logarithm(x: Value, base: int) -> Value:
    """A result within its rounding error of a whole number becomes that number, so that `floor` is right."""
    y = log(x) * (1 / math.log(base))
    whole = round(y)
    return y + stop_gradient(where(abs(whole - y) < 2e-7 * abs(whole), whole - y, 0))


@for_tensors_too
def logaddexp(x1: Operand, x2: Operand) -> Value:
    """Return `log(exp(x1) + exp(x2))`, without overflow.

    Example:
        >>> print(ops.logaddexp(ad.tensor([0, 100]), 0).numpy().round(3))
        [  0.693 100.   ]
    """
    a, b = as_float(x1), as_float(x2)
    high, low = where(a > b, a, b), where(a > b, b, a)
    are_infinite = equal(a, b) & equal(abs(a), math.inf)
    return high + softplus(where(are_infinite, 0, low - high))


@for_tensors_too
def hypot(x1: Operand, x2: Operand) -> Value:
    """Return `sqrt(x1 ** 2 + x2 ** 2)`, without overflow. The gradient at the origin is 0.

    Example:
        >>> print(ops.hypot(ad.tensor([3, 0]), 4).numpy().round(3))
        [5. 4.]
    """
    a, b = as_float(x1), as_float(x2)
    is_infinite = equal(abs(a), math.inf) | equal(abs(b), math.inf)
    size = stop_gradient(where(is_infinite, math.inf, maximum(abs(a), abs(b))))
    is_flat = equal(size, 0) | is_infinite
    scale = where(is_flat, 1, size)
    a, b = where(is_flat, 1, a) / scale, where(is_flat, 0, b) / scale
    return where(is_flat, size, scale * sqrt(a * a + b * b))
