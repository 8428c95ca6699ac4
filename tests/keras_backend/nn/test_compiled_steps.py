"""Compiled steps draw the numbers that eager ones do, anew at each step of one native call."""

import numpy as np
import pytest

from adamas import keras
from adamas.devices.cpu import device

layers = keras.layers
pytestmark = pytest.mark.filterwarnings("error:.*cannot be traced", "error:.*unrolled")


class AlwaysTraining(keras.Model):
    def __init__(self, *steps):
        super().__init__()
        self.steps = steps

    def call(self, x):
        for step in self.steps:
            x = step(x, training=True)
        return x


@pytest.mark.slow
def test_random_layers_draw_anew_at_each_step():
    x, results = np.tile(np.random.default_rng(0).uniform(0, 255, (2, 8, 7, 1)), (3, 1, 1, 1)), []
    for is_eager in (False, True):
        keras.utils.set_random_seed(0)
        model = AlwaysTraining(
            layers.Equalization(), layers.RandomCrop(6, 5), layers.RandomRotation(0.2), layers.Dropout(0.2)
        )
        model.compile(run_eagerly=is_eager)
        results.append(model.predict(x, batch_size=2, verbose=0))
    np.testing.assert_allclose(*results, atol=1e-2)
    assert len(np.unique(results[0], axis=0)) == len(x)


ARGUMENTS = {"RandomCrop": (4, 3), "RandomPosterization": (3,), "RandomTranslation": (0.2, 0.2)}
ARGUMENTS |= {"RandomShear": (0.2, 0.2), "RandomColorJitter": ((0, 255), 0.2, 0.2, 0.2, 0.2)}
ARGUMENTS |= {"AugMix": ((0, 255), 1, 1), "RandAugment": ((0, 255), 1), "CutMix": (), "MixUp": ()}


class PlannedError(Exception):
    pass


@pytest.mark.parametrize("name", sorted({*ARGUMENTS, *(name for name in dir(layers) if "Random" in name)}))
def test_every_random_image_layer_can_be_traced(name, monkeypatch):
    def stop(*_):
        raise PlannedError

    monkeypatch.setattr(device, "make_plan", stop)
    model = AlwaysTraining(
        getattr(layers, name)(*ARGUMENTS.get(name, (0.3,) if name != "RandomFlip" else ()))
    )
    with pytest.raises(PlannedError):
        model.predict(np.ones((2, 6, 5, 3)), verbose=0)


@pytest.mark.slow
def test_a_loop_over_a_convolutional_cell_trains_as_it_does_eagerly():
    x, weights = np.random.default_rng(0).normal(size=(4, 5, 4, 2)), []
    for is_eager in (False, True):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input(x.shape[1:]), layers.ConvLSTM1D(3, 2, padding="same")])
        model.compile(keras.optimizers.SGD(0.5), "ctc", run_eagerly=is_eager)
        model.fit(x, np.array([[1, 2], [2, 2], [1, 0], [2, 1]]), 2, shuffle=False, verbose=0)
        weights.append(model.get_weights())
    for compiled, eager in zip(*weights, strict=True):
        np.testing.assert_allclose(compiled, eager, atol=1e-5)
