"""Matmuls, convolutions and their gradients, each as the two operands and the depth of a tiled product."""

from collections.abc import Callable

from adamas.graph.spatial.windows import Window
from adamas.graph.value import Shape
from adamas.kernels import stacks
from adamas.kernels.gpu.frame import GpuFrame
from adamas.kernels.gpu.tiles import Bounds, Operand
from adamas.kernels.index import Index
from adamas.kernels.language import Place

Product = tuple[Operand, Operand, Index]


def _matrix(f: GpuFrame, number: int, *, along_depth: bool) -> Operand:
    """Return an input as an operand whose depth is its last axis, or else its other axes."""
    value = f.anchor.inputs[number]
    width = value.shape[-1]
    view = f.input(number, (0, width))
    if along_depth:
        return Operand(lambda outer, step: (view[outer, step], []), _height(f, number), True, width)
    return Operand(lambda outer, step: (view[step, outer], []), Index(width), False, width)


def _height(f: GpuFrame, number: int) -> Index:
    value = f.anchor.inputs[number]
    return f.count(value, value.size // value.shape[-1])


def _pixel(f: GpuFrame, number: Index, images: Shape) -> list[Index]:
    return number.digits((f.rows.high, images[1], images[2]))


def _patch(f: GpuFrame, outputs: Shape, pixel: Index, weight: Index) -> tuple[Place, Bounds]:
    """Return the input element, and its bounds, that an output pixel multiplies by a (tap, channel)."""
    window: Window = f.anchor.attrs["window"]
    _, height, width, channels = f.anchor.inputs[0].shape
    image, row, column = _pixel(f, pixel, outputs)
    i, j, channel = weight.digits((*window.size, channels))
    y = row * window.strides[0] + i * window.dilation[0] - window.before[0]
    x = column * window.strides[1] + j * window.dilation[1] - window.before[1]
    return f.input(0)[image, y, x, channel], [(y, height), (x, width)]


def matmul(f: GpuFrame) -> Product:
    right = _matrix(f, 1, along_depth=f.anchor.attrs["transposed"])
    return _matrix(f, 0, along_depth=True), right, Index(f.anchor.inputs[0].shape[-1])


def outer_sum(f: GpuFrame) -> Product:
    return _matrix(f, 0, along_depth=False), _matrix(f, 1, along_depth=False), _height(f, 0)


def batched_matmul(f: GpuFrame) -> Product:
    rows, depth, columns = stacks.lengths(f.anchor)

    def operand(number: int, extent: int) -> Operand:
        view = stacks.operand(f, number)
        by_outer, by_step = view.strides[:-3:-1] if number else view.strides[-2:]
        return Operand(
            lambda outer, step: (Place(view.buffer, outer * by_outer + step * by_step), []),
            Index(extent),
            along_depth=by_step == 1,
            run=depth if by_step == 1 else extent,
            offset=lambda matrix: view[*stacks.coordinates(f, matrix), 0, 0].at,
        )

    return operand(0, rows), operand(1, columns), Index(depth)


def conv(f: GpuFrame) -> Product:
    outputs, channels = f.anchor.attrs["result"], f.anchor.inputs[0].shape[3]
    pixels = f.rows * (outputs[1] * outputs[2])
    left = Operand(lambda pixel, weight: _patch(f, outputs, pixel, weight), pixels, True, channels)
    return left, _matrix(f, 1, along_depth=False), _height(f, 1)


def conv_kernel_grad(f: GpuFrame) -> Product:
    outputs, channels = f.anchor.inputs[1].shape, f.anchor.inputs[0].shape[3]
    weights = Index(f.anchor.attrs["window"].taps * channels)
    left = Operand(lambda weight, pixel: _patch(f, outputs, pixel, weight), weights, False, channels)
    return left, _matrix(f, 1, along_depth=False), _height(f, 1)


def conv_input_grad(f: GpuFrame) -> Product:
    """Sum over (tap, filter) for each input pixel. With strides, the taps that skip the pixel count as 0."""
    window: Window = f.anchor.attrs["window"]
    images, (_, height, width, filters) = f.anchor.attrs["result"], f.anchor.inputs[0].shape

    def upstream(pixel: Index, step: Index) -> tuple[Place, Bounds]:
        image, row, column = _pixel(f, pixel, images)
        i, j, filter_number = step.digits((*window.size, filters))
        y = row + window.before[0] - i * window.dilation[0]
        x = column + window.before[1] - j * window.dilation[1]
        down, across = window.strides
        bounds: Bounds = [(y, height * down), (x, width * across), (y % down, 1), (x % across, 1)]
        return f.input(0)[image, y // down, x // across, filter_number], bounds

    def kernel(channel: Index, step: Index) -> tuple[Place, Bounds]:
        return f.input(1, (0, images[3], filters))[step // filters, channel, step % filters], []

    left = Operand(upstream, f.rows * (images[1] * images[2]), True, filters)
    return left, Operand(kernel, Index(images[3]), True, filters), Index(window.taps * filters)


PRODUCTS: dict[str, Callable[[GpuFrame], Product]] = {
    describe.__name__: describe
    for describe in (matmul, outer_sum, batched_matmul, conv, conv_kernel_grad, conv_input_grad)
}
