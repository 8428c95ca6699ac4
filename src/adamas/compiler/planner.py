"""The compiler's passes, in order."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

from adamas.compiler.extract import extract, memory_of, title
from adamas.compiler.fusion import Group, unshaped
from adamas.compiler.lowering import Inside, lowered_writes
from adamas.compiler.memory import Lifetime, place
from adamas.compiler.messages import bucket_of, is_moved, with_messages
from adamas.compiler.plan import (
    Arena,
    Buffer,
    Computation,
    Launch,
    Plan,
    RowLoop,
    Stage,
    TimeLoop,
    size_in_bytes,
)
from adamas.compiler.schedule import Stages, schedule
from adamas.compiler.target import WORK_PER_BYTE, LoopCost, Placement, Target
from adamas.graph.value import Value, parameter

# A loop over time walks many histories of one size in step, which would all fall in the same cache sets.
_SKEW_BYTES = 9 * 64
_SKEWED_FROM = 4096

_Key = Value | str | tuple[Group, Value | str] | Group
"""A value, an array, either of those inside a loop over time, or an exchange's bucket."""


def make_plan(computation: Computation, target: Target) -> Plan:
    writes = lowered_writes(computation, target)
    setup, step = schedule(writes, target, computation.steady - computation.writes.keys())
    return _Planner(computation, target, setup, step).plan()


@dataclass(frozen=True)
class _Loop:
    groups: list[Group]
    block_rows: int
    chunk_rows: int


class _Planner:
    def __init__(self, computation: Computation, target: Target, setup: Stages, step: Stages) -> None:
        self.computation = computation
        self.batch = computation.batch
        self.target = target
        self.stages = setup + step
        self.setup_stages = len(setup)
        self.loops = [self._loop(stage) for stage in self.stages]
        self.chunks = {
            group.first: -(-self.batch // loop.chunk_rows)
            for loop in self.loops
            for group in loop.groups
            if group.placement is Placement.BLOCK_SUM
        }
        self.arrays: dict[str, Value] = {}
        self.buffers: dict[_Key, Buffer] = {}
        self.insides = {
            group: [
                schedule(list(writes), target, set(), in_loop=True)[1]
                for writes in (inside.before, inside.each_time)
            ]
            for stage in self.stages
            for group in stage
            if (inside := group.first.attrs.get("inside"))
        }
        self.arena_bytes = dict.fromkeys(Arena, 0)

    def plan(self) -> Plan:
        self._bind_arrays()
        self._place_temporaries()
        kernels = list(map(self._stage, self.stages, self.loops))
        stages = tuple(with_messages(self.stages, kernels, self.buffers.__getitem__))
        split = self.setup_stages
        work = sum(self._work(g) * self._repeats(g) for stage in self.stages[split:] for g in stage)
        return Plan(self.computation, self.arrays, stages[:split], stages[split:], self.arena_bytes, work)

    def _repeats(self, group: Group) -> int:
        return self.batch if any(v.has_rows for v in (*group.reads, *group.results)) else 1

    def _flops(self, group: Group) -> int:
        return 0 if group.anchor is None else int(group.anchor.attrs.get("flops", 0))

    def _work(self, group: Group) -> int:
        return self._flops(group) + WORK_PER_BYTE * (_bytes(group, True) or _bytes(group, False))

    def _loop(self, stage: list[Group]) -> _Loop:
        groups = [group for group in stage if group.placement is not Placement.BATCH]
        if not groups:
            return _Loop([], self.batch, self.batch)
        cost = LoopCost(
            work=sum(map(self._work, groups)),
            row_bytes=max(_bytes(group, True) for group in groups),
            fixed_bytes=max(_bytes(group, False) for group in groups),
            sum_bytes=sum(size_in_bytes(g.first) for g in groups if g.placement is Placement.BLOCK_SUM),
            over_time=any(group.first.op == "loop" for group in groups),
        )
        return _Loop(groups, *self.target.split_rows(self.batch, cost))

    def _bind_arrays(self) -> None:
        rank = self.computation.ranks.rank
        for value in (v for stage in self.stages for g in stage for v in (*g.reads, *g.results)):
            if isinstance(name := memory_of(value), str):
                shape, offset = value.shape, 0
                if lines := self.computation.strips.get(name):
                    start, stop = lines[rank : rank + 2]
                    if shape[0] != stop - start:
                        raise ValueError(f"{name} is in strips, but is used as {value}")
                    shape, offset = (lines[-1], *shape[1:]), start * size_in_bytes(value) // shape[0]
                array = parameter(name, shape, value.dtype)
                if self.arrays.setdefault(name, array) != array:
                    raise ValueError(f"{name} is used both as {self.arrays[name]} and as {array}")
                self.buffers[name] = Buffer(name, offset, row_bytes=size_in_bytes(value) * value.has_rows)

    def _place_temporaries(self) -> None:
        when = {group: (s, g) for s, stage in enumerate(self.stages) for g, group in enumerate(stage)}
        last_read = {value: when[group] for group in when for value in group.reads}
        values: dict[_Key, Value] = {}
        shared: dict[_Key, Lifetime] = {}
        private: list[dict[_Key, Lifetime]] = [{} for _ in self.stages]
        for group, (stage, position) in when.items():
            own: dict[_Key, Value] = {value: value for value in group.results if value.op != "write"}
            for key, value in (own | self._loop_temporaries(group)).items():
                values[key] = value
                last_stage, last_position = last_read[value] if key in own else (stage, position)
                if last_stage == stage and group.placement is not Placement.BATCH:
                    size = size_in_bytes(value) * self.loops[stage].block_rows
                    private[stage][key] = Lifetime(size, position, last_position)
                else:
                    size = self._chunk_bytes(value) * self.chunks.get(value, 0)
                    size = size or size_in_bytes(value) * (self.batch if value.has_rows else 1)
                    shared[key] = Lifetime(
                        size, stage, sys.maxsize if stage < self.setup_stages else last_stage
                    )

        for key, (arena, offset) in self._placed(shared).items():
            value = values[key]
            size, row_bytes = shared[key].size, size_in_bytes(value) * value.has_rows
            self.buffers[key] = Buffer(arena, offset, size, row_bytes, self._chunk_bytes(value))
        for lifetimes, loop in zip(private, self.loops, strict=True):
            skew = _SKEW_BYTES * any(group in self.insides for group in loop.groups)
            apart = {
                key: replace(life, size=life.size + skew * (life.size >= _SKEWED_FROM))
                for key, life in lifetimes.items()
            }
            offsets, total = place(apart, self.target.guard_bytes)
            start = self.arena_bytes[Arena.WORKER] if self.target.guard_bytes else 0
            self.arena_bytes[Arena.WORKER] = max(self.arena_bytes[Arena.WORKER], start + total)
            for key, offset in offsets.items():
                self.buffers[key] = Buffer(Arena.WORKER, start + offset, lifetimes[key].size)

    def _placed(self, shared: dict[_Key, Lifetime]) -> dict[_Key, tuple[Arena, int]]:
        """Those that are exchanged lie in buckets, which get their buffers here."""
        exchanges = (group for stage in self.stages for group in stage if group.is_exchange)
        in_turn = sorted(exchanges, key=lambda group: group.first.attrs["number"])
        buckets = {group: bucket_of(group, self.computation.ranks.rank) for group in in_turn}
        lives: dict[Arena, dict[_Key, Lifetime]] = {Arena.SHARED: dict(shared), Arena.COMMON: {}}
        for group, (within, size) in buckets.items():
            members = [lives[Arena.SHARED].pop(value) for value in within]
            if is_moved(group):
                lives[Arena.COMMON][group] = Lifetime(size)
            else:
                first, last = min(life.first for life in members), max(life.last for life in members)
                lives[Arena.SHARED][group] = Lifetime(size, first, last)
        places: dict[_Key, tuple[Arena, int]] = {}
        for arena, own in lives.items():
            offsets, self.arena_bytes[arena] = place(own, self.target.guard_bytes)
            places |= {key: (arena, offset) for key, offset in offsets.items()}
        for group, (within, size) in buckets.items():
            arena, start = places.pop(group)
            self.buffers[group] = Buffer(arena, start, size)
            places.update((value, (arena, start + offset)) for value, offset in within.items())
        return places

    def _loop_temporaries(self, group: Group) -> dict[_Key, Value]:
        """What a loop over time stores that nothing outside it reads."""
        inner = (g for stages in self.insides.get(group, []) for stage in stages for g in stage)
        stored = {memory_of(value): value for g in inner for value in g.results}
        return {(group, key): value for key, value in stored.items() if key not in _outside(group)}

    def _chunk_bytes(self, value: Value) -> int:
        return size_in_bytes(value) if value in self.chunks else 0

    def _stage(self, stage: list[Group], loop: _Loop) -> Stage:
        kernels = (g for g in stage if g.placement is Placement.BATCH and not g.is_exchange)
        whole = tuple(self._item(group, self.batch) for group in kernels)
        if not loop.groups:
            return whole
        inside = tuple(self._item(group, loop.block_rows) for group in loop.groups)
        sums = tuple(self.buffers[group.first] for group in loop.groups if group.first in self.chunks)
        return (RowLoop(inside, loop.block_rows, loop.chunk_rows, sums), *whole)

    def _item(self, group: Group, rows: int) -> Launch | TimeLoop:
        if group not in self.insides:
            return self._launch(group, rows, self.buffers.__getitem__, 1)
        attrs, outside = group.first.attrs, _outside(group)

        def buffer(key: Value | str) -> Buffer:
            return self.buffers[outside.get(key, (group, key))]

        before, stages = (
            tuple(tuple(self._launch(g, rows, buffer, attrs["length"]) for g in stage) for stage in part)
            for part in self.insides[group]
        )
        return TimeLoop(before, stages, range(attrs["length"])[:: -1 if attrs["backwards"] else 1])

    def _launch(self, group: Group, rows: int, buffer: Callable[[Value | str], Buffer], times: int) -> Launch:
        kernel, memory = extract(group, rows, self.chunks)
        flops = self._flops(group) * self._repeats(group) * times
        return Launch(kernel, tuple(map(buffer, memory)), title(group), flops)


def _outside(group: Group) -> dict[Value | str, _Key]:
    """The memory behind those of a loop's arrays that are its inputs and results."""
    inside: Inside = group.first.attrs["inside"]
    inputs = (memory_of(unshaped(value)) for value in group.first.inputs)
    return dict([*zip(inside.arrays, inputs, strict=True), *((v.attrs["array"], v) for v in group.results)])


def _bytes(group: Group, with_rows: bool) -> int:
    return sum(size_in_bytes(v) for v in (*group.reads, *group.results) if v.has_rows == with_rows)
