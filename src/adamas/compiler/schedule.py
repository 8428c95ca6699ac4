"""Ordering groups in stages, so that arrays can be updated in place."""

from collections import defaultdict
from collections.abc import Set
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from adamas.compiler.fusion import Group, fuse
from adamas.compiler.target import Placement, Target
from adamas.graph.value import Value
from adamas.graph.walk import topological

Stages = list[list[Group]]


def schedule(
    writes: list[Value], target: Target, steady: Set[str], *, in_loop: bool = False
) -> tuple[Stages, Stages]:
    """The stages of the setup and of a step. In a stage, the groups that run by blocks form one loop."""
    apart: set[Value] = set()
    while True:
        groups = fuse(writes, target, apart, eagerly=in_loop)
        producers = {result: group for group in groups for result in group.results}
        inputs = {group: [producers[v] for v in group.reads if v in producers] for group in groups}
        readers = _earlier_readers(groups)
        exchanges = sorted((g for g in groups if g.is_exchange), key=lambda g: g.first.attrs["number"])
        not_before = defaultdict(list, {second: [first] for first, second in pairwise(exchanges)})
        earlier = {group: inputs[group] + readers[group] + not_before[group] for group in groups}
        try:
            order = list(TopologicalSorter(earlier).static_order())
            break
        except CycleError as cycle:
            # An update cannot wait for a reader that waits for it: write it elsewhere, and copy it later.
            stuck = {write for group in cycle.args[1] for write in group.writes}
            if stuck <= apart:
                raise
            apart |= stuck

    # Packing weights comes before any row, so that the rows' kernels can share one loop.
    preparing: dict[Group, int] = {}
    setup: set[Group] = set()
    for group in order:
        if not group.has_rows and not group.writes and all(g in preparing for g in inputs[group]):
            preparing[group] = max((preparing[g] + 1 for g in inputs[group]), default=0)
            # With nothing steady there is no setup, even for constants: a GPU or a loop would not run it.
            if steady and _parameters(group.reads) <= steady and setup.issuperset(inputs[group]):
                setup.add(group)

    levels = dict(preparing)
    start = max(preparing.values(), default=-1) + 1

    def level(group: Group, least: int) -> int:
        after_inputs = (levels[g] + (not _share_loop(g, group)) for g in inputs[group])
        after_readers = (levels[g] + 1 for g in readers[group])
        return max([least, *after_inputs, *after_readers, *(levels[g] for g in not_before[group])])

    tail = _after_exchanges(order, earlier)
    for group in (group for group in order if group not in preparing and group not in tail):
        levels[group] = level(group, start)
    last = max(levels.values(), default=0)
    for group in (group for group in order if group in tail):
        levels[group] = level(group, last)
    if target.defers_writes:
        awaited = {each for group in groups for each in earlier[group]}
        levels |= dict.fromkeys((g for g in groups if g not in awaited), max(levels.values()))
    step = [group for group in groups if group not in setup]
    return _stages([group for group in groups if group in setup], levels), _stages(step, levels)


def _after_exchanges(order: list[Group], earlier: dict[Group, list[Group]]) -> set[Group]:
    """Groups that wait for an exchange, and hold up no row. They go last, to give it time."""
    waiting: set[Group] = set()
    for group in order:
        if any(each.is_exchange or each in waiting for each in earlier[group]):
            waiting.add(group)
    needed: set[Group] = set()
    for group in reversed(order):
        if group.has_rows or group.is_exchange or group in needed:
            needed.update([group, *earlier[group]])
    return waiting - needed


def _parameters(values: list[Value]) -> set[str]:
    return {value.attrs["name"] for value in values if value.op == "parameter"}


def _earlier_readers(groups: list[Group]) -> dict[Group, list[Group]]:
    """For each group, the groups that must read an array before it overwrites that array."""
    writers = {write.attrs["name"]: group for group in groups for write in group.writes}
    readers: dict[Group, list[Group]] = {group: [] for group in groups}
    for group in groups:
        # An epilogue reads just the element that it then writes; an anchor or a view may read any.
        anchor_reads = (
            topological([group.anchor], stop=group.reads.__contains__) if group.anchor is not None else []
        )
        for name in sorted(_parameters(group.reads) & writers.keys()):
            if writers[name] is not group or name in _parameters([*anchor_reads, *group.viewed]):
                readers[writers[name]].append(group)
    return readers


def _share_loop(producer: Group, consumer: Group) -> bool:
    return producer.placement is Placement.BLOCK and consumer.placement is not Placement.BATCH


def _stages(groups: list[Group], levels: dict[Group, int]) -> Stages:
    stages: dict[int, list[Group]] = {}
    for group in groups:
        stages.setdefault(levels[group], []).append(group)
    return [stages[level] for level in sorted(stages)]
