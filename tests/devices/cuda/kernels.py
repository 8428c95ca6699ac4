"""CUDA kernels as a large GPU would be given them, and what NVRTC makes of them.

The tests compile a sample. To compile all: `python -m tests.devices.cuda.kernels sm_75 sm_90`.
"""

import re
import sys
from dataclasses import dataclass
from itertools import product

import adamas as ad
from adamas.bench.contenders.with_adamas import network as raced_network
from adamas.bench.workloads import GPU_WORKLOADS, WORKLOADS
from adamas.compiler.plan import Arena, Computation, launches
from adamas.devices.cuda import compiler
from adamas.devices.gpu.commands import commands, module_text
from adamas.devices.gpu.device import gpu_plan
from adamas.devices.gpu.records import RecordLayout
from adamas.graph.ops.operators import power
from adamas.graph.value import MAX_RANK, parameter
from adamas.kernels.c import CUDA
from adamas.kernels.formulas import IDENTITIES, NUMBER, Formula
from adamas.kernels.gpu.any_size import MapKernel, MatmulKernel
from adamas.kernels.gpu.families import generate, tile_choices
from adamas.kernels.gpu.limits import Limits
from adamas.kernels.gpu.products import PRODUCTS
from adamas.kernels.gpu.source import KernelBody, Passing, lone_source, source
from adamas.kernels.gpu.tiles import TILES
from adamas.kernels.gpu.transfer import transfer
from adamas.training.inputs.spec import InputSpec
from tests.support.cases import CASES
from tests.support.internals import training_computation

LIMITS = Limits(units=132, threads=1024, local_bytes=48 << 10, argument_bytes=4096)
_REPORT = re.compile(
    r"Function properties for (\w+)\s.*?(\d+) bytes stack frame, (\d+) bytes spill stores, "
    r"(\d+) bytes spill loads.*?Used (\d+) registers",
    re.DOTALL,
)


@dataclass(frozen=True)
class Usage:
    name: str
    registers: int
    spilled_bytes: int
    """With the stack, which is as slow."""


def usage(sources, architecture):
    # Where there is a driver, NVRTC keeps a cache of its own, and what comes from there has no report.
    options = [*compiler.options_for(architecture), "--ptxas-options=-v", "--no-cache"]
    image, log = compiler.compile_source(module_text(sources, CUDA), options)
    found = [Usage(name, int(used), sum(map(int, spilled))) for name, *spilled, used in _REPORT.findall(log)]
    assert image.startswith(b"\x7fELF")
    assert {each.name for each in found} == {each.name for each in sources}, log
    return found


def transfers():
    ways = [Passing.POINTER, Passing.POINTER, Passing.OFFSET]
    return [source([KernelBody(transfer(LIMITS, feeding=way), ways)], CUDA) for way in (True, False)]


def of_plan(plan, rank=0):
    """With each product's likeliest tile, or a later one that tuning might choose."""
    layout = RecordLayout(plan)

    def passing(buffer):
        if buffer.home in layout.tables:
            return Passing.BOTH
        in_arena = isinstance(buffer.home, Arena) or buffer.home in layout.inputs | layout.outputs
        return Passing.OFFSET if in_arena else Passing.POINTER

    def tile_of(kernel):
        return next(iter(tile_choices(kernel, LIMITS)[rank:]), None)

    return [command.source for command in commands(plan, LIMITS, CUDA, passing, tile_of)]


def case_plan(case):
    outputs = {f"out{number}": value for number, value in enumerate(case.graph())}
    return gpu_plan(Computation(outputs, case.batch), LIMITS)


def training_plan(name):
    workload = WORKLOADS[name]
    spec = InputSpec(inputs=((workload.input_shape, "uint8"),), targets=(((1,), "int32"),))
    model, options = raced_network(workload), {"loss": "cross_entropy", "metrics": ["accuracy"]}
    step = training_computation(model, spec, workload.batch_size, ad.Adam(), **options)
    return gpu_plan(step, LIMITS)


def products():
    """For each kind of product, the one with the most arithmetic in training on MNIST, or else in a case."""
    stacks = case_plan(next(case for case in CASES if case.name == "large stacks"))
    by_flops = sorted(launches(training_plan("mnist_cnn").step + stacks.step), key=lambda each: each.flops)
    found = {each.kernel.anchor.op: each.kernel for each in by_flops if tile_choices(each.kernel, LIMITS)}
    assert set(found) == set(PRODUCTS)
    return list(found.values())


def tiled(kernel, tile):
    return source([KernelBody(generate(kernel, LIMITS, tile), [Passing.POINTER] * len(kernel.slots))], CUDA)


def of_tensors(tiles):
    formula = Formula(power(parameter("0", ()), parameter("1", ())), ("float32", NUMBER))
    maps = [
        MapKernel(formula, 1),
        MapKernel(formula, MAX_RANK),
        MapKernel(IDENTITIES["float32"], 3, "sum", 1),
    ]
    products = [MatmulKernel(tile, ways) for tile in tiles for ways in product((True, False), repeat=2)]
    return [lone_source(kernel.generate(LIMITS), CUDA) for kernel in (*maps, *products)]


def _everything():
    yield "tensors", of_tensors(TILES)
    yield "feed and drain", transfers()
    yield "cases", [each for case in CASES for each in of_plan(case_plan(case))]
    yield "tiles", [tiled(kernel, tile) for kernel in products() for tile in TILES]
    for name in GPU_WORKLOADS:
        plan = training_plan(name)
        yield name, [each for rank in range(3) for each in of_plan(plan, rank)]


def main(architectures):
    spills = False
    for name, sources in _everything():
        for architecture in architectures:
            found = usage(sources, architecture)
            spilling = [each for each in found if each.spilled_bytes]
            most = max(each.registers for each in found)
            print(f"{name}, {architecture}: {len(found)} kernels, at most {most} registers", flush=True)
            for each in spilling:
                print(f"  spills: {each}")
            spills |= bool(spilling)
    return spills


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
