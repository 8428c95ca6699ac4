"""The primitives that scatter and sort, beside `views.take`, and what all three mean in NumPy.

None checks its indices: each is clamped to its axis, and NaN counts as 0. The ops in `ops/` add the checks.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError
from adamas.graph import views
from adamas.graph.value import UNKNOWN, Shape, Value, cast, describe

Array = NDArray[Any]

REDUCTIONS = {"sum": np.add, "max": np.maximum}


def scatter(
    x: Value, indices: Value, updates: Value, axis: int, reduction: str, shape: Shape | None = None
) -> Value:
    """Return `x` with each update added to the entry at its index along `axis`, or the larger of the two.

    Updates arrive in their order. The operands have one rank, and broadcast along the other axes. Given a
    `shape`, `x` is broadcast to it, and an axis that has a length of 1 only there is reduced too.
    """
    if shape is None:
        axis = views.checked_axis(x, axis, "scatter along")
        if not axis or {indices.ndim, updates.ndim} != {x.ndim} or reduction not in REDUCTIONS:
            raise AdamasError(f"Cannot scatter {describe(updates.shape)} into {describe(x.shape)}.")
        shape = scattered_shape(x.shape, indices.shape, updates.shape, axis)
    if x.dtype != updates.dtype or x.dtype == "bool":
        x, updates = cast(x, "float32"), cast(updates, "float32")
    inputs = x, views.index_operand(indices, shape[axis]), updates
    return Value("scatter", inputs, shape, x.dtype, axis=axis, reduction=reduction)


def scattered_shape(x: Shape, indices: Shape, updates: Shape, axis: int) -> Shape:
    return views.broadcast_around(axis, x[axis], x, views.broadcast_around(-1, 1, indices, updates))


def visited_shape(value: Value) -> Shape:
    """Return the shape to which a `scatter` broadcasts its indices and its updates."""
    axis, (_, indices, updates) = value.attrs["axis"], value.inputs
    lines = (*value.shape[:axis], 1, *value.shape[axis + 1 :])
    return views.broadcast_around(-1, 1, lines, indices.shape, updates.shape)


def argsort(x: Value, descending: bool = False, count: int | None = None) -> Value:
    """Return the positions that sort the last axis, or only the first `count` of them.

    The sort is stable in both directions, and NaN is larger than any number.
    """
    length = x.shape[views.checked_axis(x, -1, "sort")]
    if count is not None and not 1 <= count <= length:
        raise AdamasError(f"Cannot pick {count:,} elements along the last axis of {describe(x.shape)}.")
    shape = x.shape if count is None else (*x.shape[:-1], count)
    count = None if count == length and length is not UNKNOWN else count
    return Value("argsort", (x,), shape, "int32", descending=descending, count=count)


def clamped(indices: Array, length: int) -> Array:
    return np.asarray(np.nan_to_num(indices * np.int64(1)).clip(0, length - 1), np.intp)


def taken(x: Array, indices: Array, axis: int) -> Array:
    """Compute `views.take`."""
    indices = clamped(indices, x.shape[axis])
    if not axis:
        return x.take(indices, 0)
    return np.take_along_axis(x, indices.reshape(views.aligned(indices.shape, x.ndim, axis)), axis)


def scattered(inputs: Sequence[Array], shape: Shape, axis: int, reduction: str) -> Array:
    """Compute `scatter`."""
    x, indices, updates = inputs
    result, places = np.broadcast_to(x, shape).copy(), list(np.indices(shape, sparse=True))
    places[axis] = clamped(indices, shape[axis])
    *places, updates = np.broadcast_arrays(*places, updates)
    with np.errstate(invalid="ignore"):
        REDUCTIONS[reduction].at(result, tuple(places), updates)
    return result


def sorting_order(x: Array, descending: bool, count: int | None) -> Array:
    """Compute `argsort`."""
    if descending:  # Sorted backwards and then reversed, equal elements keep their order.
        order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(x, kind="stable")
    return np.asarray(order[..., :count], np.int32)
