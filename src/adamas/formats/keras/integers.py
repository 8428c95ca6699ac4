"""Following a Keras model's integer tensors, to refuse arithmetic whose result would differ in float32.

Keras wraps integers round at the ends of their type, and keeps whole numbers exact past 2**24.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from adamas.errors import AdamasError

_EXACT = 2**24
"""float32 holds every whole number up to here. A wider input is taken to be within it, as indices are."""

_ARITHMETIC: Mapping[str, Callable[[float, float], float]] = {
    **dict.fromkeys(("Add", "Average"), lambda a, b: a + b),
    "Subtract": lambda a, b: a - b,
    **dict.fromkeys(("Multiply", "Square", "Dot"), lambda a, b: a * b),
    "Power": lambda a, b: a**b if 0 <= b <= 64 and abs(a) < _EXACT else math.inf,
}
_COMPARISONS = ("Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual")
_KEEP_THE_TYPE = (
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
class Integers:
    """A tensor's type in Keras, and the range of its elements. A Python number has no type of its own."""

    dtype: str | None
    low: float
    high: float
    may_be_rounded: bool = False
    """Whether it may hold numbers that float32 cannot."""


def of_input(dtype: str) -> Integers | None:
    if not dtype.startswith(("int", "uint", "bool")):
        return None
    low, high = _limits(dtype)
    return Integers(dtype, max(low, -_EXACT), min(high, _EXACT), high > _EXACT)


def of_numbers(given: object) -> Integers | None:
    if (array := np.asarray(given)).dtype.kind not in "biu" or not array.size:
        return None
    low, high = float(array.min()), float(array.max())
    return Integers(None, low, high, max(-low, high) > _EXACT)


def _limits(dtype: str) -> tuple[int, int]:
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def of_result(op: str, operands: Sequence[Integers | None], count: int, is_keras_2: bool) -> Integers | None:
    """None for floats. `op` is Keras 3's name, and `count` is how many elements a reduction adds up."""
    given = [each for each in operands if each is not None]
    if len(given) < len(operands) or not (dtypes := [each.dtype for each in given if each.dtype]):
        return None
    dtype, rounded = np.result_type(*dtypes).name, sum(each.may_be_rounded for each in given)
    if dtype == "bool" and len(dtypes) < len(given):
        dtype = "int32"
    if op in ("Add", "Subtract", *_COMPARISONS) and rounded > 1:
        raise _refusal(f"it compares or adds {dtype} numbers that float32 would round")
    if op == "Mean" and is_keras_2:
        raise _refusal(f"Keras cuts the fraction off a mean of {dtype} numbers")
    ends: Sequence[float] = [end for each in given for end in (each.low, each.high)]
    if op in _ARITHMETIC:
        pairs = [(each.low, each.high) for each in given * (2 if op == "Square" else 1)]
        ends = reduce(lambda a, b: _span([_ARITHMETIC[op](*both) for both in itertools.product(a, b)]), pairs)
    elif op in ("Negative", "Abs", "Absolute"):
        ends = [-end if op == "Negative" else abs(end) for end in ends]
    elif op not in (*_KEEP_THE_TYPE, "Sum"):
        return None
    # A wide input's sum, such as the count of a mask's ones, is far from the ends of its type.
    if op == "Dot" or (op == "Sum" and not rounded):
        ends = [end * min(count, _EXACT) for end in ends]  # An unknown count is larger.
    if op == "Sum" and not is_keras_2 and _limits(dtype)[1] < _EXACT:
        dtype = "uint32" if dtype.startswith("uint") else "int32"
    (low, high), (least, most) = _span(ends if op in _ARITHMETIC else [*ends, 0]), _limits(dtype)
    if low < least or high > most:
        raise _refusal(f"its {dtype} arithmetic can wrap round in Keras")
    return None if op == "Average" else Integers(dtype, low, high, rounded > 0 or max(-low, high) > _EXACT)


def _span(numbers: Sequence[float]) -> tuple[float, float]:
    return min(numbers), max(numbers)


def _refusal(reason: str) -> AdamasError:
    return AdamasError(f"{reason}, but Adamas computes in float32. Cast its inputs to float32 first.")
