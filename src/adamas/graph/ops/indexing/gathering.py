"""The ops that read elements at indices, and NumPy's indexing by arrays."""

import math
from typing import Any

import numpy as np

from adamas.arguments import are_whole_numbers, whole_number
from adamas.errors import AdamasError
from adamas.graph import indexing, views
from adamas.graph.methods import Concrete, composed
from adamas.graph.ops import reductions
from adamas.graph.ops.counting import constant_like, is_ragged, real_length, with_axes
from adamas.graph.ops.indexing.checks import as_indices, checked, flat_indices, unrounded, with_index_check
from adamas.graph.ops.shapes import reshape, squeeze, transpose
from adamas.graph.value import Value, as_value, describe

_EACH_ROW = (
    "To give each row its own indices, use ops.take_along_axis, or ops.take with batch_dims=1. "
    "For one a row, write ops.take_along_axis(x, indices[:, None], 1)."
)


@composed
def take(x: Value, indices: Value, axis: int | None = None, batch_dims: int = 0) -> Value:
    """Return the entries of `x` at `indices` along one axis, in whose place the result has their axes.

    Args:
        x: An array of any shape.
        indices: Whole numbers in any shape. Negative ones count from the end.
        axis: The axis to pick along, or None for the flattened array. In a network it cannot be the rows.
        batch_dims: How many leading axes `indices` shares with `x`. With 1, each row has its own indices.

    Example:
        >>> x = ad.tensor([[1, 2, 3], [5, 8, 13]])
        >>> print(ops.take(x, [2, 0], axis=1).numpy())
        [[ 3.  1.]
         [13.  5.]]
        >>> print(ops.take(x, [2, 0], axis=1, batch_dims=1).numpy())
        [3. 5.]
    """
    x, indices = operand_and_indices(x, indices)
    if axis is None:
        x, axis = reductions.flattened(x, "take from"), 0
    axis, shared = views.checked_axis(x, axis, "take along"), whole_number("batch_dims", batch_dims, 0)
    if shared > min(axis, indices.ndim):
        raise AdamasError(f"batch_dims is {shared}, but can be at most {min(axis, indices.ndim)} here.")
    if _has_rows(indices) and not shared and axis:
        raise AdamasError(f"Indices of {describe(indices.shape)} would mix the rows of a batch. {_EACH_ROW}")
    count = indices.ndim - shared
    # Both get the rank of the result, or one more for a single index, and are then taken along one axis.
    indices = with_axes(indices, shared, axis - shared + (not count))
    indices, spread = with_axes(indices, indices.ndim, x.ndim - axis - 1), max(count - 1, 0)
    if axis:
        result = _take_along("take", with_axes(x, axis, spread), indices, axis + spread, (x, axis))
    else:
        indices, is_valid = checked("take", x, 0, indices)
        result = with_index_check(is_valid, _look_up(x, reshape(indices, indices.shape[: spread + 1]), 0))
    return result if count else squeeze(result, axis)


@composed
def take_along_axis(x: Value, indices: Value, axis: int | None = -1) -> Value:
    """Return the elements of `x` that `indices` pick along one axis.

    Args:
        x: An array of any shape.
        indices: Whole numbers, of which negative ones count from the end. They have as many axes as `x`, and
            broadcast with it along the others.
        axis: The axis to pick along, or None for the flattened array. In a network it cannot be the rows.

    Example:
        >>> q = ad.tensor([[1, 2], [3, 5]])
        >>> print(ops.take_along_axis(q, [[1], [0]], axis=1).numpy())
        [[2.]
         [3.]]
    """
    x, indices = operand_and_indices(x, indices)
    if axis is None:
        x, axis = reductions.flattened(x, "take along"), 0
    axis = views.checked_axis(x, axis, "take along")
    return _take_along("take_along_axis", x, indices, axis, (x, axis))


def operand_and_indices(x: object, indices: object) -> tuple[Value, Any]:
    """Return `x` as a tensor or a value, and `indices` as an array or a value. A value makes `x` one too."""
    found, operand = as_indices(indices), unrounded(x, indices)
    return as_value(operand) if isinstance(found, Value) else operand, found


def check_along(verb: str, x: Value, indices: Any, axis: int) -> None:
    """Raise unless `indices` has the rank of `x`, and broadcasts with it along all axes but this one."""
    pairs = [pair for a, pair in enumerate(zip(x.shape, indices.shape, strict=False)) if a != axis]
    if indices.ndim != x.ndim or any(a != b and 1 not in (a, b) for a, b in pairs):
        raise AdamasError(
            f"Cannot {verb} along axis {axis} of {describe(x.shape)} at indices of "
            f"{describe(indices.shape)}. They need as many axes, and the others must broadcast. "
            "For one a row, use indices[:, None]."
        )


def _take_along(op: str, x: Value, indices: Any, axis: int, as_given: tuple[Value, int]) -> Value:
    check_along("take", x, indices, axis)
    indices, is_valid = checked(op, *as_given, indices, real_length(x, axis))
    return with_index_check(is_valid, take_unchecked(x, indices, axis))


def take_unchecked(x: Value, indices: Value, axis: int) -> Value:
    """Do `take_along_axis` with indices that are clamped to the axis, in place of being checked."""
    if axis:
        return _look_up(x, indices, axis)
    if all(length == 1 for length in indices.shape[1:]):
        return _look_up(x, reshape(indices, indices.shape[:1]), 0)
    return squeeze(_look_up(with_axes(x, 0, 1), with_axes(indices, 1, 1), 1), 1)


def _look_up(x: Any, indices: Value, axis: int) -> Value:
    if isinstance(x, Concrete):
        return constant_like(x, indexing.taken(np.asarray(x), np.asarray(indices), axis))
    return views.take(x, indices, axis)


def _has_rows(indices: Any) -> bool:
    return isinstance(indices, Value) and indices.has_rows


def is_array_key(entry: object) -> bool:
    """Return whether an entry of an index is anything but a whole number, a slice, `...` or None."""
    return not (entry is None or entry is ... or isinstance(entry, slice) or are_whole_numbers([entry]))


def subscript(x: Value, key: object) -> Value:
    """Return `x[key]` by NumPy's rules, which for arrays are those of its *advanced indexing*."""
    keys = list(key) if isinstance(key, tuple) else [key]
    if not any(map(is_array_key, keys)):
        return views.basic_subscript(x, key)
    keys = [as_indices(entry) if is_array_key(entry) else entry for entry in keys]
    # Whole numbers count as arrays here. If anything stands between two arrays, their axes go first.
    places = [n for n, entry in enumerate(keys) if is_array_key(entry) or are_whole_numbers([entry])]
    are_adjacent = places[-1] - places[0] == len(places) - 1

    basic, arrays = _basic_and_arrays(x, keys)
    axes = list(arrays)
    first = axes[0] if are_adjacent else 0
    if x.has_rows and not first:
        raise AdamasError(
            f"The first axis of {describe(x.shape)} is the rows, so an index starts with `:`, and its arrays "
            f"and numbers stand side by side. {_EACH_ROW}"
        )
    y = views.basic_subscript(x, tuple(basic))
    others = [axis for axis in range(y.ndim) if axis not in arrays]
    return _take_at(transpose(y, [*others[:first], *axes, *others[first:]]), list(arrays.values()), first)


def _basic_and_arrays(x: Value, keys: list[Any]) -> tuple[list[Any], dict[int, Any]]:
    """Return the key with `:` for each array, and the arrays by the axes that `x` has after that key."""

    def is_mask(entry: Any) -> bool:
        return is_array_key(entry) and entry.dtype == "bool"

    named = sum(k.ndim if is_mask(k) else 1 for k in keys if k is not None and k is not ...)
    if named > x.ndim or sum(entry is ... for entry in keys) > 1:
        raise AdamasError(f"This index does not fit the shape {describe(x.shape)}.")
    basic: list[Any] = []
    arrays: dict[int, Any] = {}
    for entry in keys:
        if not is_array_key(entry):
            basic += [slice(None)] * (x.ndim - named) if entry is ... else [entry]
            continue
        axis = sum(each is not None for each in basic)
        for indices in _true_places(entry, x, axis) if is_mask(entry) else [entry]:
            arrays[sum(not are_whole_numbers([each]) for each in basic)] = indices
            basic.append(slice(None))
    return basic, arrays


def _true_places(mask: Any, x: Value, axis: int) -> tuple[Any, ...]:
    if isinstance(mask, Value):
        raise AdamasError(
            "A computed condition cannot be an index, since the result's shape must be known before it runs. "
            "Keep the shape, and choose with ops.where(condition, x, 0)."
        )
    if not mask.ndim or mask.shape != x.shape[axis : axis + mask.ndim]:
        raise AdamasError(f"A mask of shape {mask.shape} does not fit axis {axis} of {describe(x.shape)}.")
    return tuple(np.nonzero(mask))


def _take_at(x: Value, arrays: list[Any], axis: int) -> Value:
    """Index the neighbouring axes from `axis` on with one array each. The arrays broadcast together."""
    if len(arrays) == 1:
        return take(x, arrays[0], axis)
    rank, stop = max(indices.ndim for indices in arrays), axis + len(arrays)
    if any(_has_rows(indices) and (axis or indices.ndim < rank) for indices in arrays):
        raise AdamasError(f"These indices would mix the rows of a batch. {_EACH_ROW}")
    arrays = [with_axes(indices, 0, rank - indices.ndim) for indices in arrays]
    if any(is_ragged(x, each) for each in range(axis, stop)):  # Such axes cannot be merged.
        x = take(x, arrays[0], axis)
        for indices in arrays[1:]:
            spread = with_axes(with_axes(indices, rank, x.ndim - axis - rank), 0, axis)
            x = squeeze(take_along_axis(x, spread, axis + rank), axis + rank)
        return x
    lengths = x.shape[axis:stop]
    parts = [checked("Indexing", x, axis + n, indices) for n, indices in enumerate(arrays)]
    flat, is_valid = flat_indices(parts, lengths)
    merged = reshape(x, (*x.shape[:axis], math.prod(lengths), *x.shape[stop:]))

    def spread_out(each: Value) -> Any:
        return with_axes(with_axes(each, rank, x.ndim - stop), 0, axis)

    if axis:
        result = _look_up(with_axes(merged, axis, rank - 1), spread_out(flat), axis + rank - 1)
    else:
        result = _look_up(merged, flat, 0)
    return with_index_check(None if is_valid is None else spread_out(is_valid), result)
