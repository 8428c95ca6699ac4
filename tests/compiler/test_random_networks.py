"""Compiled code against the float64 interpreter. ADAMAS_TEST_SEEDS=100:400 tries more networks."""

import copy
from contextlib import suppress

import numpy as np
import pytest

import adamas as ad
from adamas.devices.choice import open_device
from adamas.graph import ops
from adamas.graph.composites import expand
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import name_of
from tests.support.guarded import CHIPS, interpreter_device, seeds, watched_device
from tests.support.internals import moved
from tests.support.model_files import network_of
from tests.support.random_files import random_file
from tests.support.random_networks import random_network, weights_by_name

OPTIMIZERS = [
    ad.SGD(0.02),
    ad.SGD(0.02, momentum=0.5, nesterov=True, global_clipnorm=1),
    ad.AdamW(0.01, weight_decay=0.1, epsilon=0.01),
]


def results(model, device, x, y, seed):
    """Gradients, and then the weights and predictions after steps in place, the last of them short."""
    model = moved(copy.deepcopy(model), device)
    loss, weight_gradients = model.gradients(x, y, loss="mse")
    history = model.fit(x, y, len(x[0]) // 2, loss="mse", optimizer=OPTIMIZERS[seed % 3], verbose=False)
    return [loss, *weight_gradients, history["loss"], *model.get_weights(), *model.predict(x)]


def check(seed, device):
    model, x, y = random_network(seed)
    expected = results(model, interpreter_device(), x, y, seed)
    for actual, wanted in zip(results(model, device, x, y, seed), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-4 * max(np.abs(wanted).max(), 0.1))


@pytest.mark.parametrize("seed", seeds(quick=0, slow=3))
def test_the_cpu_trains_a_random_network_as_the_interpreter_does(seed):
    check(seed, watched_device(list(CHIPS)[seed % len(CHIPS)]))


@pytest.mark.parametrize("seed", seeds(quick=0, slow=1))
def test_opencl_trains_a_random_network_as_the_interpreter_does(seed, opencl):
    check(seed, open_device(opencl))


def results_of_file(path, device, x):
    """Predictions and the weights after two steps, as far as they get before a refusal."""
    model, found = moved(ad.load(path, "cpu"), device), []
    with suppress(ad.AdamasError), np.errstate(all="ignore"):
        found += y if isinstance(y := model.predict(x), list) else [y]
        model.fit(
            x, list(map(np.zeros_like, found)), 3, loss="mse", optimizer=ad.SGD(clipvalue=1), verbose=False
        )
        found += model.get_weights()
    return found


@pytest.mark.parametrize("seed", seeds(quick=0, slow=4))
def test_whatever_a_file_describes_runs_within_its_buffers(seed, tmp_path):
    x = random_file(seed, path := tmp_path / "model")
    devices = watched_device(list(CHIPS)[seed % len(CHIPS)]), interpreter_device()
    for actual, wanted in zip(*(results_of_file(path, device, x) for device in devices), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", seeds(quick=4, slow=8))
def test_the_gradient_of_a_random_network_matches_finite_differences(seed):
    model, x, _ = random_network(seed)
    network, random = network_of(model), np.random.default_rng(seed)
    outputs = expand([port.value for port in network.outputs], training=True)
    loss = sum(ops.sum(ops.reshape(ops.square(y - 0.3), (-1, y.size)), 1) for y in outputs)
    weights = [weight.value for weight in network.trained]
    arrays = weights_by_name(model)
    arrays |= {name_of(port.value): array for port, array in zip(network.inputs, x, strict=True)}
    arrays |= {"random_key": np.array(seed, np.uint32), "first_row": np.array(0, np.uint32)}
    direction = {name_of(weight): random.normal(size=weight.shape) for weight in weights}

    def loss_at(distance):
        moved = {name: arrays[name] + distance * step for name, step in direction.items()}
        return interpret([loss], arrays | moved, len(x[0]))[0].sum()

    weight_gradients = interpret(gradients(loss, weights), arrays, len(x[0]))
    derivative = sum((g * step).sum() for g, step in zip(weight_gradients, direction.values(), strict=True))
    assert derivative == pytest.approx((loss_at(1e-6) - loss_at(-1e-6)) / 2e-6, rel=1e-5, abs=1e-5)
