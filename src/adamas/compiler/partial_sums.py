"""Adding up the partial sums that the chunks of a row loop leave.

A weight that a step uses several times, as nested gradients and unrolled simulations do, has a gradient of
several terms. In a graph with fixed shapes, one `sum_chunks` op totals them all. Its terms share a buffer, in
which those of one row loop add to the very same partial sums.
"""

from collections import Counter

from adamas.compiler.fusion import LIGHT, unshaped
from adamas.compiler.target import Placement, Target
from adamas.graph.primitives import reshape
from adamas.graph.value import Value
from adamas.graph.walk import topological


def with_totals(writes: list[Value], target: Target, *, joins_terms: bool) -> list[Value]:
    """Return writes in which a `sum_chunks` op follows each op that sums by blocks."""
    order = topological(writes)
    readers = Counter(source for value in order for source in value.inputs)
    new: dict[Value, Value] = {}

    def is_term(source: Value, total: Value) -> bool:
        """Return whether `source` is a sum over chunks that only `total` reads."""
        while source.op == "reshape" and readers[source] == 1:
            source = source.inputs[0]
        return readers[source] == 1 and source.size == total.size and unshaped(new[source]).op == "sum_chunks"

    for old in order:
        value = old.with_inputs(new[source] for source in old.inputs)
        if old.op not in LIGHT and old.op != "parameter" and target.placement(value) is Placement.BLOCK_SUM:
            value = Value("sum_chunks", (value,), old.shape, old.dtype)
        elif joins_terms and old.op == "add" and all(is_term(source, old) for source in old.inputs):
            terms = [term for source in value.inputs for term in unshaped(source).inputs]
            value = reshape(Value("sum_chunks", terms, terms[0].shape, old.dtype), old.shape)
        new[old] = value
    return [new[write] for write in writes]
