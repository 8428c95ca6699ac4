"""Reading a tensor at indices. One that is out of range is an error, at the latest when the graph runs."""

import math
from typing import Any

import numpy as np

from adamas.graph import ops, primitives, views
from adamas.graph.ops.indexing.checks import OutOfRangeError
from adamas.graph.ops.indexing.gathering import check_along, take_unchecked
from adamas.graph.row_checks import with_check
from adamas.graph.value import Value, cast
from keras_adamas.src.dtypes import is_float
from keras_adamas.src.errors import ArgumentError, in_layer
from keras_adamas.src.leaves import literal
from keras_adamas.src.operands import convert_to_tensor, wrap
from keras_adamas.src.ops.arguments import checked_axis, numbers, plain, stand_in
from keras_adamas.src.ops.numpy.shapes import ravel, same_type
from keras_adamas.src.tensor import Tensor, adopt


def checked_indices(indices: Any, length: int, *, wraps: bool = True) -> Value:
    """Return int32 indices from 0 to `length - 1`. If they `wrap`, a negative one counts from the end.

    The check is a mark on the indices and not on the result, so that a lookup compiles as a plain one does.
    """
    tensor, lowest = convert_to_tensor(indices), -length if wraps else 0
    if is_float(tensor.dtype):
        raise ArgumentError(f"Indices{in_layer()} must be integers, but are {tensor.dtype}. Use `cast`.")
    if tensor.value.op in ("array", "constant") or not length:
        array = numbers("Indexing", tensor).astype(np.int64)
        if (is_bad := (array < lowest) | (array >= length)).any():
            raise OutOfRangeError(
                f"The index {array[is_bad][0]}{in_layer()} is out of range for an axis of length {length}."
            )
        return literal(np.asarray(array % max(length, 1), np.int32, order="C"))
    value = tensor.value if tensor.value.dtype == "int64" else cast(tensor.value, "int32")
    counted = ops.where(value < 0, value + length, value) if wraps else value
    return with_check("index", (value >= lowest) & (value < length), cast(counted, "int32"))


def _looked_up(x: Value, indices: Value, axis: int) -> Value:
    """Return the entries at checked indices along one axis, in whose place the result has their axes."""
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if axis or not indices.shape:
        line = [indices.size if a == axis else 1 for a in range(x.ndim)]
        return primitives.reshape(take_unchecked(x, primitives.reshape(indices, tuple(line)), axis), shape)
    return views.take(x, indices, 0)


def take(x: Any, indices: Any, axis: Any = None) -> Tensor:
    tensor, places = ravel(x) if axis is None else convert_to_tensor(x), convert_to_tensor(indices)
    axis = checked_axis("take", 0 if axis is None else axis, tensor.ndim)
    if 0 in (shape := (*tensor.shape[:axis], *places.shape, *tensor.shape[axis + 1 :])):
        return adopt(np.empty(shape), tensor.dtype)
    return same_type(tensor, _looked_up(tensor.value, checked_indices(places, tensor.shape[axis]), axis))


def take_along_axis(x: Any, indices: Any, axis: Any = None) -> Tensor:
    tensor, places = (ravel(each) if axis is None else convert_to_tensor(each) for each in (x, indices))
    axis = checked_axis("take_along_axis", 0 if axis is None else axis, tensor.ndim)
    check_along("take", tensor.value, places, axis)
    if 0 in (shape := views.broadcast_around(axis, places.shape[axis], tensor.shape, places.shape)):
        return adopt(np.empty(shape), tensor.dtype)
    return same_type(tensor, take_unchecked(tensor.value, checked_indices(places, tensor.shape[axis]), axis))


def unravel_index(indices: Any, shape: Any) -> tuple[Tensor, ...]:
    tensor, lengths = convert_to_tensor(indices), plain("unravel_index", shape)
    flat = checked_indices(tensor, math.prod(lengths))
    return tuple(wrap(flat // math.prod(lengths[a + 1 :]) % n, tensor.dtype) for a, n in enumerate(lengths))


def subscript(x: Tensor, key: Any) -> Tensor:
    """Return `x[key]`, by NumPy's rules."""
    keys = list(map(_as_key, key if isinstance(key, tuple) else [key]))
    try:
        shape = stand_in(x.shape)[(*map(_stand_in_key, keys), *[...] * all(k is not ... for k in keys))].shape
    except (IndexError, TypeError, ValueError) as error:
        raise OutOfRangeError(f"Cannot index a tensor of shape {x.shape}{in_layer()}: {error}.") from None
    if 0 in shape:
        return adopt(np.empty(shape), x.dtype)
    if not any(isinstance(entry, Tensor | np.ndarray) for entry in keys):
        return same_type(x, views.basic_subscript(x.value, tuple(keys)))
    return same_type(x, primitives.reshape(_at_arrays(x.value, keys), shape))


def _as_key(entry: Any) -> Any:
    """Return an entry of an index as NumPy takes it, except that an array of integers is a tensor."""
    if entry is None or entry is ... or type(entry) is int:
        return entry
    if isinstance(entry, slice):
        return slice(*plain("A slice", (entry.start, entry.stop, entry.step)))
    tensor = convert_to_tensor(entry)
    if tensor.dtype == "bool":
        return numbers("Indexing by a mask", tensor)
    return int(tensor) if tensor.value.op == "constant" and not is_float(tensor.dtype) else tensor


def _stand_in_key(entry: Any) -> Any:
    return np.broadcast_to(0, entry.shape) if isinstance(entry, Tensor) else entry


def _at_arrays(x: Value, keys: list[Any]) -> Value:
    """Slice `x`, merge the axes that arrays index, and look their combined indices up."""
    named = sum(k.ndim if isinstance(k, np.ndarray) else k is not None and k is not ... for k in keys)
    places = [n for n, k in enumerate(keys) if isinstance(k, int | Tensor | np.ndarray)]
    basic: list[Any] = []
    arrays: dict[int, Any] = {}
    for entry in keys:
        if isinstance(entry, int | Tensor | np.ndarray):
            is_mask = isinstance(entry, np.ndarray)
            for indices in np.nonzero(np.atleast_1d(entry)) if is_mask else [entry]:
                arrays[len(basic)] = indices
                basic.append(None if is_mask and not np.ndim(entry) else slice(None))
        else:
            basic += [slice(None)] * (x.ndim - named) if entry is ... else [entry]
    x = views.basic_subscript(x, tuple(basic))
    # If anything stands between two arrays, their axes go first.
    first = min(arrays) if places[-1] - places[0] == len(places) - 1 else 0
    others = [axis for axis in range(x.ndim) if axis not in arrays]
    flat, *rest = (checked_indices(indices, x.shape[axis]) for axis, indices in arrays.items())
    for axis, part in zip(list(arrays)[1:], rest, strict=True):
        flat = flat * x.shape[axis] + part
    x = views.transpose(x, [*others[:first], *arrays, *others[first:]])
    merged = ops.reshape(x, (*x.shape[:first], -1, *x.shape[first + len(arrays) :]))
    return _looked_up(merged, flat, first)
