"""One generator serves every instruction set. These are compiled here whether or not they can run here."""

import re

import pytest

from adamas import AdamasError
from adamas.compiler.plan import Computation, launches
from adamas.compiler.planner import make_plan
from adamas.devices.cpu.machine import compile_assembly, describe
from adamas.kernels import llvm
from adamas.kernels.cpu.families import generate
from adamas.kernels.cpu.runtime import plan_task, scheduler
from adamas.kernels.cpu.target import CpuTarget
from tests.support import cases

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("triple", "cpu", "features", "wanted", "unwanted"),
    [
        (X86, "skylake-avx512", {"avx512f": True}, r"vfmadd\d+ps.*zmm", "fmaf"),
        (X86, "haswell", {"avx": True}, r"vfmadd\d+ps.*ymm", "zmm"),
        (X86, "x86-64", {}, r"\smulps", "ymm|vfmadd|fmaf|floorf"),
        (ARM, "neoverse-n1", {}, r"fmla\s+v\d+\.4s", r"\sbl\s+[a-z]"),
        ("arm64-apple-darwin23", "apple-m1", {}, r"fmla\.4s", "fmaf"),
        ("x86_64-pc-windows-msvc", "haswell", {"avx": True}, r"vfmadd\d+ps.*ymm", "chkstk"),
    ],
)
def test_kernels_are_emitted_in_each_chips_own_instructions(triple, cpu, features, wanted, unwanted):
    machine = describe(triple, cpu, features, {})
    chosen = [cases.conv((10, 10), 32, 32), cases.dense((cases.ROWS,), 600, 300, 9), cases.CASES[0]]
    kernels = [
        plan_task.run_task(),
        scheduler.run_job(x86=machine.is_x86),
        scheduler.serve(x86=machine.is_x86),
    ]
    for case in chosen:
        writes = {str(number): value for number, value in enumerate(case.graph()[:1])}
        plan = make_plan(Computation(writes, case.batch), CpuTarget(machine.chip, 2))
        kernels += [generate(launch.kernel, machine.chip) for launch in launches(plan.step)]
    assembly = "".join(
        compile_assembly(llvm.render(k, "kernel", x86=machine.is_x86), machine) for k in kernels
    )
    assert re.search(wanted, assembly)
    assert not re.search(unwanted, assembly.replace("bl\tbody", ""))


def test_another_architecture_is_refused_by_name():
    with pytest.raises(AdamasError, match="riscv64"):
        describe("riscv64-unknown-linux-gnu", "generic", {}, {})
