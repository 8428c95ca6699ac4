"""Ops that move, repeat or look up elements."""

from collections.abc import Mapping

import numpy as np

from adamas.formats.onnx.writer.builder import FLOAT, INT64, Builder, Operand
from adamas.formats.onnx.writer.tensors import ChannelsFirst, Result, Rule, Tensors, channels_first
from adamas.graph.value import ROWS, UNKNOWN, Shape, Value

_FAR = 2**63 - 1


def _reshaped(op: Builder, x: str, old: Shape, new: Shape) -> str:
    if UNKNOWN not in new:
        return op("Reshape", x, new)
    if new.count(UNKNOWN) == 1:
        return op("Reshape", x, [0 if n == ROWS else -1 if n is UNKNOWN else n for n in new])
    open_axes = (axis for axis, n in enumerate(old) if n is UNKNOWN)
    lengths: list[Operand] = [op.length(x, next(open_axes)) if n is UNKNOWN else [n] for n in new]
    return op("Reshape", x, op.joined(lengths, 0))


def _reshape(tensors: Tensors, value: Value) -> Result:
    """One-dimensional layers are two-dimensional ones between reshapes, which keep the channels."""
    (x,) = value.inputs
    if tensors.is_first(x) and len(value.shape) > 2 and x.shape[-1] == value.shape[-1] != UNKNOWN:
        old, new = (tuple(v.shape[axis] for axis in channels_first(len(v.shape))) for v in (x, value))
        return ChannelsFirst(_reshaped(tensors.op, tensors.first(x), old, new))
    if tensors.is_first(x) and x.size == x.shape[-1] != UNKNOWN:
        return _reshaped(tensors.op, tensors.first(x), x.shape, value.shape)
    return _reshaped(tensors.op, tensors.last(x), x.shape, value.shape)


def _transpose(tensors: Tensors, value: Value) -> Result:
    (x,), axes = value.inputs, list(value.attrs["axes"])
    if tensors.is_first(x):
        return tensors.op.transposed(tensors.first(x), [channels_first(len(axes)).index(a) for a in axes])
    if len(axes) > 2 and x.has_rows and axes == [0, *range(2, len(axes)), 1]:
        return ChannelsFirst(tensors.last(x))
    return tensors.op.transposed(tensors.last(x), axes)


def _slice(tensors: Tensors, value: Value) -> Result:
    axis, (start, stop, step) = value.attrs["axis"], value.attrs["part"]
    begin, end = (0, _FAR) if step > 0 else (-1, -_FAR)
    ends = [[usual if n is None else max(-_FAR, min(n, _FAR))] for n, usual in ((start, begin), (stop, end))]
    return tensors.in_any_layout(
        value, lambda xs, order: tensors.op("Slice", *xs, *ends, [order.index(axis)], [step])
    )


def _concatenate(tensors: Tensors, value: Value) -> Result:
    return tensors.in_any_layout(
        value, lambda xs, order: tensors.op.joined(xs, order.index(value.attrs["axis"]))
    )


def _pad(tensors: Tensors, value: Value) -> Result:
    def make(xs: list[str], order: list[int]) -> str:
        pads = [value.attrs[side] * (a == value.attrs["axis"]) for side in ("before", "after") for a in order]
        return tensors.op("Pad", *xs, pads)

    return tensors.in_any_layout(value, make)


def _spread(tensors: Tensors, number: Operand, value: Value) -> str:
    """Any unknown length of `value` is that of its first input."""
    like = tensors.last(value.inputs[0])
    lengths: list[Operand] = [
        tensors.rows() if n == ROWS else tensors.op.length(like, axis) if n is UNKNOWN else [n]
        for axis, n in enumerate(value.shape)
    ]
    return tensors.op("Expand", number, tensors.op.joined(lengths, 0))


def _if_training(tensors: Tensors, value: Value) -> Result:
    otherwise = value.inputs[1]
    return otherwise if otherwise.shape else _spread(tensors, tensors.last(otherwise), value)


def _length(tensors: Tensors, value: Value) -> Result:
    (x,), axis, op = value.inputs, value.attrs["axis"], tensors.op
    name = tensors.first(x) if tensors.is_first(x) else tensors.last(x)
    axis = channels_first(len(x.shape)).index(axis) if tensors.is_first(x) else axis
    return op("Cast", op("Gather", op("Shape", name), np.int64(axis)), to=FLOAT)


def along_rows(op: Builder, x: str, places: str) -> str:
    """For each row, the entries along its first axis at its own places."""
    return op("GatherND", x, op("Unsqueeze", places, [2]), batch_dims=1)


def _take(tensors: Tensors, value: Value) -> Result:
    op, axis, rank = tensors.op, value.attrs["axis"], len(value.shape)
    x, indices = map(tensors.last, value.inputs)
    last = op("Sub", op("Cast", op.length(x, axis), to=FLOAT), 1)
    held = op("Min", op("Where", op("Greater", indices, 0), indices, 0), last)
    places = op("Cast", held, to=INT64)
    if not axis:
        return op("Gather", x, places)
    swapped = [{1: axis, axis: 1}.get(a, a) for a in range(rank)]
    return op.transposed(along_rows(op, op.transposed(x, swapped), places), swapped)


def _embedding(tensors: Tensors, value: Value) -> Result:
    """Gather fails past its table's end, but counts negative indices back. So bad ones are sent past it."""
    op, (table, indices) = tensors.op, value.inputs
    places = tensors.integers.get(indices) or op("Cast", tensors.last(indices), to=INT64)
    is_sound = op("Greater", places, np.int64(-1))
    if indices not in tensors.integers:
        is_sound = op("And", is_sound, op("Equal", op("Floor", tensors.last(indices)), tensors.last(indices)))
    return op("Gather", tensors.last(table), op("Where", is_sound, places, np.int64(table.shape[0])))


RULES: Mapping[str, Rule] = {
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "concatenate": _concatenate,
    "pad": _pad,
    "length": _length,
    "take": _take,
    "embedding": _embedding,
    "if_training": _if_training,
    "uniform": lambda tensors, value: _spread(tensors, 0.5, value),
    "broadcast": lambda tensors, value: _spread(tensors, tensors.last(value.inputs[0]), value),
}
