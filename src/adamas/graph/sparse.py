"""An embedding table's gradient, kept as only the entries that a batch looked up."""

import math
from dataclasses import dataclass

from adamas.graph import ops, primitives, views
from adamas.graph.value import ROWS, Value


@dataclass(frozen=True)
class Entries:
    """The lookups of one batch in a table of `length` entries, and the gradient that each sends back."""

    indices: Value
    """The looked-up indices, of shape (rows, lookups). One index may occur many times."""
    parts: Value
    """What each lookup adds to the gradient, of shape (rows, lookups, ...)."""
    length: int

    @staticmethod
    def of(gradient: Value) -> "Entries | None":
        """Return the lookups that make up `gradient`, or None if the table is also read in some other way."""
        terms, pending = [], [gradient]
        while pending:  # A term that is added twice must be listed twice.
            if (value := pending.pop()).op == "add":
                pending += reversed(value.inputs)
            else:
                terms.append(value)
        if any(term.op != "scatter_add" for term in terms):
            return None
        if len({term.inputs[0].has_rows for term in terms}) > 1:  # Some lookups are shared by all rows.
            return None
        # Under `jit`, one table may serve batches of different sizes.
        rows = ROWS if terms[0].inputs[0].has_rows else math.gcd(*(term.inputs[0].shape[0] for term in terms))
        indices = [ops.reshape(term.inputs[0], (rows, -1)) for term in terms]
        parts = [ops.reshape(term.inputs[1], (rows, -1, *gradient.shape[1:])) for term in terms]
        return Entries(views.concatenate(indices, 1), views.concatenate(parts, 1), gradient.shape[0])

    def read(self, table: Value) -> Value:
        """Return the entry of `table` for each lookup."""
        return Value(
            "take", (table, self.indices), (*self.indices.shape, *table.shape[1:]), "float32", axis=0
        )

    def written(self, table: Value, entries: Value) -> Value:
        """Return `table` with each lookup's entry replaced by its part of `entries`."""
        return views.put(table, self.indices, entries)

    @property
    def totals(self) -> Value:
        """The whole gradient of each lookup's entry, so that its lookups all compute one update."""
        return self.read(views.scatter_add(self.indices, self.parts, self.length, touched_only=True))

    @property
    def square_sum(self) -> Value:
        """The sum of the gradient's squares. Parts add up to totals, so each entry counts once."""
        products = self.parts * self.totals
        return ops.relu(
            primitives.reshape(primitives.reduce("sum", products, set(range(len(products.shape)))), ())
        )
