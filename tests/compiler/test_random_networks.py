"""Compiled code against the float64 interpreter. ADAMAS_TEST_SEEDS=100:400 tries more networks."""

import copy
import os
import runpy
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import adamas as ad
from adamas.devices.choice import open_device
from adamas.graph import ops
from adamas.graph.composites import expand
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import name_of
from adamas.training import storage
from tests.support.guarded import CHIPS, watched_device
from tests.support.random_files import random_file
from tests.support.random_networks import random_network

SEEDS = range(*map(int, os.environ.get("ADAMAS_TEST_SEEDS", "0:4").split(":")))
INTERPRETER = Path(__file__).parents[2] / "examples" / "interpreter_device" / "adamas_interpreter.py"
OPTIMIZERS = [
    ad.SGD(0.02),
    ad.SGD(0.02, momentum=0.5, nesterov=True, global_clipnorm=1),
    ad.AdamW(0.01, weight_decay=0.1, epsilon=0.01),
]


def results(model, device, x, y, seed):
    """Gradients, and then the weights and predictions after steps in place, the last of them short."""
    model = copy.deepcopy(model)
    model._hold(storage.move(model._state, device))
    loss, slopes = model.gradients(x, y, loss="mse")
    history = model.fit(x, y, len(x[0]) // 2, loss="mse", optimizer=OPTIMIZERS[seed % 3], verbose=False)
    return [loss, *slopes, history["loss"], *model.get_weights(), *model.predict(x)]


def check(seed, device):
    model, x, y = random_network(seed)
    expected = results(model, runpy.run_path(INTERPRETER)["open"](0), x, y, seed)
    for actual, wanted in zip(results(model, device, x, y, seed), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-4 * max(np.abs(wanted).max(), 0.1))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_cpu_trains_a_random_network_as_the_interpreter_does(seed):
    check(seed, watched_device(list(CHIPS)[seed % len(CHIPS)]))


@pytest.mark.parametrize("seed", SEEDS[::6])
def test_opencl_trains_a_random_network_as_the_interpreter_does(seed, opencl):
    check(seed, open_device(opencl))


def results_of_file(path, device, x):
    """Predictions and the weights after two steps, as far as they get before a refusal."""
    model, found = ad.load(path, "cpu"), []
    model._hold(storage.move(model._state, device))
    with suppress(ad.AdamasError), np.errstate(all="ignore"):
        found += y if isinstance(y := model.predict(x), list) else [y]
        model.fit(
            x, list(map(np.zeros_like, found)), 3, loss="mse", optimizer=ad.SGD(clipvalue=1), verbose=False
        )
        found += model.get_weights()
    return found


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_a_file_describes_runs_within_its_buffers(seed, tmp_path):
    x = random_file(seed, path := tmp_path / "model")
    devices = watched_device(list(CHIPS)[seed % len(CHIPS)]), runpy.run_path(INTERPRETER)["open"](0)
    for actual, wanted in zip(*(results_of_file(path, device, x) for device in devices), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(SEEDS.start, SEEDS.start + 5 * len(SEEDS)))
def test_the_gradient_of_a_random_network_is_its_slope(seed):
    model, x, _ = random_network(seed)
    network, random = model._state.network, np.random.default_rng(seed)
    outputs = expand([port.value for port in network.outputs], training=True)
    loss = sum(ops.sum(ops.reshape(ops.square(y - 0.3), (-1, y.size)), 1) for y in outputs)
    weights = [weight.value for weight in network.trained]
    arrays = {name: held.astype(float) for name, held in model._state.weights.items()}
    arrays |= {name_of(port.value): array for port, array in zip(network.inputs, x, strict=True)}
    arrays |= {"random_key": np.array(seed, np.uint32), "first_row": np.array(0, np.uint32)}
    way = {name_of(weight): random.normal(size=weight.shape) for weight in weights}

    def loss_at(distance):
        moved = {name: arrays[name] + distance * step for name, step in way.items()}
        return interpret([loss], arrays | moved, len(x[0]))[0].sum()

    slopes = interpret(gradients(loss, weights), arrays, len(x[0]))
    slope = sum((g * step).sum() for g, step in zip(slopes, way.values(), strict=True))
    assert slope == pytest.approx((loss_at(1e-6) - loss_at(-1e-6)) / 2e-6, rel=1e-5, abs=1e-5)
