"""Graphs with fixed shapes, as `jit` traces them: their results, and the row loops that the compiler finds.

ADAMAS_TEST_SEEDS=100:400 tries more random graphs.
"""

import numpy as np
import pytest

from adamas.compiler.plan import Computation, RowLoop, launches
from adamas.compiler.planner import make_plan
from adamas.devices.choice import open_device
from adamas.graph import ops, views
from adamas.graph.composites import FIRST_ROW, RANDOM_KEY
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.rows import with_row_count
from adamas.graph.sparse import Entries
from adamas.graph.value import ROWS, name_of, parameter
from adamas.graph.walk import topological
from adamas.kernels.cpu.target import CpuTarget
from tests.support.cases import CASES
from tests.support.guarded import CHIPS, assert_close, guarded_device, run_in_place, seeds
from tests.support.random_graphs import random_graph

TARGET = CpuTarget(CHIPS["avx2"], threads=2)


def random_arrays(writes, seed=0):
    random = np.random.default_rng(seed)
    parameters = [value for value in topological(writes.values()) if value.op == "parameter"]
    arrays = {name_of(v): np.asarray(random.standard_normal(v.shape), np.float32) for v in parameters}
    return arrays | {name_of(RANDOM_KEY): np.array(5, np.uint32), name_of(FIRST_ROW): np.array(2, np.uint32)}


def check(writes, device, arrays=None, **settings):
    arrays = arrays or random_arrays(writes)
    expected = interpret(list(writes.values()), arrays)
    results = run_in_place(device, Computation(writes, 1, **settings), arrays)
    for name, wanted in zip(writes, expected, strict=True):
        assert_close(results[name], wanted, floor=1)


def plan_of(writes, **settings):
    return make_plan(Computation(writes, 1, **settings), TARGET)


def row_loops(plan):
    return [[item.fixed_rows for item in stage if isinstance(item, RowLoop)] for stage in plan.step]


def anchors(plan):
    return [launch.kernel.anchor.op for launch in launches(plan.step) if launch.kernel.anchor is not None]


@pytest.mark.parametrize("seed", seeds(quick=0, slow=5))
def test_the_cpu_computes_a_random_graph_as_the_interpreter_does(seed):
    writes = random_graph(seed)
    check(writes, guarded_device(list(CHIPS)[seed % len(CHIPS)]), is_training=bool(seed % 2))


@pytest.mark.parametrize("seed", seeds(quick=0, slow=1))
def test_the_cpu_computes_higher_derivatives_of_a_random_graph(seed):
    writes = random_graph(seed, order=2 + seed % 3 // 2)
    check(writes, guarded_device(list(CHIPS)[seed % len(CHIPS)]), is_training=bool(seed % 2))


@pytest.mark.parametrize("seed", seeds(quick=0, slow=1))
def test_opencl_computes_a_random_graph_as_the_interpreter_does(seed, opencl):
    check(random_graph(seed), open_device(opencl))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_op_gets_the_kernels_that_it_has_in_a_network(case):
    """The results of these kernels are tested in `tests/kernels`."""
    rows = max(case.batch, 8)
    with_rows = make_plan(Computation(dict(zip("abcdefgh", case.graph(), strict=False)), rows), TARGET)
    fixed = plan_of(dict(zip("abcdefgh", case.fixed_graph(rows), strict=False)), is_training=True)
    assert set(anchors(fixed)) - {"sum"} == set(anchors(with_rows)) - {"sum"}


def sgd_step(x, y, weights):
    hidden = x
    for weight in weights:
        hidden = ops.tanh(hidden @ weight)
    loss = ops.square(hidden - y).mean()
    updated = [w - 0.1 * g for w, g in zip(weights, gradients(loss, weights), strict=True)]
    return loss, updated


def test_a_step_goes_forward_and_back_in_one_loop_though_its_weights_are_as_long_as_its_batch():
    x, y, *weights = (parameter(name, (16, 16)) for name in ("x", "y", "a", "b"))
    loss, (a, b) = sgd_step(x, y, weights)
    writes = {"loss": loss, "a": a, "b": b}
    plan = plan_of(writes)
    assert row_loops(plan) == [[], [16], []]
    assert [launch.kernel.anchor.op for launch in launches(plan.step[-1:])] == ["sum"] * 3
    check(writes, guarded_device())


def test_a_large_weight_is_updated_by_the_kernel_that_computes_its_gradient():
    x, y, weight = parameter("x", (32, 600)), parameter("y", (32, 300)), parameter("w", (600, 300))
    _, (updated,) = sgd_step(x, y, [weight])
    (writer,) = launches(plan_of({"w": updated}).step[-1:])
    assert writer.kernel.anchor.op == "outer_sum"


def test_a_weight_is_read_again_after_its_update_by_a_batch_of_another_size():
    weights = [parameter("w", (6, 6))]
    for rows in (20, 9):
        _, weights = sgd_step(parameter(f"x{rows}", (rows, 6)), parameter(f"y{rows}", (rows, 6)), weights)
    writes = {"w": weights[0]}
    assert [loops for loops in row_loops(plan_of(writes)) if loops] == [[20], [9]]
    check(writes, guarded_device())


def test_rows_are_mixed_without_a_copy():
    x, w = parameter("x", (40, 8)), parameter("w", (8, 8))
    hidden = ops.tanh(x @ w)
    writes = {"out": (hidden - hidden.mean(0)) @ w, "steps": x[1:] + hidden[:-1] * (hidden @ w)[1:]}
    writes["gram"] = hidden.T @ (x[::-1] + x @ w)
    assert not any(launch.name.startswith("copy (rows") for launch in launches(plan_of(writes).step))
    check(writes, guarded_device())


@pytest.mark.parametrize(
    "function",
    [lambda x, w: ops.exp(x).sum(1), lambda x, w: x[:1] @ w, lambda x, w: ops.exp(x.reshape(2, -1, 4)) @ w],
    ids=["no product", "one row", "a few long rows"],
)
def test_a_function_that_gains_nothing_from_rows_has_no_row_loop(function):
    plan = plan_of({"out": function(parameter("x", (40_000, 4)), parameter("w", (4, 4)))})
    assert not any(row_loops(plan))


def test_arrays_with_an_entry_for_each_step_move_on_and_others_stay():
    x, state, w = parameter("x", (9, 4)), parameter("state", (9, 4)), parameter("w", (4, 4))
    writes = {"state": state + x @ w, "out": ops.tanh(x @ w) * state}
    arrays = random_arrays(writes) | {"x": np.random.default_rng(1).random((3, 9, 4), np.float32)}
    results = run_in_place(guarded_device(), Computation(writes, 1, frozenset({"x", "out"})), arrays, steps=3)
    for step in range(3):
        arrays["state"], out = interpret(list(writes.values()), arrays | {"x": arrays["x"][step]})
        assert_close(results["out"][step], out)
    assert_close(results["state"], arrays["state"])


def test_a_sparse_update_can_be_read_and_updated_again():
    table = parameter("table", (30, 4))
    for rows in (6, 4):
        symbolic = parameter("indices", (ROWS, 3))
        indices = ops.floor(abs(parameter(f"indices {rows}", (rows, 3))) * 9)
        stand_in = parameter("stand-in", table.shape)
        outputs = [views.take(stand_in, symbolic, 0)]
        (looked_up,) = with_row_count(outputs, {symbolic: indices, stand_in: table}, rows)
        entries = Entries.of(gradients(ops.square(looked_up).sum(), [table])[0])
        table = entries.written(table, entries.read(table) - 0.1 * entries.totals)
    check({"table": table}, guarded_device())


@pytest.mark.parametrize(("depth", "units"), [(32, 128), (300, 256)], ids=["small", "large"])
def test_zero_times_nan_is_nan_unless_the_step_is_training(depth, units):
    writes = {"out": parameter("x", (16, depth)) @ parameter("w", (depth, units))}
    arrays = {"x": np.zeros((16, depth), np.float32), "w": np.full((depth, units), np.nan, np.float32)}
    device = guarded_device("avx2")
    assert np.isnan(run_in_place(device, Computation(writes, 1), arrays)["out"]).all()
    assert not run_in_place(device, Computation(writes, 1, is_training=True), arrays)["out"].any()


@pytest.mark.slow
@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_one_number_that_is_not_finite_comes_through_the_zeros_of_a_large_product(number):
    x, w, g = parameter("x", (37, 301)), parameter("w", (301, 203)), parameter("g", (37, 203))
    writes = {"forward": x @ w, "back": ops.relu(g - 2) @ w.T, "gradient": x.T @ g}
    arrays = random_arrays(writes)
    arrays["x"] *= arrays["x"] > 1.5
    arrays["w"][300, 202] = arrays["w"][7, 40] = arrays["g"][36, 201] = number
    results = run_in_place(guarded_device("avx2"), Computation(writes, 1), arrays)
    for name, expected in zip(writes, interpret(list(writes.values()), arrays), strict=True):
        is_finite = np.isfinite(expected)
        np.testing.assert_array_equal(np.isfinite(results[name]), is_finite)
        assert_close(results[name][is_finite], expected[is_finite])


def test_vectors_span_rows_that_are_shorter_than_one():
    x, scale, w = parameter("x", (203, 3)), parameter("scale", (1,)), parameter("w", (3, 5))
    check({"out": ops.exp(x * scale) @ w}, guarded_device())


@pytest.mark.slow
def test_a_sum_over_very_many_rows_keeps_its_precision():
    x, w = parameter("x", (500_000, 16)), parameter("w", (16, 16))
    arrays = {"x": np.full(x.shape, 0.1, np.float32), "w": np.eye(16, dtype=np.float32)}
    writes = {"total": (x @ w).sum(), "columns": (x @ w).sum(0)}
    check(writes, guarded_device(), arrays)
