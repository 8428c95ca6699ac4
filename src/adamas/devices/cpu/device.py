"""The CPU as a device. Its memory is plain NumPy arrays."""

import math
from dataclasses import replace

import numpy as np

from adamas.compiler.plan import Computation
from adamas.compiler.planner import make_plan
from adamas.devices.base import Array, Device
from adamas.devices.cpu import system
from adamas.devices.cpu.builtins import allocate
from adamas.devices.cpu.machine import Machine, host
from adamas.devices.cpu.program import CpuProgram
from adamas.devices.eager import Eager
from adamas.kernels.cpu.target import CpuTarget


class CpuDevice(Device):
    name = "cpu"
    exchanges = updates_strips = True

    def __init__(
        self, machine: Machine | None = None, threads: int | None = None, guard_bytes: int = 0
    ) -> None:
        system.conserve_address_space()
        self.machine = machine or host()
        self.target = CpuTarget(self.machine.chip, threads or system.thread_count(), guard_bytes)
        lanes, threads = self.machine.chip.lanes, self.target.threads
        self.description = f"{self.machine.cpu}, {lanes} lanes, {threads} thread{'s' if threads > 1 else ''}"

    def free_bytes(self) -> int:
        return system.free_memory()

    def zeros(self, shape: tuple[int, ...]) -> Array:
        return self.zeros_of_type(shape, "float32")

    def zeros_of_type(self, shape: tuple[int, ...], dtype: str) -> Array:
        return allocate(np.dtype(dtype).itemsize * math.prod(shape)).view(dtype).reshape(shape)

    def share(self, array: Array) -> Array:
        return array

    def write(self, memory: Array, array: Array) -> None:
        memory[...] = array

    def read(self, memory: Array) -> Array:
        return memory

    def build(self, computation: Computation) -> CpuProgram:
        plan = make_plan(computation, replace(self.target, few_rows=bool(computation.steady)))
        # The first check leaves out the kernels' scratch, so that a hopeless plan is never compiled.
        self.require_for(computation, sum(plan.arena_bytes.values()))
        program = CpuProgram(plan, self.machine, self.target)
        self.require_for(computation, program.workspace_bytes)
        return program

    def eager(self) -> Eager:
        from adamas.devices.cpu.eager import CpuEager  # Models need not wait for this import.

        return CpuEager(self.machine, self.target.threads)


def count() -> int:
    return 1


def open(index: int) -> CpuDevice:
    return CpuDevice()
