"""The model's inputs and outputs, which keep the file's layouts."""

import onnx

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.builder import Builder
from adamas.formats.onnx.reader.file import kind_of, shown
from adamas.formats.onnx.reader.lengths import BATCH, Length
from adamas.formats.onnx.reader.registry import ANY_KIND
from adamas.formats.onnx.reader.tensors import Flow, Tensor
from adamas.graph.value import MAX_SIZE, UNKNOWN, Value
from adamas.nn.network import input_value


def input_flow(info: onnx.ValueInfoProto, number: int, batch: Length | None) -> Flow:
    """`batch` is that of the inputs before it."""
    if not info.type.HasField("tensor_type"):
        raise AdamasError("it is not a tensor. Sequences, maps and optional values are not supported.")
    if (kind := kind_of(info.type.tensor_type.elem_type)) not in ANY_KIND:
        raise AdamasError(f"the type {kind} is not supported. Export the model in float32.")
    dims = info.type.tensor_type.shape.dim
    lengths = [d.dim_value if d.HasField("dim_value") and d.dim_value != -1 else None for d in dims]
    if not lengths:
        raise AdamasError("it declares no axes, but its first must be the batch.")
    if any(n is not None and not 0 < n <= MAX_SIZE for n in lengths):
        raise AdamasError(f"its shape {shown(lengths)} is empty, or past the limit of {MAX_SIZE:,} elements.")
    if None in lengths[2:]:
        raise AdamasError(
            f"its shape is {shown(lengths)}, but only the batch and the axis after it may be open. "
            "Export it with the others fixed."
        )
    own = lengths[0] or BATCH
    if batch not in (None, own):
        raise AdamasError(f"its first axis has length {own}, but must be the batch, of length {batch}.")
    value = input_value(number, tuple(n or UNKNOWN for n in lengths[1:]))
    return Flow(value, tuple((axis,) if axis or own != 1 else () for axis in range(len(lengths))), own, kind)


def output_value(builder: Builder, name: str, y: Tensor) -> Value:
    if not isinstance(y, Flow):
        raise AdamasError("it does not depend on the inputs.")
    axes = list(range(len(y.shape)))
    if y.batch == 1 and y.shape[:1] != (1,):
        builder.notes.append(
            f"The output {name} has the shape {y.shape}, and gains an axis of rows before it."
        )
        return y.arranged(axes, axes).value
    if first := y.rows_axis or 0:
        builder.notes.append(
            f"The output {name} has the batch as its axis {first}, which is moved to the front."
        )
    return y.rows_first([first, *axes[:first], *axes[first + 1 :]])
