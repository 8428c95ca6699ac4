"""A plan's stages as the tables that the native driver reads."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adamas.compiler.memory import aligned
from adamas.compiler.plan import (
    Arena,
    Buffer,
    Exchange,
    Launch,
    Plan,
    RowLoop,
    Stage,
    TimeLoop,
    launches,
    size_in_bytes,
)
from adamas.compiler.target import WORK_PER_BYTE
from adamas.devices.base import Array
from adamas.devices.cpu.exchanges import Exchanger
from adamas.kernels.cpu.driver import SCALARS, Argument, Call, Task
from adamas.kernels.cpu.target import WORK_TO_SHARE


@dataclass(frozen=True)
class Linked:
    """A kernel that is ready to call."""

    address: int
    tasks: int
    scratch: tuple[Buffer, ...]


def bases(plan: Plan) -> list[Arena | str | None]:
    """What each base address belongs to. The first is 0, for arguments that are plain numbers."""
    return [None, *Arena, *plan.arrays]


class Tables:
    def __init__(
        self,
        plan: Plan,
        stages: tuple[Stage, ...],
        link: Callable[[Launch], Linked],
        clear: int,
        exchanger: Exchanger | None,
        worker_bytes: int,
    ) -> None:
        self._plan = plan
        self._link = link
        self._clear, self._exchanger = clear, exchanger
        self._worker_bytes = worker_bytes
        self._bases = {home: number for number, home in enumerate(bases(plan))}
        self._tasks: list[Mapping[Task, int]] = []
        self._calls: list[dict[Call, int]] = []
        self._arguments: list[Mapping[Argument, int]] = []
        self.launches: list[Launch | None] = []
        """For each call, or None where it zeroes partial sums or is an exchange."""
        for stage in stages:
            ready = len(self._tasks)
            for items in self._bundles(stage):
                first = items[0]
                tasks = self._row_loop(first) if isinstance(first, RowLoop) else self._launches(items)
                self._tasks += [{**task, Task.READY: ready, Task.NUMBER: n} for n, task in enumerate(tasks)]
        self.tasks = _table(self._tasks, len(Task))
        self.calls = _table(self._calls, len(Call))
        self.arguments = _table(self._arguments, len(Argument))
        self.note_words = aligned(SCALARS + int(self.calls[:, Call.ARGUMENTS].max(initial=0)))
        """The room in which a worker puts together a kernel's arguments."""

    def _bundles(self, stage: Stage) -> list[Stage]:
        """Small kernels share a task, since taking one costs more than they do when cores contend."""
        bundles: list[Stage] = []
        room = -1.0
        for item in stage:
            work = _work(item) if isinstance(item, Launch) and self._link(item).tasks == 1 else math.inf
            if work <= room:
                bundles[-1] += (item,)
            else:
                bundles.append((item,))
                room = WORK_TO_SHARE
            room -= work
        return bundles

    def _launches(self, items: Stage) -> list[dict[Task, int]]:
        first = len(self._calls)
        for item in items:
            if isinstance(item, Launch):
                self._call_kernel(item)
            else:
                assert isinstance(item, Exchange)
                assert self._exchanger is not None
                buffers = [self._argument(buffer, False) for buffer in item.buffers]
                number = {Argument.OFFSET: self._exchanger.number(item)}
                self._call(None, self._exchanger.address, [number, *buffers])
        stop = len(self._calls)
        calls = {Task.FIRST_CALL: first, Task.FIRST_BLOCK_CALL: stop, Task.STOP_CALL: stop}
        return [calls] * (self._link(item).tasks if isinstance(item, Launch) else 1)

    def _row_loop(self, loop: RowLoop) -> list[dict[Task, int]]:
        shared = {Task.BLOCK_ROWS: loop.block_rows, Task.FIRST_CALL: len(self._calls)}
        for sums in loop.sums:
            self._call(
                None, self._clear, [{Argument.OFFSET: sums.chunk_bytes // 4}, self._argument(sums, True)]
            )
        shared[Task.FIRST_BLOCK_CALL] = len(self._calls)
        for item in loop.launches:
            if isinstance(item, TimeLoop):
                self._time_loop(item)
            else:
                self._call_kernel(item, own_sums=loop.sums)
        shared[Task.STOP_CALL] = len(self._calls)
        starts = range(0, self._plan.computation.batch, loop.chunk_rows)
        return [{**shared, Task.FIRST_ROW: row, Task.STOP_ROW: row + loop.chunk_rows} for row in starts]

    def _time_loop(self, loop: TimeLoop) -> None:
        for launch in launches(loop.before):
            self._call_kernel(launch)
        first = len(self._calls)
        for launch in launches(loop.stages):
            self._call_kernel(launch)
            self._calls[-1] |= {Call.FIRST_TIME: loop.times.start, Call.TIME_STEP: loop.times.step}
        self._calls[-1] |= {Call.TIMES: len(loop.times), Call.LOOP_CALLS: len(self._calls) - first}

    def _call_kernel(self, launch: Launch, own_sums: tuple[Buffer, ...] = ()) -> None:
        linked = self._link(launch)
        buffers = (*launch.buffers, *linked.scratch)
        self._call(launch, linked.address, [self._argument(buffer, buffer in own_sums) for buffer in buffers])

    def _call(self, launch: Launch | None, address: int, arguments: list[dict[Argument, int]]) -> None:
        self._calls.append(
            {
                Call.FUNCTION: address,
                Call.FIRST_ARGUMENT: len(self._arguments),
                Call.ARGUMENTS: len(arguments),
            }
        )
        self._arguments += arguments
        self.launches.append(launch)

    def _argument(self, buffer: Buffer, by_chunk: bool) -> dict[Argument, int]:
        computation, per_step = self._plan.computation, 0
        if isinstance(buffer.home, str):
            per_step = buffer.row_bytes * computation.batch
            if buffer.home in computation.per_step:
                per_step = size_in_bytes(self._plan.arrays[buffer.home])
        return {
            Argument.BASE: self._bases[buffer.home],
            Argument.OFFSET: buffer.offset,
            Argument.PER_STEP: per_step,
            Argument.PER_WORKER: self._worker_bytes if buffer.home is Arena.WORKER else 0,
            Argument.PER_TASK: buffer.chunk_bytes if by_chunk else 0,
            Argument.PER_ROW: buffer.row_bytes,
        }


def _work(launch: Launch) -> int:
    """As a plan counts it, but with every chunk of the partial sums that it reads."""
    kernel = launch.kernel
    moved = sum(size_in_bytes(v) * (kernel.rows if v.has_rows else 1) for v in kernel.slots)
    return launch.flops + WORK_PER_BYTE * moved


def _table(rows: Sequence[Mapping[Any, int]], width: int) -> Array:
    table = np.zeros((len(rows), width), np.int64)
    for number, row in enumerate(rows):
        table[number, list(row)] = list(row.values())
    return table
