from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from adamas import keras
from adamas.devices.cpu.device import CpuDevice
from adamas.tracing.step import CompiledStep
from keras_adamas import GradientTape
from tests.keras_backend.training.linear import KERNEL, X, batches, fit, linear, trained


@pytest.fixture
def builds(monkeypatch):
    """The computations that have been compiled."""
    found, build = [], CpuDevice.build
    monkeypatch.setattr(CpuDevice, "build", lambda device, each: found.append(each) or build(device, each))
    return found


def test_a_short_last_batch_borrows_the_program_of_the_others(builds):
    np.testing.assert_allclose(linear().predict(X, batch_size=4, verbose=0), X @ KERNEL, rtol=1e-5)
    assert len(builds) == 1


def test_many_sizes_of_batch_share_a_few_programs(builds):
    model, x = linear(), np.tile(X, (4, 1))
    for rows in [1, 2, 4, 8, 16, *range(1, 33)]:
        np.testing.assert_allclose(model.predict_on_batch(x[:rows]), x[:rows] @ KERNEL, rtol=1e-5)
    assert len(builds) == 6


@pytest.mark.parametrize(
    "function",
    [
        lambda x, ops: x - ops.mean(x, axis=0),
        lambda x, ops: x / len(x),
        lambda x, ops: ops.flip(x, 0),
        lambda x, ops: x * ops.linspace(0, 1, len(x))[:, None],
        lambda x, ops: ops.reshape(ops.reshape(x, (3, -1)) * np.array([[1], [2], [3]]), (-1, 3)),
    ],
)
def test_a_batch_is_never_padded_if_that_would_show(function):
    class Mixing(keras.Model):
        def call(self, x):
            return function(x, keras.ops)

    expected = np.concatenate([function(X[:6], np), function(X[6:9], np)])
    np.testing.assert_allclose(Mixing().predict(X[:9], batch_size=6, verbose=0), expected, atol=1e-6)


def test_one_row_in_a_loop_stays_out_of_pythons_path(monkeypatch, capsys):
    model, row = linear(), X[:1]
    calls = [model, model.predict, model.predict_on_batch]
    for call in calls * 6:
        call(row)
    monkeypatch.delattr(CompiledStep, "run")
    monkeypatch.delattr(keras.layers.Dense, "call")
    for call in calls:
        np.testing.assert_allclose(call(row * 2), row * 2 @ KERNEL, rtol=1e-5)
    assert capsys.readouterr().out == ""


def test_a_model_that_is_called_often_still_has_gradients_and_losses():
    model = linear()
    regularized = keras.Sequential([keras.layers.ActivityRegularization(l1=1.0)])
    for factor in range(1, 7):
        model(X[:1])
        regularized(X[:1] * factor)
        assert float(regularized.losses[0]) == pytest.approx(np.abs(X[0]).sum() * factor)
    with GradientTape() as tape:
        output = model(X[:1])
    np.testing.assert_allclose(tape.gradient(output, model.weights)[0], X[:1].T)
    np.testing.assert_allclose(keras.ops.grad(model)(keras.ops.array(X[:1])), KERNEL.T)


def test_threads_predict_from_whole_versions_while_another_trains():
    model = linear()
    kernels = np.array([trained((batches() * 20)[:steps])[0] for steps in range(61)])
    with ThreadPoolExecutor(4) as pool:
        seen = pool.map(model.predict_on_batch, [np.eye(4, 3)] * 400)
        fit(model, epochs=20)
        assert all(np.abs(kernels - each[:3]).max((1, 2)).min() < 1e-5 for each in seen)
    np.testing.assert_allclose(model.predict(np.eye(4, 3))[:3], kernels[-1], rtol=1e-5)


def test_threads_take_turns_with_a_model_that_has_state():
    class Counter(keras.Model):
        def build(self, _):
            self.count = self.add_weight((), "zeros", "int32", trainable=False)

        def call(self, x):
            return x * 0 + self.count.assign_add(1)

    model = Counter()
    assert model.predict_on_batch(X[:1])[0, 0] == 1
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: model.predict_on_batch(X[:1])[0, 0], range(200))
    assert sorted(counts) == list(range(2, 202))
