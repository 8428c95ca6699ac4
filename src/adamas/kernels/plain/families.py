"""The generator of each op that inference has.

A C compiler may not reorder a sum, so it vectorises only loops whose steps are independent. Products and
reductions therefore keep a tile of totals on the stack, and their innermost loop goes along that tile.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce

from adamas.compiler.plan import Kernel
from adamas.graph.spatial.windows import Window
from adamas.kernels import grouped, indexing, maps, pooling, resample, sorting, stacks
from adamas.kernels.functions import REDUCERS, reducer
from adamas.kernels.index import Index
from adamas.kernels.language import Expr, Place, View
from adamas.kernels.plain.frame import PlainFrame

_TILE = 64
_VECTOR = 4  # At -O2, GCC vectorises only loops of whole vectors.
_TERMS = 4  # Added up in registers before they meet a total, which saves time and rounding.
_CHAIN = 256  # A longer sum goes in pieces, so that small terms do not meet a large total.


def _pieces(f: PlainFrame, count: int, most: int) -> Iterator[tuple[Index, int]]:
    """Yield the start and length of each piece of at most `most`. The last may be short."""
    for number in f.range(count // most):
        yield number * most, most
    if count % most:
        yield Index(count - count % most), count % most


def _columns(f: PlainFrame, width: int) -> Iterator[Index]:
    whole = width - width % _VECTOR
    yield from f.range(whole)
    for column in f.range(width - whole):
        yield column + whole


class _Totals:
    """The running totals of one tile of a result's columns."""

    def __init__(self, f: PlainFrame, columns: int, op: str = "sum") -> None:
        self.f, self.columns = f, columns
        self.combine, self.identity = reducer(op, f.anchor.dtype)
        self._levels: list[View] = []

    def tiles(self, first: Index) -> Iterator[tuple[Index, int]]:
        """Yield each tile's first column and width, and then store its totals as results from `first` on."""
        f = self.f
        for start, width in _pieces(f, self.columns, _TILE):
            totals = self._cleared(0, width)
            yield start, width
            for column in f.range(width):
                f.fused.finish(first + start + column, 1, f.load(totals[column]))

    def add(self, width: int, count: int, terms: Callable[[Index, int, Index], Expr], level: int = 0) -> None:
        """Add `count` terms to each total. `terms(step, number, column)` combines `number` of them."""
        f, totals = self.f, self._levels[level]
        is_long = count > 2 * _CHAIN
        for step, number in _pieces(f, count, _CHAIN ** self._depth(count) if is_long else _TERMS):
            if is_long:
                parts = self._cleared(level + 1, width)
                self.add(width, number, lambda at, n, column: terms(step + at, n, column), level + 1)
            for column in _columns(f, width):
                part = f.load(parts[column]) if is_long else terms(step, number, column)
                f.store(totals[column], self.combine(f.load(totals[column]), part))

    def add_products(
        self, width: int, count: int, factors: Callable[[Index, Index], tuple[Place, Place]]
    ) -> None:
        """Add `count` products to each total. `factors(step, column)` says where one's two numbers lie."""

        def products(step: Index, number: int, column: Index) -> Expr:
            (a, b), *rest = ([*map(self.f.load, factors(step + n, column))] for n in range(number))
            return reduce(lambda total, pair: self.f.fma(pair[0], pair[1], total), rest, a * b)

        self.add(width, count, products)

    @staticmethod
    def _depth(count: int) -> int:
        return 2 if count > 2 * _CHAIN**2 else 1

    def _cleared(self, level: int, width: int) -> View:
        if level == len(self._levels):
            self._levels.append(View(self.f.local(min(self.columns, _TILE), self.f.anchor.dtype), (1,)))
        for column in self.f.range(width):
            self.f.store(self._levels[level][column], self.f.literal(self.identity, self.f.anchor.dtype))
        return self._levels[level]


def _product(f: PlainFrame) -> None:
    """Emit a convolution, or a matmul as the convolution of a column of pixels with a window of one."""
    (x, weights), attrs = f.anchor.inputs, f.anchor.attrs
    depth, filters = x.shape[-1], f.anchor.shape[-1]
    window: Window = attrs.get("window", Window((1, 1)))
    height, width = x.shape[1:3] if "window" in attrs else (x.size // depth, 1)
    rows, columns = window.output((height, width))
    image = f.input(0, (height, width, depth))
    kernel = f.input(1, (*window.size, depth, filters))
    if attrs.get("transposed"):
        kernel = View(kernel.buffer, (0, 0, 1, weights.shape[1]))
    totals = _Totals(f, filters)

    for row, column in f.grid(rows, columns):
        for start, tile in totals.tiles((row * columns + column) * filters):
            for i, j in f.grid(*window.size):
                down, across = grouped.under(window, 0, row, i), grouped.under(window, 1, column, j)

                def factors(step: Index, offset: Index) -> tuple[Place, Place]:
                    return image[down, across, step], kernel[i, j, step, start + offset]

                with f.inside((down, height), (across, width)):
                    totals.add_products(tile, depth, factors)


def _batched_matmul(f: PlainFrame) -> None:
    rows, depth, columns = stacks.lengths(f.anchor)
    left, right, totals = stacks.operand(f, 0), stacks.operand(f, 1), _Totals(f, columns)
    for matrix, row in f.grid(stacks.count(f), rows):
        stack = stacks.coordinates(f, matrix)
        for start, tile in totals.tiles((matrix * rows + row) * columns):
            totals.add_products(
                tile,
                depth,
                lambda step, offset: (left[*stack, row, step], right[*stack, step, start + offset]),
            )


def _reduction(f: PlainFrame) -> None:
    """Reduce an input that is seen as (before, reduced, after)."""
    source, start, stop = f.anchor.inputs[0], f.anchor.attrs["start"], f.anchor.attrs["stop"]
    length, after = abs(math.prod(source.shape[start:stop])), math.prod(source.shape[stop:])
    totals = _Totals(f, after, f.anchor.op)

    def terms(first: Index, step: Index, number: int, column: Index) -> Expr:
        places = (first + (step + n) * after + column for n in range(number))
        return reduce(totals.combine, (f.fused.read(source, at, 1) for at in places))

    for before in f.range(f.anchor.size // after):
        for column, tile in totals.tiles(before * after):
            totals.add(tile, length, partial(terms, before * length * after + column))


_GENERATORS: dict[str, Callable[[PlainFrame], None]] = {
    **dict.fromkeys(("matmul", "conv"), _product),
    "batched_matmul": _batched_matmul,
    **dict.fromkeys(REDUCERS, _reduction),
    **grouped.GENERATORS,
    **indexing.GENERATORS,
    **maps.GENERATORS,
    **pooling.GENERATORS,
    **resample.GENERATORS,
    **sorting.GENERATORS,
}


def generate(kernel: Kernel) -> PlainFrame:
    f = PlainFrame(kernel)
    (maps.elementwise if kernel.anchor is None else _GENERATORS[kernel.anchor.op])(f)
    return f
