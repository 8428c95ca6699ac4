"""Both gradients of a convolution whose result is max-pooled, from only the entries that are not zero.

A pool passes its gradient to one pixel of each window, and ReLU and dropout zero most of those. Each entry
that is left touches one patch of the input, whose rows are runs of memory. A patch is cut into the equal
pieces of `sparse`, and kernels are held as (piece, filter, element of the piece), with zeros past the end of
a run.

The anchors' first two inputs are the pooled gradient and the pool's choices.
"""

import math
from dataclasses import dataclass

from adamas.graph import ops, views
from adamas.graph.spatial.windows import Window
from adamas.graph.value import Shape, Value
from adamas.kernels.cpu import sparse
from adamas.kernels.cpu.chip import Chip
from adamas.kernels.cpu.convolution.images import clear, finish_images
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.cpu.sparse import WORD
from adamas.kernels.index import Count, Index, ceil_div, round_up
from adamas.kernels.language import Place, View

_MAX_POOL_TAPS = 16


@dataclass(frozen=True)
class Pieces:
    """How the patch under a kernel of this shape is cut up."""

    chip: Chip
    kernel: Shape

    @property
    def run(self) -> int:
        return self.kernel[1] * self.kernel[2]

    @property
    def width(self) -> int:
        return sparse.piece_width(self.chip, self.run)

    @property
    def height(self) -> int:
        most = sparse.most_vectors(self.chip) * self.chip.lanes // self.width
        return max(rows for rows in range(1, most + 1) if self.kernel[0] % rows == 0)

    @property
    def grid(self) -> tuple[int, int]:
        return self.kernel[0] // self.height, ceil_div(self.run, self.width)

    @property
    def shape(self) -> Shape:
        return math.prod(self.grid), self.kernel[3], self.height * self.width

    def cut(self, kernel: Value) -> Value:
        down, across = self.grid
        runs = ops.reshape(kernel, (self.kernel[0], self.run, -1))
        padded_runs = views.padded(runs, 1, 0, across * self.width - self.run)
        split = ops.reshape(padded_runs, (down, self.height, across, self.width, -1))
        return ops.reshape(views.transpose(split, (0, 2, 4, 1, 3)), self.shape)

    def joined(self, pieces: Value) -> Value:
        split = ops.reshape(pieces, (*self.grid, -1, self.height, self.width))
        padded_runs = ops.reshape(
            views.transpose(split, (0, 3, 1, 4, 2)), (self.kernel[0], -1, self.kernel[3])
        )
        return ops.reshape(views.sliced(padded_runs, 1, (0, self.run, 1)), self.kernel)

    def in_kernel(self, pieces: View, number: Index, filter_number: Index) -> list[Place]:
        return [pieces[number, filter_number, at] for at in range(0, self.shape[2], self.chip.lanes)]

    def in_image(self, images: View, window: Window, number: Index, corner: Index) -> list[Place]:
        down, across = divmod(number, self.grid[1])
        return [
            images[0, (down * self.height + row) * window.dilation[0], 0, across * self.width + corner + at]
            for row in range(self.height)
            for at in range(0, self.width, self.chip.lanes)
        ]


def suits(pieces: Pieces, window: Window, pool: Window, *, against_winograd: bool) -> bool:
    """Return whether these kernels beat the dense ones when half of the pooled gradient is zero."""
    count, filters, size = pieces.shape
    vectors = size // pieces.chip.lanes
    pixel_cost = count * (2 * vectors + 30 + (max(vectors, 8) + 2) * filters / 2 / math.prod(pool.strides))
    dense = math.prod(pieces.kernel) / pieces.chip.lanes * (0.45 if against_winograd else 1.1)
    return window.dilation[1] == 1 and pool.taps <= _MAX_POOL_TAPS and pixel_cost < dense


def _padded_image(f: CpuFrame, pieces: Pieces, image: Shape) -> View:
    """Return scratch memory for a padded image, with room for a last piece to overrun its row."""
    height, width = f.anchor.attrs["window"].padded(image[1:3])
    line = round_up(width * image[3] + pieces.grid[1] * pieces.width - pieces.run, f.chip.lanes)
    return View(f.scratch(height, line).buffer, (height * line, line, image[3], 1))


def _corner(f: CpuFrame, images: View, row: Count, column: Count) -> Index:
    """Return where the patch of an output pixel begins, counted from the corner of the pool's padding."""
    strides, before = f.anchor.attrs["window"].strides, f.anchor.attrs["pool"].before
    return images[0, (row - before[0]) * strides[0], (column - before[1]) * strides[1], 0].at


def input_grad(f: CpuFrame) -> None:
    """Emit the input's gradient. Each word has the bits of one output pixel's filters."""
    window, pool = f.anchor.attrs["window"], f.anchor.attrs["pool"]
    _, height, width, filters = f.anchor.inputs[0].shape
    gradients, choices, kernel = f.input(0), f.input(1), f.input(2)
    pieces = Pieces(f.chip, (*window.size, f.anchor.shape[3], filters))
    sums = _padded_image(f, pieces, f.anchor.shape)
    words = f.scratch(ceil_div(filters, WORD), height, pool.taps, width, dtype="uint64")
    for image in f.range(f.rows):
        clear(f, sums, 1)
        for row, column in f.grid(height, width):
            for at, lanes in f.vectors(filters, WORD):
                nonzero = sparse.word_of(
                    f, sparse.is_nonzero(f, f.load(gradients[image, row, column, at], lanes))
                )
                chosen = f.load(choices[image, row, column, at], lanes)
                for tap in range(pool.taps):
                    at_tap = sparse.word_of(f, f.apply("equal", chosen, tap))
                    f.store(words[at // WORD, row, tap, column], nonzero & at_tap)
        for number, word, row, i, j, column in f.grid(
            pieces.shape[0], ceil_div(filters, WORD), height, *pool.size, width
        ):
            corner = _corner(f, sums, row * pool.strides[0] + i, column * pool.strides[1] + j)
            sparse.add_products(
                f,
                f.load(words[word, row, i * pool.size[1] + j, column]),
                pieces.in_image(sums, window, number, corner),
                lambda bit: (
                    gradients[image, row, column, word * WORD + bit],
                    pieces.in_kernel(kernel, number, word * WORD + bit),
                ),
            )
        finish_images(f, sums, image, 1, window.before)


def kernel_grad(f: CpuFrame) -> None:
    """Emit the kernel's gradient. Each word has the bits of one filter's pooled pixels."""
    window, pool, shape = f.anchor.attrs["window"], f.anchor.attrs["pool"], f.anchor.inputs[2].shape
    _, height, width, filters = f.anchor.inputs[0].shape
    gradients, choices = (f.input(number, (0, height * width, filters)) for number in (0, 1))
    pieces, sums = Pieces(f.chip, (*window.size, shape[3], filters)), f.output()
    is_copied = window.is_padded or pieces.run % pieces.width
    images = _padded_image(f, pieces, shape) if is_copied else f.input(2)
    band = ceil_div(height * width, ceil_div(height * width, WORD))
    words, corners = f.scratch(filters, dtype="uint64"), f.scratch(band, filters, dtype="uint32")
    down, across = (window.strides[axis] * images.strides[1 + axis] for axis in (0, 1))

    def note_entries(image: Index, first: Index, count: Index) -> None:
        for at, lanes in f.vectors(filters):
            word_bits = f.variable(f.literal(0, "uint64", lanes))
            for bit in f.range(count):
                row, column = divmod(first + bit, width)
                tap = f.convert(f.load(choices[image, first + bit, at], lanes), "uint32")
                corner = f.number(
                    _corner(f, images, row * pool.strides[0], column * pool.strides[1]), "uint32"
                )
                corner += tap * across + tap / pool.size[1] * (down - pool.size[1] * across)
                f.store(corners[bit, at], corner)
                nonzero = sparse.is_nonzero(f, f.load(gradients[image, first + bit, at], lanes))
                word_bits.set(
                    word_bits.get() | f.select(nonzero, f.literal(1, "uint64") << f.number(bit, "uint64"), 0)
                )
            f.store(words[at], word_bits.get())

    if is_copied:
        clear(f, images, 1)
    for image in f.range(f.rows):
        for row in f.range(shape[1] if is_copied else 0):
            for at, lanes in f.vectors(shape[2] * shape[3]):
                place = images[0, row + window.before[0], window.before[1], at]
                f.store(place, f.load(f.input(2)[image, row, 0, at], lanes))
        start = 0 if is_copied else image * images.strides[0]
        for first, count in f.blocks(height * width, band):
            note_entries(image, first, count)
            for number, filter_number in f.grid(pieces.shape[0], filters):
                sparse.add_products(
                    f,
                    f.load(words[filter_number]),
                    pieces.in_kernel(sums, number, filter_number),
                    lambda bit: (
                        gradients[image, first + bit, filter_number],
                        pieces.in_image(
                            images, window, number, start + f.index(f.load(corners[bit, filter_number]))
                        ),
                    ),
                )
