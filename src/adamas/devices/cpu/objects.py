"""Object code for each kernel, generated and compiled only when the cache lacks it."""

import ctypes
import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.compiler.plan import Kernel
from adamas.devices import cache
from adamas.devices.cpu.machine import COMPILER, LoadedCode, Machine, compile_object, host
from adamas.kernels import llvm
from adamas.kernels.cpu import driver
from adamas.kernels.cpu.families import generate
from adamas.kernels.cpu.frame import Frame
from adamas.kernels.language import Builder


@dataclass(frozen=True)
class Object:
    symbol: str
    code: bytes
    tasks: int
    scratch_bytes: list[int]


def kernel_object(kernel: Kernel, machine: Machine) -> Object:
    return _object(kernel.fingerprint, machine, lambda: generate(kernel, machine.chip))


def driver_object(machine: Machine) -> Object:
    return _object(b"driver", machine, lambda: driver.work(x86=machine.is_x86))


def clear_object(machine: Machine) -> Object:
    return _object(b"clear", machine, lambda: driver.clear(machine.chip.lanes))


class Function:
    """One generated function, loaded for as long as this lives."""

    def __init__(self, fingerprint: bytes, machine: Machine, write: Callable[[], Builder]) -> None:
        with cache.building:
            built = _object(fingerprint, machine, write)
            self._code = LoadedCode([built.code], machine)
            self.address = self._code.address(built.symbol)


@functools.cache
def callable_function(name: str, write: Callable[[], Builder], dtypes: str) -> Callable[..., int]:
    """One that takes integers and arrays, gives an integer, and runs without the GIL.

    `dtypes` names the type of each array in turn, with `any` for one that is treated as bytes. Generated code
    checks nothing, so any other type is refused here.
    """
    wanted = [None if word == "any" else np.dtype(word) for word in dtypes.split()]
    function = Function(name.encode(), host(), write)

    @functools.cache
    def entry(count: int) -> Callable[..., int]:
        return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (count + 1))(function.address)

    def call(*arguments: int | NDArray[Any]) -> int:
        arrays = [each for each in arguments if isinstance(each, np.ndarray)]
        for array, dtype in zip(arrays, wanted, strict=True):
            if dtype is not None and array.dtype != dtype:
                raise TypeError(f"{name} takes arrays of {dtypes}, but got {array.dtype} for {dtype}")
        return entry(len(arguments))(*[a.ctypes.data if isinstance(a, np.ndarray) else a for a in arguments])

    return call


def _object(fingerprint: bytes, machine: Machine, write: Callable[[], Builder]) -> Object:
    key = cache.key_for(f"{COMPILER} {machine}".encode() + fingerprint)
    symbol = f"adamas_{key}"

    def build() -> bytes:
        k = write()
        needs = (k.task_count, k.scratch_bytes) if isinstance(k, Frame) else (1, [])
        code = compile_object(llvm.render(k, symbol, x86=machine.is_x86), machine)
        return json.dumps(needs).encode() + b"\n" + code

    needs, _, code = cache.fetch(key, build).partition(b"\n")
    return Object(symbol, code, *json.loads(needs))
