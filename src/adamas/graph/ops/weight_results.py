"""What operators and ops give for a weight outside a traced function: arrays, marked with their origin.

Between the layers of a network, `2 * weight * x` computes `2 * weight` before it meets a value. The mark lets
the op refuse that result, which would otherwise become a constant that no training changes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np


class _MarkedArray(np.ndarray[Any, Any]):
    is_from_weight = True

    def __array_wrap__(self, array: Any, *_: Any) -> Any:
        return marked(array[()] if array.ndim == 0 else array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class _MarkedNumber(np.float32):  # type: ignore[misc]
    is_from_weight = True


def marked(result: Any) -> Any:
    """Mark an array or a number that was computed from a weight's present value."""
    if isinstance(result, np.ndarray):
        return result.view(_MarkedArray)
    return _MarkedNumber(result) if isinstance(result, np.float32) else result


def is_from_weight(operand: object) -> bool:
    """Return whether this is a weight or a marked result, or a list that holds one."""
    if isinstance(operand, list | tuple):
        return any(map(is_from_weight, operand))
    return hasattr(type(operand), "_as_parameter") or hasattr(type(operand), "is_from_weight")


def keeping_mark(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: marked(method(*args, **kwargs))


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "pow",
    "radd",
    "rsub",
    "rmul",
    "rtruediv",
    "rpow",
    "neg",
    "abs",
):
    setattr(_MarkedNumber, f"__{_name}__", keeping_mark(getattr(np.float32, f"__{_name}__")))
