"""What NumPy's ufuncs do with a tensor. `array + tensor` and `array += tensor` come this way too."""

from typing import Any

import numpy as np

from adamas.graph.methods import Concrete, UnsupportedError

_OPERATORS: dict[np.ufunc, tuple[str, str]] = {
    np.add: ("__add__", "__radd__"),
    np.subtract: ("__sub__", "__rsub__"),
    np.multiply: ("__mul__", "__rmul__"),
    np.divide: ("__truediv__", "__rtruediv__"),
    np.power: ("__pow__", "__rpow__"),
    np.matmul: ("__matmul__", "__rmatmul__"),
    np.bitwise_and: ("__and__", "__rand__"),
    np.bitwise_or: ("__or__", "__ror__"),
    np.bitwise_xor: ("__xor__", "__rxor__"),
    np.floor_divide: ("__floordiv__", "__rfloordiv__"),
    np.remainder: ("__mod__", "__rmod__"),
    np.left_shift: ("__lshift__", "__rlshift__"),
    np.right_shift: ("__rshift__", "__rrshift__"),
    np.less: ("__lt__", "__gt__"),
    np.less_equal: ("__le__", "__ge__"),
    np.greater: ("__gt__", "__lt__"),
    np.greater_equal: ("__ge__", "__le__"),
    np.equal: ("__eq__", "__eq__"),
    np.not_equal: ("__ne__", "__ne__"),
}
"""The method to call if the tensor is on the left, and the one to call if it is on the right."""


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Run a ufunc that is an operator on the tensor's device, and any other in NumPy, on the host."""
    if method == "__call__" and not options and ufunc in _OPERATORS:
        left, right = inputs
        forward, reflected = _OPERATORS[ufunc]
        if isinstance(left, Concrete):
            return getattr(left, forward)(right)
        return getattr(right, reflected)(left)
    written = inputs[:1] if method == "at" else options.get("out", ())
    if any(isinstance(target, Concrete) for target in written):
        raise UnsupportedError(f"numpy.{ufunc.__name__} cannot write to a tensor. Assign with x[...] = y.")
    options = {name: _to_numpy(value) for name, value in options.items()}
    return getattr(ufunc, method)(*map(_to_numpy, inputs), **options)


def _to_numpy(argument: object) -> object:
    return np.asarray(argument) if isinstance(argument, Concrete) else argument
