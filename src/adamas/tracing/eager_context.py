"""Eager ops on one device's views, with NumPy's rules for broadcasting, overlap and empty arrays."""

import math
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import cache, lru_cache, wraps
from typing import Any, TypeVar, cast

import numpy as np

from adamas.devices.base import Array, Device, require_on_host
from adamas.devices.choice import open_device
from adamas.devices.eager import Operand, Strided, dense, merged
from adamas.errors import AdamasError
from adamas.graph.value import IN_USER_CODE, Shape, Value, as_float, parameter
from adamas.kernels.formulas import NUMBER, Formula
from adamas.tracing import views

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_SMALL_PRODUCT = 1 << 15  # In a stack of such matrices, a launch for each would take most of the time.


def outside_user_code(function: Function) -> Function:
    """For what a traced function may call, and that itself needs `==` to compare graphs."""

    @wraps(function)
    def called(*args: Any) -> Any:
        return Context().run(function, *args) if IN_USER_CODE.get() else function(*args)

    return cast(Function, called)


@lru_cache(maxsize=1024)
@outside_user_code
def formula(function: Callable[..., Value], operands: tuple[str, ...], *settings: object) -> Formula:
    """What an elementwise function of ops computes, given operands of these types and then its settings."""
    values = [parameter(str(n), (), "float32" if kind == NUMBER else kind) for n, kind in enumerate(operands)]
    return Formula(function(*values, *settings), operands)


def same(x: Value) -> Value:
    return x


def _is_positive(x: Value) -> Value:
    return x > 0


def _types(operands: Sequence[Operand]) -> tuple[str, ...]:
    return tuple(x.dtype if isinstance(x, Strided) else NUMBER for x in operands)


class EagerContext:
    def __init__(self, device: Device) -> None:
        self.device, self.eager = device, device.eager()

    def empty(self, shape: Shape, dtype: str = "float32", like: Shape = ()) -> Strided:
        """In C order, or in that of the strides `like`."""
        return Strided(self.eager.empty(math.prod(shape), dtype), dtype, 0, shape, dense(shape, like))

    def view_of(self, array: Array) -> Strided:
        """Of the array itself if this is the CPU and it `can_be_shared`, and else of a copy in its order."""
        views.checked(array.shape)
        if not can_be_shared(array) or (self.device.name != "cpu" and not array.flags.forc):
            if 0 in array.strides and array.size:  # What is broadcast is converted once.
                once = array[tuple(slice(None if stride else 1) for stride in array.strides)]
                return views.spread(self.view_of(once.copy("K")), array.shape)
            require_on_host(4 * array.size, "This tensor", "Make it smaller.")
            with np.errstate(over="ignore"):
                array = array.astype(bool if array.dtype == bool else np.float32)
        view = layout_of(array)
        return view._replace(memory=self.eager.from_host(view.memory))

    @outside_user_code
    def apply(
        self,
        function: Callable[..., Value],
        operands: Sequence[Operand],
        out: Strided | None = None,
        settings: tuple[object, ...] = (),
    ) -> Strided:
        """The result has the order of the first operand that is as large."""
        own = formula(function, _types(operands), *settings)
        arrays = [x for x in operands if isinstance(x, Strided)]
        shape = views.common_shape(*[x.shape for x in (arrays if out is None else [out, *arrays])])
        if out is None:
            like = next((x.strides for x in arrays if x.shape == shape), ())
            out = self.empty(shape, own.result.dtype, like)
        else:
            self.check_out(out, shape, own.result.dtype)
            if any(x[2:] != out[2:] or x.memory is not out.memory for x in arrays if self.overlap(x, out)):
                self.write(out, self.apply(function, operands, None, settings))
                return out
        if all(shape):
            self.eager.apply(
                own, out, [views.spread(x, shape) if isinstance(x, Strided) else x for x in operands]
            )
        return out

    def check_out(self, out: Strided, shape: Shape, dtype: str) -> None:
        if (out.shape, out.dtype) != (shape, dtype):
            raise AdamasError(
                f"A {dtype} result of shape {shape} does not fit a {out.dtype} tensor of shape {out.shape}."
            )
        if not self.eager.is_writeable(out.memory):
            raise AdamasError("The tensor is read-only, as the array is that it shares.")
        if 0 in out.strides and any(n > 1 and not by for n, by in zip(out.shape, out.strides, strict=True)):
            raise AdamasError("The tensor shares a broadcast array, whose elements cannot differ. Copy it.")

    def overlap(self, a: Strided, b: Strided) -> bool:
        if a.memory is not b.memory:
            return self.eager.may_overlap(a.memory, b.memory)
        return a.span.start < b.span.stop and b.span.start < a.span.stop

    def write(self, out: Strided, source: Operand) -> None:
        if isinstance(source, Strided):
            self.apply(same if out.dtype == "bool" else as_float, [source], out)
        elif out.dtype == "bool":
            self.apply(_is_positive, [float(source != 0)], out)
        else:
            self.apply(same, [source], out)

    def copy(self, view: Strided, *, like: Shape = ()) -> Strided:
        return self.apply(same, [view], self.empty(view.shape, view.dtype, like))

    def reduce(self, op: str, function: Callable[..., Value], view: Strided, axes: Sequence[int]) -> Strided:
        """The `sum` or `max` of `function(x)` over axes, which the result lacks."""
        kept = [axis for axis in range(len(view.shape)) if axis not in axes]
        shape, strides = (tuple(numbers[axis] for axis in kept) for numbers in (view.shape, view.strides))
        if not all(view.shape[axis] for axis in axes):
            if op != "sum":
                raise AdamasError(f"An empty axis of {view.shape} has no largest or smallest element.")
            return self.apply(same, [0.0], self.empty(shape))
        runs = merged(tuple(view.shape[axis] for axis in axes), [tuple(view.strides[axis] for axis in axes)])
        runs.sort(key=lambda run: run.length)  # The longest goes first, which leaves the least for the rest.
        shape, strides = (
            (*shape, *(run.length for run in runs)),
            (*strides, *(run.strides[0] for run in runs)),
        )
        view = Strided(view.memory, view.dtype, view.offset, shape, strides)
        for _ in runs:
            out = self.empty(view.shape[:-1], like=view.strides[:-1])
            view, function = self._reduce(op, function, [view], out), same
        return view if runs else self.apply(function, [view])

    @outside_user_code
    def _reduce(
        self, op: str, function: Callable[..., Value], operands: list[Strided], out: Strided
    ) -> Strided:
        if out.size:
            self.eager.reduce(op, formula(function, _types(operands)), out, operands)
        return out

    @outside_user_code
    def matmul(self, a: Strided, b: Strided, out: Strided) -> None:
        """Of stacks of matrices whose shapes are known to fit."""
        *stack, rows, columns = out.shape
        depth = a.shape[-1]
        a, b = (self.apply(as_float, [x]) if x.dtype == "bool" else x for x in (a, b))
        if self.overlap(out, a) or self.overlap(out, b):
            self.matmul(a, b, apart := self.empty(out.shape, like=out.strides))
            self.write(out, apart)
        elif not depth or not out.size:
            self.write(out, 0.0)
        elif stack and math.prod(b.shape[:-2]) == 1 and len(flat := _as_one_matrix(a, b, out)) == 3:
            self.matmul(*flat)
        elif 1 in (rows, columns) or (stack and rows * depth * columns <= _MOST_SMALL_PRODUCT):
            a, b = views.spread(a, (*stack, rows, depth)), views.spread(b, (*stack, depth, columns))
            strides = (*a.strides[:-1], 0, a.strides[-1]), (*b.strides[:-2], 0, b.strides[-1], b.strides[-2])
            terms = [
                x._replace(shape=(*out.shape, depth), strides=own)
                for x, own in zip((a, b), strides, strict=True)
            ]
            self._reduce("sum", Value.__mul__, terms, out)
        else:
            a, b = views.spread(a, (*stack, rows, depth)), views.spread(b, (*stack, depth, columns))
            for place in np.ndindex(*stack):
                self.eager.matmul(*(views.indexed(x, place) if place else x for x in (a, b, out)))


def _as_one_matrix(*stacks: Strided) -> list[Strided]:
    """Those that can be seen so."""
    found = (views.reshaped(x, (x.size // x.shape[-1], x.shape[-1])) for x in stacks)
    return [view for view in found if view is not None]


def can_be_shared(array: Array) -> bool:
    return (array.dtype == np.float32 or array.dtype == bool) and array.flags.aligned


def layout_of(array: Array) -> Strided:
    """Its memory is a vector over all that the array reaches, and nothing is read."""
    dtype, size = "bool" if array.itemsize == 1 else "float32", array.itemsize
    if array.flags.c_contiguous:
        return Strided(array.reshape(-1), dtype, 0, array.shape, dense(array.shape))
    view = Strided(None, dtype, 0, array.shape, tuple(stride // size for stride in array.strides))
    forwards = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]
    memory = np.lib.stride_tricks.as_strided(forwards, (len(view.span),), (size,))
    return view._replace(memory=memory, offset=-view.span.start)


_opened: dict[str, EagerContext] = {}


@cache
def _named(name: str) -> EagerContext:
    device = open_device(name)
    return _opened.get(device.name) or _opened.setdefault(device.name, EagerContext(device))


def eager_context_on(name: str) -> EagerContext:
    """There is one for each device, however it is spelled."""
    return _named(name if isinstance(name, str) else open_device(name).name)
