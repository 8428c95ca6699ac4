"""Finding the products whose work repeats wherever an embedding's indices repeat.

Text repeats its words, so a block of rows looks up far fewer distinct entries than it has positions. A
product that runs by blocks is given the indices as its last input, with the attributes `entries` and
`merged`, so that its kernel can multiply each distinct entry once.
"""

from collections import Counter
from dataclasses import dataclass

from adamas.compiler.fusion import unshaped
from adamas.graph.primitives import reshape
from adamas.graph.value import Value

# With less, finding the repeats would cost much of what it saves.
_MIN_LOOKUPS = 32
_MIN_MATRIX_SIDE = 32


@dataclass(frozen=True)
class Lookup:
    """The embedding lookup beside a product."""

    indices: Value
    entries: int
    """The length of the table."""
    merged: bool
    """If so, only the sum of the results that share an index matters. If not, the left operand repeats."""

    def attached_to(self, lowered: Value, lowered_indices: Value) -> Value:
        """Return the lowered product, with this lookup's indices and attributes."""
        product = unshaped(lowered)
        attrs = {**product.attrs, "entries": self.entries, "merged": self.merged}
        inputs = (*product.inputs, lowered_indices)
        return reshape(Value(product.op, inputs, product.shape, product.dtype, **attrs), lowered.shape)


def products_beside_lookups(order: list[Value]) -> dict[Value, Lookup]:
    """Return the products that read a lookup, and those that nothing reads but a table's gradient."""
    readers = Counter(source for value in order for source in value.inputs)
    lookups: dict[Value, Lookup] = {}
    for value in order:
        if value.op in ("matmul", "outer_sum"):
            left = unshaped(value.inputs[0])
            if left.op == "take" and left.attrs["axis"] == 0:
                table, indices = left.inputs
                lookups[value] = Lookup(indices, table.shape[0], merged=False)
        elif value.op == "scatter_add":
            indices, gradient = value.inputs
            terms = [gradient]
            while terms:
                term = terms.pop()
                if readers[term] == 1 and term.has_rows and term.size == gradient.size:
                    if term.op in ("add", "reshape"):
                        terms += term.inputs
                    elif term.op == "matmul":
                        lookups[term] = Lookup(indices, value.shape[0], merged=True)
    return {product: lookup for product, lookup in lookups.items() if _is_worthwhile(product, lookup.indices)}


def _is_worthwhile(product: Value, indices: Value) -> bool:
    left = product.inputs[0]
    has_line_for_each_index = (
        left.has_rows and indices.has_rows and left.size == indices.size * left.shape[-1]
    )
    is_large = indices.size >= _MIN_LOOKUPS and min(left.shape[-1], product.shape[-1]) >= _MIN_MATRIX_SIDE
    return has_line_for_each_index and is_large
