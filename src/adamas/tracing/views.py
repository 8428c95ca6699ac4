"""NumPy's ways of looking at the same memory again. None reaches outside the view that it starts from."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from adamas.arguments import whole_numbers
from adamas.devices.eager import Strided, dense
from adamas.errors import AdamasError
from adamas.graph.value import MAX_RANK, MAX_SIZE, Shape


class OutOfRangeError(AdamasError, IndexError):
    """Code that walks a sequence until it ends looks for an IndexError."""


def checked(shape: Shape) -> Shape:
    if len(shape) > MAX_RANK or math.prod(n or 1 for n in shape) > MAX_SIZE:
        raise AdamasError(
            f"A tensor of shape {shape} is past the limits of {MAX_RANK} axes and {MAX_SIZE:,} elements."
        )
    return shape


def indexed(view: Strided, key: Any) -> Strided:
    keys = list(key) if isinstance(key, tuple) else [key]
    if not all(k is None or k is ... or isinstance(k, slice) or whole_numbers([k]) for k in keys):
        raise AdamasError(
            "A tensor is indexed with whole numbers, slices, None and `...`. "
            "Choose elements with ops.where, or index its numpy()."
        )
    spare = len(view.shape) - sum(k is not None and k is not ... for k in keys)
    if spare < 0 or keys.count(...) > 1:
        raise OutOfRangeError(f"The index {key} does not fit the shape {view.shape}.")
    at = keys.index(...) if ... in keys else len(keys)
    keys[at : at + 1] = [slice(None)] * spare

    offset, kept, axes = view.offset, [], iter(zip(view.shape, view.strides, strict=True))
    for each in keys:
        length, stride = (1, 0) if each is None else next(axes)
        try:
            picked: range | int = range(length)[slice(None) if each is None else each]
        except IndexError:
            raise OutOfRangeError(
                f"An axis of length {length} in {view.shape} has no place {each}."
            ) from None
        except (TypeError, ValueError):
            raise AdamasError(
                f"A slice takes whole numbers and a step that is not 0, but got {each}."
            ) from None
        if isinstance(picked, range):
            kept.append((len(picked), stride * (picked.step if len(picked) > 1 else 1)))
        offset += stride * (next(iter(picked), 0) if isinstance(picked, range) else picked)
    shape, strides = zip(*kept, strict=True) if kept else ((), ())
    return Strided(view.memory, view.dtype, offset, checked(shape), strides)


def axes_of(shape: Shape, axis: object) -> list[int]:
    """Counted from the front. None means all."""
    rank = len(shape)
    given: Any = range(rank) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    if not whole_numbers(given) or not all(-rank <= a < rank for a in given):
        raise AdamasError(f"A tensor of shape {shape} has no axis {axis!r}.")
    if len(axes := [int(a) % rank for a in given]) > len(set(axes)):
        raise AdamasError(f"An axis is named twice in {axis}.")
    return axes


def transposed(view: Strided, axes: Sequence[int] | None) -> Strided:
    order = axes_of(view.shape, axes)[:: -1 if axes is None else 1]
    if len(order) < len(view.shape):
        raise AdamasError(f"Cannot transpose {view.shape} to axes {axes}: name each once.")
    shape, strides = (tuple(numbers[axis] for axis in order) for numbers in (view.shape, view.strides))
    return Strided(view.memory, view.dtype, view.offset, shape, strides)


def shape_for(view: Strided, given: object) -> Shape:
    """A reshape's, with its -1 worked out."""
    lengths: list[Any] = list(given) if isinstance(given, Sequence) else [given]
    if whole_numbers(lengths) and min(lengths, default=0) >= -1 and lengths.count(-1) <= 1:
        lengths = list(map(operator.index, lengths))
        if -1 in lengths and 0 not in lengths:
            lengths[lengths.index(-1)] = view.size // -math.prod(lengths)
        if math.prod(lengths) == view.size and -1 not in lengths:
            return checked(tuple(lengths))
    raise AdamasError(f"Cannot reshape {view.shape} to {given}: a shape keeps every element.")


def reshaped(view: Strided, shape: Shape) -> Strided | None:
    """None if no strides can give the elements in C order, so that it takes a copy."""
    if not view.size:
        return Strided(view.memory, view.dtype, view.offset, shape, dense(shape))
    old = [(length, stride) for length, stride in zip(view.shape, view.strides, strict=True) if length > 1]
    strides, left, stride = [], 1, 1  # What is left of a run of old axes whose elements lie evenly apart.
    for length in reversed(shape):
        while left % length:
            following, its_stride = old.pop()
            if left > 1 and its_stride != stride * left:
                return None
            left, stride = left * following, stride if left > 1 else its_stride
        strides.append(stride)
        left, stride = left // length, stride * length
    return Strided(view.memory, view.dtype, view.offset, shape, tuple(reversed(strides)))


@lru_cache(maxsize=1024)
def common_shape(*shapes: Shape) -> Shape:
    try:
        return checked(np.broadcast_shapes(*shapes))
    except ValueError:
        raise AdamasError(f"The shapes {' and '.join(map(str, shapes))} do not broadcast together.") from None


def spread(view: Strided, shape: Shape) -> Strided:
    """Broadcast to a shape that is known to fit."""
    if view.shape == shape:
        return view
    strides = (stride * (length != 1) for length, stride in zip(view.shape, view.strides, strict=True))
    return Strided(
        view.memory, view.dtype, view.offset, shape, (*[0] * (len(shape) - len(view.shape)), *strides)
    )
