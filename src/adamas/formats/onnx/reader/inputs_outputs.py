"""Converting the model's inputs and outputs. They keep the order of axes that they have in the file."""

import onnx

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.protobuf import dtype_name, printable
from adamas.formats.onnx.reader.registry import ANY_DTYPE
from adamas.formats.onnx.reader.symbolic_lengths import BATCH, Length
from adamas.formats.onnx.reader.tensors import Dynamic, Tensor
from adamas.graph.value import MAX_SIZE, UNKNOWN
from adamas.nn.network import Port, input_value


def convert_input(info: onnx.ValueInfoProto, number: int, batch: Length | None) -> Dynamic:
    """Return input `number` as a tensor. `batch` is the batch size of the inputs before it, if any."""
    if not info.type.HasField("tensor_type"):
        raise AdamasError("it is not a tensor. Sequences, maps and optional values are not supported.")
    if (dtype := dtype_name(info.type.tensor_type.elem_type)) not in ANY_DTYPE:
        raise AdamasError(f"the type {dtype} is not supported. Export the model in float32.")
    dims = info.type.tensor_type.shape.dim
    lengths = [d.dim_value if d.HasField("dim_value") and d.dim_value != -1 else None for d in dims]
    if not lengths:
        raise AdamasError("it declares no axes, but its first must be the batch.")
    if any(n is not None and not 0 < n <= MAX_SIZE for n in lengths):
        raise AdamasError(
            f"its shape {printable(lengths)} is empty, or past the limit of {MAX_SIZE:,} elements."
        )
    if None in lengths[2:]:
        raise AdamasError(
            f"its shape is {printable(lengths)}, but only the batch and the axis after it may be open. "
            "Export it with the others fixed."
        )
    rows = lengths[0] or BATCH
    if batch not in (None, rows):
        raise AdamasError(f"its first axis has length {rows}, but must be the batch, of length {batch}.")
    value = input_value(number, tuple(n or UNKNOWN for n in lengths[1:]))
    rows_axes = () if rows == 1 else (0,)
    return Dynamic(value, (rows_axes, *((axis,) for axis in range(1, len(lengths)))), rows, dtype)


def convert_output(builder: NetworkBuilder, name: str, y: Tensor) -> Port:
    """Return an output with the rows first, and note it if that changes the file's shape."""
    if not isinstance(y, Dynamic):
        raise AdamasError("it does not depend on the inputs.")
    axes = list(range(y.ndim))
    if y.batch == 1 and y.shape[:1] != (1,):
        builder.notes.append(
            f"The output {name} has the shape {y.shape}, and gains an axis of rows before it."
        )
        return Port(name, y.rearranged(axes, axes).value)
    rows_axis = y.rows_axis or 0
    if rows_axis:
        builder.notes.append(
            f"The output {name} has the batch as its axis {rows_axis}, which is moved to the front."
        )
    return Port(name, y.rows_first([rows_axis, *axes[:rows_axis], *axes[rows_axis + 1 :]]))
