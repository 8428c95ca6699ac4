"""What the planner fuses, where it keeps values, and that neither changes a result."""

import cProfile
import pstats

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import adamas as ad
from adamas.compiler.memory import Lifetime, place
from adamas.compiler.plan import Arena, Computation, RowLoop, TimeLoop, launches
from adamas.compiler.planner import make_plan
from adamas.devices.cpu.device import CpuDevice
from adamas.devices.gpu.device import gpu_plan
from adamas.graph import composites, ops, primitives
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import ROWS, parameter
from adamas.graph.walk import topological
from adamas.kernels import llvm
from adamas.kernels.cpu.families import generate
from adamas.kernels.cpu.target import CpuTarget
from adamas.kernels.gpu.limits import Limits
from adamas.training.inputs.spec import InputSpec
from tests.support import networks
from tests.support.guarded import CHIPS, assert_close, guarded_device
from tests.support.internals import prediction_computation, training_computation
from tests.support.model_files import network_of

TARGET = CpuTarget(CHIPS["avx2"], threads=2)


def byte_inputs(model):
    return tuple((port.value.shape[1:], "uint8") for port in network_of(model).inputs)


def training_step(model):
    targets = ((network_of(model).outputs[0].value.shape[1:], "float32"),)
    return training_computation(model, InputSpec(byte_inputs(model), targets), 128, ad.Adam(), loss="mse")


def training_plan(model):
    return make_plan(training_step(model), TARGET)


def prediction_plan(model):
    return make_plan(prediction_computation(model, InputSpec(byte_inputs(model)), 32), TARGET)


def test_epilogues_and_updates_fuse_and_masks_never_reach_memory():
    all_launches = list(launches(training_plan(networks.cnn()).step))
    names = [launch.name for launch in all_launches]
    assert "direct_conv+add+relu (rows, 10, 11, 32)" in names
    (update,) = (launch for launch in all_launches if launch.name.startswith("outer_sum"))
    homes = [update.buffers[update.kernel.slots.index(slot)].home for slot, _ in update.kernel.stores]
    assert "weight 4" in homes
    assert len(set(homes)) == 3  # With its two moments.
    assert not any("random" in name for name in names)


def test_an_image_that_is_pooled_at_once_stays_in_a_workers_memory():
    plan = training_plan(networks.cnn())
    (convolution,) = (launch for launch in launches(plan.step) if launch.name.startswith("winograd_conv"))
    assert convolution.buffers[-1].home is Arena.WORKER


def test_a_small_network_goes_forward_and_back_in_one_loop():
    plan = training_plan(networks.classifier())
    assert [any(isinstance(item, RowLoop) for item in stage) for stage in plan.step] == [False, True, False]


def test_inference_packs_its_weights_once():
    model = networks.cnn()
    plan = prediction_plan(model)
    assert {launch.kernel.anchor.op for launch in launches(plan.setup)} == {"pack", "winograd_transform"}
    assert not any(launch.name.startswith("pack") for launch in launches(plan.step))


def test_equal_layers_share_their_kernels():
    def kernels(depth):
        model = ad.Sequential([ad.Input((16,)), *(ad.Dense(16, "relu") for _ in range(depth))])
        return {launch.kernel for launch in launches(training_plan(model).step)}

    assert len(kernels(4)) == len(kernels(12))


@pytest.mark.slow
def test_equal_residual_blocks_share_their_kernels():
    def kernels(depth):
        y = x = ad.Input((8, 8, 16))
        for _ in range(depth):
            y = ad.ReLU()(y + ad.BatchNormalization()(ad.Conv2D(16, 3, padding="same")(y)))
        return {launch.kernel for launch in launches(training_plan(ad.Model(x, y)).step)}

    assert len(kernels(4)) == len(kernels(12))


@pytest.mark.slow
@pytest.mark.parametrize("layer", [ad.LSTM, ad.GRU, ad.SimpleRNN])
def test_a_longer_sequence_takes_no_more_code(layer):
    def lines(length):
        model = ad.Sequential([ad.Input((length, 5)), ad.Masking(), layer(16)])
        frames = (generate(launch.kernel, TARGET.chip) for launch in launches(training_plan(model).step))
        return [llvm.render(frame, "kernel", x86=True).count("\n") for frame in frames]

    short, long = lines(100), lines(1000)
    assert len(short) == len(long)
    assert sum(long) < 1.1 * sum(short)


def test_a_turn_of_an_lstm_is_two_kernels_each_way():
    plan = training_plan(ad.Sequential([ad.Input((9, 5)), ad.LSTM(16)]))
    items = (
        item for stage in plan.step for rows in stage if isinstance(rows, RowLoop) for item in rows.launches
    )
    assert [len(list(launches(item.stages))) for item in items if isinstance(item, TimeLoop)] == [2, 2]


def test_in_inference_batch_normalization_joins_the_convolution():
    model = ad.Sequential([ad.Input((8, 8, 4)), ad.Conv2D(16, 3), ad.BatchNormalization(), ad.ReLU()])
    plan = prediction_plan(model)
    _conversion, convolution = launches(plan.step)
    assert "sqrt" not in {value.op for value in topological(value for _, value in convolution.kernel.stores)}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dense", "normalized residual", "pooled"])
def test_planning_takes_calls_in_proportion_to_depth(kind):
    def block(x):
        if kind == "pooled":  # Each of these kernels is updated through a copy.
            return ad.MaxPooling2D(2, 1, "same")(ad.Conv2D(32, 3, padding="same", activation="relu")(x))
        y = ad.Dense(8, "relu")(x)
        return y if kind == "dense" else x + ad.BatchNormalization()(y)

    def calls(depth):
        y = x = ad.Input((6, 6, 32) if kind == "pooled" else (8,))
        for _ in range(depth):
            y = block(y)
        model = ad.Model(x, y, device="cpu")
        with cProfile.Profile() as profile:
            step = training_step(model)
            make_plan(step, TARGET)
            gpu_plan(step, Limits(20, 1024, 48 << 10, 4096))
        return pstats.Stats(profile).total_calls

    depth = 20 if kind == "dense" else 4
    assert calls(4 * depth) < 4.4 * calls(depth)


def test_each_buffer_goes_into_the_lowest_gap_that_fits():
    random = np.random.default_rng(0)
    triples = random.integers([1, 0, 0], [9, 40, 12], (120, 3)).tolist()
    lives = {n: Lifetime(64 * size, first, first + length) for n, (size, first, length) in enumerate(triples)}
    offsets, total = place(lives, guard_bytes=0)
    is_taken = np.zeros((52, total // 64 + 8), bool)
    for n, life in sorted(lives.items(), key=lambda item: -item[1].size):
        times, units = is_taken[life.first : life.last + 1], life.size // 64
        lowest = next(start for start in range(total) if not times[:, start : start + units].any())
        assert offsets[n] == 64 * lowest
        times[:, lowest : lowest + units] = True


@given(st.lists(st.tuples(st.integers(1, 999), st.integers(0, 5), st.integers(0, 3)), max_size=12))
def test_buffers_that_are_alive_together_never_overlap(triples):
    lives = {n: Lifetime(size, first, first + length) for n, (size, first, length) in enumerate(triples)}
    offsets, total = place(lives, guard_bytes=0)
    for moment in range(9):
        used = np.zeros(total, int)
        alive = [n for n, life in lives.items() if life.first <= moment <= life.last]
        for n in alive:
            used[offsets[n] : offsets[n] + lives[n].size] += 1
        assert np.count_nonzero(used) == sum(lives[n].size for n in alive)


def test_buffers_that_are_never_alive_together_share_bytes():
    assert place({"a": Lifetime(640, 0, 1), "b": Lifetime(640, 2, 3)}, guard_bytes=0) == (
        {"a": 0, "b": 0},
        640,
    )


A, B = parameter("a", (40, 40)), parameter("b", (40, 40))


@pytest.mark.parametrize(
    "writes",
    [
        {"a": A @ A},
        {"a": A - ops.sum(A, 0), "b": B @ A},
        {"a": A @ B, "b": B @ A},
        {"a": B * 2, "b": A + 1},
        {"a": B, "b": A},
    ],
    ids=["own anchor", "own reduction", "each other's anchor", "swap", "plain swap"],
)
def test_an_update_in_place_reads_only_old_values(writes):
    arrays = {name: np.random.default_rng(ord(name)).random((40, 40), np.float32) for name in "ab"}
    expected = interpret(list(writes.values()), arrays)
    guarded_device().build(Computation(writes, 1)).run(arrays, 1)
    for name, wanted in zip(writes, expected, strict=True):
        assert_close(arrays[name], wanted)


STEPS = [
    lambda a, b, w: ops.tanh(a) * b,
    lambda a, b, w: ops.sigmoid(a @ w) + b,
    lambda a, b, w: ops.softmax(a + b),
    lambda a, b, w: a - ops.mean(b, -1, keepdims=True),
    lambda a, b, w: ops.elu(a) * ops.max(w, 0),
    lambda a, b, w: composites.dropout(a, 0.5, 1) + b,
    lambda a, b, w: primitives.reshape(ops.softmax(primitives.reshape(a, (ROWS, 4, 3))), (ROWS, 12)) * b,
    lambda a, b, w: ops.tanh(a @ ops.tanh(w @ w)),
]


@pytest.mark.slow
@settings(max_examples=6)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)), min_size=3, max_size=8)
)
def test_tangled_graphs_fuse_and_share_memory_without_changing_results(recipe):
    x, w = parameter("x", (ROWS, 12)), parameter("w", (12, 12))
    values = [x]
    for step, first, second in recipe:
        values.append(step(values[-1 - first % min(len(values), 2)], values[second % len(values)], w))
    (y,) = composites.expand([values[-1]], training=True)
    outputs = [y, *gradients(y, [x, w], x)]
    random = np.random.default_rng(0)
    arrays = {
        "x": random.standard_normal((9, 12), np.float32),
        "w": random.standard_normal((12, 12), np.float32),
    }
    arrays |= {"random_key": np.array(1, np.uint32), "first_row": np.array(0, np.uint32)}
    expected = interpret(outputs, arrays, 9)
    results = {str(number): np.empty(array.shape, np.float32) for number, array in enumerate(expected)}
    CpuDevice().build(Computation(dict(zip(results, outputs, strict=True)), 11)).run(arrays | results, 9)
    for actual, wanted in zip(results.values(), expected, strict=True):
        assert_close(actual, wanted)


@pytest.mark.slow
def test_a_long_chain_of_elementwise_ops_is_cut_into_bounded_kernels():
    y = x = parameter("x", (5,))
    for _ in range(1100):
        y = y + 1
    arrays = {"x": np.zeros(5, np.float32), "y": np.zeros(5, np.float32), "gradient": np.zeros(5, np.float32)}
    CpuDevice().build(Computation({"y": y, "gradient": gradients(y * y, [x])[0]}, 1)).run(arrays, 1)
    assert (arrays["y"][0], arrays["gradient"][0]) == (1100, 2200)
