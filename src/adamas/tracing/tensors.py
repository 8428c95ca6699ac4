"""Tensors: float32 or boolean arrays on a device, whose ops run at once."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, final

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from adamas.arguments import strict
from adamas.data.numbers import numeric
from adamas.devices.base import Array, require_on_host
from adamas.devices.eager import Operand, Strided
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.methods import Concrete
from adamas.graph.value import Shape, Value, as_float, power
from adamas.tracing import dlpack, ufuncs, views
from adamas.tracing.eager_context import EagerContext, can_be_shared, eager_context_on

_MOST_FIXED_EXPONENT = 16  # Each is a kernel of its own, which multiplies, and so is exact where it can be.


def _operator(function: Callable[..., Value], *, swapped: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Any:
        if isinstance(other, Value) or other is None:
            return NotImplemented
        shop, own = self._shop, operand_on(self._shop, other)
        return wrap(shop, shop.apply(function, (own, self._view) if swapped else (self._view, own)))

    return method


def _in_place(function: Callable[..., Value]) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Any:
        if isinstance(other, Value):
            return NotImplemented
        self._shop.apply(function, (self._view, operand_on(self._shop, other)), self._view)
        return self

    return method


def _raised(x: Value, exponent: float) -> Value:
    return as_float(x) ** exponent


def _not_equal(a: Value, b: Value) -> Value:
    return ~ops.equal(a, b)


@final
class Tensor(Concrete):
    """Made by `tensor`. Slices, transposes and, where they can be, reshapes are views of the same memory."""

    __slots__ = ("_shop", "_view")
    __array_priority__ = 100  # A masked array or a matrix looks at this, and not at `__array_ufunc__`.
    __hash__ = None  # type: ignore[assignment]

    _shop: EagerContext
    _view: Strided

    def __init__(self, *_: object, **__: object) -> None:
        raise AdamasError("Make a tensor with adamas.tensor(array).")

    @property
    def shape(self) -> Shape:
        return self._view.shape

    @property
    def size(self) -> int:
        return self._view.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._view.dtype)

    @property
    def device(self) -> str:
        return self._shop.device.name

    @property
    def T(self) -> Tensor:  # noqa: N802
        memory, dtype, offset, shape, strides = self._view
        return wrap(self._shop, Strided(memory, dtype, offset, shape[::-1], strides[::-1]))

    def numpy(self) -> Array:
        """On the CPU a view of the same memory, and from any other device a copy."""
        return self._shop.eager.to_host(self._view)

    def to(self, device: str) -> Tensor:
        """This tensor if it is on that device, and else a copy there."""
        return self if eager_context_on(device) is self._shop else tensor(self, device)

    def copy(self) -> Tensor:
        return wrap(self._shop, self._shop.copy(self._view, like=self._view.strides))

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise AdamasError(
                f"A tensor of shape {self.shape} is not one number. Reduce it, or use its numpy()."
            )
        return self.numpy().item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        numbers = np.array2string(self.numpy(), separator=", ", prefix="tensor(")
        return f"tensor({numbers}, device={self.device!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return tensor, (self.numpy(), self.device)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        is_view = self.device == "cpu" and (dtype is None or np.dtype(dtype) == self.dtype)
        if copy is False and not is_view:
            raise ValueError(
                f"A {self.dtype} tensor on {self.device} cannot become this array without a copy."
            )
        return self.numpy().astype(dtype or self.dtype, copy=bool(copy and is_view))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return ufuncs.apply(ufunc, method, inputs, options)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.exported(self._shop, self._view, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self._shop)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A tensor of shape () has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: object) -> Tensor:
        view = views.indexed(self._view, key)
        # As in NumPy, one element is a copy, so that `x[0], x[1] = x[1], x[0]` swaps them.
        is_view = view.shape or key is ... or (isinstance(key, tuple) and ... in key)
        return wrap(self._shop, view if is_view else self._shop.copy(view))

    def __setitem__(self, key: object, value: ArrayLike) -> None:
        target, source = views.indexed(self._view, key), operand_on(self._shop, value)
        while isinstance(source, Strided) and len(source.shape) > len(target.shape) and source.shape[0] == 1:
            source = views.indexed(source, 0)
        self._shop.write(target, source)

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, swapped=True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, swapped=True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, swapped=True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, swapped=True)
    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)
    __lt__, __le__, __gt__, __ge__ = map(_operator, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = _operator(ops.equal), _operator(_not_equal)  # type: ignore[assignment]
    __and__ = __rand__ = _operator(operator.and_)
    __or__ = __ror__ = _operator(operator.or_)
    _power, __rpow__ = _operator(power), _operator(power, swapped=True)

    def __pow__(self, exponent: Any) -> Tensor:
        is_number = isinstance(exponent, int | float | np.number)
        if (
            is_number
            and abs(exponent) <= _MOST_FIXED_EXPONENT
            and (exponent % 1 == 0 or abs(exponent) == 0.5)
        ):
            return wrap(self._shop, self._shop.apply(_raised, [self._view], None, (float(exponent),)))
        return self._power(exponent)

    def __ipow__(self, exponent: Any) -> Self:
        self[...] = self**exponent
        return self

    def __neg__(self) -> Tensor:
        return wrap(self._shop, self._shop.apply(operator.neg, [self._view]))

    def __pos__(self) -> Tensor:
        return self.copy()

    def __abs__(self) -> Tensor:
        return wrap(self._shop, self._shop.apply(operator.abs, [self._view]))

    def __invert__(self) -> Tensor:
        return wrap(self._shop, self._shop.apply(operator.invert, [self._view]))

    def __matmul__(self, other: Any) -> Any:
        from adamas.tracing.products import matmul

        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        from adamas.tracing.products import matmul

        return matmul(other, self)

    def __imatmul__(self, other: Any) -> Any:
        from adamas.tracing.products import matmul

        return matmul(self, other, out=self)

    def _compute(self, function: Callable[..., Value], args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        from adamas.tracing.tensor_ops import compute

        return compute(self._shop, function, args, kwargs)


@strict
def tensor(array: ArrayLike, device: str | None = None, *, copy: bool = True) -> Tensor:
    """A float32 copy of `array`, in its order, or a boolean one. By default it is where `array` is.

    `array` is anything that NumPy converts, or that has DLPack. With `copy=False` it is shared, or refused.
    """
    if isinstance(array, Tensor):
        source: tuple[EagerContext, Strided] | None = array._shop, array._view
    else:
        source = dlpack.on_a_gpu(array)
    shop = source[0] if source and device is None else eager_context_on("cpu" if device is None else device)
    if source and source[0] is shop:
        return wrap(shop, shop.copy(source[1], like=source[1].strides) if copy else source[1])
    host = source[0].eager.to_host(source[1]) if source else numeric("array", dlpack.on_the_host(array))
    is_shared = shop.device.name == "cpu" and can_be_shared(host) and not source
    if not copy and (not is_shared or isinstance(array, list | tuple | np.generic)):
        raise AdamasError(
            f"This {type(array).__name__} of {host.dtype} cannot be shared with {shop.device.name}. "
            "copy=False takes an aligned float32 or boolean array that is on that device."
        )
    if copy and (is_shared or 0 in host.strides):  # Broadcast elements each get a place of their own.
        require_on_host(
            host.itemsize * math.prod(views.checked(host.shape)), "This tensor", "Make it smaller."
        )
        host = host.copy("K")
    return wrap(shop, shop.view_of(host))


def wrap(shop: EagerContext, view: Strided) -> Tensor:
    made = object.__new__(Tensor)
    made._shop, made._view = shop, view
    return made


def operand_on(shop: EagerContext, given: object) -> Operand:
    if type(given) is float or (type(given) is int and abs(given) < 2**1000):
        return float(given)
    return view_on(shop, given)


def view_on(shop: EagerContext, given: object) -> Strided:
    """Arrays come to a tensor's device, but another device's tensors do not."""
    if not isinstance(given, Tensor):
        return shop.view_of(numeric("An operand", given))
    if given._shop is not shop:
        raise AdamasError(
            f"One tensor is on {shop.device.name} and another on {given.device}. Move one with to()."
        )
    return given._view


def eager_context_for(operands: Sequence[object]) -> EagerContext | None:
    return next((x._shop for x in operands if isinstance(x, Tensor)), None)
