"""The types of elements, how they combine, and how one converts to another.

Arithmetic is in float32 unless its operands are integers. A bool is a condition, and counts as 0.0 or 1.0,
or beside an integer as 0 or 1. A Python int takes the type of the integers that it meets.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError

INTEGERS = ("uint8", "int32", "int64")
"""Each holds all the numbers of those before it."""
DTYPES = ("float32", "bool", *INTEGERS)

_LIMITS = {name: (int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in INTEGERS}


def checked_dtype(dtype: Any) -> str:
    """Return the name of a type that a user gave, as a name, as a NumPy type, or as int, float or bool."""
    name = "float32" if dtype is float else None
    if name is None and isinstance(dtype, str | type | np.dtype):
        with suppress(TypeError, ValueError, SyntaxError):
            name = np.dtype(dtype).name
    if name not in DTYPES:
        raise AdamasError(f"A dtype is one of {', '.join(DTYPES)}, but got {dtype!r}.")
    return name


def promoted(dtypes: Iterable[str]) -> str:
    """Return the type in which operands of these types are computed."""
    numbers = set(dtypes) - {"bool"}
    return max(numbers, key=INTEGERS.index) if numbers and numbers.issubset(INTEGERS) else "float32"


def accumulated(dtypes: Iterable[str]) -> str:
    """Return the type in which many elements of these types are added up or multiplied."""
    return "int64" if promoted(dtypes) in INTEGERS else "float32"


def limits(dtype: str) -> tuple[float, float]:
    """Return the lowest and the highest number of a type."""
    return _LIMITS.get(dtype, (-math.inf, math.inf))


def holds(dtype: str, number: float) -> bool:
    low, high = limits(dtype)
    return low <= number <= high


def nearest(number: float, dtype: str) -> float:
    """Return a filler such as minus infinity as a number that does not make integers float32."""
    low, high = limits(dtype)
    return int(min(max(number, low), high)) if dtype in INTEGERS else number


def check_fits(number: int, dtype: str) -> int:
    """Return `number`, unless this integer type cannot hold it."""
    if not holds(dtype, number):
        wider = next((name for name in INTEGERS if holds(name, number)), "float32")
        shown = number if abs(number) < 2**200 else "A number"
        raise AdamasError(f'{shown} does not fit in {dtype}. Convert the array with astype("{wider}").')
    return number


def check_literals(numbers: object, dtype: str) -> None:
    """Raise if this is a Python int, or a list of them, that an integer type cannot hold."""
    if isinstance(numbers, list | tuple):
        for number in numbers:
            check_literals(number, dtype)
    elif isinstance(numbers, int):
        check_fits(numbers, dtype)


def integer_type_of(dtype: np.dtype[Any]) -> str | None:
    """Return the integer type in which NumPy's integers of any width are kept, or None for other numbers."""
    if dtype.kind not in "iu":
        return None
    return next((name for name in INTEGERS if np.can_cast(dtype, name)), "int64")


def float32_would_round(array: NDArray[Any]) -> bool:
    """Return whether an array holds integers that need int64 to stay exact, and that fit in it."""
    if array.dtype.kind not in "iu" or not array.size:
        return False
    return max(-int(array.min()), int(array.max())) > 2**24 and holds("int64", int(array.max()))


def converted(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Convert an array as every device does.

    A float is truncated towards 0, and saturates, with NaN as 0. An integer wraps round.
    """
    with np.errstate(over="ignore"):
        if array.dtype.kind != "f" or dtype not in INTEGERS:
            return array.astype(dtype)
        low, high = limits(dtype)
        wide = array.astype(np.result_type(array, np.float32), copy=False)
        is_high = wide >= float(high + 1)  # Unlike `high`, this is exact in every float type.
        inside = np.where(is_high | np.isnan(wide), 0, np.maximum(wide, low)).astype(dtype)
        return np.where(is_high, np.array(high, dtype), inside)
