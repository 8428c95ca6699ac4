"""What operators and ops give for a weight outside a traced function: arrays, marked with their origin.

Between the layers of a network, `2 * weight * x` computes `2 * weight` before it meets a value. That result
must not become a constant, which no training would change. So it keeps its formula, which the op then builds
in the graph. A result whose formula is not known is refused there.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from adamas.graph.ops import elementwise
from adamas.graph.value import is_weight

_MAX_OPS = 64  # A sum that grows in a loop must not keep its whole history.
_OPERATORS: Mapping[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul, np.divide: operator.truediv,
    np.power: operator.pow, np.matmul: operator.matmul, np.negative: operator.neg, np.absolute: operator.abs,
    np.less: operator.lt, np.less_equal: operator.le, np.greater: operator.gt, np.greater_equal: operator.ge,
    np.not_equal: operator.ne, np.reciprocal: partial(operator.truediv, 1),
    np.floor_divide: operator.floordiv, np.remainder: operator.mod,
}  # fmt: skip
ARRAY_MEMBERS = frozenset({
    "T", "reshape", "squeeze", "transpose",
    "argmax", "argmin", "clip", "cumsum", "max", "mean", "min", "std", "sum", "var",
})  # fmt: skip
"""What arrays and values both have, and so weights too."""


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
    return operand is ... or isinstance(operand, Real | slice | None)


def _plain(operand: Any) -> Any:
    if type(operand) is tuple:
        return tuple(map(_plain, operand))
    return np.asarray(operand) if is_weight(operand) or isinstance(operand, _Marked) else operand


def derived(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Apply a function to the present numbers of weights and of their results, and mark what it gives."""
    return marked(function(*_plain(args), **kwargs), Formula.of(function, args, kwargs))


def op_for(ufunc: np.ufunc, method: str, options: Mapping[str, Any]) -> Callable[..., Any] | None:
    """Return the operator or the op that does to values what this call of a NumPy ufunc does to arrays."""
    if method != "__call__" or options:
        return None
    return _OPERATORS.get(ufunc) or getattr(elementwise, ufunc.__name__, None)


def apply_ufunc(_: object, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """Serve as the `__array_ufunc__` of weights and of their results."""
    written = inputs[:1] if method == "at" else options.get("out", ())
    if any(map(is_weight, written)):
        return NotImplemented
    result = getattr(ufunc, method)(*_plain(inputs), **{name: _plain(x) for name, x in options.items()})
    for array in written:
        if isinstance(array, _Marked):
            array.formula = None
    if written and method != "at":
        return written if ufunc.nout > 1 else written[0]
    op = op_for(ufunc, method, options)
    return marked(result, op and Formula.of(op, inputs, {}))


def apply_function(_: object, /, func: Any, types: object, args: Any, kwargs: Any) -> Any:
    """Serve as their `__array_function__`, so that what `np.diag` and the like give is marked too."""
    result = np.empty(0).__array_function__(func, [np.ndarray], args, kwargs)
    return result if isinstance(result, _Marked) else marked(result)


class _Marked(np.ndarray[Any, Any]):
    """An array that was computed from weights. One number has no axes, since a NumPy scalar loses a mark."""

    is_from_weight = True
    formula: Formula | None = None

    __array_ufunc__ = apply_ufunc
    __array_function__ = apply_function

    def __getitem__(self, key: Any) -> Any:
        return derived(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.formula = None
        super().__setitem__(key, value)

    def __getattribute__(self, name: str) -> Any:
        return array_member(derived, self, name) if name in ARRAY_MEMBERS else super().__getattribute__(name)

    def __round__(self, digits: int | None = None) -> Any:
        return round(float(self), digits)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def array_member(apply: Callable[..., Any], owner: object, name: str) -> Any:
    """Return one of `ARRAY_MEMBERS`, which is computed by `apply(function, owner, *arguments)`."""
    if name == "T":
        return apply(operator.attrgetter(name), owner)
    return partial(apply, lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs), owner)


def marked(result: Any, formula: Formula | None = None) -> Any:
    """Mark an array or a number that was computed from a weight's present value."""
    if not isinstance(result, np.ndarray | np.floating):
        return result
    array = np.asarray(result).view(_Marked)
    array.formula = formula
    return array
