"""The register-tiled product under every matmul and convolution, and the packed layout that it reads.

A tile is a few rows by one *panel* of columns, and stays in registers while the depth goes by: each step
loads the panel's vectors, and broadcasts one number of each row. So the left operand may lie anywhere,
while the right one is *packed* as (panel, depth, column in the panel), to be read straight through.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from adamas.kernels.cpu.chip import Chip, ChipBuilder
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.index import Count, Index, ceil_div, minimum, round_up
from adamas.kernels.language import Expr, Place, Variable, View

MAX_TILE_ROWS = 8  # Each row's address takes an integer register.
_UNROLLED_DEPTH = 9
_LONE_VECTORS = 8  # As many sums as keep the multipliers busy.


def panel_width(chip: Chip, columns: int) -> int:
    vectors = ceil_div(columns, chip.lanes)
    if chip.registers >= 32:
        return min(vectors, 4) * chip.lanes
    return (vectors if vectors <= 3 else 2) * chip.lanes


def tile_rows(chip: Chip, panel: int, rows: int) -> int:
    """Return the tile height that covers `rows` most cheaply, counting the last tile's wasted rows."""
    vectors = ceil_div(panel, chip.lanes)
    most = min((chip.registers - 1 - vectors) // vectors, MAX_TILE_ROWS)
    return min(range(most, 0, -1), key=lambda height: ceil_div(rows, height) * (max(height, most - 2) + 0.5))


@dataclass(frozen=True)
class Packed:
    """A stack of packed matrices."""

    view: View
    panel: int

    @staticmethod
    def shape(chip: Chip, matrices: int, depth: int, columns: int) -> tuple[int, int, int, int]:
        panel = panel_width(chip, columns)
        return matrices, ceil_div(columns, panel), depth, panel

    @staticmethod
    def of(view: View) -> "Packed":
        return Packed(view, view.strides[2])

    def at(self, matrix: Count, depth: Count, column: Index) -> Place:
        return self.view[matrix, column // self.panel, depth, column % self.panel]


def multiply(
    f: ChipBuilder,
    rows: Count,
    columns: Count,
    depth: Sequence[Count],
    *,
    left: Callable[..., Place],
    right: Callable[..., Place],
    result: Callable[[Index, Index], Place],
    accumulate: bool | Expr = False,
    is_right_padded: bool = False,
    height: int = 0,
) -> None:
    """Emit `result(row, column) = sum(left(row, *step) * right(column, *step))` over the loops of `depth`.

    A count that is known only at run time is rounded up to whole tiles. All three operands must then have
    room for `MAX_TILE_ROWS` more rows, or for a whole panel, and what is computed there is junk. If
    `is_right_padded`, a last short vector of columns is loaded whole, which is much quicker. `height`
    overrules the usual choice of a tile's rows.
    """
    rows, columns = Index.of(rows), Index.of(columns)
    panel = panel_width(f.chip, columns.high)
    height = height or tile_rows(f.chip, panel, rows.high)
    if rows == Index(1) and columns.is_constant:  # Alone, a row takes several panels at once.
        panel *= _LONE_VECTORS * f.chip.lanes // panel
    unroll = math.prod(Index.of(count).high for count in depth) <= _UNROLLED_DEPTH

    def narrowed(total: Variable, lanes: int) -> Variable:
        return (
            total if total.lanes == lanes else f.variable(f.shuffle(total.get(), total.get(), range(lanes)))
        )

    def tile(first_row: Index, height: int, first_column: Index, width: int) -> None:
        vectors = [(first_column + at, min(f.chip.lanes, width - at)) for at in range(0, width, f.chip.lanes)]
        widths = [f.chip.lanes if is_right_padded else lanes for _, lanes in vectors]
        sums = [[f.variable(f.literal(0, lanes=lanes)) for lanes in widths] for _ in range(height)]
        for step in f.grid(*depth, unroll=unroll):
            loaded = [
                f.load(right(column, *step), lanes)
                for (column, _), lanes in zip(vectors, widths, strict=True)
            ]
            for row, row_sums in enumerate(sums):
                factor = f.load(left(first_row + row, *step))
                for total, vector in zip(row_sums, loaded, strict=True):
                    total.set(f.fma(factor, vector, total.get()))
        totals = [
            (result(first_row + row, column), narrowed(total, lanes))
            for row, row_sums in enumerate(sums)
            for total, (column, lanes) in zip(row_sums, vectors, strict=True)
        ]
        if accumulate:
            with f.when(accumulate) if isinstance(accumulate, Expr) else nullcontext():
                for place, total in totals:
                    total.set(f.load(place, total.lanes) + total.get())
        for place, total in totals:
            f.store(place, total.get())

    def tiles_of_panel(first_column: Index, width: int) -> None:
        if not rows.is_constant:
            for number in f.range((rows + height - 1) // height):
                tile(number * height, height, first_column, width)
            return
        count = ceil_div(rows.constant, height)
        shorter, taller_count = divmod(rows.constant, count)
        for number in f.range(taller_count):
            tile(number * (shorter + 1), shorter + 1, first_column, width)
        for number in f.range(count - taller_count):
            tile(number * shorter + taller_count * (shorter + 1), shorter, first_column, width)

    for number in f.range(columns // panel if columns.is_constant else (columns + panel - 1) // panel):
        tiles_of_panel(number * panel, panel)
    if columns.is_constant and (rest := columns.constant % panel):
        tiles_of_panel(columns - rest, rest)


def with_single_row_branch(f: CpuFrame, rows: Index) -> Iterator[Index]:
    """Yield `rows`. In inference, a single row gets a branch of its own, in which it is the constant 1.

    That spares it the rest of a tile. Each of its sums has the same order, and so the same bits.
    """
    if not (f.anchor.attrs.get("lone_row") and rows.low <= 1 < rows.high):
        yield rows
        return
    with f.when(f.number(rows) <= 1):
        yield Index(1)
    with f.when(f.number(rows) > 1):
        yield rows


def copy_block(
    f: ChipBuilder,
    rows: Count,
    columns: Count,
    source: Callable[[Index, Index], Place],
    target: Callable[[Index, Index], Place],
) -> None:
    """Copy a block along whose rows both sides are contiguous, at least for a vector at a time."""
    lanes, columns = f.chip.lanes, Index.of(columns)
    for row in f.range(rows):
        for vector in f.range(columns // lanes):
            f.store(target(row, vector * lanes), f.load(source(row, vector * lanes), lanes))
        for rest in f.range(columns % lanes):
            column = columns // lanes * lanes + rest
            f.store(target(row, column), f.load(source(row, column)))


def transpose_block(
    f: ChipBuilder,
    rows: Count,
    columns: Count,
    source: Callable[[Index, Index], Place],
    target: Callable[[Index, Index], Place],
) -> None:
    """Copy a block whose source is contiguous down its columns, a square of registers at a time."""
    side = min(f.chip.lanes, 8)
    rows, columns = Index.of(rows), Index.of(columns)
    for across, down in f.grid(columns // side, rows // side):
        for top in (down * side + first for first in range(0, side, 4)):
            for i, vector in enumerate(four_columns(f, lambda lane: source(top, across * side + lane), side)):
                f.store(target(top + i, across * side), vector)
    whole_rows, whole_columns = rows // side * side, columns // side * side
    for rest, row in f.grid(columns % side, rows) if (columns % side).high else ():
        f.store(target(row, whole_columns + rest), f.load(source(row, whole_columns + rest)))
    for column, rest in f.grid(whole_columns, rows % side) if (rows % side).high else ():
        f.store(target(whole_rows + rest, column), f.load(source(whole_rows + rest, column)))


def four_columns(f: ChipBuilder, start: Callable[[int], Place], lanes: int) -> list[Expr]:
    """Return four vectors of 4 or 8 lanes. In each lane they hold the four numbers from `start(lane)` on."""
    # Loading each 128 bits where they belong spares the shuffles that cross them, which are slow.
    quads = [f.load(start(lane), 4) for lane in range(lanes)]
    four = quads if lanes == 4 else [f.shuffle(quads[i], quads[i + 4], range(8)) for i in range(4)]

    def mixed(a: Expr, b: Expr, picks: tuple[int, ...]) -> Expr:
        """Shuffle each group of four lanes. Picks from 4 on are lanes of `b`."""
        return f.shuffle(
            a, b, [first + n % 4 + n // 4 * lanes for first in range(0, lanes, 4) for n in picks]
        )

    pairs = [[mixed(four[i], four[i + 1], picks) for i in (0, 2)] for picks in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mixed(a, b, picks) for a, b in pairs for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]


def pack(f: CpuFrame) -> None:
    """Pack a stack of matrices, or their transposes. The columns past the last are left as they were."""
    matrices, _, depth, _ = f.anchor.shape
    source, packed = f.input(0), Packed.of(f.output())
    columns = f.anchor.inputs[0].shape[1 if f.anchor.attrs["transposed"] else 2]
    band = round_up(ceil_div(16384, columns), 8)
    matrix, number = f.tasks(matrices, ceil_div(depth, band))
    start = number * band

    def target(row: Index, column: Index) -> Place:
        return packed.at(matrix, start + row, column)

    count = minimum(depth - start, band)
    if f.anchor.attrs["transposed"]:
        transpose_block(f, count, columns, lambda row, column: source[matrix, column, start + row], target)
    else:
        copy_block(f, count, columns, lambda row, column: source[matrix, start + row, column], target)
