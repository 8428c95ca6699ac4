"""Convolutions and pools in one and two dimensions. A sequence is treated as an image one pixel high."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.registry import ANY_DTYPE, FLOATS, operator
from adamas.formats.onnx.reader.tensors import Dynamic, Tensor, require_constant
from adamas.graph import ops, views, windows
from adamas.graph.value import Value
from adamas.graph.windows import Pair, Window

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Integers = Sequence[int]


def _spatial_rank(x: Tensor) -> int:
    if x.ndim not in (3, 4):
        raise AdamasError(f"only 1D and 2D windows are supported, but its input has the shape {x.shape}.")
    return x.ndim - 2


def _pair(x: Tensor, attribute: Integers, fill: int) -> Pair:
    """Return a 1-D or 2-D attribute as (height, width), with `fill` for an entry that it lacks."""
    if len(attribute) not in (0, _spatial_rank(x)):
        raise AdamasError(f"the attribute {list(attribute[:8])} does not fit an input of shape {x.shape}.")
    height, width = [fill, fill, *attribute][-2:]
    return height, width


def _window(x: Tensor, size: Integers, strides: Integers, dilations: Integers, pads: Integers) -> Window:
    ends = _pair(x, pads[: _spatial_rank(x)], 0), _pair(x, pads[_spatial_rank(x) :], 0)
    return Window(_pair(x, size, 1), _pair(x, strides, 1), _pair(x, dilations, 1), *ends)


def _image_size(x: Tensor) -> Pair:
    return _pair(x, [int(length) for length in x.shape[2:]], 1)


def _auto_padded(x: Tensor, window: Window, auto_pad: AutoPad) -> Window:
    if auto_pad != "NOTSET" and window.is_padded:
        raise AdamasError(f"it has both pads and auto_pad={auto_pad}.")
    if auto_pad in ("NOTSET", "VALID"):
        return window
    same = window.padded_same((1, 1) if window.strides == (1, 1) else _image_size(x))
    return same if auto_pad == "SAME_UPPER" else replace(same, before=same.after, after=same.before)


def _pad_explicitly(images: Value, window: Window) -> tuple[Value, Window]:
    """Apply a window's padding to the images, and return them with the window that has none."""
    widths = [(0, 0), *zip(window.before, window.after, strict=True), (0, 0)]
    return ops.pad(images, widths), replace(window, before=(0, 0), after=(0, 0))


def _apply_channels_last(
    builder: NetworkBuilder, x: Dynamic, function: Callable[[Value], Value], bias: Tensor | None = None
) -> Dynamic:
    """Apply a function of channels-last images to `x`, and add any bias."""
    order = [0, *range(2, 2 + _spatial_rank(x)), 1]
    value = x.rows_first(order)
    y = function(value) if _spatial_rank(x) == 2 else function(value[:, None])[:, 0]
    if bias is not None:
        if bias.shape != y.shape[-1:]:
            raise AdamasError(f"its bias has the shape {bias.shape}, but it has {y.shape[-1]} filters.")
        y = y + builder.weight("bias", require_constant(bias, "bias"))
    return x.from_rows_first(y, order)


def _convolved(images: Value, kernel: Value, window: Window) -> Value:
    # The graph's convolution takes only padding that is narrower than its window.
    if any(max(window.before[i], window.after[i]) >= window.span(i) for i in (0, 1)):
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
    array = source.array.reshape(filters, depth, *window.size).transpose(2, 3, 1, 0)
    kernel = builder.weight("kernel", source, array)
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
    """Convert to a plain convolution with the mirrored kernel, after putting zeros between the pixels."""
    source = require_constant(weights, "kernel")
    channels, filters, *size = source.array.shape
    window = _window(x, size, strides, dilations, pads)
    image = _image_size(x)
    if channels != x.shape[1] or list(kernel_shape or size) != size:
        raise AdamasError(f"a kernel of shape {source.shape} does not fit the input {x.shape}.")
    array = source.array.reshape(group, channels // group, filters, *window.size)[..., ::-1, ::-1]
    array = array.transpose(3, 4, 1, 0, 2).reshape(*window.size, channels // group, group * filters)
    kernel = builder.weight("kernel", source, array)

    def transposed_conv(images: Value) -> Value:
        for i, (length, stride) in enumerate(zip(image, window.strides, strict=True)):
            reach = window.span(i) - 1
            extra = _pair(x, output_padding, 0)[i]
            crop_before, crop_after = window.before[i], window.after[i]
            if output_shape or auto_pad.startswith("SAME"):
                wanted = _pair(x, output_shape, 1)[i] if output_shape else length * stride
                total = stride * (length - 1) + extra + reach + 1 - wanted
                crop_before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
                crop_after = total - crop_before
            gaps = views.padded(images[(*[slice(None)] * (i + 2), None)], i + 2, 0, stride - 1)
            images = ops.reshape(gaps, (*images.shape[: i + 1], length * stride, *images.shape[i + 2 :]))
            before, after = reach - crop_before, reach - crop_after + extra - (stride - 1)
            images = views.padded(images, i + 1, max(before, 0), max(after, 0))
            images = views.sliced(images, i + 1, (max(-before, 0), min(after, 0) or None, 1))
        return windows.conv(images, kernel, Window(window.size, dilation=window.dilation))

    return _apply_channels_last(builder, x, transposed_conv, bias)


def _overhang(window: Window, image: Pair, axis: int) -> int:
    """Return how far the last window reaches past the padding when the number of windows is rounded up."""
    last_fitting_start = window.padded(image)[axis] - window.span(axis)
    stride = window.strides[axis]
    start = -(-last_fitting_start // stride) * stride
    return start - last_fitting_start if start < image[axis] + window.before[axis] else 0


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
        dilations: Literal[1] = 1,
        pads: Integers = (),
        strides: Integers = (),
    ) -> Dynamic:
        window = _auto_padded(x, _window(x, kernel_shape, strides, (), pads), auto_pad)
        rounds_up = ceil_mode and auto_pad == "NOTSET"
        down, across = (_overhang(window, _image_size(x), axis) if rounds_up else 0 for axis in (0, 1))

        def pool(images: Value) -> Value:
            images, inner = _pad_explicitly(images, window) if count_include_pad else (images, window)
            after = inner.after[0] + down, inner.after[1] + across
            return windows.pool(op, images, replace(inner, after=after))

        return _apply_channels_last(builder, x, pool)


_register_pool("MaxPool", "max_pool", ANY_DTYPE)
_register_pool("AveragePool", "average_pool", FLOATS)
