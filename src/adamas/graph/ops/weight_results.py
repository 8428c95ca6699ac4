"""What operators and ops give for a weight outside a traced function: arrays, marked with their origin.

Between the layers of a network, `2 * weight * x` computes `2 * weight` before it meets a value. That result
must not become a constant, which no training would change. So it keeps its formula, which the op then builds
in the graph. A result whose formula is not known is refused there.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from adamas.graph.value import Value, is_weight

_MAX_OPS = 64  # A sum that grows in a loop must not keep its whole history.


@dataclass(frozen=True, eq=False)
class Formula:
    """How a result follows from weights and numbers. It holds no arrays, which it would keep alive."""

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    size: int

    @staticmethod
    def of(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Formula | None":
        parts = [each.formula or each if isinstance(each, _Marked) else each for each in args]
        size = 1 + sum(part.size for part in parts if isinstance(part, Formula))
        others = [part for part in parts if not isinstance(part, Formula) and not is_weight(part)]
        is_known = size <= _MAX_OPS and _are_settings([*others, *kwargs.values()])
        return Formula(function, parts, kwargs, size) if is_known else None

    def _as_parameter(self) -> Any:
        args = (each._as_parameter() if is_weight(each) else each for each in self.args)
        return self.function(*args, **self.kwargs)


def _are_settings(operand: object) -> bool:
    if isinstance(operand, list | tuple):
        return all(map(_are_settings, operand))
    return operand is ... or (isinstance(operand, Real | slice | None) and not isinstance(operand, _Marked))


def derived(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Apply a function to the present numbers of weights and of their results, and mark what it gives."""
    plain = (np.asarray(x)[()] if is_weight(x) or isinstance(x, _Marked) else x for x in args)
    return marked(function(*plain, **kwargs), Formula.of(function, args, kwargs))


def _operator(function: Callable[..., Any], *, swapped: bool = False) -> Callable[..., Any]:
    def method(self: object, *others: object) -> Any:
        if any(isinstance(other, Value) for other in others):
            return NotImplemented
        return derived(function, *((*others, self) if swapped else (self, *others)))

    return method


class _Marked:
    __slots__ = ()
    is_from_weight = True
    formula: Formula | None = None

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, swapped=True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, swapped=True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, swapped=True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, swapped=True)
    __pow__, __rpow__ = _operator(operator.pow), _operator(operator.pow, swapped=True)
    __neg__, __abs__ = _operator(operator.neg), _operator(operator.abs)


class _MarkedArray(_Marked, np.ndarray[Any, Any]):
    __getitem__ = _operator(operator.getitem)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.formula = None
        super().__setitem__(key, value)

    def __array_wrap__(self, array: Any, *_: Any) -> Any:
        if array is self:  # An operator has changed it in place.
            self.formula = None
            return self
        return marked(array[()] if array.ndim == 0 else array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class _MarkedNumber(np.float32, _Marked):
    """NumPy's class must come first, so the operators are copied in."""


for _name, _method in vars(_Marked).items():
    if callable(_method):
        setattr(_MarkedNumber, _name, _method)


def marked(result: Any, formula: Formula | None = None) -> Any:
    """Mark an array or a number that was computed from a weight's present value."""
    if not isinstance(result, np.ndarray | np.float32):
        return result
    result = result.view(_MarkedArray) if isinstance(result, np.ndarray) else _MarkedNumber(result)
    result.formula = formula
    return result


def is_from_weight(operand: object) -> bool:
    """Return whether this is a weight or a marked result, or a list that holds one."""
    if isinstance(operand, list | tuple):
        return any(map(is_from_weight, operand))
    return is_weight(operand) or isinstance(operand, _Marked)
