"""The ops that write or add elements at indices. Each returns a new array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from adamas.arguments import whole_number
from adamas.errors import AdamasError
from adamas.graph import indexing, views
from adamas.graph.dtypes import INTEGERS, check_fits, limits, promoted
from adamas.graph.methods import Concrete, Methods, composed
from adamas.graph.ops import reductions
from adamas.graph.ops.counting import constant_like, is_ragged, positions_in, with_axes
from adamas.graph.ops.elementwise import where
from adamas.graph.ops.indexing.checks import (
    Checked,
    checked,
    flat_indices,
    is_whole_within,
    required,
    with_index_check,
)
from adamas.graph.ops.indexing.gathering import check_along, operand_and_indices, take_unchecked
from adamas.graph.ops.integers import in_reverse_order
from adamas.graph.ops.shapes import broadcast_to, checked_shape, reshape
from adamas.graph.value import CAPTURE, UNKNOWN, Operand, Shape, Value, as_operands, describe, plain_numbers

_REDUCTIONS = (None, "add", "max", "min")


@composed
def put_along_axis(
    x: Value, indices: Value, values: Operand, axis: int = -1, reduction: str | None = None
) -> Value:
    """Return a copy of `x` with `values` at the places that `take_along_axis` would read.

    Args:
        x: An array of any shape.
        indices: Whole numbers, of which negative ones count from the end. They have as many axes as `x`, and
            broadcast with it along the others.
        values: An array or a number that broadcasts with `indices`.
        axis: The axis to write along. In a network it cannot be the rows.
        reduction: "add", "max" or "min", to combine each value with what is there. By default it replaces
            that, and the last of the values with one index wins.

    Example:
        >>> print(ops.put_along_axis(ad.tensor([[1, 2, 3]]), [[0, 2, 2]], 10, reduction="add").numpy())
        [[11.  2. 23.]]
    """
    x, values, indices = _operands(x, values, indices)
    axis = views.checked_axis(x, axis, "put along")
    check_along("put", x, indices, axis)
    return _scattered(x, checked("put_along_axis", x, axis, indices), values, axis, reduction)


@composed
def scatter_update(
    inputs: Value, indices: Value, updates: Operand, reduction: str | None = None, batch_dims: int = 0
) -> Value:
    """Return a copy of `inputs` with `updates` at the places whose coordinates are in `indices`.

    Args:
        inputs: An array of any shape.
        indices: Whole numbers of shape (..., k). Their last axis holds places along `k` axes of `inputs`.
        updates: A number, or one entry for each place: of shape (..., the later axes of `inputs`).
        reduction: As for `put_along_axis`. By default, the last of the updates to one place wins.
        batch_dims: How many leading axes all three share. With 1, as in a network, each row has its own.

    Example:
        >>> print(ops.scatter_update(ad.tensor([[1, 2], [3, 5]]), [[0, 1], [1, 0]], [8, 9]).numpy())
        [[1. 8.]
         [9. 5.]]
    """
    x, values, indices = _operands(inputs, updates, indices)
    axis = whole_number("batch_dims", batch_dims, 0)
    if not axis and any(isinstance(each, Value) and each.has_rows for each in (x, indices, values)):
        raise AdamasError("This would mix the rows of a batch. To scatter within each, pass batch_dims=1.")
    if indices.ndim <= axis or not 0 < indices.shape[-1] <= x.ndim - axis:
        raise AdamasError(
            f"Indices of {describe(indices.shape)} name no places in {describe(x.shape)}. Their last axis "
            "holds the coordinates, so for one axis write indices[..., None]."
        )
    stop, places = axis + indices.shape[-1], indices.shape[:-1]
    lengths, rest = x.shape[axis:stop], x.shape[stop:]
    if values.ndim and values.shape != (*places, *rest):
        raise AdamasError(
            f"The updates must have shape {describe(places + rest)}, not {describe(values.shape)}."
        )
    if len(lengths) > 1 and any(is_ragged(x, each) for each in range(axis, stop)):
        raise AdamasError("An axis that is masked, or of any length, must be the only one that is indexed.")

    def in_line(each: Any, tail: Shape) -> Any:
        return each.reshape((*places[:axis], math.prod(places[axis:]), *tail))

    merged = reshape(x, (*x.shape[:axis], math.prod(lengths), *rest))
    columns = [in_line(indices[..., n], (1,) * len(rest)) for n in range(len(lengths))]
    check_along("scatter", merged, columns[0], axis)
    flat = flat_indices([checked("scatter", x, axis + n, each) for n, each in enumerate(columns)], lengths)
    result = _scattered(merged, flat, in_line(values, rest) if values.ndim else values, axis, reduction)
    return reshape(result, (*result.shape[:axis], *x.shape[axis:]))


@composed
def scatter(indices: Value, values: Value, shape: Sequence[int], batch_dims: int = 0) -> Value:
    """Return zeros of this shape, to which `values` are added at `indices`. See `scatter_update`.

    Example:
        >>> print(ops.scatter([[0], [2], [2]], ad.tensor([1, 2, 5]), (4,)).numpy())
        [1. 0. 7. 0.]
    """
    values, _ = operand_and_indices(values, indices)
    zeros = _filled(values, checked_shape("scatter", shape), 0)
    return scatter_update(zeros, indices, values, "add", batch_dims)


@composed
def segment_sum(
    data: Value, segment_ids: Value, num_segments: int | None = None, axis: int | None = None
) -> Value:
    """Add up the entries of `data` that have the same segment, as a graph network does with its messages.

    Args:
        data: An array of any shape.
        segment_ids: Each entry's segment, from 0 to `num_segments - 1` in any order, or -1 to leave it out.
            They have the leading axes of `data`, so (rows, edges) gives each row its own.
        num_segments: The result's length along `axis`. Constant ids need none: the largest decides.
        axis: The axis of `data` that the last axis of `segment_ids` runs along, if it is not the same one.

    Example:
        >>> print(ops.segment_sum(ad.tensor([1, 2, 3, 5]), [2, 0, 2, -1], 3).numpy())
        [2. 0. 4.]
    """
    return _by_segment("segment_sum", data, segment_ids, num_segments, axis, "add")


@composed
def segment_max(
    data: Value, segment_ids: Value, num_segments: int | None = None, axis: int | None = None
) -> Value:
    """Return the largest entry of each segment, or minus infinity for an empty one. See `segment_sum`.

    Example:
        >>> print(ops.segment_max(ad.tensor([1, 2, 3, 5]), [2, 0, 2, -1], 3).numpy())
        [  2. -inf   3.]
    """
    return _by_segment("segment_max", data, segment_ids, num_segments, axis, "max")


def _by_segment(op: str, data: Value, ids: Any, count: int | None, axis: int | None, reduction: str) -> Value:
    data, ids = operand_and_indices(data, ids)
    axis = views.checked_axis(data, ids.ndim - 1 if axis is None else axis, "form segments along")
    leading = data.shape[axis + 1 - ids.ndim : axis + 1] if 0 < ids.ndim <= axis + 1 else None
    if leading != ids.shape:
        raise AdamasError(
            f"The ids' {describe(ids.shape)} must match the axes of {describe(data.shape)} up to {axis}."
        )
    if count is UNKNOWN or (count is None and isinstance(ids, Value)):
        raise AdamasError(
            f"{op} needs a fixed num_segments. For as many as another value has entries, use "
            f'ops.put_along_axis(ops.zeros_like(other), ids, data, axis, "{reduction}").'
        )
    largest = ids.max(initial=0, where=np.isfinite(ids)) if count is None else 0
    count = whole_number("num_segments", int(largest) + 1 if count is None else count)
    ids = with_axes(with_axes(ids, ids.ndim, data.ndim - axis - 1), 0, axis + 1 - ids.ndim)
    message = f"{op} got an id that is not a whole number from 0 to {count - 1}, or -1 for no segment."
    is_valid = required(is_whole_within(ids, -1, count), message)
    ids = ids if isinstance(ids, Value) else constant_like(data, ids.astype(np.int32))
    if reduction == "add" and data.dtype in INTEGERS:
        data = data.astype("int64")
    neutral = 0 if reduction == "add" else limits(str(data.dtype))[0]
    start = _filled(data, tuple(count if a == axis else 1 for a in range(data.ndim)), neutral)
    return _scattered(start, Checked(ids, is_valid), where(ids < 0, neutral, data), axis, reduction)


def _operands(x: Any, values: Any, indices: object) -> tuple[Value, Value, Any]:
    """Return `x` and `values` as two tensors or two values of one type, and the indices."""
    if not isinstance(x, Methods) and isinstance(values, Methods):
        x = as_operands(values, x)[1]
    x, indices = operand_and_indices(x, indices)
    if x.dtype in INTEGERS and (array := plain_numbers(values)).dtype.kind in "iu":
        for number in (array.min(initial=0), array.max(initial=0)):
            check_fits(int(number), str(x.dtype))
        values = constant_like(x, array.astype(x.dtype))
    x, values = as_operands(x, values)
    dtype = str(x.dtype) if x.dtype == values.dtype else promoted(map(str, (x.dtype, values.dtype)))
    return x.astype(dtype), values.astype(dtype), indices


def _filled(like: Value, shape: Shape, number: float) -> Value:
    return broadcast_to(constant_like(like, np.array(number, promoted([str(like.dtype)]))), shape)


def _scattered(x: Value, places: Checked, values: Value, axis: int, reduction: str | None) -> Value:
    """Do `put_along_axis` with checked indices."""
    if reduction not in _REDUCTIONS:
        raise AdamasError(f'reduction must be None, "add", "max" or "min", but is {reduction!r}.')
    indices, is_valid = places
    if values.ndim > x.ndim or (values.has_rows and values.ndim < x.ndim):
        raise AdamasError(
            f"Values of {describe(values.shape)} do not fit indices of {describe(indices.shape)}."
        )
    values = with_axes(values, 0, x.ndim - values.ndim)
    views.checked_axis(indices if indices.has_rows else values, axis, "scatter along")
    dtype = x.dtype
    if dtype == "bool":
        x, values = x.astype("float32"), values.astype("float32")
    if reduction is None and 0 not in (indices.shape[axis], values.shape[axis]):
        result = _replaced(x, indices, values, axis)
    elif reduction == "min":
        result = in_reverse_order(
            _combined(in_reverse_order(x), indices, in_reverse_order(values), axis, "max")
        )
    else:
        result = _combined(x, indices, values, axis, "sum" if reduction == "add" else "max")
    if is_valid is not None:
        is_valid = reductions.sum(~is_valid, axis, keepdims=True) <= 0
    return with_index_check(is_valid, result.astype(dtype))


def _replaced(x: Value, indices: Value, values: Value, axis: int) -> Value:
    """Find the last value that each place gets, and look it up. So only that value has a gradient."""
    if indices.is_masked or values.is_masked or values.shape[axis] not in (1, indices.shape[axis]):
        indices, values = where(values > 0, indices, indices), where(indices > 0, values, values)
    views.broadcast_around(-1, 1, indices.shape, values.shape)
    nobody, numbers = where(x > 0, -1, -1).astype("int32"), positions_in(indices, axis).astype("int32")
    winners = _combined(nobody, indices, numbers, axis, "max")
    return where(winners < 0, x, take_unchecked(values, winners, axis))


def _combined(x: Any, indices: Value, values: Value, axis: int, reduction: str) -> Any:
    if isinstance(x, Concrete):
        shape = indexing.scattered_shape(x.shape, indices.shape, values.shape, axis)
        arrays = [np.asarray(each) for each in (x, indices, values)]
        return constant_like(x, indexing.scattered(arrays, shape, axis, reduction))
    if axis:
        return indexing.scatter(x, indices, values, axis, reduction)
    # A table's kernel is shared among more threads, but no file format stores it.
    fills_table = CAPTURE.get() and reduction == "sum" and values.dtype == "float32"
    if fills_table and indices.size == indices.shape[0] == values.shape[0]:
        return x + views.scatter_add(reshape(indices, (-1,)), values, x.shape[0])
    x, indices, values = (with_axes(each, 0, 1) for each in (x, indices, values))
    result = indexing.scatter(x, indices, values, 1, reduction)
    return reshape(result, result.shape[1:])
