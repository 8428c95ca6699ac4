"""Layers that are called on a list of values, and merge them into one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import ClassVar

from adamas.arguments import are_whole_numbers
from adamas.errors import AdamasError
from adamas.graph import ops, views
from adamas.graph.value import Value, as_float
from adamas.nn.layer import Layer, layer_class
from adamas.nn.layers.normalization import unit_length
from adamas.nn.scope import Scope


def match_ranks(values: list[Value]) -> list[Value]:
    """Give all values the same rank as Keras does, by inserting axes of length 1 after the rows."""
    rank = max(x.ndim for x in values)
    return [x[(slice(None), *(None,) * (rank - x.ndim))] for x in values]


@layer_class
class _Elementwise(Layer):
    """The body of the layers that merge their inputs element by element."""

    takes_list = True
    _combine: ClassVar[Callable[..., Value]]

    def build(self, x: list[Value], scope: Scope) -> Value:
        return reduce(type(self)._combine, match_ranks(x))


def _among_real_steps(choose: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """Choose between two values, but take the real one where the other is padding."""
    if not (a.is_masked and b.is_masked):
        return choose(a, b)
    # Where two masks meet, an operand's own padding counts as 0.
    lead = ops.ones_like(as_float(a)) - ops.ones_like(as_float(b))
    return ops.where(lead > 0, a, ops.where(lead < 0, b, choose(a, b)))


@layer_class
class Add(_Elementwise):
    """Adds a list of values, element by element.

    Shapes:
        The inputs broadcast: an axis of length 1 is repeated, and an input with fewer axes gains them after
        its rows.

    Example:
        >>> x = ad.Input((4,))
        >>> ad.Add()([x, ad.Dense(4)(x)]).shape[1:]
        (4,)
    """

    _keeps_types = True
    _combine = staticmethod(operator.add)


@layer_class
class Multiply(_Elementwise):
    """Multiplies a list of values, element by element.

    Shapes:
        The inputs broadcast: an axis of length 1 is repeated, and an input with fewer axes gains them after
        its rows.

    Example:
        >>> sequence, gate = ad.Input((10, 4)), ad.Input((4,))
        >>> ad.Multiply()([sequence, gate]).shape[1:]
        (10, 4)
    """

    _keeps_types = True
    _combine = staticmethod(operator.mul)


@layer_class
class Subtract(_Elementwise):
    """Subtracts the second of a list of two values from the first.

    Shapes:
        The inputs broadcast, as for `Add`.

    Example:
        >>> a, b = ad.Input((2,)), ad.Input((2,))
        >>> ad.Model([a, b], ad.Subtract()([a, b])).predict([[[1, 8]], [[3, 2]]]).tolist()
        [[-2.0, 6.0]]
    """

    _keeps_types = True
    _combine = staticmethod(operator.sub)

    def build(self, x: list[Value], scope: Scope) -> Value:
        return super().build(_exactly_two(x), scope)


@layer_class
class Average(_Elementwise):
    """Averages a list of values, element by element.

    Shapes:
        The inputs broadcast, as for `Add`.

    Example:
        >>> a, b = ad.Input((2,)), ad.Input((2,))
        >>> ad.Model([a, b], ad.Average()([a, b])).predict([[[1, 8]], [[3, 2]]]).tolist()
        [[2.0, 5.0]]
    """

    _combine = staticmethod(operator.add)

    def build(self, x: list[Value], scope: Scope) -> Value:
        return super().build(x, scope) * (1 / len(x))


@layer_class
class Maximum(_Elementwise):
    """Takes the largest of a list of values, element by element. An input's padding takes no part.

    Shapes:
        The inputs broadcast, as for `Add`.

    Example:
        >>> a, b = ad.Input((2,)), ad.Input((2,))
        >>> ad.Model([a, b], ad.Maximum()([a, b])).predict([[[1, 8]], [[3, 2]]]).tolist()
        [[3.0, 8.0]]
    """

    _keeps_types = True
    _combine = staticmethod(partial(_among_real_steps, ops.maximum))


@layer_class
class Minimum(_Elementwise):
    """Takes the smallest of a list of values, element by element. An input's padding takes no part.

    Shapes:
        The inputs broadcast, as for `Add`.

    Example:
        >>> a, b = ad.Input((2,)), ad.Input((2,))
        >>> ad.Model([a, b], ad.Minimum()([a, b])).predict([[[1, 8]], [[3, 2]]]).tolist()
        [[1.0, 2.0]]
    """

    _keeps_types = True
    _combine = staticmethod(partial(_among_real_steps, ops.minimum))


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

    _keeps_types = True
    takes_list = True

    axis: int = -1

    def _check_arguments(self) -> None:
        if not are_whole_numbers([self.axis]):
            raise AdamasError(f"axis must be a whole number, but is {self.axis!r}.")

    def build(self, x: list[Value], scope: Scope) -> Value:
        return ops.concatenate(x, self.axis)


@layer_class
class Dot(Layer):
    """Multiplies a list of two values, and sums over one axis of each, separately for each row.

    Args:
        axes: The axis to sum over, or a pair with one for each input. Their lengths must be equal.
        normalize: Whether to scale both to a norm of 1 along those axes first, which gives cosines.

    Shapes:
        The output has the other axes of the first input, and then those of the second. Two vectors give
        (rows, 1).

    Example:
        >>> ad.Dot(2)([ad.Input((10, 4)), ad.Input((7, 4))]).shape[1:]
        (10, 7)
    """

    takes_list = True
    _min_square: ClassVar[float] = 1e-14

    axes: int | Sequence[int]
    normalize: bool = False

    def _check_arguments(self) -> None:
        if len(self._pair) != 2 or not are_whole_numbers(self._pair):
            raise AdamasError(f"axes must be a whole number, or two of them, but is {self.axes!r}.")

    @property
    def _pair(self) -> Sequence[int]:
        return self.axes if isinstance(self.axes, Sequence) else [self.axes] * 2

    def build(self, x: list[Value], scope: Scope) -> Value:
        a, b = map(self._with_summed_axis_last, _exactly_two(x), self._pair)
        if a.shape[-1] != b.shape[-1]:
            raise AdamasError(f"The axes that it sums over have lengths {a.shape[-1]} and {b.shape[-1]}.")
        if a.ndim == b.ndim == 3:
            return a @ ops.transpose(b, (0, 2, 1))
        a, b = match_ranks([a[(..., *(None,) * (b.ndim - 2), slice(None))], b])
        return ops.sum(a * b, -1, keepdims=a.ndim == 2)

    def _with_summed_axis_last(self, x: Value, axis: int) -> Value:
        axis = views.checked_axis(x, axis, "multiply along")
        x = ops.transpose(x, [*(each for each in range(x.ndim) if each != axis), axis])
        return unit_length(x, [-1], self._min_square) if self.normalize else x


def _exactly_two(values: list[Value]) -> list[Value]:
    if len(values) != 2:
        raise AdamasError(f"It takes a list of two values, but got {len(values)}.")
    return values
