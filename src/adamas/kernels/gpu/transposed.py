"""A strided transposed convolution as an ordinary one, whose product skips the taps that miss a pixel.

The pixels of the result fall into *phases*, by their place within a stride. Each phase uses its own share of
the taps, so the phases become channels of a convolution with a smaller window, and are then interleaved.
"""

from collections.abc import Callable

from adamas.graph import views
from adamas.graph.primitives import reshape
from adamas.graph.spatial import windows
from adamas.graph.spatial.windows import Window
from adamas.graph.value import Value
from adamas.kernels.index import ceil_div


def has_phases(value: Value) -> bool:
    """Return whether `by_phases` applies. A convolution's own gradient keeps the order of its sums."""
    if value.op != "conv_input_grad" or not value.attrs.get("is_transposed"):
        return False
    window: Window = value.attrs["window"]
    return max(window.strides) > 1 and max(window.dilation) == 1


def by_phases(value: Value, lower: Callable[[Value], Value]) -> Value:
    """Return a `conv_input_grad` in terms of a convolution, which `lower` turns into the device's ops."""
    (x, kernel), window = value.inputs, value.attrs["window"]
    (down, across), (filters, channels) = window.strides, kernel.shape[2:]
    taps = tuple(map(ceil_div, window.size, window.strides))
    for axis in (0, 1):
        kernel = views.padded(kernel, axis, 0, -window.size[axis] % window.strides[axis])
    kernel = reshape(kernel, (taps[0], down, taps[1], across, filters, channels))
    kernel = views.transpose(views.flip(views.flip(kernel, 0), 2), (0, 2, 5, 1, 3, 4))
    kernel = reshape(kernel, (*taps, channels, down * across * filters))

    reach = tuple(count - 1 for count in taps)
    phases = lower(windows.conv(x, kernel, Window(taps, before=reach, after=reach)))
    rows, height, width, _ = phases.shape
    y = views.transpose(reshape(phases, (rows, height, width, down, across * filters)), (0, 1, 3, 2, 4))
    y = reshape(y, (rows, height * down, width * across, filters))
    for axis, start in enumerate(window.before, 1):
        stop = start + value.shape[axis]
        y = views.sliced(views.padded(y, axis, 0, max(stop - y.shape[axis], 0)), axis, (start, stop, 1))
    return y
