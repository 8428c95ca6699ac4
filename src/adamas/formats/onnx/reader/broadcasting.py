"""Bringing the operands of an op into one layout, and stretching tensors."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.onnx.reader.builder import Builder
from adamas.formats.onnx.reader.lengths import Length, Open, quotient
from adamas.formats.onnx.reader.tensors import Flow, Known, Tensor, mixing, with_rank
from adamas.graph import ops, primitives
from adamas.graph.value import ROWS, Value
from adamas.graph.walk import topological

_MOVES = ("reshape", "slice", "transpose", "concatenate")


def broadcast_shape(shapes: Sequence[Sequence[Length]]) -> tuple[Length, ...]:
    rank = max(map(len, shapes))
    lengths = [{shape[axis] for shape in shapes if len(shape) >= -axis} - {1} for axis in range(-rank, 0)]
    if any(len(distinct) > 1 for distinct in lengths):
        raise AdamasError(f"the shapes {' and '.join(str(tuple(s)) for s in shapes[:8])} do not broadcast.")
    return tuple(distinct.pop() if distinct else 1 for distinct in lengths)


def aligned(tensors: Sequence[Tensor], needed: Sequence[int] = ()) -> tuple[Flow, list[Tensor]]:
    """All of one rank, with the flows laid out as the largest is, which is also given."""
    tensors = [with_rank(x, max(len(x.shape) for x in tensors)) for x in tensors]
    flows = [x for x in tensors if isinstance(x, Flow)]
    lead = max(flows, key=lambda x: (int(x.value.size), x.order != sorted(x.order)))
    used = {axis for x in tensors for axis, n in enumerate(x.shape) if n != 1 or lead.groups[axis]}
    used.update(needed)

    def arranged(x: Flow) -> Flow:
        groups = tuple(group if axis in used else () for axis, group in enumerate(x.groups))
        return replace(x, groups=groups).arranged(lead.order, used)

    lead_now, tensors = arranged(lead), [arranged(x) if isinstance(x, Flow) else x for x in tensors]
    if any(isinstance(x, Flow) and x.groups != lead_now.groups for x in tensors):
        raise mixing()
    return lead_now, tensors


def for_every_row(array: Array, axis: int | None) -> Array:
    """A constant of a file whose batch is fixed may repeat itself for each row."""
    if axis is None:
        return array
    if not np.array_equal(
        np.broadcast_to(first := array.take([0], axis), array.shape), array, equal_nan=True
    ):
        raise mixing()
    return first


def combined(
    builder: Builder,
    function: Callable[..., Value],
    tensors: Sequence[Tensor],
    slot: str | None = None,
    kind: str | None = None,
) -> Flow:
    """An elementwise function. With a `slot` to name them, initializers that have axes are trained."""
    broadcast_shape([x.shape for x in tensors])
    flows = [x for x in tensors if isinstance(x, Flow)]
    if all(x is flows[0] or (isinstance(x, Known) and not x.shape) for x in tensors):
        lead, laid = flows[0], list(tensors)
    else:
        lead, laid = aligned(tensors)

    def value_of(x: Tensor, given: Tensor) -> Value:
        if isinstance(x, Flow):
            return x.value
        array = x.array
        if x.shape:
            array, shape = for_every_row(array, lead.rows_axis), [1] * len(lead.value.shape)
            for group, length in zip(lead.groups, array.shape, strict=True):
                shape[max(group, default=0)] *= length
            while len(shape) > 1 and shape[0] == 1:
                del shape[0]
            array = array.transpose(lead.order).reshape(shape)
        return builder.operand(slot or "constant", x, array, bool(slot and given.shape))

    return lead.holding(function(*map(value_of, laid, tensors)), kind)


def stretched(x: Flow, shape: Sequence[Length]) -> Flow:
    """Broadcast, by a choice between two equal sides, since a network has no op for it."""
    shape = broadcast_shape([x.shape, shape])
    x = replace(x, groups=((),) * (len(shape) - len(x.groups)) + x.groups)
    for axis, length in enumerate(shape):
        if x.shape[axis] != length:
            x, (place,) = x.along([axis])
            spread = (int(length), *(1,) * (len(x.value.shape) - place - 1))
            x = x.holding(
                ops.where(ops.reshape(primitives.positions(spread[0]), spread) < 0, x.value, x.value)
            )
    return x


def lifted(builder: Builder, x: Known, shape: Sequence[Length], rows_axis: int | None) -> Flow:
    """A constant, broadcast to a shape that has the batch along `rows_axis`."""
    like = builder.inputs[0]
    first = like.value[(slice(None), *[0] * (len(like.value.shape) - 1))]
    groups = tuple((0,) if axis == rows_axis else () for axis in range(len(shape)))
    zeros = Flow(primitives.reshape(ops.where(first < 0, 0, 0), (ROWS,)), groups, like.batch, x.kind)
    if rows_axis is not None and quotient(shape[rows_axis], like.batch) != 1:
        raise mixing()
    return stretched(
        combined(builder, Value.__add__, [zeros, x], "constant") if x.array.any() else zeros, shape
    )


def expanded(builder: Builder, x: Tensor, shape: Sequence[Length]) -> Tensor:
    shape = broadcast_shape([x.shape, shape])
    if isinstance(x, Flow):
        return stretched(x, shape)
    if opened := [axis for axis, length in enumerate(shape) if isinstance(length, Open) and length.rows]:
        return lifted(builder, x, shape, opened[0])
    builder.spend(lengths := [int(length) for length in shape])
    return replace(x, array=np.broadcast_to(x.array, lengths))


def is_zero(value: Value) -> bool:
    """Whether it is zeros that were only stretched and moved, as a recurrent layer's first state often is."""
    zeros: set[Value] = set()
    for each in topological([value], stop=lambda v: v.op not in (*_MOVES, "where")):
        sources = each.inputs[1:] if each.op == "where" else each.inputs
        if each.attrs.get("number") == 0 or (each.op in (*_MOVES, "where") and zeros.issuperset(sources)):
            zeros.add(each)
    return value in zeros
