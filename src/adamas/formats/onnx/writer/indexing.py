"""The rules for ops that look up, scatter and sort elements."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import helper

from adamas.formats.onnx.writer.builder import (
    DOUBLE,
    FLOAT,
    INT32,
    INT64,
    GraphBuilder,
    Operand,
    element_type,
)
from adamas.formats.onnx.writer.converter import Converted, GraphConverter, Rule
from adamas.graph import views
from adamas.graph.value import Value


def _clamped(op: GraphConverter, indices: Value, x: str, axis: int) -> str:
    """Return int64 indices that lie within an axis of `x`. NaN counts as 0."""
    length = op("Gather", op("Shape", x), np.int64(axis))
    if indices.dtype != "float32":
        wide = op("Cast", op.tensor(indices), to=INT64)
        return op("Min", op("Max", wide, np.int64(0)), op("Sub", length, np.int64(1)))
    positive = op("Where", op("Greater", op.tensor(indices), 0), op.tensor(indices), 0)
    return op("Cast", op("Min", positive, op("Sub", op("Cast", length, to=FLOAT), 1)), to=INT64)


def _spread(op: GraphBuilder, x: str, others: Sequence[str], rank: int, axis: int | None) -> str:
    """Broadcast `x` with other tensors of its rank, except along `axis`."""
    is_axis: Operand = np.arange(rank) == axis
    lengths = (op("Where", is_axis, np.int64(1), op("Shape", other)) for other in others)
    return op("Expand", x, op("Max", *lengths))


def _take(op: GraphConverter, value: Value) -> Converted:
    (source, given), axis = value.inputs, value.attrs["axis"]
    x = op.tensor(source)
    indices = _clamped(op, given, x, axis)
    if not axis:
        return op("Gather", x, indices)
    if given.ndim < source.ndim:
        indices = op("Unsqueeze", indices, [a for a in range(1, source.ndim) if a != axis])
    lengths = views.aligned(given.shape, source.ndim, axis)
    if all(length == 1 for a, length in enumerate(lengths) if a != axis):
        return op("Gather", x, op("Reshape", indices, [-1]), axis=axis)
    if any(n != m for a, (n, m) in enumerate(zip(source.shape, value.shape, strict=True)) if a != axis):
        x = _spread(op, x, [indices], value.ndim, axis)
    return op("GatherElements", x, _spread(op, indices, [x], value.ndim, axis), axis=axis)


def _scatter(op: GraphConverter, value: Value) -> Converted:
    axis, rank = value.attrs["axis"], value.ndim
    x, updates = op.tensor(value.inputs[0]), op.tensor(value.inputs[2])
    indices = _clamped(op, value.inputs[1], x, axis)
    x = _spread(op, x, [indices, updates], rank, axis)
    indices = _spread(op, _spread(op, indices, [updates], rank, None), [x], rank, axis)
    updates = op("Expand", updates, op("Shape", indices))
    reduction = {"sum": "add", "max": "max"}[value.attrs["reduction"]]
    result = op("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)
    if reduction == "add" or value.dtype != "float32":
        return result
    # A runtime's maximum may skip NaN, but its sum cannot.
    nans = [op("Where", op("IsNaN", each), each, 0) for each in (x, updates)]
    return op("Add", result, op("ScatterElements", nans[0], indices, nans[1], axis=axis, reduction="add"))


def _argsort(op: GraphConverter, value: Value) -> Converted:
    """TopK is stable, but has no place for NaN. In float64 there is room for it past float32's infinity."""
    (x,), count = value.inputs, value.attrs["count"]
    keys = op("Cast", op.tensor(x), to=DOUBLE if x.dtype == "float32" else INT64)
    if x.dtype == "float32":
        keys = op("Where", op("IsNaN", op.tensor(x)), np.float64(1e300), op("Min", keys, np.float64(1e200)))
    kept = op.length(keys, -1) if count is None else [count]
    _, order = op.multi_output(2, "TopK", keys, kept, largest=int(value.attrs["descending"]))
    return op("Cast", order, to=INT32)


def _cumprod(op: GraphConverter, value: Value) -> Converted:
    """ONNX has no running product, so scan the axis."""
    x, axis = op.tensor(value.inputs[0]), value.attrs["axis"]
    ones = op("Expand", np.ones((), value.dtype), op("Shape", op("Gather", x, np.int64(0), axis=axis)))
    names = before, factor, after, result = [op.name(n) for n in ("before", "factor", "after", "product")]
    nodes = [
        helper.make_node("Mul", [before, factor], [after]),
        helper.make_node("Identity", [after], [result]),
    ]
    ports = [helper.make_tensor_value_info(name, element_type(value.dtype), None) for name in names]
    body = helper.make_graph(nodes, "cumprod", ports[:2], ports[2:])
    axes = {"scan_input_axes": [axis], "scan_output_axes": [axis]}
    return op.multi_output(2, "Scan", ones, x, body=body, num_scan_inputs=1, **axes)[1]


RULES: Mapping[str, Rule] = {"take": _take, "scatter": _scatter, "argsort": _argsort, "cumprod": _cumprod}
