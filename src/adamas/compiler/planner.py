"""Running the compiler's passes, and assembling a plan from the stages that they give."""

import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from adamas.compiler.extract import Storage, extract, memory_of, title, with_slices_at_start
from adamas.compiler.fusion import Group, storage_of
from adamas.compiler.lowering import LoopBody, lowered_writes
from adamas.compiler.memory import Lifetime, place
from adamas.compiler.messages import bucket_layout, is_swap_of_rows, with_messages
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
from adamas.compiler.row_inference import fixed_row_counts
from adamas.compiler.schedule import Stages, schedule
from adamas.compiler.target import WORK_PER_BYTE, LoopCost, Placement, Target
from adamas.graph.value import Value, parameter
from adamas.graph.walk import topological

# A time loop walks many histories of one size in step, which would all fall in the same cache sets.
_SKEW_BYTES = 9 * 64
_MIN_SKEWED_BYTES = 4096

_BufferKey = Storage | tuple[Group, Storage] | Group
"""A value or an array; one of those inside a time loop; or the bucket of an exchange."""


def make_plan(computation: Computation, target: Target) -> Plan:
    """Compile `computation` into stages of kernels for `target`."""
    writes = lowered_writes(computation, target)
    setup, step = schedule(writes, target, computation.steady - computation.writes.keys())
    return _Planner(computation, target, setup, step, fixed_row_counts(topological(writes))).plan()


@dataclass(frozen=True, eq=False)
class _RowGroups:
    """The groups that will form one `RowLoop`."""

    groups: list[Group]
    block_rows: int
    chunk_rows: int


class _Planner:
    def __init__(
        self,
        computation: Computation,
        target: Target,
        setup: Stages,
        step: Stages,
        fixed_rows: dict[Value, int],
    ) -> None:
        self.computation = computation
        self.target = target
        self.fixed_rows = fixed_rows
        self.stages = setup + step
        self.setup_stages = len(setup)
        totals = [group.first for stage in self.stages for group in stage if group.first.op == "sum_chunks"]
        self.total_of = {term: total for total in totals for term in total.inputs}
        self.row_loops = [self._row_loops(stage) for stage in self.stages]
        self.row_loop_of = {
            group: loop for loops in self.row_loops for loop in loops for group in loop.groups
        }
        self.chunks, self.first_chunk = self._count_partial_sums(totals)
        self.time_loops = {
            group: self._schedule_body(group.first.attrs["body"])
            for stage in self.stages
            for group in stage
            if group.first.op == "loop"
        }
        self.arrays: dict[str, Value] = {}
        self.buffers: dict[_BufferKey, Buffer] = {}
        self.arena_bytes = dict.fromkeys(Arena, 0)

    def plan(self) -> Plan:
        self._bind_arrays()
        self._place_temporaries()
        kernels = list(map(self._stage, self.stages, self.row_loops))
        stages = tuple(with_messages(self.stages, kernels, self.buffers.__getitem__))
        split = self.setup_stages
        work = sum(_work(group) * self._repeats(group) for stage in self.stages[split:] for group in stage)
        return Plan(self.computation, self.arrays, stages[:split], stages[split:], self.arena_bytes, work)

    def _rows(self, group: Group) -> int:
        """Return the most rows that the group sees in one step, if it sees any."""
        return self.fixed_rows.get(group.first, self.computation.batch)

    def _repeats(self, group: Group) -> int:
        return self._rows(group) if any(v.has_rows for v in (*group.reads, *group.results)) else 1

    def _row_loops(self, stage: list[Group]) -> list[_RowGroups]:
        by_rows: defaultdict[int, list[Group]] = defaultdict(list)
        for group in stage:
            if group.placement is not Placement.BATCH:
                by_rows[self._rows(group)].append(group)
        return [
            _RowGroups(groups, *self.target.split_rows(rows, self._loop_cost(groups)))
            for rows, groups in by_rows.items()
        ]

    def _totals(self, groups: list[Group]) -> dict[Value, Value]:
        """Return the `sum_chunks` op that totals each of these groups that sums by blocks."""
        return {g.first: self.total_of[g.first] for g in groups if g.placement is Placement.BLOCK_SUM}

    def _count_partial_sums(self, totals: list[Value]) -> tuple[dict[Value, int], dict[Value, int]]:
        """Return how many partial sums each total has, and where each term's own start among them."""
        loop_of = {group.first: loop for group, loop in self.row_loop_of.items()}
        chunks, first_chunk = dict.fromkeys(totals, 0), dict[Value, int]()
        for total in totals:
            starts = {}
            for loop in dict.fromkeys(loop_of[term] for term in total.inputs):
                starts[loop] = chunks[total]
                chunks[total] += -(-self._rows(loop.groups[0]) // loop.chunk_rows)
            first_chunk |= {term: starts[loop_of[term]] for term in total.inputs}
        return chunks, first_chunk

    def _loop_cost(self, groups: list[Group]) -> LoopCost:
        return LoopCost(
            work=sum(map(_work, groups)),
            row_bytes=max(_bytes(group, with_rows=True) for group in groups),
            fixed_bytes=max(_bytes(group, with_rows=False) for group in groups),
            sum_bytes=sum(map(size_in_bytes, set(self._totals(groups).values()))),
            over_time=any(group.first.op == "loop" for group in groups),
            has_inferred_rows=groups[0].first in self.fixed_rows,
        )

    def _schedule_body(self, body: LoopBody) -> tuple[Stages, Stages]:
        """Return the stages that run before a time loop, and those that run at each time."""
        _, before = schedule(list(body.before), self.target, set(), in_loop=True)
        _, each_time = schedule(list(body.each_time), self.target, set(), in_loop=True)
        return before, each_time

    # Memory

    def _bind_arrays(self) -> None:
        """Record each of the caller's arrays that is used, and make its buffer."""
        used = (value for stage in self.stages for group in stage for value in (*group.reads, *group.results))
        for value in dict.fromkeys(map(storage_of, used)):
            name = memory_of(value)
            if not isinstance(name, str):
                continue
            shape, offset = value.shape, 0
            if value in self.fixed_rows:
                shape = (self.fixed_rows[value], *shape[1:])
            if lines := self.computation.strips.get(name):
                rank = self.computation.ranks.rank
                if shape[0] != lines[rank + 1] - lines[rank]:
                    raise ValueError(f"{name} is in strips, but is used as {value}")
                offset = lines[rank] * size_in_bytes(value) // shape[0]
                shape = (lines[-1], *shape[1:])
            array = parameter(name, shape, value.dtype)
            if self.arrays.setdefault(name, array) != array:
                raise ValueError(f"{name} is used both as {self.arrays[name]} and as {array}")
            self.buffers[name] = Buffer(name, offset)

    def _place_temporaries(self) -> None:
        """Give a buffer to each value that a kernel stores.

        A value that lives within one row loop takes one block's room in each worker's arena, where its
        lifetime is counted in kernels. The others share an arena, where lifetimes are counted in stages.
        """
        times = {group: (s, g) for s, stage in enumerate(self.stages) for g, group in enumerate(stage)}
        last_read = {storage_of(value): time for group, time in times.items() for value in group.reads}
        shared: dict[_BufferKey, Lifetime] = {}
        private: list[dict[_BufferKey, Lifetime]] = [{} for _ in self.stages]
        for group, (stage, position) in times.items():
            results: dict[_BufferKey, Value] = {
                value: value for value in group.results if value.op != "write"
            }
            for key, value in (results | self._time_loop_temporaries(group)).items():
                last_stage, last_position = last_read[value] if key in results else (stage, position)
                if (total := self.total_of.get(value)) is not None:
                    size = size_in_bytes(total) * self.chunks[total]
                    shared.setdefault(total.inputs[0], Lifetime(size, stage, last_stage))
                elif last_stage == stage and group in self.row_loop_of:
                    size = size_in_bytes(value) * self.row_loop_of[group].block_rows
                    private[stage][key] = Lifetime(size, position, last_position)
                else:
                    copies = self._rows(group) if value.has_rows else 1
                    if stage < self.setup_stages:
                        last_stage = sys.maxsize
                    shared[key] = Lifetime(size_in_bytes(value) * copies, stage, last_stage)

        for key, (arena, offset) in self._place_shared(shared).items():
            self.buffers[key] = Buffer(arena, offset, shared[key].size)
        for term, total in self.total_of.items():  # The first term's buffer has room for them all.
            whole, size = self.buffers[total.inputs[0]], size_in_bytes(total)
            start = self.first_chunk[term] * size
            self.buffers[term] = Buffer(
                whole.home, whole.offset + start, whole.size - start, chunk_bytes=size
            )
        for lifetimes, groups in zip(private, self.stages, strict=True):
            self._place_private(lifetimes, skewed=any(group in self.time_loops for group in groups))

    def _place_shared(self, shared: dict[_BufferKey, Lifetime]) -> dict[_BufferKey, tuple[Arena, int]]:
        """Return each value's arena and offset, and make the buffers of the exchanges' buckets."""
        exchanges = [group for stage in self.stages for group in stage if group.is_exchange]
        exchanges.sort(key=lambda group: group.first.attrs["number"])
        buckets = {group: bucket_layout(group, self.computation.ranks.rank) for group in exchanges}
        by_arena: dict[Arena, dict[_BufferKey, Lifetime]] = {Arena.SHARED: dict(shared), Arena.COMMON: {}}
        for group, (contents, size) in buckets.items():
            members = [by_arena[Arena.SHARED].pop(value) for value in contents]
            if is_swap_of_rows(group):
                by_arena[Arena.COMMON][group] = Lifetime(size)
            else:
                first, last = min(life.first for life in members), max(life.last for life in members)
                by_arena[Arena.SHARED][group] = Lifetime(size, first, last)
        places: dict[_BufferKey, tuple[Arena, int]] = {}
        for arena, lifetimes in by_arena.items():
            offsets, self.arena_bytes[arena] = place(lifetimes, self.target.guard_bytes)
            places |= {key: (arena, offset) for key, offset in offsets.items()}
        for group, (contents, size) in buckets.items():
            arena, start = places.pop(group)
            self.buffers[group] = Buffer(arena, start, size)
            places.update((value, (arena, start + offset)) for value, offset in contents.items())
        return places

    def _place_private(self, lifetimes: dict[_BufferKey, Lifetime], *, skewed: bool) -> None:
        padded = {
            key: replace(life, size=life.size + _SKEW_BYTES)
            if skewed and life.size >= _MIN_SKEWED_BYTES
            else life
            for key, life in lifetimes.items()
        }
        offsets, total = place(padded, self.target.guard_bytes)
        start = self.arena_bytes[Arena.WORKER] if self.target.guard_bytes else 0
        self.arena_bytes[Arena.WORKER] = max(self.arena_bytes[Arena.WORKER], start + total)
        for key, offset in offsets.items():
            self.buffers[key] = Buffer(Arena.WORKER, start + offset, lifetimes[key].size)

    def _time_loop_temporaries(self, group: Group) -> dict[_BufferKey, Value]:
        """Return the values that a time loop stores and that nothing outside it reads."""
        if group not in self.time_loops:
            return {}
        inner_groups = (g for stages in self.time_loops[group] for stage in stages for g in stage)
        stored = {memory_of(value): value for g in inner_groups for value in g.results}
        outer = _outer_storage(group)
        return {(group, key): value for key, value in stored.items() if key not in outer}

    # Kernels

    def _stage(self, groups: list[Group], row_loops: list[_RowGroups]) -> Stage:
        whole_batch = (g for g in groups if g.placement is Placement.BATCH and not g.is_exchange)
        return *map(self._row_loop, row_loops), *map(self._item, whole_batch)

    def _row_loop(self, loop: _RowGroups) -> RowLoop:
        return RowLoop(
            launches=tuple(map(self._item, loop.groups)),
            block_rows=loop.block_rows,
            chunk_rows=loop.chunk_rows,
            sums=tuple(dict.fromkeys(self.buffers[term] for term in self._totals(loop.groups))),
            fixed_rows=self.fixed_rows.get(loop.groups[0].first, 0),
        )

    def _launch_rows(self, group: Group) -> range:
        """Return the numbers of rows that one launch of the group may have."""
        if group in self.row_loop_of:
            return range(1, self.row_loop_of[group].block_rows + 1)
        return range(self.fixed_rows.get(group.first, 1), self._rows(group) + 1)

    def _item(self, group: Group) -> Launch | TimeLoop:
        rows = self._launch_rows(group)
        if group not in self.time_loops:
            return self._launch(group, rows, self.buffers.__getitem__, self._repeats(group))
        outer = _outer_storage(group)
        length = group.first.attrs["length"]

        def buffer_of(storage: Storage) -> Buffer:
            return self.buffers[outer.get(storage, (group, storage))]

        def launches(stages: Stages) -> tuple[Stage, ...]:
            repeats = self._rows(group) * length
            return tuple(tuple(self._launch(g, rows, buffer_of, repeats) for g in stage) for stage in stages)

        before, each_time = self.time_loops[group]
        times = range(length)[::-1] if group.first.attrs["backwards"] else range(length)
        return TimeLoop(launches(before), launches(each_time), times)

    def _launch(
        self, group: Group, rows: range, buffer_of: Callable[[Storage], Buffer], repeats: int
    ) -> Launch:
        kernel, contents = extract(group, rows, self.chunks)
        skipped: dict[Value, int] = {}
        if group.viewed and self.target.takes_any_offset:
            kernel, skipped = with_slices_at_start(kernel)
        buffers = []
        for slot, buffer in zip(kernel.slots, map(buffer_of, contents), strict=True):
            if skip := skipped.get(slot):
                buffer = replace(buffer, offset=buffer.offset + skip, size=max(buffer.size - skip, 0))
            holds_all_rows = slot.has_rows and buffer.home is not Arena.WORKER
            buffers.append(replace(buffer, row_bytes=size_in_bytes(slot)) if holds_all_rows else buffer)
        return Launch(kernel, tuple(buffers), title(group), _flops(group) * repeats)


def _outer_storage(loop: Group) -> dict[Storage, _BufferKey]:
    """Map the names of a time loop's inputs and results to what they are outside the loop."""
    body: LoopBody = loop.first.attrs["body"]
    outer: dict[Storage, _BufferKey] = dict(zip(body.arrays, map(memory_of, loop.first.inputs), strict=True))
    outer.update((result.attrs["array"], result) for result in loop.results)
    return outer


def _flops(group: Group) -> int:
    return 0 if group.anchor is None else int(group.anchor.attrs.get("flops", 0))


def _work(group: Group) -> int:
    """Return a group's operations and memory traffic, for one row if it has rows."""
    return _flops(group) + WORK_PER_BYTE * (_bytes(group, with_rows=True) or _bytes(group, with_rows=False))


def _bytes(group: Group, *, with_rows: bool) -> int:
    return sum(size_in_bytes(v) for v in (*group.reads, *group.results) if v.has_rows == with_rows)
