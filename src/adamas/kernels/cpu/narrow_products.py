"""The products of dense layers with very few inputs or outputs, for which a register tile is mostly waste.

Each adds its terms in the same order as a tile, and so gives the same bits. A *line* is one row of the left
operand.
"""

from collections.abc import Iterator

from adamas.kernels.cpu.convolution import direct
from adamas.kernels.cpu.elementwise import across_rows, may_span_rows, vector_width
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.cpu.tiles import Packed, four_columns, multiply
from adamas.kernels.index import Index, minimum
from adamas.kernels.language import Expr, View

_NARROW = 4
_MIN_LINES = 16


def left_operand(f: CpuFrame) -> tuple[View, Index, int]:
    """Return the left operand, its number of lines and its depth."""
    left = f.anchor.inputs[0]
    depth = left.shape[-1]
    return f.input(0, (0, depth)), f.count(left, left.size // depth), depth


def matmul(f: CpuFrame) -> None:
    _, lines, depth = left_operand(f)
    if f.anchor.attrs["lone_row"] or lines.high < _MIN_LINES:
        direct.forward(f)
    elif _has_few_columns(f):
        _few_columns(f)
    elif depth <= _NARROW:
        _shallow(f)
    else:
        direct.forward(f)


def _has_few_columns(f: CpuFrame) -> bool:
    return f.anchor.shape[-1] <= min(_NARROW, f.chip.lanes // 2)


def _shallow(f: CpuFrame) -> None:
    """Compute each vector of the result just as the epilogue needs it."""
    (left, lines, depth), columns, matrix = left_operand(f), f.anchor.shape[-1], Packed.of(f.input(1))
    for line in f.range(lines):
        factors = [f.load(left[line, step]) for step in range(depth)]
        for at, lanes in f.vectors(columns, vector_width(f, matrix.panel)):
            total = f.literal(0, lanes=lanes)
            for step, factor in enumerate(factors):
                total = f.fma(factor, f.load(matrix.at(0, step, at), lanes), total)
            f.fused.finish(line * columns + at, lanes, total)


def _few_columns(f: CpuFrame) -> None:
    """Give each lane a line of its own, by transposing the left operand in registers."""
    (left, lines, depth), columns, matrix = left_operand(f), f.anchor.shape[-1], Packed.of(f.input(1))
    side, results = min(f.chip.lanes, 8), f.scratch(lines.high * columns)
    together = 4 if columns == 1 else 2  # Independent sums, to hide the latency of an addition.

    def transposed(line: Index, lanes: int, first: Index, count: int) -> list[Expr]:
        """Return a vector of these lines' numbers at each of `count` depths."""
        if count == 4 and lanes == side:
            return four_columns(f, lambda lane: left[line + lane, first], side)
        by_depth = ([f.load(left[line + lane, first + n]) for lane in range(lanes)] for n in range(count))
        return [f.vector(numbers) if lanes > 1 else numbers[0] for numbers in by_depth]

    def multiply_lines(starts: list[Index], lanes: int) -> None:
        sums = [[f.variable(f.literal(0, lanes=lanes)) for _ in range(columns)] for _ in starts]
        for first, count in f.vectors(depth, 4):
            for line, totals in zip(starts, sums, strict=True):
                for n, factors in enumerate(transposed(line, lanes, first, count)):
                    for column, total in enumerate(totals):
                        total.set(f.fma(factors, f.load(matrix.at(0, first + n, Index(column))), total.get()))
        for line, totals in zip(starts, sums, strict=True):
            vectors = [total.get() for total in totals]
            by_line = [f.shuffle(v, v, [lane]) if lanes > 1 else v for lane in range(lanes) for v in vectors]
            f.store(results[line * columns], vectors[0] if columns == 1 else f.vector(by_line))

    with f.when(f.number(lines) >= side):
        for first, _ in f.blocks(lines, together * side):
            # The last vectors overlap those before them, so that none reads past the last line.
            starts = (minimum(first + n * side, lines - side) for n in range(together))
            multiply_lines([start.known(0, lines.high - side) for start in starts], side)
    with f.when(f.number(lines) < side):
        for line in f.range(lines):
            multiply_lines([line], 1)
    for at, lanes in _result_vectors(f, lines, columns):
        f.fused.finish(at, lanes, f.load(results[at], lanes))


def _result_vectors(f: CpuFrame, lines: Index, columns: int) -> Iterator[tuple[Index, int]]:
    if may_span_rows(f):
        return across_rows(f, lines * columns)
    return ((line * columns, columns) for line in f.range(lines))


def outer_sum(f: CpuFrame) -> None:
    """Add `a.T @ b` to the chunk's sum. If `b` has few columns, the vectors run along the lines of `a`."""
    (left, lines, depth), columns = left_operand(f), f.anchor.shape[-1]
    if not _has_few_columns(f) or depth < f.chip.lanes:
        direct.kernel_grad(f)
        return
    right, sums, transposed = f.input(1, (0, columns)), f.output((0, columns)), f.scratch(columns, depth)
    for first, count in f.blocks(lines, min(direct.GRADIENT_BAND, lines.high)):
        multiply(
            f,
            columns,
            depth,
            [count],
            left=lambda column, line: right[first + line, column],
            right=lambda step, line: left[first + line, step],
            result=lambda column, step: transposed[column, step],
        )
        for step, lanes in f.vectors(depth, f.chip.lanes if columns == 1 else 1):
            for column in range(columns):
                f.add_to(sums[step, column], f.load(transposed[column, step], lanes))
