"""What a graph's values and tensors have in common, so that one function of ops serves for both."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache, wraps
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar, cast

from adamas.errors import AdamasError

Function = TypeVar("Function", bound=Callable[..., Any])
Axes = int | Sequence[int] | None


class UnsupportedError(AdamasError, TypeError):
    """NumPy's functions look for a TypeError, after which they use an array instead."""


def _lacking(operator: str, instead: str) -> Callable[..., NoReturn]:
    def refuse(*_: object) -> NoReturn:
        raise UnsupportedError(f"Tensors and values have no {operator}. Use {instead}.")

    return refuse


def _op(name: str, *arguments: object, **from_numpy: object) -> Any:
    """`numpy.sum(x)` and the like call the method, with more arguments that are None."""
    from adamas.graph import ops

    if given := [argument for argument, value in from_numpy.items() if value is not None]:
        raise UnsupportedError(f"{name} does not support the argument {given[0]}.")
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

    __floordiv__ = __rfloordiv__ = _lacking("//", "ops.floor(a / b)")
    __mod__ = __rmod__ = _lacking("%", "a - b * ops.floor(a / b)")
    __divmod__ = __rdivmod__ = _lacking("divmod", "ops.floor(a / b)")
    __xor__ = __rxor__ = _lacking("^", "a != b")
    __round__ = _lacking("round", "ops.floor(x + 0.5)")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Self:  # noqa: N802
        return self.transpose(*range(self.ndim)[::-1])

    def transpose(self, *axes: int | Sequence[int] | None, **unknown: object) -> Self:
        return cast(Self, _op("transpose", self, _gathered(axes) if axes else None, **unknown))

    def reshape(self, *shape: int | Sequence[int], **unknown: object) -> Self:
        return cast(Self, _op("reshape", self, _gathered(shape), **unknown))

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
        if not isinstance(ddof, Real):
            raise AdamasError(f"ddof must be a number, but is {ddof!r}.")
        mean = _op("mean", self, axis, True, **unknown)
        spread = _op("mean", _op("square", self - mean), axis, keepdims)
        if ddof and getattr(self, "is_masked", False):
            steps = _op("sum", _op("where", _op("equal", self, 0.0), 1, 1), axis, keepdims)
            spread = spread * _op("where", steps > ddof, steps / (steps - ddof), math.inf)
        elif ddof:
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


_signature = cache(inspect.signature)


def positional(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
    """All of an op's arguments in their order, with the defaults."""
    signature = _signature(function)
    if not kwargs and len(args) == len(signature.parameters):
        return args
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        raise AdamasError(f"ops.{function.__name__}: {error}. It takes {takes}.") from None
    bound.apply_defaults()
    return bound.args


def for_tensors_too(function: Function) -> Function:
    """Make an op run at once if it is given a tensor, and no value."""

    def on_values(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError:
            positional(function, args, kwargs)
            raise

    @wraps(function)
    def op(*args: Any, **kwargs: Any) -> Any:
        first = None
        for given in (*args, *kwargs.values()):
            for each in given if type(given) in (list, tuple) else (given,):
                if isinstance(each, Concrete):
                    first = each if first is None else first
                elif isinstance(each, Methods):
                    return on_values(args, kwargs)
        return on_values(args, kwargs) if first is None else first._compute(function, args, kwargs)

    return cast(Function, op)
