"""Object code for kernels and other generated functions, which is compiled only when the cache lacks it."""

import ctypes
import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from adamas.devices import cache
from adamas.devices.cpu.machine import COMPILER, LoadedCode, Machine, compile_object, host
from adamas.errors import ExhaustedError
from adamas.kernels import llvm
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.language import Builder

Loaded = TypeVar("Loaded")


@dataclass(frozen=True)
class ObjectCode:
    symbol: str
    code: bytes
    arguments: int
    """How many integers the function takes."""
    tasks: int
    """How many tasks a kernel is divided into."""
    scratch_bytes: list[int]
    """The size of each scratch buffer that a kernel needs."""


def object_code(fingerprint: bytes, machine: Machine, generate: Callable[[], Builder]) -> ObjectCode:
    """Return the compiled form of the function that `generate` builds, and that `fingerprint` identifies."""
    key = cache.key_for(f"{COMPILER} {machine}".encode() + fingerprint)
    symbol = f"adamas_{key}"

    def build() -> bytes:
        k = generate()
        tasks, scratch_bytes = (k.task_count, k.scratch_bytes) if isinstance(k, CpuFrame) else (1, [])
        code = _compile(k, symbol, machine)
        return json.dumps([len(k.scalars) + len(k.buffers), tasks, scratch_bytes]).encode() + b"\n" + code

    first_line, _, code = cache.fetch(key, build).partition(b"\n")
    return ObjectCode(symbol, code, *json.loads(first_line))


def _compile(k: Builder, symbol: str, machine: Machine) -> bytes:
    """Compile a function, or rename a copy of a recent one, since many kernels come to the same IR."""
    blank = "X" * len(symbol)  # A name of the same length moves nothing in the object file.
    source = llvm.render(k, blank, x86=machine.is_x86)
    key = cache.key_for(f"{machine}\n{source}".encode())
    code = cache.fetch_in_memory(key, lambda: compile_object(source, machine))
    return code.replace(blank.encode(), symbol.encode())


class NativeFunction:
    """A generated function of int64 arguments, which stays loaded for as long as this object lives."""

    def __init__(self, fingerprint: bytes, machine: Machine, generate: Callable[[], Builder]) -> None:
        with cache.building:
            compiled = object_code(fingerprint, machine, generate)
            self._code = LoadedCode([compiled.code], machine)
            self.address = self._code.address(compiled.symbol)
        self.call = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * compiled.arguments)(self.address)
        """Calls it without the GIL."""


def load_if_possible(load: Callable[[], Loaded]) -> Loaded | None:
    """Load code that only saves time, or return None if another thread is compiling or memory is short.

    A run may hold the lock on some weights, so it must not wait for a compilation that might want that lock.
    """
    is_acquired: list[bool] = []
    try:
        # This records the outcome within one C call, so that Ctrl-C cannot leave the lock taken for good.
        is_acquired.extend(map(cache.building.acquire, [False]))
        return load() if is_acquired[0] else None
    except ExhaustedError:
        return None
    finally:
        if is_acquired == [True]:
            cache.building.release()


@functools.cache
def callable_function(name: str, generate: Callable[[], Builder], dtypes: str) -> Callable[..., int]:
    """Compile a function that takes integers and arrays and returns an integer. It runs without the GIL.

    `dtypes` names the type of each array in turn, with `any` for one that is treated as bytes. Generated code
    checks nothing, so an array of any other type is refused here.
    """
    wanted = [None if word == "any" else np.dtype(word) for word in dtypes.split()]
    function = NativeFunction(name.encode(), host(), generate)

    def call(*arguments: int | NDArray[Any]) -> int:
        arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
        for array, dtype in zip(arrays, wanted, strict=True):
            if dtype is not None and array.dtype != dtype:
                raise TypeError(f"{name} takes arrays of {dtypes}, but got {array.dtype} for {dtype}")
        return int(function.call(*[a.ctypes.data if isinstance(a, np.ndarray) else a for a in arguments]))

    return call
