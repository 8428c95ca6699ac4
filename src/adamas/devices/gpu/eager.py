"""Running tensors' ops on a GPU. Each has finished when it returns, so other libraries may read results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from types import SimpleNamespace
from typing import TypeVar

import numpy as np

from adamas.devices.base import Array
from adamas.devices.eager import Axis, Eager, Operand, Strided, bits_of, dense_strides, merge_axes, on_host
from adamas.devices.gpu.memory import DeviceArray, as_bytes
from adamas.devices.gpu.runtime import Call, Module, Runtime
from adamas.errors import AdamasError
from adamas.graph.value import MAX_SIZE
from adamas.kernels.formulas import IDENTITIES, Formula
from adamas.kernels.gpu.any_size import MapKernel, MatmulKernel
from adamas.kernels.gpu.source import LaunchSource, lone_source
from adamas.kernels.gpu.tiles import ranked_tiles
from adamas.kernels.index import ceil_div

Kernel = TypeVar("Kernel", MapKernel, MatmulKernel)

_MAX_LOADED = 256
_CHAIN = 64  # The most terms that one thread adds up.
_VECTOR_BYTES = 16


@dataclass(frozen=True, eq=False)
class _Borrowed(DeviceArray):
    is_writeable: bool


class GpuEager(Eager):
    def __init__(self, runtime: Runtime, require: Callable[[int, str, str], None]) -> None:
        self._runtime, self._require = runtime, require
        self._loaded = lru_cache(_MAX_LOADED)(self._load)

    def empty(self, size: int, dtype: str) -> DeviceArray:
        if size > MAX_SIZE:
            raise AdamasError(f"A tensor of {size:,} elements is past the limit of {MAX_SIZE:,}.")
        self._require(size * np.dtype(dtype).itemsize, "This tensor", "Make it smaller.")
        with self._runtime.session():
            return DeviceArray.zeros(self._runtime, (max(size, 1),), dtype)

    def from_host(self, flat: Array) -> DeviceArray:
        memory = self.empty(flat.size, flat.dtype.name)
        with self._runtime.session():
            replace(memory, shape=flat.shape).write(self._runtime, flat)
        return memory

    def to_host(self, view: Strided) -> Array:
        if not view.size:
            return np.empty(view.shape, view.dtype)
        if len(view.span) != view.size:
            memory = self.empty(view.size, view.dtype)
            compact = Strided(memory, view.dtype, 0, view.shape, dense_strides(view.shape, view.strides))
            self.apply(IDENTITIES[view.dtype], compact, [view])
            view = compact
        flat = np.empty(view.size, view.dtype)
        with self._runtime.session():
            self._runtime.read(view.memory.allocation, view.span.start * flat.itemsize, as_bytes(flat))
        return on_host(view._replace(memory=flat, offset=view.offset - view.span.start))

    def for_program(self, view: Strided) -> DeviceArray | None:
        if view.offset or (self._runtime.address(view.memory.allocation) or 0) % _VECTOR_BYTES:
            return None
        return DeviceArray(view.memory.allocation, view.shape, view.dtype)

    def may_overlap(self, a: DeviceArray, b: DeviceArray) -> bool:
        first, second = (self._runtime.address(memory.allocation) for memory in (a, b))
        if first is None or second is None:
            return a is b
        return first < second + _bytes(b) and second < first + _bytes(a)

    def is_writeable(self, memory: DeviceArray) -> bool:
        return not isinstance(memory, _Borrowed) or memory.is_writeable

    def to_device_array(self, view: Strided) -> Array:
        memory = view.memory
        data = self._runtime.address(memory.allocation), not self.is_writeable(memory)
        interface = {"version": 3, "data": data, "shape": memory.shape, "typestr": np.dtype(memory.dtype).str}
        return on_host(
            view._replace(memory=np.asarray(SimpleNamespace(__array_interface__=interface, owner=memory)))
        )

    def from_device_array(self, flat: Array) -> DeviceArray:
        if flat.size > MAX_SIZE:
            raise AdamasError(
                f"An array that spans {flat.size:,} elements is past the limit of {MAX_SIZE:,}."
            )
        with self._runtime.session():
            allocation = self._runtime.borrow(flat.ctypes.data, flat)
        return _Borrowed(allocation, flat.shape, flat.dtype.name, flat.flags.writeable)

    def apply(self, formula: Formula, out: Strided, operands: Sequence[Operand]) -> None:
        arrays = [x for x in (out, *operands) if isinstance(x, Strided)]
        axes = merge_axes(out.shape, [x.strides for x in arrays]) or [Axis(1, (0,) * len(arrays))]
        self._map(MapKernel(formula, len(axes)), axes, [out, *operands], [])

    def reduce(self, op: str, formula: Formula, out: Strided, operands: Sequence[Strided]) -> None:
        first, parts = operands[0], ceil_div(operands[0].shape[-1], _CHAIN)
        sums = out._replace(shape=(*out.shape, 1), strides=(*out.strides, 0))
        if parts > 1:
            strides = dense_strides(shape := (*out.shape, parts), first.strides)
            sums = Strided(self.empty(out.size * parts, out.dtype), out.dtype, 0, shape, strides)
        arrays = [sums, *operands]
        axes = merge_axes(out.shape, [x.strides[:-1] for x in arrays], leader=1)
        # Neighbouring threads read neighbouring memory, whichever axis is reduced.
        at = sum(0 < abs(axis.strides[1]) < abs(first.strides[-1]) for axis in axes)
        axes.insert(at, along := Axis(parts, tuple(x.strides[-1] for x in arrays)))
        self._map(MapKernel(formula, len(axes), op, at), axes, arrays, [first.shape[-1], *along.strides])
        if parts > 1:
            self.reduce(op, IDENTITIES[out.dtype], out, [sums])

    def _map(self, kernel: MapKernel, axes: list[Axis], arrays: Sequence[Operand], rest: list[int]) -> None:
        count = math.prod(axis.length for axis in axes)
        numbers, strides = (
            [count, *(axis.length for axis in axes)],
            zip(*(axis.strides for axis in axes), strict=True),
        )
        for x in arrays:
            numbers += [x.offset, *next(strides)] if isinstance(x, Strided) else [bits_of(x)]
        self._launch(lambda: kernel, lambda _, threads: ceil_div(count, threads), arrays, numbers + rest)

    def matmul(self, a: Strided, b: Strided, out: Strided) -> None:
        if abs(out.strides[0]) < abs(out.strides[1]):
            a, b, out = (x._replace(shape=x.shape[::-1], strides=x.strides[::-1]) for x in (b, a, out))
        (rows, columns), sides = out.shape, (a.strides, b.strides[::-1])
        left, right = (abs(step) <= abs(outer) for outer, step in sides)
        self._launch(
            lambda: MatmulKernel(ranked_tiles(self._runtime.limits, rows, columns, 1)[0], (left, right)),
            lambda kernel, _: ceil_div(rows, kernel.tile.rows) * ceil_div(columns, kernel.tile.columns),
            [a, b, out],
            [rows, columns, a.shape[1], a.offset, *sides[0], b.offset, *sides[1], out.offset, *out.strides],
        )

    def _launch(
        self,
        choose: Callable[[], Kernel],
        groups: Callable[[Kernel, int], int],
        arrays: Sequence[Operand],
        numbers: list[int],
    ) -> None:
        def load() -> tuple[Kernel, tuple[Module, LaunchSource]]:
            kernel = choose()
            return kernel, self._loaded(kernel)

        runtime = self._runtime
        with runtime.session():
            kernel, (module, source) = runtime.within_limits(load)
            pointers = [x.memory.allocation for x in arrays if isinstance(x, Strided)]
            words = [number % 2**32 for number in numbers]
            runtime.launch(
                Call(module, source.name, groups(kernel, source.threads), source.threads, pointers, words)
            )
            runtime.finish()

    def _load(self, kernel: MapKernel | MatmulKernel) -> tuple[Module, LaunchSource]:
        dialect = self._runtime.dialect
        source = lone_source(kernel.generate(self._runtime.limits), dialect)
        return self._runtime.build(dialect.prelude + source.text), source


def _bytes(memory: DeviceArray) -> int:
    return memory.shape[0] * np.dtype(memory.dtype).itemsize
