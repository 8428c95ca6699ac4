"""Convolution by 3x3 to 5x5 filters, and both its gradients, with Winograd's fewer multiplications.

An image is cut into tiles of 6x6 inputs, which give 4x4 outputs of a 3x3 filter for a quarter of the
multiplications, or 2x2 of a 5x5 one for 0.36 of them. Transformed, a tile is 36 *points*, and
each point is an independent matrix product over channels. Transformed tiles lie in scratch memory as
(point, tile, channel), a group of tiles at a time so that they stay in cache from transform to product
to transform. Vectors always lie along channels.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from adamas.graph.spatial.windows import Window
from adamas.graph.value import Shape
from adamas.kernels.cpu.chip import LINE, part
from adamas.kernels.cpu.convolution import winograd_transforms as transforms
from adamas.kernels.cpu.convolution.images import clear, finish_images, finish_lines
from adamas.kernels.cpu.convolution.winograd_correction import TileCorrector
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.cpu.tiles import Packed, multiply, panel_width, tile_rows
from adamas.kernels.frame import flat
from adamas.kernels.index import Count, Index, ceil_div, round_up
from adamas.kernels.language import Expr, View

SIDE, POINTS = 6, 36


def suits(window: Window, output: Shape, channels: int) -> bool:
    """Return whether the products saved outweigh the transforms, which cost about 16 products a point."""
    if window.size not in ((3, 3), (4, 4), (5, 5)) or (window.strides, window.dilation) != ((1, 1), (1, 1)):
        return False
    _, height, width, filters = output
    points = POINTS * ceil_div(height, _tile(window)) * ceil_div(width, _tile(window))
    return (
        points * (channels * filters + 16 * (max(channels, 8) + max(filters, 8)))
        < window.taps * height * width * channels * filters
    )


def _tile(window: Window) -> int:
    return SIDE + 1 - window.size[0]


@dataclass(frozen=True)
class _Tiling:
    """The tiles of a block of output images, numbered on from one image to the next."""

    f: CpuFrame
    side: int
    down: int
    across: int

    @staticmethod
    def of(f: CpuFrame, output: Shape) -> "_Tiling":
        side = _tile(f.anchor.attrs["window"])
        return _Tiling(f, side, ceil_div(output[1], side), ceil_div(output[2], side))

    @property
    def count(self) -> Index:
        return self.f.rows * (self.down * self.across)

    def group_size(self, channels: int, filters: int, least: int) -> int:
        """Return how many tiles fit in the cache beside the transformed kernel, but at least `least`."""
        spare = self.f.chip.l2_bytes * 3 // 4 - 4 * POINTS * channels * filters
        most = max(spare // (4 * POINTS * (channels + filters)), least)
        return ceil_div(self.count.high, ceil_div(self.count.high, most))

    def tiles(self, first: Index, count: Index) -> Iterator[tuple[Index, Index, Index, Index]]:
        """Yield each tile's position in its group, its image, and the row and column of its corner."""
        for tile in self.f.range(count):
            rest, column = divmod(first + tile, self.across)
            image, row = divmod(rest, self.down)
            yield tile, image, row * self.side, column * self.side


def _points(f: CpuFrame, tiles: int, channels: int) -> View:
    return f.scratch(POINTS, tiles, round_up(channels, f.chip.lanes), skew=LINE)


def _transform(
    f: CpuFrame,
    transform: transforms.Transform,
    size: int,
    between: View,
    read: Callable[[int, Index], Expr],
    write: Callable[[Index, int, Expr], None],
) -> None:
    """Transform a square of vectors down its columns, then along its rows."""
    for column in f.range(size):
        results = transform([read(row, column) for row in range(size)])
        for row, result in enumerate(results):
            f.store(between[row, column, 0], result)
    lanes = results[0].lanes
    for transformed_row in f.range(len(results)):
        along = transform([f.load(between[transformed_row, i, 0], lanes) for i in range(size)])
        for i, result in enumerate(along):
            write(transformed_row, i, result)


def _between(f: CpuFrame) -> View:
    return f.scratch(SIDE, SIDE, f.chip.lanes)


def _transform_tiles(
    tiling: _Tiling, first: Index, count: Index, operand: int, before: Shape, points: View, *, is_output: bool
) -> None:
    """Transform an operand's images, which are taken as zero beyond their edges, to points."""
    f = tiling.f
    images, (_, height, width, channels) = f.input(operand), f.anchor.inputs[operand].shape
    transform, size = (transforms.from_outputs, tiling.side) if is_output else (transforms.from_inputs, SIDE)
    between = _between(f)
    for tile, image, top, left in tiling.tiles(first, count):
        for at, lanes in f.vectors(channels):

            def pixel(row: int, column: Index) -> Expr:
                y, x = top + row - before[0], left + column - before[1]
                value = f.variable(f.literal(0, lanes=lanes))
                with f.inside((x, width), (y, height)):
                    value.set(f.load(images[image, y, x, at], lanes))
                return value.get()

            _transform(
                f,
                transform,
                size,
                between,
                pixel,
                lambda i, j, value: f.store(points[i * SIDE + j, tile, at], value),
            )


def _multiply_points(f: CpuFrame, count: Index, depth: int, columns: int, source: View, result: View) -> None:
    kernel = Packed.of(f.input(1))
    for point in f.range(POINTS):
        multiply(
            f,
            count,
            round_up(columns, f.chip.lanes),
            [depth],
            left=lambda tile, step: source[point, tile, step],
            right=lambda column, step: kernel.at(point, step, column),
            result=lambda tile, column: result[point, tile, column],
        )


def _groups(tiling: _Tiling, depth: int, columns: int) -> tuple[int, View, View]:
    """Return the size of a group, and scratch memory for its points before and after `_multiply_points`."""
    f = tiling.f
    size = tiling.group_size(depth, columns, least=12)
    padded_size = round_up(size, tile_rows(f.chip, panel_width(f.chip, columns), size))
    return size, _points(f, padded_size, depth), _points(f, padded_size, columns)


def forward(f: CpuFrame) -> None:
    _, height, width, filters = f.anchor.shape
    channels = f.anchor.inputs[0].shape[3]
    tiling, between = _Tiling.of(f, f.anchor.shape), _between(f)
    size, inputs, outputs = _groups(tiling, channels, filters)
    is_corrected = len(f.anchor.inputs) > 2  # The third input is the kernel before its transform.
    for first, count in f.blocks(tiling.count, size):
        _transform_tiles(tiling, first, count, 0, f.anchor.attrs["window"].before, inputs, is_output=False)
        _multiply_points(f, count, channels, filters, inputs, outputs)
        for tile, image, top, left in tiling.tiles(first, count):
            corrector = TileCorrector(f, tiling.side, image, top, left) if is_corrected else None
            for at, lanes in f.vectors(filters):

                def finish(row: Index, column: Count, value: Expr) -> None:
                    with f.inside((top + row, height), (left + column, width)):
                        y, x = (top + row).known(0, height - 1), (left + column).known(0, width - 1)
                        f.fused.finish(flat(f.anchor.shape, image, y, x, at), lanes, value)

                def point(row: int, column: Index) -> Expr:
                    return f.load(outputs[column + row * SIDE, tile, at], lanes)

                transform = partial(_transform, f, transforms.to_outputs(tiling.side), SIDE, between)
                if corrector:
                    corrector.run(at, lanes, transform, point, finish)
                else:
                    transform(point, finish)


def input_grad(f: CpuFrame) -> None:
    """Emit the forward pass transposed. Tiles' inputs overlap, so they are added up in scratch memory."""
    upstream = f.anchor.inputs[0].shape
    filters, channels = upstream[3], f.anchor.shape[3]
    tiling, between = _Tiling.of(f, upstream), _between(f)
    height, width = (tiling.side * (count - 1) + SIDE for count in (tiling.down, tiling.across))
    columns = round_up(channels, f.chip.lanes)
    size, outputs, inputs = _groups(tiling, filters, channels)

    def add_tiles(sums: View, start: Index, total: Index) -> None:
        """Add `total` tiles from `start` on to `sums`, where the first of them lies at the corner."""
        for first, count in f.blocks(total, size):
            _transform_tiles(tiling, start + first, count, 0, (0, 0), outputs, is_output=True)
            _multiply_points(f, count, filters, channels, outputs, inputs)
            for tile, image, top, left in tiling.tiles(first, count):
                for at, lanes in f.vectors(columns):
                    _transform(
                        f,
                        transforms.to_inputs,
                        SIDE,
                        between,
                        lambda i, j: f.load(inputs[j + i * SIDE, tile, at], lanes),
                        lambda i, j, value: f.add_to(sums[image, top + i, left + j, at], value),
                    )

    if 4 * height * width * columns > f.chip.l2_bytes:
        _in_bands(tiling, min(max(size // tiling.across, 1), tiling.down), width, add_tiles)
        return
    sums = f.scratch(f.rows.high, height, width, columns)
    clear(f, sums, f.rows)
    add_tiles(sums, Index(0), tiling.count)
    finish_images(f, sums, 0, f.rows, f.anchor.attrs["window"].before)


def _in_bands(
    tiling: _Tiling, band: int, width: int, add_tiles: Callable[[View, Index, Index], None]
) -> None:
    """Finish the gradient of an image that overflows the cache by `band` rows of tiles at a time.

    The lines that the next band also adds to are carried over, so every sum keeps its order.
    """
    f, side = tiling.f, tiling.side
    before, overlap = f.anchor.attrs["window"].before, SIDE - side
    sums = f.scratch(1, band * side + overlap, width, round_up(f.anchor.shape[3], f.chip.lanes))
    for image in f.range(f.rows):
        clear(f, sums, 1)
        for top, count in f.blocks(tiling.down, band):
            add_tiles(sums, (image * tiling.down + top) * tiling.across, count * tiling.across)
            finish_lines(f, sums, image, top * side - before[0], count * side, before[1])
            for at, lanes in f.vectors(overlap * sums.strides[1]):
                f.store(sums[0, 0, 0, at], f.load(sums[0, count * side, 0, at], lanes))
            for at, lanes in f.vectors(band * side * sums.strides[1]):
                f.store(sums[0, overlap, 0, at], f.literal(0, lanes=lanes))
        finish_lines(f, sums, image, Index(tiling.down * side - before[0]), overlap, before[1])


def kernel_grad(f: CpuFrame) -> None:
    """Emit the gradient of the transformed kernel: for each point, (channels, tiles) @ (tiles, filters)."""
    _, _, channels, filters = f.anchor.shape
    tiling, sums = _Tiling.of(f, f.anchor.inputs[1].shape), f.output((POINTS, channels, filters))
    # Tiles are the depth here, and each group adds to every sum, so groups are larger.
    size = tiling.group_size(channels, filters, least=36)
    inputs, outputs = _points(f, size, channels), _points(f, size, filters)
    for first, count in f.blocks(tiling.count, size):
        _transform_tiles(tiling, first, count, 0, f.anchor.attrs["window"].before, inputs, is_output=False)
        _transform_tiles(tiling, first, count, 1, (0, 0), outputs, is_output=True)
        for point in f.range(POINTS):
            multiply(
                f,
                channels,
                filters,
                [count],
                left=lambda channel, tile: inputs[point, tile, channel],
                right=lambda column, tile: outputs[point, tile, column],
                result=lambda channel, column: sums[point, channel, column],
                accumulate=True,
                is_right_padded=True,
            )


def transform_kernel(f: CpuFrame) -> None:
    """Transform (taps, taps, channels, filters) to (6, 6, channels, filters), or a gradient the other way."""
    size, _, channels, filters = f.anchor.inputs[0].shape
    source, between, side = f.input(0), _between(f), f.anchor.shape[0]
    transform = transforms.from_taps if side == SIDE else transforms.to_taps(side)
    band = ceil_div(512, filters)
    (number,) = f.tasks(ceil_div(channels, band))
    for offset in f.range(part(channels, number * band, band)):
        channel = number * band + offset
        for at, lanes in f.vectors(filters):
            _transform(
                f,
                transform,
                size,
                between,
                lambda i, j: f.load(source[i, j, channel, at], lanes),
                lambda i, j, value: f.fused.finish(
                    flat(f.anchor.shape, i, Index(j), channel, at), lanes, value
                ),
            )
