"""A plan, linked and ready to run on the CPU."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from adamas.compiler.memory import ALIGNMENT, Lifetime, aligned, place
from adamas.compiler.plan import Arena, Buffer, Launch, Plan, launches
from adamas.devices.base import Array, KernelTime, Program, check_array
from adamas.devices.cpu import pool, system
from adamas.devices.cpu.machine import Entry, LoadedCode, Machine
from adamas.devices.cpu.objects import clear_object, driver_object, kernel_object
from adamas.devices.cpu.tables import Linked, Tables
from adamas.kernels.cpu.driver import MODE_WORDS, SCALARS, Call, Job
from adamas.kernels.cpu.target import WORK_TO_SHARE, CpuTarget
from adamas.kernels.index import ceil_div

_NEVER = object()


def allocate(size: int) -> Array:
    """Zeroed bytes that start on a cache line."""
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]


@dataclass
class Workspace:
    """The scratch memory of one run at a time."""

    shared: Array
    workers: Array
    version: object = _NEVER
    """Of the steady arrays from which the setup was last computed."""


class CpuProgram(Program):
    def __init__(self, plan: Plan, machine: Machine, target: CpuTarget) -> None:
        self.plan = plan
        self.threads = target.threads
        self.idle: list[Workspace] = []
        kernels = {launch.kernel: None for launch in launches(plan.setup + plan.step)}
        objects = {kernel: kernel_object(kernel, machine) for kernel in kernels}
        driver, clear = driver_object(machine), clear_object(machine)
        self._code = LoadedCode([built.code for built in (driver, clear, *objects.values())], machine)
        self._driver = Entry(self._code.address(driver.symbol))

        # Kernels' own scratch follows the plan's in each worker's arena.
        self.linked = {}
        start = self.worker_bytes = plan.arena_bytes[Arena.WORKER]
        for kernel, built in objects.items():
            offsets, size = place(dict(enumerate(map(Lifetime, built.scratch_bytes))), target.guard_bytes)
            scratch = tuple(
                Buffer(Arena.WORKER, start + offsets[i], n) for i, n in enumerate(built.scratch_bytes)
            )
            self.linked[kernel] = Linked(self._code.address(built.symbol), built.tasks, scratch)
            self.worker_bytes = max(self.worker_bytes, start + size)
            start += size if target.guard_bytes else 0

        self._setup, self._step = (
            Tables(plan, stages, self._link, self._code.address(clear.symbol), self.worker_bytes)
            for stages in (plan.setup, plan.step)
        )

    def _link(self, launch: Launch) -> Linked:
        return self.linked[launch.kernel]

    @property
    def workspace_bytes(self) -> int:
        return self.plan.arena_bytes[Arena.SHARED] + self.threads * self.worker_bytes

    def new_workspace(self) -> Workspace:
        return Workspace(
            allocate(self.plan.arena_bytes[Arena.SHARED]), allocate(self.threads * self.worker_bytes)
        )

    def run(self, arrays: Mapping[str, Array], rows: int, version: object = None) -> None:
        self._run(arrays, rows, version, None)

    def profile(self, arrays: Mapping[str, Array], rows: int) -> tuple[list[KernelTime], float]:
        # The last column takes the ticks of the whole run, which turn the others into seconds.
        ticks = np.zeros((self.threads, aligned(len(self._step.launches) + 1)), np.int64)
        elapsed = self._run(arrays, rows, None, ticks)
        # Any worker may have come late, the caller too, and a helper may not have left yet.
        span = max(ticks[:, -1].max(), ticks[:, :-1].sum(axis=1).max(), 1)
        seconds = ticks.sum(axis=0) / self._threads_for(rows) * elapsed / span
        steps = rows / self.plan.computation.batch
        timed = zip(self._step.launches, seconds.tolist(), strict=False)
        return [
            KernelTime(launch.name, spent, launch.flops * steps) for launch, spent in timed if launch
        ], elapsed

    def _threads_for(self, rows: int) -> int:
        """Waking a helper takes longer than a small run."""
        return (
            self.threads if self.plan.work * rows // self.plan.computation.batch >= 8 * WORK_TO_SHARE else 1
        )

    def _run(self, arrays: Mapping[str, Array], rows: int, version: object, ticks: Array | None) -> float:
        used = [arrays[name] for name in self.plan.arrays]
        for name, array in zip(self.plan.arrays, used, strict=True):
            check_array(self.plan, name, array, rows, array.dtype.name)
        threads = self._threads_for(rows)
        try:
            workspace = self.idle.pop()
        except IndexError:
            workspace = self.new_workspace()
        memory = [workspace.shared, workspace.workers, *used]
        if version is None or workspace.version != version:
            self._replay(self._setup, memory, 1, threads, None)
            workspace.version = version
        began = time.perf_counter()
        self._replay(self._step, memory, rows, threads, ticks)
        self.idle.append(workspace)  # Not after an interruption, when a helper may still be using it.
        return time.perf_counter() - began

    def _replay(
        self, tables: Tables, memory: list[Array], rows: int, threads: int, ticks: Array | None
    ) -> None:
        batch = self.plan.computation.batch
        tickets = len(tables.tasks) * ceil_div(rows, batch)
        if not tickets:
            return
        job = np.zeros(Job.BASES + 1 + len(memory), np.int64)
        stride = 0 if ticks is None else ticks.shape[1]
        job[Job.TICKETS : Job.BASES] = (
            tickets,
            len(tables.tasks),
            rows,
            batch,
            *system.waiting_calls(),
            stride,
        )
        job[Job.BASES + 1 :] = [array.ctypes.data for array in memory]
        notes = np.zeros(
            (threads, aligned(MODE_WORDS + SCALARS + tables.calls[:, Call.ARGUMENTS].max())), np.int64
        )
        pool.share(
            _Run(self, [job, tables.tasks, tables.calls, tables.arguments], notes, ticks, memory), threads
        )


@dataclass(frozen=True)
class _Run:
    """One run, and everything that must outlive the last helper to look at it."""

    program: CpuProgram
    tables: list[Array]
    notes: Array
    ticks: Array | None
    memory: list[Array]

    def __call__(self, worker: int) -> None:
        arrays = (*self.tables, self.notes[worker], self.notes if self.ticks is None else self.ticks)
        arguments = np.array([worker, *(array.ctypes.data for array in arrays)], np.int64)
        self.program._driver(arguments.ctypes.data)
