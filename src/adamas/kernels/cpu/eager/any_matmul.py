"""The task that multiplies matrices of any size and strides.

A task computes one block of the result. For each *slice* of the depth, it packs its columns of the right
operand into *panels*, which stay in L2. Then it goes through the left operand in *strips* of rows, each of
which stays in L1 while it meets every panel. A strip is read in place if its rows are contiguous, and is
copied otherwise. The result's rows should be contiguous: the caller swaps and transposes the operands to make
them so. Every order in memory gives the same bits.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from adamas.compiler.memory import aligned
from adamas.kernels.cpu.chip import LINE, Chip, ChipBuilder
from adamas.kernels.cpu.native import BIG, Native, Word
from adamas.kernels.cpu.tiles import copy_block, multiply, panel_width, tile_rows, transpose_block
from adamas.kernels.index import Count, Index, minimum
from adamas.kernels.language import Builder, Expr, Place, View

_STRIPS_IN_A_COPY = 16
_ROWS_AHEAD = 2


class Matrix(NamedTuple):
    """A matrix in memory, with its strides in bytes."""

    address: Word
    rows: Word
    row_stride: Word
    columns: Word
    column_stride: Word


class ProductArguments(NamedTuple):
    """The task's arguments. A `Matrix` for the left operand, the right one and the result follows them."""

    block_height: Word
    block_width: Word
    blocks_across: Word
    slice: Word
    scratch: Word
    """The address of the calling thread's scratch."""
    helper_scratch: Word
    """The address of the helpers' scratch, one after another."""


@dataclass(frozen=True)
class Blocking:
    strip: int
    """The rows in a strip."""
    panel: int
    """The columns in a panel."""
    slice: int
    """The greatest depth of a slice."""
    width: int
    """The most columns in a task's block."""

    @staticmethod
    def of(chip: Chip) -> "Blocking":
        panel, depth = panel_width(chip, BIG), 256
        width = min(chip.l2_bytes // 2 // (4 * depth), 1024) // panel * panel
        return Blocking(tile_rows(chip, panel, BIG), panel, depth, width)

    @property
    def scratch_floats(self) -> tuple[int, int, int]:
        """The sizes of the parts of a worker's scratch: the panels, the copied strips, and one spare tile."""
        panels = self.width // self.panel * (self.slice * self.panel + LINE)
        return panels, _STRIPS_IN_A_COPY * self.strip * (self.slice + LINE), self.strip * self.panel

    @property
    def scratch_bytes(self) -> int:
        return aligned(4 * sum(self.scratch_floats))


class _TaskBuilder(Native, ChipBuilder):
    def __init__(self, chip: Chip) -> None:
        super().__init__()
        self.chip = chip


@dataclass(frozen=True)
class _Window:
    """The part of a matrix that starts at some element."""

    k: _TaskBuilder
    address: Expr
    row_stride: Expr
    column_stride: Expr

    def shifted(self, row: Count, column: Count) -> "_Window":
        offset = self.k.number(row) * self.row_stride + self.k.number(column) * self.column_stride
        return replace(self, address=self.address + offset)

    def at(self, row: Count, column: Count) -> Place:
        return self.k.memory(self.shifted(row, column).address, "float32")[0]

    def in_row(self, row: Count, column: Count) -> Place:
        """Return an element's place, where rows are known to be contiguous."""
        return self.k.memory(self.address + self.k.number(row) * self.row_stride, "float32")[column]

    def in_column(self, row: Count, column: Count) -> Place:
        """Return an element's place, where columns are known to be contiguous."""
        return self.k.memory(self.address + self.k.number(column) * self.column_stride, "float32")[row]

    def copy(self, rows: Index, columns: Index, target: Callable[[Index, Index], Place]) -> None:
        """Copy the top left `rows` by `columns` elements to the places `target(row, column)`."""
        k = self.k

        # The rows are too short for the processor's own prefetcher to see the next ones coming.
        def in_row(row: Index, column: Index) -> Place:
            k.do("prefetch", self.in_row(row + _ROWS_AHEAD, column))
            return self.in_row(row, column)

        with k.when(k.same(self.column_stride, 4)):
            copy_block(k, rows, columns, in_row, target)
        with k.when(k.differ(self.column_stride, 4) & k.same(self.row_stride, 4)):
            transpose_block(k, rows, columns, self.in_column, target)
        with k.when(k.differ(self.column_stride, 4) & k.differ(self.row_stride, 4)):
            for row, column in k.grid(rows, columns):
                k.store(target(row, column), k.load(self.at(row, column)))


def any_matmul(chip: Chip) -> Builder:
    return _Generator(chip).k


class _Generator:
    def __init__(self, chip: Chip) -> None:
        k = self.k = _TaskBuilder(chip)
        sizes = self.sizes = Blocking.of(chip)
        address, task, worker = (k.argument() for _ in range(3))
        given = k.load_record(ProductArguments, address)
        a, b, out = (k.load_record(Matrix, address + 8 * len(given), n) for n in range(3))
        left, right, result = (_Window(k, m.address, m.row_stride, m.column_stride) for m in (a, b, out))
        scratch = k.select(
            worker > 0, given.helper_scratch + (worker - 1) * sizes.scratch_bytes, given.scratch
        )
        self.packed, self.copied, self.spare = (
            k.memory(scratch + 4 * sum(sizes.scratch_floats[:n]), "float32") for n in range(3)
        )

        def span(number: Expr, size: Expr, total: Expr, most: int) -> tuple[Index, Index]:
            """Return the start and length of a block or a slice. The last may be short."""
            return k.index(number * size, 0, BIG), k.index(k.least(total - number * size, size), 1, most)

        block_row = task / given.blocks_across
        top, rows = span(block_row, given.block_height, out.rows, BIG)
        start, columns = span(
            task - block_row * given.blocks_across, given.block_width, out.columns, sizes.width
        )
        for number in k.each((a.columns + given.slice - 1) / given.slice):
            first, depth = span(number, given.slice, a.columns, sizes.slice)
            right.shifted(first, start).copy(depth, columns, self._packed_at)
            for row, count in k.blocks(rows, _STRIPS_IN_A_COPY * sizes.strip):
                strips = self._with_contiguous_rows(left.shifted(top + row, first), count, depth)
                self._multiply(strips, result.shifted(top + row, start), count, depth, columns, number > 0)
        k.returns(k.word(0))

    def _packed_at(self, step: Index, column: Index) -> Place:
        panel = self.sizes.panel
        return self.packed[
            column // panel * (self.sizes.slice * panel + LINE) + step * panel + column % panel
        ]

    def _with_contiguous_rows(self, left: _Window, rows: Index, depth: Index) -> _Window:
        k, stride = self.k, self.sizes.slice + LINE
        is_strided = k.differ(left.column_stride, 4)
        with k.when(is_strided):
            left.copy(rows, depth, lambda row, step: self.copied[row * stride + step])
        address = k.select(is_strided, k.address(self.copied[0]), left.address)
        return _Window(k, address, k.select(is_strided, 4 * stride, left.row_stride), k.word(4))

    def _multiply(
        self, left: _Window, result: _Window, rows: Index, depth: Index, columns: Index, accumulates: Expr
    ) -> None:
        k, strip = self.k, self.sizes.strip
        for top, height in k.blocks(rows, strip):
            for tile_height in (
                *range(2, strip, 2),
                strip,
            ):  # The last strip gets a tile that nearly fits it.
                with k.when(k.same(k.number(minimum((height + 1) // 2 * 2, strip)), tile_height)):
                    self._multiply_strip(
                        left.shifted(top, 0),
                        result.shifted(top, 0),
                        height,
                        tile_height,
                        depth,
                        columns,
                        accumulates,
                    )

    def _multiply_strip(
        self,
        left: _Window,
        result: _Window,
        rows: Index,
        tile_height: int,
        depth: Index,
        columns: Index,
        accumulates: Expr,
    ) -> None:
        k, panel = self.k, self.sizes.panel
        # Past the last row, a tile reads that row again.
        left_rows = [
            k.memory(left.shifted(minimum(n, rows - 1), 0).address, "float32") for n in range(tile_height)
        ]
        for start, width in k.blocks(columns, panel):
            tile = result.shifted(0, start)
            is_full = k.same(k.number(rows + width), tile_height + panel) & k.same(tile.column_stride, 4)
            target = self._tile_or_spare(tile, is_full)
            for row in range(tile_height):
                for column in (*range(0, panel, LINE), panel - 1):
                    k.do("prefetch", target.in_row(row, column))
                # Meanwhile the next strip comes in, a line of each row for each panel.
                k.do("prefetch", left.in_row(row + tile_height, minimum(start // panel * LINE, depth)))
            multiply(
                k,
                tile_height,
                panel,
                [depth],
                left=lambda row, step: left_rows[row.constant][step],
                right=lambda column, step: self._packed_at(step, start + column),
                result=target.in_row,
                accumulate=is_full & accumulates,
            )
            with k.when(k.negate(is_full)):
                self._finish_edge(tile, rows, width, accumulates)

    def _tile_or_spare(self, tile: _Window, is_full: Expr) -> _Window:
        """Return where to compute a tile: in the result if it is full and contiguous, or else in scratch."""
        k = self.k
        address = k.select(is_full, tile.address, k.address(self.spare[0]))
        return _Window(k, address, k.select(is_full, tile.row_stride, 4 * self.sizes.panel), k.word(4))

    def _finish_edge(self, tile: _Window, rows: Index, columns: Index, accumulates: Expr) -> None:
        """Move the part of the spare tile that lies inside the result into it."""
        k, spare = self.k, View(self.spare.buffer, (self.sizes.panel, 1))
        with k.when(accumulates):
            for row, column in k.grid(rows, columns):
                k.add_to(spare[row, column], k.load(tile.at(row, column)))
        with k.when(k.same(tile.column_stride, 4)):
            copy_block(k, rows, columns, lambda row, column: spare[row, column], tile.in_row)
        with k.when(k.differ(tile.column_stride, 4)):
            for row, column in k.grid(rows, columns):
                k.store(tile.at(row, column), k.load(spare[row, column]))
