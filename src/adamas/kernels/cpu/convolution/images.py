"""Moving a block of images into and out of padded scratch memory."""

from adamas.graph.spatial.windows import Window
from adamas.graph.value import Shape
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.frame import flat
from adamas.kernels.index import Count, Index
from adamas.kernels.language import Place, View


def clear(f: CpuFrame, images: View, count: Count) -> None:
    for image in f.range(count):
        for at, lanes in f.vectors(images.strides[0]):
            f.store(Place(images.buffer, image * images.strides[0] + at), f.literal(0, lanes=lanes))


def padded_copy(f: CpuFrame, images: View, shape: Shape, window: Window) -> View:
    _, height, width, channels = shape
    top, left = window.before
    padded = f.scratch(f.rows.high, *window.padded((height, width)), channels)
    clear(f, padded, f.rows)
    for image, row in f.grid(f.rows, height):
        for at, lanes in f.vectors(width * channels):
            f.store(padded[image, row + top, left, at], f.load(images[image, row, 0, at], lanes))
    return padded


def finish_images(f: CpuFrame, padded: View, first: Count, count: Count, before: Shape) -> None:
    """Run the epilogue on these images without their padding. They are the anchor's rows from `first` on."""
    _, height, width, channels = f.anchor.shape
    for image, row, column in f.grid(count, height, width):
        for at, lanes in f.vectors(channels):
            result = f.load(padded[image, row + before[0], column + before[1], at], lanes)
            f.fused.finish(flat(f.anchor.shape, image + first, row, column, at), lanes, result)


def finish_lines(f: CpuFrame, padded: View, image: Index, top: Index, count: Count, left: int) -> None:
    """Run the epilogue on `count` lines of an image from `top` on, leaving out those that are padding."""
    _, height, width, channels = f.anchor.shape
    for line in f.range(count):
        with f.inside((top + line, height)):
            row = (top + line).known(0, height - 1)
            for column in f.range(width):
                for at, lanes in f.vectors(channels):
                    result = f.load(padded[0, line, column + left, at], lanes)
                    f.fused.finish(flat(f.anchor.shape, image, row, column, at), lanes, result)
