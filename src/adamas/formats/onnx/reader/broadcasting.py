"""Broadcasting, and bringing the operands of an elementwise op into one layout."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.element_types import as_type, scalar
from adamas.formats.onnx.reader.symbolic_lengths import Length, as_scalar, has_batch, is_open, quotient
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor, mixes_rows_error
from adamas.graph import primitives, views
from adamas.graph.value import Value
from adamas.graph.walk import topological
from adamas.nn.network import MOVES


def may_be_equal(first: Length, second: Length) -> bool:
    """Return whether two lengths are equal, or are both open, so that only real inputs can tell."""
    return first == second or (is_open(first) and is_open(second) and has_batch(first) == has_batch(second))


def broadcast_shape(shapes: Sequence[Sequence[Length]]) -> tuple[Length, ...]:
    """Return the shape to which these broadcast. Of several open lengths along an axis, it has the last."""
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        lengths = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1] or [1]
        if not all(may_be_equal(length, lengths[-1]) for length in lengths):
            described = " and ".join(str(tuple(shape)) for shape in shapes[:8])
            raise AdamasError(f"the shapes {described} do not broadcast.")
        result.append(lengths[-1])
    return tuple(result)


def align_layouts(tensors: Sequence[Tensor], needed: Sequence[int] = ()) -> tuple[Dynamic, list[Tensor]]:
    """Give all tensors one rank, and all dynamic ones the layout of the largest, so that least data moves.

    Returns that largest tensor and the list. The axes in `needed` get a value axis even at length 1.
    """
    rank = max(x.ndim for x in tensors)
    tensors = [x.unsqueezed(range(rank - x.ndim)) for x in tensors]

    def priority(x: Dynamic) -> tuple[object, ...]:
        is_permuted = x.memory_order != sorted(x.memory_order)
        return x.rows_axis is not None, views.extent(x.value.shape[1:]), is_permuted

    largest = max((x for x in tensors if isinstance(x, Dynamic)), key=priority)
    used = {axis for x in tensors for axis, n in enumerate(x.shape) if n != 1 or largest.axis_map[axis]}
    used.update(needed)

    def rearranged(x: Dynamic, kept: set[int]) -> Dynamic:
        axis_map = tuple(value_axes if axis in kept else () for axis, value_axes in enumerate(x.axis_map))
        return replace(x, axis_map=axis_map).rearranged(largest.memory_order, kept)

    template, rows_axis = rearranged(largest, used), largest.rows_axis

    def aligned(x: Dynamic) -> Dynamic:
        if rows_axis is None or x.shape[rows_axis] != 1:
            if (x := rearranged(x, used)).axis_map != template.axis_map:
                raise mixes_rows_error()
            return x
        if x.rows_axis is not None:
            raise mixes_rows_error()
        x = rearranged(
            x, used - {rows_axis}
        )  # It is the same for all rows, and for what they are merged with.
        row: list[Length] = [1] * template.value.ndim
        for axis in used - {rows_axis}:
            row[template.axis_map[axis][0]] = x.shape[axis]
        axis_map = tuple(() if axis == rows_axis else axes for axis, axes in enumerate(template.axis_map))
        return replace(x, value=x.shapes.reshaped(x.value, row[1:]), axis_map=axis_map)

    return template, [aligned(x) if isinstance(x, Dynamic) else x for x in tensors]


def _first_row(array: Array, rows_axis: int) -> Array:
    """Undo the repeating of a constant for each row, which a fixed batch size allows."""
    first_row = array.take([0], rows_axis)
    if not np.array_equal(np.broadcast_to(first_row, array.shape), array, equal_nan=True):
        raise mixes_rows_error()
    return first_row


def _in_layout_of(template: Dynamic, array: Array) -> Array:
    """Rearrange a constant of the same rank so that it broadcasts against `template.value`."""
    if template.rows_axis is not None:
        array = _first_row(array, template.rows_axis)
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
    tensors = [as_dynamic(builder, x) if isinstance(x, Constant) and x.is_symbolic else x for x in tensors]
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


def as_dynamic(builder: NetworkBuilder, x: Tensor, weight_name: str = "constant") -> Dynamic:
    """Put a constant into the graph, as a tensor that is the same for every row."""
    if isinstance(x, Dynamic):
        return x
    shape = x.array.shape
    if x.is_symbolic:
        numbers = [as_scalar(length, x.dtype) for length in x.array.flat]
        value = as_type(views.concatenate([primitives.reshape(n, (1,)) for n in numbers]), x.dtype)
    elif x.array.size and not x.array.any():
        value = primitives.broadcast(scalar(0, x.dtype), shape)
    else:
        value = builder.operand(weight_name, x, x.array, may_learn=bool(shape))
    axis_map = tuple((1 + axis,) for axis in range(x.ndim))
    return Dynamic(primitives.reshape(value, (1, *shape)), axis_map, builder.batch, builder.shapes, x.dtype)


def broadcast_dynamic(x: Dynamic, shape: Sequence[Length], rows_axis: int | None = None) -> Dynamic:
    """Broadcast `x` against `shape`. A fixed batch size looks like any length, so `rows_axis` may name it."""
    shape = broadcast_shape([x.shape, shape])
    x = x.unsqueezed(range(len(shape) - x.ndim))
    for axis, length in enumerate(shape):
        gains_rows = has_batch(length) or axis == rows_axis
        if x.shape[axis] == length:
            continue
        count = quotient(length, x.batch) if gains_rows else length
        if count is None or has_batch(count) or (gains_rows and x.rows_axis is not None):
            raise mixes_rows_error()
        if count != 1:
            x, (value_axis,) = x.for_op_along([axis])
            row = list(x.shapes.of(x.value))
            row[value_axis] = count
            x = x.with_value(x.shapes.broadcast_to(x.value, row[1:]))
        if gains_rows:
            value_axes = (0, *(x.axis_map[axis] if count != 1 else ()))
            x = replace(x.with_rows(), axis_map=(*x.axis_map[:axis], value_axes, *x.axis_map[axis + 1 :]))
    return x


def with_rows_along(
    builder: NetworkBuilder, x: Tensor, rows_axis: int | None, weight_name: str = "constant"
) -> Dynamic:
    """Return a tensor whose axis of the batch's length is the rows, even if it is a constant."""
    shape = x.shape
    if isinstance(x, Constant) and rows_axis is not None:
        x = replace(x, array=_first_row(x.array, rows_axis))
    return broadcast_dynamic(as_dynamic(builder, x, weight_name), shape, rows_axis)


def broadcast_to(builder: NetworkBuilder, x: Tensor, shape: Sequence[Length]) -> Tensor:
    """Broadcast any tensor against `shape`. A constant becomes dynamic if the shape is symbolic."""
    shape = broadcast_shape([x.shape, shape])
    if isinstance(x, Dynamic) or not all(isinstance(length, int) for length in shape):
        x = as_dynamic(builder, x)
        is_batch_first = x.rows_axis is None and x.batch != 1 and shape[:1] == (x.batch,)
        return broadcast_dynamic(x, shape, 0 if is_batch_first else None)
    lengths = [int(length) for length in shape]
    builder.charge(lengths)
    return replace(x, array=np.broadcast_to(x.array, lengths))


def positions(builder: NetworkBuilder, count: Length, later_axes: int = 0) -> Dynamic:
    """Return the numbers below `count`, with this many axes of length 1 after theirs."""
    if has_batch(count):
        raise mixes_rows_error()
    ruler = builder.shapes.positions(count)
    value = builder.shapes.declared(primitives.reshape(ruler, (1, *ruler.shape)), [count])
    return Dynamic(value, ((1,), *[()] * later_axes), builder.batch, builder.shapes, "int32")


def is_zero(value: Value) -> bool:
    """Return whether a value is zeros that were only broadcast and rearranged, as initial states are."""
    transparent = (*MOVES, "broadcast", "cast")
    zeros: set[Value] = set()
    for node in topological([value], stop=lambda v: v.op not in transparent):
        if node.attrs.get("number") == 0 or (node.op in transparent and zeros.issuperset(node.inputs)):
            zeros.add(node)
    return value in zeros
