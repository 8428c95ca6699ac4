"""Checking the shape and the values of one array that a user passes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adamas.data.numbers import numeric
from adamas.devices.base import Array
from adamas.errors import AdamasError, RowError
from adamas.graph.value import UNKNOWN, Shape, describe

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_ELEMENTS_PER_BLOCK = 1 << 16


class BadValue(NamedTuple):
    row: int
    value: Any


def as_rows(name: str, given: object, shape: Shape) -> tuple[Array, bool]:
    """Return `given` as a contiguous array for an input of `shape`, and whether it was one bare row."""
    array = numeric(name, given)
    row_shape, is_bare = row_shape_of(name, array.shape, shape)
    return np.ascontiguousarray(array).reshape(1 if is_bare else len(array), *row_shape), is_bare


def row_shape_of(name: str, given: Shape, wanted: Shape) -> tuple[Shape, bool]:
    """Match an array's shape to an input's. The array may lack the rows axis, or a last axis of length 1.

    Returns:
        The shape of a row, with any unknown length filled in, and whether `given` is one bare row.
    """
    row_shape = wanted[1:]
    if UNKNOWN in row_shape:
        row_shape = _with_lengths_of(name, given, row_shape)
    for accepted in _accepted_shapes(row_shape):
        if given and given[1:] == accepted:
            return row_shape, False
        if given == accepted:
            return row_shape, True
    if given == (0,):
        return row_shape, False
    is_channels_first = len(row_shape) == 3 and given[1:] == (row_shape[2], *row_shape[:2])
    hint = " Images are channels-last: pass x.transpose(0, 2, 3, 1)." if is_channels_first else ""
    raise AdamasError(f"{name} has shape {given}, but the network takes {describe(wanted)}.{hint}")


def _accepted_shapes(shape: Shape) -> list[Shape]:
    return [shape, shape[:-1]] if shape[-1:] == (1,) else [shape]


def _with_lengths_of(name: str, given: Shape, row_shape: Shape) -> Shape:
    """Fill in a row's unknown lengths from an array's shape, or with 1 if the array does not fit."""
    for accepted in _accepted_shapes(row_shape):
        for row in (given[1:], given):
            if len(row) == len(accepted) and all(
                a in (b, UNKNOWN) for a, b in zip(accepted, row, strict=True)
            ):
                if 0 in row:
                    raise AdamasError(f"{name} has shape {given}, but a sequence needs at least one step.")
                return (*row, *row_shape[len(row) :])
    return tuple(1 if length is UNKNOWN else length for length in row_shape)


def first_bad(array: Array, is_bad: Callable[[Array], Array]) -> BadValue | None:
    """Find the first value that `is_bad` flags. It is given blocks of rows, so that memory stays bounded."""
    block_rows = max(_ELEMENTS_PER_BLOCK // max(math.prod(array.shape[1:]), 1), 1)
    for start in range(0, len(array), block_rows):
        block = array[start : start + block_rows]
        flags = is_bad(block)
        if flags.any():
            index = np.unravel_index(flags.argmax(), flags.shape)
            return BadValue(start + int(index[0]), block[index].tolist())
    return None


def is_finite(array: Array) -> bool:
    """Return whether every element would be finite as a float32."""
    if array.dtype.kind != "f" or not array.size:
        return True
    return bool(array.min() >= -_FLOAT32_MAX and array.max() <= _FLOAT32_MAX)


def check_finite(name: str, array: Array) -> None:
    if not is_finite(array) and (bad := first_bad(array, lambda block: ~(np.abs(block) <= _FLOAT32_MAX))):
        why = ", which is too large for float32" if math.isfinite(bad.value) else ""
        raise RowError(bad.row, f"of {name} holds {bad.value}{why}. Mend that value, or leave the row out.")
