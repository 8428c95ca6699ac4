"""Layers that make one value of several."""

from dataclasses import dataclass
from functools import reduce
from typing import final

from adamas.arguments import strict, whole_numbers
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import Value
from adamas.nn.layer import Layer, Scope, mask_of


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
        factors = _aligned(x)
        for place, mask in enumerate(map(mask_of, x)):
            # As in Keras, one factor's padding counts as 1 where another has a real step.
            if mask is not None and mask != scope.mask and mask.shape == factors[place].shape[:2]:
                is_real = mask[(..., *(None,) * (len(factors[place].shape) - 2))]
                factors[place] = ops.where(is_real, factors[place], 1)
        return reduce(Value.__mul__, factors)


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
        joined, masks = ops.concatenate(x, self.axis), list(map(mask_of, x))
        if self.axis % len(joined.shape) == 1 and any(mask is not None for mask in masks):
            steps = [_all_real(each) if mask is None else mask for each, mask in zip(x, masks, strict=True)]
            scope.mask = ops.concatenate(steps, 1) > 0
        return joined


def _all_real(x: Value) -> Value:
    first = x[(slice(None), slice(None), *(0,) * (len(x.shape) - 2))]
    return ops.where(first > 0, 1, 1)
