"""The steps of which attention's GPU kernels are made, on one square tile of the scores at a time.

A group of threads *owns* a block of positions, which are queries or keys, and visits the blocks of the
*other* kind in turn. Its threads form a square. Each has a few neighbouring own positions, and every
`side`-th of the others. Operands pass through local memory as (position, column), and the tile itself stays
in registers.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

from adamas.kernels.gpu.frame import VECTOR, GpuFrame, lane_of, lanes_for
from adamas.kernels.gpu.limits import Limits
from adamas.kernels.index import Index, ceil_div, minimum, round_up
from adamas.kernels.language import Expr, Place, Variable, View

_SLICE = 32
"""The most columns of each operand that a dot product stages at once."""
_MAX_COLUMNS_PER_THREAD = 8
_GROUPS_PER_UNIT = 2

ScoreTile = list[Expr]
"""For each of a thread's own positions, a vector over its other positions."""


@dataclass(frozen=True)
class Block:
    """The positions from `start` on, in one head of a sequence."""

    at: Callable[[Index, Index], Place]
    """Maps a position and a column to an element."""
    start: Index
    length: int
    """That of the whole sequence. A later position reads the last one instead."""
    width: int
    clean: Callable[[Index, Expr], Expr] = lambda _, x: x
    """Replaces what is read at a position."""


@dataclass(frozen=True)
class Geometry:
    """The size of a group's square of threads, and each thread's positions along a side of the tile."""

    side: int
    positions: int

    @property
    def size(self) -> int:
        return self.side * self.positions

    @property
    def max_columns(self) -> int:
        """The most columns of a result that one group computes. A wider one takes several groups."""
        return self.side * _MAX_COLUMNS_PER_THREAD

    @property
    def local_sizes(self) -> tuple[int, int]:
        """The numbers in local memory, for the operands and for the tile. Padding spreads them over banks."""
        operands = max(2 * self.size * (_SLICE + VECTOR), min(self.size, _SLICE) * self.max_columns)
        return operands, self.size * (self.size + VECTOR)


def geometry_for(limits: Limits, heads: int, length: int) -> Geometry:
    """Return the largest tile that fits, and that so many heads of this length fill the device with."""
    side = next((side for side in (16, 8) if side * side <= limits.threads), VECTOR)
    for geometry in Geometry(side, 4), Geometry(side, 2):
        groups = heads * ceil_div(length, geometry.size)
        fills = 2 * length > geometry.size and groups >= _GROUPS_PER_UNIT * limits.units
        if fills and 4 * sum(geometry.local_sizes) <= limits.local_bytes:
            return geometry
    return Geometry(side, 1)


class Tiles:
    """One thread's part in the products of a group. Every thread of the group must take each step."""

    def __init__(self, f: GpuFrame, geometry: Geometry) -> None:
        self.f, self.geometry = f, geometry
        self.thread = f.threads(geometry.side**2)
        down, self.across = divmod(self.thread, geometry.side)
        self.own = [down * geometry.positions + n for n in range(geometry.positions)]
        self.others = [self.across + geometry.side * n for n in range(geometry.positions)]
        self._operands, tile = map(f.local, geometry.local_sizes)
        self._tile = View(tile, (geometry.size + VECTOR, 1))

    def variables(self, number: float, lanes: int) -> list[Variable]:
        """Return a vector for each own position."""
        return [self.f.variable(self.f.literal(number, lanes=lanes)) for _ in self.own]

    def dots(self, own: Block, other: Block) -> ScoreTile:
        """Return the dot product of each pair of positions. Swapping the blocks changes no bit of it."""
        f, size = self.f, self.geometry.size
        width = min(round_up(own.width, VECTOR), _SLICE)
        staged = View(self._operands, (size * (width + VECTOR), width + VECTOR, 1))
        sums = self.variables(0, len(self.others))
        for number in f.range(ceil_div(own.width, width)):
            f.do("barrier")
            for which, block in enumerate((own, other)):
                for position, column, x in self._read(block, Index(0), size, number * width, width):
                    f.store(staged[which, position, column], x)
            f.do("barrier")
            for step in f.range(width // VECTOR):
                left, right = (
                    [f.load(staged[which, position, step * VECTOR], VECTOR) for position in positions]
                    for which, positions in enumerate((self.own, self.others))
                )
                for n in range(VECTOR):
                    factors = f.vector([lane_of(x, n) for x in right])
                    for total, x in zip(sums, left, strict=True):
                        total.set(f.fma(lane_of(x, n), factors, total.get()))
        return [total.get() for total in sums]

    def columns_per_thread(self, width: int) -> int:
        return ceil_div(min(width, self.geometry.max_columns), self.geometry.side)

    def add_products(self, sums: list[Variable], tile: ScoreTile, other: Block, first_column: Index) -> None:
        """Add `tile @ other` to the sums, which are this thread's columns of those from `first_column` on."""
        f, lanes = self.f, sums[0].lanes
        height, width = min(self.geometry.size, _SLICE), lanes * self.geometry.side
        staged = View(self._operands, (width, 1))
        f.do("barrier")
        for own, vector in zip(self.own, tile, strict=True):
            for n, position in enumerate(self.others):
                f.store(self._tile[own, position], lane_of(vector, n))
        for number in f.range(self.geometry.size // height):
            for position, column, x in self._read(other, number * height, height, first_column, width):
                f.store(staged[position, column], x)
            f.do("barrier")
            for step in f.range(height // VECTOR):
                left = [f.load(self._tile[own, number * height + step * VECTOR], VECTOR) for own in self.own]
                for n in range(VECTOR):
                    factors = f.load(staged[step * VECTOR + n, self.across * lanes], lanes)
                    for total, x in zip(sums, left, strict=True):
                        total.set(f.fma(lane_of(x, n), factors, total.get()))
            f.do("barrier")

    def reduced(self, tile: ScoreTile, combine: Callable[[Expr, Expr], Expr]) -> list[Expr]:
        """Combine each own position's numbers over the whole width of the tile."""
        f, starts = self.f, range(0, self.geometry.side, VECTOR)
        f.do("barrier")
        for own, vector in zip(self.own, tile, strict=True):
            f.store(self._tile[own, self.across], f.fold(vector, combine))
        f.do("barrier")
        return [
            f.fold(reduce(combine, (f.load(self._tile[own, start], VECTOR) for start in starts)), combine)
            for own in self.own
        ]

    def store(self, result: Block, first_column: Index, vectors: list[Expr]) -> None:
        """Store this thread's columns of its own positions, as `add_products` numbers them."""
        for own, vector in zip(self.own, vectors, strict=True):
            for n in range(vector.lanes):
                position, column = result.start + own, first_column + self.across * vector.lanes + n
                with self.f.inside((position, result.length), (column, result.width)):
                    self.f.store(result.at(position, column), lane_of(vector, n))

    def _read(
        self, block: Block, top: Index, height: int, left: Index, width: int
    ) -> Iterator[tuple[Index, Index, Expr]]:
        """Yield this thread's share of a part of the block, with its place there. Missing columns are 0."""
        f, lanes = self.f, lanes_for(block.width)
        count = height * width // lanes
        for start in range(0, count, f.thread_count):
            with f.inside((self.thread + start, count)):
                down, across = divmod((self.thread + start).known(0, count - 1), width // lanes)
                position = minimum(block.start + top + down, block.length - 1)
                vector, last = left // lanes + across, block.width // lanes - 1
                x = block.clean(position, f.load(block.at(position, minimum(vector, last) * lanes), lanes))
                if vector.high > last:
                    x = f.select(f.number(vector, "int32") <= last, x, 0)
                yield down, across * lanes, x
