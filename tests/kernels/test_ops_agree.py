"""Generated code against the interpreter, with guards round every buffer."""

import numpy as np
import pytest

from adamas.compiler.plan import launches
from adamas.kernels.cpu import families
from tests.support import guarded
from tests.support.anywhere import check_functions
from tests.support.cases import CASES, RANDOM_CASES, conv
from tests.support.guarded import CHIPS, build, check_case, guarded_device


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("chip", CHIPS)
def test_results_and_gradients_match_the_interpreter_at_every_vector_width(case, chip):
    check_case(case, guarded_device(chip))


@pytest.mark.parametrize("number", range(len(RANDOM_CASES)), ids=[case.name for case in RANDOM_CASES])
def test_random_shapes_match_the_interpreter(number):
    check_case(
        RANDOM_CASES[number], guarded_device(list(CHIPS)[number % 3], threads=(1, 2, 5, 2, 16)[number % 5])
    )


@pytest.mark.parametrize(("side", "chip"), [(3, "neon"), (4, "avx512"), (5, "avx2")])
def test_winograd_takes_each_size_of_filter_with_tiles_that_overhang(side, chip):
    program = check_case(conv((11, 9), 43, 37, (side, side), same=True), guarded_device(chip))
    anchors = {launch.kernel.anchor for launch in launches(program.plan.step)} - {None}
    assert {"winograd_conv", "winograd_input_grad", "winograd_kernel_grad"} <= {a.op for a in anchors}


def test_the_cases_reach_every_kernel_family():
    programs = (build(guarded_device("avx2"), case.graph(), case.batch) for case in CASES)
    anchors = {launch.kernel.anchor for program in programs for launch in launches(program.plan.step)}
    assert {anchor.op for anchor in anchors - {None}} == families._GENERATORS.keys() - {"gather", "put"}


@pytest.mark.parametrize("stray", [lambda _: 0, lambda old: old + 1], ids=["stored", "added"])
def test_the_guards_notice_an_overrun(stray, monkeypatch):
    case = next(case for case in CASES if case.name == "softmax")
    program = build(guarded_device(), case.graph(), case.batch)
    real_run = program.run

    def run_and_stray(*arguments):
        real_run(*arguments)
        buffer = next(b for launch in launches(program.plan.step) for b in launch.buffers if b.size)
        guard = program.idle[0].workers[buffer.offset + buffer.size :][:4].view(np.float32)
        with np.errstate(invalid="ignore"):
            guard[:] = stray(guard)

    monkeypatch.setattr(program, "run", run_and_stray)
    with pytest.raises(AssertionError, match="outside its buffers"):
        guarded.run(program, case.arrays(3), 3)


def test_functions_keep_their_accuracy_without_fused_multiply_add():
    check_functions(guarded_device("sse"))
