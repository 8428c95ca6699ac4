"""The functions of `adamas.ops` on tensors.

An elementwise op is compiled from its own definition, and a `composed` one runs as the ops that it is written
in. Every other op has an entry in `_NOT_ELEMENTWISE`, and is made from views, elementwise ops and reductions.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from adamas.arguments import are_whole_numbers
from adamas.devices.eager import Strided
from adamas.errors import AdamasError
from adamas.graph.composites import spelled_out_softmax
from adamas.graph.dtypes import INTEGERS, checked_dtype, promoted
from adamas.graph.methods import Concrete, positional
from adamas.graph.ops.integers import as_real, in_reverse_order
from adamas.graph.ops.shapes import checked_shape
from adamas.graph.primitives import as_summand
from adamas.graph.value import Value, as_float, as_number, cast
from adamas.tracing import views
from adamas.tracing.eager_context import EagerContext, exact_view_on, operands_on, view_on
from adamas.tracing.tensor_attention import attention


def compute(
    context: EagerContext, op: Callable[..., Value], args: Sequence[Any], kwargs: dict[str, Any]
) -> Strided:
    """Run one of `adamas.ops` at once."""
    name, args = op.__name__, positional(op, args, kwargs)
    if name in _NOT_ELEMENTWISE:
        return _NOT_ELEMENTWISE[name](context, *args)
    # An op's operands have no defaults, and its settings do.
    operand_count = len(args) - len(op.__defaults__ or ())
    settings = tuple(args[operand_count:])
    if not all(isinstance(setting, int | float | np.number | np.bool_) for setting in settings):
        raise AdamasError(f"The last argument of ops.{name} must be a number, but is {args[-1]!r}.")
    return context.apply(op, operands_on(context, op, args[:operand_count]), None, settings)


def _reduce(
    context: EagerContext, x: object, axis: object, keepdims: bool, reducer: str = "sum", op: Any = as_summand
) -> Strided:
    view = view_on(context, x)
    axes = views.normalize_axes(view.shape, axis)
    result = context.reduce(reducer, op, view, axes)
    key = tuple(None if each in axes else slice(None) for each in range(len(view.shape)))
    return views.index(result, key) if keepdims else result


def _mean(context: EagerContext, x: Any, axis: object, keepdims: bool) -> Strided:
    total = _reduce(context, x, axis, keepdims, op=as_float)
    count = math.prod(x.shape[a] for a in views.normalize_axes(x.shape, axis))
    return context.apply(operator.truediv, [total, float(count)], total)


def _min(context: EagerContext, x: object, axis: object, keepdims: bool) -> Strided:
    negated = _reduce(context, x, axis, keepdims, "max", in_reverse_order)
    return context.apply(in_reverse_order, [negated], negated)


def _reshape(context: EagerContext, x: object, requested: object) -> Strided:
    view = view_on(context, x)
    shape = views.resolve_shape(view, requested)
    result = views.reshape(view, shape) or views.reshape(context.copy(view), shape)
    assert result is not None
    return result


def _broadcast_to(context: EagerContext, x: object, shape: object) -> Strided:
    out = context.empty(views.check_limits(checked_shape("broadcast_to", shape)), view_on(context, x).dtype)
    context.write(out, view_on(context, x))
    return out


def _concatenate(context: EagerContext, xs: object, axis: object) -> Strided:
    if not isinstance(xs, list | tuple) or not are_whole_numbers([axis]):
        raise AdamasError("concatenate takes a list of tensors, and the number of an axis.")
    has_integers = any(isinstance(x, Concrete) and x.dtype in INTEGERS for x in xs)
    parts = [(exact_view_on if has_integers else view_on)(context, x) for x in xs]
    (at,) = views.normalize_axes(parts[0].shape, axis)
    if len({(len(part.shape), part.shape[:at], part.shape[at + 1 :]) for part in parts}) > 1:
        shapes = " and ".join(str(part.shape) for part in parts)
        raise AdamasError(f"The shapes {shapes} cannot be concatenated along axis {at}.")
    shape = list(parts[0].shape)
    shape[at] = sum(part.shape[at] for part in parts)
    out, start = context.empty(views.check_limits(tuple(shape)), promoted(part.dtype for part in parts)), 0
    for part in parts:
        stop = start + part.shape[at]
        context.write(views.index(out, (*[slice(None)] * at, slice(start, stop))), part)
        start = stop
    return out


def _pad(context: EagerContext, x: object, pad_width: Any) -> Strided:
    view = view_on(context, x)
    has_every_axis = isinstance(pad_width, Sequence) and len(pad_width) == len(view.shape)
    if not has_every_axis or not all(map(_is_padding, pad_width)):
        raise AdamasError(
            f"Padding {view.shape} takes a pair of whole numbers for each axis, but got {pad_width!r}."
        )
    shape, inside = [], []
    for (before, after), length in zip(pad_width, view.shape, strict=True):
        shape.append(int(before) + length + int(after))
        inside.append(slice(int(before), int(before) + length))
    out = context.empty(views.check_limits(tuple(shape)), promoted([view.dtype]))
    context.write(out, 0.0)
    context.write(views.index(out, tuple(inside)), view)
    return out


def _is_padding(pair: object) -> bool:
    return isinstance(pair, Sequence) and len(pair) == 2 and are_whole_numbers(pair) and min(pair) >= 0


_NOT_ELEMENTWISE: dict[str, Callable[..., Strided]] = {
    "cast": lambda context, x, dtype: context.apply(
        cast, [view_on(context, x)], None, (checked_dtype(dtype),)
    ),
    "sum": _reduce,
    "max": partial(_reduce, reducer="max", op=as_number),
    "softmax": lambda context, x, axis: view_on(context, spelled_out_softmax(as_real(x), axis)),
    "transpose": lambda context, x, axes: views.transpose(view_on(context, x), axes),
    "dot_product_attention": attention,
    "mean": _mean,
    "min": _min,
    "reshape": _reshape,
    "broadcast_to": _broadcast_to,
    "concatenate": _concatenate,
    "pad": _pad,
}
"""Each function takes a context, followed by the op's arguments."""
