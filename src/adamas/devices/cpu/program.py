"""A plan, linked and ready to run on the CPU."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from adamas.compiler.memory import ALIGNMENT, Lifetime, aligned, place
from adamas.compiler.plan import Arena, Buffer, Launch, Plan, launches
from adamas.devices.base import Array, KernelTime, Program, check_array, type_name
from adamas.devices.cpu import pool, system
from adamas.devices.cpu.builtins import address_of
from adamas.devices.cpu.exchanges import Exchanger
from adamas.devices.cpu.machine import Entry, LoadedCode, Machine
from adamas.devices.cpu.objects import clear_object, driver_object, kernel_object
from adamas.devices.cpu.tables import Linked, Tables
from adamas.devices.interrupts import killable
from adamas.kernels.cpu.driver import Job
from adamas.kernels.cpu.target import WORK_TO_SHARE, CpuTarget
from adamas.kernels.index import ceil_div

_NEVER = object()


def allocate(size: int) -> Array:
    """Zeroed bytes that start on a cache line."""
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -address_of(raw) % ALIGNMENT
    return raw[start : start + size]


@dataclass
class Workspace:
    """The scratch memory of one run at a time."""

    shared: Array
    workers: Array
    common: Array
    version: object = _NEVER
    """Of the steady arrays from which the setup was last computed."""


class CpuProgram(Program):
    def __init__(self, plan: Plan, machine: Machine, target: CpuTarget) -> None:
        self.plan, self.work, self.strips = plan, plan.work, plan.computation.strips
        self.threads = target.threads
        self.idle: list[Workspace] = []
        kernels = {launch.kernel: None for launch in launches(plan.setup + plan.step)}
        objects = {kernel: kernel_object(kernel, machine) for kernel in kernels}
        driver, clear = driver_object(machine), clear_object(machine)
        self._code = LoadedCode([built.code for built in (driver, clear, *objects.values())], machine)
        self.driver_address = self._code.address(driver.symbol)
        self.driver = Entry(self.driver_address)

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

        ranks = plan.computation.ranks
        self._exchanger = Exchanger(ranks, allocate) if ranks.count > 1 else None
        self.setup, self.step = (
            Tables(
                plan, stages, self._link, self._code.address(clear.symbol), self._exchanger, self.worker_bytes
            )
            for stages in (plan.setup, plan.step)
        )

    def _link(self, launch: Launch) -> Linked:
        return self.linked[launch.kernel]

    @property
    def workspace_bytes(self) -> int:
        sizes = self.plan.arena_bytes
        return sizes[Arena.SHARED] + sizes[Arena.COMMON] + self.threads * self.worker_bytes

    def new_workspace(self) -> Workspace:
        return Workspace(
            allocate(self.plan.arena_bytes[Arena.SHARED]),
            allocate(self.threads * self.worker_bytes),
            allocate(0),
        )

    def run(self, arrays: Mapping[str, Array], rows: int, version: object = None) -> None:
        self._run(arrays, rows, version, None)

    def profile(self, arrays: Mapping[str, Array], rows: int) -> tuple[list[KernelTime], float]:
        # The last column takes the ticks of the whole run, which turn the others into seconds.
        ticks = np.zeros((self.threads, aligned(len(self.step.launches) + 1)), np.int64)
        elapsed = self._run(arrays, rows, None, ticks)
        # Any worker may have come late, the caller too, and a helper may not have left yet.
        span = max(ticks[:, -1].max(), ticks[:, :-1].sum(axis=1).max(), 1)
        seconds = ticks.sum(axis=0) / self._threads_for(rows) * elapsed / span
        steps = rows / self.plan.computation.batch
        timed = zip(self.step.launches, seconds.tolist(), strict=False)
        return [
            KernelTime(launch.name, spent, launch.flops * steps) for launch, spent in timed if launch
        ], elapsed

    def _threads_for(self, rows: int) -> int:
        """Waking a helper takes longer than a small run."""
        return (
            self.threads if self.plan.work * rows // self.plan.computation.batch >= 8 * WORK_TO_SHARE else 1
        )

    def _run(self, arrays: Mapping[str, Array], rows: int, version: object, ticks: Array | None) -> float:
        used = self.checked(arrays, rows)
        threads = self._threads_for(rows)
        try:
            workspace = self.idle.pop()
        except IndexError:
            workspace = self.new_workspace()
        if self._exchanger and (size := self.plan.arena_bytes[Arena.COMMON]):
            workspace.common = self._exchanger.arena(size)
        with killable(self.work * rows // self.plan.computation.batch):
            if self.plan.setup and (version is None or workspace.version != version):
                Replay(self, self.setup, workspace, used, 1, threads).share()
                workspace.version = version
            began = time.perf_counter()
            Replay(self, self.step, workspace, used, rows, threads, ticks).share()
        self.idle.append(workspace)  # Not after an interruption, when a helper may still be using it.
        return time.perf_counter() - began

    def checked(self, arrays: Mapping[str, Array], rows: int) -> list[Array]:
        """Those that the plan uses, in its order."""
        used = [arrays[name] for name in self.plan.arrays]
        for name, array in zip(self.plan.arrays, used, strict=True):
            check_array(self.plan, name, array, rows, type_name(array.dtype))
        return used


class Replay:
    """The driver's arguments for one run, and all that must outlive the last helper to look at them."""

    def __init__(
        self,
        program: CpuProgram,
        tables: Tables,
        workspace: Workspace,
        arrays: list[Array],
        rows: int,
        threads: int,
        ticks: Array | None = None,
    ) -> None:
        batch, tasks = program.plan.computation.batch, len(tables.tasks)
        memory = [workspace.shared, workspace.workers, workspace.common, *arrays]
        stride = 0 if ticks is None else ticks.shape[1]
        self.job = job = np.zeros(Job.BASES + 1 + len(memory), np.int64)
        fields = tasks * ceil_div(rows, batch), tasks, rows, batch, *system.waiting_calls(), stride
        job[Job.TICKETS :] = [*fields, 0, *map(address_of, memory)]
        notes = np.zeros((threads, tables.note_words), np.int64)
        shared = list(map(address_of, (job, tables.tasks, tables.calls, tables.arguments)))
        first, clock = address_of(notes), 0 if ticks is None else address_of(ticks)
        self.arguments = np.array(
            [[worker, *shared, first + worker * notes.strides[0], clock] for worker in range(threads)],
            np.int64,
        )
        """A row for each worker."""
        self._program, self._held = program, (memory, notes, ticks)

    def share(self) -> None:
        if self.job[Job.TICKETS]:
            pool.share(self._work, len(self.arguments))

    def _work(self, worker: int) -> None:
        self._program.driver(address_of(self.arguments) + worker * self.arguments.strides[0])
