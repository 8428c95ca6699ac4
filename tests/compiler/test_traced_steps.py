"""The rules for steps that users write: nested gradients, weights that change midway, and long sums."""

import numpy as np
import pytest

from adamas.compiler.plan import Computation, RowLoop, launches
from adamas.graph import ops
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import name_of, parameter
from tests.compiler.test_row_inference import check, plan_of, random_arrays, row_loops
from tests.support.guarded import assert_close, guarded_device, run_in_place

W, V, BIAS = parameter("w", (12, 12)), parameter("v", (12, 12)), parameter("bias", (12,))


def descend(loss, weights):
    return {name_of(w): w - 0.1 * g for w, g in zip(weights, gradients(loss, weights), strict=True)}


def penalty(x):
    (gradient,) = gradients(ops.tanh(ops.tanh(x @ W * 0.3) @ V * 0.3).sum(), [x])
    return ops.square(gradient).mean()


@pytest.mark.slow
def test_the_terms_of_a_gradient_share_their_partial_sums_within_each_row_loop():
    writes = descend(penalty(parameter("x", (700, 12))) + penalty(parameter("edge", (9, 12))), [W, V])
    plan = plan_of(writes)
    assert sorted(row_loops(plan)[1]) == [9, 700]
    assert [len(loop.sums) for loop in plan.step[1] if isinstance(loop, RowLoop)] == [2, 2]
    assert [len(stage) for stage in plan.step[2:]] == [2]
    check(writes, guarded_device())


@pytest.mark.slow
def test_the_first_term_of_a_total_may_come_from_a_later_stage_than_the_others():
    x, y = parameter("x", (20, 12)), parameter("y", (20, 12))
    check({"total": (x - x.mean(0)).T @ y + x.T @ y + y.T @ y}, guarded_device())


def test_a_term_that_is_also_read_alone_keeps_its_own_sum():
    x, y = parameter("x", (20, 12)), parameter("y", (20, 12))
    first, second = x.T @ y, y.T @ y
    check({"total": first + second + first, "second": second}, guarded_device())


def test_a_cheap_function_of_a_stored_value_is_not_stored_too():
    plan = plan_of(descend(penalty(parameter("x", (64, 12))), [W, V]))
    first_layer = next(launch for launch in launches(plan.step) if "tanh" in launch.name)
    assert len(first_layer.kernel.stores) == 1


@pytest.mark.slow
def test_a_recomputed_value_keeps_nan_and_never_reads_an_array_that_was_overwritten():
    x = parameter("x", (20, 12))
    hidden = ops.tanh(x @ W)
    slope, scaled = 1 - hidden * hidden, hidden * x
    later = (hidden - hidden.mean(1, keepdims=True)) @ V
    writes = {"x": hidden, "a": later * slope + scaled, "b": later @ W * slope - scaled}
    arrays = random_arrays(writes)
    arrays["x"][3, 5] = np.nan
    results = run_in_place(guarded_device(), Computation(writes, 1), arrays)
    for name, expected in zip(writes, interpret(list(writes.values()), arrays), strict=True):
        assert np.isnan(results[name][3]).all()
        assert_close(np.delete(results[name], 3, 0), np.delete(expected, 3, 0))


def test_layers_whose_weights_change_midway_keep_their_epilogues_and_share_one_loop():
    x = parameter("x", (64, 12))
    new = descend((ops.relu(x @ W + BIAS) + ops.relu(x @ V + BIAS)).mean(), [W, V, BIAS])
    again = ops.relu(x @ new["w"] + new["bias"]) + ops.relu(x @ new["v"] + new["bias"])
    plan = plan_of(new | {"again": again})
    _, last = (item for stage in plan.step for item in stage if isinstance(item, RowLoop))
    assert [launch.kernel.anchor.op for launch in last.launches] == ["small_matmul"] * 2


def test_a_weight_and_its_moment_are_gated_by_one_kernel():
    gradient, moment = parameter("x", (64, 12)).T @ parameter("y", (64, 12)), parameter("moment", (12, 12))
    is_ok, velocity = abs(gradient).max() < 1e19, 0.9 * moment + gradient
    writes = {"w": ops.where(is_ok, W - velocity, W), "moment": ops.where(is_ok, velocity, moment)}
    (update,) = plan_of(writes).step[-1]
    assert len(update.kernel.stores) == 2
    check(writes, guarded_device())


@pytest.mark.parametrize("activation", [ops.tanh, ops.relu])
def test_wide_layers_on_many_rows_share_a_row_loop_unless_they_can_skip_zeros(activation):
    x, w = parameter("x", (1024, 256)), parameter("w", (256, 256))
    plan = plan_of({"out": activation(activation(x @ w) @ w)}, is_training=True)
    assert any(row_loops(plan)) == (activation is ops.tanh)


def test_a_large_weight_is_gated_by_the_kernel_that_computes_its_gradient():
    x, w = parameter("x", (32, 600)), parameter("w", (600, 300))
    loss = ops.square(x @ w).mean()
    writes = {"loss": loss, "w": ops.where(loss < 1e19, descend(loss, [w])["w"], w)}
    (update,) = plan_of(writes).step[-1]
    assert update.kernel.anchor.op == "outer_sum"


@pytest.mark.slow
def test_the_steps_of_an_unrolled_loop_share_their_kernels():
    def rollout(steps):
        inputs, state = parameter("inputs", (20, 2 * steps, 12)), parameter("state", (20, 12))
        for time in range(steps):
            state = ops.tanh(state @ W * 0.3 + inputs[:, 2 * time]) * inputs[:, 2 * time + 1]
        return {"last": state, "odd": inputs[3::2, 1:] + 1, "reversed": inputs[:, 4:1:-1] + 1}

    def kernels(steps):
        return len({launch.kernel for launch in launches(plan_of(rollout(steps)).step)})

    assert kernels(4) == kernels(12)
    check(rollout(4), guarded_device())


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(50_003,), (9001, 3), (8200, 45)])
def test_long_sums_share_one_row_loop(shape):
    x, rate = parameter("x", shape), parameter("rate", shape[1:])
    writes = descend(ops.square(ops.exp(0.1 * rate * x) - x).mean(), [rate]) | {"total": abs(x[::-1]).sum()}
    assert row_loops(plan_of(writes))[-2] == [shape[0]]
    check(writes, guarded_device())


def counted_step(rate_of, dtype="int32"):
    """A step that counts itself and adds up its loss, and that writes nothing if its data is too large."""
    x, count, total = parameter("x", (64, 12)), parameter("count", (), dtype), parameter("total", ())
    loss = ops.square(ops.tanh(x @ W) @ V).mean()
    new = {w: w - rate_of(count) * g for w, g in zip([W, V], gradients(loss, [W, V]), strict=True)}
    new |= {total: total + loss, count: count + 1}
    is_ok = abs(x @ W).max() < 100
    return {"mean": new[total] / 2} | {name_of(old): ops.where(is_ok, new[old], old) for old in new}


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_weights_are_updated_in_place_at_a_rate_that_follows_a_count(dtype):
    writes = counted_step(lambda count: 0.1 / (1 + ops.exp(count)), dtype)
    names = [launch.name for launch in launches(plan_of(writes).step)]
    assert "copy (12, 12)" not in names
    check(writes, guarded_device(), random_arrays(writes) | {"count": np.array(2, dtype)})


def test_a_rate_is_computed_once_and_a_gate_waits_for_nothing_but_its_condition():
    plan = plan_of(counted_step(ops.exp))
    assert [launch.name for launch in plan.step[0]].count("exp ()") == 1
    assert len(plan.step) == 4  # Packing, the rows, the gate, and the updates.
