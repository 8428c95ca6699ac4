"""Gradients, against finite differences and at their edge cases."""

import numpy as np
import pytest

from adamas.compiler.row_inference import RULES
from adamas.formats.native.node_json import OPS
from adamas.graph import composites, draws, ops
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.spatial import windows
from adamas.graph.spatial.windows import Window
from adamas.graph.value import ROWS, parameter
from adamas.graph.walk import topological
from tests.support.cases import CASES, RANDOM_CASES, penalized

SMALL_CASES = [case for case in CASES if case.is_small]


@pytest.mark.parametrize(
    "case", [*CASES, *(pytest.param(case, marks=pytest.mark.slow) for case in RANDOM_CASES)], ids=str
)
def test_gradients_match_finite_differences(case):
    check_finite_differences(case, 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("case", SMALL_CASES, ids=str)
def test_second_and_third_derivatives_match_finite_differences(case):
    check_finite_differences(penalized(case), 1e-6)
    check_finite_differences(penalized(penalized(case)), 1e-6)


def test_every_op_is_in_a_case_that_is_differentiated_three_times():
    """A new op needs a case in `tests/support/cases.py`, unless no gradient can reach it."""
    results = [each.function(*each.parameters) for case in SMALL_CASES for each in (case, penalized(case))]
    results += [value for case in SMALL_CASES for value in penalized(case).graph()]
    every_op = {*RULES, *(op.graph_name for op in OPS.values())}
    # These have no input to differentiate by, or only read a data set, or only store an update.
    exempt = {"array", "length", *draws.OPS, "gather", "put", "write"}
    # These give way to other ops once the lengths are known.
    exempt |= {"positions_along", "positions_up_to", "crop_to", "reshape_to", "broadcast_to"}
    assert sorted(every_op - exempt - {value.op for value in topological(results)}) == []


def check_finite_differences(case, step):
    rows = min(case.batch, 2)
    result, *expected = case.graph()
    arrays = case.arrays(rows)
    random = np.random.default_rng(1)
    for number, gradient in enumerate(interpret(expected, arrays, rows)):
        direction = random.standard_normal(gradient.shape)
        ahead, behind = (
            interpret(
                [result], arrays | {f"p{number}": arrays[f"p{number}"].astype(float) + by * direction}, rows
            )[0]
            for by in (step, -step)
        )
        measured = ((ahead - behind) * arrays["upstream"]).sum() / (2 * step)
        assert measured == pytest.approx((gradient * direction).sum(), abs=1e-6 * np.linalg.norm(gradient))


def test_stop_gradient_and_unused_weights_give_zero():
    a, b = parameter("a", (2,)), parameter("b", (3,))
    results = interpret(gradients(a * ops.stop_gradient(a), [a, b]), {"a": [2, 3]})
    assert [gradient.tolist() for gradient in results] == [[2, 3], [0, 0, 0]]


def test_sums_that_differ_only_in_reshapes_have_one_backward_pass():
    x = parameter("x", (4, 3))
    y = ops.tanh(x) @ parameter("w", (3, 1))
    assert gradients(y.sum(), [x]) == gradients(y[:, 0].sum(), [x])


def test_ties_share_a_maximums_gradient():
    a = parameter("a", (3,))
    of_max, of_maximum = interpret(
        [*gradients(ops.max(a), [a]), *gradients(ops.maximum(a, 5), [a])], {"a": [5, 1, 5]}
    )
    assert of_max.tolist() == of_maximum.tolist() == [0.5, 0, 0.5]


def test_moving_relu_past_a_max_pool_changes_neither_result_nor_gradient():
    x = parameter("x", (ROWS, 6, 5, 3))
    written = windows.pool("max_pool", ops.relu(x), Window((3, 2), (2, 1)))
    (moved,) = composites.expand([written], training=True)
    arrays = {"x": np.random.default_rng(0).integers(-3, 2, (2, 6, 5, 3))}
    assert moved.op == "relu"
    for a, b in zip(*(interpret([y, *gradients(y, [x])], arrays, 2) for y in (written, moved)), strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.slow
def test_depth_is_no_limit():
    y = x = parameter("x", ())
    for _ in range(5000):
        y = y + 1
    assert len(topological([y])) == 5002
    assert interpret([y, *gradients(y, [x])], {"x": 0}) == [5000, 1]
