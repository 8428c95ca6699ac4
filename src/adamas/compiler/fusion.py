"""Grouping ops into kernels.

An *anchor* is an op with a loop nest of its own; every other op is *light*, and can be computed at any
element from its inputs. A light op joins the latest group that it reads, as an epilogue. If it reads no
group's result of its own size, it *floats*: each kernel that needs it computes it again, which is how
dropout masks and one-hot labels never reach memory. Last, a light op moves to the only group that reads
it when that stores no more bytes, which keeps the backward pass's arithmetic out of the forward pass.
"""

from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass, field

from adamas.compiler.plan import size_in_bytes
from adamas.compiler.target import Placement, Target
from adamas.graph.value import ELEMENTWISE, Value
from adamas.graph.walk import topological

LIGHT = ELEMENTWISE | {"constant", "positions", "random", "reshape", "broadcast", "write"}
REDUCTIONS = frozenset({"sum", "max"})
"""Anchors that compute their input as they read it. Other anchors read theirs from memory."""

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

    @property
    def anchor(self) -> Value | None:
        return None if self.first.op in LIGHT else self.first

    @property
    def writes(self) -> list[Value]:
        return [value for value in self.results if value.op == "write"]


def fuse(writes: list[Value], target: Target, apart: Set[Value]) -> list[Group]:
    """Groups in an order that can run. The writes in `apart` are plain copies, each in a group of its own."""
    fusion = _Fusion(writes, target, apart)
    fusion.join()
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
        self.order = [value for value in topological(writes) if value.op != "parameter"]
        self.target = target
        self.apart = apart
        self.in_memory = set(writes)
        for value in self.order:
            if value in apart or value.op not in LIGHT | REDUCTIONS:
                self.in_memory.update(map(unshaped, value.inputs))
        self.groups: dict[Group, int] = {}
        self.group_of: dict[Value, Group] = {}
        self.floating: dict[Value, int] = {}  # How many ops each takes to compute again.
        self.sources: dict[Value, list[Value]] = {}  # A value's inputs, seen through floating ones.
        self.readers: defaultdict[Value, list[Value]] = defaultdict(list)

    def join(self) -> None:
        for value in self.order:
            sources = self.sources[value] = _distinct(
                source for v in value.inputs for source in (self.sources[v] if v in self.floating else [v])
            )
            computed = [source for source in sources if source in self.group_of]
            cost = bool(value.inputs) + sum(self.floating.get(v, 0) for v in value.inputs)
            may_float = cost <= _MOST_FLOATING and not any(_same_space(value, v) for v in computed)
            if value.op == "reshape" or (value.op in LIGHT and may_float and value not in self.in_memory):
                self.floating[value] = cost
                continue
            group = max((self.group_of[v] for v in computed), key=self.groups.__getitem__, default=None)
            if group is None or not self._may_join(value, group):
                is_open = value not in self.apart and (value.op in LIGHT or self.target.takes_epilogue(value))
                group = Group(value, self.target.placement(value), is_open)
                self.groups[group] = len(self.groups)
            group.members.append(value)
            self.group_of[value] = group
            for source in sources:
                self.readers[source].append(value)

    def _may_join(self, value: Value, group: Group) -> bool:
        has_room = group.open and len(group.members) < _MOST_MEMBERS
        return has_room and value.op in LIGHT and value not in self.apart and _same_space(value, group.first)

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

    @staticmethod
    def _reads_once(reader: Value, value: Value) -> bool:
        return _same_space(reader.inputs[0] if reader.op in REDUCTIONS else reader, value)

    def _stored(self, value: Value) -> bool:
        group = self.group_of[value]
        return value in self.in_memory or any(self.group_of[r] is not group for r in self.readers[value])

    def finish(self) -> list[Group]:
        groups = [group for group in self.groups if group.members]
        for group in groups:
            sources = (source for member in group.members for source in self.sources[member])
            group.reads = _distinct(v for v in sources if self.group_of.get(v) is not group)
            group.results = [member for member in group.members if self._stored(member)]
        return groups


def _distinct(values: Iterable[Value]) -> list[Value]:
    return list(dict.fromkeys(values))
