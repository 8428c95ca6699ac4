import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from adamas import AdamasError, keras
from adamas.devices.cpu.device import CpuDevice
from adamas.graph.walk import topological
from adamas.tracing.step import RecentItems
from keras_adamas import GradientTape
from keras_adamas.src import programs

ops = keras.ops


@pytest.fixture
def builds(monkeypatch):
    """The computations that are compiled during a test, which starts with no program."""
    found, build = [], CpuDevice.build
    monkeypatch.setattr(programs, "_runners", RecentItems(256))
    monkeypatch.setattr(CpuDevice, "build", lambda self, each: found.append(each) or build(self, each))
    return found


@pytest.fixture
def runs(monkeypatch):
    """The ops of each graph that is computed during a test."""
    found, run = [], programs.run

    def noting(outputs, device):
        found.append([value.op for value in topological(programs.unmarked(outputs))])
        return run(outputs, device)

    monkeypatch.setattr(programs, "run", noting)
    return found


def test_building_a_large_model_compiles_nothing(builds):
    layers = [keras.layers.Embedding(2000, 500), keras.layers.Dense(500), keras.layers.LSTM(32)]
    model = keras.Sequential([keras.Input((None,)), *layers])
    assert np.std(model.get_weights()[0]) == pytest.approx(0.1 / 12**0.5, rel=0.01)
    assert builds == []


@pytest.mark.slow
def test_a_large_graph_is_compiled_at_once_and_a_small_one_is_not(builds):
    assert float(ops.sum(ops.exp(ops.zeros(100)))) == 100
    assert builds == []
    assert float(ops.max(ops.erf(ops.ones((2000, 2000))))) == pytest.approx(0.8427008)
    assert len(builds) == 1


@pytest.mark.slow
def test_a_loop_over_slices_and_changing_numbers_needs_one_program(builds):
    array = np.random.default_rng(0).normal(size=(12, 500_000)).astype("float32")
    data = ops.convert_to_tensor(array)
    for step in range(12):
        result = ops.max(ops.erf(data[step] * 0.001) * (step + 2.5))
        assert float(result) == pytest.approx(array[step].max() * (step + 2.5) * 0.00112838, rel=1e-4)
    assert len(builds) == 1


@pytest.mark.slow
def test_a_large_graph_runs_on_the_chosen_device(opencl, builds):
    with keras.device(opencl):
        result = ops.argmax(ops.erf(ops.ones((2000, 2000)) * ops.arange(2000.0) / 2000), axis=1)
        np.testing.assert_array_equal(result, np.full(2000, 1999))
    assert builds == []


def test_an_eager_step_computes_its_products_once(runs):
    model = keras.Sequential([keras.Input((40,)), keras.layers.Dense(40, "tanh"), keras.layers.Dense(1)])
    optimizer, x, losses = keras.optimizers.AdamW(0.01), np.eye(40), []
    for _ in range(4):
        runs.clear()
        with GradientTape() as tape:
            loss = ops.mean((model(x) - 1) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        losses.append(float(loss))
    assert [each.count("tanh") for each in runs if "matmul" in each or "sqrt" in each] == [1]
    assert losses == sorted(losses, reverse=True)


def test_a_running_total_keeps_a_short_history():
    total = ops.zeros(())
    for step in range(1500):
        total += step
    assert len(topological([total.value])) < 600
    assert float(total) == sum(range(1500))


@pytest.mark.parametrize("persistent", [False, True])
def test_a_loss_that_is_kept_pins_no_old_weights(persistent):
    weight, total, losses, arrays = keras.Variable(np.ones(2000)), 0, [], []
    for _ in range(4):
        arrays.append(weakref.ref(weight.value.carried_numbers()))
        with GradientTape(persistent) as tape:
            losses.append(ops.sum(weight * weight))
            total += losses[-1]
            float(total)
        weight.assign_sub(0.25 * tape.gradient(losses[-1], weight))
    gc.collect()
    assert [array() for array in arrays[:2]] == [None, None]
    assert [float(loss) for loss in losses] == [2000, 500, 125, 31.25]


def test_a_tensor_keeps_the_numbers_that_its_variables_had():
    weight = keras.Variable([1.0, 2.0])
    before = weight * 10
    weight.assign_add([1.0, 1.0])
    assert ((weight * 10).tolist(), before.tolist()) == ([20, 30], [10, 20])


def test_a_bad_index_spoils_only_what_depends_on_it():
    table = ops.arange(2000.0)
    bad, good = ops.take(table, ops.argmax(table) + 1), ops.sum(table * 0 + 1)
    assert float(good) == 2000
    for _ in range(2):
        with pytest.raises(AdamasError, match="out of range"):
            float(bad)


def test_threads_compute_tensors_that_another_made():
    shared = ops.ones(2000) * 2
    with ThreadPoolExecutor(3) as pool:
        totals = list(pool.map(lambda n: float(ops.sum(shared * n)), range(9)))
    assert totals == [4000 * n for n in range(9)]
