"""Running generated code so that any stray access shows.

Inside the arenas, buffers lie apart, and everything starts as NaN: a stray write changes a guard byte,
and a stray read spoils a result. The caller's arrays end at a page that cannot be touched.
"""

import ctypes
import mmap
import os
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from adamas.compiler.plan import Arena, Computation, launches
from adamas.devices.cpu.device import CpuDevice
from adamas.devices.cpu.machine import host
from adamas.graph.interpreter import interpret
from adamas.graph.value import ROWS
from adamas.kernels.cpu.chip import Chip

POISON = 0xFFBFFFFF
"""A signalling NaN. Arithmetic hands a quiet one on unchanged, so a sum added to a guard would not show."""
GUARD_BYTES = 1024

# LLVM splits vectors that are wider than the host's, so every generator's output runs on any host.
CHIPS = {
    "avx2": Chip(8, 16),
    "avx512": Chip(16, 32, 48 << 10, 2 << 20),
    "neon": Chip(4, 32, 64 << 10, 256 << 10),
    "sse": Chip(4, 16, 32 << 10, 256 << 10),
}


def guarded_device(chip="host", threads=3):
    machine = host() if chip == "host" else replace(host(), chip=CHIPS[chip])
    if chip == "sse" and machine.is_x86:  # The first x86-64 had no fused multiply-add, and no more than SSE2.
        machine = replace(machine, cpu="x86-64", features="")
    return CpuDevice(machine, threads, GUARD_BYTES)


def interpreter_device():
    """Return the example device, which runs whole models in float64."""
    example = Path(__file__).parents[2] / "examples" / "interpreter_device" / "adamas_interpreter.py"
    return runpy.run_path(example)["open"](0)


def fenced(array):
    """Return a copy of `array` that ends where a forbidden page starts."""
    if sys.platform == "win32":
        return array.copy()
    mapped_bytes = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, mapped_bytes + mmap.PAGESIZE), np.uint8)
    pages.view(np.uint32)[:] = POISON
    assert (
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages[mapped_bytes:].ctypes.data), mmap.PAGESIZE, 0) == 0
    )
    copy = pages[mapped_bytes - array.nbytes : mapped_bytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def poison(program):
    workspace = program.new_workspace()
    workspace.shared.view(np.uint32)[:] = workspace.workers.view(np.uint32)[:] = POISON
    program.idle[:] = [workspace]


def _changed_bytes(arena):
    return (arena.view(np.uint32) ^ np.uint32(POISON)).view(np.uint8)


def assert_guards_intact(program):
    (workspace,) = program.idle
    arenas = {
        Arena.SHARED: _changed_bytes(workspace.shared)[None],
        Arena.WORKER: _changed_bytes(workspace.workers).reshape(program.threads, -1),
    }
    for launch in launches(program.plan.setup + program.plan.step):
        for buffer in (*launch.buffers, *program.linked[launch.kernel].scratch):
            if buffer.home in arenas:
                arenas[buffer.home][:, buffer.offset : buffer.offset + buffer.size] = 0
    for name, arena in arenas.items():
        assert not arena.any(), f"a kernel wrote outside its buffers in {name}"


def watched_device(chip="host"):
    """Return a guarded device for whole models, which poisons memory before each run and checks it after."""
    device = guarded_device(chip)
    build_plainly = device.build

    def build_watched(computation):
        program = build_plainly(computation)
        run_plainly = program.run

        def run_watched(*arguments):
            poison(program)
            run_plainly(*arguments)
            assert_guards_intact(program)

        program.run = run_watched
        return program

    device.build = build_watched
    return device


def build(device, outputs, batch):
    return device.build(Computation({f"out{number}": value for number, value in enumerate(outputs)}, batch))


def run(program, arrays, rows):
    results = {
        name: fenced(np.full([rows if n == ROWS else n for n in value.shape], 99, value.dtype))
        for name, value in program.plan.computation.writes.items()
    }
    poison(program)
    program.run({name: fenced(array) for name, array in arrays.items()} | results, rows)
    assert_guards_intact(program)
    return list(results.values())


def run_in_place(device, computation, arrays, steps=1):
    """Run a computation with fixed shapes on copies of `arrays`, and return the arrays that it writes."""
    program = device.build(computation)
    arrays = dict(arrays)
    for name, value in computation.writes.items():
        shape = (steps, *value.shape) if name in computation.per_step else value.shape
        arrays.setdefault(name, np.full(shape, 99, value.dtype))
    if isinstance(device, CpuDevice):
        memory = {name: fenced(array) for name, array in arrays.items()}
        poison(program)
        program.run(memory, steps)
        assert_guards_intact(program)
        return memory
    memory = {
        name: array if name in computation.per_step else device.share(array) for name, array in arrays.items()
    }
    resident = computation.writes.keys() - computation.per_step
    for name in resident:
        memory[name] = device.zeros(arrays[name].shape)
        device.write(memory[name], arrays[name])
    program.run(memory, steps)
    return memory | {name: device.read(memory[name]) for name in resident}


def seeds(quick, slow):
    """Return seeds for `parametrize`, the last ones marked slow. ADAMAS_TEST_SEEDS=100:400 gives others."""
    if chosen := os.environ.get("ADAMAS_TEST_SEEDS"):
        return range(*map(int, chosen.split(":")))
    return [
        *range(quick),
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, quick + slow)),
    ]


def assert_close(actual, expected, tolerance=2e-5, floor=0):
    """Relative to the largest element, since a sum's rounding error does not shrink with the sum."""
    assert np.shape(actual) == np.shape(expected)
    scale = np.abs(expected).max(initial=floor)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def check_case(case, device):
    """Compare the device with the interpreter on a full batch, a short one and one row."""
    outputs = case.graph()
    program = build(device, outputs, case.batch)
    for rows in {case.batch, max(case.batch * 2 // 3, 1), 1}:
        arrays = case.arrays(rows)
        for actual, expected in zip(
            run(program, arrays, rows), interpret(outputs, arrays, rows), strict=True
        ):
            assert_close(actual, expected)
    return program
