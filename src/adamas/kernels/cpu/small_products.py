"""The products of small dense layers, with a shortcut for a block whose left operand is nearly all zeros.

One-hot inputs are such an operand, and so are a first state and the gradients behind a mask. Nothing declares
that: each block counts its own numbers, and gives up as soon as it has seen too many. A *line* is one row of
the product.

A zero that is skipped does not turn an infinity in the other operand into NaN.
"""

from collections.abc import Callable, Iterator

from adamas.kernels.cpu import dense, lookups, narrow_products
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.cpu.narrow_products import left_operand
from adamas.kernels.cpu.sparse import is_nonzero
from adamas.kernels.cpu.tiles import Packed
from adamas.kernels.index import Index
from adamas.kernels.language import Expr

_SPARSITY = 8  # A number costs about four times as much here as in a tile, and has to be found first.
_MIN_DEPTH = 16
_MIN_COLUMN_VECTORS = 16  # With fewer, finding a number costs as much as multiplying by it.
_SUM_VECTORS = 8

_Generator = Callable[[CpuFrame], None]


def small_matmul(f: CpuFrame) -> None:
    """Emit `a @ b`. The sparse form adds in the same order as a tile, and so gives the same bits."""
    _choose(
        f, lookups.matmul, _forward, dense.matmul if dense.suits(f.chip, f.anchor) else narrow_products.matmul
    )


def small_outer_sum(f: CpuFrame) -> None:
    tiled = dense.outer_sum if dense.suits(f.chip, f.anchor) else narrow_products.outer_sum
    _choose(f, lookups.outer_sum, _outer_sum, tiled)


def _choose(f: CpuFrame, beside_lookup: _Generator, sparse: _Generator, tiled: _Generator) -> None:
    if "entries" in f.anchor.attrs:
        beside_lookup(f)
        return
    depth, columns = f.anchor.inputs[0].shape[-1], f.anchor.shape[-1]
    must_be_dense = f.anchor.attrs["lone_row"] or f.anchor.attrs.get("keeps_nan")
    if must_be_dense or depth < _MIN_DEPTH or columns < _MIN_COLUMN_VECTORS * f.chip.lanes:
        tiled(f)
        return
    spare = _nonzeros_to_spare(f)
    with f.when(spare >= 0):
        sparse(f)
    with f.when(spare < 0):
        tiled(f)


def _nonzeros_to_spare(f: CpuFrame) -> Expr:
    """Return how many more numbers the block could hold and be sparse. It may be negative."""
    left, lines, depth = left_operand(f)
    spare, line = f.variable(f.number(lines * depth // _SPARSITY)), f.variable(f.number(0))
    more = f.variable(f.literal(1, "bool"))
    with f.repeat_while(more):
        now = f.index(line.get(), 0, lines.high - 1)
        counts = f.variable(f.literal(0, "int32", f.chip.lanes))
        for at, lanes in f.vectors(depth):
            nonzero = f.convert(is_nonzero(f, f.load(left[now, at], lanes)), "int32")
            if lanes == counts.lanes:
                counts.set(counts.get() + nonzero)
            else:
                spare.set(spare.get() - f.convert(f.fold(nonzero, Expr.__add__), "int64"))
        spare.set(spare.get() - f.convert(f.fold(counts.get(), Expr.__add__), "int64"))
        line.set(line.get() + 1)
        more.set((spare.get() >= 0) & (line.get() < f.number(lines)))
    return spare.get()


def _lines(f: CpuFrame) -> Iterator[tuple[Index, Callable[[], Iterator[tuple[Index, Expr]]]]]:
    """Yield each line, with a loop over the positions and values of its numbers that are not zero."""
    left, lines, depth = left_operand(f)
    places = f.scratch(depth, dtype="int32")
    for line in f.range(lines):
        count = f.variable(f.number(0))
        for step in f.range(depth):  # Without a branch, which would be mispredicted.
            f.store(places[f.index(count.get(), 0, depth - 1)], f.number(step))
            count.set(count.get() + f.convert(is_nonzero(f, f.load(left[line, step])), "int64"))

        def numbers() -> Iterator[tuple[Index, Expr]]:
            for number in f.range(f.index(count.get(), 0, depth)):
                step = f.index(f.load(places[number]), 0, depth - 1)
                yield step, f.load(left[line, step])

        yield line, numbers


def _forward(f: CpuFrame) -> None:
    columns, matrix, lanes = f.anchor.shape[-1], Packed.of(f.input(1)), f.chip.lanes
    sums = f.scratch(columns)
    for line, numbers in _lines(f):
        for first, width in f.vectors(columns, _SUM_VECTORS * lanes):
            totals = {
                first + at: f.variable(f.literal(0, lanes=min(lanes, width - at)))
                for at in range(0, width, lanes)
            }
            for step, factor in numbers():
                for column, total in totals.items():
                    total.set(f.fma(factor, f.load(matrix.at(0, step, column), total.lanes), total.get()))
            for column, total in totals.items():
                f.store(sums[column], total.get())
        for at, width in f.vectors(columns):
            f.fused.finish(line * columns + at, width, f.load(sums[at], width))


def _outer_sum(f: CpuFrame) -> None:
    columns = f.anchor.shape[-1]
    right, sums = f.input(1, (0, columns)), f.output((0, columns))
    for line, numbers in _lines(f):
        for step, factor in numbers():
            for at, lanes in f.vectors(columns, 4 * f.chip.lanes):
                f.store(
                    sums[step, at],
                    f.fma(factor, f.load(right[line, at], lanes), f.load(sums[step, at], lanes)),
                )
