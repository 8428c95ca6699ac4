"""Generated code against the interpreter, with guards round every buffer."""

import os

import numpy as np
import pytest

from adamas.compiler.plan import Computation, launches
from adamas.compiler.planner import make_plan
from adamas.kernels.cpu import families
from tests.support import guarded
from tests.support.anywhere import check_functions
from tests.support.cases import CASES, RANDOM_CASES, SECOND_ORDER_CASES, conv
from tests.support.guarded import CHIPS, build, check_case, guarded_device

QUICK = {"kinks", "softmax", "concatenate", "embedding"}


def cases_on_chips():
    """Each case meets a wide and a narrow vector. With ADAMAS_TEST_SEEDS set, it meets all four."""
    for number, case in enumerate(CASES):
        chips = list(CHIPS) if "ADAMAS_TEST_SEEDS" in os.environ else list(CHIPS)[number % 2 :: 2]
        for chip in chips:
            marks = () if case.name in QUICK else pytest.mark.slow
            yield pytest.param(case, chip, marks=marks, id=f"{chip}-{case}")


@pytest.mark.parametrize(("case", "chip"), list(cases_on_chips()))
def test_results_and_gradients_match_the_interpreter_at_each_vector_width(case, chip):
    check_case(case, guarded_device(chip))


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(RANDOM_CASES)), ids=[case.name for case in RANDOM_CASES])
def test_random_shapes_match_the_interpreter(number):
    check_case(
        RANDOM_CASES[number], guarded_device(list(CHIPS)[number % 3], threads=(1, 2, 5, 2, 16)[number % 5])
    )


@pytest.mark.slow
@pytest.mark.parametrize(("side", "chip"), [(3, "neon"), (4, "avx512"), (5, "avx2")])
def test_winograd_takes_each_size_of_filter_with_tiles_that_overhang(side, chip):
    program = check_case(conv((11, 9), 43, 37, (side, side), same=True), guarded_device(chip))
    anchors = {launch.kernel.anchor for launch in launches(program.plan.step)} - {None}
    assert {"winograd_conv", "winograd_input_grad", "winograd_kernel_grad"} <= {a.op for a in anchors}


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(SECOND_ORDER_CASES)))
def test_the_special_kernels_of_a_first_gradient_are_right_in_a_second(number):
    program = check_case(SECOND_ORDER_CASES[number], guarded_device(list(CHIPS)[number]))
    anchors = {launch.kernel.anchor for launch in launches(program.plan.step)} - {None}
    assert any(a.op.startswith(("pooled", "winograd")) or "entries" in a.attrs for a in anchors)


def test_the_cases_reach_every_kernel_family():
    steps = (Computation(dict(zip("abcdefgh", case.graph(), strict=False)), case.batch) for case in CASES)
    plans = (make_plan(step, guarded_device("avx2").target) for step in steps)
    anchors = {launch.kernel.anchor for plan in plans for launch in launches(plan.step)}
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


@pytest.mark.slow
def test_functions_keep_their_accuracy_without_fused_multiply_add():
    check_functions(guarded_device("sse"))
