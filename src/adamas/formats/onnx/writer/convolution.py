"""The rules for convolutions and pools."""

import math
from collections.abc import Mapping
from operator import ge
from typing import Any

from adamas.formats.onnx.writer.builder import GraphBuilder
from adamas.formats.onnx.writer.converter import ChannelsFirst, Converted, GraphConverter, Rule
from adamas.graph.spatial.windows import Window
from adamas.graph.value import UNKNOWN, Value

_MAY_VANISH = frozenset({"Pad", "Transpose", "Reshape", "Add", "Sub", "Mul", "Div"})
"""Ops that a runtime may optimize away."""


def _window_attributes(value: Value) -> tuple[dict[str, Any], bool]:
    """Return a window's attributes, and whether its input must be padded explicitly at run time."""
    window: Window = value.attrs["window"]
    attributes: dict[str, Any] = {"kernel_shape": window.size, "strides": window.strides}
    if window.is_same:
        image = value.inputs[0].shape[1:-1]
        if any(n is UNKNOWN and stride > 1 for n, stride in zip(image, window.strides, strict=True)):
            # ONNX Runtime's own "same" takes no dilation, and goes wrong where windows leave gaps.
            is_plain = max(window.dilation) == 1 and all(map(ge, window.size, window.strides))
            return (attributes | {"auto_pad": "SAME_UPPER"}, False) if is_plain else (attributes, True)
        # Without strides, any length will do.
        window = window.padded_same(tuple(1 if n is UNKNOWN else n for n in image))
    return attributes | {"pads": window.before + window.after}, False


def _padded_same(op: GraphBuilder, x: str, window: Window, filler: float) -> str:
    """Pad channels-first images as "same" does, by amounts that are computed at run time."""
    image = op("Gather", op("Shape", x), list(range(2, 2 + window.rank)))
    rest = op("Mod", op("Sub", image, [1]), window.strides)
    shortfall = op("Sub", [window.span(i) - 1 for i in range(window.rank)], rest)
    total = op("Where", op("Greater", shortfall, [0]), shortfall, [0])
    before = op("Div", total, [2])
    return op("Pad", x, op.joined([[0, 0], before, [0, 0], op("Sub", total, before)], 0), filler)


def _kernel(op: GraphConverter, kernel: Value) -> str:
    """Return a kernel with its last two axes first, and exchanged."""
    return op.transposed(op.tensor(kernel), [kernel.ndim - 1, kernel.ndim - 2, *range(kernel.ndim - 2)])


def _conv(op: GraphConverter, value: Value) -> Converted:
    window = value.attrs["window"]
    x, kernel = value.inputs
    attributes, needs_padding = _window_attributes(value)
    images = _padded_same(op, op.channels_first(x), window, 0) if needs_padding else op.channels_first(x)
    filters, groups = _kernel(op, kernel), x.shape[-1] // kernel.shape[-2]
    return ChannelsFirst(op("Conv", images, filters, dilations=window.dilation, group=groups, **attributes))


def _conv_transpose(op: GraphConverter, value: Value) -> Converted:
    x, kernel = value.inputs
    attributes = _window_attributes(value)[0] | {
        "dilations": value.attrs["window"].dilation,
        "output_padding": value.attrs["extra"],
        "group": value.attrs["groups"],
    }
    return ChannelsFirst(op("ConvTranspose", op.channels_first(x), _kernel(op, kernel), **attributes))


def _pooled_input(op: GraphConverter, value: Value) -> str:
    """Return a pool's input tensor, and make any zero padding just before it use -0.0.

    Many releases of ONNX Runtime fold a Pad of zeros into a pool's own padding, which the pool then leaves
    out. They look for bytes of zero, so -0.0 prevents that.
    """
    x = source = op.channels_first(value.inputs[0])
    for node in reversed(op.nodes):
        if source in node.output:
            if node.op_type == "Pad" and len(node.input) == 2:
                node.input.append(op.named(-0.0))
            elif node.op_type not in _MAY_VANISH:
                break
            source = node.input[0]
    return x


def _max_pool(op: GraphConverter, value: Value) -> Converted:
    x = _pooled_input(op, value)
    attributes, needs_padding = _window_attributes(value)
    x = _padded_same(op, x, value.attrs["window"], -math.inf) if needs_padding else x
    return ChannelsFirst(op("MaxPool", x, **attributes))


def _average_pool(op: GraphConverter, value: Value) -> Converted:
    x = _pooled_input(op, value)
    attributes, needs_padding = _window_attributes(value)
    if not needs_padding:
        return ChannelsFirst(op("AveragePool", x, **attributes))
    # Pooling ones as well gives the fraction of each window that is not padding.
    parts = (
        _padded_same(op, images, value.attrs["window"], 0) for images in (x, op("Expand", 1, op("Shape", x)))
    )
    return ChannelsFirst(op("Div", *(op("AveragePool", part, **attributes) for part in parts)))


RULES: Mapping[str, Rule] = {
    "conv": _conv,
    "grouped_conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "average_pool": _average_pool,
}
