"""A value whose open axes are padded to a fixed size, and what the rules for ops do with such values.

Along each open axis, a row's real entries come first. The padding after them may hold anything, even NaN, and
so may its gradient. So an op that mixes steps first fills the padding. Where gradients are taken, an op that
mixes steps or reads a weight also *guards* its result, which makes the gradient of that padding 0.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from adamas.errors import AdamasError
from adamas.formats.lengths import rebuild_node
from adamas.graph import ops, primitives, views
from adamas.graph.dtypes import nearest
from adamas.graph.value import ROWS, Value, as_float
from adamas.nn.padding import broadcastable

Lengths = Mapping[int, Value]
"""The real length of each open axis, as float32 of shape (rows,)."""


class CannotPadError(AdamasError):
    """No rule proves that padding leaves an op's result as it is."""


@dataclass(frozen=True)
class Padded:
    value: Value
    lengths: Lengths = field(default_factory=dict)
    is_lifted: bool = False
    """Whether it has gained a first axis of rows, because it is computed from a row's length. The keys of
    `lengths` do not count that axis."""

    def is_real(self, axis: int) -> Value:
        """Return the (rows, size) booleans that are false at the padding of an open axis."""
        return steps(self.value.shape[axis]) < self.lengths[axis][:, None]

    def filled(self, number: float = 0, axes: Iterable[int] | None = None) -> Value:
        """Return the value with `number` in the padding of these axes, or of all."""
        lengths = {axis: n for axis, n in self.lengths.items() if axes is None or axis in axes}
        if not lengths:
            return self.value
        if self.is_lifted or not self.value.has_rows:
            raise CannotPadError("A value without rows has no one length.")
        return chosen(all_real(self.value.shape, lengths), self.value, number)


def steps(count: int) -> Value:
    return as_float(primitives.positions(count))


def all_real(shape: Sequence[int], lengths: Lengths) -> Value:
    """Return booleans that broadcast to `shape`, and are true where no axis is in its padding."""
    masks = (
        broadcastable(steps(shape[axis]) < length[:, None], axis, len(shape))
        for axis, length in lengths.items()
    )
    return reduce(operator.and_, masks)


def chosen(condition: Value, x: Value, number: float) -> Value:
    """Return `where(condition, x, number)` in the type of `x`."""
    if x.dtype == "bool":
        return x | ~condition if number > 0 else x & condition
    return ops.where(condition, x, nearest(number, x.dtype))


def at_steps(x: Value, indices: Value, axis: int) -> Value:
    """Return each row's entries at its own (rows, count) indices along an axis."""
    if not x.has_rows:
        raise CannotPadError("A value without rows has no one length.")
    return views.take(x, indices, axis)


class Rewriting:
    """What the rules share while they rewrite one network."""

    def __init__(self, has_gradients: bool, differentiated: set[Value]) -> None:
        self.has_gradients = has_gradients
        self.conditions: dict[Value, None] = {}
        """Booleans of the lengths alone, which the host checks. Where one is false, padding is not used."""
        self.differentiated = differentiated
        """The original values that a gradient may flow through, to the weights or to the inputs."""

    def guarded(self, x: Padded) -> Padded:
        """Return `x` with zeros in its padding if gradients are taken, so that none flows from there."""
        return replace(x, value=x.filled()) if self.has_gradients and x.value.dtype == "float32" else x

    def require(self, condition: Value) -> None:
        self.conditions[condition] = None

    def same(self, first: Value, *others: Value) -> Value:
        """Return the length that all of these must have."""
        for other in others:
            if other != first:
                self.require(ops.equal(first, other))
        return first

    def merged(self, all_lengths: Iterable[Lengths]) -> dict[int, Value]:
        """Return the lengths of a result that has each axis of these operands."""
        merged: dict[int, Value] = {}
        for lengths in all_lengths:
            for axis, length in lengths.items():
                merged[axis] = self.same(merged.get(axis, length), length)
        return merged


def whole_quotient(length: Value, divisor: int) -> Value:
    """Return `length // divisor`. The half keeps a device's inexact division on the right side."""
    return length if divisor == 1 else ops.floor((length + 0.5) / divisor)


def plus(length: Value, number: int) -> Value:
    return length + number if number else length


Rule = Callable[[Rewriting, Value, list[Padded]], Padded]


def rebuilt(old: Value, operands: list[Padded]) -> Value:
    return rebuild_node(old, [x.value for x in operands])


def from_the_end(x: Padded, rank: int) -> Lengths:
    """Return the lengths of an operand by the axes of the result that it broadcasts to."""
    return {axis + rank - (x.value.ndim - x.is_lifted): length for axis, length in x.lengths.items()}


def with_rank(lifted: Value, rank: int) -> Value:
    """Give a lifted value this rank, by adding or removing axes of length 1 after its rows."""
    rest = (1,) * rank + lifted.shape[1:]
    if math.prod(rest[: len(rest) - rank + 1]) != 1:
        raise CannotPadError("A length cannot stand for the rows.")
    return primitives.reshape(lifted, (ROWS, *rest[len(rest) - rank + 1 :]))


def stepwise(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """Pad an op that treats each step alone, and leaves the open axes where they are."""
    return Padded(rebuilt(old, operands), rewriting.merged(x.lengths for x in operands))
