"""Turning what users pass into contiguous arrays that kernels can read, or saying what is wrong with it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adamas.data.numbers import numeric
from adamas.devices.base import Array
from adamas.errors import AdamasError, RowError
from adamas.graph.value import UNKNOWN, Shape, describe

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_CHECKED_AT_ONCE = 1 << 16


def rows_of(name: str, given: object, shape: Shape) -> tuple[Array, bool]:
    """Contiguous rows for an input of `shape`, and whether `given` was one bare row."""
    array, row = numeric(name, given), shape[1:]
    if row[:1] == (UNKNOWN,):
        row = (_length(name, array.shape, row[1:]), *row[1:])
    spellings = [row, row[:-1]] if row[-1:] == (1,) else [row]
    for spelling in spellings:
        if array.ndim and array.shape[1:] == spelling:
            return np.ascontiguousarray(array).reshape(len(array), *row), False
        if array.shape == spelling:
            return np.ascontiguousarray(array).reshape(1, *row), True
    if array.shape == (0,):
        return array.reshape(0, *row), False
    is_channels_first = len(row) == 3 and array.shape[1:] == (row[2], *row[:2])
    hint = " Images are channels-last: pass x.transpose(0, 2, 3, 1)." if is_channels_first else ""
    raise AdamasError(f"{name} has shape {array.shape}, but the network takes {describe(shape)}.{hint}")


def _length(name: str, shape: Shape, step: Shape) -> int:
    """That of the sequences in an array, if it holds any whose steps have this shape."""
    for own in [step, step[:-1]] if step[-1:] == (1,) else [step]:
        if len(shape) - len(own) in (1, 2) and shape[len(shape) - len(own) :] == own:
            if not (length := shape[-len(own) - 1]):
                raise AdamasError(f"{name} has shape {shape}, but a sequence needs at least one step.")
            return length
    return 1


def first_bad(array: Array, is_bad: Callable[[Array], Array]) -> tuple[int, Any] | None:
    """The first row where `is_bad`, and the value there. Memory does not grow with the rows."""
    step = max(_CHECKED_AT_ONCE // max(math.prod(array.shape[1:]), 1), 1)
    for start in range(0, len(array), step):
        block = array[start : start + step]
        bad = is_bad(block)
        if bad.any():
            place = np.unravel_index(bad.argmax(), bad.shape)
            return start + int(place[0]), block[place].tolist()
    return None


def is_finite(array: Array) -> bool:
    """In float32."""
    return (
        array.dtype.kind != "f"
        or not array.size
        or bool(array.min() >= -_FLOAT32_MAX and array.max() <= _FLOAT32_MAX)
    )


def check_finite(name: str, array: Array) -> None:
    if not is_finite(array) and (bad := first_bad(array, lambda block: ~(np.abs(block) <= _FLOAT32_MAX))):
        why = ", which is too large for float32" if math.isfinite(bad[1]) else ""
        raise RowError(bad[0], f"of {name} holds {bad[1]}{why}. Mend that value, or leave the row out.")
