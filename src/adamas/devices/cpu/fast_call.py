"""Wrapping a small step in a builtin function that makes the whole of a call in native code.

`adamas.kernels.cpu.runtime.call_entry` says how that function behaves.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adamas.devices.base import Array, Program
from adamas.devices.cpu import pool
from adamas.devices.cpu.builtins import AVAILABLE, address_of, make_builtin
from adamas.devices.cpu.objects import load_if_possible
from adamas.devices.cpu.program import CpuProgram, threads_for
from adamas.graph.value import Shape
from adamas.kernels.cpu.runtime.call_entry import CallArray, CallGuard, CallScalar, CallStore, CallTable, call
from adamas.kernels.cpu.runtime.plan_task import FIRST_ARRAY_BASE

_MAX_WORK = 100_000_000
"""A step of more operations would hold the GIL for too long, and hardly notices Python's overhead."""


@dataclass(frozen=True)
class CallSpec:
    """What a call does beside running the program. Arrays are known by their names in the program."""

    arguments: dict[str, tuple[Shape, str]]
    """The shape and type of each argument, in order."""
    unconverted: Collection[str]
    """The float32 arguments for which no other type will do."""
    results: dict[str, tuple[Shape, str]]
    failure: str | None
    guards: Sequence[tuple[Callable[[], object], object]]
    """Functions with the objects that they must return. Those that run no Python code must come last."""
    stores: Sequence[tuple[Array, Array, bool]]
    """The clock and the readable clock of each store of weights, and whether the step writes it."""
    versions: Iterator[int]
    scalars: Mapping[str, tuple[Array, Array, bool, int]]
    """For each per-step scalar, the fields of its `CallScalar`, with arrays for addresses."""


def build_fast_call(
    program: Program, arrays: Mapping[str, Array], spec: CallSpec
) -> Callable[..., Any] | None:
    """Return the builtin `call(*arguments)`, if the program can have one. `arrays` are those of one run."""
    if not AVAILABLE or not isinstance(program, CpuProgram) or program.work > _MAX_WORK:
        return None
    return load_if_possible(lambda: _build(program, arrays, spec))


def _build(program: CpuProgram, arrays: Mapping[str, Array], spec: CallSpec) -> Callable[..., Any]:
    workspace = program.new_workspace()
    workspace.set_arrays([arrays[name] for name in program.plan.arrays], 1)
    unused = np.zeros(1, np.int64)
    owned: list[object] = [program, workspace, spec, unused]
    # The first call replaces the addresses of the arguments and the results, so those need not be kept.
    owned += [each for name, each in arrays.items() if name not in spec.arguments | spec.results]

    def address(array: Array) -> int:
        owned.append(array)
        return address_of(array)

    def listed(records: Sequence[Sequence[int]]) -> int:
        return address(np.array([len(records), *(word for record in records for word in record)], np.int64))

    def base(name: str) -> int:
        names = list(program.plan.arrays)
        return address(workspace.bases[FIRST_ARRAY_BASE + names.index(name) :] if name in names else unused)

    def described(name: str, shape: Shape, dtype: str) -> CallArray:
        size, lengths = math.prod(shape), address(np.array(shape, np.int64))
        is_converted = name in spec.arguments and dtype == "float32" and name not in spec.unconverted
        buffer = address(np.empty(size, np.float32)) if is_converted else 0
        return CallArray(np.dtype(dtype).num, len(shape), lengths, size, base(name), buffer)

    threads = threads_for(program.work, program.threads)
    pool.start_helpers(threads)
    table = CallTable(
        arguments=listed([described(name, *each) for name, each in spec.arguments.items()]),
        results=listed([described(name, *each) for name, each in spec.results.items()]),
        guards=listed([CallGuard(id(read), id(expected)) for read, expected in spec.guards]),
        stores=listed([CallStore(address(a), address(b), is_written) for a, b, is_written in spec.stores]),
        scalars=listed(
            [
                CallScalar(address(a), address(b), is_first, use, base(name))
                for name, (a, b, is_first, use) in spec.scalars.items()
            ]
        ),
        failure=address(arrays[spec.failure]) if spec.failure else 0,
        versions=id(spec.versions),
        pool=pool.ADDRESS,
        threads=threads,
        run_job=program.scheduler.address,
        run_task=program.task_function,
        setup_header=workspace.setup.address if program.plan.setup else 0,
        step_header=workspace.step.address,
    )
    return make_builtin(call, table, owned)
