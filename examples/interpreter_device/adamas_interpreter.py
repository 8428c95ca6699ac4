"""The smallest whole device: it runs each step on Adamas's float64 interpreter."""

import sys
from collections.abc import Mapping
from typing import NoReturn

import numpy as np

from adamas import AdamasError
from adamas.compiler.plan import Computation
from adamas.devices.base import Array, Device, Program
from adamas.graph.interpreter import interpret
from adamas.graph.walk import topological


def count() -> int:
    return 1


def open(index: int) -> Device:
    return InterpreterDevice()


class InterpreterDevice(Device):
    name = "interpreter"
    description = "NumPy in float64"

    def free_bytes(self) -> int:
        return sys.maxsize

    def zeros(self, shape: tuple[int, ...]) -> Array:
        return np.zeros(shape, np.float32)

    def share(self, array: Array) -> Array:
        return array

    def write(self, memory: Array, array: Array) -> None:
        np.copyto(memory, array, casting="unsafe")

    def read(self, memory: Array) -> Array:
        return memory

    def build(self, computation: Computation) -> Program:
        return InterpreterProgram(computation)


class InterpreterProgram(Program):
    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        values = topological(computation.writes.values())
        self.arrays = {v.attrs["name"]: v for v in values if v.op == "parameter"} | dict(computation.writes)

    def run(self, arrays: Mapping[str, Array], rows: int, version: object = None) -> None:
        writes, batch = self.computation.writes, self.computation.batch
        for step, start in enumerate(range(0, rows, batch)):
            views = {name: arrays[name] for name in self.arrays}
            views |= {
                name: views[name][start : start + batch] for name, v in self.arrays.items() if v.has_rows
            }
            views |= {name: views[name][step, ...] for name in self.computation.per_step & views.keys()}
            results = interpret(list(writes.values()), views, min(batch, rows - start))
            with np.errstate(over="ignore"):
                for name, result in zip(writes, results, strict=True):
                    views[name][...] = result

    def profile(self, arrays: Mapping[str, Array], rows: int) -> NoReturn:
        raise AdamasError("The interpreter has no kernels to time.")
