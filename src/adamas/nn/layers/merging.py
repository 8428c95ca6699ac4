"""Layers that make one value of several."""

from dataclasses import dataclass
from functools import reduce
from typing import final

from adamas.arguments import strict, whole_numbers
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import Value
from adamas.nn.layer import Layer, Scope


def _aligned(x: list[Value]) -> list[Value]:
    """As in Keras, a value with fewer axes gains them after its rows, and an axis of 1 broadcasts."""
    rank = max(len(each.shape) for each in x)
    return [each[(slice(None), *(None,) * (rank - len(each.shape)))] for each in x]


@final
@strict
@dataclass(frozen=True, eq=False)
class Add(Layer):
    """The sum of a list of values."""

    takes_list = True

    def build(self, x: list[Value], scope: Scope) -> Value:
        return reduce(Value.__add__, _aligned(x))


@final
@strict
@dataclass(frozen=True, eq=False)
class Multiply(Layer):
    """The product of a list of values, element by element."""

    takes_list = True

    def build(self, x: list[Value], scope: Scope) -> Value:
        return reduce(Value.__mul__, _aligned(x))


@final
@strict
@dataclass(frozen=True, eq=False)
class Concatenate(Layer):
    """A list of values, side by side along `axis`."""

    takes_list = True

    axis: int = -1

    def _check(self) -> None:
        if not whole_numbers([self.axis]):
            raise AdamasError(f"axis must be a whole number, but is {self.axis!r}.")

    def build(self, x: list[Value], scope: Scope) -> Value:
        return ops.concatenate(x, self.axis)
