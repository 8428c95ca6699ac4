"""Layers that make one value of several, and what becomes of their masks."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce

from adamas.errors import AdamasError
from adamas.formats.keras.calls import Call, Kind, Step
from adamas.formats.keras.general import unit_length
from adamas.formats.keras.options import Options
from adamas.graph import ops, views
from adamas.graph.value import Value
from adamas.nn.layers.merging import _aligned
from adamas.nn.padding import all_real

_EITHER_IS_REAL = (3, 4)
"""From this version, a merged step is real if it is in any input. Before, it had to be in all."""

_PAIRWISE: Mapping[str, Callable[[Value, Value], Value]] = {
    "Add": operator.add,
    "Average": operator.add,
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
    "Multiply": operator.mul,
    "Subtract": operator.sub,
}


def _merged_mask(masks: list[Value | None], options: Options) -> Value | None:
    given = list(dict.fromkeys(mask for mask in masks if mask is not None))
    if options.version < _EITHER_IS_REAL:
        return reduce(operator.and_, given) if given else None
    return None if any(mask is None for mask in masks) else reduce(operator.or_, given)


def _elementwise(options: Options) -> Step:
    kind = options.kind
    heeds_masks = kind in ("Maximum", "Minimum", "Multiply") and options.version >= _EITHER_IS_REAL

    def step(call: Call) -> Value:
        values, masks = _aligned(call.inputs), [flow.mask for flow in call.flows]
        call.mask = _merged_mask(masks, options)
        if heeds_masks and any(mask is not None for mask in masks):
            return _without_padding(kind, values, masks, call.mask)
        merged = reduce(_PAIRWISE[kind], values)
        return merged * (1 / len(values)) if kind == "Average" else merged

    return step


def _without_padding(
    kind: str, values: list[Value], masks: list[Value | None], merged: Value | None
) -> Value:
    """An input's padding takes no part."""
    if any(mask is not None and mask.shape != x.shape[:2] for x, mask in zip(values, masks, strict=True)):
        raise AdamasError("a masked input has fewer axes than another.")

    def real(mask: Value | None, x: Value, otherwise: Value | float) -> Value:
        return x if mask is None else ops.where(mask[(..., *(None,) * (len(x.shape) - 2))], x, otherwise)

    if kind == "Multiply":
        return real(
            merged, reduce(operator.mul, (real(m, x, 1) for x, m in zip(values, masks, strict=True))), 0
        )
    y, so_far = values[0], masks[0]
    for value, mask in zip(values[1:], masks[1:], strict=True):
        x = real(mask, value, y)
        y = _PAIRWISE[kind](real(so_far, y, x), x)
        so_far = None if mask is None or so_far is None else so_far | mask
    return y


def _concatenate(options: Options) -> Step:
    axis = options("axis", -1)

    def step(call: Call) -> Value:
        values, masks = call.inputs, [flow.mask for flow in call.flows]
        y = ops.concatenate(values, axis)
        if any(mask is not None for mask in masks):
            if axis % len(y.shape) == 1:
                steps = [all_real(x) if mask is None else mask for x, mask in zip(values, masks, strict=True)]
                call.mask = ops.concatenate(steps, 1) > 0
            else:
                call.mask = _merged_mask(masks, options)
        return y

    return step


def _dot(options: Options) -> Step:
    given, normalize = options("axes"), options("normalize")
    least_square = 1e-12 if options.version[0] == 2 else 1e-14

    def summed_last(x: Value, axis: int) -> Value:
        axis = views.own_axis(x, axis, "multiply along")
        x = ops.transpose(x, [*(a for a in range(len(x.shape)) if a != axis), axis])
        return unit_length(x, [-1], least_square) if normalize else x

    def step(call: Call) -> Value:
        axes = given if isinstance(given, list) else [given, given]
        a, b = (summed_last(x, axis) for x, axis in zip(call.inputs, axes, strict=True))
        if a.shape[-1] != b.shape[-1] or max(len(a.shape), len(b.shape)) > 3:
            raise AdamasError(
                "its inputs must have at most three axes, and one length along those that it sums."
            )
        if len(a.shape) == len(b.shape) == 3:
            a, b = a[:, :, None], b[:, None]
        a, b = _aligned([a, b])
        return ops.sum(a * b, -1, keepdims=len(a.shape) == 2)

    return step


KINDS = {**dict.fromkeys(_PAIRWISE, Kind(_elementwise)), "Concatenate": Kind(_concatenate), "Dot": Kind(_dot)}
