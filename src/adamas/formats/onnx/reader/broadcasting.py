"""Broadcasting, and bringing the operands of an elementwise op into one layout."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.symbolic_lengths import Length, SymbolicLength, quotient
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor, mixes_rows_error
from adamas.graph import ops, primitives
from adamas.graph.value import ROWS, Value
from adamas.graph.walk import topological

REARRANGING_OPS = ("reshape", "slice", "transpose", "concatenate")


def broadcast_shape(shapes: Sequence[Sequence[Length]]) -> tuple[Length, ...]:
    rank = max(map(len, shapes))
    lengths = [{shape[axis] for shape in shapes if len(shape) >= -axis} - {1} for axis in range(-rank, 0)]
    if any(len(distinct) > 1 for distinct in lengths):
        raise AdamasError(f"the shapes {' and '.join(str(tuple(s)) for s in shapes[:8])} do not broadcast.")
    return tuple(distinct.pop() if distinct else 1 for distinct in lengths)


def align_layouts(tensors: Sequence[Tensor], needed: Sequence[int] = ()) -> tuple[Dynamic, list[Tensor]]:
    """Give all tensors one rank, and all dynamic ones the layout of the largest, so that least data moves.

    Returns that largest tensor and the list. The axes in `needed` get a value axis even at length 1.
    """
    rank = max(x.ndim for x in tensors)
    tensors = [x.unsqueezed(range(rank - x.ndim)) for x in tensors]
    dynamic = [x for x in tensors if isinstance(x, Dynamic)]
    largest = max(dynamic, key=lambda x: (int(x.value.size), x.memory_order != sorted(x.memory_order)))
    used = {axis for x in tensors for axis, n in enumerate(x.shape) if n != 1 or largest.axis_map[axis]}
    used.update(needed)

    def rearranged(x: Dynamic) -> Dynamic:
        axis_map = tuple(value_axes if axis in used else () for axis, value_axes in enumerate(x.axis_map))
        return replace(x, axis_map=axis_map).rearranged(largest.memory_order, used)

    template = rearranged(largest)
    tensors = [rearranged(x) if isinstance(x, Dynamic) else x for x in tensors]
    if any(isinstance(x, Dynamic) and x.axis_map != template.axis_map for x in tensors):
        raise mixes_rows_error()
    return template, tensors


def _in_layout_of(template: Dynamic, array: Array) -> Array:
    """Rearrange a constant of the same rank so that it broadcasts against `template.value`."""
    if template.rows_axis is not None:  # With a fixed batch size, a constant may be repeated for each row.
        first_row = array.take([0], template.rows_axis)
        if not np.array_equal(np.broadcast_to(first_row, array.shape), array, equal_nan=True):
            raise mixes_rows_error()
        array = first_row
    shape = [1] * template.value.ndim
    for value_axes, length in zip(template.axis_map, array.shape, strict=True):
        shape[max(value_axes, default=0)] *= length
    while len(shape) > 1 and shape[0] == 1:
        del shape[0]
    return array.transpose(template.memory_order).reshape(shape)


def apply_elementwise(
    builder: NetworkBuilder,
    function: Callable[..., Value],
    tensors: Sequence[Tensor],
    weight_name: str | None = None,
    dtype: str | None = None,
) -> Dynamic:
    """Apply an elementwise function of values to tensors that broadcast, of which one at least is dynamic.

    If `weight_name` is given, an initializer that is not a scalar becomes a trained weight of that name.
    """
    broadcast_shape([x.shape for x in tensors])
    template = next(x for x in tensors if isinstance(x, Dynamic))
    aligned = list(tensors)
    if not all(x is template or (isinstance(x, Constant) and not x.shape) for x in tensors):
        template, aligned = align_layouts(tensors)

    def value_of(x: Tensor, original: Tensor) -> Value:
        if isinstance(x, Dynamic):
            return x.value
        array = _in_layout_of(template, x.array) if x.shape else x.array
        return builder.operand(
            weight_name or "constant", x, array, may_learn=bool(weight_name and original.shape)
        )

    return template.with_value(function(*map(value_of, aligned, tensors)), dtype)


def broadcast_dynamic(x: Dynamic, shape: Sequence[Length]) -> Dynamic:
    """Broadcast `x` against `shape`. A network has no such op, so this uses a `where` of equal branches."""
    shape = broadcast_shape([x.shape, shape])
    x = x.unsqueezed(range(len(shape) - x.ndim))
    for axis, length in enumerate(shape):
        if x.shape[axis] != length:
            x, (value_axis,) = x.for_op_along([axis])
            x = x.with_value(ops.where(indices_along(x.value, value_axis, int(length)) < 0, x.value, x.value))
    return x


def indices_along(value: Value, value_axis: int, count: int) -> Value:
    """Return the numbers below `count`, shaped to broadcast along this axis of `value`."""
    return ops.reshape(primitives.positions(count), (count, *(1,) * (value.ndim - value_axis - 1)))


def constant_to_dynamic(
    builder: NetworkBuilder, x: Constant, shape: Sequence[Length], rows_axis: int | None
) -> Dynamic:
    """Broadcast a constant to a shape that has the batch along `rows_axis`."""
    model_input = builder.inputs[0]
    first_element = model_input.value[(slice(None), *[0] * (model_input.value.ndim - 1))]
    axis_map = tuple((0,) if axis == rows_axis else () for axis in range(len(shape)))
    zeros = Dynamic(
        primitives.reshape(ops.where(first_element < 0, 0, 0), (ROWS,)), axis_map, model_input.batch, x.dtype
    )
    if rows_axis is not None and quotient(shape[rows_axis], model_input.batch) != 1:
        raise mixes_rows_error()
    y = apply_elementwise(builder, Value.__add__, [zeros, x], "constant") if x.array.any() else zeros
    return broadcast_dynamic(y, shape)


def broadcast_to(builder: NetworkBuilder, x: Tensor, shape: Sequence[Length]) -> Tensor:
    """Broadcast any tensor against `shape`. A constant becomes dynamic if the shape depends on the batch."""
    shape = broadcast_shape([x.shape, shape])
    if isinstance(x, Dynamic):
        return broadcast_dynamic(x, shape)
    if batch_axes := [
        axis for axis, length in enumerate(shape) if isinstance(length, SymbolicLength) and length.batch_power
    ]:
        return constant_to_dynamic(builder, x, shape, batch_axes[0])
    lengths = [int(length) for length in shape]
    builder.charge(lengths)
    return replace(x, array=np.broadcast_to(x.array, lengths))


def is_zero(value: Value) -> bool:
    """Return whether a value is zeros that were only broadcast and rearranged, as initial states are."""
    transparent = (*REARRANGING_OPS, "where")
    zeros: set[Value] = set()
    for node in topological([value], stop=lambda v: v.op not in transparent):
        sources = node.inputs[1:] if node.op == "where" else node.inputs
        if node.attrs.get("number") == 0 or (node.op in transparent and zeros.issuperset(sources)):
            zeros.add(node)
    return value in zeros
