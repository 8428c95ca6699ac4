"""Computing a kernel's light ops at any element: the prologues and epilogues of every family.

Every value is row-major, so an element is named by one flat index, and a reshape costs nothing.
"""

import math
from collections.abc import Sequence
from itertools import groupby

from adamas.compiler.fusion import VIEWS, unshaped
from adamas.compiler.plan import Kernel
from adamas.graph import counter, views
from adamas.graph.value import ELEMENTWISE, Value
from adamas.graph.walk import topological
from adamas.kernels import functions
from adamas.kernels.index import Index
from adamas.kernels.language import Buffer, Builder, Expr, Place

_Computed = dict[tuple[Value, Index, int], Expr]


class Fused:
    """Emits the light ops of one kernel, and holds the buffer of each of its slots."""

    def __init__(self, k: Builder, kernel: Kernel, first_row: Index, time: Index) -> None:
        self.k = k
        self.kernel = kernel
        self.first_row = first_row
        self.time = time
        self.prefetches = False
        """Whether to ask early for a later row, where it lies too far off for a CPU to guess."""
        self.buffers = {slot: k.buffer(slot.dtype) for slot in kernel.slots}

    def buffer(self, value: Value) -> Buffer:
        return self.buffers[unshaped(value)]

    def read(self, value: Value, at: Index, lanes: int) -> Expr:
        """Compute `lanes` neighbouring elements of `value`."""
        return self.k.widen(self._value(value, at, lanes, {}), lanes)

    def read_all(self, values: Sequence[Value], at: Index, lanes: int) -> list[Expr]:
        """Compute the same elements of several values, sharing the ops that they have in common."""
        known: _Computed = {}
        return [self.k.widen(self._value(value, at, lanes, known), lanes) for value in values]

    def finish(self, at: Index, lanes: int, result: Expr | None = None) -> None:
        """Given the anchor's `result` at these elements, run the epilogue and store what it makes."""
        known: _Computed = {}
        if self.kernel.anchor is not None and result is not None:
            known[self.kernel.anchor, at, lanes] = result
        # Everything is read before anything is stored, since an update overwrites its own input.
        values = [self._value(value, at, lanes, known) for _, value in self.kernel.stores]
        for (slot, stored), value in zip(self.kernel.stores, values, strict=True):
            place = at if slot.size == stored.size else self._at_present_time(slot, at)
            self.k.store(Place(self.buffers[slot], place), self.k.widen(value, lanes))

    def _at_present_time(self, sequence: Value, at: Index) -> Index:
        """Return where an element of the present time's entry lies in its sequence."""
        length = sequence.shape[1]
        row, element = divmod(at, size := sequence.size // length)
        place = (row * length + self.time.known(0, length - 1)) * size + element
        if self.prefetches and self.kernel.rows > 1:
            self.k.do("prefetch", Place(self.buffer(sequence), place + sequence.size))
        return place

    def longest_run(self, *prologues: Value) -> int:
        """Return how many neighbours stay together through the epilogue's and `prologues`' views."""
        stored = [value for _, value in self.kernel.stores]
        values = topological([*stored, *prologues], stop=lambda value: value == self.kernel.anchor)
        broadcasting = (v for v in values if v.op in ELEMENTWISE or v.op in ("broadcast", "seeded_random"))
        runs = (_runs(v, source) for v in broadcasting for source in v.inputs)
        # A view with no run at all has its lanes read one by one, which leaves the rest its vectors.
        viewed = (run for v in values if v.op in VIEWS and (run := _view_run(v)) > 1)
        return math.gcd(stored[0].size, *(run[0][0] for run in runs if len(run) > 1), *viewed)

    def _value(self, value: Value, at: Index, lanes: int, known: _Computed) -> Expr:
        """Compute these elements, unless they are `known`. If all are the same, the result has one lane."""
        if (value, at, lanes) not in known:
            known[value, at, lanes] = self._compute(value, at, lanes, known)
        return known[value, at, lanes]

    def _compute(self, value: Value, at: Index, lanes: int, known: _Computed) -> Expr:
        k = self.k
        match value.op:
            case "parameter":
                return k.load(Place(self.buffers[value], at), lanes)
            case "constant":
                return k.literal(value.attrs["number"], value.dtype)
            case "positions":
                return k.number(at, "int32", lanes)
            case "reshape":
                return self._value(value.inputs[0], at, lanes, known)
        if value.op in VIEWS:
            return self._view(value, at, lanes, known)
        inputs = [self._broadcast(value, source, at, lanes, known) for source in value.inputs]
        match value.op:
            case "broadcast":
                return inputs[0]
            case "random":
                row, element = divmod(at, value.size)
                place = inputs[1] + k.number(self.first_row + row if value.has_rows else 0, "uint32")
                elements = k.number(element, "uint32", lanes)
                if element.high + lanes > value.size:  # The vector may span rows.
                    later = elements / value.size
                    place, elements = place + later, elements - later * value.size
                key = counter.row_key(inputs[0], value.attrs["stream"], place)
                return _fraction(counter.uniform_bits(key, elements))
            case "seeded_random":
                return _fraction(counter.seeded_bits(seed_bits(inputs[0]), k.convert(inputs[1], "uint32")))
        return functions.apply(value.op, value.dtype, *inputs)

    def _view(self, value: Value, at: Index, lanes: int, known: _Computed) -> Expr:
        source, run = value.inputs[0], _view_run(value)
        if value.op == "at_time":
            return self._value(source, self._at_present_time(source, at), lanes, known)
        if value.op == "row_view":
            first_row = self.first_row.known(0, source.shape[0] - 1)
            return self._value(source, first_row * value.size + at, lanes, known)
        if (at % run).high + lanes > run:
            return self.k.vector([self._view(value, at + lane, 1, known) for lane in range(lanes)])
        if value.op == "transpose":
            places = dict(zip(value.attrs["axes"], at.digits(value.shape), strict=True))
            parts = (places[axis] * math.prod(source.shape[axis + 1 :]) for axis in places)
            return self._value(source, sum(parts, Index(0)), lanes, known)
        axis, picked = value.attrs["axis"], views.picked(value)
        after = math.prod(value.shape[axis + 1 :])
        outer, within = divmod(at, len(picked) * after)
        if picked.step != 1:
            within = within // after * (picked.step * after) + within % after
        return self._value(source, (outer * source.shape[axis] + picked.start) * after + within, lanes, known)

    def _broadcast(self, value: Value, source: Value, at: Index, lanes: int, known: _Computed) -> Expr:
        """Compute the elements of `source` that lie under these elements of `value`."""
        runs = _runs(value, source)
        if len(runs) > 1 and (at % runs[0][0]).high + lanes > runs[0][0]:
            return self.k.vector(
                [self._broadcast(value, source, at + lane, 1, known) for lane in range(lanes)]
            )
        place, stride, outer = Index(0), 1, at
        for number, (length, kept) in enumerate(runs, 1):
            outer, coordinate = (outer, outer) if number == len(runs) else divmod(outer, length)
            if kept:
                place, stride = place + coordinate * stride, stride * length
        return self._value(source, place, lanes if runs and runs[0][1] else 1, known)


def _fraction(bits: Expr) -> Expr:
    """Return the uniform number of a random integer."""
    return bits.builder.convert(bits.builder.reinterpret(bits, "int32"), "float32") * (1 / counter.RESOLUTION)


def seed_bits(fraction: Expr) -> Expr:
    """Return the random integer of a uniform number, for `counter.seeded_bits`."""
    k = fraction.builder
    return k.reinterpret(k.convert(fraction * counter.RESOLUTION, "int32"), "uint32")


def _view_run(value: Value) -> int:
    """Return how many of a view's neighbouring elements at a time are neighbours in its input too."""
    if value.op == "slice":
        return math.prod(value.shape[value.attrs["axis"] + (views.picked(value).step != 1) :])
    moved = [place for place, axis in enumerate(value.attrs.get("axes", ())) if place != axis]
    return math.prod(value.shape[max(moved, default=0) + 1 :])


def _runs(value: Value, source: Value) -> list[tuple[int, bool]]:
    """Describe how `source` is broadcast to `value`, from the last axis on.

    Each pair has the size of a run of neighbouring axes, and whether `source` has those axes or lacks them.
    """
    lengths = (1,) * (len(value.shape) - len(source.shape)) + source.shape
    axes = [(length, own == length) for length, own in zip(value.shape, lengths, strict=True) if length != 1]
    return [(abs(math.prod(n for n, _ in run)), kept) for kept, run in groupby(axes[::-1], lambda a: a[1])]
