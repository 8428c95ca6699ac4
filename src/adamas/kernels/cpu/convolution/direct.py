"""Convolution of any geometry, and its two gradients, as implicit matrix products.

With channels last, the patch under a window is addressed as (where the window is) + (where in the
window), so a product reads it in place and no patch matrix is ever made. A *line* is one row of output
pixels; lines are numbered on across the images of a block, and handled a *band* at a time.

A small dense layer is the same product on images of one column, so it runs here too.
"""

from adamas.graph.spatial.windows import Window
from adamas.graph.value import Shape
from adamas.kernels.cpu.convolution.images import clear, finish_images, padded_copy
from adamas.kernels.cpu.elementwise import vector_width
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.cpu.tiles import MAX_TILE_ROWS, Packed, multiply, with_single_row_branch
from adamas.kernels.index import Count, Index, ceil_div, minimum, round_up
from adamas.kernels.language import Place, View

_BAND_PIXELS = 96
GRADIENT_BAND = 2 * _BAND_PIXELS
"""How many pixels' terms a kernel's gradient adds up in registers, before they join the chunk's sum."""
_WORTH_A_COPY = 24  # The fewest rows of a kernel's gradient for which the upstream gradient is packed.
_SHALLOW = 64  # Below this depth, finding each pixel's window would cost as much as its arithmetic.


def _under(
    window: Window,
    images: View,
    line: Index,
    column: Count,
    tap: tuple[Count, Count],
    channel: Count,
    height: int,
) -> Place:
    image, row = divmod(line, height)
    y = row * window.strides[0] + tap[0] * window.dilation[0]
    return images[image, y, column * window.strides[1] + tap[1] * window.dilation[1], channel]


def _padded_input(f: CpuFrame, window: Window, shape: Shape) -> View:
    return padded_copy(f, f.input(0), shape, window) if window.is_padded else f.input(0)


def forward(f: CpuFrame) -> None:
    """Emit (pixels, taps * channels) @ (taps * channels, filters)."""
    window: Window = f.anchor.attrs["window"]
    _, height, width, filters = f.anchor.shape
    channels = f.anchor.inputs[0].shape[3]
    images, kernel = _padded_input(f, window, f.anchor.inputs[0].shape), Packed.of(f.input(1))
    lines = f.rows * height
    is_shallow = window.taps * channels <= _SHALLOW and width >= 8
    band = 1 if is_shallow else min(ceil_div(_BAND_PIXELS, width), lines.high)
    columns = round_up(filters, f.chip.lanes)
    sums = f.scratch(band * width + MAX_TILE_ROWS, columns)
    # Undilated, a window's row is one run of memory, and so one loop.
    across, run = (1, window.size[1] * channels) if window.dilation[1] == 1 else (window.size[1], channels)

    for first, count in f.blocks(lines, band):
        pixels = count * width

        def patch(pixel: Index, y: Index, x: Index, step: Index) -> Place:
            line, column = divmod(minimum(pixel, pixels - 1).known(0, band * width - 1), width)
            return _under(window, images, first + line, column, (y, x), step, height)

        for rows in with_single_row_branch(f, pixels) if height * width == 1 else [pixels]:
            multiply(
                f,
                rows,
                columns,
                (window.size[0], across, run),
                left=patch,
                right=lambda column, y, x, step: kernel.at(0, (y * across + x) * run + step, column),
                result=lambda pixel, column: sums[pixel, column],
            )
        for pixel in f.range(pixels):
            for at, lanes in f.vectors(filters, vector_width(f)):
                f.fused.finish((first * width + pixel) * filters + at, lanes, f.load(sums[pixel, at], lanes))


def kernel_grad(f: CpuFrame) -> None:
    """Add (taps * channels, pixels) @ (pixels, filters) to the chunk's sum."""
    window: Window = f.anchor.attrs["window"]
    _, height, width, filters = f.anchor.inputs[1].shape
    channels = f.anchor.inputs[0].shape[3]
    images = _padded_input(f, window, f.anchor.inputs[0].shape)
    upstream, sums = f.input(1, (0, width, filters)), f.output((0, filters))

    band = min(ceil_div(GRADIENT_BAND, width), f.rows.high * height)
    # A copy has whole vectors, and spares the cache a stride at which a panel falls in few of its sets.
    is_copied = window.taps * channels >= _WORTH_A_COPY and bool(filters % f.chip.lanes or filters % 128 == 0)
    copy = Packed.of(f.scratch(*Packed.shape(f.chip, 1, band * width, filters))) if is_copied else None

    for first, count in f.blocks(f.rows * height, band):
        if copy:
            for pixel in f.range(count * width):
                for at, lanes in f.vectors(filters):
                    f.store(copy.at(0, pixel, at), f.load(upstream[first, pixel, at], lanes))

        def gradient(at: Index, line: Index, column: Index) -> Place:
            return copy.at(0, line * width + column, at) if copy else upstream[first + line, column, at]

        def patch(weight: Index, line: Index, column: Index) -> Place:
            tap, channel = divmod(weight, channels)
            return _under(window, images, first + line, column, divmod(tap, window.size[1]), channel, height)

        multiply(
            f,
            window.taps * channels,
            filters,
            (count, width),
            left=patch,
            right=gradient,
            result=lambda weight, at: sums[weight, at],
            accumulate=True,
            is_right_padded=is_copied,
        )


def input_grad(f: CpuFrame) -> None:
    """For each tap, add (pixels, filters) @ (filters, channels) to the pixels that the tap read."""
    window: Window = f.anchor.attrs["window"]
    _, height, width, filters = f.anchor.inputs[0].shape
    _, image_height, image_width, channels = f.anchor.shape
    upstream, kernel = f.input(0, (0, height * width, filters)), Packed.of(f.input(1))
    columns = round_up(channels, f.chip.lanes)
    padded = (1, *window.padded((image_height, image_width)), columns)
    sums = f.scratch(*padded)
    band = max(n for n in range(1, ceil_div(2 * _BAND_PIXELS, width) + 1) if height % n == 0)

    for image in f.range(f.rows):
        clear(f, sums, 1)
        for number, y, x in f.grid(height // band, *window.size):

            def pixel_read(pixel: Index, channel: Index) -> Place:
                line, column = divmod(pixel, width)
                return _under(window, sums, number * band + line, column, (y, x), channel, height)

            multiply(
                f,
                band * width,
                columns,
                [filters],
                left=lambda pixel, step: upstream[image, number * band * width + pixel, step],
                right=lambda column, step: kernel.at(y * window.size[1] + x, step, column),
                result=pixel_read,
                accumulate=True,
            )
        finish_images(f, sums, image, 1, window.before)
