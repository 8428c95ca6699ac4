"""The numbers of the rows, with which PyTorch spells `x[arange(len(x)), i]` and assignments to a slice.

A network cannot know a row's number. So it is a stand-in, which an indexing operator removes when it only
makes each row index itself. Any other use is refused.
"""

from collections.abc import Iterable

from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.symbolic_lengths import Length
from adamas.formats.onnx.reader.tensors import Dynamic, Tensor, mixes_rows_error
from adamas.graph.value import ROWS, Value, parameter
from adamas.graph.walk import topological

_ROW_NUMBER = parameter("row number", (ROWS,), "int64")
_VIEWS = ("broadcast", "broadcast_to", "reshape", "reshape_to", "transpose")


def row_numbers(builder: NetworkBuilder, dtype: str) -> Dynamic:
    tensor = Dynamic(_ROW_NUMBER, ((0,),), builder.batch, builder.shapes, "int64")
    return tensor.with_value(_ROW_NUMBER, dtype)


def _viewed(value: Value) -> Value:
    while value.op in _VIEWS or (value.op == "cast" and value.dtype in ("int32", "int64")):
        value = value.inputs[0]
    return value


def other_coordinates(builder: NetworkBuilder, indices: Tensor) -> list[Tensor]:
    """If each tuple of indices starts with its own row's number, return the parts that follow that."""
    op_type, parts, attributes = builder.origin(indices)
    if op_type != "Concat" or indices.axis(attributes["axis"]) != indices.ndim - 1:
        return []
    first, *others = parts
    is_own_row = (
        isinstance(first, Dynamic) and first.axis_map[0] == (0,) and _viewed(first.value) == _ROW_NUMBER
    )
    return others if is_own_row and first.shape[-1] == 1 else []


def within_row(builder: NetworkBuilder, indices: Tensor, length: Length) -> Tensor | None:
    """If indices into merged rows are `i + row * length`, return `i`."""
    op_type, terms, _ = builder.origin(indices)
    for own, offset in (terms, terms[::-1]) if op_type == "Add" else ():
        op_type, factors, _ = builder.origin(offset)
        for rows, stride in (factors, factors[::-1]) if op_type == "Mul" else ():
            is_rows = isinstance(rows, Dynamic) and _viewed(rows.value) == _ROW_NUMBER
            if is_rows and not isinstance(stride, Dynamic) and stride.array.ravel().tolist() == [length]:
                return own  # type: ignore[no-any-return]
    return None


def refuse_if_used(outputs: Iterable[Value]) -> None:
    if _ROW_NUMBER in topological(outputs):
        raise mixes_rows_error()
