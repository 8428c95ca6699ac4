"""Grouping ops into kernels.

An *anchor* is an op with a loop nest of its own; every other op is *light*, and can be computed at any
element from its inputs. A light op joins the latest group that it reads, as an epilogue. If it reads no
group's result of its own size, it *floats*: each kernel that needs it computes it again, which is how
dropout masks and one-hot labels never reach memory. Last, a light op moves to the only group that reads
it when that stores no more bytes, which keeps the backward pass's arithmetic out of the forward pass.

A *view*, such as a slice, is light too, but reads other elements than the one that it gives. So it never
shares a kernel with what computes its input, unless that floats.
"""

from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass, field

from adamas.compiler.plan import size_in_bytes
from adamas.compiler.target import Placement, Target
from adamas.graph.value import ELEMENTWISE, Value
from adamas.graph.walk import dependents, topological

VIEWS = frozenset({"slice", "transpose", "at_time"})
LIGHT = ELEMENTWISE | VIEWS | {"constant", "positions", "random", "reshape", "broadcast", "write"}
REDUCTIONS = frozenset({"sum", "max"})
_WITH_PROLOGUE = REDUCTIONS | {"concatenate"}
"""Anchors that compute their inputs as they read them. Other anchors read theirs from memory."""

# These bound a kernel's compile time, and the depth to which its generator recurses.
_MOST_MEMBERS = 64
_MOST_FLOATING = 24


@dataclass(eq=False)
class Group:
    first: Value
    placement: Placement
    open: bool
    """Whether more ops may join."""
    members: list[Value] = field(default_factory=list)
    reads: list[Value] = field(default_factory=list)
    """Parameters, and results of other groups."""
    results: list[Value] = field(default_factory=list)
    """Members that reach memory."""
    viewed: set[Value] = field(default_factory=set)
    """Those of `reads` that are read through a view."""

    @property
    def has_rows(self) -> bool:
        return any(value.has_rows for value in (self.first, *self.first.inputs, *self.reads))

    @property
    def anchor(self) -> Value | None:
        return None if self.first.op in LIGHT else self.first

    @property
    def is_exchange(self) -> bool:
        return self.first.op == "exchange"

    @property
    def writes(self) -> list[Value]:
        return [value for value in self.results if value.op == "write"]


def fuse(writes: list[Value], target: Target, apart: Set[Value], *, eagerly: bool) -> list[Group]:
    """Groups in an order that can run. The writes in `apart` are plain copies, each in a group of its own.

    `eagerly`, a light op also joins a group that it does not read, which saves launches in a loop over time.
    """
    fusion = _Fusion(writes, target, apart)
    fusion.join(eagerly)
    fusion.sink()
    return fusion.finish()


def unshaped(value: Value) -> Value:
    """The value whose memory this one shares."""
    while value.op == "reshape":
        value = value.inputs[0]
    return value


def _same_space(a: Value, b: Value) -> bool:
    return a.size == b.size and a.has_rows == b.has_rows


class _Fusion:
    def __init__(self, writes: list[Value], target: Target, apart: Set[Value]) -> None:
        # What comes from the weights alone goes first, so that it stands between no anchor and its epilogue.
        order = topological(writes)
        from_rows = dependents(order, (value for value in order if value.has_rows))
        self.order = sorted((value for value in order if value.op != "parameter"), key=from_rows.__contains__)
        self.target = target
        self.apart = apart
        self.in_memory = set(writes)
        self.under_rows: set[Value] = set()  # Without rows, and so the same for every row that reads them.
        for value in self.order:
            if value in apart or value.op not in LIGHT | _WITH_PROLOGUE | {"result"}:
                self.in_memory.update(map(unshaped, value.inputs))
            elif value.has_rows:
                self.under_rows.update(unshaped(v) for v in value.inputs if not v.has_rows and v.size > 1)
        self.groups: dict[Group, int] = {}
        self.group_of: dict[Value, Group] = {}
        self.floating: dict[Value, int] = {}  # How many ops each takes to compute again.
        self.sources: dict[Value, list[Value]] = {}  # A value's inputs, seen through floating ones.
        self.viewed: dict[Value, set[Value]] = {}  # Those of them that it reads through a view.
        self.readers: defaultdict[Value, list[Value]] = defaultdict(list)

    def join(self, eagerly: bool) -> None:
        for value in self.order:
            floating = [v for v in value.inputs if v in self.floating]
            sources = self.sources[value] = _distinct(
                source for v in value.inputs for source in (self.sources[v] if v in self.floating else [v])
            )
            self.viewed[value] = set(
                sources if value.op in VIEWS else (source for v in floating for source in self.viewed[v])
            )
            cost = bool(value.inputs) + sum(self.floating[v] for v in floating)
            if value.op == "reshape" or (cost <= _MOST_FLOATING and self._may_float(value)):
                self.floating[value] = cost
                continue
            group = self._group_for(value, eagerly)
            group.members.append(value)
            self.group_of[value] = group
            for source in sources:
                self.readers[source].append(value)

    def _may_float(self, value: Value) -> bool:
        sources = self.sources[value]
        if value.op not in LIGHT or value in self.in_memory:
            return False
        if value in self.under_rows and sources and value.op not in VIEWS:
            return False
        direct = (v for v in sources if v in self.group_of and v not in self.viewed[value])
        return not any(_same_space(value, v) for v in direct)

    def _group_for(self, value: Value, eagerly: bool) -> Group:
        if value.op == "result":
            return self.group_of[value.inputs[0]]
        latest = max(
            (self.groups[self.group_of[v]] for v in self.sources[value] if v in self.group_of), default=-1
        )
        groups = list(self.groups)
        for group in groups[max(latest, 0) :][::-1] if eagerly else groups[latest : latest + 1]:
            if self._may_join(value, group):
                return group
        is_open = value.op in LIGHT or (
            value.op not in ("loop", "exchange") and self.target.takes_epilogue(value)
        )
        group = Group(value, self.target.placement(value), is_open and value not in self.apart)
        self.groups[group] = len(self.groups)
        return group

    def _may_join(self, value: Value, group: Group) -> bool:
        has_room = group.open and len(group.members) < _MOST_MEMBERS
        is_free = value.op in LIGHT and value not in self.apart
        views_it = any(self.group_of.get(source) is group for source in self.viewed[value])
        return has_room and is_free and not views_it and _same_space(value, group.first)

    def sink(self) -> None:
        for value in reversed(self.order):
            if value not in self.group_of or value.op not in LIGHT or value in self.in_memory:
                continue
            here, readers = self.group_of[value], self.readers[value]
            there = self.group_of[readers[0]]
            if there is here or len(there.members) >= 2 * _MOST_MEMBERS:
                continue
            if not all(self.group_of[r] is there and self._reads_once(r, value) for r in readers):
                continue
            exposed = [v for v in self.sources[value] if self.group_of.get(v) is here and not self._stored(v)]
            if sum(map(size_in_bytes, exposed)) <= size_in_bytes(value):
                here.members.remove(value)
                there.members.append(value)
                self.group_of[value] = there

    def _reads_once(self, reader: Value, value: Value) -> bool:
        space = reader.inputs[0] if reader.op in REDUCTIONS else reader
        return _same_space(space, value) and value not in self.viewed[reader]

    def _stored(self, value: Value) -> bool:
        group = self.group_of[value]
        return value in self.in_memory or any(self.group_of[r] is not group for r in self.readers[value])

    def finish(self) -> list[Group]:
        groups = [group for group in self.groups if group.members]
        for group in groups:
            sources = (source for member in group.members for source in self.sources[member])
            group.reads = _distinct(v for v in sources if self.group_of.get(v) is not group)
            group.results = [member for member in group.members if self._stored(member)]
            group.viewed = {source for member in group.members for source in self.viewed[member]}
        return groups


def _distinct(values: Iterable[Value]) -> list[Value]:
    return list(dict.fromkeys(values))
