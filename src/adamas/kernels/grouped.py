"""Convolutions of many small groups, as depthwise ones are, and their gradients, on any device.

Vectors lie along the channels of the result. There is too little depth in a group for a tiled product.
"""

import math
from collections.abc import Callable, Iterator

from adamas.graph.spatial.windows import Window
from adamas.kernels.frame import BaseFrame
from adamas.kernels.index import Index
from adamas.kernels.language import Expr, Place

_UNROLLED = 9
_WHOLE_VECTOR = 4


def _vectors(f: BaseFrame, per_group: int) -> Iterator[tuple[Index, int, list[Index]]]:
    """Yield each vector's start, lanes and coordinates. Where they can be, its lanes are all in one group."""
    run = per_group if per_group >= _WHOLE_VECTOR else f.anchor.shape[-1]
    for at, lanes in f.elements(f.anchor, math.gcd(run, f.fused.longest_run())):
        yield at, lanes, at.digits((f.rows.high, *f.anchor.shape[1:]))


def _load_by_group(
    f: BaseFrame,
    place: Callable[[Index], Place],
    first: Index,
    lanes: int,
    group_outputs: int,
    group_inputs: int,
) -> Expr:
    """Load, for each lane, the first input channel of its group.

    A group has `group_outputs` lanes, and reads `group_inputs` channels.
    """
    if group_outputs == group_inputs == 1:
        return f.load(place(first), lanes)
    if (first % group_outputs).high + lanes <= group_outputs or lanes == 1:
        return f.load(place(first // group_outputs * group_inputs))
    return f.vector([f.load(place((first + lane) // group_outputs * group_inputs)) for lane in range(lanes)])


def under(window: Window, axis: int, position: Index, tap: Index) -> Index:
    """Return the input coordinate that lies under a tap of the window at this output position."""
    return position * window.strides[axis] + tap * window.dilation[axis] - window.before[axis]


def conv(f: BaseFrame) -> None:
    """Emit the convolution, or its input's gradient, for which the kernel's last two axes are exchanged."""
    window: Window = f.anchor.attrs["window"]
    _, height, width, channels = f.anchor.inputs[0].shape
    depth = f.anchor.inputs[1].shape[2]
    group_outputs = f.anchor.shape[3] // (channels // depth)
    for at, lanes, (image, row, column, first) in _vectors(f, group_outputs):
        total = f.variable(f.literal(0, lanes=lanes))
        for i, j in f.grid(*window.size, unroll=window.taps <= _UNROLLED):
            if f.anchor.op == "grouped_conv":
                y, x = under(window, 0, row, i), under(window, 1, column, j)
                bounds = [(y, height), (x, width)]
            else:
                (down, across), zero = window.strides, Index(0)
                y, x = row - under(window, 0, zero, i), column - under(window, 1, zero, j)
                bounds = [(y, height * down), (x, width * across), (y % down, 1), (x % across, 1)]
                y, x = y // down, x // across
            with f.inside(*bounds):
                for step in f.range(depth):
                    pixel = _load_by_group(
                        f, lambda c: f.input(0)[image, y, x, c + step], first, lanes, group_outputs, depth
                    )
                    total.set(f.fma(pixel, f.load(f.input(1)[i, j, step, first], lanes), total.get()))
        f.fused.finish(at, lanes, total.get())


def kernel_grad(f: BaseFrame) -> None:
    """Emit each row's own gradient of the kernel. A later sum adds those up."""
    window: Window = f.anchor.attrs["window"]
    _, height, width, channels = f.anchor.inputs[0].shape
    _, rows, columns, filters = f.anchor.inputs[1].shape
    depth = f.anchor.shape[3]
    group_outputs = filters // (channels // depth)
    for at, lanes, (image, i, j, step, first) in _vectors(f, group_outputs):
        total = f.variable(f.literal(0, lanes=lanes))
        for row in f.range(rows):
            y = under(window, 0, row, i)
            with f.inside((y, height)):
                line = f.variable(f.literal(0, lanes=lanes))  # Lines do not wait for each other's sums.
                for column in f.range(columns):
                    x = under(window, 1, column, j)
                    with f.inside((x, width)):
                        pixel = _load_by_group(
                            f, lambda c: f.input(0)[image, y, x, c + step], first, lanes, group_outputs, depth
                        )
                        line.set(
                            f.fma(pixel, f.load(f.input(1)[image, row, column, first], lanes), line.get())
                        )
                total.set(total.get() + line.get())
        f.fused.finish(at, lanes, total.get())


GENERATORS = {"grouped_conv": conv, "grouped_input_grad": conv, "grouped_kernel_grad": kernel_grad}
