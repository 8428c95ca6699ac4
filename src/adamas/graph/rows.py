"""Giving a network's values a fixed number of rows, so that traced functions can use them like any array.

The compiler goes the other way, in `compiler/row_inference.py`.
"""

from collections.abc import Callable, Container, Mapping, Sequence

from adamas.graph.value import ROWS, Value, parameter
from adamas.graph.walk import topological


def mixes_rows(value: Value) -> bool:
    """Return whether this op combines the rows of a batch, as a sum over them does."""
    if value.op == "length":
        return value.inputs[0].has_rows and value.attrs["axis"] == 0
    reads_rows = value.op != "positions_along" and any(source.has_rows for source in value.inputs)
    return reads_rows and not value.has_rows


def with_row_count(outputs: Sequence[Value], replacements: Mapping[Value, Value], rows: int) -> list[Value]:
    """Return `outputs` with a first axis of length `rows` wherever they have `ROWS`.

    `outputs` must be in primitive ops. Each key of `replacements` is replaced by its value, which must have
    the key's type and, with `rows` for `ROWS`, its shape. The body of a scan keeps `ROWS`, which there stands
    for the rows of the scan itself.
    """
    fixed: dict[Value, Value] = {}
    for value in topological(outputs, stop=replacements.__contains__):
        shape = (rows, *value.shape[1:]) if value.has_rows else value.shape
        if value in replacements:
            new = replacements[value]
            if (new.shape, new.dtype) != (shape, value.dtype):
                raise ValueError(f"{new} cannot replace {value} in a batch of {rows} rows")
        else:
            new = Value(
                value.op, [fixed[source] for source in value.inputs], shape, value.dtype, **value.attrs
            )
        fixed[value] = new
    return [fixed[value] for value in outputs]


def by_rows(build: Callable[..., Value], *operands: Value, batched: Container[int] = (0,)) -> Value:
    """Call a function that needs `ROWS` on operands of fixed shapes.

    `batched` has the positions of the operands whose first axis is the rows. The first operand is one.
    """
    if operands[0].has_rows:
        return build(*operands)
    stand_ins = [
        parameter(f"operand {n}", (ROWS, *x.shape[1:]) if n in batched else x.shape, x.dtype)
        for n, x in enumerate(operands)
    ]
    replacements = dict(zip(stand_ins, operands, strict=True))
    return with_row_count([build(*stand_ins)], replacements, operands[0].shape[0])[0]
