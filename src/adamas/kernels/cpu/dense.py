"""Dense layers over sequences, in which each row of the batch is many *lines* of the product.

A transformer's weights do not stay in a core's cache from one use to the next. So a tile prefetches the panel
that comes after its own, and long sums go in slices that fit the first cache. A slice starts from the sums
that the one before it left, so each result has the same bits as in `convolution/direct.py`.
"""

from collections.abc import Callable, Iterator

from adamas.compiler.target import Placement
from adamas.graph.value import Value
from adamas.kernels.cpu.chip import LINE, Chip, part
from adamas.kernels.cpu.convolution.direct import GRADIENT_BAND
from adamas.kernels.cpu.elementwise import is_costly, vector_width
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.cpu.sparse import is_nonzero
from adamas.kernels.cpu.tiles import MAX_TILE_ROWS, Packed, panel_width, tile_rows
from adamas.kernels.index import Index, ceil_div, minimum, round_up
from adamas.kernels.language import Expr, Place, View

MIN_LINES = 8
_MIN_DEPTH, _MIN_VECTORS, _MIN_MATRIX = 32, 4, 128 * 128
_BAND = 132  # Whole tiles, and a sequence of 128 steps.
_UNROLL = 8
_PREFETCHED = 2  # Each tile prefetches so many rows of the next panel for each unrolled round.
_GROUPS_PER_THREAD, _TASKS_PER_THREAD = 3, 12


def fills_tiles(chip: Chip, product: Value) -> bool:
    """Return whether a matmul's matrix, or an `outer_sum`'s result, is large enough for these kernels."""
    return product.inputs[0].shape[-1] >= _MIN_DEPTH and product.shape[-1] >= _MIN_VECTORS * chip.lanes


def suits(chip: Chip, product: Value) -> bool:
    """Return whether a lowered product gains enough from these kernels, which take longer to compile."""
    left, attrs = product.inputs[0], product.attrs
    is_long = left.size // left.shape[-1] >= MIN_LINES
    gains = left.shape[-1] * product.shape[-1] >= _MIN_MATRIX or attrs.get("padded", False)
    return "threads" in attrs or (is_long and gains and fills_tiles(chip, product))


def matmul(f: CpuFrame) -> None:
    """Emit `a @ b` for a packed `b`. A unit of work is a band of lines by a group of columns."""
    a, columns = f.anchor.inputs[0], f.anchor.shape[-1]
    depth, panel = a.shape[-1], panel_width(f.chip, columns)
    left, lines = f.input(0, (0, depth)), f.count(a, a.size // depth)
    group = _group(f.chip, band := min(_BAND, lines.high), columns)
    if f.kernel.placement is Placement.BATCH:  # Even one band must give every thread its share.
        group = min(
            group, max(columns // (_GROUPS_PER_THREAD * f.anchor.attrs["threads"]) // panel, 1) * panel
        )
    groups, sums = ceil_div(columns, group), f.scratch(band + MAX_TILE_ROWS, group)

    for unit in _own_units(f, (lines + band - 1) // band * groups):
        top, start = unit // groups * band, unit % groups * group
        chosen = _Lines(f, left, top, part(lines, top, band).known(1, band))
        _multiply_group(f, chosen, start, sums)
        for line, result in () if _finishes_tiles(f) else chosen.results(sums):
            for offset, at, lanes in f.vectors_from(start, group, columns, vector_width(f, group)):
                f.fused.finish(line * columns + at, lanes, result(offset, lanes))


def _finishes_tiles(f: CpuFrame) -> bool:
    """Return whether each tile runs its own epilogue, so that the next tile hides its loads and stores."""
    is_whole = f.anchor.shape[-1] % panel_width(f.chip, f.anchor.shape[-1]) == 0
    return is_whole and not is_costly(f) and not f.anchor.attrs.get("padded", False)


def _group(chip: Chip, band: int, columns: int) -> int:
    """Return how many columns of a band take a quarter of the second cache, as whole panels."""
    groups = ceil_div(4 * band * columns, chip.l2_bytes // 4)
    return round_up(ceil_div(columns, groups), panel_width(chip, columns))


def _multiply_group(f: CpuFrame, lines: "_Lines", start: Index, sums: View) -> None:
    """Multiply these lines by the group of columns from `start` on, into `sums` unless tiles finish."""
    depth, columns, matrix = f.anchor.inputs[0].shape[-1], f.anchor.shape[-1], Packed.of(f.input(1))
    panel, panels = matrix.panel, sums.strides[0] // matrix.panel
    slices = ceil_div(4 * depth * min(panel, 32), f.chip.l1_bytes // 2)
    rounds = ceil_div(depth, slices * _UNROLL)
    slice_depth, finishes = rounds * _UNROLL, _finishes_tiles(f)

    for first, steps in f.blocks(depth, slice_depth):
        for column in f.range(part(ceil_div(columns, panel), start // panel, panels)):
            turn = first // slice_depth * panels + column + 1
            next_group, next_slice, next_column = turn.digits((0, ceil_div(depth, slice_depth), panels))
            following = matrix.at(
                0, next_slice * slice_depth, start + (next_group * panels + next_column) * panel
            )
            for number, slot, height in _tiles(f, lines.count, panel):
                tile = _Tile(f, height, panel, lambda n, at: sums[slot + n, column * panel + at])
                if slices > 1:
                    with f.when(f.number(first) > 0):
                        tile.load()
                sources = [lines.line(slot + n) for n in range(height)]
                corners = [line * columns + start + column * panel for line in sources]
                for corner in corners if finishes else ():
                    for at in range(0, panel, LINE):
                        f.prefetch_epilogue(corner + at)
                tile.accumulate(
                    steps,
                    lambda n, step: lines.left[sources[n], first + step],
                    lambda step, at: matrix.at(0, first + step, start + column * panel + at),
                    ahead=Place(following.buffer, following.at + number * (rounds * _PREFETCHED * panel)),
                )
                if not finishes:
                    tile.store()
                    continue
                with f.when(f.number(first + steps) < depth):
                    tile.store()
                with f.when(f.number(first + steps) >= depth):
                    for n, corner in enumerate(corners):
                        with f.inside((slot + n, lines.count)):  # An update in place must not run twice.
                            tile.finish(n, corner)


def _own_units(f: CpuFrame, units: Index) -> Iterator[Index]:
    """Yield this task's share of the units, however many rows the batch has."""
    if f.kernel.placement is not Placement.BATCH:
        yield from f.range(units)
        return
    tasks = min(_TASKS_PER_THREAD * f.anchor.attrs["threads"], units.high)
    (task,), each = f.tasks(tasks), (units + tasks - 1) // tasks
    first = f.index(f.number(task) * f.number(each), 0, (tasks - 1) * each.high)
    for number in f.range(part(units, first, each)):
        yield (first + number).known(0, units.high - 1)


class _Lines:
    """The lines of a band that are multiplied, each in a *slot*. If `padded`, those of zeros are left out."""

    def __init__(self, f: CpuFrame, left: View, top: Index, count: Index) -> None:
        self._f, self.left, self._top, self._all, self.count = f, left, top, count, count
        self._skips = f.anchor.attrs.get("padded", False)
        if not self._skips:
            return
        self._lines, self._slots = (f.scratch(count.high, dtype="int32") for _ in range(2))
        found = f.variable(f.number(0))
        for line in f.range(count):
            is_real = f.variable(is_nonzero(f, f.load(left[top + line, 0])))
            with f.when(is_real.get() ^ True):
                for at, lanes in f.vectors(left.strides[0], 4 * f.chip.lanes):
                    nonzero = f.convert(is_nonzero(f, f.load(left[top + line, at], lanes)), "int32")
                    is_real.set(is_real.get() | (f.fold(nonzero, Expr.__add__) > 0))
            f.store(self._lines[f.index(found.get(), 0, count.high - 1)], f.number(line))
            f.store(self._slots[line], f.select(is_real.get(), found.get(), -1))
            found.set(found.get() + f.convert(is_real.get(), "int64"))
        self.count = f.index(found.get(), 0, count.high)

    def line(self, slot: Index) -> Index:
        """Return the line in a slot. A tile that overhangs the last slot repeats it."""
        f, last = self._f, self._all.high - 1
        slot = minimum(slot, self.count - 1).known(0, last)
        return self._top + (f.index(f.load(self._lines[slot]), 0, last) if self._skips else slot)

    def results(self, sums: View) -> Iterator[tuple[Index, Callable[[Index, int], Expr]]]:
        """Yield each line of the band, with a function that gives a vector of its results."""
        f = self._f
        for line in f.range(self._all):
            if self._skips:
                slot = f.load(self._slots[line])
                place = f.index(f.select(slot < 0, 0, slot), 0, self._all.high - 1)
                yield self._top + line, lambda at, n: f.select(slot < 0, 0, f.load(sums[place, at], n))
            else:
                yield self._top + line, lambda at, n: f.load(sums[line, at], n)


def outer_sum(f: CpuFrame) -> None:
    """Add `a.T @ b` to the chunk's sum, which goes by in the order of its memory."""
    a, (depth, columns) = f.anchor.inputs[0], f.anchor.shape
    left, right, sums = f.input(0, (0, depth)), f.input(1, (0, columns)), f.output()
    lines, panel = f.count(a, a.size // depth), panel_width(f.chip, columns)
    group = _group(f.chip, band := min(GRADIENT_BAND, lines.high), columns)
    panels = Packed.of(f.scratch(1, group // panel, band, panel))
    # At such a stride, the lines of a tile would fall in few of the cache's sets.
    copy = f.scratch(band, depth, skew=LINE) if depth % 128 == 0 else None

    for top, count in f.blocks(lines, band):
        if copy:
            for line in f.range(count):
                for at, lanes in f.vectors(depth, 4 * f.chip.lanes):
                    f.store(copy[line, at], f.load(left[top + line, at], lanes))
        for start, _ in f.blocks(columns, group):
            for line in f.range(count):
                for offset, at, lanes in f.vectors_from(start, group, columns, panel):
                    f.store(panels.at(0, line, offset), f.load(right[top + line, at], lanes))
            for _, row, height in _tiles(f, Index(depth), panel):
                for offset, column, width in f.vectors_from(start, group, columns, panel):
                    tile = _Tile(f, height, width, lambda n, at: sums[row + n, column + at])
                    tile.prefetch_below()
                    tile.accumulate(
                        count,
                        lambda n, step: copy[step, row + n] if copy else left[top + step, row + n],
                        lambda step, at: panels.at(0, step, offset + at),
                    )
                    tile.add()


def _tiles(f: CpuFrame, count: Index, panel: int) -> Iterator[tuple[Index, Index, int]]:
    """Yield the number, first line and height of each tile. A constant count is covered exactly.

    Otherwise the last tiles are shorter by two, so that at most one line of many is wasted.
    """
    height = tile_rows(f.chip, panel, _BAND)
    tiles, less = (count + height - 1) // height, 2
    if count.is_constant:
        height, less = ceil_div(count.constant, tiles.constant), 1
    short = minimum((tiles * height - count).known(0, height - 1) // less, tiles)
    tall = (tiles - short).known(0, tiles.high)
    for number in f.range(tall):
        yield number, number * height, height
    for number in f.range(short):
        yield tall + number, tall * height + number * (height - less), height - less


class _Tile:
    """Sums in registers, which start from 0. `result(row, column)` is where they belong in memory."""

    def __init__(self, f: CpuFrame, height: int, width: int, result: Callable[[int, int], Place]) -> None:
        self._f, self._height, self._width, self._result = f, height, width, result
        self._columns = range(0, width, f.chip.lanes)
        self._sums = {
            (row, at): f.variable(f.literal(0, lanes=f.chip.lanes))
            for row in range(height)
            for at in self._columns
        }

    def prefetch_below(self) -> None:
        """Prefetch the sums of the tile below this one. Its own would come from memory too late."""
        for row, at in self._sums:
            if at % LINE == 0:
                self._f.do("prefetch", self._result(row + self._height, at))

    def load(self) -> None:
        for place, total in self._sums.items():
            total.set(self._f.load(self._result(*place), total.lanes))

    def store(self) -> None:
        for place, total in self._sums.items():
            self._f.store(self._result(*place), total.get())

    def finish(self, row: int, corner: Index) -> None:
        """Run the epilogue on one row, which starts at this element of the result."""
        for at in self._columns:
            self._f.fused.finish(corner + at, self._f.chip.lanes, self._sums[row, at].get())

    def add(self) -> None:
        for (row, at), total in self._sums.items():
            whole, lanes = total.get(), min(total.lanes, self._width - at)
            self._f.add_to(self._result(row, at), self._f.shuffle(whole, whole, range(lanes)))

    def accumulate(
        self,
        steps: Index,
        left: Callable[[int, Index], Place],
        right: Callable[[Index, int], Place],
        ahead: Place | None = None,
    ) -> None:
        """Add the products of so many steps. Meanwhile, prefetch a share of a panel from `ahead` on."""
        f = self._f

        def multiply(step: Index) -> None:
            vectors = {at: f.load(right(step, at), f.chip.lanes) for at in self._columns}
            for row in range(self._height):
                factor = f.load(left(row, step))
                for at, vector in vectors.items():
                    self._sums[row, at].set(f.fma(factor, vector, self._sums[row, at].get()))

        rounds, rest = divmod(steps, _UNROLL)
        for number in f.range(rounds):
            if ahead:
                for at in range(0, share := _PREFETCHED * self._width, LINE):
                    f.do("prefetch", Place(ahead.buffer, ahead.at + number * share + at))
            for step in range(_UNROLL):
                multiply(number * _UNROLL + step)
        for last in f.range(rest):
            multiply(rounds * _UNROLL + last)
