"""What all of attention's kernels share: its operands as arrays, its masks, tasks and exponential."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

from adamas.compiler.target import Placement
from adamas.graph.attention.nodes import Attention, scores_shape
from adamas.graph.value import Value
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.index import Count, Index, ceil_div, minimum
from adamas.kernels.language import Expr, Place, View, polynomial

_TASK_PAIRS = 8192  # So many pairs of a query and a key are worth a task.
_UNROLLED_VECTORS = 16
_ROUNDER = 1.5 * 2**23 + 127  # Adding it leaves the nearest integer in the low bits, as a float32's exponent.
_POWER_OF_TWO = (1.0, 0.693147004, 0.240222424, 0.0555073358, 9.67151299e-3, 1.32647273e-3)
"""A minimax fit of `2 ** r` for `r` from -0.5 to 0.5, with a relative error of 1e-7."""


def exp_of_difference(x: Expr) -> Expr:
    """Return `exp(x)` for a score less the largest. It is exactly 0 for minus infinity, and keeps NaN."""
    k = x.builder
    x = k.select(x < -88, -88, x)
    rounded = k.fma(x, 1 / math.log(2), _ROUNDER)
    fraction = k.fma(x, 1 / math.log(2), _ROUNDER - rounded)
    power = k.reinterpret(k.reinterpret(rounded, "int32") << 23, "float32")
    return polynomial(fraction, _POWER_OF_TWO) * power


def or_zero(largest: Expr) -> Expr:
    """Return the largest score, or 0 if there is none, which leaves all powers 0."""
    return largest.builder.select(largest > -math.inf, largest, 0)


def reciprocal(total: Expr) -> Expr:
    """Return the factor that makes powers with this total add up to 1, or 0 if there are none."""
    k = total.builder
    return k.select(k.apply("equal", total, 0), 0, 1 / total)


@dataclass(frozen=True)
class Span:
    """A run of queries or of keys."""

    start: Index
    count: Index


@dataclass(frozen=True)
class Head:
    """One head of one row of the batch."""

    row: Index
    number: Index
    key_head: Index


class Operands:
    """The operands and the results of one kernel."""

    def __init__(self, f: CpuFrame) -> None:
        self.f, self.lanes = f, f.chip.lanes
        self.given = a = Attention.of(f.anchor, f.anchor.inputs)
        self.batch, self.heads, self.queries, self.keys = scores_shape(a)
        self.key_heads, self.depth, self.value_depth = *a.key.shape[2:], a.value.shape[3]
        self.group = self.heads // self.key_heads
        self.results = {result.attrs["array"]: self.view(slot) for slot, result in f.kernel.stores}
        self.terms = [*a.masks, *([] if a.bias is None else [a.bias])]

    def view(self, value: Value) -> View:
        """Return an operand as an array, in which any index reads an axis of length 1."""
        return View.broadcast(self.f.fused.buffer(value), value.shape)

    def units(self, *counts: int) -> Iterator[tuple[Index, ...]]:
        """Yield this worker's rows, each with the coordinates of its independent pieces of work."""
        f = self.f
        rows = f.rows if f.anchor.has_rows else Index(self.batch)
        if f.kernel.placement is not Placement.BATCH:
            yield from f.grid(rows, *counts)
            return
        total = rows * math.prod(counts)
        # Tasks take the pieces by turns, so a batch of any size has work for them all, or finds few empty.
        pairs = rows.high * self.heads * self.queries * self.keys
        tasks = min(total.high, ceil_div(pairs, _TASK_PAIRS), f.anchor.attrs["most_tasks"])
        (task,) = f.tasks(tasks)
        for turn in f.range((total - task + tasks - 1) // tasks):
            yield tuple((turn * tasks + task).known(0, total.high - 1).digits((rows.high, *counts)))

    def term(self, terms: list[Value], head: Head, query: Count, key: Count, lanes: int = 1) -> Expr:
        """Return the bias among `terms` for neighbouring keys, or minus infinity where a mask is false."""
        f, total = self.f, self.f.literal(0, lanes=lanes)
        for term in sorted(terms, key=lambda x: x.dtype == "bool"):
            place = self.view(term)[head.row, head.number, query, key]
            loaded = f.widen(f.load(place, lanes if term.shape[3] > 1 else 1), lanes)
            total = f.select(loaded, total, -math.inf) if term.dtype == "bool" else loaded
        return total

    def bias_and_is_seen(self, terms: list[Value], head: Head, query: Count, key: Index) -> tuple[Expr, Expr]:
        """Return what `terms` add to one score, and whether they let the query see the key."""
        bias = self.term(terms, head, query, key)
        return bias, self.f.apply("not_equal", bias, -math.inf)

    def trimmed(self, span: Span, is_kept: Callable[[Index], Expr]) -> tuple[Index, Index]:
        """Return where the first kept position lies in a span, and the place after the last, or else 0, 0."""
        f, most = self.f, span.count.high
        first, stop = f.variable(f.number(most)), f.variable(f.number(0))
        for at in f.range(span.count):
            kept = is_kept(span.start + at)
            first.set(f.select(kept & (stop.get() <= 0), f.number(at), first.get()))
            stop.set(f.select(kept, f.number(at + 1), stop.get()))
        end = f.index(stop.get(), 0, most)
        return minimum(f.index(first.get(), 0, most), end), end

    def along(self, depth: int) -> Iterator[tuple[Count, int]]:
        """Yield the start and lanes of each vector of a depth. The loop is unrolled unless it is long."""
        if depth > _UNROLLED_VECTORS * self.lanes:
            return self.f.vectors(depth)
        return ((at, min(self.lanes, depth - at)) for at in range(0, depth, self.lanes))

    def dot(self, depth: int, first: Callable[[Count], Place], second: Callable[[Count], Place]) -> Expr:
        """Return the dot product of two vectors, each given by the place of an element."""
        f = self.f
        widths = sorted({min(self.lanes, depth), depth % self.lanes} - {0})
        sums = {lanes: f.variable(f.literal(0, lanes=lanes)) for lanes in widths}
        for at, lanes in self.along(depth):
            sums[lanes].set(f.fma(f.load(first(at), lanes), f.load(second(at), lanes), sums[lanes].get()))
        return reduce(Expr.__add__, (f.fold(total.get(), Expr.__add__) for total in sums.values()))
