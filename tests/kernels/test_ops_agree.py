"""Generated code against the interpreter, with guards round every buffer."""

import numpy as np
import pytest

from adamas.compiler.plan import launches
from adamas.graph import ops, windows
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import ROWS, as_float, parameter
from adamas.graph.windows import Window
from adamas.kernels.cpu import families
from tests.support import guarded
from tests.support.cases import CASES, RANDOM_CASES
from tests.support.guarded import CHIPS, build, check_case, guarded_device, run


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
    assert {anchor.op for anchor in anchors - {None}} == families._GENERATORS.keys() - {"gather"}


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


FUNCTIONS = [
    ops.exp,
    ops.expm1,
    ops.log,
    ops.log1p,
    ops.tanh,
    ops.sigmoid,
    ops.softplus,
    ops.elu,
    ops.relu,
    ops.sqrt,
]


@pytest.mark.parametrize("chip", ["host", "sse"])
def test_functions_are_within_a_few_ulps_over_all_of_float32(chip):
    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 4000), np.linspace(0, 105, 4000), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    outputs = [function(parameter("x", x.shape)) for function in FUNCTIONS]
    results = run(build(guarded_device(chip), outputs, 1), {"x": x}, 1)
    for function, actual, expected in zip(FUNCTIONS, results, interpret(outputs, {"x": x}), strict=True):
        with np.errstate(over="ignore"):
            expected = expected.astype(np.float32)
        np.testing.assert_allclose(actual, expected, rtol=5e-7, atol=2e-38, err_msg=function.__name__)


@pytest.mark.parametrize("place", range(4))
def test_maxima_pass_nan_on_wherever_it_is(place):
    x = parameter("x", (ROWS, 2, 2, 1))
    outputs = [
        windows.pool("max_pool", x, Window((2, 2))),
        ops.max(x, (1, 2, 3)),
        ops.maximum(x, 5),
        ops.minimum(-5, x),
    ]
    pixels = np.array([3, 1, 4, 2], np.float32)
    pixels[place] = np.nan
    for result in run(build(guarded_device(), outputs, 1), {"x": pixels.reshape(1, 2, 2, 1)}, 1):
        assert np.isnan(result).sum() == 1


def test_the_first_of_equal_maxima_takes_the_whole_gradient():
    x = parameter("x", (ROWS, 2, 2, 1))
    slopes = gradients(windows.pool("max_pool", x, Window((2, 2))), [x])
    (slope,) = run(build(guarded_device(), slopes, 1), {"x": np.float32([1, 7, 7, 7]).reshape(1, 2, 2, 1)}, 1)
    assert slope.ravel().tolist() == [0, 1, 0, 0]


def test_every_numeric_type_converts_as_numpy_does():
    arrays = {"bool": np.arange(19) % 3 == 0, "float64": np.linspace(-1e30, 1 / 3, 19)}
    for dtype in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)):
        arrays[dtype] = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, *range(17)], dtype)
    outputs = [as_float(parameter(dtype, (19,), dtype)) for dtype in arrays]
    for result, array in zip(
        run(build(guarded_device(), outputs, 1), arrays, 1), arrays.values(), strict=True
    ):
        np.testing.assert_array_equal(result, array.astype(np.float32))
