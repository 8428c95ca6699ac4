"""Finding the products whose work repeats wherever an embedding's indices do.

Text repeats its words, so a block of rows looks up far fewer entries than it has places. A product that runs
by blocks is given the indices as its last input, with `entries` and `merged`, so that it can use each entry
once.
"""

from collections import Counter
from dataclasses import dataclass

from adamas.compiler.fusion import unshaped
from adamas.graph.primitives import reshape
from adamas.graph.value import Value

# With less, finding the repeats would cost much of what it saves.
_LEAST_LOOKUPS = 32
_LEAST_SIDE = 32


@dataclass(frozen=True)
class Repeats:
    indices: Value
    entries: int
    """Of the table."""
    merged: bool
    """If so, only the sum of the results that share an index matters. If not, the left operand repeats."""

    def told_to(self, lowered: Value, indices: Value) -> Value:
        product = unshaped(lowered)
        attrs = {**product.attrs, "entries": self.entries, "merged": self.merged}
        told = Value(product.op, (*product.inputs, indices), product.shape, product.dtype, **attrs)
        return reshape(told, lowered.shape)


def repeating_products(order: list[Value]) -> dict[Value, Repeats]:
    """Those that read a lookup, and those that nothing reads but a table's gradient."""
    readers = Counter(source for value in order for source in value.inputs)
    found: dict[Value, Repeats] = {}
    for value in order:
        if value.op in ("matmul", "outer_sum"):
            lookup = unshaped(value.inputs[0])
            if lookup.op == "take" and not lookup.inputs[0].has_rows:
                found[value] = Repeats(lookup.inputs[1], lookup.inputs[0].shape[0], merged=False)
        elif value.op == "scatter_add":
            indices, parts = value.inputs
            terms = [parts]
            while terms:
                term = terms.pop()
                if readers[term] == 1 and term.has_rows and term.size == parts.size:
                    if term.op in ("add", "reshape"):
                        terms += term.inputs
                    elif term.op == "matmul":
                        found[term] = Repeats(indices, value.shape[0], merged=True)
    return {product: repeats for product, repeats in found.items() if _pays(product, repeats.indices)}


def _pays(product: Value, indices: Value) -> bool:
    left = product.inputs[0]
    has_line_for_each = left.has_rows and indices.has_rows and left.size == indices.size * left.shape[-1]
    is_large = indices.size >= _LEAST_LOOKUPS and min(left.shape[-1], product.shape[-1]) >= _LEAST_SIDE
    return has_line_for_each and is_large
