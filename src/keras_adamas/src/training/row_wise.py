"""Finding out whether values of fixed shapes treat each row of a batch alone."""

from collections.abc import Collection, Sequence

from adamas.compiler.row_inference import RULES
from adamas.graph.value import Value
from adamas.graph.walk import dependents, topological


def row_wise_ops(
    outputs: Sequence[Value], inputs: Collection[Value], rows: int
) -> dict[Value, Sequence[int]] | None:
    """Return the values that carry rows, inputs first, or None if one row may affect another's outputs.

    Each comes with the places of the inputs that it reads by rows. Its first axis may also be a multiple of
    the rows, as after `reshape(x, (-1, width))`.
    """
    order = topological(outputs, stop=inputs.__contains__)
    from_data = dependents(order, inputs)
    found: dict[Value, Sequence[int]] = dict.fromkeys(outputs, ())
    for value in filter(found.__contains__, reversed(order)):
        if not value.shape or value.shape[0] % rows:
            return None
        if value in inputs:
            continue
        places = _inputs_by_rows(value)
        if places is None or any(x in from_data for n, x in enumerate(value.inputs) if n not in places):
            return None
        found[value] = places
        found |= {value.inputs[place]: () for place in places}
    return {value: found[value] for value in order if value in found}


def _inputs_by_rows(value: Value) -> Sequence[int] | None:
    if value.op == "reshape":
        return [0]
    use = RULES[value.op](value) if value.op in RULES else None
    return use.inputs if use and use.keeps_rows else None
