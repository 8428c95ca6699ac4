"""The CPU's dense layers over sequences."""

import numpy as np
import pytest

import adamas as ad
from adamas.compiler.plan import Computation, launches
from adamas.compiler.planner import make_plan
from adamas.graph.gradients import gradients
from adamas.graph.value import ROWS, Value, parameter
from adamas.kernels.cpu.target import CpuTarget
from tests.support import cases
from tests.support.guarded import CHIPS, assert_close, check_case, guarded_device, run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("chip", "case"),
    [
        ("avx2", cases.dense((ROWS, 9), 35, 501, 5)),
        ("avx512", cases.dense((ROWS, 67), 277, 131, 4)),
        ("sse", cases.dense((ROWS, 205), 128, 270, 2)),
    ],
    ids=str,
)
def test_results_and_gradients_match_the_interpreter(chip, case):
    check_case(case, guarded_device(chip))


def test_a_step_has_the_same_bits_in_a_sequence_as_alone():
    over_time, alone = (ad.Sequential([ad.Input(s), ad.Dense(70)], seed=0) for s in ((21, 300), (300,)))
    x = np.random.default_rng(0).normal(size=(3, 21, 300))
    np.testing.assert_array_equal(over_time.predict(x).reshape(-1, 70), alone.predict(x.reshape(-1, 300)))


@pytest.mark.parametrize(("length", "padded"), [(3, False), (50, True)])
def test_threads_share_the_columns_of_one_sequence_in_inference(length, padded):
    x, w = parameter("x", (ROWS, length, 290)), parameter("w", (290, 231))
    y = Value("matmul", (x, w), (ROWS, length, 231), "float32", transposed=False, padded=padded) + 1
    program = guarded_device("avx2").build(Computation({"y": y}, 9, steady=frozenset({"w"})))
    assert [program.linked[launch.kernel].tasks > 2 for launch in launches(program.plan.step)] == [True]
    random = np.random.default_rng(0)
    for rows in (1, 9):
        arrays = {"x": random.normal(size=(rows, length, 290)), "w": random.normal(size=(290, 231))}
        arrays["x"][:, length // 2 :] = arrays["x"][2:7] = arrays["x"][:, 0, :-1] = 0
        arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
        assert_close(*run(program, arrays, rows), arrays["x"] @ arrays["w"] + 1)


@pytest.mark.parametrize(("length", "batch", "loops"), [(16, 8, True), (64, 8, True), (64, 1, False)])
def test_a_transformer_trains_by_rows_unless_threads_would_idle(length, batch, loops):
    x, w = parameter("x", (ROWS, length, 4, 64)), parameter("w", (256, 256))
    y = ad.ops.dot_product_attention(x, x, x).reshape(-1, length, 256) @ w
    plan = make_plan(Computation({"g": gradients(y * y, [w])[0]}, batch), CpuTarget(CHIPS["avx2"], 2))
    found = {launch.kernel.anchor.op for launch in launches(plan.step) if launch.kernel.anchor is not None}
    assert found >= ({"small_matmul", "small_outer_sum"} if loops else {"matmul", "outer_sum"})


@pytest.mark.parametrize(("chip", "depth"), [("avx2", 300), ("avx512", 128)])
def test_a_tile_that_overhangs_the_lines_updates_each_in_place_once(chip, depth):
    x, w = parameter("x", (ROWS, 9, depth)), parameter("w", (depth, 128))
    total = parameter("total", (ROWS, 9, 128))
    program = guarded_device(chip).build(Computation({"total": total + x @ w}, 3))
    random = np.random.default_rng(0)
    for rows in (1, 3):
        shapes = {"x": (rows, 9, depth), "w": (depth, 128), "total": (rows, 9, 128)}
        arrays = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
        expected = arrays["total"] + arrays["x"] @ arrays["w"]
        program.run(arrays, rows)
        assert_close(arrays["total"], expected)
