"""Expanding convolutions and pools over volumes into those over images."""

import math
from collections.abc import Callable
from dataclasses import replace

from adamas.graph import ops, views
from adamas.graph.primitives import reshape
from adamas.graph.spatial import windows
from adamas.graph.spatial.windows import Window
from adamas.graph.value import Value


def _along(window: Window, *axes: int | None) -> Window:
    """Return the window along two of its axes. None stands for an axis that it does not slide along."""
    fields = window.size, window.strides, window.dilation, window.before, window.after
    defaults = 1, 1, 1, 0, 0
    size, strides, dilation, before, after = (
        tuple(default if axis is None else lengths[axis] for axis in axes)
        for lengths, default in zip(fields, defaults, strict=True)
    )
    return Window(size, strides, dilation, before, after)


def pool(value: Value) -> Value:
    """Pool along the width, and then along the depth and the height with each line as one pixel.

    In this order, the first maximum of a window is still the one that gets the gradient.
    """
    op, (x,), window = value.op, value.inputs, value.attrs["window"]
    rows, depth, height, width, channels = x.shape
    lines = reshape(x, (rows, depth * height, width, channels))
    lines = windows.pool(op, lines, _along(window, None, 2))
    y = windows.pool(
        op, reshape(lines, (rows, depth, height, lines.shape[2] * channels)), _along(window, 0, 1)
    )
    return reshape(y, value.shape)


def conv(value: Value, expand: Callable[[Value], Value]) -> Value:
    """Return a 3-D convolution as one 2-D convolution over a tall image, which `expand` gives in primitives.

    The planes under a window become channels, so the product keeps its whole depth and Winograd's tiles
    apply. The resulting planes are stacked one above another, with their padding as blank lines between
    them. The few output lines whose windows span two planes are dropped.
    """
    (x, kernel), window = value.inputs, value.attrs["window"]
    rows, _, height, width, channels = x.shape
    planes, new_height, new_width = value.shape[1:4]
    top, bottom, stride = window.before[1], window.after[1], window.strides[1]
    # Neighbours share their blank lines, and each plane starts where a window does.
    lines = max(math.ceil((height + max(top, bottom)) / stride), new_height)
    x = views.padded(x, 2, 0, lines * stride - height)
    x = views.padded(x, 1, window.before[0], window.after[0])

    groups = channels // kernel.shape[3]
    by_group = reshape(x, (*x.shape[:4], groups, kernel.shape[3]))
    starts = range(0, window.span(0), window.dilation[0])
    reach = (planes - 1) * window.strides[0] + 1
    taps = [views.sliced(by_group, 1, (start, start + reach, window.strides[0])) for start in starts]
    tall = reshape(views.concatenate(taps, -1), (rows, planes * lines * stride, width, len(taps) * channels))

    flat = _along(window, 1, 2)
    flat = replace(flat, after=(max(window.span(1) - stride - top, 0), window.after[2]))
    weights = ops.reshape(views.transpose(kernel, (1, 2, 0, 3, 4)), (*flat.size, -1, kernel.shape[4]))
    y = views.sliced(expand(windows.conv(tall, weights, flat)), 1, (0, planes * lines, 1))
    y = reshape(y, (rows, planes, lines, new_width, kernel.shape[4]))
    return views.sliced(y, 2, (0, new_height, 1))
