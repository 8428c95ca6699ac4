"""`adamas.ops` on tensors. An elementwise op is compiled from its own definition; the rest use views."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adamas.arguments import whole_numbers
from adamas.devices.eager import Strided
from adamas.errors import AdamasError
from adamas.graph.composites import spelled_out_softmax
from adamas.graph.methods import positional
from adamas.graph.value import Value, as_float
from adamas.tracing import views
from adamas.tracing.eager_context import EagerContext
from adamas.tracing.tensors import Tensor, operand_on, view_on, wrap


def compute(
    shop: EagerContext, function: Callable[..., Value], args: Sequence[Any], kwargs: dict[str, Any]
) -> Tensor:
    name, args = function.__name__, positional(function, args, kwargs)
    if name in _OTHERS:
        return wrap(shop, _OTHERS[name](shop, *args))
    # An op's operands have no defaults, and its settings do.
    count = len(args) - len(function.__defaults__ or ())
    if not all(isinstance(setting, int | float | np.number | np.bool_) for setting in args[count:]):
        raise AdamasError(f"The last argument of ops.{name} must be a number, but is {args[-1]!r}.")
    operands = [operand_on(shop, each) for each in args[:count]]
    return wrap(shop, shop.apply(function, operands, None, tuple(args[count:])))


def _reduced(shop: EagerContext, op: str, function: Any, x: object, axis: object, keepdims: bool) -> Strided:
    view = view_on(shop, x)
    axes = views.axes_of(view.shape, axis)
    result = shop.reduce(op, function, view, axes)
    key = tuple(None if each in axes else slice(None) for each in range(len(view.shape)))
    return views.indexed(result, key) if keepdims else result


def _sum(shop: EagerContext, *arguments: Any) -> Strided:
    return _reduced(shop, "sum", as_float, *arguments)


def _mean(shop: EagerContext, x: Tensor, axis: object, keepdims: bool) -> Strided:
    total, count = _sum(shop, x, axis, keepdims), math.prod(x.shape[a] for a in views.axes_of(x.shape, axis))
    return shop.apply(operator.truediv, [total, float(count)], total)


def _max(shop: EagerContext, *arguments: Any) -> Strided:
    return _reduced(shop, "max", as_float, *arguments)


def _min(shop: EagerContext, *arguments: Any) -> Strided:
    negated = _reduced(shop, "max", operator.neg, *arguments)
    return shop.apply(operator.neg, [negated], negated)


def _softmax(shop: EagerContext, x: Any, axis: int) -> Strided:
    return view_on(shop, spelled_out_softmax(x, axis))


def _reshape(shop: EagerContext, x: Tensor, given: object) -> Strided:
    view = view_on(shop, x)
    shape = views.shape_for(view, given)
    found = views.reshaped(view, shape) or views.reshaped(shop.copy(view), shape)
    assert found is not None
    return found


def _transpose(shop: EagerContext, x: Tensor, axes: Sequence[int] | None) -> Strided:
    return views.transposed(view_on(shop, x), axes)


def _concatenate(shop: EagerContext, xs: object, axis: object) -> Strided:
    if not isinstance(xs, list | tuple) or not whole_numbers([axis]):
        raise AdamasError("concatenate takes a list of tensors, and the number of an axis.")
    parts = [view_on(shop, x) for x in xs]
    (at,) = views.axes_of(parts[0].shape, axis)
    if len({(len(part.shape), part.shape[:at], part.shape[at + 1 :]) for part in parts}) > 1:
        shapes = " and ".join(str(part.shape) for part in parts)
        raise AdamasError(f"The shapes {shapes} cannot be concatenated along axis {at}.")
    shape = (*parts[0].shape[:at], sum(part.shape[at] for part in parts), *parts[0].shape[at + 1 :])
    out, start = shop.empty(views.checked(shape)), 0
    for part in parts:
        shop.write(views.indexed(out, (*[slice(None)] * at, slice(start, start + part.shape[at]))), part)
        start += part.shape[at]
    return out


def _pad(shop: EagerContext, x: Tensor, pad_width: Any) -> Strided:
    view = view_on(shop, x)
    is_listed = isinstance(pad_width, Sequence) and len(pad_width) == len(view.shape)
    if not is_listed or not all(
        isinstance(pair, Sequence) and len(pair) == 2 and whole_numbers(pair) and min(pair) >= 0
        for pair in pad_width
    ):
        raise AdamasError(
            f"Padding {view.shape} takes a pair of whole numbers for each axis, but got {pad_width!r}."
        )
    axes = [
        (int(before), length, int(after))
        for (before, after), length in zip(pad_width, view.shape, strict=True)
    ]
    shop.write(out := shop.empty(views.checked(tuple(map(sum, axes)))), 0.0)
    shop.write(views.indexed(out, tuple(slice(before, before + length) for before, length, _ in axes)), view)
    return out


_OTHERS: dict[str, Callable[..., Strided]] = {
    function.__name__.removeprefix("_"): function
    for function in (_sum, _mean, _max, _min, _softmax, _reshape, _transpose, _concatenate, _pad)
}
