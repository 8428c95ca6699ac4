"""Matrix products over a whole batch, for matrices too large to stay in cache while rows go by.

A task owns one block of the result. For each slice of the depth it copies both operands into scratch memory,
which absorbs their order and strides, and multiplies the copies; then it runs the epilogue. In training, a
slice of the left operand that turns out to be mostly zeros goes the way of `sparse` instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from adamas.kernels.cpu import sparse
from adamas.kernels.cpu.chip import LINE, Chip, part
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.cpu.sparse import WORD
from adamas.kernels.cpu.tiles import (
    MAX_TILE_ROWS,
    Packed,
    copy_block,
    multiply,
    panel_width,
    transpose_block,
    with_single_row_branch,
)
from adamas.kernels.index import Count, Index, ceil_div, even_part, round_up
from adamas.kernels.language import Place, View

_ROWS_AHEAD = 4


def block_shape(chip: Chip, rows: int, columns: int, threads: int) -> tuple[int, int]:
    """Return a task's block: as large as fits in cache, but small enough to occupy every thread."""
    panel = panel_width(chip, columns)
    height, width = even_part(rows, 144, 1), even_part(columns, 128, panel)
    while ceil_div(rows, height) * ceil_div(columns, width) < threads and max(height, width) > 64:
        if width >= height and width > panel:
            width = round_up(width // 2, panel)
        else:
            height = ceil_div(height, 2)
    return height, width


@dataclass(frozen=True)
class Matrix:
    """A view of a matrix, from a corner and perhaps transposed."""

    view: View
    is_transposed: bool = False
    corner: tuple[Count, Count] = (0, 0)
    stack: tuple[Index, ...] = ()
    """The view's indices before the last two."""

    @staticmethod
    def in_stack(view: View, stack: Sequence[Index]) -> "Matrix":
        """Return one matrix of a view, either of whose last two axes is contiguous."""
        *outer, down, across = view.strides
        strides = (*outer, max(down, across), 1)
        return Matrix(View(view.buffer, strides), is_transposed=across != 1, stack=tuple(stack))

    def __call__(self, row: Count, column: Count) -> Place:
        place = row + self.corner[0], column + self.corner[1]
        return self.view[*self.stack, *(place[::-1] if self.is_transposed else place)]

    def part(self, row: Count, column: Count) -> "Matrix":
        return replace(self, corner=(row + self.corner[0], column + self.corner[1]))

    @property
    def flipped(self) -> "Matrix":
        return Matrix(self.view, not self.is_transposed, (self.corner[1], self.corner[0]), self.stack)

    def copy(self, f: CpuFrame, rows: Count, columns: Count, target: Callable[[Index, Index], Place]) -> None:
        (transpose_block if self.is_transposed else copy_block)(f, rows, columns, self, target)

    def prefetch(self, f: CpuFrame, rows: int, columns: int, turn: Index, turns: int) -> None:
        """Prefetch part number `turn` of a block that is cut into `turns` parts."""
        if self.is_transposed:
            self.flipped.prefetch(f, columns, rows, turn, turns)
            return
        across = ceil_div(columns, LINE)
        each = ceil_div(rows * across, turns)
        for number in f.range(each, unroll=each <= 4):
            row, line = divmod(turn * each + number, across)
            f.do("prefetch", self(row, line * LINE))


def matmul(f: CpuFrame) -> None:
    """Emit `a @ b` or `a @ b.T`. With `splits`, the result has an axis of partial sums over parts of the
    depth.

    If `b` is a `strip` of a matrix's lines, only those columns of `a` are read, or of the result written.
    """
    (a, b), is_transposed = f.anchor.inputs, f.anchor.attrs["transposed"]
    left, right = Matrix(f.input(0, (0, a.shape[-1]))), Matrix(f.input(1), is_transposed)
    rows, lines = f.count(a, a.size // a.shape[-1]), f.anchor.attrs.get("strip", range(b.shape[0]))
    if is_transposed:
        BlockProduct(f, rows, Index(b.shape[1]), left, right, lines).run()
    else:
        BlockProduct(f, rows, Index(len(lines)), left.part(0, lines.start), right, range(b.shape[1])).run()


def outer_sum(f: CpuFrame) -> None:
    """Emit `a.T @ b`, or a `strip` of its lines. The depth is the rows."""
    a = f.anchor.inputs[0]
    (rows, columns), first = f.anchor.shape, f.anchor.attrs.get("strip", range(0)).start
    left = Matrix(f.input(0, (0, a.shape[-1])), is_transposed=True).part(first, 0)
    right = Matrix(f.input(1, (0, columns)))
    BlockProduct(f, Index(rows), f.count(a, a.size // a.shape[-1]), left, right, range(columns)).run()


class BlockProduct:
    """One block of a product. Its `rows`, `columns`, `depth` and operands are the block's.

    `block` gives its numbers along the depth, the rows and the columns. By default, each is a task.
    """

    def __init__(
        self,
        f: CpuFrame,
        rows: Index,
        depth: Index,
        left: Matrix,
        right: Matrix,
        columns: range,
        block: Sequence[Index] = (),
    ) -> None:
        self.f, self.all_rows, self.all_columns, self.first_column = f, rows, len(columns), columns.start
        self.height, self.width = height, width = f.anchor.attrs["block"]
        self.splits = f.anchor.attrs["splits"]
        self.may_skip = f.anchor.attrs["skips_zeros"] and width >= 4 * f.chip.lanes and depth.high >= LINE
        share = round_up(ceil_div(depth.high, self.splits), 8)
        most = f.chip.l1_bytes // 2 // (4 * min(panel_width(f.chip, width), 32))
        self.slice_depth = even_part(min(share, depth.high), most, WORD if self.may_skip else 8)

        grid = self.splits, ceil_div(rows.high, height), ceil_div(self.all_columns, width)
        self.split, down, self.across = block or f.tasks(*grid)
        self.top, self.start, first = down * height, self.across * width, self.split * share
        self.rows, self.columns = part(rows, self.top, height), part(self.all_columns, self.start, width)
        self.depth = part(depth, first, share).known(1, share)
        self.left, self.right = left.part(self.top, first), right.part(first, self.start)

        self.padded_height, self.span = (
            round_up(height + MAX_TILE_ROWS, LINE),
            sparse.piece_width(f.chip, width),
        )
        self.padded_width = round_up(width, self.span) if self.may_skip else width
        self.sums = f.scratch(self.padded_height, self.padded_width, skew=LINE)
        self.accumulate = self.depth.high > self.slice_depth

    def run(self, origin: Count = 0) -> None:
        """Compute the block, of a product whose result starts at the anchor's element `origin`."""
        f = self.f
        with f.inside((self.top, self.all_rows)):
            if self.accumulate:
                self._clear()
            for rows in with_single_row_branch(f, self.all_rows):
                if rows == Index(1) and not self.right.is_transposed:
                    multiply_slice = self._single_row
                else:
                    multiply_slice = self._in_tiles_or_sparsely if self.may_skip else self._in_tiles
                for first, count in f.blocks(self.depth, self.slice_depth):
                    multiply_slice(self.left.part(0, first), self.right.part(first, 0), count)
            line = self.splits * f.anchor.shape[-1]
            for row in f.range(self.rows):
                for offset, column, lanes in f.vectors_from(self.start, self.width, self.all_columns):
                    at = (self.top + row) * line + self.split * self.all_columns + self.first_column + column
                    at += origin
                    f.prefetch_epilogue(at + _ROWS_AHEAD * line)
                    f.fused.finish(at, lanes, f.load(self.sums[row, offset], lanes))

    def _clear(self) -> None:
        for row in self.f.range(self.padded_height):
            for at, lanes in self.f.vectors(self.padded_width):
                self.f.store(self.sums[row, at], self.f.literal(0, lanes=lanes))

    def _in_tiles(self, left: Matrix, right: Matrix, count: Index) -> None:
        f = self.f
        if left.is_transposed:
            lines = Matrix(f.scratch(self.slice_depth, self.padded_height, skew=LINE), is_transposed=True)
            left.flipped.copy(f, count, self.rows, lines.flipped)
        else:
            lines = Matrix(f.scratch(self.padded_height, self.slice_depth, skew=LINE))
            left.copy(f, self.rows, count, lines)
        panels = Packed.of(f.scratch(*Packed.shape(f.chip, 1, self.slice_depth, self.width)))
        right.copy(f, count, self.columns, lambda step, column: panels.at(0, step, column))
        multiply(
            f,
            self.rows,
            self.columns if self.all_columns > self.width else self.width,
            [count],
            left=lines,
            right=lambda column, step: panels.at(0, step, column),
            result=Matrix(self.sums),
            accumulate=self.accumulate,
        )

    def _single_row(self, left: Matrix, right: Matrix, count: Index) -> None:
        """Multiply a single row without copying, since it reads each number only once."""
        whole, rest = divmod(self.all_columns, self.width)
        cases = [(self.width, (self.across, whole))]
        if rest:
            cases.append((rest, (self.across - whole, 1)))
        for width, bounds in cases:
            with self.f.inside(bounds):
                multiply(
                    self.f,
                    1,
                    width,
                    [count],
                    left=left,
                    right=right.flipped,
                    result=Matrix(self.sums),
                    accumulate=self.accumulate,
                )

    def _in_tiles_or_sparsely(self, left: Matrix, right: Matrix, count: Index) -> None:
        f = self.f
        block = (count, self.rows, left.flipped) if left.is_transposed else (self.rows, count, left)
        is_sparse = sparse.is_mostly_zero(f, *block)
        if f.anchor.attrs.get("keeps_nan"):
            # Skipping a zero changes nothing as long as the numbers that it would multiply are finite.
            may_skip = f.variable(is_sparse)
            with f.when(is_sparse):
                block = (
                    (self.columns, count, right.flipped)
                    if right.is_transposed
                    else (count, self.columns, right)
                )
                may_skip.set(sparse.is_finite(f, *block))
            is_sparse = may_skip.get()
        with f.when(is_sparse):
            self._sparsely(left, right, count)
        with f.when(is_sparse ^ True):
            self._in_tiles(left, right, count)

    def _sparsely(self, left: Matrix, right: Matrix, count: Index) -> None:
        f, span, vectors = self.f, self.span, range(0, self.span, self.f.chip.lanes)
        lines, piece = (
            Matrix(f.scratch(self.height, self.slice_depth, skew=LINE)),
            Matrix(f.scratch(WORD, span)),
        )
        words = f.scratch(self.height, dtype="uint64")
        if not self.accumulate:
            self._clear()
        left.copy(f, self.rows, count, lines)
        for first, steps in f.blocks(count, WORD):
            wanted = f.literal(2**WORD - 1, "uint64") >> f.number(WORD - steps, "uint64")
            for row in f.range(self.rows):
                f.store(
                    words[row],
                    wanted & sparse.word_of(f, sparse.is_nonzero(f, f.load(lines(row, first), WORD))),
                )
            for column, columns in f.blocks(self.columns, span):
                right.part(first, column).copy(f, steps, columns, piece)
                down, across = divmod(column // span + 1, self.padded_width // span)
                for row in f.range(self.rows):
                    right.part(first + down * WORD, across * span).prefetch(f, WORD, span, row, self.height)
                    sparse.add_products(
                        f,
                        f.load(words[row]),
                        [self.sums[row, column + at] for at in vectors],
                        lambda bit: (lines(row, first + bit), [piece(bit, at) for at in vectors]),
                    )
