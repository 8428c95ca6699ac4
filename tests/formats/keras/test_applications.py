"""The blocks of `keras.applications` that have layers of their own, and a model of video."""

import importlib

import numpy as np
import pytest

import adamas as ad
from tests.formats.keras import zoo
from tests.formats.keras.test_same_outputs import round_trip, same
from tests.support.against_keras import interpreted_gradients

pytestmark = pytest.mark.usefixtures("nothing_compiled_ahead")


def convnext(keras):
    module = importlib.import_module("keras.src.applications.convnext")
    model = module.ConvNeXt([1, 1, 2, 1], [4, 4, 8, 8], 0.2, input_shape=(32, 32, 3), weights=None, classes=3)
    return model, [120 + 50 * zoo.numbers(32, 32, 3)]


def inception_resnet(keras):
    module, x = importlib.import_module("keras.src.applications.inception_resnet_v2"), keras.Input((3, 3, 4))
    return keras.Model(x, module.inception_resnet_block(x, 0.17, "block35", 1)), [zoo.numbers(3, 3, 4)]


def video(keras):
    layers = keras.layers
    frame = keras.Sequential([layers.Conv2D(4, 2), layers.GroupNormalization(2), layers.MaxPooling2D()])
    steps = [frame, layers.PReLU(shared_axes=[1]), layers.Permute((3, 1, 2)), layers.Flatten()]
    model = keras.Sequential([keras.Input((3, 5, 5, 2)), *map(layers.TimeDistributed, steps), layers.GRU(2)])
    return model, [zoo.numbers(3, 5, 5, 2)]


@pytest.mark.parametrize("make", [convnext, inception_resnet, video])
def test_the_outputs_are_kerass(keras, make, tmp_path):
    model, inputs = make(keras)
    ours = round_trip(zoo.scrambled(model), inputs, tmp_path / "m.keras")
    np.testing.assert_equal(ours.get_weights(), model.get_weights())
    model.save(tmp_path / "m.h5")
    same(tmp_path / "m.keras", tmp_path / "m.h5")


def test_stochastic_depth_drops_whole_rows(keras, tmp_path):
    layer = importlib.import_module("keras.src.applications.convnext").StochasticDepth(0.2)
    keras.Sequential([keras.Input((2, 3)), layer]).save(tmp_path / "m.keras")
    x = np.ones((2000, 2, 3))
    y = interpreted_gradients(ad.load(tmp_path / "m.keras"), [x], x, training=True)[0]
    assert set(y.sum((1, 2))) == {0, 6 / 0.8}
    assert y.mean() == pytest.approx(1, abs=0.03)
