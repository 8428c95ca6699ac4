"""The statistics that `Normalization` adapts to, which are computed in float64 a block of rows at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from adamas.arguments import number
from adamas.errors import AdamasError

Numbers = NDArray[np.float64]

_FLOAT32 = np.finfo(np.float32)
_ELEMENTS_PER_BLOCK = 1 << 20


class Statistics(NamedTuple):
    mean: Numbers
    variance: Numbers
    rounding: Numbers
    """The most that float32 changes a value of each feature."""


def _real_array(name: str, given: object) -> NDArray[Any]:
    with suppress(TypeError, ValueError):
        if (array := np.asarray(given)).dtype.kind in "biuf" and not np.ma.is_masked(given):
            return array
    raise AdamasError(f"{name} must be an array of real numbers, but is {given!r:.60}.")


def finite_numbers(name: str, given: object) -> Numbers:
    """Check for a number, or an array of numbers, that is finite in float32."""
    if not isinstance(given, Sequence | np.ndarray) or isinstance(given, str):
        return np.array(number(name, given))
    array = _real_array(name, given).astype(np.float64)
    if not array.size or not (abs(array) <= _FLOAT32.max).all():
        raise AdamasError(f"{name} must hold numbers that are finite in float32, but is {given!r:.60}.")
    return array


def _blocks(data: Any) -> Iterator[NDArray[Any]]:
    """Yield the rows of an array, or of an iterable of batches, in blocks that take little memory."""
    is_array = hasattr(data, "__array__") or isinstance(data, Sequence) or not isinstance(data, Iterable)
    for batch in [data] if is_array else data:
        array = _real_array("data", batch[0] if isinstance(batch, tuple) and not is_array else batch)
        array = array.reshape(-1, 1) if array.ndim < 2 else array
        rows = max(_ELEMENTS_PER_BLOCK // max(math.prod(array.shape[1:]), 1), 1)
        yield from (array[start : start + rows] for start in range(0, len(array) if array.size else 0, rows))


def moments_of(data: object, kept_axes: Sequence[int]) -> Statistics:
    """Return the mean and the variance over all but the kept axes, by merging those of each block."""
    count, origin = 0, None
    mean = squares = rounding = np.zeros(())
    for given in _blocks(data):
        block = finite_numbers("data", given)
        if not all(0 < abs(axis) < block.ndim for axis in kept_axes):
            raise AdamasError(
                f"Rows of shape {block.shape[1:]} cannot keep statistics along axis {kept_axes}."
            )
        kept = sorted({axis % block.ndim for axis in kept_axes})
        block = np.moveaxis(block, kept, range(-len(kept), 0)).reshape(-1, *(block.shape[a] for a in kept))
        # Measured from the first row, a constant feature has a variance of exactly 0.
        origin = block[0].copy() if origin is None else origin
        if block.shape[1:] != origin.shape:
            raise AdamasError(f"The batches have features of shapes {origin.shape} and {block.shape[1:]}.")
        rounding = np.maximum(rounding, abs(block - block.astype(np.float32)).max(axis=0))
        block -= origin
        count, shift = count + len(block), block.mean(axis=0) - mean
        squares = squares + len(block) * (block.var(axis=0) + shift**2 * (1 - len(block) / count))
        mean = mean + shift * (len(block) / count)
    if origin is None:
        raise AdamasError("adapt needs at least one row of data.")
    variance = np.asarray(squares / count)
    if (is_lost := (variance > _FLOAT32.max) | ((variance > 0) & (variance < _FLOAT32.tiny))).any():
        raise AdamasError(
            f"Feature {is_lost.argmax()} has a variance of {variance[is_lost][0]:.3g}, which float32 cannot "
            "hold. Rescale it in NumPy first."
        )
    return Statistics(np.asarray(origin + mean), variance, rounding)
