"""Convolutions and pools in up to three dimensions. A sequence is treated as an image one pixel high."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Literal

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.element_types import ANY_DTYPE, FLOATS
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.tensors import Dynamic, Tensor, require_constant
from adamas.graph import ops, views
from adamas.graph.spatial import windows
from adamas.graph.spatial.windows import Window
from adamas.graph.value import UNKNOWN, Shape, Value, as_float

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Integers = Sequence[int]

_MAX_DILATED_TAPS = 64


def _spatial_rank(x: Tensor) -> int:
    if x.ndim not in (3, 4, 5):
        raise AdamasError(f"only 1D to 3D windows are supported, but its input has the shape {x.shape}.")
    return x.ndim - 2


def _per_axis(x: Tensor, attribute: Integers, fill: int) -> Shape:
    """Return an attribute for each axis of a window, with `fill` for an entry that it lacks."""
    if len(attribute) not in (0, rank := _spatial_rank(x)):
        raise AdamasError(f"the attribute {list(attribute[:8])} does not fit an input of shape {x.shape}.")
    return (fill, fill, fill, *attribute)[-max(rank, 2) :]


def _window(x: Tensor, size: Integers, strides: Integers, dilations: Integers, pads: Integers) -> Window:
    ends = _per_axis(x, pads[: _spatial_rank(x)], 0), _per_axis(x, pads[_spatial_rank(x) :], 0)
    return Window(_per_axis(x, size, 1), _per_axis(x, strides, 1), _per_axis(x, dilations, 1), *ends)


def _image_size(x: Tensor) -> Shape:
    return _per_axis(x, [length if isinstance(length, int) else UNKNOWN for length in x.shape[2:]], 1)


def _open_size_error(what: str) -> AdamasError:
    return AdamasError(f"{what} needs the input's size, which is open. Export it with fixed shapes.")


def _auto_padded(x: Tensor, window: Window, auto_pad: AutoPad) -> Window:
    if auto_pad != "NOTSET" and window.is_padded:
        raise AdamasError(f"it has both pads and auto_pad={auto_pad}.")
    if auto_pad in ("NOTSET", "VALID"):
        return window
    # Without strides, any length gives the same padding.
    same = window.padded_same(tuple(n if window.strides[i] > 1 else 1 for i, n in enumerate(_image_size(x))))
    if auto_pad == "SAME_LOWER" and same.is_same:
        raise _open_size_error("SAME_LOWER with strides")
    return same if auto_pad == "SAME_UPPER" else replace(same, before=same.after, after=same.before)


def _pad_explicitly(images: Value, window: Window) -> tuple[Value, Window]:
    """Apply a window's padding to the images, and return them with the window that has none."""
    if window.is_same:
        raise _open_size_error("this padding")
    widths = [(0, 0), *zip(window.before, window.after, strict=True), (0, 0)]
    return ops.pad(images, widths), replace(window, before=(), after=())


def _apply_channels_last(
    builder: NetworkBuilder, x: Dynamic, function: Callable[[Value], Value], bias: Tensor | None = None
) -> Dynamic:
    """Apply a function of channels-last images to `x`, and add any bias."""
    order = [0, *range(2, 2 + _spatial_rank(x)), 1]
    value = x.rows_first(order)
    y = function(value) if _spatial_rank(x) > 1 else function(value[:, None])[:, 0]
    if bias is not None:
        if bias.shape != y.shape[-1:]:
            raise AdamasError(f"its bias has the shape {bias.shape}, but it has {y.shape[-1]} filters.")
        y = y + builder.weight("bias", require_constant(bias, "bias"))
    return x.from_rows_first(y, order)


def _convolved(images: Value, kernel: Value, window: Window) -> Value:
    # The graph's convolution takes only padding that is narrower than its window.
    if not window.is_padded_narrowly:
        images, window = _pad_explicitly(images, window)
    return windows.conv(images, kernel, window)


@operator("Conv")
def conv(
    builder: NetworkBuilder,
    x: Dynamic,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Integers = (),
    group: int = 1,
    kernel_shape: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Dynamic:
    source = require_constant(weights, "kernel")
    filters, depth, *size = source.array.shape
    window = _auto_padded(x, _window(x, size, strides, dilations, pads), auto_pad)
    if depth * group != x.shape[1] or list(kernel_shape or size) != size:
        raise AdamasError(
            f"a kernel of shape {source.shape} in {group} groups does not fit the input {x.shape}."
        )
    array = source.array.reshape(filters, depth, *window.size)
    kernel = builder.weight("kernel", source, array.transpose(*range(2, array.ndim), 1, 0))
    return _apply_channels_last(builder, x, lambda images: _convolved(images, kernel, window), bias)


@operator("ConvTranspose")
def conv_transpose(
    builder: NetworkBuilder,
    x: Dynamic,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Integers = (),
    group: int = 1,
    kernel_shape: Integers = (),
    output_padding: Integers = (),
    output_shape: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Dynamic:
    source = require_constant(weights, "kernel")
    channels, filters, *size = source.array.shape
    window = _window(x, size, strides, dilations, pads)
    if channels != x.shape[1] or list(kernel_shape or size) != size:
        raise AdamasError(f"a kernel of shape {source.shape} does not fit the input {x.shape}.")
    array = source.array.reshape(channels, filters, *window.size)
    kernel = builder.weight("kernel", source, array.transpose(*range(2, array.ndim), 1, 0))

    # How much to crop from each end of each axis. A negative amount at the far end is added.
    before, after = list(window.before), list(window.after)
    for i, (length, extra) in enumerate(zip(_image_size(x), _per_axis(x, output_padding, 0), strict=True)):
        if output_shape or auto_pad.startswith("SAME"):
            total = window.span(i) + extra - window.strides[i]
            if output_shape and length is UNKNOWN:
                raise _open_size_error("output_shape")
            if output_shape:
                total += length * window.strides[i] - _per_axis(x, output_shape, 1)[i]
            before[i] = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after[i] = total - before[i]
        after[i] -= extra
    return _apply_channels_last(
        builder, x, lambda images: _transposed(images, kernel, window, group, before, after), bias
    )


def _transposed(
    images: Value, kernel: Value, window: Window, groups: int, before: Integers, after: Integers
) -> Value:
    """Apply a transposed convolution, and then crop or pad by whatever is more than the op itself takes."""
    near = tuple(min(n, window.span(i) - 1) for i, n in enumerate(before))
    far = [max(1 - window.strides[i], min(n, window.span(i) - 1)) for i, n in enumerate(after)]
    window = replace(window, before=near, after=tuple(max(n, 0) for n in far))
    y = windows.conv_transpose(images, kernel, window, tuple(max(-n, 0) for n in far), groups)
    for i in range(window.rank):
        y = views.padded(y, i + 1, 0, max(far[i] - after[i], 0))
        y = views.sliced(y, i + 1, (before[i] - near[i], min(far[i] - after[i], 0) or None, 1))
    return y


def _dilated_pool(op: str, images: Value, window: Window) -> Value:
    """Pool with a dilated window, which the graph's pools lack, by combining slices along each axis."""
    if max(window.size) > _MAX_DILATED_TAPS:
        raise AdamasError(f"a dilated pool may have at most {_MAX_DILATED_TAPS} taps along an axis.")

    def combined(y: Value, combine: Callable[[Value, Value], Value]) -> Value:
        for i in range(window.rank):
            starts = range(0, window.span(i), window.dilation[i])
            parts = ((start, start + 1 - window.span(i) or None, window.strides[i]) for start in starts)
            y = reduce(combine, [views.sliced(y, i + 1, part) for part in parts])
        return y

    padded, is_inside = (_pad_explicitly(y, window)[0] for y in (images, ops.ones_like(images)))
    if op == "max_pool":
        return combined(ops.where(is_inside > 0, padded, -math.inf), ops.maximum)
    return combined(padded, Value.__add__) / combined(is_inside, Value.__add__)


def _register_pool(name: str, op: str, dtypes: frozenset[str]) -> None:
    # `storage_order` concerns only the indices of the maxima, which are refused.
    @operator(name, dtypes, ignored=["storage_order"])
    def convert(
        builder: NetworkBuilder,
        x: Dynamic,
        *,
        kernel_shape: Integers,
        auto_pad: AutoPad = "NOTSET",
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        dilations: Integers = (),
        pads: Integers = (),
        strides: Integers = (),
    ) -> Dynamic:
        window = _auto_padded(x, _window(x, kernel_shape, strides, dilations, pads), auto_pad)
        # Rounding up is more padding at the end, though no window may start in it.
        rounds_up = ceil_mode and auto_pad == "NOTSET"
        overhangs = [
            max(min(window.strides[i] - 1, window.span(i) - 1 - n), 0) if rounds_up else 0
            for i, n in enumerate(window.after)
        ]

        if count_include_pad and any(overhangs) and max(window.dilation) > 1:
            raise AdamasError("ceil_mode=1 is not supported with both dilations and count_include_pad.")

        def pool(images: Value) -> Value:
            images = as_float(images)
            images, inner = _pad_explicitly(images, window) if count_include_pad else (images, window)
            inner = replace(inner, after=tuple(map(sum, zip(inner.after, overhangs, strict=True))))
            return (_dilated_pool if max(inner.dilation) > 1 else windows.pool)(op, images, inner)

        return _apply_channels_last(builder, x, pool)


_register_pool("MaxPool", "max_pool", ANY_DTYPE)
_register_pool("AveragePool", "average_pool", FLOATS)
