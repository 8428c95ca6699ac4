"""What runs under Oclgrind: `python -m tests.support.oclgrind ops|tiles|training|tensors [SABOTAGE]`.

Oclgrind knows only whole buffers. So for ops, every value gets an allocation of its own, of just the size
that the rows need.
"""

import sys
from dataclasses import replace

import numpy as np
import pytest

import adamas as ad
from adamas.compiler.plan import Computation, launches, size_in_bytes
from adamas.devices.gpu.commands import commands, in_order, module_text
from adamas.devices.gpu.device import gpu_plan
from adamas.devices.gpu.memory import as_bytes
from adamas.devices.gpu.runtime import Call
from adamas.graph.interpreter import interpret
from adamas.kernels.gpu import families, products
from adamas.kernels.gpu.source import Passing
from adamas.kernels.gpu.target import GpuTarget
from adamas.kernels.gpu.tiles import TILES
from tests.support import cases
from tests.support.anywhere import check_tensors, private_opencl
from tests.support.devices import install_devices
from tests.support.guarded import assert_close

SMALL_CASES = [
    *(case for case in cases.CASES if case.name in ("softmax", "dropout", "broadcasts", "reductions")),
    cases.dense((cases.ROWS,), 261, 5, 3),
    cases.dense((cases.ROWS,), 8, 12, 301),
    cases.conv((5, 6), 4, 8, same=True),
    cases.conv((7, 6), 3, 5, (3, 2), (2, 1), (1, 2), same=True),
    cases.pool("max_pool", (5, 4), 4, (2, 3), (2, 1), same=True),
    cases.pool("average_pool", (5, 4), 3, (3, 2), (1, 2), same=True),
    *(
        case
        for case in cases.CASES
        if case.name in ("slices", "transposes", "concatenate", "pad", "embedding", "cumsum")
    ),
    *(case for case in cases.CASES if case.name in ("take with broadcasting", "scatter", "sort", "integers")),
    cases.recurrence(cases.Recurrence("gru", backwards=True), 3, 2, 4, masked=True),
    cases.grouped((4, 3), 3, 2, 4, (2, 3), (2, 1)),
    cases.penalized(cases.pool("max_pool", (5, 4), 3, (2, 3), (2, 1), same=True)),
    *(case for case in cases.CASES if case.name in ("stacks", "resize")),
    cases.attention(7, 18, (2, 1), (5, 4), bias="hk", masks=("bk",), is_causal=True, rate=0.3),
]


def run_in_separate_buffers(runtime, case, choose_tile):
    outputs, rows = case.graph(), case.batch - 1
    plan = gpu_plan(Computation({f"out{n}": v for n, v in enumerate(outputs)}, case.batch), runtime.limits)
    sizes = {
        buffer: size_in_bytes(slot) * (rows if slot.has_rows else 1)
        for launch in launches(plan.step)
        for buffer, slot in zip(launch.buffers, launch.kernel.slots, strict=True)
    }
    memory = {buffer: runtime.allocate(size) for buffer, size in sizes.items()}
    named, arena, arrays = (
        {b.home: held for b, held in memory.items()},
        runtime.allocate(4),
        case.arrays(rows),
    )
    runtime.write(arena, 0, as_bytes(np.array(rows, np.int32)))
    for name in arrays.keys() & named.keys():
        runtime.write(named[name], 0, as_bytes(arrays[name]))

    built = list(commands(plan, runtime.limits, runtime.dialect, lambda _: Passing.POINTER, choose_tile))
    module = runtime.build(module_text([command.source for command in built], runtime.dialect))
    pointers = ([arena, *(memory[buffer] for buffer, _ in command.buffers)] for command in built)
    sources = (command.source for command in built)
    calls = [Call(module, s.name, s.groups, s.threads, p, []) for s, p in zip(sources, pointers, strict=True)]
    runtime.record([replace(calls[number], time=time) for number, time in in_order(built)])()
    for number, expected in enumerate(interpret(outputs, arrays, rows)):
        actual = np.empty(expected.shape, np.float32)
        runtime.read(named[f"out{number}"], 0, as_bytes(actual))
        assert_close(actual, expected)
    return {launch.kernel.anchor.op for launch in launches(plan.step) if launch.kernel.anchor is not None}


def main(what, sabotage=None):
    device = private_opencl(units=4, threads=256)
    runtime = device.runtime
    assert "Oclgrind" in runtime.description
    if sabotage == "no barriers":
        runtime.dialect = replace(runtime.dialect, barrier="")
    if sabotage == "no bounds":
        patch = products._patch
        products._patch = lambda *arguments: (patch(*arguments)[0], [])

    def choices(kernel):
        return families.tile_choices(kernel, runtime.limits)

    if what == "tensors":
        check_tensors("opencl")
        print("done")
        return
    if what == "training":
        install_devices(pytest.MonkeyPatch(), "opencl", [device])
        layers = [
            ad.Conv2D(4, 2, activation="relu"),
            ad.MaxPooling2D(),
            ad.Dropout(0.5),
            ad.Flatten(),
            ad.Dense(3),
        ]
        model, x = (
            ad.Sequential([ad.Input((5, 5, 1)), *layers], seed=0, device="opencl"),
            np.arange(125.0).reshape(5, 5, 5) % 3,
        )
        for free in (10**9, 1):  # Resident, then streamed.
            runtime.free_bytes = lambda free=free: free
            model.fit(x, [0, 1, 2, 0, 1], 3, loss="cross_entropy", metrics=["accuracy"], verbose=False)
        layers = [ad.Embedding(9, 4, sparse_updates=True), ad.LSTM(2), ad.BatchNormalization()]
        # Lookups of one entry write the same bits, which this simulator would call a race, so these differ.
        tokens = np.arange(9).reshape(3, 3)
        model = ad.Sequential([ad.Input((3,)), *layers], device="opencl")
        model.fit(tokens, np.ones((3, 2)), loss="mse", verbose=False)
        print("done")
        return
    GpuTarget.guard_bytes = 64  # So that no two values share a place in the plan.
    with runtime.session():
        if what == "ops":
            chosen = SMALL_CASES[6:7] if sabotage else SMALL_CASES
            reached = [
                run_in_separate_buffers(runtime, case, lambda k: next(iter(choices(k)), None))
                for case in chosen
            ]
        else:
            case = cases.dense((cases.ROWS,), 20, 7, 6)
            reached = [
                run_in_separate_buffers(runtime, case, lambda k, t=t: t if choices(k) else None)
                for t in TILES
            ]
    print("done", *sorted(set().union(*reached)))


if __name__ == "__main__":
    main(*sys.argv[1:])
