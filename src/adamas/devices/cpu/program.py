"""A plan that is linked and ready to run on the CPU."""

import array
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter

import numpy as np

from adamas.compiler.memory import Lifetime, aligned, place
from adamas.compiler.plan import Arena, Buffer, Kernel, Plan, launches
from adamas.devices.base import Array, KernelTime, Program, check_array, expected_shape, type_name
from adamas.devices.cpu import builtins, pool
from adamas.devices.cpu.builtins import address_of, allocate
from adamas.devices.cpu.exchanges import Exchanger
from adamas.devices.cpu.machine import LoadedCode, Machine
from adamas.devices.cpu.objects import load_if_possible, object_code
from adamas.devices.cpu.tables import LinkedKernel, TaskTables
from adamas.devices.interrupts import MIN_KILLABLE_WORK, killable
from adamas.kernels.cpu.families import generate
from adamas.kernels.cpu.runtime import plan_task
from adamas.kernels.cpu.runtime.plan_task import BASE_OF_ARENA, FIRST_ARRAY_BASE, SCALARS, Header
from adamas.kernels.cpu.runtime.run_entry import (
    ANY_LENGTH,
    ROW_COUNT,
    STEP_COUNT,
    ArraySpec,
    RunOptions,
    RunTable,
    run_plan,
)
from adamas.kernels.cpu.target import WORK_TO_SHARE, CpuTarget

_MIN_WORK_FOR_HELPERS = 8 * WORK_TO_SHARE  # Waking a helper takes longer than a smaller run.
_RUNS_BEFORE_NATIVE_ENTRY = 32  # Loading the native entry takes as long as so many checks in Python.
_MAX_WORK_WITH_GIL = 1_000_000
_MAX_RESTING_BYTES = 16 << 20
_ROWS = Header._fields.index("rows")


class CpuProgram(Program):
    def __init__(self, plan: Plan, machine: Machine, target: CpuTarget) -> None:
        self.plan, self.work, self.strips = plan, plan.work, plan.computation.strips
        self.threads, self.batch = target.threads, plan.computation.batch
        self.idle: list[Workspace] = []
        """The workspaces that no run is using."""

        self._arrays_from = _getter(list(plan.arrays))

        kernels = dict.fromkeys(launch.kernel for launch in launches(plan.setup + plan.step))
        compiled = {
            kernel: object_code(kernel.fingerprint, machine, partial(generate, kernel, machine.chip))
            for kernel in kernels
        }
        run_task = object_code(b"run_task", machine, plan_task.run_task)
        clear_sums = object_code(b"clear_sums", machine, partial(plan_task.clear_sums, machine.chip.lanes))
        self._code = LoadedCode([each.code for each in (run_task, clear_sums, *compiled.values())], machine)
        self.task_function = self._code.address(run_task.symbol)
        self.scheduler = pool.run_job_function()  # It is loaded here, so that no run waits for the compiler.

        # The kernels' scratch follows the plan's buffers in each worker's arena. Kernels share it, unless
        # there are guard bytes, which could not then be told from another kernel's scratch.
        self.linked: dict[Kernel, LinkedKernel] = {}
        start = self.worker_bytes = plan.arena_bytes[Arena.WORKER]
        for kernel, code in compiled.items():
            sizes = code.scratch_bytes
            offsets, total = place(dict(enumerate(map(Lifetime, sizes))), target.guard_bytes)
            scratch = tuple(Buffer(Arena.WORKER, start + offsets[n], size) for n, size in enumerate(sizes))
            self.linked[kernel] = LinkedKernel(self._code.address(code.symbol), code.tasks, scratch)
            self.worker_bytes = max(self.worker_bytes, start + total)
            if target.guard_bytes:
                start += total

        ranks = plan.computation.ranks
        self._exchanger = Exchanger(ranks) if ranks.count > 1 else None
        self._callback = self._exchanger and self._exchanger.make_callback()
        clear_address = self._code.address(clear_sums.symbol)
        self.setup, self.step = (
            TaskTables(plan, stages, self.linked, clear_address, self._exchanger, self.worker_bytes)
            for stages in (plan.setup, plan.step)
        )

    @property
    def workspace_bytes(self) -> int:
        sizes = self.plan.arena_bytes
        return sizes[Arena.SHARED] + sizes[Arena.COMMON] + self.threads * self.worker_bytes

    def new_workspace(self) -> "Workspace":
        return Workspace(self)

    def rest(self) -> None:
        if self.workspace_bytes > _MAX_RESTING_BYTES:
            self.idle.clear()

    def run(self, arrays: Mapping[str, Array], rows: int, version: object = None) -> None:
        used = self._arrays_from(arrays)  # This keeps them alive without the GIL.
        try:
            workspace = self.idle.pop()
        except IndexError:
            workspace = self.new_workspace()
        work = self.work * rows // self.batch
        if work < MIN_KILLABLE_WORK and not self._exchanger:
            workspace.run(used, rows, work, version)
        else:
            self._map_common_arena(workspace)
            with killable(work):
                workspace.run(used, rows, work, version)
        self.idle.append(workspace)

    def profile(self, arrays: Mapping[str, Array], rows: int) -> tuple[list[KernelTime], float]:
        ticks = np.zeros((self.threads, aligned(2 + len(self.step.launches))), np.int64)
        workspace, used = self.idle.pop() if self.idle else self.new_workspace(), self._arrays_from(arrays)
        workspace.set_arrays(used, rows)
        self._map_common_arena(workspace)
        work = self.work * rows // self.batch
        threads, job = threads_for(work, self.threads), PlanJob(self, self.step, workspace.bases, ticks)
        with killable(work):
            workspace.version = None
            if self.plan.setup:
                workspace.setup.run(1, threads)
            began = time.perf_counter()
            job.run(rows, threads)
            elapsed = time.perf_counter() - began
        self.idle.append(workspace)

        ticks = ticks[ticks[:, 0] != 0]
        # The ticks from the first call to the last give the length of a tick.
        totals, span = ticks[:, 2:], np.ptp(ticks[:, :2]) if len(ticks) else 0
        seconds = totals.sum(axis=0) / threads * elapsed / max(span, totals.sum(axis=1).max(initial=1))
        timed, steps = zip(self.step.launches, seconds.tolist(), strict=False), rows / self.batch
        return [KernelTime(each.name, spent, each.flops * steps) for each, spent in timed if each], elapsed

    def _map_common_arena(self, workspace: "Workspace") -> None:
        if self._exchanger and (size := self.plan.arena_bytes[Arena.COMMON]):
            workspace.bases[BASE_OF_ARENA[Arena.COMMON]] = address_of(self._exchanger.common_arena(size))


def _getter(names: list[str]) -> Callable[[Mapping[str, Array]], Sequence[Array]]:
    return itemgetter(*names) if len(names) > 1 else lambda arrays: [arrays[name] for name in names]


def threads_for(work: int, threads: int) -> int:
    return threads if work >= _MIN_WORK_FOR_HELPERS else 1


class Workspace:
    """The memory that one run at a time works in: its arenas, and the addresses of its arrays."""

    def __init__(self, program: CpuProgram) -> None:
        self._plan = plan = program.plan
        self._threads, self._code = program.threads, (program.scheduler.address, program.task_function)
        self.version: object = None
        """The version of the steady arrays with which the setup last ran, if it is known."""
        self.shared = allocate(plan.arena_bytes[Arena.SHARED])
        self.workers = allocate(program.threads * program.worker_bytes)
        self.bases = np.zeros(FIRST_ARRAY_BASE + len(plan.arrays), np.int64)
        self.bases[BASE_OF_ARENA[Arena.SHARED]] = address_of(self.shared)
        self.bases[BASE_OF_ARENA[Arena.WORKER]] = address_of(self.workers)
        self.setup = PlanJob(program, program.setup, self.bases)
        self.step = PlanJob(program, program.step, self.bases)
        self._options = array.array("q", RunOptions())
        self._python_runs = 0
        self._native_run: Callable[..., bool | None] | None = None

    def run(self, arrays: Sequence[Array], rows: int, work: int, version: object) -> None:
        """Run the setup if it is out of date, and then the steps. The arrays come in the plan's order."""
        threads = threads_for(work, self._threads)
        runs_setup = bool(self._plan.setup) and (version is None or version != self.version)
        self.version = version  # If the run fails, the workspace is not used again.
        if self._native_run:
            options = self._options
            options[0], options[1], options[2], options[3] = (
                rows,
                threads,
                runs_setup,
                work > _MAX_WORK_WITH_GIL,
            )
            if threads > 1:
                pool.start_helpers(threads)
            if self._native_run(*arrays):
                return
        self.set_arrays(arrays, rows)
        self._python_runs += 1
        if self._python_runs >= _RUNS_BEFORE_NATIVE_ENTRY and builtins.AVAILABLE and not self._native_run:
            self._native_run = load_if_possible(self._make_native_run)
        if runs_setup:
            self.setup.run(1, threads)
        self.step.run(rows, threads)

    def set_arrays(self, arrays: Sequence[Array], rows: int) -> None:
        """Check the plan's arrays, which come in its order, and store their addresses."""
        for name, each in zip(self._plan.arrays, arrays, strict=True):
            check_array(self._plan, name, each, rows, type_name(each.dtype))
        self.bases[FIRST_ARRAY_BASE:] = [address_of(each) for each in arrays]

    def _make_native_run(self) -> Callable[..., bool | None]:
        plan, options = self._plan, self._options.buffer_info()[0]
        words = [*RunTable(options, pool.ADDRESS, *self._code, self.setup.address, self.step.address)]
        for name, value in plan.arrays.items():
            shape = expected_shape(plan, name, ROW_COUNT, STEP_COUNT, ANY_LENGTH)
            words += ArraySpec(np.dtype(value.dtype).num, name in plan.computation.writes, len(shape))
            words += shape
        return builtins.make_builtin(run_plan, words, None)


class PlanJob:
    """A plan's setup or step in one workspace, as a job for the scheduler."""

    def __init__(
        self, program: CpuProgram, tables: TaskTables, bases: Array, ticks: Array | None = None
    ) -> None:
        self._function, self._batch = program.task_function, program.batch
        self._tasks_per_step, self._first_stage = len(tables.tasks), tables.first_stage
        frame_bytes = 8 * aligned(SCALARS + tables.max_arguments)
        self._frames = allocate(program.threads * frame_bytes)
        sizes = 0, self._batch, self._tasks_per_step, self._first_stage
        addresses = map(address_of, (tables.tasks, tables.calls, tables.arguments, bases, self._frames))
        timing = (0, 0) if ticks is None else (address_of(ticks), ticks.strides[0])
        self.header = array.array("q", Header._make([*sizes, *addresses, frame_bytes, *timing]))
        self.address = self.header.buffer_info()[0]

    def run(self, rows: int, threads: int) -> None:
        self.header[_ROWS] = rows
        steps = -(-rows // self._batch)
        pool.run(self._function, self.address, steps * self._tasks_per_step, self._first_stage, threads)
