"""The ops that repeat, reorder or extend an array along its axes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from adamas.arguments import are_whole_numbers, whole_number
from adamas.errors import AdamasError
from adamas.graph import open_lengths, views
from adamas.graph.methods import Axes, Concrete, composed, for_tensors_too
from adamas.graph.ops import reductions
from adamas.graph.ops.counting import is_ragged, may_be_padded, positions_in, real_length, with_axes
from adamas.graph.ops.elementwise import clip, equal, maximum, minimum, ones_like, where
from adamas.graph.ops.indexing.gathering import take, take_unchecked
from adamas.graph.ops.shapes import broadcast_to, concatenate, reshape, transpose
from adamas.graph.value import (
    MAX_RANK,
    MAX_SIZE,
    UNKNOWN,
    Operand,
    Value,
    as_operand,
    describe,
    plain_numbers,
)

_pad_with_zeros = for_tensors_too(views.pad)


def _folded(place: Value, period: Any, turn: Any) -> Value:
    return minimum(place % period, turn - place % period)


SOURCE_OF_PLACE: Mapping[str, Callable[[Value, Any], Value]] = {
    "edge": lambda place, length: clip(place, 0, length - 1),
    "wrap": lambda place, length: place % length,
    "reflect": lambda place, length: _folded(place, 2 * length - 2 + (length < 2), 2 * length - 2),
    "symmetric": lambda place, length: _folded(place, 2 * length, 2 * length - 1),
}
"""For each of NumPy's modes of padding, the index within an axis that a place outside it repeats."""


def along(x: Value, axis: int, part: int | slice) -> Value:
    """Index one axis, which is counted from the front."""
    return x[*[slice(None)] * axis, part]


def _checked_axes(x: Value, axis: int | Sequence[int], verb: str) -> list[int]:
    return [views.checked_axis(x, a, verb) for a in _listed(axis)]


def _listed(numbers: Any) -> list[Any]:
    """Return one number, or a sequence or an array of them, as a list."""
    numbers = numbers.tolist() if isinstance(numbers, np.ndarray) else numbers
    return list(numbers) if isinstance(numbers, Sequence) else [numbers]


@composed
def ravel(x: Value) -> Value:
    """Return the elements of `x` as a vector. In a network, use `reshape` or `Flatten`, which keep the rows.

    Example:
        >>> print(ops.ravel(ad.tensor([[1, 2], [3, 5]])).numpy())
        [1. 2. 3. 5.]
    """
    return reductions.flattened(as_operand(x), "flatten")


@composed
def swapaxes(x: Value, axis1: int, axis2: int) -> Value:
    """Exchange two axes of `x`.

    Example:
        >>> ops.swapaxes(ad.tensor(np.zeros((2, 3, 4))), 1, 2).shape
        (2, 4, 3)
    """
    x = as_operand(x)
    a, b = _checked_axes(x, [axis1, axis2], "move")
    return transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


@composed
def moveaxis(x: Value, source: int | Sequence[int], destination: int | Sequence[int]) -> Value:
    """Move an axis of `x`, or several, to new places. The others keep their order.

    Example:
        >>> ops.moveaxis(ad.tensor(np.zeros((2, 3, 4))), -1, 0).shape
        (4, 2, 3)
    """
    x = as_operand(x)
    old, new = _checked_axes(x, source, "move"), _checked_axes(x, destination, "move")
    if not len(old) == len(new) == len(set(old)) == len(set(new)):
        raise AdamasError(f"Cannot move the axes {source} to {destination}: name as many of both, each once.")
    moved, others = dict(zip(new, old, strict=True)), (a for a in range(x.ndim) if a not in old)
    return transpose(x, [moved[a] if a in moved else next(others) for a in range(x.ndim)])


@composed
def flip(x: Value, axis: Axes = None) -> Value:
    """Reverse the order of the elements along some axes, or by default along all.

    Example:
        >>> print(ops.flip(ad.tensor([1, 2, 3])).numpy())
        [3. 2. 1.]
    """
    x = as_operand(x)
    axes = _checked_axes(x, range(x.ndim) if axis is None else axis, "flip")
    return x[..., *(slice(None, None, -1 if a in axes else None) for a in range(x.ndim))]


@composed
def unstack(x: Value, axis: int = 0) -> list[Value]:
    """Return a list of the entries along an axis, which undoes `stack`.

    Example:
        >>> [each.numpy().tolist() for each in ops.unstack(ad.tensor([[1, 2], [3, 5]]), 1)]
        [[1.0, 3.0], [2.0, 5.0]]
    """
    x = as_operand(x)
    axis = views.checked_axis(x, axis, "unstack")
    if x.shape[axis] is UNKNOWN:
        raise AdamasError(f"Cannot unstack axis {axis} of {describe(x.shape)}, whose length is not known.")
    return [along(x, axis, place) for place in range(x.shape[axis])]


@composed
def roll(x: Value, shift: int | Sequence[int], axis: Axes = None) -> Value:
    """Move the elements on by `shift` places along an axis. Those that leave one end enter at the other.

    Args:
        x: An array of any shape.
        shift: A whole number, or one for each axis.
        axis: An axis or several, or None to roll the flattened array. In a network it cannot be the rows.

    Example:
        >>> print(ops.roll(ad.tensor([1, 2, 3]), 1).numpy())
        [3. 1. 2.]
    """
    x = as_operand(x)
    if axis is None:
        return reshape(roll(reductions.flattened(x, "roll"), shift, 0), x.shape)
    axes, shifts = _checked_axes(x, axis, "roll"), _listed(shift)
    if not are_whole_numbers(shifts) or (len(axes) != len(shifts) and 1 not in (len(axes), len(shifts))):
        raise AdamasError(f"roll takes a whole number, or one for each axis, but got {shift!r}.")
    for each, places in np.broadcast(axes, shifts):
        x = _rolled(x, int(each), int(places))
    return x


def _rolled(x: Value, axis: int, shift: int) -> Value:
    if is_ragged(x, axis):
        length = maximum(real_length(x, axis), 1).astype("int64")
        return take_unchecked(x, (positions_in(x, axis).astype("int64") - shift) % length, axis)
    cut = -shift % max(x.shape[axis], 1)
    parts = [along(x, axis, slice(cut, None)), along(x, axis, slice(cut))] if cut else [x]
    return concatenate(parts, axis).astype(x.dtype)


@composed
def tile(x: Value, reps: int | Sequence[int]) -> Value:
    """Repeat the whole of `x` along each axis.

    Args:
        x: An array of any shape.
        reps: How many times along each of the last axes. A network's rows take 1.

    Example:
        >>> print(ops.tile(ad.tensor([1, 2]), (2, 2)).numpy())
        [[1. 2. 1. 2.]
         [1. 2. 1. 2.]]
    """
    x = as_operand(x)
    counts = [whole_number("reps", n) for n in _listed(reps)]
    if len(counts) > x.ndim:
        x = x[(None,) * (len(counts) - x.ndim)]
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        if count > 1:
            views.checked_axis(x, axis, "tile")
            is_open = x.is_masked or UNKNOWN in x.shape
            x = _joined(x, axis, count) if is_open else _repeated(x, axis, count, axis)
    return x


@composed
def repeat(x: Value, repeats: int | Sequence[int], axis: int | None = None) -> Value:
    """Repeat each entry of `x` along an axis.

    Args:
        x: An array of any shape.
        repeats: How many times, or a constant count for each entry.
        axis: The axis, or None for the flattened array. In a network it cannot be the rows.

    Example:
        >>> print(ops.repeat(ad.tensor([1, 2]), 2).numpy())
        [1. 1. 2. 2.]
    """
    x = as_operand(x)
    if axis is None:
        x, axis = reductions.flattened(x, "repeat"), 0
    axis = views.checked_axis(x, axis, "repeat along")
    if isinstance(repeats, Value):
        raise AdamasError(
            "repeats cannot be computed, since the result's shape must be known before it runs."
        )
    counts = np.asarray(repeats) if isinstance(repeats, Concrete) else plain_numbers(repeats)
    if counts.size == 1:
        return _repeated(x, axis, whole_number("repeats", counts.item()), axis + 1)
    fits = counts.dtype.kind in "iu" and counts.shape == (x.shape[axis],) and counts.min() >= 0
    if not fits or counts.sum(dtype=float) > MAX_SIZE:
        raise AdamasError(f"repeats must be a count of 0 or more for each of {x.shape[axis]} entries.")
    return take(x, np.repeat(np.arange(counts.size), counts), axis)  # type: ignore[arg-type]


def _joined(x: Value, axis: int, count: int) -> Value:
    if count > MAX_RANK:  # By doubling, the graph grows only with the logarithm of the count.
        half = _joined(x, axis, count // 2)
        return concatenate([half, half, *[x] * (count % 2)], axis).astype(x.dtype)
    return concatenate([x] * count, axis).astype(x.dtype)


def _repeated(x: Value, axis: int, count: int, place: int) -> Value:
    """Repeat `x` along a new axis at `place`, and merge that with its neighbour `axis`."""
    shape = (*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :])
    if not x.is_masked and UNKNOWN not in shape:
        return reshape(
            broadcast_to(with_axes(x, place, 1), (*x.shape[:place], count, *x.shape[place:])), shape
        )
    copies = _joined(with_axes(x, place, 1), place, count)
    if shape.count(UNKNOWN) < 2:
        return reshape(copies, shape)
    like = _joined(x, axis, count)
    rulers = [open_lengths.positions_along(like, a) if n is UNKNOWN else n for a, n in enumerate(shape)]
    return open_lengths.reshape_to(copies, rulers)


@composed
def diff(x: Value, n: int = 1, axis: int = -1) -> Value:
    """Return the differences between neighbours along an axis, taken `n` times over.

    In a masked sequence, each real step's neighbour is the real step before it.

    Example:
        >>> print(ops.diff(ad.tensor([1, 2, 5])).numpy())
        [1. 3.]
    """
    x = as_operand(x)
    axis = views.checked_axis(x, axis, "take differences along")
    for _ in range(whole_number("n", n, 0)):
        later, earlier = along(x, axis, slice(1, None)), along(x, axis, slice(-1))
        if may_be_padded(x, axis):  # The real step before may lie beyond a gap.
            earlier = along(_rolled(x, axis, 1), axis, slice(1, None))
        x = ~equal(later, earlier) if x.dtype == "bool" else later - earlier
    return x


@composed
def pad(x: Value, pad_width: Any, mode: str = "constant", constant_values: Operand = 0) -> Value:
    """Extend `x` at both ends of its axes.

    Args:
        x: An array of any shape.
        pad_width: How many entries go (before, after) along each axis, or one pair or number for all. A
            network's rows take (0, 0).
        mode: What they hold: a "constant", the "edge", the other end with "wrap", or a mirror image, which
            repeats the edge if it is "symmetric" and not with "reflect".
        constant_values: The constant.

    Example:
        >>> print(ops.pad(ad.tensor([-1, 0, 2]), [(1, 2)]).numpy())
        [ 0. -1.  0.  2.  0.  0.]
        >>> print(ops.pad(ad.tensor([-1, 0, 2]), 1, "reflect").numpy())
        [ 0. -1.  0.  2.  0.]
    """
    x, given = as_operand(x), np.asarray(pad_width, object)
    if given.shape not in ((), (1,), (2,), (1, 2), (x.ndim, 2)) or not are_whole_numbers(given.flat):
        raise AdamasError(
            f"Padding {describe(x.shape)} takes a pair of whole numbers for each axis, but got {pad_width!r}."
        )
    widths = np.broadcast_to(given, (x.ndim, 2)).tolist()
    if mode == "constant":
        padded = _pad_with_zeros(x, widths)
        if isinstance(constant_values, int | float) and constant_values == 0:
            return padded
        if np.shape(constant_values):
            raise AdamasError("constant_values must be one number. For several, pad each side on its own.")
        return where(_pad_with_zeros(ones_like(x), widths) > 0, padded, constant_values)
    if not isinstance(mode, str) or mode not in SOURCE_OF_PLACE:
        raise AdamasError(f"mode must be one of constant, {', '.join(SOURCE_OF_PLACE)}, but is {mode!r}.")
    for axis, pair in enumerate(widths):
        if any(pair):
            if not x.shape[axis]:
                raise AdamasError(f"Axis {axis} of {x.shape} is empty, so only a constant can pad it.")
            wider = _pad_with_zeros(x, [pair if a == axis else (0, 0) for a in range(x.ndim)])
            places = positions_in(wider, axis) - int(pair[0])
            x = take_unchecked(x, SOURCE_OF_PLACE[mode](places, real_length(x, axis)), axis)
    return x
