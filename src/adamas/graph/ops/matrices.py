"""The ops on the triangles and diagonals of matrices, and the cross product."""

from adamas.arguments import whole_number
from adamas.errors import AdamasError
from adamas.graph import views
from adamas.graph.methods import composed
from adamas.graph.ops import reductions
from adamas.graph.ops.counting import is_ragged, positions_in
from adamas.graph.ops.elementwise import equal, where
from adamas.graph.ops.indexing.gathering import take_along_axis
from adamas.graph.ops.rearranging import along, moveaxis, pad
from adamas.graph.ops.shapes import reshape, stack
from adamas.graph.value import MAX_SIZE, Value, as_operand, as_operands, describe


@composed
def tril(x: Value, k: int = 0) -> Value:
    """Return `x` with zeros above the diagonal of its last two axes that is `k` above the main one.

    Example:
        >>> print(ops.tril(ad.tensor([[1, 2], [3, 5]])).numpy())
        [[1. 0.]
         [3. 5.]]
    """
    x = as_operand(x)
    return _kept(_diagonal_numbers(x) <= whole_number("k", k, -MAX_SIZE), x)


@composed
def triu(x: Value, k: int = 0) -> Value:
    """Like `tril`, but with zeros below that diagonal.

    Example:
        >>> print(ops.triu(ad.tensor([[1, 2], [3, 5]]), 1).numpy())
        [[0. 2.]
         [0. 0.]]
    """
    x = as_operand(x)
    return _kept(_diagonal_numbers(x) >= whole_number("k", k, -MAX_SIZE), x)


def _diagonal_numbers(x: Value) -> Value:
    """Return how far each element of the last two axes lies above the main diagonal."""
    down = views.checked_axis(x, -2, "take a triangle of")
    return positions_in(x, down + 1) - positions_in(x, down)


def _kept(condition: Value, x: Value) -> Value:
    return condition & x if x.dtype == "bool" else where(condition, x, 0)


@composed
def diagonal(x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """Return the diagonal of two axes that is `offset` above the main one, as the result's last axis.

    Example:
        >>> print(ops.diagonal(ad.tensor([[1, 2], [3, 5]])).numpy())
        [1. 5.]
    """
    x, offset = moveaxis(as_operand(x), [axis1, axis2], [-2, -1]), whole_number("offset", offset, -MAX_SIZE)
    *others, height, width = x.shape
    if is_ragged(x, -1) or is_ragged(x, -2):
        if offset or height != width:
            raise AdamasError("A masked matrix, or one of any size, must be square, and has only offset 0.")
        return take_along_axis(x, positions_in(x, x.ndim - 2))[..., 0]
    row, column = max(-offset, 0), max(offset, 0)
    if (count := min(height - row, width - column)) < 1:
        raise AdamasError(f"A matrix of {height} by {width} has no diagonal at offset {offset}.")
    first = row * width + column
    return reshape(x, (*others, height * width))[..., first : first + count * (width + 1) : width + 1]


@composed
def trace(x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """Return the sum of `diagonal`.

    Example:
        >>> print(ops.trace(ad.tensor([[1, 2], [3, 5]])).numpy())
        6.0
    """
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1)


@composed
def diag(x: Value, k: int = 0) -> Value:
    """Return a matrix with a vector on its diagonal number `k`, or that diagonal of a matrix.

    Example:
        >>> print(ops.diag(ad.tensor([1, 2])).numpy())
        [[1. 0.]
         [0. 2.]]
    """
    x, k = as_operand(x), whole_number("k", k, -MAX_SIZE)
    if x.has_rows or x.ndim not in (1, 2):
        raise AdamasError(
            f"diag takes one vector or matrix, but got {describe(x.shape)}. For each row's, use "
            "ops.diagonal, or x[..., None] * ops.eye(n)."
        )
    if x.ndim == 2:
        return diagonal(x, k)
    places, above, below = positions_in(x, 0), max(k, 0), max(-k, 0)
    return pad(_kept(equal(places[:, None], places), x), [(below, above), (above, below)]).astype(x.dtype)


@composed
def cross(x1: Value, x2: Value, axis: int = -1) -> Value:
    """Return the cross product of the vectors of three elements that lie along an axis.

    Example:
        >>> print(ops.cross(ad.tensor([1, 0, 0]), [0, 1, 0]).numpy())
        [0. 0. 1.]
    """
    components = []
    for x in as_operands(x1, x2):
        own = views.checked_axis(x, axis, "take a cross product along")
        if x.shape[own] != 3:
            raise AdamasError(f"cross needs a length of 3 along axis {axis}, but got {describe(x.shape)}.")
        components.append([along(x, own, n) for n in range(3)])
    a, b = components
    return stack([a[n - 2] * b[n - 1] - a[n - 1] * b[n - 2] for n in range(3)], axis)
