"""Checking the indices that an op is given.

A bad index is an error on tensors and arrays, under `jit`, and wherever it is a constant. A network cannot
raise one while it runs, so there the row has no answer. Along a masked axis, indices count only the real
steps.
"""

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from adamas.errors import AdamasError
from adamas.graph.dtypes import float32_would_round
from adamas.graph.methods import Concrete
from adamas.graph.ops.counting import constant_like, real_length
from adamas.graph.ops.elementwise import equal, floor, where
from adamas.graph.row_checks import with_check
from adamas.graph.value import (
    CAPTURE,
    UNKNOWN,
    Shape,
    Value,
    as_operand,
    as_value,
    describe,
    is_from_weight,
    plain_numbers,
)


class OutOfRangeError(AdamasError, IndexError):
    """An index is out of range. It is an IndexError, since code that walks a sequence stops at one."""


class Checked(NamedTuple):
    """Indices that count from the start of their axis."""

    indices: Value
    is_valid: Value | None
    """Which of them lie within the axis, if that is not known until a network runs."""


def unrounded(x: object, like: object = None) -> Value:
    """Return the operand of an op that only moves or orders elements, as a tensor if it or `like` is one.

    An array becomes float32 as usual, unless that would round its integers.
    """
    array = plain_numbers(x)
    if float32_would_round(array):
        return constant_like(like, array.astype(np.int64))
    return like._like(x) if isinstance(like, Concrete) and not isinstance(x, Value) else as_operand(x)


def as_indices(indices: object) -> Any:
    """Return indices as a value if they are traced, and otherwise as a NumPy array of their own type."""
    if isinstance(indices, Value) or (is_from_weight(indices) and not isinstance(indices, list | tuple)):
        return as_value(indices)
    try:
        array = np.asarray(indices)
    except (AdamasError, ValueError) as error:
        raise AdamasError(
            "A list of indices holds numbers, in rows of one length. Join values with ops.stack."
        ) from error
    if array.dtype.kind not in "biuf" or np.ma.is_masked(indices):
        raise AdamasError(f"Indices must be whole numbers, but are of type {array.dtype}.")
    return array


def is_whole_within(indices: Any, start: Any, stop: Any) -> Any:
    is_whole = (
        indices == np.floor(indices) if isinstance(indices, np.ndarray) else equal(indices, floor(indices))
    )
    return (indices >= start) & (indices < stop) & is_whole


def required(is_valid: Any, message: str) -> Value | None:
    """See to it that a bad index raises this message. If it cannot be raised, return `is_valid`."""
    recorder = CAPTURE.get()
    if not isinstance(is_valid, Value):
        if not is_valid.all():
            raise OutOfRangeError(message)
    elif recorder and not is_valid.has_rows:
        recorder.require(is_valid, message)
    else:
        return is_valid
    return None


def checked(op: str, x: Value, axis: int, indices: Any, length: Any = None) -> Checked:
    """Check indices along an axis of `x`. A `length` that is given must broadcast with them."""
    length, most = real_length(x, axis) if length is None else length, x.shape[axis]
    bounds = "within the axis" if most is UNKNOWN else f"from {-most} to {most - 1}"
    message = (
        f"{op} got an index that is not a whole number {bounds}, for axis {axis} of {describe(x.shape)}."
    )
    if isinstance(indices, np.ndarray):
        indices = np.asarray(indices, float)
        required(is_whole_within(indices, -int(most), int(most)), message)
        if isinstance(length, int):
            return Checked(constant_like(x, np.asarray(indices % max(most, 1), np.int32)), None)
        indices = constant_like(x, indices.astype(np.int32))
    elif indices.dtype in ("bool", "uint8"):
        indices = indices.astype("int32")
    if isinstance(length, Value) and indices.dtype != "float32":
        length = length.astype(indices.dtype)
    is_valid = required(is_whole_within(indices, -length, length), message)
    return Checked(where(indices < 0, indices + length, indices), is_valid)


def flat_indices(parts: Sequence[Checked], lengths: Shape) -> Checked:
    """Combine indices along neighbouring axes into indices along the one axis that they reshape to."""
    flat = parts[0].indices.astype("int32")
    for part, length in zip(parts[1:], lengths[1:], strict=True):
        flat = flat * length + part.indices.astype("int32")
    conditions = [part.is_valid for part in parts if part.is_valid is not None]
    return Checked(flat, reduce(and_, conditions) if conditions else None)


def with_index_check(is_valid: Value | None, result: Value) -> Value:
    """Return `result`, with no answer for a row in which any of it comes from a bad index."""
    return result if is_valid is None else with_check("index", is_valid, result)
