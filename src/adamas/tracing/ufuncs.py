"""NumPy's ufuncs, given a tensor. It is through them that `array + tensor` and `array += tensor` come."""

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
    np.less: ("__lt__", "__gt__"),
    np.less_equal: ("__le__", "__ge__"),
    np.greater: ("__gt__", "__lt__"),
    np.greater_equal: ("__ge__", "__le__"),
    np.equal: ("__eq__", "__eq__"),
    np.not_equal: ("__ne__", "__ne__"),
}
"""The method of a tensor on the left, and of one on the right."""


def apply(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """A tensor's operator gives a tensor. Anything else is NumPy's own work, on the host."""
    if method == "__call__" and not options and ufunc in _OPERATORS:
        (left, right), (forwards, backwards) = inputs, _OPERATORS[ufunc]
        if isinstance(left, Concrete):
            return getattr(left, forwards)(right)
        return getattr(right, backwards)(left)
    written = inputs[:1] if method == "at" else options.get("out", ())
    if any(isinstance(each, Concrete) for each in written):
        raise UnsupportedError(f"numpy.{ufunc.__name__} cannot write to a tensor. Assign with x[...] = y.")
    own = {name: _on_the_host(each) for name, each in options.items()}
    return getattr(ufunc, method)(*map(_on_the_host, inputs), **own)


def _on_the_host(given: object) -> object:
    return np.asarray(given) if isinstance(given, Concrete) else given
