"""Layers that are called on a list of values, and merge them into one."""

from __future__ import annotations

from functools import reduce

from adamas.arguments import are_whole_numbers
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import Value
from adamas.nn.layer import Layer, layer_class
from adamas.nn.scope import Scope


def match_ranks(values: list[Value]) -> list[Value]:
    """Give all values the same rank as Keras does, by inserting axes of length 1 after the rows."""
    rank = max(x.ndim for x in values)
    return [x[(slice(None), *(None,) * (rank - x.ndim))] for x in values]


@layer_class
class Add(Layer):
    """Adds a list of values, element by element.

    Shapes:
        The inputs broadcast: an axis of length 1 is repeated, and an input with fewer axes gains them after
        its rows.

    Example:
        >>> x = ad.Input((4,))
        >>> ad.Add()([x, ad.Dense(4)(x)]).shape[1:]
        (4,)
    """

    takes_list = True

    def build(self, x: list[Value], scope: Scope) -> Value:
        return reduce(Value.__add__, match_ranks(x))


@layer_class
class Multiply(Layer):
    """Multiplies a list of values, element by element.

    Shapes:
        The inputs broadcast: an axis of length 1 is repeated, and an input with fewer axes gains them after
        its rows.

    Example:
        >>> sequence, gate = ad.Input((10, 4)), ad.Input((4,))
        >>> ad.Multiply()([sequence, gate]).shape[1:]
        (10, 4)
    """

    takes_list = True

    def build(self, x: list[Value], scope: Scope) -> Value:
        return reduce(Value.__mul__, match_ranks(x))


@layer_class
class Concatenate(Layer):
    """Joins a list of values along one axis.

    Args:
        axis: The axis to join along. It cannot be 0, the rows.

    Shapes:
        The inputs must agree in every other axis. The output's length along `axis` is the sum of theirs.

    Example:
        >>> ad.Concatenate()([ad.Input((3,)), ad.Input((5,))]).shape[1:]
        (8,)
    """

    takes_list = True

    axis: int = -1

    def _check_arguments(self) -> None:
        if not are_whole_numbers([self.axis]):
            raise AdamasError(f"axis must be a whole number, but is {self.axis!r}.")

    def build(self, x: list[Value], scope: Scope) -> Value:
        return ops.concatenate(x, self.axis)
