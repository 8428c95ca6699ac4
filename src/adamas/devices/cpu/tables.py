"""Laying out a plan's stages as the tables of tasks, calls and arguments that `plan_task` reads."""

import math
from collections.abc import Container, Mapping
from typing import NamedTuple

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
from adamas.devices.cpu.exchanges import Exchanger
from adamas.kernels.cpu.runtime.plan_task import (
    BASE_OF_ARENA,
    FIRST_ARRAY_BASE,
    CallArgument,
    KernelCall,
    PlanTask,
)
from adamas.kernels.cpu.target import WORK_TO_SHARE


class LinkedKernel(NamedTuple):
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
        self._calls: list[KernelCall] = []
        self._arguments: list[CallArgument] = []
        self.launches: list[Launch | None] = []
        """The launch that each call makes, or None if it zeroes partial sums or is an exchange."""

        by_stage = [
            [task for bundle in self._bundles(stage) for task in self._tasks(bundle)] for stage in stages
        ]
        sizes = [len(tasks) for tasks in by_stage if tasks]
        pairs = zip(filter(None, by_stage), sizes[1:] + sizes[:1], strict=True)
        self.tasks = np.array([t._replace(next_stage=size) for tasks, size in pairs for t in tasks], np.int64)
        self.calls, self.arguments = np.array(self._calls, np.int64), np.array(self._arguments, np.int64)
        self.first_stage = sizes[0] if sizes else 0
        self.max_arguments = max((call.arguments for call in self._calls), default=0)

    def _bundles(self, stage: Stage) -> list[Stage]:
        """Group small kernels to share a task, since under contention a claim costs more than they do."""
        bundles: list[Stage] = []
        spare_work = -1.0
        for item in stage:
            work = math.inf
            if isinstance(item, Launch) and self._kernels[item.kernel].tasks == 1:
                # Unlike a plan's estimate, this counts every chunk of the partial sums that it reads.
                moved = sum(
                    size_in_bytes(v) * (item.kernel.rows if v.has_rows else 1) for v in item.kernel.slots
                )
                work = item.flops + WORK_PER_BYTE * moved
            if work <= spare_work:
                bundles[-1] += (item,)
            else:
                bundles.append((item,))
                spare_work = WORK_TO_SHARE
            spare_work -= work
        return bundles

    def _tasks(self, bundle: Stage) -> list[PlanTask]:
        first_call, count = len(self._calls), 1
        for item in bundle:
            if isinstance(item, RowLoop):
                return self._row_loop_tasks(item)
            if isinstance(item, Launch):
                self._add_launch(item)
                count = self._kernels[item.kernel].tasks  # A kernel of several tasks is alone in its bundle.
            else:
                assert isinstance(item, Exchange)
                assert self._exchanger is not None
                number = CallArgument(self._exchanger.register(item))
                self._add_call(None, self._exchanger.address, [number, *map(self._argument, item.buffers)])
        return [PlanTask(first_call, len(self._calls), len(self._calls), number) for number in range(count)]

    def _row_loop_tasks(self, loop: RowLoop) -> list[PlanTask]:
        """Return a task for each chunk of the loop's rows."""
        first_call = len(self._calls)
        for sums in loop.sums:
            floats = CallArgument(sums.chunk_bytes // 4)
            self._add_call(None, self._clear_sums, [floats, self._argument(sums, by_chunk=True)])
        partial_sums = frozenset(loop.sums)
        for item in loop.launches:
            if isinstance(item, TimeLoop):
                self._add_time_loop(item)
            else:
                self._add_launch(item, partial_sums)
        calls = first_call, first_call + len(loop.sums), len(self._calls)
        starts = range(0, loop.fixed_rows or self._plan.computation.batch, loop.chunk_rows)
        return [
            PlanTask(*calls, number, row, row + loop.chunk_rows, loop.block_rows, loop.fixed_rows)
            for number, row in enumerate(starts)
        ]

    def _add_time_loop(self, loop: TimeLoop) -> None:
        for launch in launches(loop.before):
            self._add_launch(launch)
        calls, first = self._calls, len(self._calls)
        for launch in launches(loop.stages):
            self._add_launch(launch)
            calls[-1] = calls[-1]._replace(first_time=loop.times.start, time_step=loop.times.step)
        calls[-1] = calls[-1]._replace(times=len(loop.times), loop_calls=len(calls) - first)

    def _add_launch(self, launch: Launch, partial_sums: Container[Buffer] = ()) -> None:
        kernel = self._kernels[launch.kernel]
        arguments = [
            self._argument(b, by_chunk=b in partial_sums) for b in (*launch.buffers, *kernel.scratch)
        ]
        self._add_call(launch, kernel.address, arguments)

    def _add_call(self, launch: Launch | None, function: int, arguments: list[CallArgument]) -> None:
        self._calls.append(KernelCall(function, len(self._arguments), len(arguments)))
        self._arguments += arguments
        self.launches.append(launch)

    def _argument(self, buffer: Buffer, *, by_chunk: bool = False) -> CallArgument:
        computation, home, per_step = self._plan.computation, buffer.home, 0
        if isinstance(home, str) and home in computation.per_step:
            per_step = size_in_bytes(self._plan.arrays[home])
        elif isinstance(home, str) and self._plan.arrays[home].has_rows:
            per_step = buffer.row_bytes * computation.batch
        per_worker = self._worker_bytes if home is Arena.WORKER else 0
        per_task = buffer.chunk_bytes if by_chunk else 0
        return CallArgument(
            buffer.offset, self._bases[home], per_step, per_worker, per_task, buffer.row_bytes
        )
