"""Tracking the range of a model's integer tensors, to refuse arithmetic that would differ in float32.

Keras wraps integers around at the limits of their type, and keeps whole numbers exact past 2**24.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from adamas.errors import AdamasError

_MAX_EXACT = 2**24
"""float32 holds every whole number up to this. An input of a wider type is assumed to stay within it."""

_ARITHMETIC: Mapping[str, Callable[[float, float], float]] = {
    **dict.fromkeys(("Add", "Average"), lambda a, b: a + b),
    "Subtract": lambda a, b: a - b,
    **dict.fromkeys(("Multiply", "Square", "Dot"), lambda a, b: a * b),
    "Power": lambda a, b: a**b if 0 <= b <= 64 and abs(a) < _MAX_EXACT else math.inf,
}
_COMPARISONS = ("Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual")
_TYPE_PRESERVING = (
    *("Maximum", "Minimum", "Where", "Clip", "Max", "Min", "Relu", "Relu6", "StopGradient", "GetItem"),
    *("ExpandDims", "Squeeze", "BroadcastTo", "Reshape", "Transpose", "Concatenate", "Flatten", "Permute"),
    *("RepeatVector", "Identity", "Dropout", "ReLU", "ZerosLike", "OnesLike"),
    *(
        f"{name}{rank}D"
        for name in ("Cropping", "ZeroPadding", "UpSampling", "MaxPooling", "GlobalMaxPooling")
        for rank in (1, 2)
    ),
)


@dataclass(frozen=True)
class IntegerRange:
    """A tensor's integer type in Keras, which a Python number lacks, and the range of its elements."""

    dtype: str | None
    low: float
    high: float
    may_be_rounded: bool = False
    """Whether it may hold numbers that float32 cannot."""


def of_input(dtype: str) -> IntegerRange | None:
    """Return the range of an input of this type, or None for a float."""
    if not dtype.startswith(("int", "uint", "bool")):
        return None
    low, high = _limits(dtype)
    return IntegerRange(dtype, max(low, -_MAX_EXACT), min(high, _MAX_EXACT), high > _MAX_EXACT)


def of_numbers(numbers: object) -> IntegerRange | None:
    """Return the range of a constant operand, or None if it holds floats."""
    if (array := np.asarray(numbers)).dtype.kind not in "biu" or not array.size:
        return None
    low, high = float(array.min()), float(array.max())
    return IntegerRange(None, low, high, max(-low, high) > _MAX_EXACT)


def _limits(dtype: str) -> tuple[int, int]:
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def of_result(
    op: str, operands: Sequence[IntegerRange | None], terms: int, is_keras_2: bool
) -> IntegerRange | None:
    """Return the range of an op's result, or None for floats. Raise if float32 would compute it differently.

    `op` is Keras 3's name of the op or layer, and `terms` is the number of elements that a reduction adds up.
    """
    ranges = [operand for operand in operands if operand is not None]
    if len(ranges) < len(operands) or not (dtypes := [operand.dtype for operand in ranges if operand.dtype]):
        return None
    dtype = np.result_type(*dtypes).name
    rounded = sum(operand.may_be_rounded for operand in ranges)
    if dtype == "bool" and len(dtypes) < len(ranges):
        dtype = "int32"
    if op in ("Add", "Subtract", *_COMPARISONS) and rounded > 1:
        raise _refusal(f"it compares or adds {dtype} numbers that float32 would round")
    if op == "Mean" and is_keras_2:
        raise _refusal(f"Keras cuts the fraction off a mean of {dtype} numbers")
    ends: Sequence[float] = [end for operand in ranges for end in (operand.low, operand.high)]
    if op in _ARITHMETIC:
        pairs = [(operand.low, operand.high) for operand in ranges * (2 if op == "Square" else 1)]
        ends = reduce(
            lambda a, b: _interval([_ARITHMETIC[op](*both) for both in itertools.product(a, b)]), pairs
        )
    elif op in ("Negative", "Abs", "Absolute"):
        ends = [-end if op == "Negative" else abs(end) for end in ends]
    elif op not in (*_TYPE_PRESERVING, "Sum"):
        return None
    # A wide input's sum, such as the count of a mask's ones, is far from the ends of its type.
    if op == "Dot" or (op == "Sum" and not rounded):
        ends = [end * min(terms, _MAX_EXACT) for end in ends]  # This also caps an unknown length.
    if op == "Sum" and not is_keras_2 and _limits(dtype)[1] < _MAX_EXACT:
        dtype = "uint32" if dtype.startswith("uint") else "int32"
    low, high = _interval(ends if op in _ARITHMETIC else [*ends, 0])
    least, most = _limits(dtype)
    if low < least or high > most:
        raise _refusal(f"its {dtype} arithmetic can wrap round in Keras")
    may_be_rounded = rounded > 0 or max(-low, high) > _MAX_EXACT
    return None if op == "Average" else IntegerRange(dtype, low, high, may_be_rounded)


def _interval(numbers: Sequence[float]) -> tuple[float, float]:
    return min(numbers), max(numbers)


def _refusal(reason: str) -> AdamasError:
    return AdamasError(f"{reason}, but Adamas computes in float32. Cast its inputs to float32 first.")
