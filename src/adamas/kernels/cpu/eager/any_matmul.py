"""A matrix product whose sizes and strides come at run time, as a team's task.

A task owns a block of the result. For each slice of the depth it packs its columns of the right operand,
which absorbs their order, to stay in L2. Then strips of the left one go by, each staying in L1 while it meets
every panel. A strip is read in place if its rows are contiguous, and is copied otherwise. The result's rows
should be contiguous: the caller swaps and transposes the operands to make them so. Every order gives the same
bits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from adamas.kernels.cpu.chip import LINE, Chip, part
from adamas.kernels.cpu.native import BIG, Task
from adamas.kernels.cpu.tiles import copy_block, multiply, panel_width, tile_rows, transpose_block
from adamas.kernels.index import Count, Index, minimum
from adamas.kernels.language import Builder, Expr, Place, View

_STRIPS_IN_A_COPY = 16
_ROWS_AHEAD = 2


class Product(IntEnum):
    """A task's arguments. Each matrix is an address, and the bytes from row to row and column to column."""

    ROWS = 0
    DEPTH = 1
    COLUMNS = 2
    HEIGHT = 3
    """Of a task's block."""
    WIDTH = 4
    ACROSS = 5
    """How many blocks lie side by side."""
    SLICE = 6
    LEFT = 7
    RIGHT = 10
    RESULT = 13


PRODUCT_WORDS = Product.RESULT + 3


@dataclass(frozen=True)
class Blocking:
    strip: int
    panel: int
    slice: int
    width: int
    """The most columns in a task's block."""

    @staticmethod
    def of(chip: Chip) -> "Blocking":
        panel, deep = panel_width(chip, BIG), 256
        width = min(chip.l2_bytes // 2 // (4 * deep), 1024) // panel * panel
        return Blocking(tile_rows(chip, panel, BIG), panel, deep, width)

    @property
    def parts(self) -> tuple[int, int, int]:
        """The floats of scratch for the packed columns, the copied strips, and one tile."""
        packed = self.width // self.panel * (self.slice * self.panel + LINE)
        return packed, _STRIPS_IN_A_COPY * self.strip * (self.slice + LINE), self.strip * self.panel


@dataclass(frozen=True)
class _Matrix:
    k: Task
    address: Expr
    down: Expr
    across: Expr

    def shifted(self, row: Count, column: Count) -> "_Matrix":
        k = self.k
        return _Matrix(
            k,
            self.address + k.number(row) * self.down + k.number(column) * self.across,
            self.down,
            self.across,
        )

    def at(self, row: Count, column: Count) -> Place:
        return self.k.memory(self.shifted(row, column).address, "float32")[0]

    def in_row(self, row: Count, column: Count) -> Place:
        """The same where rows are known to be contiguous."""
        return self.k.memory(self.address + self.k.number(row) * self.down, "float32")[column]

    def in_column(self, row: Count, column: Count) -> Place:
        return self.k.memory(self.address + self.k.number(column) * self.across, "float32")[row]

    def copy(self, rows: Index, columns: Index, target: Callable[[Index, Index], Place]) -> None:
        k = self.k

        # The runs are too short for the processor to see the next ones coming.
        def in_row(row: Index, column: Index) -> Place:
            k.do("prefetch", self.in_row(row + _ROWS_AHEAD, column))
            return self.in_row(row, column)

        with k.when(k.same(self.across, 4)):
            copy_block(k, rows, columns, in_row, target)
        with k.when(k.differ(self.across, 4) & k.same(self.down, 4)):
            transpose_block(k, rows, columns, self.in_column, target)
        with k.when(k.differ(self.across, 4) & k.differ(self.down, 4)):
            for row, column in k.grid(rows, columns):
                k.store(target(row, column), k.load(self.at(row, column)))


def any_matmul(chip: Chip) -> Builder:
    return _Generator(chip).k


class _Generator:
    def __init__(self, chip: Chip) -> None:
        k = self.k = Task(chip)
        sizes = self.sizes = Blocking.of(chip)
        given = {name: k.load(k.arguments[name]) for name in Product}
        left, right, result = (
            _Matrix(k, *(k.load(k.arguments[first + n]) for n in range(3)))
            for first in (Product.LEFT, Product.RIGHT, Product.RESULT)
        )
        self.packed, self.copied, self.spare = (
            k.memory(k.scratch + 4 * sum(sizes.parts[:n]), "float32") for n in range(3)
        )
        down = k.task / given[Product.ACROSS]
        top = k.index(down * given[Product.HEIGHT], 0, BIG)
        start = k.index((k.task - down * given[Product.ACROSS]) * given[Product.WIDTH], 0, BIG)

        def share(total: Product, first: Index, size: Product, most: int) -> Index:
            return part(k.index(given[total], 0, BIG), first, k.index(given[size], 0, BIG)).known(1, most)

        rows = share(Product.ROWS, top, Product.HEIGHT, BIG)
        columns = share(Product.COLUMNS, start, Product.WIDTH, sizes.width)
        deep = given[Product.SLICE]
        for number in k.each((given[Product.DEPTH] + deep - 1) / deep):
            first = k.index(number * deep, 0, BIG)
            depth = share(Product.DEPTH, first, Product.SLICE, sizes.slice)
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

    def _with_contiguous_rows(self, left: _Matrix, rows: Index, depth: Index) -> _Matrix:
        k, stride = self.k, self.sizes.slice + LINE
        is_apart = k.differ(left.across, 4)
        with k.when(is_apart):
            left.copy(rows, depth, lambda row, step: self.copied[row * stride + step])
        address = k.select(is_apart, k.address(self.copied[0]), left.address)
        return _Matrix(k, address, k.select(is_apart, 4 * stride, left.down), k.word(4))

    def _multiply(
        self, left: _Matrix, result: _Matrix, rows: Index, depth: Index, columns: Index, is_later: Expr
    ) -> None:
        k, strip = self.k, self.sizes.strip
        for top, height in k.blocks(rows, strip):
            for tall in (*range(2, strip, 2), strip):  # The last strip gets a tile that nearly fits it.
                with k.when(k.same(k.number(minimum((height + 1) // 2 * 2, strip)), tall)):
                    self._strip(
                        left.shifted(top, 0), result.shifted(top, 0), height, tall, depth, columns, is_later
                    )

    def _strip(
        self,
        left: _Matrix,
        result: _Matrix,
        rows: Index,
        tall: int,
        depth: Index,
        columns: Index,
        is_later: Expr,
    ) -> None:
        k, panel = self.k, self.sizes.panel
        # Past the last row, a tile reads that row again.
        lines = [k.memory(left.shifted(minimum(n, rows - 1), 0).address, "float32") for n in range(tall)]
        for start, width in k.blocks(columns, panel):
            tile = result.shifted(0, start)
            is_whole = k.same(k.number(rows + width), tall + panel) & k.same(tile.across, 4)
            own = self._tile_or_spare(tile, is_whole)
            for row in range(tall):
                for column in (*range(0, panel, LINE), panel - 1):
                    k.do("prefetch", own.in_row(row, column))
                # Meanwhile the next strip comes in, a line of each row for each panel.
                k.do("prefetch", left.in_row(row + tall, minimum(start // panel * LINE, depth)))
            multiply(
                k,
                tall,
                panel,
                [depth],
                left=lambda row, step: lines[row.constant][step],
                right=lambda column, step: self._packed_at(step, start + column),
                result=own.in_row,
                accumulate=is_whole & is_later,
            )
            with k.when(k.same(is_whole, False)):
                self._finish_edge(tile, rows, width, is_later)

    def _tile_or_spare(self, tile: _Matrix, is_whole: Expr) -> _Matrix:
        k = self.k
        address = k.select(is_whole, tile.address, k.address(self.spare[0]))
        return _Matrix(k, address, k.select(is_whole, tile.down, 4 * self.sizes.panel), k.word(4))

    def _finish_edge(self, tile: _Matrix, rows: Index, columns: Index, is_later: Expr) -> None:
        k, spare = self.k, View(self.spare.buffer, (self.sizes.panel, 1))
        with k.when(is_later):
            for row, column in k.grid(rows, columns):
                k.add_to(spare[row, column], k.load(tile.at(row, column)))
        with k.when(k.same(tile.across, 4)):
            copy_block(k, rows, columns, lambda row, column: spare[row, column], tile.in_row)
        with k.when(k.differ(tile.across, 4)):
            for row, column in k.grid(rows, columns):
                k.store(tile.at(row, column), k.load(spare[row, column]))
