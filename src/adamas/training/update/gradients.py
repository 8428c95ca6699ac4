"""A weight's gradient, and the part of the weight and of its moments that the update reads and writes."""

from dataclasses import dataclass

from adamas.graph import ops, primitives, views
from adamas.graph.sparse import Entries
from adamas.graph.value import Value, constant
from adamas.nn.optimization.optimizers import square_sum
from adamas.nn.weights import Weight


@dataclass(frozen=True)
class DenseGradient:
    """A gradient with every element stored. It has the same methods as `Entries`."""

    totals: Value
    looked_up: Value | None = None
    """For a sparse table, a column of booleans that says which of its entries the update may change."""

    @property
    def square_sum(self) -> Value:
        """The squared norm of the whole gradient, for clipping."""
        return square_sum(self.totals)

    def read(self, array: Value) -> Value:
        """Return the part of the weight, or of one of its moments, that `totals` is the gradient of."""
        return array

    def written(self, array: Value, part: Value) -> Value:
        """Return what to assign to the array so that the part is replaced."""
        return part if self.looked_up is None else ops.where(self.looked_up, part, array)


Gradient = DenseGradient | Entries


def gradient_for(weight: Weight, dense: Value) -> Gradient:
    """Return only the rows that were looked up if the weight is a sparse table, and else all of it."""
    return (Entries.of(dense) if weight.is_sparse else None) or DenseGradient(dense)


def as_dense(gradient: Gradient) -> DenseGradient:
    """Return a gradient that gives the same update, by a pass over the whole table."""
    if isinstance(gradient, DenseGradient):
        return gradient
    ones = primitives.broadcast(constant(1), (*gradient.indices.shape, 1))
    totals, counts = (views.scatter_add(gradient.indices, x, gradient.length) for x in (gradient.parts, ones))
    return DenseGradient(totals, counts > 0)
