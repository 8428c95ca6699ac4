"""The operators, the indexing and the array methods of a tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib import import_module
from numbers import Number
from typing import TYPE_CHECKING, Any, NoReturn

from keras.src.backend.common import KerasTensor

from adamas.graph import methods

if TYPE_CHECKING:
    from keras_adamas.src.tensor import Tensor

Method = Callable[..., "Tensor"]


@cache
def _op(name: str) -> Method:
    """The ops import `Tensor`, so each is looked up when it is first called."""
    op: Method = getattr(import_module("keras_adamas.src.ops.numpy"), name)
    return op


def _is_operand(x: object) -> bool:
    """Anything else, such as None or a symbolic tensor, gets its own turn at the operator."""
    return not isinstance(x, KerasTensor) and (
        isinstance(x, Number | list | tuple) or hasattr(x, "__array__")
    )


def _either_way(name: str) -> tuple[Method, Method]:
    """Return the methods of a binary operator, for a tensor on its left and for one on its right."""
    return (
        lambda x, other: _op(name)(x, other) if _is_operand(other) else NotImplemented,
        lambda x, other: _op(name)(other, x) if _is_operand(other) else NotImplemented,
    )


def _method(name: str) -> Method:
    return lambda x, *args, **kwargs: _op(name)(x, *args, **kwargs)


def _reduction(name: str) -> Method:
    """Return a method with the arguments that `numpy.sum(x)` and the like pass to it."""

    def reduce(
        x: Tensor, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, ddof: int = 0
    ) -> Tensor:
        if out is not None:
            raise methods.UnsupportedError(f"{name} cannot write to `out`, since tensors are immutable.")
        result = _op(name)(x if dtype is None else x.astype(dtype), axis, keepdims)
        if ddof:
            count = x.size // max(result.size, 1)
            result *= _op("divide")(count, max(count - ddof, 0)) ** (0.5 if name == "std" else 1)
        return result if dtype is None else result.astype(dtype)

    return reduce


class Operators:
    """The part of `Tensor` that is written in ops. It follows NumPy's arrays."""

    __add__, __radd__ = _either_way("add")
    __sub__, __rsub__ = _either_way("subtract")
    __mul__, __rmul__ = _either_way("multiply")
    __truediv__, __rtruediv__ = _either_way("divide")
    __floordiv__, __rfloordiv__ = _either_way("floor_divide")
    __mod__, __rmod__ = _either_way("mod")
    __pow__, __rpow__ = _either_way("power")
    __matmul__, __rmatmul__ = _either_way("matmul")
    __and__, __rand__ = _either_way("bitwise_and")
    __or__, __ror__ = _either_way("bitwise_or")
    __xor__, __rxor__ = _either_way("bitwise_xor")
    __lshift__, __rlshift__ = _either_way("left_shift")
    __rshift__, __rrshift__ = _either_way("right_shift")
    __lt__, __gt__ = _either_way("less")
    __le__, __ge__ = _either_way("less_equal")
    __eq__: Any = _either_way("equal")[0]
    __ne__: Any = _either_way("not_equal")[0]
    __neg__, __pos__, __abs__, __invert__ = map(_method, ("negative", "copy", "absolute", "bitwise_not"))
    __getitem__ = _method("subscript")
    __round__ = round = _method("round")

    sum, prod, mean, var, std = map(_reduction, ("sum", "prod", "mean", "var", "std"))
    max, min, any, all = map(_reduction, ("max", "min", "any", "all"))
    argmax, argmin, argsort, nonzero = map(_method, ("argmax", "argmin", "argsort", "nonzero"))
    cumsum, cumprod, dot, trace = map(_method, ("cumsum", "cumprod", "dot", "trace"))
    squeeze, swapaxes, diagonal = map(_method, ("squeeze", "swapaxes", "diagonal"))
    take, repeat, copy, view = map(_method, ("take", "repeat", "copy", "view"))
    astype = _method("array")
    flatten = ravel = _method("ravel")

    @property
    def T(self) -> Tensor:  # noqa: N802
        return self.transpose()

    @property
    def mT(self) -> Tensor:  # noqa: N802
        return self.swapaxes(-1, -2)

    def reshape(self, *shape: Any) -> Tensor:
        return _op("reshape")(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        return _op("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    def clip(self, min: Any = None, max: Any = None) -> Tensor:
        return _op("clip")(self, min, max)

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def __setitem__(self, *_: object) -> NoReturn:
        raise methods.UnsupportedError(
            "A tensor cannot be changed in place. Make another with ops.where, ops.slice_update or "
            "ops.scatter_update, or change a copy from ops.convert_to_numpy."
        )
