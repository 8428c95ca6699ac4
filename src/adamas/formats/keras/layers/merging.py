"""Converters for the layers that merge several inputs, and their masks."""

import operator
from functools import partial, reduce

from adamas.errors import AdamasError
from adamas.formats.keras.calls import Converter, KerasCall, LayerFunction, by_keywords, same_as
from adamas.formats.keras.layer_config import LayerConfig
from adamas.graph import ops
from adamas.graph.value import Value
from adamas.nn.layers import merging
from adamas.nn.padding import all_real

_UNION_FROM_VERSION = (3, 4)
"""From this version on, a merged step is real if it is in any input. Before, it had to be in all."""

_ELEMENTWISE: dict[str, merging._Elementwise] = {
    name: getattr(merging, name)()
    for name in ("Add", "Average", "Maximum", "Minimum", "Multiply", "Subtract")
}


class _DotOfKeras2(merging.Dot):
    _min_square = 1e-12


def _merged_mask(call: KerasCall) -> Value | None:
    masks = [tensor.mask for tensor in call.tensors]
    distinct = list(dict.fromkeys(mask for mask in masks if mask is not None))
    if call.version < _UNION_FROM_VERSION:
        return reduce(operator.and_, distinct) if distinct else None
    return None if any(mask is None for mask in masks) else reduce(operator.or_, distinct)


def _elementwise(class_name: str, call: KerasCall) -> Value:
    masks = [tensor.mask for tensor in call.tensors]
    call.mask = _merged_mask(call)
    uses_masks = class_name in ("Maximum", "Minimum", "Multiply") and call.version >= _UNION_FROM_VERSION
    if uses_masks and any(mask is not None for mask in masks):
        return _merge_real_steps(class_name, merging.match_ranks(call.inputs), masks, call.mask)
    return _ELEMENTWISE[class_name].build(call.inputs, call)


def _merge_real_steps(
    class_name: str, values: list[Value], masks: list[Value | None], merged: Value | None
) -> Value:
    """Take the product, the maximum or the minimum of the inputs, leaving out each one's padding."""
    if any(mask is not None and mask.shape != x.shape[:2] for x, mask in zip(values, masks, strict=True)):
        raise AdamasError("a masked input has fewer axes than another.")

    def where_real(mask: Value | None, x: Value, otherwise: Value | float) -> Value:
        return x if mask is None else ops.where(mask[(..., *(None,) * (x.ndim - 2))], x, otherwise)

    if class_name == "Multiply":
        factors = (where_real(mask, x, 1) for x, mask in zip(values, masks, strict=True))
        return where_real(merged, reduce(operator.mul, factors), 0)
    choose = ops.maximum if class_name == "Maximum" else ops.minimum
    y, mask_so_far = values[0], masks[0]
    for value, mask in zip(values[1:], masks[1:], strict=True):
        x = where_real(mask, value, y)
        y = choose(where_real(mask_so_far, y, x), x)
        mask_so_far = None if mask is None or mask_so_far is None else mask_so_far | mask
    return y


def _concatenate(call: KerasCall, axis: int = -1) -> Value:
    values, masks = call.inputs, [tensor.mask for tensor in call.tensors]
    y = merging.Concatenate(axis).build(values, call)
    if any(mask is not None for mask in masks):
        if axis % y.ndim == 1:
            steps = [all_real(x) if mask is None else mask for x, mask in zip(values, masks, strict=True)]
            call.mask = ops.concatenate(steps, 1) > 0
        else:
            call.mask = _merged_mask(call)
    return y


def _dot(config: LayerConfig) -> LayerFunction:
    return same_as(_DotOfKeras2 if config.version[0] == 2 else merging.Dot, "axes", "normalize")(config)


CONVERTERS = {
    **dict.fromkeys(_ELEMENTWISE, Converter(lambda config: partial(_elementwise, config.class_name))),
    "Concatenate": Converter(by_keywords(_concatenate)),
    "Dot": Converter(_dot),
}
