"""The rules for ops that rearrange, repeat or look up elements."""

from collections.abc import Mapping

import numpy as np
from onnx import TensorProto

from adamas.formats.onnx.writer.builder import FLOAT, INT64, GraphBuilder, Operand
from adamas.formats.onnx.writer.converter import ChannelsFirst, Converted, GraphConverter, Rule, nchw_axes
from adamas.graph.dtypes import INTEGERS
from adamas.graph.open_lengths import lengths_from
from adamas.graph.value import ROWS, UNKNOWN, Shape, Value

_INT64_MAX = 2**63 - 1


def _reshaped(op: GraphBuilder, x: str, old: Shape, new: Shape) -> str:
    if UNKNOWN not in new:
        return op("Reshape", x, new)
    if new.count(UNKNOWN) == 1:
        special = {ROWS: 0, UNKNOWN: -1}  # In ONNX, 0 copies the input's length and -1 takes what is left.
        return op("Reshape", x, [special.get(n, n) for n in new])
    open_axes = (axis for axis, n in enumerate(old) if n is UNKNOWN)
    lengths: list[Operand] = [op.length(x, next(open_axes)) if n is UNKNOWN else [n] for n in new]
    return op("Reshape", x, op.joined(lengths, 0))


def _reshape(op: GraphConverter, value: Value) -> Converted:
    """Stay channels-first if the channels are kept, as in the reshapes around a one-dimensional layer."""
    (x,) = value.inputs
    if op.is_channels_first(x) and value.ndim > 2 and x.shape[-1] == value.shape[-1] != UNKNOWN:
        old, new = (tuple(v.shape[axis] for axis in nchw_axes(v.ndim)) for v in (x, value))
        return ChannelsFirst(_reshaped(op, op.channels_first(x), old, new))
    if op.is_channels_first(x) and x.size == x.shape[-1] != UNKNOWN:
        return _reshaped(op, op.channels_first(x), x.shape, value.shape)
    return _reshaped(op, op.tensor(x), x.shape, value.shape)


def _transpose(op: GraphConverter, value: Value) -> Converted:
    (x,) = value.inputs
    axes = list(value.attrs["axes"])
    if op.is_channels_first(x):
        return op.transposed(op.channels_first(x), [nchw_axes(len(axes)).index(a) for a in axes])
    if len(axes) > 2 and x.has_rows and axes == [0, *range(2, len(axes)), 1]:
        return ChannelsFirst(op.tensor(x))
    return op.transposed(op.tensor(x), axes)


def _slice(op: GraphConverter, value: Value) -> Converted:
    axis = value.attrs["axis"]
    start, stop, step = value.attrs["part"]
    begin, end = (0, _INT64_MAX) if step > 0 else (-1, -_INT64_MAX)
    ends = [
        [default if n is None else max(-_INT64_MAX, min(n, _INT64_MAX))]
        for n, default in ((start, begin), (stop, end))
    ]
    return op.in_any_layout(value, lambda xs, order: op("Slice", *xs, *ends, [order.index(axis)], [step]))


def _concatenate(op: GraphConverter, value: Value) -> Converted:
    return op.in_any_layout(value, lambda xs, order: op.joined(xs, order.index(value.attrs["axis"])))


def _pad(op: GraphConverter, value: Value) -> Converted:
    def emit(xs: list[str], order: list[int]) -> str:
        axis = value.attrs["axis"]
        pads = [value.attrs[side] if a == axis else 0 for side in ("before", "after") for a in order]
        return op("Pad", *xs, pads)

    return op.in_any_layout(value, emit)


def _broadcast(op: GraphConverter, operand: Operand, value: Value) -> str:
    """Broadcast an operand to the shape of `value`, whose unknown lengths are those of its first input."""
    lengths: list[Operand] = []
    for axis, length in enumerate(value.shape):
        if length == ROWS:
            lengths.append(op.rows())
        else:
            lengths.append(op.length(op.tensor(value.inputs[0]), axis) if length is UNKNOWN else [length])
    return op("Expand", operand, op.joined(lengths or [[]], 0))


def _shaped_like(op: GraphConverter, value: Value) -> str:
    """Return any float tensor with the shape of a random op."""
    if value.inputs and (value.inputs[0].shape, value.inputs[0].dtype) == (value.shape, "float32"):
        return op.tensor(value.inputs[0])
    return _broadcast(op, 0, value)


def _if_training(op: GraphConverter, value: Value) -> Converted:
    otherwise = value.inputs[1]
    return otherwise if otherwise.shape else _broadcast(op, op.tensor(otherwise), value)


def _measured(op: GraphConverter, value: Value) -> str:
    """Return the length of the axis that an op names, as an int64 scalar."""
    (x,) = value.inputs
    axis = value.attrs["axis"]
    if op.is_channels_first(x):
        name = op.channels_first(x)
        axis = nchw_axes(x.ndim).index(axis)
    else:
        name = op.tensor(x)
    return op("Gather", op("Shape", name), np.int64(axis))


def _positions(op: GraphBuilder, count: str) -> str:
    return op("Cast", op("Range", np.int64(0), count, np.int64(1)), to=TensorProto.INT32)


def _crop_to(op: GraphConverter, value: Value) -> Converted:
    """Unlike a Slice, a Gather fails at run time if the axis is too short."""
    x, ruler = map(op.tensor, value.inputs)
    return op("Gather", x, _positions(op, op("Size", ruler)), axis=value.attrs["axis"])


def _to_rulers(op_type: str) -> Rule:
    def rule(op: GraphConverter, value: Value) -> Converted:
        x, *rulers = value.inputs
        lengths: list[Operand] = [
            op("Shape", op.tensor(n)) if isinstance(n, Value) else op.rows() if n == ROWS else [n]
            for n in lengths_from(value.shape, rulers)
        ]
        return op(op_type, op.tensor(x), op.joined(lengths or [[]], 0))

    return rule


def gather_rows(op: GraphBuilder, x: str, indices: str) -> str:
    """Return `x[row, indices[row]]` for each row."""
    return op("GatherND", x, op("Unsqueeze", indices, [2]), batch_dims=1)


def _embedding(op: GraphConverter, value: Value) -> Converted:
    """Look up rows of a table, so that a bad index fails at run time.

    Gather fails past the table's end but accepts negative indices, so every bad index is moved past the end.
    """
    table, source = value.inputs
    source = source.inputs[0] if source.op == "cast" and source.inputs[0].dtype in INTEGERS else source
    indices = op.tensor(source) if source.dtype == "int64" else op("Cast", op.tensor(source), to=INT64)
    is_valid = op("Greater", indices, np.int64(-1))
    if source.dtype == "float32":
        is_valid = op("And", is_valid, op("Equal", op("Floor", op.tensor(source)), op.tensor(source)))
    return op("Gather", op.tensor(table), op("Where", is_valid, indices, np.int64(table.shape[0])))


RULES: Mapping[str, Rule] = {
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "concatenate": _concatenate,
    "pad": _pad,
    "length": lambda op, value: op("Cast", _measured(op, value), to=FLOAT),
    "positions_along": lambda op, value: _positions(op, _measured(op, value)),
    "positions_up_to": lambda op, value: _positions(op, op("Cast", op.tensor(value.inputs[0]), to=INT64)),
    "crop_to": _crop_to,
    "reshape_to": _to_rulers("Reshape"),
    "broadcast_to": _to_rulers("Expand"),
    "embedding": _embedding,
    "if_training": _if_training,
    "uniform": lambda op, value: _broadcast(op, 0.5, value),
    "random_uniform": lambda op, value: op("RandomUniformLike", _shaped_like(op, value)),
    "random_normal": lambda op, value: op("RandomNormalLike", _shaped_like(op, value)),
    "broadcast": lambda op, value: _broadcast(op, op.tensor(value.inputs[0]), value),
}
