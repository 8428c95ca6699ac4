"""Generated code against the interpreter, with guards round every buffer."""

import pytest

from adamas.compiler.plan import launches
from adamas.kernels.cpu import families
from tests.support import guarded
from tests.support.anywhere import check_functions
from tests.support.cases import CASES, RANDOM_CASES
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


def test_the_cases_reach_every_kernel_family():
    programs = (build(guarded_device("avx2"), case.graph(), case.batch) for case in CASES)
    anchors = {launch.kernel.anchor for program in programs for launch in launches(program.plan.step)}
    assert {anchor.op for anchor in anchors - {None}} == families._GENERATORS.keys() - {"gather", "put"}


def test_the_guards_notice_an_overrun(monkeypatch):
    case = next(case for case in CASES if case.name == "softmax")
    program = build(guarded_device(), case.graph(), case.batch)
    real_run = program.run

    def run_and_stray(*arguments):
        real_run(*arguments)
        buffer = next(b for launch in launches(program.plan.step) for b in launch.buffers if b.size)
        program.idle[0].workers[buffer.offset + buffer.size] = 0

    monkeypatch.setattr(program, "run", run_and_stray)
    with pytest.raises(AssertionError, match="outside its buffers"):
        guarded.run(program, case.arrays(3), 3)


def test_functions_keep_their_accuracy_without_fused_multiply_add():
    check_functions(guarded_device("sse"))
