"""Elementwise ops and reductions on one device's views, with NumPy's rules for broadcasting and overlap.

An `EagerContext` checks each op's operands, and hands the device's `Eager` only work that it can do blindly.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np

from adamas.data.numbers import numeric
from adamas.devices.base import Array, Device, Memory, require_on_host
from adamas.devices.choice import open_device
from adamas.devices.eager import Operand, Strided, dense_strides, merge_axes
from adamas.errors import AdamasError
from adamas.graph.dtypes import INTEGERS, converted, holds, integer_type_of, promoted
from adamas.graph.methods import Concrete
from adamas.graph.value import Shape, Value, cast, parameter
from adamas.kernels.formulas import NUMBER, Formula
from adamas.nn.user_code import outside_user_code
from adamas.tracing import views

ElementwiseOp = Callable[..., Value]


class TensorBase(Concrete):
    """A tensor's data. It lets the modules that implement `Tensor`'s methods recognise a tensor."""

    __slots__ = ("_context", "_view")

    _context: "EagerContext"
    _view: Strided


class EagerContext:
    """The ops on the tensors of one device. Get one from `eager_context_on`."""

    def __init__(self, device: Device) -> None:
        self.device, self.eager = device, device.eager()

    def empty(self, shape: Shape, dtype: str = "float32", like: Shape = ()) -> Strided:
        """Allocate a view in C order, or in the order of the strides `like`."""
        return Strided(self.eager.empty(math.prod(shape), dtype), dtype, 0, shape, dense_strides(shape, like))

    def from_numpy(self, array: Array, dtype: str | None = None) -> Strided:
        """Return a view of the array itself if this is the CPU and it can be shared, or else of a copy."""
        views.check_limits(array.shape)
        dtype = dtype or views.default_dtype(array)
        if not views.can_be_shared(array, dtype) or (self.device.name != "cpu" and not array.flags.forc):
            if 0 in array.strides and array.size:  # Elements that are broadcast are converted only once.
                distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
                return views.broadcast_to(self.from_numpy(distinct.copy("K"), dtype), array.shape)
            require_on_host(np.dtype(dtype).itemsize * array.size, "This tensor", "Make it smaller.")
            array = converted(array, dtype)
        view = views.view_of_array(array)
        return view._replace(memory=self.eager.from_host(view.memory))

    def for_program(self, view: Strided) -> Memory:
        """Return a view as a compiled program's argument: in place if the device allows, or else a copy."""
        c_strides = dense_strides(view.shape)
        is_in_c_order = view.strides == c_strides or all(
            length == 1 or stride == wanted
            for length, stride, wanted in zip(view.shape, view.strides, c_strides, strict=True)
        )
        memory = self.eager.for_program(view) if is_in_c_order else None
        return self.eager.for_program(self.copy(view)) if memory is None else memory

    @outside_user_code
    def apply(
        self,
        op: ElementwiseOp,
        operands: Sequence[Operand],
        out: Strided | None = None,
        settings: tuple[object, ...] = (),
    ) -> Strided:
        """Compute `op(*operands, *settings)` at every element, into `out` if it is given.

        A new result has the order in memory of the first operand that has its shape.
        """
        formula = _formula(op, _dtypes(operands), *settings)
        arrays = [x for x in operands if isinstance(x, Strided)]
        if out is None:
            shape = views.broadcast_shapes(*[x.shape for x in arrays])
            like = next((x.strides for x in arrays if x.shape == shape), ())
            out = self.empty(shape, formula.result.dtype, like)
        else:
            shape = views.broadcast_shapes(out.shape, *[x.shape for x in arrays])
            self.check_out(out, shape, formula.result.dtype)
            if any(self.overlap(x, out) and not _is_same_view(x, out) for x in arrays):
                self.write(out, self.apply(op, operands, None, settings))
                return out
        if all(shape):
            broadcast = [views.broadcast_to(x, shape) if isinstance(x, Strided) else x for x in operands]
            self.eager.apply(formula, out, broadcast)
        return out

    def check_out(self, out: Strided, shape: Shape, dtype: str) -> None:
        """Raise an error unless a result of this shape and type can be written to `out`."""
        if (out.shape, out.dtype) != (shape, dtype):
            raise AdamasError(
                f"A {dtype} result of shape {shape} does not fit a {out.dtype} tensor of shape {out.shape}."
            )
        if not self.eager.is_writeable(out.memory):
            raise AdamasError("The tensor is read-only, as the array is that it shares.")
        if 0 in out.strides and any(n > 1 and not by for n, by in zip(out.shape, out.strides, strict=True)):
            raise AdamasError("The tensor shares a broadcast array, whose elements cannot differ. Copy it.")

    def overlap(self, a: Strided, b: Strided) -> bool:
        """Return whether two views may have an element in common."""
        if a.memory is not b.memory:
            return self.eager.may_overlap(a.memory, b.memory)
        return a.span.start < b.span.stop and b.span.start < a.span.stop

    def write(self, out: Strided, source: Operand) -> None:
        """Do `out[...] = source`."""
        if isinstance(source, Strided):
            self.apply(cast, [source], out, (source.dtype if out.dtype == "bool" else out.dtype,))
        else:
            self.apply(cast, [float(source != 0) if out.dtype == "bool" else source], out, (out.dtype,))

    def copy(self, view: Strided, *, like: Shape = ()) -> Strided:
        """Return a copy in C order, or in the order of the strides `like`."""
        return self.apply(_identity, [view], self.empty(view.shape, view.dtype, like))

    def reduce(self, reducer: str, op: ElementwiseOp, view: Strided, axes: Sequence[int]) -> Strided:
        """Return the "sum" or "max" of `op(view)` over some axes, which the result lacks."""
        kept = [axis for axis in range(len(view.shape)) if axis not in axes]
        shape = tuple(view.shape[axis] for axis in kept)
        strides = tuple(view.strides[axis] for axis in kept)
        dtype = _formula(op, (view.dtype,)).result.dtype
        if not all(view.shape[axis] for axis in axes):
            if reducer != "sum":
                raise AdamasError(f"An empty axis of {view.shape} has no largest or smallest element.")
            return self.apply(cast, [0.0], self.empty(shape, dtype), (dtype,))
        reduced = merge_axes(tuple(view.shape[a] for a in axes), [tuple(view.strides[a] for a in axes)])
        # They go last, and are reduced from the end. The longest goes first, which leaves the least to do.
        reduced.sort(key=lambda axis: axis.length)
        shape += tuple(axis.length for axis in reduced)
        strides += tuple(axis.strides[0] for axis in reduced)
        view = Strided(view.memory, view.dtype, view.offset, shape, strides)
        if not reduced:
            return self.apply(op, [view])
        for _ in reduced:
            out = self.empty(view.shape[:-1], dtype, like=view.strides[:-1])
            self.reduce_last_axis(reducer, op, [view], out)
            view, op = out, _identity
        return view

    @outside_user_code
    def reduce_last_axis(
        self, reducer: str, op: ElementwiseOp, operands: list[Strided], out: Strided
    ) -> None:
        """Reduce `op(*operands)` over the last axis into `out`. The operands have one shape."""
        if out.size:
            self.eager.reduce(reducer, _formula(op, _dtypes(operands)), out, operands)


_contexts: dict[str, EagerContext] = {}


def eager_context_on(device: str) -> EagerContext:
    """Return a device's one context, however its name is spelled."""
    # `open_device` explains what is wrong with anything but a string, which the cache might fail to hash.
    return _context_named(device if isinstance(device, str) else open_device(device).name)


@cache
def _context_named(name: str) -> EagerContext:
    device = open_device(name)
    return _contexts.get(device.name) or _contexts.setdefault(device.name, EagerContext(device))


def eager_context_for(operands: Sequence[object]) -> EagerContext | None:
    """Return the context of the first operand that is a tensor, if there is one."""
    return next((x._context for x in operands if isinstance(x, TensorBase)), None)


def view_on(context: EagerContext, operand: object, dtype: str | None = None) -> Strided:
    """Return an operand as a view on a device. An array is moved there, but not another device's tensor.

    `dtype` is the type that an array becomes. A tensor keeps its own.
    """
    if not isinstance(operand, TensorBase):
        return context.from_numpy(numeric("An operand", operand), dtype)
    if operand._context is not context:
        here, there = context.device.name, operand._context.device.name
        raise AdamasError(f"One tensor is on {here} and another on {there}. Move one with to().")
    return operand._view


def operand_on(context: EagerContext, operand: object) -> Operand:
    """Do the same as `view_on`, but leave a Python number as a float."""
    if type(operand) is float or (type(operand) is int and abs(operand) < 2**1000):
        return float(operand)
    return view_on(context, operand)


def operands_on(context: EagerContext, op: ElementwiseOp, operands: Sequence[Any]) -> list[Operand]:
    """Return an elementwise op's operands. Beside a tensor of integers, whole numbers stay integers."""
    for x in operands:
        if isinstance(x, TensorBase) and x._view.dtype in INTEGERS:
            return _beside_integers(context, op, operands)
    return [operand_on(context, x) for x in operands]


@outside_user_code
def _beside_integers(context: EagerContext, op: ElementwiseOp, operands: Sequence[Any]) -> list[Operand]:
    is_weak = [isinstance(x, Integral) and not isinstance(x, bool) for x in operands]
    typed: list[Any] = [
        x if weak or type(x) is float else exact_view_on(context, x)
        for x, weak in zip(operands, is_weak, strict=True)
    ]
    dtype = promoted(x.dtype for x in typed if isinstance(x, Strided) and x.dtype in INTEGERS)
    if not all(holds(dtype, int(x)) for x in compress(typed, is_weak)):
        # The op itself says whether that is an error, as it is for a sum but not for a comparison.
        op(*(parameter("", (), x.dtype) if isinstance(x, Strided) else x for x in typed))
        dtype = "int64" if all(holds("int64", int(x)) for x in compress(typed, is_weak)) else "float32"
    return [
        context.from_numpy(np.array(x, dtype), dtype) if weak else x
        for x, weak in zip(typed, is_weak, strict=True)
    ]


def exact_view_on(context: EagerContext, operand: object) -> Strided:
    """Do the same as `view_on`, but keep an array's integers."""
    if isinstance(operand, TensorBase):
        return view_on(context, operand)
    array = numeric("An operand", operand)
    return context.from_numpy(array, integer_type_of(array.dtype))


@lru_cache(maxsize=1024)
@outside_user_code
def _formula(op: ElementwiseOp, dtypes: tuple[str, ...], *settings: object) -> Formula:
    """Trace an elementwise op on operands of these types."""
    operands = [
        parameter(str(n), (), "float32" if dtype == NUMBER else dtype) for n, dtype in enumerate(dtypes)
    ]
    return Formula(op(*operands, *settings), dtypes)


def _dtypes(operands: Sequence[Operand]) -> tuple[str, ...]:
    return tuple([x.dtype if isinstance(x, Strided) else NUMBER for x in operands])


def _is_same_view(a: Strided, b: Strided) -> bool:
    return a.memory is b.memory and (a.offset, a.shape, a.strides) == (b.offset, b.shape, b.strides)


def _identity(x: Value) -> Value:
    return x
