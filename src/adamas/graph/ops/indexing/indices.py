"""The ops that make indices, and `one_hot`. `checks` has the rules for bad indices."""

import math

import numpy as np

from adamas.arguments import whole_number
from adamas.errors import AdamasError
from adamas.graph import primitives, views
from adamas.graph.methods import composed
from adamas.graph.ops import reductions
from adamas.graph.ops.counting import positions_in
from adamas.graph.ops.elementwise import equal, where
from adamas.graph.ops.indexing.checks import is_whole_within, required, unrounded, with_index_check
from adamas.graph.ops.integers import in_reverse_order
from adamas.graph.ops.shapes import expand_dims, reshape
from adamas.graph.value import MAX_SIZE, UNKNOWN, Value, as_operand
from adamas.graph.views import MAX_TABLE_ROWS


@composed
def argmax(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """Return the int32 index of the largest element along an axis, or of the first one if several tie.

    NaN counts as the largest, as in NumPy. In a network it gives 2**31 - 1, which is no class or place.

    Args:
        x: An array of any shape.
        axis: The axis to search, or None for the flattened array. In a network it cannot be the rows.
        keepdims: Whether that axis stays, with a length of 1.

    Example:
        >>> print(ops.argmax(ad.tensor([[1, 2], [5, 5]]), axis=1).numpy())
        [1 0]
    """
    x = unrounded(x)
    if axis is None:
        return reshape(argmax(reductions.flattened(x, "search"), 0), (1,) * x.ndim if keepdims else ())
    axis = views.checked_axis(x, axis, "search")
    is_largest = equal(x, reductions.max(x, axis, keepdims=True))
    if not x.has_rows:
        is_largest = is_largest | ~equal(x, x)
    # Floats reduce faster, and the cast turns their infinity into the largest int32.
    positions = positions_in(x, axis)
    is_long = x.shape[axis] > MAX_TABLE_ROWS and x.shape[axis] is not UNKNOWN
    candidates = where(is_largest, positions, MAX_SIZE if is_long else math.inf)
    return reductions.min(candidates, axis, keepdims).astype("int32")


@composed
def argmin(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """Return the index of the smallest element along an axis. See `argmax`.

    Example:
        >>> print(ops.argmin(ad.tensor([[2, 1], [5, 5]]), axis=1).numpy())
        [1 0]
    """
    return argmax(in_reverse_order(unrounded(x)), axis, keepdims)


@composed
def one_hot(x: Value, num_classes: int, axis: int = -1) -> Value:
    """Return, for each index in `x`, a 1 at its class and zeros at the others.

    Args:
        x: Whole numbers from 0 to `num_classes - 1`, or -1 for no class, which gives only zeros.
        num_classes: The length of the new axis.
        axis: The place of the new axis in the result. In a network it comes after the rows.

    Example:
        >>> print(ops.one_hot(ad.tensor([2, 0, -1]), 3).numpy())
        [[0. 0. 1.]
         [1. 0. 0.]
         [0. 0. 0.]]
    """
    count = whole_number("num_classes", num_classes)
    indices = expand_dims(as_operand(x), axis)
    if count > MAX_TABLE_ROWS:
        raise AdamasError(f"num_classes is {count:,}, which is past the limit of {MAX_TABLE_ROWS:,}.")
    classes = primitives.positions(count) if isinstance(indices, Value) else indices._like(np.arange(count))
    result = where(equal(indices, reshape(classes, (count, *[1] * (~axis % indices.ndim)))), 1, 0)
    message = (
        f"one_hot got an index that is not a whole number from 0 to {count - 1}, or -1 for no class. "
        "Is num_classes one more than the largest index?"
    )
    return with_index_check(required(is_whole_within(indices, -1, count), message), result)
