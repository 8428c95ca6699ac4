"""The tiled product under every matmul and convolution on a GPU.

A group of threads owns a tile of the result. Slice by slice of the depth, it stages both operands in local
memory as (depth, row or column), and each thread multiplies out its own few rows and columns in registers.
The next slice is fetched from global memory meanwhile.

Whatever the tile, each result is the same chain of fused multiply-adds in the order of the depth. So every
tile gives the same bits, and timing may choose among them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from adamas.kernels import stacks
from adamas.kernels.gpu.frame import VECTOR, GpuFrame, Grid, lane_of, lanes_for
from adamas.kernels.gpu.limits import Limits
from adamas.kernels.index import Count, Index, at_least_zero, ceil_div, minimum, round_up
from adamas.kernels.language import Expr, Place, View

SLICE = 16
_PAD = VECTOR  # Spreads a transposing store over the banks of local memory, and keeps vectors aligned.

Bounds = list[tuple[Index, Count]]


@dataclass(frozen=True)
class Tile:
    """The size of a group's tile of the result, and of each thread's part of it."""

    rows: int
    columns: int
    thread_rows: int = VECTOR
    thread_columns: int = VECTOR

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.thread_rows * self.thread_columns)

    @property
    def local_bytes(self) -> int:
        return 4 * SLICE * (self.rows + self.columns + 2 * _PAD)


TILES = (
    *(Tile(128, 128, 8, 8), Tile(128, 64, 8, 8)),
    *(Tile(128, 64, 8, 4), Tile(128, 32, 8, 4), Tile(64, 64, 8, 4)),
    *(Tile(64, 64), Tile(64, 32), Tile(32, 64), Tile(64, 16), Tile(32, 32), Tile(16, 32), Tile(16, 16)),
)


def ranked_tiles(limits: Limits, rows: int, columns: int, splits: int) -> list[Tile]:
    """Return the tiles that the device can run, with the one that is likeliest to be fastest first."""

    def cost(tile: Tile) -> float:
        groups = splits * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)
        local_reads = 2 / tile.thread_rows + 2 / tile.thread_columns
        staging = 16 / tile.rows + 16 / tile.columns
        return ceil_div(groups, limits.units) * tile.rows * tile.columns * (1 + local_reads + staging)

    fitting = (t for t in TILES if t.threads <= limits.threads and t.local_bytes <= limits.local_bytes)
    return sorted(fitting, key=cost)


def depth_share(depth: int, splits: int) -> int:
    return round_up(ceil_div(depth, splits), SLICE)


@dataclass(frozen=True)
class Operand:
    """One side of a product."""

    at: Callable[[Index, Index], tuple[Place, Bounds]]
    """Maps a row (or column) and a step of the depth to an element, which is 0 unless the bounds hold."""
    extent: Index
    along_depth: bool
    """Whether neighbours in memory are neighbours in the depth."""
    run: int
    """How many such neighbours there are at a time."""
    offset: Callable[[Index], Index] | None = None
    """In a stack, this gives the start of the matrix that the result's matrix of a given number reads."""

    def in_stack(self, matrix: Index) -> "Operand":
        """Return the operand of one product of a stack."""

        def at(outer: Index, step: Index) -> tuple[Place, Bounds]:
            place, bounds = self.at(outer, step)
            return Place(place.buffer, place.at + start), bounds

        start = self.offset(matrix) if self.offset else 0
        return replace(self, at=at, offset=None)


class _OperandLoader:
    """Moves one operand from global memory, through registers, to local memory."""

    def __init__(self, f: Grid, operand: Operand, first: Index, size: int, thread: Index) -> None:
        self.f, self.operand, self.first = f, operand, first
        self.local = View(f.local(SLICE * (size + _PAD)), (size + _PAD, 1))
        self.lanes = lanes_for(operand.run)
        self.vectors = size * SLICE // self.lanes
        self.numbers = [thread + start for start in range(0, self.vectors, f.thread_count)]
        self.registers = [f.variable(f.literal(0, lanes=self.lanes)) for _ in self.numbers]
        self.size = size

    def _position(self, number: Index) -> tuple[Index, Index]:
        """Return (row or column, step) in the slice. Neighbouring threads read neighbouring memory."""
        element = number.known(0, self.vectors - 1) * self.lanes
        if self.operand.along_depth:
            return divmod(element, SLICE)
        return element % self.size, element // self.size

    def fetch(self, first_step: Index, stop: Index) -> None:
        f = self.f
        for number, register in zip(self.numbers, self.registers, strict=True):
            outer, step = self._position(number)
            outer, step = self.first + outer, first_step + step
            place, bounds = self.operand.at(outer, step)
            register.set(f.literal(0))
            with f.inside((number, self.vectors), (outer, self.operand.extent), (step, stop), *bounds):
                register.set(f.load(place, self.lanes))

    def put(self) -> None:
        f = self.f
        for number, register in zip(self.numbers, self.registers, strict=True):
            with f.inside((number, self.vectors)):
                (outer, step), value = self._position(number), register.get()
                if self.operand.along_depth:
                    for lane in range(self.lanes):
                        f.store(self.local[step + lane, outer], lane_of(value, lane))
                else:
                    f.store(self.local[step, outer], value)


def _vector_starts(place: Index, size: int, per_thread: int) -> list[Index]:
    """Return where a thread's vectors start along a side of the tile. Threads read side by side."""
    return [place * VECTOR + start for start in range(0, size, size * VECTOR // per_thread)]


def matrix_count(f: GpuFrame) -> Index:
    """Return how many products of two matrices the anchor has."""
    return stacks.count(f) if f.anchor.op == "batched_matmul" else Index(1)


def multiply(f: GpuFrame, tile: Tile, left: Operand, right: Operand, depth: Index) -> None:
    """Emit the anchor as (matrices, rows, splits, columns). Each split sums its own share of the depth."""
    splits, rows, columns = f.anchor.attrs["splits"], left.extent, right.extent.constant
    share, matrices = depth_share(depth.high, splits), matrix_count(f)
    tiles = ceil_div(rows.high, tile.rows), ceil_div(columns, tile.columns)
    matrix, split, down, across = f.groups(matrices.high, splits, *tiles)
    first_row, left, right = matrix * rows.high, left.in_stack(matrix), right.in_stack(matrix)
    if not matrices.is_constant:  # The matrices past the end of a short batch have no rows.
        rows = minimum(rows, at_least_zero(matrices - matrix) * rows.high)
        left = replace(left, extent=rows)
    top, start, first_step = down * tile.rows, across * tile.columns, split * share
    # A group past the end of a short batch has no slices. All of a group's threads count the same.
    length = minimum(minimum(depth - first_step, share), (rows - top) * share)
    steps = first_step, first_step + length, at_least_zero(length)
    lanes = lanes_for(columns)
    for row, column, result in products(f, tile, (left, top), (right, start), steps, lanes):
        within = (column // lanes).known(0, columns // lanes - 1) * lanes
        f.fused.finish(((first_row + row) * splits + split) * columns + within, lanes, result)


def products(
    f: Grid,
    tile: Tile,
    left: tuple[Operand, Index],
    right: tuple[Operand, Index],
    steps: tuple[Index, Index, Index],
    lanes: int,
) -> Iterator[tuple[Index, Index, Expr]]:
    """Yield this thread's rows, columns and results, `lanes` at a time.

    Each operand comes with the tile's start in it. `steps` are the depth's first step, its stop and their
    count.
    """
    thread, (first_step, stop, length) = f.threads(tile.threads), steps
    loaders = _OperandLoader(f, *left, tile.rows, thread), _OperandLoader(f, *right, tile.columns, thread)
    thread_row, thread_column = divmod(thread, tile.columns // tile.thread_columns)
    row_starts = _vector_starts(thread_row, tile.rows, tile.thread_rows)
    column_starts = _vector_starts(thread_column, tile.columns, tile.thread_columns)
    sums = [[f.variable(f.literal(0, lanes=VECTOR)) for _ in column_starts] for _ in range(tile.thread_rows)]

    for loader in loaders:
        loader.fetch(first_step, stop)
    for number in f.range((length + SLICE - 1) // SLICE):
        for loader in loaders:
            loader.put()
        f.do("barrier")
        for loader in loaders:
            loader.fetch(first_step + (number + 1) * SLICE, stop)
        for step in f.range(SLICE):
            factors = [f.load(loaders[0].local[step, row], VECTOR) for row in row_starts]
            vectors = [f.load(loaders[1].local[step, column], VECTOR) for column in column_starts]
            for number_in_thread, row_sums in enumerate(sums):
                factor = lane_of(factors[number_in_thread // VECTOR], number_in_thread % VECTOR)
                for total, vector in zip(row_sums, vectors, strict=True):
                    total.set(f.fma(factor, vector, total.get()))
        f.do("barrier")

    for number_in_thread, row_sums in enumerate(sums):
        row = left[1] + row_starts[number_in_thread // VECTOR] + number_in_thread % VECTOR
        for column_start, total in zip(column_starts, row_sums, strict=True):
            for lane in range(0, VECTOR, lanes):
                column = right[1] + column_start + lane
                with f.inside((row, left[0].extent), (column, right[0].extent)):
                    yield row, column, total.get() if lanes == VECTOR else lane_of(total.get(), lane)
