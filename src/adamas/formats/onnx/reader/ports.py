"""Converting a graph's inputs and outputs. Each has the rows first here, whatever the file has."""

from collections.abc import Sequence

import onnx

from adamas.errors import AdamasError
from adamas.formats.onnx.reader import protobuf
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.element_types import HELD_AS, as_type
from adamas.formats.onnx.reader.protobuf import printable
from adamas.formats.onnx.reader.symbolic_lengths import BATCH, quotient
from adamas.formats.onnx.reader.tensors import Dynamic, Tensor
from adamas.graph import ops
from adamas.graph.value import MAX_SIZE, UNKNOWN, Value
from adamas.nn.network import Port, input_value

_TIME_MAJOR_INPUTS = (0, 5, 6)
"""The places of a recurrent node's sequence and initial states."""
_KEEPING_AXES = {"Cast": 0, "Dropout": 0, "Gather": 1, "Identity": 0, "Slice": 0, "Split": 0}
"""Operators that keep the first two axes of the input at this place."""


def time_major_names(graph: onnx.GraphProto) -> set[str]:
    """Return the tensors whose second axis a recurrent node takes for the batch."""
    names: set[str] = set()
    for node in reversed(graph.node):
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        if node.op_type in ("RNN", "GRU", "LSTM") and not attributes.get("layout"):
            names.update(name for place, name in enumerate(node.input) if place in _TIME_MAJOR_INPUTS)
        elif node.op_type in _KEEPING_AXES and not names.isdisjoint(node.output):
            names.update(node.input[_KEEPING_AXES[node.op_type] :][:1])
    return names


def declared_lengths(info: onnx.ValueInfoProto) -> list[int | None]:
    """Return a tensor's shape, with None for each open length."""
    if not info.type.HasField("tensor_type"):
        raise AdamasError("it is not a tensor. Sequences, maps and optional values are not supported.")
    dims = info.type.tensor_type.shape.dim
    lengths = [d.dim_value if d.HasField("dim_value") and d.dim_value != -1 else None for d in dims]
    if any(n is not None and not 0 < n <= MAX_SIZE for n in lengths):
        raise AdamasError(
            f"its shape {printable(lengths)} is empty, or past the limit of {MAX_SIZE:,} elements."
        )
    return lengths


def batch_axes(inputs: Sequence[onnx.ValueInfoProto], time_major: set[str]) -> list[int]:
    """Return the axis of each input that is the batch.

    It is the first, unless a recurrent node shows otherwise, or another has the name of the first input's.
    """
    axes: list[int] = []
    batch_name = ""
    for info in inputs:
        names = [dim.dim_param for dim in info.type.tensor_type.shape.dim]
        axis = int(info.name in time_major and len(names) > 1)
        if not axes:
            batch_name = "".join(names[axis : axis + 1])
        elif batch_name and names.count(batch_name) == 1 and not axis:
            axis = names.index(batch_name)
        axes.append(axis)
    return axes


def convert_input(
    builder: NetworkBuilder, info: onnx.ValueInfoProto, batch_axis: int = 0
) -> tuple[Port, Dynamic]:
    """Return the next input, and its tensor. The first one sets the builder's batch size."""
    lengths, name = declared_lengths(info), printable(info.name)
    dtype = protobuf.dtype_name(info.type.tensor_type.elem_type)
    if not lengths and not (
        builder.inputs and builder.batch == 1 and info.type.tensor_type.HasField("shape")
    ):
        raise AdamasError("it declares no axes, but its first must be the batch.")
    if not builder.inputs:
        builder.batch = lengths[batch_axis] or BATCH
    axes = list(range(len(lengths)))
    if builder.batch == 1 and lengths[:1] == [1]:
        del axes[0]
    elif builder.batch == 1:
        builder.notes.append(
            f"The input {name} has the shape {tuple(lengths)}, and takes an axis of rows before it."
        )
    elif (rows := lengths[axes.pop(batch_axis)] or BATCH) != builder.batch:
        raise AdamasError(
            f"its axis {batch_axis} has length {rows}, but must be the batch, of length {builder.batch}."
        )
    elif batch_axis:
        builder.notes.append(
            f"The input {name} has the batch as its axis {batch_axis}, which is moved to the front."
        )
    value = input_value(len(builder.inputs), tuple(lengths[a] or UNKNOWN for a in axes))
    rows_axes = () if builder.batch == 1 else (0,)
    axis_map = tuple((1 + axes.index(a),) if a in axes else rows_axes for a in range(len(lengths)))
    return Port(name, value), Dynamic(as_type(value, dtype), axis_map, builder.batch, builder.shapes, dtype)


def convert_output(builder: NetworkBuilder, name: str, y: Tensor) -> Port:
    if not isinstance(y, Dynamic):
        raise AdamasError("it does not depend on the inputs.")
    return Port(name, ops.cast(_rows_first(builder, name, y), HELD_AS[y.dtype]))


def _rows_first(builder: NetworkBuilder, name: str, y: Dynamic) -> Value:
    """Return an output with the rows first, and note it if that changes the file's shape."""
    axes = list(range(y.ndim))
    if y.batch == 1 and y.shape[:1] != (1,):
        builder.notes.append(
            f"The output {name} has the shape {y.shape}, and gains an axis of rows before it."
        )
        return y.rearranged(axes, axes).with_rows().value
    if y.batch != 1 and y.rows_axis is None:
        raise AdamasError(f"its shape {y.shape} lacks the batch axis.")
    rows_axis = y.rows_axis or 0
    count = quotient(y.shape[rows_axis], y.batch)
    if y.axis_map[rows_axis][:1] == (0,) and count is not None and count != 1:
        builder.notes.append(f"The output {name} has the shape {y.shape}, from which the batch is split off.")
        y = y.reshaped([*y.shape[:rows_axis], y.batch, count, *y.shape[rows_axis + 1 :]])
        axes.append(len(axes))
    if rows_axis:
        builder.notes.append(
            f"The output {name} has the batch as its axis {rows_axis}, which is moved to the front."
        )
    return y.rows_first([rows_axis, *axes[:rows_axis], *axes[rows_axis + 1 :]])
