"""Laying out a plan's stages as the tables of tasks, calls and arguments that `plan_task` reads."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from adamas.compiler.plan import (
    Arena,
    Buffer,
    Exchange,
    Kernel,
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
from adamas.kernels.cpu.runtime.plan_task import (
    BASE_OF_ARENA,
    FIRST_ARRAY_BASE,
    ArgumentField,
    CallField,
    TaskField,
)
from adamas.kernels.cpu.target import WORK_TO_SHARE

_TaskRow = dict[TaskField, int]
_ArgumentRow = dict[ArgumentField, int]


@dataclass(frozen=True)
class LinkedKernel:
    address: int
    tasks: int
    scratch: tuple[Buffer, ...]


class TaskTables:
    """The tables for a plan's setup or for its step."""

    def __init__(
        self,
        plan: Plan,
        stages: tuple[Stage, ...],
        kernels: Mapping[Kernel, LinkedKernel],
        clear_sums: int,
        exchanger: Exchanger | None,
        worker_bytes: int,
    ) -> None:
        """`clear_sums` is that kernel's address, and `worker_bytes` is the size of each worker's arena."""
        self._plan, self._kernels, self._clear_sums = plan, kernels, clear_sums
        self._exchanger, self._worker_bytes = exchanger, worker_bytes
        self._bases: dict[Arena | str, int] = {
            name: n for n, name in enumerate(plan.arrays, FIRST_ARRAY_BASE)
        }
        self._bases.update(BASE_OF_ARENA.items())
        self._calls: list[dict[CallField, int]] = []
        self._arguments: list[_ArgumentRow] = []
        self.launches: list[Launch | None] = []
        """The launch that each call makes, or None if it zeroes partial sums or is an exchange."""

        by_stage = [tasks for stage in stages if (tasks := self._stage_tasks(stage))]
        for tasks, next_stage in zip(by_stage, by_stage[1:] + by_stage[:1], strict=True):
            for task in tasks:
                task[TaskField.NEXT_STAGE] = len(next_stage)
        self.first_stage = len(by_stage[0]) if by_stage else 0
        """The number of tasks in the first stage."""
        self.tasks = _matrix([task for tasks in by_stage for task in tasks], TaskField)
        self.calls = _matrix(self._calls, CallField)
        self.arguments = _matrix(self._arguments, ArgumentField)
        self.max_arguments = int(self.calls[:, CallField.ARGUMENTS].max(initial=0))

    def _stage_tasks(self, stage: Stage) -> list[_TaskRow]:
        tasks = []
        for bundle in self._bundles(stage):
            first = bundle[0]
            tasks += self._row_loop_tasks(first) if isinstance(first, RowLoop) else self._bundle_tasks(bundle)
        return tasks

    def _bundles(self, stage: Stage) -> list[Stage]:
        """Group small kernels to share a task, since under contention a claim costs more than they do."""
        bundles: list[Stage] = []
        spare_work = -1.0
        for item in stage:
            is_one_task = isinstance(item, Launch) and self._kernels[item.kernel].tasks == 1
            work = _work(item) if isinstance(item, Launch) and is_one_task else math.inf
            if work <= spare_work:
                bundles[-1] += (item,)
            else:
                bundles.append((item,))
                spare_work = WORK_TO_SHARE
            spare_work -= work
        return bundles

    def _bundle_tasks(self, bundle: Stage) -> list[_TaskRow]:
        first_call, count = len(self._calls), 1
        for item in bundle:
            if isinstance(item, Launch):
                self._add_launch(item)
                count = self._kernels[item.kernel].tasks  # A kernel of several tasks is alone in its bundle.
            else:
                assert isinstance(item, Exchange)
                assert self._exchanger is not None
                number = {ArgumentField.OFFSET: self._exchanger.register(item)}
                self._add_call(None, self._exchanger.address, [number, *map(self._argument, item.buffers)])
        calls = {
            TaskField.FIRST_CALL: first_call,
            TaskField.FIRST_BLOCK_CALL: len(self._calls),
            TaskField.STOP_CALL: len(self._calls),
        }
        return [{**calls, TaskField.NUMBER: number} for number in range(count)]

    def _row_loop_tasks(self, loop: RowLoop) -> list[_TaskRow]:
        """Return a task for each chunk of the loop's rows."""
        common = {
            TaskField.BLOCK_ROWS: loop.block_rows,
            TaskField.FIXED_ROWS: loop.fixed_rows,
            TaskField.FIRST_CALL: len(self._calls),
        }
        for sums in loop.sums:
            floats = {ArgumentField.OFFSET: sums.chunk_bytes // 4}
            self._add_call(None, self._clear_sums, [floats, self._argument(sums, by_chunk=True)])
        common[TaskField.FIRST_BLOCK_CALL] = len(self._calls)
        for item in loop.launches:
            if isinstance(item, TimeLoop):
                self._add_time_loop(item)
            else:
                self._add_launch(item, partial_sums=loop.sums)
        common[TaskField.STOP_CALL] = len(self._calls)
        starts = range(0, loop.fixed_rows or self._plan.computation.batch, loop.chunk_rows)
        return [
            {
                **common,
                TaskField.NUMBER: n,
                TaskField.FIRST_ROW: row,
                TaskField.STOP_ROW: row + loop.chunk_rows,
            }
            for n, row in enumerate(starts)
        ]

    def _add_time_loop(self, loop: TimeLoop) -> None:
        for launch in launches(loop.before):
            self._add_launch(launch)
        first = len(self._calls)
        for launch in launches(loop.stages):
            self._add_launch(launch)
            self._calls[-1] |= {CallField.FIRST_TIME: loop.times.start, CallField.TIME_STEP: loop.times.step}
        self._calls[-1] |= {CallField.TIMES: len(loop.times), CallField.LOOP_CALLS: len(self._calls) - first}

    def _add_launch(self, launch: Launch, partial_sums: tuple[Buffer, ...] = ()) -> None:
        kernel = self._kernels[launch.kernel]
        buffers = (*launch.buffers, *kernel.scratch)
        arguments = [self._argument(buffer, by_chunk=buffer in partial_sums) for buffer in buffers]
        self._add_call(launch, kernel.address, arguments)

    def _add_call(self, launch: Launch | None, function: int, arguments: list[_ArgumentRow]) -> None:
        self._calls.append(
            {
                CallField.FUNCTION: function,
                CallField.FIRST_ARGUMENT: len(self._arguments),
                CallField.ARGUMENTS: len(arguments),
            }
        )
        self._arguments += arguments
        self.launches.append(launch)

    def _argument(self, buffer: Buffer, *, by_chunk: bool = False) -> _ArgumentRow:
        return {
            ArgumentField.BASE: self._bases[buffer.home],
            ArgumentField.OFFSET: buffer.offset,
            ArgumentField.PER_STEP: self._bytes_per_step(buffer),
            ArgumentField.PER_WORKER: self._worker_bytes if buffer.home is Arena.WORKER else 0,
            ArgumentField.PER_TASK: buffer.chunk_bytes if by_chunk else 0,
            ArgumentField.PER_ROW: buffer.row_bytes,
        }

    def _bytes_per_step(self, buffer: Buffer) -> int:
        """Return how far a buffer moves on in the caller's array from one step to the next."""
        if not isinstance(buffer.home, str):
            return 0
        computation, array = self._plan.computation, self._plan.arrays[buffer.home]
        if buffer.home in computation.per_step:
            return size_in_bytes(array)
        return buffer.row_bytes * computation.batch if array.has_rows else 0


def _work(launch: Launch) -> int:
    """Estimate a launch's work as a plan does, but count every chunk of the partial sums that it reads."""
    kernel = launch.kernel
    bytes_moved = sum(size_in_bytes(slot) * (kernel.rows if slot.has_rows else 1) for slot in kernel.slots)
    return launch.flops + WORK_PER_BYTE * bytes_moved


def _matrix(rows: Sequence[Mapping[Any, int]], fields: type[IntEnum]) -> Array:
    columns = list(fields)
    numbers = [[row.get(field, 0) for field in columns] for row in rows]
    return np.array(numbers, np.int64).reshape(len(rows), len(columns))
