"""Ordering groups in stages, so that arrays can be updated in place."""

from collections import defaultdict
from collections.abc import Iterable, Set
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from adamas.compiler.fusion import ALIASES, Group, fuse, has_inferred_rows, storage_of
from adamas.compiler.recompute import with_recomputation
from adamas.compiler.scalars import is_tiny
from adamas.compiler.target import Placement, Target
from adamas.graph.value import Value, name_of
from adamas.graph.walk import topological

Stages = list[list[Group]]


def schedule(
    writes: list[Value], target: Target, steady: Set[str], *, in_loop: bool = False
) -> tuple[Stages, Stages]:
    """Fuse the graph, and return the stages of the setup and of a step.

    The groups of a stage that run by blocks, over the same number of rows, will form one row loop.
    """
    graph, order = _fuse_without_cycles(writes, target, in_loop)

    # Packing weights comes before any row, so that the rows' kernels can share one loop.
    levels: dict[Group, int] = {}
    setup: set[Group] = set()
    for group in order:
        producers = graph.producers[group]
        if not group.has_rows and not group.writes and all(g in levels for g in producers):
            levels[group] = max((levels[g] + 1 for g in producers), default=0)
            # With nothing steady there is no setup, even for constants: a GPU or a loop would not run it.
            if steady and _array_names(group.reads) <= steady and setup.issuperset(producers):
                setup.add(group)

    last_groups = _only_waiting_for_exchanges(order, graph)
    start = max(levels.values(), default=-1) + 1
    for group in order:
        if group not in levels and group not in last_groups:
            levels[group] = max(start, graph.earliest_level(group, levels))
    end = max(levels.values(), default=0)
    for group in order:
        if group in last_groups:
            levels[group] = max(end, graph.earliest_level(group, levels))
    if target.defers_writes:
        awaited = {earlier for group in order for earlier in graph.predecessors[group]}
        levels |= dict.fromkeys((g for g in order if g not in awaited), max(levels.values()))
    step = sorted((group for group in graph.groups if group not in setup), key=graph.place_in_stage)
    return _stages([group for group in graph.groups if group in setup], levels), _stages(step, levels)


class _Dependencies:
    """For each group, the groups that it must wait for."""

    def __init__(self, groups: list[Group]) -> None:
        self.groups = groups
        self._producer_of = {result: group for group in groups for result in group.results}
        self.producers = {group: self._producers(group.reads) for group in groups}
        self._readers = _readers_of_old_contents(groups)
        exchanges = sorted((g for g in groups if g.is_exchange), key=lambda g: g.first.attrs["number"])
        self._previous_exchange = defaultdict(
            list, {second: [first] for first, second in pairwise(exchanges)}
        )
        self.predecessors = {
            g: self.producers[g] + self._readers[g] + self._previous_exchange[g] for g in groups
        }

    def _producers(self, values: Iterable[Value]) -> list[Group]:
        return [self._producer_of[v] for v in map(storage_of, values) if v in self._producer_of]

    def place_in_stage(self, group: Group) -> int:
        """Return a key that puts a sum over rows just after its operands, while they are in cache.

        The gradient of a convolution's kernel stays after that of its input, where it is faster.
        """
        window = group.first.attrs.get("window")
        if group.placement is not Placement.BLOCK_SUM or (window is not None and window.taps > 1):
            return group.number
        return max((producer.number for producer in self.producers[group]), default=group.number)

    def earliest_level(self, group: Group, levels: dict[Group, int]) -> int:
        """Return the first stage in which `group` can run, given the stages of its predecessors."""
        finished = self._readers[group] + self._producers(v for v in group.reads if v.op in ALIASES)
        for producer in self.producers[group]:
            shares_row_loop = producer.placement is Placement.BLOCK and group.placement is not Placement.BATCH
            if not shares_row_loop:
                finished.append(producer)
        return max([0, *(levels[g] for g in self.predecessors[group]), *(levels[g] + 1 for g in finished)])


def _fuse_without_cycles(
    writes: list[Value], target: Target, in_loop: bool
) -> tuple[_Dependencies, list[Group]]:
    """Return the groups' dependencies, and an order that meets them.

    An update cannot wait for a reader that waits for it. Such an update is stored elsewhere, and copied
    later.
    """
    copies: set[Value] = set()
    recomputes = has_inferred_rows(topological(writes))
    while True:
        groups = fuse(writes, target, copies, eagerly=in_loop)
        graph = _Dependencies(with_recomputation(groups) if recomputes else groups)
        try:
            return graph, list(TopologicalSorter(graph.predecessors).static_order())
        except CycleError as cycle:
            # Groups that wait for themselves are all mended at once, since a deep network may have many.
            waiting = [*cycle.args[1], *(g for g in graph.groups if g in graph.predecessors[g])]
            # A `put` fills only some entries, so it has no whole result to copy.
            stuck = {write for group in waiting if group.first.op != "put" for write in group.writes}
            # Copying a counter costs nothing, and often spares the large arrays that are updated from it.
            if fresh := {write for write in stuck - copies if is_tiny(write)} or stuck - copies:
                copies |= fresh
                continue
            # The copies wait for one another, as when two arrays are exchanged, so each needs a temporary.
            replacements = {w: _from_temporary(w) for w in stuck if storage_of(w.inputs[0]).op == "parameter"}
            if not replacements:
                raise
            writes = [replacements.get(write, write) for write in writes]
            copies.update(replacements.values())


def _from_temporary(write: Value) -> Value:
    (source,) = write.inputs
    return write.with_inputs([Value("stop_gradient", (source,), source.shape, source.dtype)])


def _only_waiting_for_exchanges(order: list[Group], graph: _Dependencies) -> set[Group]:
    """Return the groups that wait for an exchange and hold up no row. They go last, to give it time."""
    waiting: set[Group] = set()
    for group in order:
        if any(earlier.is_exchange or earlier in waiting for earlier in graph.predecessors[group]):
            waiting.add(group)
    if not waiting:
        return waiting
    needed: set[Group] = set()
    for group in reversed(order):
        if group.has_rows or group.is_exchange or group in needed:
            needed.update([group, *graph.predecessors[group]])
    return waiting - needed


def _array_names(values: Iterable[Value]) -> set[str]:
    return {name_of(value) for value in map(storage_of, values) if value.op == "parameter"}


def _readers_of_old_contents(groups: list[Group]) -> dict[Group, list[Group]]:
    """Return, for each group, the groups that must read an array before this one overwrites it."""
    writers = {name_of(write): group for group in groups for write in group.writes}
    readers: dict[Group, list[Group]] = {group: [] for group in groups}
    for group in groups:
        for name in sorted(_array_names(group.reads)):
            if name in writers and not (writers[name] is group and _can_update_in_place(group, name)):
                readers[writers[name]].append(group)
    return readers


def _can_update_in_place(group: Group, name: str) -> bool:
    """Return whether the group can overwrite the array `name` while it reads it.

    An epilogue reads just the element that it then writes, but an anchor or a view may read any.
    """
    (write,) = (write for write in group.writes if name_of(write) == name)
    by_anchor = [] if group.anchor is None else topological([group.anchor], stop=group.reads.__contains__)
    return all(
        value.shape == write.shape and value not in by_anchor and value not in group.viewed
        for value in group.reads
        if name in _array_names([value])
    )


def _stages(groups: list[Group], levels: dict[Group, int]) -> Stages:
    stages: dict[int, list[Group]] = {}
    for group in groups:
        stages.setdefault(levels[group], []).append(group)
    return [stages[level] for level in sorted(stages)]
