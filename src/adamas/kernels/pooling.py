"""Pooling and its gradients, on any device. Each pixel of a result is computed on its own."""

import math
from collections.abc import Iterator

from adamas.graph.spatial.windows import Window
from adamas.graph.value import Shape
from adamas.kernels.frame import BaseFrame, flat
from adamas.kernels.functions import maximum
from adamas.kernels.index import Index, ceil_div, minimum
from adamas.kernels.language import Expr

_UNROLLED_TAPS = 9


def _taps(
    f: BaseFrame, image: Index, row: Index, column: Index, at: Index, lanes: int
) -> Iterator[tuple[Index, Expr]]:
    """Yield the number and the input of each tap of this window that is not padding."""
    window: Window = f.anchor.attrs["window"]
    _, height, width, _ = f.anchor.inputs[0].shape
    for i, j in f.grid(*window.size, unroll=window.taps <= _UNROLLED_TAPS):
        y, x = (
            row * window.strides[0] + i - window.before[0],
            column * window.strides[1] + j - window.before[1],
        )
        with f.inside((y, height), (x, width)):
            yield i * window.size[1] + j, f.load(f.input(0)[image, y, x, at], lanes)


def _covered(window: Window, images: Shape, axis: int, position: Index) -> tuple[Index, Index]:
    """Return the first tap along an axis that is not padding, and the number of such taps."""
    start = position * window.strides[axis] - window.before[axis]
    first = minimum(start, 0) * -1
    return first, minimum(images[axis + 1] - start, window.size[axis]) - first


def _pixel_weight(f: BaseFrame, images: Shape, row: Index, column: Index) -> Expr:
    """Return one over the number of pixels in this window."""
    window = f.anchor.attrs["window"]
    height, width = (_covered(window, images, axis, at)[1] for axis, at in enumerate((row, column)))
    return 1 / (f.number(height, "float32") * f.number(width, "float32"))


def max_pool(f: BaseFrame) -> None:
    for image, row, column, at, lanes in f.pixels():
        best = f.variable(f.literal(-math.inf, lanes=lanes))
        for _, value in _taps(f, image, row, column, at, lanes):
            best.set(maximum(value, best.get()))
        f.fused.finish(flat(f.anchor.shape, image, row, column, at), lanes, best.get())


def max_pool_choice(f: BaseFrame) -> None:
    window, images = f.anchor.attrs["window"], f.anchor.inputs[0].shape
    for image, row, column, at, lanes in f.pixels():
        first = _covered(window, images, 0, row)[0] * window.size[1] + _covered(window, images, 1, column)[0]
        best = f.variable(f.literal(-math.inf, lanes=lanes))
        choice = f.variable(f.widen(f.number(first, "int32"), lanes))
        for tap, value in _taps(f, image, row, column, at, lanes):
            better = value > best.get()
            choice.set(f.select(better, f.number(tap, "int32"), choice.get()))
            best.set(f.select(better, value, best.get()))
        f.fused.finish(flat(f.anchor.shape, image, row, column, at), lanes, choice.get())


def max_pool_take(f: BaseFrame) -> None:
    """Take from each window the tap that a `max_pool_choice` names, as the transpose of `max_pool_grad`."""
    for image, row, column, at, lanes in f.pixels():
        choice = f.convert(f.load(f.input(1)[image, row, column, at], lanes), "int32")
        taken = f.variable(f.literal(0, lanes=lanes))
        for tap, value in _taps(f, image, row, column, at, lanes):
            taken.set(f.select(f.apply("equal", choice, f.number(tap, "int32")), value, taken.get()))
        f.fused.finish(flat(f.anchor.shape, image, row, column, at), lanes, taken.get())


def average_pool(f: BaseFrame) -> None:
    for image, row, column, at, lanes in f.pixels():
        total = f.variable(f.literal(0, lanes=lanes))
        for _, value in _taps(f, image, row, column, at, lanes):
            total.set(total.get() + value)
        mean = total.get() * _pixel_weight(f, f.anchor.inputs[0].shape, row, column)
        f.fused.finish(flat(f.anchor.shape, image, row, column, at), lanes, mean)


def pool_grad(f: BaseFrame) -> None:
    """For each input pixel, add up the gradients from the windows that cover it."""
    window: Window = f.anchor.attrs["window"]
    _, height, width, _ = f.anchor.inputs[0].shape
    reach = [ceil_div(size, stride) for size, stride in zip(window.size, window.strides, strict=True)]
    for image, row, column, at, lanes in f.pixels():
        total = f.variable(f.literal(0, lanes=lanes))
        last_row, last_i = divmod(row + window.before[0], window.strides[0])
        last_column, last_j = divmod(column + window.before[1], window.strides[1])
        for up, back in f.grid(*reach, unroll=math.prod(reach) <= _UNROLLED_TAPS):
            y, i = last_row - up, last_i + up * window.strides[0]
            x, j = last_column - back, last_j + back * window.strides[1]
            with f.inside((y, height), (i, window.size[0]), (x, width), (j, window.size[1])):
                gradient = f.load(f.input(0)[image, y, x, at], lanes)
                if f.anchor.op == "max_pool_grad":
                    choice = f.convert(f.load(f.input(1)[image, y, x, at], lanes), "int32")
                    gradient = f.select(
                        f.apply("equal", choice, f.number(i * window.size[1] + j, "int32")), gradient, 0
                    )
                else:
                    gradient = gradient * _pixel_weight(f, f.anchor.shape, y, x)
                total.set(gradient if reach == [1, 1] else total.get() + gradient)
        f.fused.finish(flat(f.anchor.shape, image, row, column, at), lanes, total.get())


GENERATORS = {
    "max_pool": max_pool,
    "max_pool_choice": max_pool_choice,
    "max_pool_grad": pool_grad,
    "max_pool_take": max_pool_take,
    "average_pool": average_pool,
    "average_pool_grad": pool_grad,
}
