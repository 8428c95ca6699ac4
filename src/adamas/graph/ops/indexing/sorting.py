"""The ops that sort and search. All are stable, and take NaN to be larger than any number, as NumPy does."""

from typing import Any

import numpy as np

from adamas.arguments import whole_number
from adamas.errors import AdamasError
from adamas.graph import indexing, views
from adamas.graph.methods import Concrete, Methods, composed
from adamas.graph.ops import reductions
from adamas.graph.ops.counting import constant_like, is_ragged, with_axes
from adamas.graph.ops.elementwise import equal, where
from adamas.graph.ops.indexing.checks import unrounded
from adamas.graph.ops.indexing.gathering import take_unchecked
from adamas.graph.ops.rearranging import swapaxes
from adamas.graph.ops.shapes import reshape
from adamas.graph.value import Operand, Value, as_operands, describe

_MAX_COMPARISONS = 32
"""Along an axis up to this long, comparing with every entry is quicker than a binary search."""


@composed
def argsort(x: Value, axis: int | None = -1) -> Value:
    """Return the int32 indices that sort `x` along an axis. Equal elements keep their order, and NaN is last.

    Args:
        x: An array of any shape.
        axis: The axis to sort, or None for the flattened array. In a network it cannot be the rows.

    Example:
        >>> print(ops.argsort(ad.tensor([5, 1, 5, 2])).numpy())
        [1 3 0 2]
    """
    return _sorted(x, axis)[1]


@composed
def sort(x: Value, axis: int | None = -1) -> Value:
    """Return `x` in rising order along an axis. The gradient goes back the way that `argsort` gives.

    Example:
        >>> print(ops.sort(ad.tensor([5, 1, 5, 2])).numpy())
        [1. 2. 5. 5.]
    """
    return _sorted(x, axis)[0]


@composed
def top_k(x: Value, k: int, axis: int = -1) -> tuple[Value, Value]:
    """Return the `k` largest elements along an axis, largest first, and their int32 indices.

    The first of equal elements comes first. For the smallest, pass `-x`.

    Args:
        x: An array of any shape.
        k: How many to keep. A masked sequence with fewer real steps gives a masked result.
        axis: The axis to pick along. In a network it cannot be the rows.

    Example:
        >>> [each.numpy().tolist() for each in ops.top_k(ad.tensor([5, 1, 5, 2]), 3)]
        [[5.0, 5.0, 2.0], [0, 2, 3]]
    """
    return _sorted(x, axis, whole_number("k", k))


def _sorted(x: Any, axis: int | None, top: int | None = None) -> tuple[Value, Value]:
    x = unrounded(x)
    if axis is None:
        x, axis = reductions.flattened(x, "sort"), 0
    axis = views.checked_axis(x, axis, "sort")
    if top is not None and top > x.shape[axis]:
        raise AdamasError(f"k is {top:,}, but axis {axis} of {describe(x.shape)} is shorter.")
    lines: Any = swapaxes(x, axis, -1)
    if isinstance(lines, Concrete):
        order = constant_like(x, indexing.sorting_order(np.asarray(lines), top is not None, top))
    else:
        order = indexing.argsort(lines, top is not None, top)
    order = swapaxes(order, axis, -1)
    return take_unchecked(x, order, axis), order


@composed
def searchsorted(sorted_sequence: Value, values: Operand, side: str = "left") -> Value:
    """Return the int32 index at which each value would go into a sorted sequence.

    Args:
        sorted_sequence: A vector in rising order, or several such lines along the last axis.
        values: Numbers in any shape. For several lines, they have the same leading axes.
        side: Whether a value goes to the "left" or the "right" of the entries that equal it.

    Example:
        >>> print(ops.searchsorted([0, 10, 20], ad.tensor([-3, 10, 15])).numpy())
        [0 1 2]
    """
    if side not in ("left", "right"):
        raise AdamasError(f'side must be "left" or "right", but is {side!r}.')
    if not isinstance(values, Methods):  # Two arrays of large integers are then compared as integers.
        sorted_sequence = unrounded(sorted_sequence)
    lines, values = as_operands(sorted_sequence, values)
    last = views.checked_axis(lines, -1, "search")
    if last and values.ndim != lines.ndim:
        raise AdamasError(
            f"To search the lines of {describe(lines.shape)}, the values need as many axes, but have "
            f"{describe(values.shape)}."
        )
    if isinstance(lines, Concrete) and not last:
        found = np.searchsorted(np.asarray(lines), np.asarray(values), side)
        return constant_like(lines, np.asarray(found, np.int32))
    shape, values = values.shape, with_axes(values, 0, not values.ndim)
    lines = with_axes(lines, 0, values.ndim - lines.ndim)
    axis, length = lines.ndim - 1, lines.shape[-1]

    def goes_before(entry: Value, value: Value) -> Value:
        if side == "right":
            return (entry <= value) | ~equal(value, value)
        return (entry < value) | (~equal(value, value) & equal(entry, entry))

    if length <= _MAX_COMPARISONS or is_ragged(lines, axis):
        count = reductions.sum(goes_before(with_axes(lines, axis, 1), values[..., None]), -1)
    else:
        count = where(values > 0, 0, 0).astype("int32")
        for bit in reversed(range(length.bit_length())):
            trial = count + 2**bit
            fits = goes_before(take_unchecked(lines, trial - 1, axis), values) & (trial <= length)
            count = where(fits, trial, count)
    return (count if last else reshape(count, shape)).astype("int32")
