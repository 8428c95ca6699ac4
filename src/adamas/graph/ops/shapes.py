"""The ops that rearrange, join and cut arrays."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from adamas.arguments import are_whole_numbers
from adamas.errors import AdamasError
from adamas.graph import primitives, views
from adamas.graph.methods import Axes, composed, for_tensors_too
from adamas.graph.value import (
    ROWS,
    UNKNOWN,
    Shape,
    Value,
    as_operand,
    as_operands,
    as_value,
    broadcast_shape,
    describe,
    parameter,
)

concatenate = for_tensors_too(views.concatenate)
transpose = for_tensors_too(views.transpose)


@for_tensors_too
def reshape(x: Value, shape: Sequence[int]) -> Value:
    """Return the elements of `x`, in their order, in another shape.

    Args:
        x: An array of any shape.
        shape: The new lengths, of which one may be -1 to take what is left. In a network, the shape
            also starts with -1 for the rows.

    Example:
        >>> print(ops.reshape(ad.tensor([[1, 2], [3, 5]]), (-1, 4)).numpy())
        [[1. 2. 3. 5.]]
    """
    x = as_value(x)
    if are_whole_numbers([shape]) and not x.has_rows:
        shape = [shape]  # type: ignore[list-item]
    rows = (ROWS,) if x.has_rows else ()
    lengths = list(shape[len(rows) :]) if isinstance(shape, Sequence) else [0]
    fits = are_whole_numbers(lengths) and all(n > 0 or n == -1 for n in lengths) and lengths.count(-1) <= 1
    if fits and -1 in lengths:
        lengths[lengths.index(-1)] = x.row_size // -math.prod(lengths)
    fits = fits and math.prod(lengths) == x.row_size
    if fits and lengths.count(UNKNOWN) > 1:
        # Several unknown lengths must be those of `x`, in their order.
        known, wanted = ([n for n in each if n is not UNKNOWN] for each in (x.shape[1:], lengths))
        fits = lengths.count(UNKNOWN) == x.shape.count(UNKNOWN) and math.prod(known) == math.prod(wanted)
    if not fits or (x.has_rows and tuple(shape[:1]) != (ROWS,)):
        hint = "starts with -1 for the rows and " if x.has_rows else ""
        raise AdamasError(
            f"Cannot reshape {describe(x.shape)} to {shape}: a shape {hint}keeps every element."
        )
    return primitives.reshape(x, (*rows, *(n if n is UNKNOWN else int(n) for n in lengths)))


@for_tensors_too
def broadcast_to(x: Value, shape: Sequence[int]) -> Value:
    """Repeat `x` to fill a shape, by NumPy's rules. In a network, the shape may start with `y.shape[0]`.

    Example:
        >>> print(ops.broadcast_to(ad.tensor([1, 2]), (2, 2)).numpy())
        [[1. 2.]
         [1. 2.]]
    """
    x = as_value(x)
    lengths = checked_shape("broadcast_to", shape)
    if broadcast_shape([x, parameter("result", lengths)]) != lengths:
        raise AdamasError(f"Cannot broadcast {describe(x.shape)} to {describe(lengths)}.")
    if UNKNOWN in lengths or x.is_masked:
        raise AdamasError(
            "To broadcast a sequence of any length, or with a mask, write x * ops.ones_like(y)."
        )
    return primitives.broadcast(x, lengths)


@composed
def expand_dims(x: Value, axis: int | Sequence[int]) -> Value:
    """Give `x` a new axis of length 1, or several. `axis` counts the axes of the result.

    Example:
        >>> ops.expand_dims(ad.tensor([1, 2, 3]), -1).shape
        (3, 1)
    """
    x, given = as_operand(x), axis if isinstance(axis, Sequence) else [axis]
    rank = x.ndim + len(given)
    axes = {a % rank for a in given if are_whole_numbers([a]) and -rank <= a < rank}
    if len(axes) < len(given):
        raise AdamasError(f"A value of shape {describe(x.shape)} has no place for a new axis {axis!r}.")
    if x.has_rows and 0 in axes:
        raise AdamasError(f"The first axis of {describe(x.shape)} is the rows, so a new axis comes after it.")
    return x[tuple(None if a in axes else slice(None) for a in range(rank))]


@composed
def squeeze(x: Value, axis: Axes = None) -> Value:
    """Remove axes of length 1 from `x`: the given axis or axes, or else all of them.

    Example:
        >>> ops.squeeze(ad.tensor([[1], [2], [3]]), -1).shape
        (3,)
    """
    x = as_operand(x)
    ones = {a for a, length in enumerate(x.shape) if length == 1}
    given = ones if axis is None else axis if isinstance(axis, Sequence) else [axis]
    axes = {views.checked_axis(x, a, "squeeze") for a in given}
    if not axes <= ones:
        raise AdamasError(
            f"Cannot squeeze axis {min(axes - ones)} of {describe(x.shape)}: its length is not 1."
        )
    return reshape(x, [length for a, length in enumerate(x.shape) if a not in axes])


@composed
def stack(xs: Sequence[Value], axis: int = 0) -> Value:
    """Join arrays along a new axis.

    Args:
        xs: Arrays of one shape.
        axis: The place of the new axis in the result. In a network it comes after the rows.

    Example:
        >>> print(ops.stack([ad.tensor([1, 2]), ad.tensor([3, 5])], axis=-1).numpy())
        [[1. 3.]
         [2. 5.]]
    """
    if not isinstance(xs, list | tuple) or not xs:
        raise AdamasError(f"stack takes a list of values, but got {xs!r}.")
    parts = as_operands(*xs)
    if len(shapes := dict.fromkeys(part.shape for part in parts)) > 1:
        raise AdamasError(f"stack needs equal shapes, but got {' and '.join(map(describe, shapes))}.")
    return concatenate([expand_dims(part, axis) for part in parts], axis)


@composed
def split(x: Value, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Value]:
    """Cut `x` into a list of parts along one axis.

    Args:
        x: An array of any shape.
        indices_or_sections: The number of equal parts, or the positions at which to cut.
        axis: The axis to cut. In a network it cannot be the rows.

    Example:
        >>> [part.numpy().tolist() for part in ops.split(ad.tensor([1, 2, 3, 5]), 2)]
        [[1.0, 2.0], [3.0, 5.0]]
    """
    x = as_operand(x)
    axis = views.checked_axis(x, axis, "split")
    length, cuts = x.shape[axis], np.asarray(indices_or_sections, object).tolist()
    if not isinstance(cuts, list):
        if length is UNKNOWN or not are_whole_numbers([cuts]) or cuts < 1 or length % cuts:
            raise AdamasError(
                f"Cannot split axis {axis} of {describe(x.shape)} into {cuts!r} equal parts. "
                "For unequal ones, give a list of the positions at which to cut."
            )
        cuts = [number * length // cuts for number in range(1, cuts)]
    return [x[*[slice(None)] * axis, start:stop] for start, stop in pairwise([None, *cuts, None])]


def checked_shape(op: str, given: Any) -> Shape:
    """Return the shape that a user gave an op. One that comes from a network's value may have its rows."""
    lengths = given if isinstance(given, Sequence) else [given]
    has_rows = len(lengths) > 0 and lengths[0] is ROWS
    if not are_whole_numbers(lengths) or min(lengths[has_rows:], default=1) < 1:
        raise AdamasError(
            f"{op} takes a shape of positive whole numbers, or one such as x.shape, but got {given!r}."
        )
    return tuple(n if n is ROWS or n is UNKNOWN else int(n) for n in lengths)
