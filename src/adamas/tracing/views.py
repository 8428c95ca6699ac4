"""Indexing, transposing, reshaping and broadcasting a view as NumPy does, by changing only its strides.

No result reaches memory outside the view that it is made from.
"""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from adamas.arguments import are_whole_numbers
from adamas.devices.eager import Strided, dense_strides
from adamas.errors import AdamasError
from adamas.graph.dtypes import DTYPES
from adamas.graph.ops.indexing.checks import OutOfRangeError, as_indices, is_whole_within
from adamas.graph.ops.indexing.gathering import is_array_key
from adamas.graph.value import MAX_RANK, MAX_SIZE, Shape

_NAMES = {np.dtype(name): name for name in DTYPES}  # NumPy takes microseconds to name a type.


def check_limits(shape: Shape) -> Shape:
    """Return `shape`, unless it has too many axes or elements for a tensor."""
    if len(shape) > MAX_RANK or math.prod(n or 1 for n in shape) > MAX_SIZE:
        raise AdamasError(
            f"A tensor of shape {shape} is past the limits of {MAX_RANK} axes and {MAX_SIZE:,} elements."
        )
    return shape


def index(view: Strided, key: Any) -> Strided:
    """Return `view[key]`, for a key of integers, slices, None and an ellipsis."""
    offset, shape, strides = view.offset, [], []
    axes = zip(view.shape, view.strides, strict=True)
    for entry in _expand_key(view.shape, key):
        if entry is None:
            shape.append(1)
            strides.append(0)
            continue
        length, stride = next(axes)
        try:
            picked = range(length)[entry]
        except IndexError:
            raise OutOfRangeError(
                f"An axis of length {length} in {view.shape} has no place {entry}."
            ) from None
        except (TypeError, ValueError):
            raise AdamasError(
                f"A slice takes whole numbers and a step that is not 0, but got {entry}."
            ) from None
        if isinstance(picked, range):
            offset += stride * picked.start if picked else 0
            shape.append(len(picked))
            strides.append(stride * picked.step if len(picked) > 1 else stride)
        else:
            offset += stride * picked
    return Strided(view.memory, view.dtype, offset, check_limits(tuple(shape)), tuple(strides))


def _expand_key(shape: Shape, key: Any) -> list[Any]:
    """Return a key's entries, with a full slice for each axis that it or its ellipsis leaves out."""
    entries = list(key) if isinstance(key, tuple) else [key]
    unindexed = len(shape) - sum(e is not None and e is not ... for e in entries)
    if unindexed < 0 or entries.count(...) > 1:
        raise OutOfRangeError(f"The index {key} does not fit the shape {shape}.")
    at = entries.index(...) if ... in entries else len(entries)
    entries[at : at + 1] = [slice(None)] * unindexed
    return entries


def key_with_arrays(shape: Shape, key: Any) -> tuple[Any, ...] | None:
    """Return a key that holds arrays in the form that NumPy takes, or None if it holds none."""
    entries = key if isinstance(key, tuple) else (key,)
    if not any(map(is_array_key, entries)):
        return None

    def converted(entry: object) -> Any:
        array = np.asarray(as_indices(entry))
        if array.dtype.kind in "fu" and not is_whole_within(array, -MAX_SIZE, MAX_SIZE).all():
            raise OutOfRangeError(f"An index is not a whole number within the shape {shape}.")
        return array if array.dtype == bool else array.astype(np.intp)

    return tuple(converted(entry) if is_array_key(entry) else entry for entry in entries)


def normalize_axes(shape: Shape, axis: object) -> list[int]:
    """Return an `axis` argument as a list of axes that are counted from the front. None means all of them."""
    rank = len(shape)
    if axis is None:
        return list(range(rank))
    given: Any = axis if isinstance(axis, Sequence) else [axis]
    if not are_whole_numbers(given) or not all(-rank <= each < rank for each in given):
        raise AdamasError(f"A tensor of shape {shape} has no axis {axis!r}.")
    axes = [int(each) % rank for each in given]
    if len(axes) > len(set(axes)):
        raise AdamasError(f"An axis is named twice in {axis}.")
    return axes


def transpose(view: Strided, axes: Sequence[int] | None) -> Strided:
    order = normalize_axes(view.shape, axes)
    if axes is None:
        order.reverse()
    if len(order) < len(view.shape):
        raise AdamasError(f"Cannot transpose {view.shape} to axes {axes}: name each once.")
    shape = tuple(view.shape[axis] for axis in order)
    strides = tuple(view.strides[axis] for axis in order)
    return Strided(view.memory, view.dtype, view.offset, shape, strides)


def resolve_shape(view: Strided, requested: object) -> Shape:
    """Return the shape that a reshape asks for, with any -1 worked out."""
    lengths: list[Any] = list(requested) if isinstance(requested, Sequence) else [requested]
    if are_whole_numbers(lengths) and min(lengths, default=0) >= -1 and lengths.count(-1) <= 1:
        lengths = list(map(operator.index, lengths))
        if -1 in lengths and 0 not in lengths:
            lengths[lengths.index(-1)] = view.size // -math.prod(lengths)
        if math.prod(lengths) == view.size and -1 not in lengths:
            return check_limits(tuple(lengths))
    raise AdamasError(f"Cannot reshape {view.shape} to {requested}: a shape keeps every element.")


def reshape(view: Strided, shape: Shape) -> Strided | None:
    """Return the view with another shape, or None if no strides can describe that without a copy."""
    if not view.size:
        return Strided(view.memory, view.dtype, view.offset, shape, dense_strides(shape))
    old_axes = [
        (length, stride) for length, stride in zip(view.shape, view.strides, strict=True) if length > 1
    ]
    # From the innermost outwards, new axes are cut from a run of evenly spaced elements. Whenever the run
    # does not divide by the next new length, it takes in another old axis, which must continue its spacing.
    strides, run_length, run_stride = [], 1, 1
    for length in reversed(shape):
        while run_length % length:
            old_length, old_stride = old_axes.pop()
            if run_length == 1:
                run_stride = old_stride
            elif old_stride != run_stride * run_length:
                return None
            run_length *= old_length
        strides.append(run_stride)
        run_length //= length
        run_stride *= length
    return Strided(view.memory, view.dtype, view.offset, shape, tuple(reversed(strides)))


@lru_cache(maxsize=1024)
def broadcast_shapes(*shapes: Shape) -> Shape:
    try:
        return check_limits(np.broadcast_shapes(*shapes))
    except ValueError:
        raise AdamasError(f"The shapes {' and '.join(map(str, shapes))} do not broadcast together.") from None


def broadcast_to(view: Strided, shape: Shape) -> Strided:
    """Broadcast a view to a shape that is known to fit."""
    if view.shape == shape:
        return view
    new_axes = [0] * (len(shape) - len(view.shape))
    strides = [0 if length == 1 else stride for length, stride in zip(view.shape, view.strides, strict=True)]
    return Strided(view.memory, view.dtype, view.offset, shape, (*new_axes, *strides))


def default_dtype(array: np.ndarray[Any, Any]) -> str:
    """Return the type of the tensor that an array becomes if no other is asked for."""
    return "bool" if array.dtype == bool else "float32"


def can_be_shared(array: np.ndarray[Any, Any], dtype: str) -> bool:
    """Return whether a CPU tensor of this type can use a NumPy array's memory as it is."""
    return array.dtype == dtype and array.flags.aligned


def view_of_array(array: np.ndarray[Any, Any]) -> Strided:
    """Return a view of an array that `can_be_shared`, without reading any element.

    Its memory is a vector that runs from the array's lowest address to its highest.
    """
    dtype = _NAMES[array.dtype]
    if array.flags.c_contiguous:
        return Strided(array.reshape(-1), dtype, 0, array.shape, dense_strides(array.shape))
    view = Strided(None, dtype, 0, array.shape, tuple(stride // array.itemsize for stride in array.strides))
    ascending = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]
    memory = np.lib.stride_tricks.as_strided(ascending, (len(view.span),), (array.itemsize,))
    return view._replace(memory=memory, offset=-view.span.start)
