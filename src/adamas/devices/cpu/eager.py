"""Tensors' ops on the CPU, whose flat memory is a NumPy vector."""

import array
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from adamas.devices.base import Array, require_on_host
from adamas.devices.cpu import builtins
from adamas.devices.cpu.builtins import address_of
from adamas.devices.cpu.machine import Machine
from adamas.devices.cpu.objects import Function
from adamas.devices.cpu.team import Team
from adamas.devices.eager import Axis, Eager, Operand, Strided, bits_of, dense, merged, on_host
from adamas.errors import AdamasError
from adamas.graph.value import Shape
from adamas.kernels.cpu.eager import any_map, matmul_entry
from adamas.kernels.cpu.eager.any_map import INNER, MOST_AXES, REDUCED, Lie, Map, Variant
from adamas.kernels.cpu.eager.any_matmul import Blocking, any_matmul
from adamas.kernels.cpu.eager.matmul_entry import Entry
from adamas.kernels.formulas import IDENTITIES, NUMBER, Formula
from adamas.kernels.index import ceil_div

_BYTES = {"float32": 4, "bool": 1, NUMBER: 0}
_TASK_ELEMENTS = 16384
_ELEMENTS_FOR_A_THREAD = 1 << 17
_SQUARE = 32  # The side of a block, where the arrays' orders differ.
_CHAIN = 128  # The most terms that are added up in turn, so that small ones do not meet a large total.
_MOST_LOADED = 256


@dataclass(frozen=True)
class _Launch:
    variant: Variant
    arguments: "array.array[int]"
    tasks: int
    threads: int


class CpuEager(Eager):
    def __init__(self, machine: Machine, threads: int) -> None:
        self._machine = machine
        self._team = Team(machine, threads, 4 * sum(Blocking.of(machine.chip).parts))
        self._idle_scratch: list[Array] = []
        self._function = lru_cache(_MOST_LOADED)(self._load)

    def empty(self, size: int, dtype: str) -> Array:
        require_on_host(size * _BYTES[dtype], "This tensor", "Make it smaller.")
        return np.empty(size, dtype)

    def from_host(self, flat: Array) -> Array:
        return flat

    def to_host(self, view: Strided) -> Array:
        return on_host(view)

    def for_program(self, view: Strided) -> Array:
        return self.to_host(view)

    def may_overlap(self, a: Array, b: Array) -> bool:
        return np.may_share_memory(a, b)

    def is_writeable(self, memory: Array) -> bool:
        return memory.flags.writeable

    def apply(self, formula: Formula, out: Strided, operands: Sequence[Operand]) -> None:
        strides = out.strides, *(x.strides if type(x) is Strided else () for x in operands)
        self._run(_mapping(formula, out.shape, strides), out, operands)

    def reduce(self, op: str, formula: Formula, out: Strided, operands: Sequence[Strided]) -> None:
        shape, strides = operands[0].shape, tuple(x.strides for x in operands)
        is_along, chain = _way_to_reduce(shape, strides, self._machine.chip.lanes)
        if (blocks := ceil_div(shape[-1], chain)) == 1:
            self._run(
                _reducing(op, formula, shape, ((*out.strides, 0), *strides), is_along, chain), out, operands
            )
            return
        partial = (*out.shape, blocks)
        order = dense(partial, (*(abs(n) + 1 for n in strides[0][:-1]), 0 if is_along else 2**62))
        sums = Strided(self.empty(math.prod(partial), "float32"), "float32", 0, partial, order)
        self._run(_reducing(op, formula, shape, (order, *strides), is_along, chain), sums, operands)
        self.reduce(op, IDENTITIES["float32"], out, [sums])

    def _run(self, launch: _Launch, out: Strided, operands: Sequence[Operand]) -> None:
        arguments = launch.arguments[:]
        for place, x in enumerate((out, *operands), Map.ADDRESSES):
            if isinstance(x, Strided):
                arguments[place] = address_of(x.memory) + x.offset * _BYTES[x.dtype]
            else:
                arguments[place] = bits_of(x)
        self._team.run(
            self._function(launch.variant), arguments.buffer_info()[0], launch.tasks, launch.threads
        )

    def _load(self, variant: Variant) -> Function:
        chip = self._machine.chip
        return Function(b"map " + variant.fingerprint, self._machine, lambda: any_map.any_map(variant, chip))

    @cached_property
    def quick_matmul(self) -> Callable[..., Any]:
        """See `kernels.cpu.matmul_entry`."""
        if not builtins.AVAILABLE:
            raise AdamasError("matmul needs CPython, and NumPy 1 or 2.")
        machine, team, scratch = self._machine, self._team, self._team.new_scratch()
        task = Function(b"any_matmul", machine, lambda: any_matmul(machine.chip))
        fields = {
            Entry.BUSY: 0,
            Entry.SCRATCH: address_of(scratch),
            Entry.TASK: task.address,
            Entry.LEAD: team.lead.address,
            Entry.MAILBOXES: team.mailboxes,
            Entry.THREADS: team.threads,
        }
        table = builtins.table([fields[field] for field in Entry], (task, scratch))
        return builtins.builtin(table, matmul_entry.entry, machine.chip)

    def matmul(self, a: Strided, b: Strided, out: Strided) -> None:
        matrices = self.to_host(a), self.to_host(b), self.to_host(out)
        if self.quick_matmul(*matrices) is not None:
            return
        self._team.rouse(a.size * out.shape[1] // matmul_entry.WORK_FOR_A_THREAD)
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:
            scratch = self._team.new_scratch()
        if self.quick_matmul(*matrices, scratch) is None:
            raise ValueError(f"{a[1:]} @ {b[1:]} into {out[1:]} was declined")
        self._idle_scratch.append(scratch)


@lru_cache(maxsize=1024)
def _mapping(formula: Formula, shape: Shape, strides: tuple[Shape, ...]) -> _Launch:
    none = Axis(1, (0,) * len(strides))
    inner, *others = merged(shape, [own or (0,) * len(shape) for own in strides]) or [none]
    apart = next((array for array, stride in enumerate(inner.strides) if abs(stride) > 2), None)
    if apart is None:
        others.sort(key=lambda axis: min(axis.length, _TASK_ELEMENTS // inner.length), reverse=True)
    else:  # The middle axis is that array's closest, so that a block uses whole cache lines of it.
        others.sort(key=lambda axis: abs(axis.strides[apart]) or math.inf)
    is_crossed = (
        apart is not None and others and 0 < abs(others[0].strides[apart]) < abs(inner.strides[apart])
    )
    width = min(inner.length, _SQUARE if is_crossed else _TASK_ELEMENTS)
    axes = [none, inner, *(others or [none])]
    return _launch(formula, None, INNER, axes, [1, width, _TASK_ELEMENTS // width])


@lru_cache(maxsize=1024)
def _way_to_reduce(shape: Shape, strides: tuple[Shape, ...], lanes: int) -> tuple[bool, int]:
    """Whether vectors lie along the reduced axis, and how much of that axis a block takes."""
    inner, *_ = merged(shape[:-1], [own[:-1] for own in strides]) or [Axis(1, (0,))]
    is_closer = max(abs(own[-1]) for own in strides) <= max(map(abs, inner.strides))
    is_along = inner.length < lanes or (is_closer and shape[-1] >= lanes)
    return is_along, _CHAIN * (any_map.SUM_VECTORS * lanes if is_along else 1)


@lru_cache(maxsize=1024)
def _reducing(
    op: str, formula: Formula, shape: Shape, strides: tuple[Shape, ...], is_along: bool, chain: int
) -> _Launch:
    none = Axis(1, (0,) * len(strides))
    kept = [*merged(shape[:-1], [own[:-1] for own in strides], leader=1), none, none]
    depth = min(shape[-1], chain)
    width = min(kept[0].length, max(4 * _TASK_ELEMENTS // depth, 1))
    axes = [Axis(shape[-1], tuple(own[-1] for own in strides)), *kept]
    blocks = [depth, width, max(_TASK_ELEMENTS // (depth * width), 1)]
    return _launch(formula, op, REDUCED if is_along else INNER, axes, blocks)


def _launch(
    formula: Formula, op: str | None, vector_axis: int, axes: list[Axis], blocks: list[int]
) -> _Launch:
    sizes = [_BYTES[dtype] for dtype in (formula.result.dtype, *formula.operands)]
    words = np.zeros(Map.STRIDES + MOST_AXES * len(sizes), np.int64)
    lengths, blocks = [axis.length for axis in axes], blocks + [1] * (len(axes) - len(blocks))
    words[Map.AXES] = len(axes)
    words[Map.LENGTHS :][: len(axes)], words[Map.BLOCKS :][: len(axes)] = lengths, blocks
    words[Map.STRIDES :].reshape(len(sizes), -1).T[: len(axes)] = (
        np.array([axis.strides for axis in axes], np.int64) * sizes
    )

    along = axes[vector_axis]
    strides = along.strides if along.length > 1 else (1,) * len(sizes)  # With no vector, any variant does.
    lies = [
        Lie(stride if stride in (0, 1) else 2) if size else Lie.REPEATED
        for stride, size in zip(strides, sizes, strict=True)
    ]
    if vector_axis == REDUCED:
        lies[0] = Lie.TOGETHER
    return _Launch(
        Variant(formula, tuple(lies), op, vector_axis),
        array.array("q", words.tolist()),
        math.prod(map(ceil_div, lengths, blocks)),
        max(math.prod(lengths) // _ELEMENTS_FOR_A_THREAD, 1),
    )
