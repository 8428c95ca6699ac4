"""The random ops."""

import math
from collections.abc import Sequence

from adamas.errors import AdamasError
from adamas.graph.ops.elementwise import cos, log, sqrt
from adamas.graph.value import CAPTURE, Operand, Value


def random_uniform(shape: Sequence[int], minval: Operand = 0.0, maxval: Operand = 1.0) -> Value:
    """Draw numbers evenly from `minval` up to `maxval`.

    Example:
        >>> ad.jit(lambda: ops.random_uniform((2, 3)), seed=0)().shape
        (2, 3)
    """
    recorder = CAPTURE.get()
    if recorder is None:
        raise AdamasError("Random ops draw under jit.")
    return minval + (maxval - minval) * recorder.draw(tuple(shape))


def random_normal(shape: Sequence[int], mean: Operand = 0.0, stddev: Operand = 1.0) -> Value:
    """Draw numbers from a normal distribution.

    Example:
        >>> ad.jit(lambda: ops.random_normal((2, 3)), seed=0)().shape
        (2, 3)
    """
    radius = sqrt(-2 * log(1 - random_uniform(shape)))
    return mean + stddev * radius * cos(random_uniform(shape, -math.pi, math.pi))
