"""The types at the borders of a network or of a traced function."""

from adamas.graph.value import Value, as_number, as_value

_VIEWS = frozenset({"reshape", "slice", "transpose", "broadcast", "masked"})


def as_result(operand: object) -> Value:
    """Return what a layer or a model gives: a comparison becomes 0.0 or 1.0, unless it was cast to bool."""
    source = value = as_value(operand)
    while value.dtype == "bool" and (source.op in _VIEWS or source.op == "call"):
        source = source.inputs[source.attrs.get("input_count", 0)]
    return value if value.dtype == "bool" and source.op == "cast" else as_number(value)
