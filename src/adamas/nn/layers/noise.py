"""Layers that are random in training, and change nothing otherwise."""

import math
from dataclasses import dataclass
from typing import final

from adamas.arguments import number, strict
from adamas.graph import composites, ops
from adamas.graph.value import Value
from adamas.nn.layer import Layer, Scope


@final
@strict
@dataclass(frozen=True, eq=False)
class Dropout(Layer):
    """In training, zeroes each element with probability `rate` and divides the rest by `1 - rate`."""

    rate: float

    def _check(self) -> None:
        number("rate", self.rate, 0, 1)

    def build(self, x: Value, scope: Scope) -> Value:
        return composites.dropout(x, self.rate, scope._stream())


@final
@strict
@dataclass(frozen=True, eq=False)
class GaussianDropout(Layer):
    """In training, multiplies each element by a normal number of mean 1 and variance `rate / (1 - rate)`."""

    rate: float

    def _check(self) -> None:
        number("rate", self.rate, 0, 1)

    def build(self, x: Value, scope: Scope) -> Value:
        return composites.if_training(x * (1 + math.sqrt(self.rate / (1 - self.rate)) * _normal(x, scope)), x)


def _normal(like: Value, scope: Scope) -> Value:
    """By Box and Muller's transform. The sine over half a turn is enough, and there its series is short."""
    first, second = (composites.uniform(like, like.shape[1:], scope._stream()) for _ in range(2))
    angle = math.pi * (second - 0.5)
    series: Value | float = 1
    for power in range(11, 1, -2):
        series = 1 - angle * angle * (1 / (power * (power - 1))) * series
    return ops.sqrt(-2 * ops.log(1 - first)) * angle * series
