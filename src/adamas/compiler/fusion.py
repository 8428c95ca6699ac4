"""Grouping ops into kernels.

An *anchor* is an op with a loop nest of its own. Every other op is *light*, and can be computed at any
element from its inputs. A light op joins the latest group that it reads, as an epilogue. If it reads no
group's result of its own size, it *floats*: each kernel that needs it computes it again, which is how
dropout masks and one-hot labels never reach memory. Last, a light op moves to the only group that reads
it when that stores no more bytes, which keeps the backward pass's arithmetic out of the forward pass.
Light ops without rows that wait for the same groups are *siblings*, and share a kernel, as the gated writes
of a weight and its moments do.

A *view*, such as a slice, is light too, but reads other elements than the one that it gives. So it never
shares a kernel with the op that computes its input, unless that op floats. An *alias* (see `row_inference`)
is in no group: kernels read it from memory, as they do a parameter.
"""

from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass, field

from adamas.compiler.plan import size_in_bytes
from adamas.compiler.scalars import awaited_scalars, counters_in, from_counters
from adamas.compiler.target import Placement, Target
from adamas.graph import gelu
from adamas.graph.value import ELEMENTWISE, Value
from adamas.graph.walk import topological

ALIASES = frozenset({"as_rows", "as_array"})
VIEWS = frozenset({"slice", "transpose", "at_time", "row_view"})
LIGHT = (
    ELEMENTWISE
    | VIEWS
    | {"constant", "positions", "random", "seeded_random", "reshape", "broadcast", "write"}
)
COSTLY = frozenset(
    {"exp", "expm1", "log", "log1p", "erf", "elu", "tanh", "sigmoid", "softplus", "sin", "cos", "arctan2"}
    | gelu.OPS
)
"""The elementwise ops that take a dozen instructions or more."""
REDUCTIONS = frozenset({"sum", "max"})
_COMPUTE_THEIR_INPUTS = LIGHT | REDUCTIONS | {"concatenate", "result"}
"""The ops whose kernels can compute an input as they read it. Other ops read their inputs from memory."""
_WITHOUT_EPILOGUE = frozenset({"loop", "exchange", "scatter", "sort_runs", "merge_runs"})

# These bound a kernel's compile time, and the depth to which its generator recurses.
_MAX_MEMBERS = 64
_MAX_FLOATING_OPS = 24
_SHORT_ROW = 256  # Storing so many elements for each row costs little memory.


@dataclass(eq=False)
class Group:
    """The ops that will become one kernel."""

    first: Value
    placement: Placement
    is_open: bool
    """Whether more ops may join."""
    number: int
    """Its place in the order in which groups were made, which is an order that can run."""
    members: list[Value] = field(default_factory=list)
    reads: list[Value] = field(default_factory=list)
    """The parameters, aliases and results of other groups that it reads."""
    results: list[Value] = field(default_factory=list)
    """The members that are stored in memory."""
    viewed: set[Value] = field(default_factory=set)
    """The values in `reads` that it reads through a view."""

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


def fuse(writes: list[Value], target: Target, copies: Set[Value], *, eagerly: bool) -> list[Group]:
    """Return the groups, in an order that can run.

    Each of the writes in `copies` gets a group of its own, which only copies a stored value. With `eagerly`,
    a light op may also join a group that it does not read, which saves launches in a time loop.
    """
    fusion = _Fusion(writes, target, copies)
    fusion.join(eagerly)
    fusion.sink()
    return fusion.finish()


def unshaped(value: Value) -> Value:
    """Return `value` without the reshapes at its top."""
    while value.op == "reshape":
        value = value.inputs[0]
    return value


def storage_of(value: Value) -> Value:
    """Return the value whose memory this one shares, looking through reshapes and aliases."""
    while value.op == "reshape" or value.op in ALIASES:
        value = value.inputs[0]
    return value


def has_inferred_rows(order: Iterable[Value]) -> bool:
    """Return whether a graph had fixed shapes, as a user's step has, before `row_inference` gave it rows.

    Some rules hold only for those. They change the size of a row loop's blocks, and so the order of its sums,
    and a network must train to the same bits as it did in the release that wrote its checkpoint.
    """
    return any("fixed_rows" in value.attrs for value in order)


def _phases(order: list[Value], last: int) -> dict[Value, int]:
    """Number the phases of a step, which work by turns on the weights alone and on rows, up to `last`."""
    phases: dict[Value, int] = {}
    for value in order:
        latest = max((phases[source] for source in value.inputs), default=0)
        phases[value] = min(latest + (latest % 2 != value.has_rows), last)
    return phases


def _has_same_elements(a: Value, b: Value) -> bool:
    return a.size == b.size and a.has_rows == b.has_rows


def _distinct(values: Iterable[Value]) -> list[Value]:
    return list(dict.fromkeys(values))


class _Fusion:
    def __init__(self, writes: list[Value], target: Target, copies: Set[Value]) -> None:
        order = topological(writes)
        self.has_inferred_rows = has_inferred_rows(order)
        phases = _phases(order, last=len(order) if self.has_inferred_rows else 1)
        computed = (value for value in order if value.op != "parameter" and value.op not in ALIASES)
        # What comes from the weights alone goes first, so that it stands between no anchor and its epilogue.
        self.order = sorted(computed, key=phases.__getitem__)
        self.target = target
        self.copies = copies
        self.must_be_stored = set(writes)
        self.read_by_every_row: set[Value] = set()
        for value in order:
            if value in copies or value.op not in _COMPUTE_THEIR_INPUTS:
                self.must_be_stored.update(map(unshaped, value.inputs))
            elif value.has_rows:
                self.read_by_every_row.update(
                    unshaped(v) for v in value.inputs if not v.has_rows and v.size > 1
                )
        counters = counters_in(order)
        self.awaited = awaited_scalars(order) if counters else set()
        self.from_counters = from_counters(order, counters) if counters else set()
        self.groups: list[Group] = []
        self.group_of: dict[Value, Group] = {}
        self.floating: dict[Value, int] = {}  # How many ops it takes to compute each again.
        self.sources: dict[Value, list[Value]] = {}  # A value's inputs, looking through floating ones.
        self.viewed: dict[Value, set[Value]] = {}  # The sources that a value reads through a view.
        self.readers: defaultdict[Value, list[Value]] = defaultdict(list)
        self.siblings: defaultdict[tuple[frozenset[Group], int], list[Group]] = defaultdict(list)

    def join(self, eagerly: bool) -> None:
        """Let each value float, or put it in a group."""
        for value in self.order:
            sources: list[Value] = []
            viewed: set[Value] = set()
            cost = 1 if value.inputs else 0
            for source in value.inputs:
                if source in self.floating:
                    sources += self.sources[source]
                    viewed |= self.viewed[source]
                    cost += self.floating[source]
                else:
                    sources.append(source)
            self.sources[value] = _distinct(sources)
            self.viewed[value] = set(sources) if value.op in VIEWS else viewed
            if value.op == "reshape" or (cost <= _MAX_FLOATING_OPS and self._may_float(value)):
                self.floating[value] = cost
                continue
            group = self._group_for(value, eagerly)
            group.members.append(value)
            self.group_of[value] = group
            for source in self.sources[value]:
                self.readers[source].append(value)

    def _may_float(self, value: Value) -> bool:
        sources = self.sources[value]
        if value.op not in LIGHT or value in self.must_be_stored or value in self.from_counters:
            return False
        if value in self.read_by_every_row and sources and value.op not in VIEWS:
            return False
        if value.op in COSTLY and value.has_rows and value.size <= _SHORT_ROW and self.has_inferred_rows:
            return False
        direct = (v for v in sources if v in self.group_of and v not in self.viewed[value])
        return not any(_has_same_elements(value, v) for v in direct)

    def _group_for(self, value: Value, eagerly: bool) -> Group:
        if value.op == "result":
            return self.group_of[value.inputs[0]]
        stored = map(storage_of, self.sources[value])
        earlier = frozenset(self.group_of[v] for v in stored if v in self.group_of)
        latest = max((group.number for group in earlier), default=-1)
        candidates = self.groups[max(latest, 0) :][::-1] if eagerly else self.groups[latest : latest + 1]
        totals = [group for group in earlier if group.first.op == "sum_chunks"]
        if self.has_inferred_rows and len(totals) > 1 and self.groups[latest] in totals:
            candidates = []  # One weight's update would have to wait for another's.
        siblings = self.siblings[earlier, value.size] if len(earlier) > 1 and not value.has_rows else []
        for group in (*candidates, *siblings[-1:]):
            if self._may_join(value, group):
                return group
        group = Group(value, self.target.placement(value), self._takes_epilogue(value), len(self.groups))
        self.groups.append(group)
        if group.anchor is None:
            siblings.append(group)
        return group

    def _takes_epilogue(self, value: Value) -> bool:
        if value.op in LIGHT:
            return value not in self.copies
        if value.op in _WITHOUT_EPILOGUE or value.attrs.get("touched_only"):
            return False
        return self.target.takes_epilogue(value)

    def _may_join(self, value: Value, group: Group) -> bool:
        if not group.is_open or len(group.members) >= _MAX_MEMBERS:
            return False
        if value.op not in LIGHT or value in self.copies or not _has_same_elements(value, group.first):
            return False
        if value not in self.awaited and value.op != "write" and not self.awaited.isdisjoint(group.members):
            return False  # Whatever this op waits for would hold up all that reads the group's scalar.
        from_memory = (v for v in self.sources[value] if v in self.viewed[value] or v.op in ALIASES)
        return not any(self.group_of.get(storage_of(source)) is group for source in from_memory)

    def sink(self) -> None:
        """Move each light op to the only group that reads it, if no more bytes need be stored then."""
        for value in reversed(self.order):
            if value not in self.group_of or value.op not in LIGHT or value in self.must_be_stored:
                continue
            readers = self.readers[value]
            here, there = self.group_of[value], self.group_of[readers[0]]
            if there is here or len(there.members) >= 2 * _MAX_MEMBERS:
                continue
            if not all(self.group_of[r] is there and self._reads_once(r, value) for r in readers):
                continue
            exposed = [
                v for v in self.sources[value] if self.group_of.get(v) is here and not self._is_stored(v)
            ]
            if sum(map(size_in_bytes, exposed)) <= size_in_bytes(value):
                here.members.remove(value)
                there.members.append(value)
                self.group_of[value] = there

    def _reads_once(self, reader: Value, value: Value) -> bool:
        visited = reader.inputs[0] if reader.op in REDUCTIONS else reader
        return _has_same_elements(visited, value) and value not in self.viewed[reader]

    def _is_stored(self, value: Value) -> bool:
        group = self.group_of[value]
        return value in self.must_be_stored or any(self.group_of[r] is not group for r in self.readers[value])

    def finish(self) -> list[Group]:
        """Fill in what each group reads and stores."""
        groups = [group for group in self.groups if group.members]
        for group in groups:
            sources = (source for member in group.members for source in self.sources[member])
            group.reads = _distinct(v for v in sources if self.group_of.get(v) is not group)
            group.results = [member for member in group.members if self._is_stored(member)]
            group.viewed = {source for member in group.members for source in self.viewed[member]}
        return groups
