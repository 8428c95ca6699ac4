"""Layers that add noise in training, and pass their input on unchanged otherwise."""

from __future__ import annotations

import math

from adamas.arguments import number
from adamas.graph import composites, ops
from adamas.graph.value import Value
from adamas.nn.layer import Layer, layer_class
from adamas.nn.scope import Scope


@layer_class
class Dropout(Layer):
    """In training, zeroes each element with probability `rate`, and divides the rest by `1 - rate`.

    It does nothing in `predict` and `evaluate`. It keeps the shape of its input, and has no weights. The
    model's seed decides which elements are dropped, in the same way on every device.

    Args:
        rate: The probability of dropping an element, at least 0 and below 1.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.Dropout(0.5)]).predict([[1, 2]]).tolist()
        [[1.0, 2.0]]
    """

    rate: float

    def _check_arguments(self) -> None:
        number("rate", self.rate, 0, 1)

    def build(self, x: Value, scope: Scope) -> Value:
        return composites.dropout(x, self.rate, scope._random_stream())


@layer_class
class GaussianDropout(Layer):
    """In training, multiplies each element by normal noise of mean 1 and variance `rate / (1 - rate)`.

    It does nothing in `predict` and `evaluate`. It keeps the shape of its input, and has no weights.

    Args:
        rate: The rate of a `Dropout` with the same variance, at least 0 and below 1.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.GaussianDropout(0.5)]).predict([[1, 2]]).tolist()
        [[1.0, 2.0]]
    """

    rate: float

    def _check_arguments(self) -> None:
        number("rate", self.rate, 0, 1)

    def build(self, x: Value, scope: Scope) -> Value:
        deviation = math.sqrt(self.rate / (1 - self.rate))
        return composites.if_training(x * (1 + deviation * standard_normal(x, scope)), x)


def standard_normal(like: Value, scope: Scope) -> Value:
    """Return normal noise with the shape of `like`, by the Box-Muller transform."""
    first, second = (composites.uniform(like, like.shape[1:], scope._random_stream()) for _ in range(2))
    # Half a turn gives the sine every value, and there a few terms of the Taylor series are enough.
    angle = math.pi * (second - 0.5)
    sine_over_angle: Value | float = 1
    for power in range(11, 1, -2):
        sine_over_angle = 1 - angle * angle * (1 / (power * (power - 1))) * sine_over_angle
    return ops.sqrt(-2 * ops.log(1 - first)) * angle * sine_over_angle
