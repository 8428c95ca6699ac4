"""Small products beside an embedding, which use each entry once however often a block looks it up.

A *line* is one row of the product, and has one index. Lines that share an index share a *slot*. Each kernel
finds the slots for itself, since two kernels' blocks need not be the same rows.
"""

from collections.abc import Iterator

from adamas.kernels.cpu.chip import LINE
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.cpu.tiles import MAX_TILE_ROWS, Packed, copy_block, multiply
from adamas.kernels.index import Index, round_up
from adamas.kernels.indexing import clamped
from adamas.kernels.language import View

_BAND = 96
_BUCKETS_PER_LINE = 4


class _Slots:
    """Assigns a slot to each line, through a hash table.

    A bucket remembers only its last index. An index that is pushed out merely takes another slot.
    """

    def __init__(self, f: CpuFrame) -> None:
        indices, entries = f.anchor.inputs[2], f.anchor.attrs["entries"]
        self.f, self.lines = f, f.count(indices, indices.size)
        self.most = most = self.lines.high
        size = 1 << (min(entries, _BUCKETS_PER_LINE * most) - 1).bit_length()
        self.slots, self.firsts = f.scratch(most, dtype="int32"), f.scratch(most, dtype="int32")
        bucket_indices, bucket_slots = f.scratch(size, dtype="int32"), f.scratch(size, dtype="int32")
        for at, lanes in f.vectors(size):
            f.store(bucket_indices[at], f.literal(-1, "int32", lanes))
            f.store(bucket_slots[at], f.literal(0, "int32", lanes))
        count = f.variable(f.literal(0, "int32"))
        for line in f.range(self.lines):  # Without a branch, which would be mispredicted.
            index = clamped(f, f.input(2, (0,))[line], entries)
            bucket, number = index % size, f.number(index, "int32")
            is_new = f.apply("not_equal", f.load(bucket_indices[bucket]), number)
            slot = f.select(is_new, count.get(), f.load(bucket_slots[bucket]))
            f.store(self.firsts[f.index(count.get(), 0, most - 1)], f.number(line))
            for place, value in (
                (bucket_indices[bucket], number),
                (bucket_slots[bucket], slot),
                (self.slots[line], slot),
            ):
                f.store(place, value)
            count.set(count.get() + f.convert(is_new, "int32"))
        self.count = f.index(count.get(), 1, most)

    def of(self, line: Index) -> Index:
        return self.f.index(self.f.load(self.slots[line]), 0, self.most - 1)

    def first_line(self, slot: Index) -> Index:
        return self.f.index(self.f.load(self.firsts[slot]), 0, self.most - 1)

    def scratch_rows(self, width: int) -> View:
        """Return scratch memory with a row of `width` for each slot."""
        return self.f.scratch(self.most + MAX_TILE_ROWS, width, skew=LINE)

    def totals(self, operand: int) -> View:
        """Return, for each slot, the sum of an operand's lines that share it, added in their order."""
        f, width = self.f, self.f.anchor.inputs[operand].shape[-1]
        source, totals = f.input(operand, (0, width)), self.scratch_rows(width)
        for slot in f.range(self.count):
            for at, lanes in f.vectors(width, 4 * f.chip.lanes):
                f.store(totals[slot, at], f.literal(0, lanes=lanes))
        for line in f.range(self.lines):
            slot = self.of(line)
            for at, lanes in f.vectors(width, 4 * f.chip.lanes):
                f.add_to(totals[slot, at], f.load(source[line, at], lanes))
        return totals

    def bands(self) -> Iterator[tuple[Index, Index, View]]:
        """Yield each band's first slot, its number of slots, and a copy of their left operands."""
        f, depth = self.f, self.f.anchor.inputs[0].shape[-1]
        source, copy = f.input(0, (0, depth)), f.scratch(_BAND + MAX_TILE_ROWS, depth, skew=LINE)
        for first, count in f.blocks(self.count, _BAND):
            copy_block(
                f, count, depth, lambda n, at: source[self.first_line(first + n), at], lambda *at: copy[at]
            )
            yield first, count, copy


def matmul(f: CpuFrame) -> None:
    """Emit `a @ b`. If `merged`, a slot's first line gets the sum of its results, and the rest zeros."""
    depth, columns, merged = f.anchor.inputs[0].shape[-1], f.anchor.shape[-1], f.anchor.attrs["merged"]
    slots, matrix, width = _Slots(f), Packed.of(f.input(1)), round_up(columns, f.chip.lanes)
    sums = slots.scratch_rows(width)

    def multiply_band(first: Index, count: Index, left: View, start: Index) -> None:
        multiply(
            f,
            count,
            width,
            [depth],
            left=lambda row, step: left[start + row, step],
            right=lambda column, step: matrix.at(0, step, column),
            result=lambda row, column: sums[first + row, column],
        )

    if merged:
        totals = slots.totals(0)
        for first, count in f.blocks(slots.count, _BAND):
            multiply_band(first, count, totals, first)
    else:
        for band in slots.bands():
            multiply_band(*band, Index(0))
    for line in f.range(slots.lines):
        slot = slots.of(line)
        is_first = f.apply("equal", f.number(slots.first_line(slot)), f.number(line))
        for at, lanes in f.vectors(columns):
            result = f.load(sums[slot, at], lanes)
            f.fused.finish(line * columns + at, lanes, f.select(is_first, result, 0) if merged else result)


def outer_sum(f: CpuFrame) -> None:
    slots, sums = _Slots(f), f.output()
    totals = slots.totals(1)
    for first, count, left in slots.bands():
        multiply(
            f,
            f.anchor.shape[0],
            f.anchor.shape[1],
            [count],
            left=lambda row, slot: left[slot, row],
            right=lambda column, slot: totals[first + slot, column],
            result=lambda row, column: sums[row, column],
            accumulate=True,
        )
