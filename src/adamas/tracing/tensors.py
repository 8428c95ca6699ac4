"""The public `Tensor`, `tensor` and `matmul`: arrays on a device, whose ops run at once.

A tensor is a strided view (`views`) together with its device's `EagerContext`, which runs elementwise ops and
reductions. `tensor_ops` and `eager_matmul` make the other ops from those. `ufuncs` and `dlpack` connect
tensors to NumPy and to other libraries.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self, final

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from adamas.arguments import strict
from adamas.data.numbers import numeric
from adamas.devices.base import Array, require_on_host
from adamas.devices.eager import Operand, Strided
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.dtypes import INTEGERS, check_literals, checked_dtype
from adamas.graph.ops.indexing.checks import OutOfRangeError
from adamas.graph.ops.operators import constant_power, traced_power
from adamas.graph.products import product
from adamas.graph.value import Shape, Value, as_float, as_value, cast
from adamas.tracing import dlpack, eager_matmul, tensor_ops, ufuncs, views
from adamas.tracing.eager_context import (
    EagerContext,
    ElementwiseOp,
    TensorBase,
    eager_context_for,
    eager_context_on,
    operand_on,
    operands_on,
    view_on,
)

# Up to this, a whole exponent gets a kernel of its own, which multiplies, and so is exact where it can be.
_MAX_CONSTANT_EXPONENT = 16


def _unary(op: ElementwiseOp) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor) -> Tensor:
        return wrap(self._context, self._context.apply(op, [self._view]))

    return method


def _binary(op: ElementwiseOp, *, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Any:
        if isinstance(other, Value) or other is None:
            return NotImplemented
        context, operands = self._context, (other, self) if reflected else (self, other)
        return wrap(context, context.apply(op, operands_on(context, op, operands)))

    return method


def _in_place(op: ElementwiseOp) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Any:
        if isinstance(other, Value):
            return NotImplemented
        context, view = self._context, self._view
        operands = operands_on(context, op, (self, other))
        if view.dtype in INTEGERS:
            context.apply(_narrowed, operands, view, (op,))
        else:
            context.apply(op, operands, view)
        return self

    return method


def _narrowed(x: Value, other: Value, op: ElementwiseOp) -> Value:
    """Return an op's result in the type of `x` if both are integers, as NumPy's operators do in place."""
    result = op(x, other)
    return cast(result, x.dtype) if result.dtype in INTEGERS else result


def _float_power(x: Value, exponent: float) -> Value:
    return as_float(x) ** exponent


def _not_equal(a: Value, b: Value) -> Value:
    return ~ops.equal(a, b)


@final
class Tensor(TensorBase):
    """An array on a device, with NumPy's arithmetic, broadcasting, reductions and slicing.

    Make one with `adamas.tensor`. Its ops run at once. Slices, transposes and, where they can be, reshapes
    are views of the same memory.

    Example:
        >>> x = ad.tensor([[1, 2], [3, 4]])
        >>> x[0] *= 10
        >>> (x @ x.T).sum(axis=1)
        tensor([610., 135.], device='cpu')
    """

    __slots__ = ()
    __array_priority__ = 100  # A masked array or a matrix looks at this, and not at `__array_ufunc__`.
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, *_: object, **__: object) -> None:
        raise AdamasError("Make a tensor with adamas.tensor(array).")

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._view.shape

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._view.size

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements, which is float32, bool, int32, int64 or uint8."""
        return np.dtype(self._view.dtype)

    @property
    def device(self) -> str:
        """The name of the device that holds the elements, such as "cpu" or "cuda:0"."""
        return self._context.device.name

    @property
    def T(self) -> Tensor:  # noqa: N802
        """A view with the axes in reverse order."""
        memory, dtype, offset, shape, strides = self._view
        return wrap(self._context, Strided(memory, dtype, offset, shape[::-1], strides[::-1]))

    def numpy(self) -> Array:
        """Return the elements as a NumPy array: on the CPU a view of the same memory, and otherwise a copy.

        Example:
            >>> ad.tensor([1, 2]).numpy()
            array([1., 2.], dtype=float32)
        """
        return self._context.eager.to_host(self._view)

    def to(self, device: str) -> Tensor:
        """Move the tensor to a device.

        Args:
            device: A device's name, such as "cpu" or "cuda:1".

        Returns:
            This very tensor if it is on that device already, and otherwise a copy.

        Example:
            >>> ad.tensor([1, 2]).to("cpu").device
            'cpu'
        """
        return self if eager_context_on(device) is self._context else tensor(self, device)

    def copy(self) -> Tensor:
        """Return a copy on the same device, with the same order in memory.

        Example:
            >>> x = ad.tensor([1, 2])
            >>> y = x.copy()
            >>> y[0] = 5
            >>> x
            tensor([1., 2.], device='cpu')
        """
        return wrap(self._context, self._context.copy(self._view, like=self._view.strides))

    def item(self) -> Any:
        """Return the tensor's only element, as a Python float, int or bool.

        Example:
            >>> ad.tensor([1, 2]).sum().item()
            3.0
        """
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

    def __index__(self) -> int:
        if self.shape or self._view.dtype not in INTEGERS:
            raise TypeError(f"A {self.dtype} tensor of shape {self.shape} is not one integer.")
        return int(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        numbers = np.array2string(self.numpy(), separator=", ", prefix="tensor(")
        dtype = f", dtype={self._view.dtype!r}" if self._view.dtype in INTEGERS else ""
        return f"tensor({numbers}, device={self.device!r}{dtype})"

    def __reduce__(self) -> tuple[object, ...]:
        return partial(tensor, dtype=self._view.dtype), (self.numpy(), self.device)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        is_view = self.device == "cpu" and (dtype is None or np.dtype(dtype) == self.dtype)
        if copy is False and not is_view:
            raise ValueError(
                f"A {self.dtype} tensor on {self.device} cannot become this array without a copy."
            )
        return self.numpy().astype(dtype or self.dtype, copy=bool(copy and is_view))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return ufuncs.apply_ufunc(ufunc, method, inputs, options)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.to_capsule(self._context, self._view, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self._context)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A tensor of shape () has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: object) -> Tensor:
        if any(isinstance(entry, Value) for entry in (key if isinstance(key, tuple) else (key,))):
            return as_value(self)[key]  # type: ignore[return-value]
        if arrays := views.key_with_arrays(self.shape, key):
            try:
                return self._like(self.numpy()[arrays], self._view.dtype)
            except (IndexError, TypeError, ValueError) as error:
                raise OutOfRangeError(
                    f"An index is not a whole number within {self.shape}: {error}."
                ) from None
        view = views.index(self._view, key)
        # As in NumPy, one element is a copy, so that `x[0], x[1] = x[1], x[0]` swaps them.
        is_view = view.shape or key is ... or (isinstance(key, tuple) and ... in key)
        return wrap(self._context, view if is_view else self._context.copy(view))

    def __setitem__(self, key: object, value: ArrayLike) -> None:
        if arrays := views.key_with_arrays(self.shape, key):
            self._context.check_out(self._view, self.shape, self._view.dtype)
            entries, whole = self[key], self.numpy()
            entries[...] = value
            whole[arrays] = entries.numpy()
            if self.device != "cpu":
                self[...] = self._like(whole, self._view.dtype)
            return
        target = views.index(self._view, key)
        if target.dtype in INTEGERS:
            check_literals(value, target.dtype)
            source: Operand = view_on(self._context, value, target.dtype)
        else:
            source = operand_on(self._context, value)
        while isinstance(source, Strided) and len(source.shape) > len(target.shape) and source.shape[0] == 1:
            source = views.index(source, 0)
        self._context.write(target, source)

    __neg__, __abs__, __invert__ = _unary(operator.neg), _unary(operator.abs), _unary(operator.invert)
    __pos__ = copy
    __add__, __radd__ = _binary(operator.add), _binary(operator.add, reflected=True)
    __sub__, __rsub__ = _binary(operator.sub), _binary(operator.sub, reflected=True)
    __mul__, __rmul__ = _binary(operator.mul), _binary(operator.mul, reflected=True)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _binary(operator.truediv, reflected=True)
    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv), _binary(operator.floordiv, reflected=True)
    __mod__, __rmod__ = _binary(operator.mod), _binary(operator.mod, reflected=True)
    __lshift__, __rlshift__ = _binary(operator.lshift), _binary(operator.lshift, reflected=True)
    __rshift__, __rrshift__ = _binary(operator.rshift), _binary(operator.rshift, reflected=True)
    __ifloordiv__, __imod__, __ixor__ = map(_in_place, (operator.floordiv, operator.mod, operator.xor))
    __ilshift__, __irshift__ = _in_place(operator.lshift), _in_place(operator.rshift)
    __lt__, __le__, __gt__, __ge__ = map(_binary, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = _binary(ops.equal), _binary(_not_equal)  # type: ignore[assignment]
    __and__ = __rand__ = _binary(operator.and_)
    __or__ = __ror__ = _binary(operator.or_)
    __xor__ = __rxor__ = _binary(operator.xor)
    _power, __rpow__ = _binary(traced_power), _binary(traced_power, reflected=True)

    def __pow__(self, exponent: Any) -> Tensor:
        is_number = isinstance(exponent, int | float | np.number)
        is_exact = self._view.dtype in INTEGERS and isinstance(exponent, int | np.integer)
        if is_exact or (
            is_number
            and abs(exponent) <= _MAX_CONSTANT_EXPONENT
            and (exponent % 1 == 0 or abs(exponent) == 0.5)
        ):
            context = self._context
            op, number = (constant_power, int(exponent)) if is_exact else (_float_power, float(exponent))
            return wrap(context, context.apply(op, [self._view], None, (number,)))
        return self._power(exponent)

    def __ipow__(self, exponent: Any) -> Self:
        result = self**exponent
        if self._view.dtype in INTEGERS and result._view.dtype not in INTEGERS:
            self._context.check_out(self._view, self.shape, result._view.dtype)
        self[...] = result
        return self

    def __matmul__(self, other: Any) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return matmul(other, self)

    def __imatmul__(self, other: Any) -> Any:
        return matmul(self, other, out=self)

    def _like(self, array: object, dtype: str | None = None) -> Tensor:
        return wrap(self._context, view_on(self._context, array, dtype))

    def _compute(self, function: Callable[..., Value], args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        return wrap(self._context, tensor_ops.compute(self._context, function, args, kwargs))


def wrap(context: EagerContext, view: Strided) -> Tensor:
    """Return a view as a tensor."""
    result = object.__new__(Tensor)
    result._context, result._view = context, view
    return result


@strict
def tensor(
    array: ArrayLike, device: str | None = None, *, dtype: DTypeLike | None = None, copy: bool = True
) -> Tensor:
    """Make a tensor from an array, keeping its order in memory.

    Args:
        array: Anything that NumPy can convert, or that offers DLPack, with at most 8 axes.
        device: Where to put the tensor, such as "cpu" or "cuda". By default it is where `array` is.
        dtype: "float32", "int32", "int64", "uint8" or "bool", converted to as by `ops.cast`.
            By default a tensor keeps its type, booleans stay booleans, and all other numbers become float32.
        copy: If false, the tensor shares the array's memory, and an array that cannot be shared is an error.

    Returns:
        A tensor of the array's shape.

    Example:
        >>> array = np.zeros(3, np.float32)
        >>> shared = ad.tensor(array, copy=False)
        >>> shared += 1
        >>> array
        array([1., 1., 1.], dtype=float32)
    """
    name = None if dtype is None else checked_dtype(dtype)
    on_device = (array._context, array._view) if isinstance(array, Tensor) else dlpack.from_cuda(array)
    if on_device:
        source, view = on_device
        name = name or (view.dtype if isinstance(array, Tensor) or view.dtype == "bool" else "float32")
        context = source if device is None else eager_context_on(device)
        if context is source and (copy or name == view.dtype):
            return wrap(context, context.apply(cast, [view], None, (name,)) if copy else view)
        host, is_shared = source.eager.to_host(view), False
    else:
        context = eager_context_on("cpu" if device is None else device)
        host = numeric("array", dlpack.from_host(array))
        name = name or views.default_dtype(host)
        is_shared = context.device.name == "cpu" and views.can_be_shared(host, name)
        if name in INTEGERS:
            check_literals(array, name)
    if not copy and (not is_shared or isinstance(array, list | tuple | np.generic)):
        raise AdamasError(
            f"This {type(array).__name__} of {host.dtype} cannot be shared with {context.device.name}. "
            "copy=False takes an aligned array on that device: float32 or boolean, or of the given dtype."
        )
    if copy and (is_shared or 0 in host.strides):  # Broadcast elements each get a place of their own.
        size = host.itemsize * math.prod(views.check_limits(host.shape))
        require_on_host(size, "This tensor", "Make it smaller.")
        host = host.copy("K")
    return wrap(context, context.from_numpy(host, name))


def matmul(a: ArrayLike, b: ArrayLike, out: Array | Tensor | None = None) -> Any:
    """Multiply matrices as NumPy's `a @ b` does, in float32, without copying them to change their order.

    If one operand is a tensor of integers and the other holds no floats, the product is exact, in int64.

    Args:
        a: An array or a tensor of shape (..., m, k) or (k,), with any strides.
        b: One of shape (..., k, n) or (k,). The leading axes of the two are broadcast together.
        out: An array or a tensor of shape (..., m, n) to write the result to. It may overlap an operand.

    Returns:
        `out` if it is given, or else a tensor if either operand is one, or else a NumPy array.

    Example:
        >>> a = np.ones((2, 3), np.float32)
        >>> ad.matmul(a, a.T)
        array([[3., 3.],
               [3., 3.]], dtype=float32)
    """
    result = _fast_matmul(a, b, out)
    if result is not None:
        return result
    if isinstance(a, Value) or isinstance(b, Value):
        if out is not None:
            raise AdamasError("matmul takes no out inside jit, grad or a layer. Use its result.")
        return product(a, b)
    tensor_context = eager_context_for((a, b, out))
    context = tensor_context or eager_context_on("cpu")
    view = eager_matmul.matmul(context, a, b, out)
    if out is not None:
        return out
    return wrap(context, view) if tensor_context else context.eager.to_host(view)


def _load_fast_matmul(a: object, b: object, out: object) -> None:
    """Decline a product, but if it is of NumPy's arrays, replace this function with the native one."""
    global _fast_matmul
    if isinstance(a, np.ndarray):
        from adamas.devices.cpu.eager import CpuEager  # This loads LLVM.

        eager = eager_context_on("cpu").eager
        if isinstance(eager, CpuEager):
            _fast_matmul = eager.fast_matmul


_fast_matmul: Callable[[Any, Any, Any], Any] = _load_fast_matmul
