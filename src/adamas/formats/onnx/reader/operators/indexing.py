"""Operators that read or write at indices, or find them.

A computed index that is out of range touches no memory. As in the ops that these call, it gives NaN.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Literal

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader import broadcasting, row_numbers
from adamas.formats.onnx.reader.broadcasting import apply_elementwise, as_dynamic, positions
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.constant_folding import of_lengths
from adamas.formats.onnx.reader.element_types import ANY_DTYPE, FLOATS, NUMBERS, as_type, wrapped
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.symbolic_lengths import Length, as_scalar, product, quotient
from adamas.formats.onnx.reader.tensors import (
    Constant,
    Dynamic,
    Tensor,
    as_integers,
    as_lengths,
    mixes_rows_error,
    require_constant,
    require_dynamic,
)
from adamas.graph import composites, indexing, open_lengths, ops, primitives, views
from adamas.graph.ops.indexing.gathering import take_unchecked
from adamas.graph.value import UNKNOWN, Value, as_float, constant
from adamas.nn.network import computed_part

Reduction = Literal["none", "add", "max", "min"]
_MAX_SLICES = 8
"""Constant indices that form at most this many runs are taken as slices, which fuse with other ops."""


def _along_axis(
    builder: NetworkBuilder, function: Callable[..., Value], axis: int, x: Tensor, *others: Tensor
) -> Dynamic:
    """Call `function(*values, value_axis)` on tensors of one rank, which broadcast along their other axes."""
    rows_axes = {each.rows_axis for each in (x, *others) if isinstance(each, Dynamic)} - {None}
    rows_axis = min(rows_axes, default=None)  # type: ignore[type-var]
    if axis in rows_axes:
        raise mixes_rows_error()
    operands = [
        broadcasting.with_rows_along(builder, each, rows_axis)
        if rows_axis is not None and each.shape[rows_axis] != 1
        else as_dynamic(builder, each)
        for each in (x, *others)
    ]
    template, aligned = broadcasting.align_layouts(operands, [axis])
    values = [require_dynamic(each).value for each in aligned]
    return template.with_value(function(*values, template.axis_map[axis][0]), x.dtype)


def _check_constant_indices(indices: Tensor, length: Length, axis: int) -> None:
    is_known = isinstance(indices, Constant) and not indices.is_symbolic and isinstance(length, int)
    if is_known and ((indices.array < -length) | (indices.array >= length)).any():  # type: ignore[union-attr]
        raise AdamasError(f"an index is outside the {length} entries of axis {axis}.")


def take_indices(x: Dynamic, axis: int, indices: Sequence[int]) -> Dynamic:
    """Gather a list of constant indices along an axis."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(indices), lambda e: (e[1] - e[0], e[1] < 0))]
    x, (value_axis,) = x.for_op_along([axis])
    if len(runs) > _MAX_SLICES:
        return x.with_value(ops.take(x.value, np.array(indices), value_axis))  # type: ignore[arg-type]
    parts = [views.sliced(x.value, value_axis, (run[0], run[-1] + 1 or None, 1)) for run in runs]
    return x.with_value(views.concatenate(parts, value_axis))


def take(builder: NetworkBuilder, x: Dynamic, axis: int, indices: Tensor) -> Dynamic:
    """Gather a vector of indices, which is the same for all rows unless the batch size is 1."""
    others = set(range(x.ndim)) - {axis}
    y = _along_axis(builder, ops.take_along_axis, axis, x, indices.unsqueezed(others))
    return y.certainly_of_shape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


@operator("Gather", ANY_DTYPE, takes_constants=True)
def gather(builder: NetworkBuilder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = x.axis(axis)
    shape = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
    _check_constant_indices(indices, x.shape[axis], axis)
    if isinstance(indices, Dynamic) or indices.is_symbolic:
        indices = as_dynamic(builder, indices)
        if isinstance(x, Constant) or not x.value.has_rows:
            return _look_up(builder, x, indices, axis)
        if indices.rows_axis is not None:
            return _from_own_row(builder, x, indices, axis).reshaped(shape)
        return take(builder, x, axis, indices.reshaped([product(indices.shape)])).reshaped(shape)
    if isinstance(x, Constant):
        builder.charge([int(length) for length in shape])
        return replace(x, array=np.asarray(x.array.take(indices.array, axis), x.array.dtype), name="")
    y = take_indices(x, axis, as_integers(indices, "indices"))
    if indices.ndim == 0:
        return y.squeezed([axis])
    return y if indices.ndim == 1 else y.reshaped(shape)


def _from_own_row(builder: NetworkBuilder, x: Dynamic, indices: Dynamic, axis: int) -> Dynamic:
    """Gather from a first axis into which the rows were merged, if each row's indices stay within it."""
    length = quotient(x.shape[0], x.batch)
    own = None if axis or length is None else row_numbers.within_row(builder, indices, length)
    if own is None or length is None or indices.axis_map[0] != (0,):
        raise mixes_rows_error()
    # A negative index would reach into another row, so it is made one that is out of range.
    own = broadcasting.broadcast_dynamic(as_dynamic(builder, own), indices.shape, 0)
    own = own.with_value(ops.where(own.value < 0, as_scalar(length), own.value))
    own = own.reshaped([x.batch, product(indices.shape[1:]), *[1] * (x.ndim - 1)])
    return _along_axis(builder, ops.take_along_axis, 1, x.reshaped([x.batch, length, *x.shape[1:]]), own)


def _counted(indices: Value, table_length: int) -> Value | None:
    """Return a vector of their length if the indices are 0, 1, 2 and so on along an open axis."""
    if [n for n in indices.shape if n != 1] != [UNKNOWN]:
        return None
    while indices.op in ("cast", "reshape") and indices.dtype in ("int32", "int64"):
        indices = indices.inputs[0]
    if indices.op != "crop_to":
        return indices if indices.op in ("positions_along", "positions_up_to") else None
    stored, ruler = indices.inputs  # Older models keep the positions in a buffer.
    stored = stored.inputs[0] if stored.op == "reshape" else stored
    numbers = stored.attrs["elements"].array.ravel() if stored.op == "array" else []
    length = indices.inputs[0].shape[indices.attrs["axis"]]
    return ruler if length == table_length and np.array_equal(numbers, np.arange(length)) else None


def _look_up(builder: NetworkBuilder, table: Tensor, indices: Dynamic, axis: int) -> Dynamic:
    """Gather from a table that all rows share. Indices straight from an input make it an embedding."""
    order = [axis, *range(axis), *range(axis + 1, table.ndim)]
    if isinstance(table, Constant) and table.dtype in FLOATS and not table.is_symbolic:
        entries = builder.operand("embeddings", table, table.array.transpose(order), may_learn=True)
        entries = ops.reshape(entries, table.transposed(order).array.shape)
    else:
        entries = as_dynamic(builder, table).rearranged(order, order).value[0]
    if isinstance(table, Constant) and table.dtype in FLOATS and computed_part(indices.value) is None:
        value = composites.embedding(entries, as_float(indices.value))
    elif UNKNOWN not in entries.shape and (ruler := _counted(indices.value, len(entries))) is not None:
        cropped = open_lengths.crop_to(entries, ruler, 0)
        value = primitives.reshape(cropped, (*indices.value.shape, *entries.shape[1:]))
    else:
        value = ops.take(entries, indices.value, 0)
    builder.shapes.declared(
        value, [*builder.shapes.of(indices.value)[1:], *table.transposed(order).shape[1:]]
    )
    entry_axes = [(value_axis,) for value_axis in range(indices.value.ndim, value.ndim)]
    axis_map = (*entry_axes[:axis], *indices.axis_map, *entry_axes[axis:])
    return replace(indices, value=as_type(value, table.dtype), axis_map=axis_map, dtype=table.dtype)


def _cropped_like(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Return the part of `x` that the indices of a GatherElements or a ScatterElements cover."""
    if indices.ndim != x.ndim:
        raise AdamasError(f"its data {x.shape} and its indices {indices.shape} differ in rank.")
    _check_constant_indices(indices, x.shape[axis], axis)
    for other, (length, wanted) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if other != axis and not broadcasting.may_be_equal(length, wanted):
            if isinstance(length, int) and length < int(wanted):
                raise AdamasError(f"its indices {indices.shape} are larger than its data {x.shape}.")
            x = x.sliced(other, (0, int(wanted), 1))
    return x


@operator("GatherElements", ANY_DTYPE)
def gather_elements(builder: NetworkBuilder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Dynamic:
    axis = x.axis(axis)
    return _along_axis(builder, ops.take_along_axis, axis, _cropped_like(x, indices, axis), indices)


def _scattered(
    builder: NetworkBuilder, x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: Reduction
) -> Dynamic:
    def put(data: Value, places: Value, values: Value, value_axis: int) -> Value:
        y = ops.put_along_axis(data, places, values, value_axis, None if reduction == "none" else reduction)
        return wrapped(y, x.dtype) if reduction == "add" else y

    return _along_axis(builder, put, axis, x, indices, updates).certainly_of_shape(x.shape)


@operator("Scatter", ANY_DTYPE)
@operator("ScatterElements", ANY_DTYPE)
def scatter_elements(
    builder: NetworkBuilder,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: Reduction = "none",
) -> Dynamic:
    axis = x.axis(axis)
    covered = _cropped_like(x, indices, axis)
    y = _scattered(builder, covered, indices, updates, axis, reduction)
    for other, (length, count) in enumerate(zip(x.shape, covered.shape, strict=True)):
        if length != count:
            y, (value_axis,) = y.for_op_along([other])
            y = y.with_value(views.padded(y.value, value_axis, 0, int(length) - int(count)))
    for other, (length, count) in enumerate(zip(x.shape, covered.shape, strict=True)):
        if length != count:
            is_covered = Constant(
                np.arange(int(length)).reshape(-1, *[1] * (x.ndim - other - 1)) < int(count)
            )
            y = apply_elementwise(builder, ops.where, [is_covered, y, x], dtype=x.dtype)
    return y


def _as_table(
    builder: NetworkBuilder, x: Tensor, indices: Tensor, batch_dims: int
) -> tuple[Tensor, Dynamic, int]:
    """Merge the axes of `x` that tuples of indices address, and turn each tuple into one index of that.

    Both results have the batch axes, then the merged one, whose number is returned too, and then an entry's.
    """
    parts = [indices]
    if not batch_dims and (others := row_numbers.other_coordinates(builder, indices)):
        parts, batch_dims = others, 1
    coordinates = [(part, n) for part in parts for n in range(int(part.shape[-1]))]
    end = batch_dims + len(coordinates)
    if not 0 <= batch_dims < min(end, indices.ndim) or end > x.ndim:
        raise AdamasError(f"its indices {indices.shape} do not fit its data {x.shape}.")
    rows_axis = x.rows_axis if isinstance(x, Dynamic) else None
    if rows_axis in range(batch_dims, end) or (parts[0] is not indices and x.shape[0] != builder.batch):
        raise mixes_rows_error()
    lengths, operands = x.shape[batch_dims:end], list[Tensor]()
    for axis, (part, place) in enumerate(coordinates, batch_dims):
        column = part.sliced(part.ndim - 1, (place, place + 1, 1))
        column = column.reshaped([*part.shape[:batch_dims], product(part.shape[batch_dims:-1])])
        _check_constant_indices(column, x.shape[axis], axis)
        column = broadcasting.with_rows_along(
            builder, column, rows_axis if rows_axis in range(batch_dims) else None
        )
        operands += [column, of_lengths(x.shape[axis])]
    flat = apply_elementwise(builder, _flat_index, operands) if len(lengths) > 1 else operands[0]
    table = x.reshaped([*x.shape[:batch_dims], product(lengths), *x.shape[end:]])
    return table, require_dynamic(flat).unsqueezed(range(batch_dims + 1, table.ndim)), batch_dims


def _flat_index(*indices_and_lengths: Value) -> Value:
    """Return the index of a tuple in the merged axis. It is out of range if any of the tuple's is."""
    flat, size, checks = constant(0, "int64"), constant(1, "int64"), []
    for index, length in zip(indices_and_lengths[::2], indices_and_lengths[1::2], strict=True):
        flat, size = flat * length + ops.mod(index, length), size * length
        checks.append((index >= -length) & (index < length))
    for is_valid in checks:
        flat = ops.where(is_valid, flat, size)
    return flat


@operator("GatherND", ANY_DTYPE)
def gather_nd(builder: NetworkBuilder, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    table, flat, batch_dims = _as_table(builder, x, indices, batch_dims)
    if batch_dims:
        y: Tensor = _along_axis(builder, ops.take_along_axis, batch_dims, table, flat)
    else:
        y = gather(builder, table, flat.squeezed(range(1, flat.ndim)))
    return y.reshaped([*indices.shape[:-1], *table.shape[batch_dims + 1 :]])


@operator("ScatterND", ANY_DTYPE)
def scatter_nd(
    builder: NetworkBuilder, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none"
) -> Dynamic:
    table, flat, axis = _as_table(builder, x, indices, 0)
    entries = updates.reshaped([*flat.shape[: axis + 1], *table.shape[axis + 1 :]])
    return _scattered(builder, table, flat, entries, axis, reduction).reshaped(x.shape)


# The results are always sorted.
@operator("TopK", NUMBERS | {"uint64"}, ignored=["sorted"])
def top_k(x: Dynamic, k: Tensor | int, *, axis: int = -1, largest: int = 1) -> list[Dynamic]:
    (count,) = [k] if isinstance(k, int) else as_lengths(k, "k")
    x, _ = x.for_op_along([x.axis(axis)], last=True)
    if isinstance(count, int):
        indices = indexing.argsort(x.value, bool(largest), count)
    else:
        indices = open_lengths.crop_to(
            indexing.argsort(x.value, bool(largest)), x.shapes.positions(count), -1
        )
    return [x.with_value(take_unchecked(x.value, indices, x.value.ndim - 1)), x.with_value(indices, "int64")]


@operator("OneHot", NUMBERS)
def one_hot(builder: NetworkBuilder, x: Dynamic, depth: Tensor, values: Tensor, *, axis: int = -1) -> Dynamic:
    axis, count = x.axis(axis, added=1), int(require_constant(depth, "depth").array.item())
    off, on = (Constant(np.asarray(number)) for number in require_constant(values, "values").array)

    def encode(index: Value, position: Value, one: Value, zero: Value) -> Value:
        index = ops.cast(index, "int64")
        return ops.where(ops.equal(index, position) | ops.equal(index + count, position), one, zero)

    operands: list[Tensor] = [x.unsqueezed([axis]), positions(builder, count, x.ndim - axis), on, off]
    return apply_elementwise(builder, encode, operands, dtype=values.dtype)


@operator("Trilu", ANY_DTYPE, takes_constants=True)
def trilu(builder: NetworkBuilder, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    k = of_lengths(0) if k is None else k.reshaped([])
    if isinstance(x, Constant) and isinstance(k, Constant) and not k.is_symbolic and x.ndim > 1:
        builder.charge(x.array.shape)
        return Constant((np.triu if upper else np.tril)(x.array, k.array.item()))

    def keep(entry: Value, row: Value, column: Value, diagonal: Value) -> Value:
        is_kept = column - row >= diagonal if upper else column - row <= diagonal
        return ops.where(is_kept, entry, 0)

    operands = [x, positions(builder, x.shape[-2], 1), positions(builder, x.shape[-1]), k]
    return apply_elementwise(builder, keep, operands, dtype=x.dtype)
