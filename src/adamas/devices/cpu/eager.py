"""Tensors' ops on the CPU, where a tensor's flat memory is a NumPy vector."""

import array
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from adamas.devices.base import Array, require_on_host
from adamas.devices.cpu import builtins, pool
from adamas.devices.cpu.builtins import address_of, allocate
from adamas.devices.cpu.machine import Machine
from adamas.devices.cpu.objects import NativeFunction
from adamas.devices.eager import Axis, Eager, Operand, Strided, bits_of, dense_strides, merge_axes, on_host
from adamas.errors import AdamasError
from adamas.graph.dtypes import DTYPES
from adamas.graph.value import Shape
from adamas.kernels.cpu.eager import any_map, matmul_entry
from adamas.kernels.cpu.eager.any_map import INNER, MAX_AXES, REDUCED, Access, MapField, MapVariant
from adamas.kernels.cpu.eager.any_matmul import Blocking, any_matmul
from adamas.kernels.cpu.eager.matmul_entry import MatmulTable
from adamas.kernels.formulas import IDENTITIES, NUMBER, Formula
from adamas.kernels.index import ceil_div

_ITEM_BYTES = {dtype: np.dtype(dtype).itemsize for dtype in DTYPES} | {NUMBER: 0}
_ELEMENTS_PER_TASK = 16384
_ELEMENTS_PER_THREAD = 1 << 17
_TRANSPOSING_BLOCK = 32  # The width of a block, where the arrays' orders in memory differ.
_MAX_CHAIN = 128  # The most terms that are added up in turn, so that small ones do not meet a large total.
_MAX_LOADED_FUNCTIONS = 256


@dataclass(frozen=True)
class _MapJob:
    """A job of `any_map` tasks, with all their arguments but the arrays' addresses."""

    variant: MapVariant
    arguments: "array.array[int]"
    tasks: int
    threads: int


class CpuEager(Eager):
    def __init__(self, machine: Machine, threads: int) -> None:
        self._machine, self._threads = machine, threads
        self._scratch_bytes = Blocking.of(machine.chip).scratch_bytes
        self._idle_scratch: list[Array] = []
        self._map_function = lru_cache(_MAX_LOADED_FUNCTIONS)(self._load_map_function)

    def empty(self, size: int, dtype: str) -> Array:
        require_on_host(size * _ITEM_BYTES[dtype], "This tensor", "Make it smaller.")
        return np.empty(size, dtype)

    def from_host(self, flat: Array) -> Array:
        return flat

    def to_host(self, view: Strided) -> Array:
        return on_host(view)

    def for_program(self, view: Strided) -> Array:
        return on_host(view)

    def may_overlap(self, a: Array, b: Array) -> bool:
        return np.may_share_memory(a, b)

    def is_writeable(self, memory: Array) -> bool:
        return memory.flags.writeable

    def apply(self, formula: Formula, out: Strided, operands: Sequence[Operand]) -> None:
        strides = out.strides, *(x.strides if type(x) is Strided else () for x in operands)
        self._run(_elementwise_job(formula, out.shape, strides), out, operands)

    def reduce(self, op: str, formula: Formula, out: Strided, operands: Sequence[Strided]) -> None:
        shape, strides = operands[0].shape, tuple(x.strides for x in operands)
        vector_axis, chain = _reduction_layout(shape, strides, self._machine.chip.lanes)
        blocks = ceil_div(shape[-1], chain)
        if blocks == 1:
            job = _reduction_job(op, formula, shape, ((*out.strides, 0), *strides), vector_axis, chain)
            self._run(job, out, operands)
            return
        # The partial results lie in the first operand's order. Their own axis is innermost if vectors lie
        # along it, and otherwise outermost.
        partial_shape = (*out.shape, blocks)
        order = (*(abs(stride) + 1 for stride in strides[0][:-1]), 0 if vector_axis == REDUCED else 2**62)
        memory = self.empty(math.prod(partial_shape), out.dtype)
        partials = Strided(memory, out.dtype, 0, partial_shape, dense_strides(partial_shape, order))
        job = _reduction_job(op, formula, shape, (partials.strides, *strides), vector_axis, chain)
        self._run(job, partials, operands)
        self.reduce(op, IDENTITIES[out.dtype], out, [partials])

    def _run(self, job: _MapJob, out: Strided, operands: Sequence[Operand]) -> None:
        arguments = job.arguments[:]
        for place, x in enumerate((out, *operands), MapField.ADDRESSES):
            if isinstance(x, Strided):
                arguments[place] = address_of(x.memory) + x.offset * _ITEM_BYTES[x.dtype]
            else:
                arguments[place] = bits_of(x)
        function = self._map_function(job.variant)  # This keeps its code loaded until the job is done.
        threads = min(job.threads, self._threads)
        pool.run(function.address, arguments.buffer_info()[0], job.tasks, job.tasks, threads)

    def _load_map_function(self, variant: MapVariant) -> NativeFunction:
        machine = self._machine
        return NativeFunction(
            b"map " + variant.fingerprint, machine, lambda: any_map.any_map(variant, machine.chip)
        )

    @cached_property
    def fast_matmul(self) -> Callable[..., Any]:
        """The builtin that `adamas.kernels.cpu.eager.matmul_entry` describes."""
        if not builtins.AVAILABLE:
            raise AdamasError("matmul needs CPython, and NumPy 1 or 2.")
        machine, scratch = self._machine, allocate(self._threads * self._scratch_bytes)
        task = NativeFunction(b"any_matmul", machine, lambda: any_matmul(machine.chip))
        run_job = pool.run_job_function().address
        table = MatmulTable(task.address, run_job, pool.ADDRESS, self._threads, address_of(scratch))
        return builtins.make_builtin(matmul_entry.matmul, table, (task, scratch), machine.chip)

    def matmul(self, a: Strided, b: Strided, out: Strided) -> None:
        matrices = on_host(a), on_host(b), on_host(out)
        if self.fast_matmul(*matrices) is not None:
            return
        pool.start_helpers(min(a.size * out.shape[1] // matmul_entry.WORK_PER_THREAD, self._threads))
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:
            scratch = allocate(self._scratch_bytes)
        if self.fast_matmul(*matrices, scratch) is None:
            raise ValueError(f"{a[1:]} @ {b[1:]} into {out[1:]} was declined")
        self._idle_scratch.append(scratch)


@lru_cache(maxsize=1024)
def _elementwise_job(formula: Formula, shape: Shape, strides: tuple[Shape, ...]) -> _MapJob:
    """Choose the axes and blocks of an elementwise op. An operand that is a number has no strides."""
    unit = Axis(1, (0,) * len(strides))
    inner, *outer = merge_axes(shape, [each or (0,) * len(shape) for each in strides]) or [unit]
    strided = next((array for array, stride in enumerate(inner.strides) if abs(stride) > 2), None)
    max_width = _ELEMENTS_PER_TASK
    if strided is None:
        outer.sort(key=lambda axis: min(axis.length, _ELEMENTS_PER_TASK // inner.length), reverse=True)
    else:
        # The middle axis is the strided array's innermost, so that a block uses whole cache lines of it.
        outer.sort(key=lambda axis: abs(axis.strides[strided]) or math.inf)
        if outer and 0 < abs(outer[0].strides[strided]) < abs(inner.strides[strided]):
            max_width = _TRANSPOSING_BLOCK
    width = min(inner.length, max_width)
    axes = [unit, inner, *(outer or [unit])]
    return _map_job(formula, None, INNER, axes, [1, width, _ELEMENTS_PER_TASK // width])


@lru_cache(maxsize=1024)
def _reduction_layout(shape: Shape, strides: tuple[Shape, ...], lanes: int) -> tuple[int, int]:
    """Return the axis along which vectors lie, and the length of a block along the reduced, last axis."""
    inner, *_ = merge_axes(shape[:-1], [each[:-1] for each in strides]) or [Axis(1, (0,))]
    reduced_is_innermost = max(abs(each[-1]) for each in strides) <= max(map(abs, inner.strides))
    if inner.length < lanes or (reduced_is_innermost and shape[-1] >= lanes):
        return REDUCED, _MAX_CHAIN * any_map.SUM_VECTORS * lanes
    return INNER, _MAX_CHAIN


@lru_cache(maxsize=1024)
def _reduction_job(
    op: str, formula: Formula, shape: Shape, strides: tuple[Shape, ...], vector_axis: int, chain: int
) -> _MapJob:
    unit = Axis(1, (0,) * len(strides))
    kept = [*merge_axes(shape[:-1], [each[:-1] for each in strides], leader=1), unit, unit]
    depth = min(shape[-1], chain)
    width = min(kept[0].length, max(4 * _ELEMENTS_PER_TASK // depth, 1))
    axes = [Axis(shape[-1], tuple(each[-1] for each in strides)), *kept]
    return _map_job(
        formula, op, vector_axis, axes, [depth, width, max(_ELEMENTS_PER_TASK // (depth * width), 1)]
    )


def _map_job(
    formula: Formula, op: str | None, vector_axis: int, axes: list[Axis], blocks: list[int]
) -> _MapJob:
    """Lay out the arguments of `any_map`. `blocks` has a block's lengths along the first three axes."""
    item_bytes = [_ITEM_BYTES[dtype] for dtype in (formula.result.dtype, *formula.operands)]
    lengths = [axis.length for axis in axes]
    blocks = blocks + [1] * (len(axes) - len(blocks))
    words = np.zeros(MapField.STRIDES + MAX_AXES * len(item_bytes), np.int64)
    words[MapField.AXES] = len(axes)
    words[MapField.LENGTHS :][: len(axes)] = lengths
    words[MapField.BLOCKS :][: len(axes)] = blocks
    byte_strides = np.array([axis.strides for axis in axes], np.int64) * item_bytes
    words[MapField.STRIDES :].reshape(len(item_bytes), MAX_AXES)[:, : len(axes)] = byte_strides.T

    along = axes[vector_axis]
    accesses = []
    for stride, size in zip(along.strides, item_bytes, strict=True):
        if not size or (stride == 0 and along.length > 1):
            accesses.append(Access.BROADCAST)
        elif stride == 1 or along.length == 1:  # Where no vector fits, the commonest variant will do.
            accesses.append(Access.CONTIGUOUS)
        else:
            accesses.append(Access.STRIDED)
    if vector_axis == REDUCED:
        accesses[0] = Access.CONTIGUOUS
    return _MapJob(
        MapVariant(formula, tuple(accesses), op, vector_axis),
        array.array("q", words.tolist()),
        tasks=math.prod(map(ceil_div, lengths, blocks)),
        threads=max(math.prod(lengths) // _ELEMENTS_PER_THREAD, 1),
    )
