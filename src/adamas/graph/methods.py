"""What a graph's values and tensors have in common, so that one function of ops serves for both."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from adamas.errors import AdamasError

Function = TypeVar("Function", bound=Callable[..., Any])
Axes = int | Sequence[int] | None


def _op(name: str, *arguments: object, **from_numpy: object) -> Any:
    """`numpy.sum(x)` and the like call the method, with more arguments that are None."""
    from adamas.graph import ops

    if given := [argument for argument, value in from_numpy.items() if value is not None]:
        raise AdamasError(f"{name} does not support the argument {given[0]}.")
    return getattr(ops, name)(*arguments)


def _gathered(given: tuple[Any, ...]) -> Any:
    """From `f(2, 3)` or `f((2, 3))`."""
    return given[0] if len(given) == 1 and (given[0] is None or isinstance(given[0], Sequence)) else given


class Methods:
    """NumPy's, as ops."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[int, ...]: ...

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Self:  # noqa: N802
        return self.transpose(*range(self.ndim)[::-1])

    def transpose(self, *axes: int | Sequence[int] | None) -> Self:
        return cast(Self, _op("transpose", self, _gathered(axes) if axes else None))

    def reshape(self, *shape: int | Sequence[int]) -> Self:
        return cast(Self, _op("reshape", self, _gathered(shape)))

    def sum(self, axis: Axes = None, *, keepdims: bool = False, **unknown: object) -> Self:
        return cast(Self, _op("sum", self, axis, keepdims, **unknown))

    def mean(self, axis: Axes = None, *, keepdims: bool = False, **unknown: object) -> Self:
        return cast(Self, _op("mean", self, axis, keepdims, **unknown))

    def max(self, axis: Axes = None, *, keepdims: bool = False, **unknown: object) -> Self:
        return cast(Self, _op("max", self, axis, keepdims, **unknown))

    def min(self, axis: Axes = None, *, keepdims: bool = False, **unknown: object) -> Self:
        return cast(Self, _op("min", self, axis, keepdims, **unknown))

    def var(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False, **unknown: object) -> Self:
        """In two passes, so that a large mean does not swamp it."""
        mean = _op("mean", self, axis, True, **unknown)
        spread = _op("mean", _op("square", self - mean), axis, keepdims)
        if ddof:
            count = math.prod(n for n, kept in zip(self.shape, mean.shape, strict=True) if n != kept)
            spread = spread * (count / (count - ddof) if count > ddof else math.inf)
        return cast(Self, spread)

    def std(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False, **unknown: object) -> Self:
        return cast(Self, _op("sqrt", self.var(axis, ddof=ddof, keepdims=keepdims, **unknown)))

    def any(self, axis: Axes = None, *, keepdims: bool = False, **unknown: object) -> Self:
        return cast(Self, _op("sum", ~_op("equal", self, 0.0), axis, keepdims, **unknown) > 0)

    def all(self, axis: Axes = None, *, keepdims: bool = False, **unknown: object) -> Self:
        return cast(Self, _op("sum", _op("equal", self, 0.0), axis, keepdims, **unknown) <= 0)


class Concrete(Methods):
    """An array that holds numbers, as a value does not."""

    __slots__ = ()

    def _compute(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


def for_tensors_too(function: Function) -> Function:
    """Make an op run at once if it is given a tensor, and no value."""

    @wraps(function)
    def op(*args: Any, **kwargs: Any) -> Any:
        first = None
        for given in (*args, *kwargs.values()):
            for each in given if type(given) in (list, tuple) else (given,):
                if isinstance(each, Concrete):
                    first = each if first is None else first
                elif isinstance(each, Methods):
                    return function(*args, **kwargs)
        return function(*args, **kwargs) if first is None else first._compute(function, args, kwargs)

    return cast(Function, op)
