"""The ops that make arrays from shapes and numbers. Outside any traced function they give NumPy arrays."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from adamas.arguments import are_whole_numbers, whole_number
from adamas.errors import AdamasError
from adamas.graph import open_lengths, primitives, views
from adamas.graph.dtypes import INTEGERS, check_literals, checked_dtype, holds
from adamas.graph.methods import Methods, composed
from adamas.graph.ops.counting import positions_in
from adamas.graph.ops.elementwise import equal, zeros_like
from adamas.graph.ops.shapes import broadcast_to, checked_shape, reshape
from adamas.graph.value import (
    MAX_SIZE,
    ROWS,
    UNKNOWN,
    Operand,
    Value,
    array_constant,
    as_exact,
    as_operand,
    as_operands,
    cast,
)


@composed
def full(shape: Sequence[int], fill_value: Operand, dtype: DTypeLike = "float32") -> Value:
    """Return an array of this shape that holds `fill_value` everywhere.

    Args:
        shape: The lengths. In a network it may be one such as `x.shape`, or `x.shape[:2] + (4,)`.
        fill_value: A number, or an array that broadcasts to the shape.
        dtype: The type of the result.

    Example:
        >>> print(ops.full((2,), 7))
        [7. 7.]
    """
    lengths, name = checked_shape("full", shape), checked_dtype(dtype)
    if name in INTEGERS:
        check_literals(fill_value, name)
    is_plain = name != "float32" and not isinstance(fill_value, Methods)
    x = (as_exact if is_plain else as_operand)(fill_value).astype(name)
    if UNKNOWN not in lengths:
        return broadcast_to(x, lengths)
    owner = getattr(shape, "owner", None)
    if owner is None or UNKNOWN in lengths[owner.ndim :]:
        raise AdamasError("If a length is None, take the shape from a value, as in x.shape[:2] + (4,).")
    rulers = [open_lengths.positions_along(owner, a) if n is UNKNOWN else n for a, n in enumerate(lengths)]
    return open_lengths.broadcast_to(x, rulers)


@composed
def zeros(shape: Sequence[int], dtype: DTypeLike = "float32") -> Value:
    """Return zeros in a shape, which is given as for `full`.

    Example:
        >>> print(ops.zeros((2,)))
        [0. 0.]
    """
    return full(shape, 0, dtype)


@composed
def ones(shape: Sequence[int], dtype: DTypeLike = "float32") -> Value:
    """Return ones in a shape, which is given as for `full`.

    Example:
        >>> print(ops.ones((2,), "int32"))
        [1 1]
    """
    return full(shape, 1, dtype)


@composed
def full_like(x: Value, fill_value: Operand) -> Value:
    """Return `fill_value` in the shape of `x`. It is an integer if both are, and else float32.

    Example:
        >>> print(ops.full_like(ad.tensor([1, 2]), 7).numpy())
        [7. 7.]
    """
    return zeros_like(x) + fill_value


@composed
def arange(start: float, stop: float | None = None, step: float = 1, dtype: DTypeLike | None = None) -> Value:
    """Return the numbers from `start` up to but without `stop`, `step` apart. `arange(n)` starts at 0.

    They are int32 if all three are Python ints, and else float32, unless there is a `dtype`.

    Example:
        >>> print(ops.arange(3), ops.arange(1, 2, 0.5))
        [0 1 2] [1.  1.5]
    """
    start, stop = (0, start) if stop is None else (start, stop)
    numbers = start, stop, step
    if any(n is UNKNOWN for n in numbers):
        raise AdamasError("To count along an axis whose length is None, use ops.arange_like(x, axis).")
    if any(isinstance(n, type(ROWS)) for n in numbers):
        raise AdamasError("A network cannot count its rows. To index each, use ops.take_along_axis.")
    if not all(isinstance(n, Real) and math.isfinite(n) for n in numbers) or not step:
        raise AdamasError(f"arange takes finite Python numbers and a step that is not 0, but got {numbers}.")
    if not 0 < (stop - start) / step <= MAX_SIZE:
        raise AdamasError(f"arange{numbers} must have from 1 to {MAX_SIZE:,} elements.")
    if not are_whole_numbers(numbers):
        return array_constant(np.arange(*numbers), checked_dtype("float32" if dtype is None else dtype))
    own = "int32" if all(holds("int32", n) for n in (*numbers, stop - start)) else "int64"
    counted = cast(primitives.positions(len(range(*map(int, numbers)))), own)
    counted = counted if (start, step) == (0, 1) else counted * int(step) + int(start)
    return cast(counted, own if dtype is None else checked_dtype(dtype))


@composed
def arange_like(x: Value, axis: int) -> Value:
    """Return the int32 positions 0, 1, 2 and so on along an axis of `x`, whose length may be None.

    The result is a vector. Along a masked axis it is (rows, length), and counts each row's real steps.

    Example:
        >>> print(ops.arange_like(ad.tensor([[5, 8, 13]]), 1).numpy())
        [0 1 2]
    """
    x = as_operand(x)
    axis = views.checked_axis(x, axis, "count along")
    positions = positions_in(x, axis).astype("int32")
    return reshape(positions, (ROWS, x.shape[axis]) if positions.has_rows else (x.shape[axis],))


@composed
def linspace(start: Operand, stop: Operand, num: int = 50, endpoint: bool = True) -> Value:
    """Return `num` evenly spaced numbers from `start` to `stop`, which is the last of them if `endpoint`.

    If the bounds are arrays, the numbers run along a new first axis.

    Example:
        >>> print(ops.linspace(0, 1, 3))
        [0.  0.5 1. ]
    """
    count = whole_number("num", num)
    if count > MAX_SIZE:
        raise AdamasError(f"num is {count:,}, past the limit of {MAX_SIZE:,}.")
    if isinstance(start, Real) and isinstance(stop, Real):
        return array_constant(np.linspace(float(start), float(stop), count, endpoint))
    first, last = as_operands(start, stop)
    share: Any = np.linspace(0, 1, count, endpoint).reshape(-1, *[1] * max(first.ndim, last.ndim))
    result: Value = first * (1 - share) + last * share
    return result


@composed
def eye(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = "float32") -> Value:  # noqa: N803
    """Return an `N` by `M` matrix with ones on the diagonal that is `k` above the main one, and else zeros.

    Example:
        >>> print(ops.eye(2, 3, 1))
        [[0. 1. 0.]
         [0. 0. 1.]]
    """
    return cast(equal(_above_diagonal(N, M, k), 0), checked_dtype(dtype))


@composed
def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = "float32") -> Value:  # noqa: N803
    """Like `eye`, but with ones below that diagonal too.

    Example:
        >>> print(ops.tri(2, dtype="bool"))
        [[ True False]
         [ True  True]]
    """
    return cast(_above_diagonal(N, M, k) <= 0, checked_dtype(dtype))


def _above_diagonal(rows: int, columns: int | None, k: int) -> Value:
    if rows is UNKNOWN or columns is UNKNOWN:
        raise AdamasError(
            "For a length of None, compare positions: r[:, None] >= r, with r = ops.arange_like(x, 1)."
        )
    down = primitives.positions(whole_number("N", rows))[:, None]
    across = primitives.positions(whole_number("M", rows if columns is None else columns))
    return across - down - whole_number("k", k, -MAX_SIZE)


@composed
def meshgrid(*xs: Value, indexing: str = "xy") -> list[Value]:
    """Return each of these vectors repeated over the grid that they span.

    Args:
        xs: The coordinates along each axis.
        indexing: "ij" gives the axes in their order. "xy" swaps the first two, as an image does.

    Example:
        >>> [each.numpy().tolist() for each in ops.meshgrid(ad.tensor([1, 2]), ad.tensor([7]))]
        [[[1.0, 2.0]], [[7.0, 7.0]]]
    """
    vectors = as_operands(*xs)
    if indexing not in ("xy", "ij") or any(x.ndim != 1 or x.has_rows for x in vectors):
        raise AdamasError(
            'meshgrid takes vectors that are not the rows of a batch, and indexing "xy" or "ij".'
        )
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = [x[tuple(slice(None) if a == n else None for a in axes)] for n, x in enumerate(vectors)]
    shape = [vectors[a].shape[0] for a in axes]
    if UNKNOWN in shape:
        return [open_lengths.broadcast_to(x, [vectors[a] for a in axes]) for x in lines]
    return [broadcast_to(x, shape) for x in lines]
