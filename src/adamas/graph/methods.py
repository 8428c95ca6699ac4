"""The methods that values and tensors share, and the dispatch that lets one op serve both."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache, wraps
from numbers import Real
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from adamas.errors import AdamasError
from adamas.graph.dtypes import limits

Function = TypeVar("Function", bound=Callable[..., Any])
Axes = int | Sequence[int] | None


class UnsupportedError(AdamasError, TypeError):
    """An unsupported operation. It is a TypeError, after which NumPy's functions fall back to an array."""


def _op(name: str, *arguments: object, **from_numpy: object) -> Any:
    """Call an op by name. `numpy.sum(x)` and the like pass a method more arguments, which must be None."""
    from adamas.graph import ops

    if passed := [argument for argument, value in from_numpy.items() if value is not None]:
        raise UnsupportedError(f"{name} does not support the argument {passed[0]}.")
    return getattr(ops, name)(*arguments)


def _as_sequence(passed: tuple[Any, ...]) -> Any:
    """Return the sequence that was passed either as `f(2, 3)` or as `f((2, 3))`."""
    return (
        passed[0] if len(passed) == 1 and (passed[0] is None or isinstance(passed[0], Sequence)) else passed
    )


class Methods:
    """NumPy's array methods, each written in ops."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[int, ...]: ...

        @property
        def is_masked(self) -> bool: ...

        @property
        def dtype(self) -> Any: ...

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Self:  # noqa: N802
        """The array with its axes reversed."""
        return self.transpose(*range(self.ndim)[::-1])

    def __divmod__(self, other: object) -> tuple[Self, Self]:
        return _op("floor_divide", self, other), _op("mod", self, other)

    def __rdivmod__(self, other: object) -> tuple[Self, Self]:
        return _op("floor_divide", other, self), _op("mod", other, self)

    def __round__(self, decimals: int = 0) -> Self:
        return cast(Self, _op("round", self, decimals))

    def astype(self, dtype: object) -> Self:
        """Convert the elements to another type. See `ops.cast`."""
        return cast(Self, _op("cast", self, dtype))

    def transpose(self, *axes: int | Sequence[int] | None, **from_numpy: object) -> Self:
        """Reorder the axes. See `ops.transpose`."""
        return cast(Self, _op("transpose", self, _as_sequence(axes) if axes else None, **from_numpy))

    def reshape(self, *shape: int | Sequence[int], **from_numpy: object) -> Self:
        """Return the same elements in another shape. See `ops.reshape`."""
        return cast(Self, _op("reshape", self, _as_sequence(shape), **from_numpy))

    def sum(self, axis: Axes = None, *, keepdims: bool = False, **from_numpy: object) -> Self:
        """Add up the elements along some axes. See `ops.sum`."""
        return cast(Self, _op("sum", self, axis, keepdims, **from_numpy))

    def mean(self, axis: Axes = None, *, keepdims: bool = False, **from_numpy: object) -> Self:
        """Average the elements along some axes. See `ops.mean`."""
        return cast(Self, _op("mean", self, axis, keepdims, **from_numpy))

    def max(self, axis: Axes = None, *, keepdims: bool = False, **from_numpy: object) -> Self:
        """Return the largest element along some axes. See `ops.max`."""
        return cast(Self, _op("max", self, axis, keepdims, **from_numpy))

    def min(self, axis: Axes = None, *, keepdims: bool = False, **from_numpy: object) -> Self:
        """Return the smallest element along some axes. See `ops.min`."""
        return cast(Self, _op("min", self, axis, keepdims, **from_numpy))

    # These five take none of NumPy's other arguments. So `numpy.argmax(tensor)` falls back to an array, and
    # gives integers.

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Self:
        """Return the index of the largest element along an axis. See `ops.argmax`."""
        return cast(Self, _op("argmax", self, axis, keepdims))

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Self:
        """Return the index of the smallest element along an axis. See `ops.argmin`."""
        return cast(Self, _op("argmin", self, axis, keepdims))

    def cumsum(self, axis: int | None = None) -> Self:
        """Return the running sums along an axis. See `ops.cumsum`."""
        return cast(Self, _op("cumsum", self, axis))

    def clip(self, min: object = None, max: object = None) -> Self:
        """Limit each element to a range. See `ops.clip`."""
        lowest, highest = limits(str(self.dtype))
        low, high = lowest if min is None else min, highest if max is None else max
        return cast(Self, _op("clip", self, low, high))

    def squeeze(self, axis: Axes = None) -> Self:
        """Remove axes of length 1. See `ops.squeeze`."""
        return cast(Self, _op("squeeze", self, axis))

    def var(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False, **from_numpy: object) -> Self:
        """Return the variance along some axes, dividing by their size less `ddof`.

        It takes two passes, so that a large mean does not swamp it.
        """
        if not isinstance(ddof, Real):
            raise AdamasError(f"ddof must be a number, but is {ddof!r}.")
        mean = _op("mean", self, axis, True, **from_numpy)
        variance = _op("mean", _op("square", self - mean), axis, keepdims)
        if ddof and (self.is_masked or min(self.shape, default=0) < 0 < min(mean.shape, default=0)):
            # The number of real steps, or of rows, is known only when the network runs.
            steps = _op("sum", _op("where", _op("equal", self, 0.0), 1, 1), axis, keepdims)
            variance = variance * _op("where", steps > ddof, steps / (steps - ddof), math.inf)
        elif ddof:
            count = math.prod(n for n, kept in zip(self.shape, mean.shape, strict=True) if n != kept)
            variance = variance * (count / (count - ddof) if count > ddof else math.inf)
        return cast(Self, variance)

    def std(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False, **from_numpy: object) -> Self:
        """Return the standard deviation along some axes, which is the square root of `var`."""
        return cast(Self, _op("sqrt", self.var(axis, ddof=ddof, keepdims=keepdims, **from_numpy)))

    def any(self, axis: Axes = None, *, keepdims: bool = False, **from_numpy: object) -> Self:
        """Return whether any element along some axes is not 0."""
        return cast(Self, _op("sum", ~_op("equal", self, 0.0), axis, keepdims, **from_numpy) > 0)

    def all(self, axis: Axes = None, *, keepdims: bool = False, **from_numpy: object) -> Self:
        """Return whether no element along some axes is 0."""
        return cast(Self, _op("sum", _op("equal", self, 0.0), axis, keepdims, **from_numpy) <= 0)


class Concrete(Methods):
    """The base class of arrays that hold numbers, as tensors do and values do not."""

    __slots__ = ()
    has_rows = is_masked = False

    def _like(self, array: object, dtype: str | None = None) -> Any:
        """Return an array as a tensor on the same device."""
        raise NotImplementedError

    def _compute(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


_signature = cache(inspect.signature)


def positional(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
    """Return all of an op's arguments in order, with the defaults filled in."""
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


def explaining_arguments(function: Function) -> Function:
    """Decorate an op, so that a missing or unknown argument raises an error that lists the right ones."""

    @wraps(function)
    def op(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError:
            positional(function, args, kwargs)
            raise

    return cast(Function, op)


def for_tensors_too(function: Function, *, is_composed: bool = False) -> Function:
    """Decorate an op so that it runs at once if it is given no value, but a tensor, an array or a weight."""
    as_written = explaining_arguments(function)

    @wraps(function)
    def op(*args: Any, **kwargs: Any) -> Any:
        tensor, has_array = None, is_composed  # An elementwise op of numbers alone gives a value.
        for passed in (*args, *kwargs.values()):
            for argument in passed if type(passed) in (list, tuple) else (passed,):
                if isinstance(argument, Concrete):
                    tensor = argument if tensor is None else tensor
                elif isinstance(argument, Methods):
                    return as_written(*args, **kwargs)
            has_array = has_array or not isinstance(passed, Real | None)
        if tensor is not None:
            return as_written(*args, **kwargs) if is_composed else tensor._compute(function, args, kwargs)
        if has_array:
            from adamas.graph.ops import on_arrays

            return on_arrays.compute(as_written, args, kwargs)
        return as_written(*args, **kwargs)

    return cast(Function, op)


def composed(function: Function) -> Function:
    """Like `for_tensors_too`, for an op that is written in other ops, which tensors can run one by one."""
    return for_tensors_too(function, is_composed=True)
