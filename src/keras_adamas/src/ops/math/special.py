"""Special functions."""

import math
from typing import Any

import numpy as np

from adamas.graph import ops
from adamas.graph.value import Value
from keras_adamas.src.ops.numpy.arithmetic import elementwise
from keras_adamas.src.ops.on_host import computed

_TAIL = 1.5
"""From here on, `1 - erf(x)` would lose too many digits."""


def _erfc(x: Value) -> Value:
    """The tail is Laplace's continued fraction."""
    denominator = large = ops.where(x > _TAIL, x, _TAIL)
    for k in range(24, 0, -1):
        denominator = large + (k / 2) / denominator
    return ops.where(x > _TAIL, ops.exp(-large * large) / (math.sqrt(math.pi) * denominator), 1 - ops.erf(x))


def _erfinv(x: Value) -> Value:
    """Refine a first guess by Newton's method. Gradients flow through those steps alone."""
    sign, is_inside = ops.where(x < 0, -1, 1), ops.abs(x) < 1
    size = ops.where(is_inside, sign * x, 0)
    # This inverts the approximation erf(y)**2 = 1 - exp(-y**2 * (4 / pi + a * y**2) / (1 + a * y**2)).
    a, logarithm = 0.147, ops.log((1 - size) * (1 + size))
    middle = 2 / (math.pi * a) + logarithm / 2
    y = ops.stop_gradient(ops.sqrt(ops.relu(ops.sqrt(middle * middle - logarithm / a) - middle)))
    for _ in range(3):
        excess = ops.where(y > _TAIL, 1 - size - _erfc(y), ops.erf(y) - size)
        y -= excess * (math.sqrt(math.pi) / 2) * ops.exp(y * y)
    return sign * ops.where(is_inside, y, ops.where(ops.equal(ops.abs(x), 1), math.inf, math.nan))


rsqrt = elementwise(ops.rsqrt, to_float=True)
erf = elementwise(ops.erf, to_float=True)
erfc = elementwise(_erfc, to_float=True)
erfinv = elementwise(_erfinv, to_float=True)


def _gammainc(a: float, x: float) -> float:
    """Sum the terms `x**n * exp(-x) / n!` for `n = a, a + 1, ...`, which peak where `n` is `x`."""
    if not (a >= 0 and x >= 0) or a == x in (0, math.inf):
        return math.nan
    if x == 0 or a == math.inf or abs(x - a) > 40 * (math.sqrt(a) + 20):
        return float(x > a)
    steps = np.arange(1, max(x - a, 0) + 10 * math.sqrt(x) + 40)
    first = a * math.log(x) - x - math.lgamma(a + 1)
    return float(math.exp(first) + np.exp(first + np.cumsum(np.log(x / (a + steps)))).sum())


def gammainc(x1: Any, x2: Any) -> Any:
    return computed("gammainc", np.vectorize(_gammainc, [float]), x1, x2)
