"""Keras's layers get the kernels that Adamas's own do. The plans are compared, and nothing is compiled."""

from collections import Counter

import numpy as np
import pytest

import adamas as ad
from adamas import keras
from adamas.compiler.plan import launches
from adamas.compiler.planner import make_plan
from adamas.devices.cpu import device
from adamas.kernels.cpu.target import CpuTarget
from tests.support.guarded import CHIPS

ROWS = 32


def chain(x, *layers):
    for layer in layers:
        x = layer(x)
    return x


def images(n, x):
    x = chain(x, n.Conv2D(16, 3, activation="relu"), n.MaxPooling2D(), n.Dropout(0.2))
    x = chain(x, n.Conv2D(16, 3, padding="same"), n.BatchNormalization(), n.ReLU())
    x = chain(x, n.SeparableConv2D(16, 3, dilation_rate=2, padding="same"), n.Conv2D(16, 2, groups=2))
    return chain(x, n.Conv2DTranspose(4, 3, 2), n.AveragePooling2D(2), n.Flatten())


def volumes(n, x):
    return chain(x, n.Conv3D(4, 3, padding="same"), n.MaxPooling3D(), n.Conv3DTranspose(2, 2, 2), n.Flatten())


def signals(n, x):
    return chain(x, n.Conv1D(8, 3, padding="causal"), n.MaxPooling1D(), n.DepthwiseConv1D(3), n.Flatten())


def attention(n, x):
    x = n.LayerNormalization()(n.Dense(16)(x))
    x = n.MultiHeadAttention(2, 8, dropout=0.1)(x, x, use_causal_mask=True)
    return n.Flatten()(n.GroupQueryAttention(4, 4, 2)(x, x))


def masked_attention(n, x):
    x = n.Masking()(x)
    x = n.MultiHeadAttention(2, 8)(x, x, use_causal_mask=True)
    return n.GlobalAveragePooling1D()(n.GroupQueryAttention(4, 4, 2, dropout=0.1)(x, x))


def recurrent(n, x):
    x = n.Bidirectional(n.LSTM(8, return_sequences=True))(x)
    return chain(x, n.SimpleRNN(8, return_sequences=True, recurrent_dropout=0.1), n.GRU(8, dropout=0.1))


def masked_recurrent(n, x):
    return recurrent(n, n.Masking()(x))


SHAPES = {images: (18, 18, 3), volumes: (4, 6, 6, 2)}


class PlannedError(Exception):
    pass


def plan_of(train, monkeypatch):
    def stop(computation, _):
        raise PlannedError(make_plan(computation, CpuTarget(CHIPS["avx2"], threads=2)))

    monkeypatch.setattr(device, "make_plan", stop)
    with pytest.raises(PlannedError) as caught:
        train()
    return list(launches(caught.value.args[0].step))


def main_kernels(plan):
    """Count the products, convolutions, pools and passes of attention, by their names and operations."""
    named = ((launch.name.split()[0].split("+")[0], launch.flops) for launch in plan)
    return Counter((name, flops) for name, flops in named if flops or "pool" in name or "grouped" in name)


def traffic(plan):
    """Return the elements that the kernels read and write for each row."""
    return sum(slot.size for launch in plan for slot in launch.kernel.slots if slot.has_rows)


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize(
    "body", [images, volumes, signals, attention, masked_attention, recurrent, masked_recurrent]
)
def test_a_training_step_has_the_kernels_of_adamas_own_layers(body, monkeypatch):
    shape = SHAPES.get(body, (12, 6))
    x, y = np.ones((ROWS, *shape), "float32"), np.arange(ROWS) % 3

    def model_of(library, layers):
        inputs = library.Input(shape)
        return library.Model(inputs, layers.Dense(3, activation="softmax")(body(layers, inputs)))

    own, model = model_of(ad, ad), model_of(keras, keras.layers)
    model.compile("sgd", "sparse_categorical_crossentropy")
    expected = plan_of(lambda: own.fit(x, y, ROWS, 1, False, optimizer=ad.SGD()), monkeypatch)
    found = plan_of(lambda: model.train_on_batch(x, y), monkeypatch)
    assert main_kernels(found) == main_kernels(expected)
    # Keras pads a causal convolution's input, and gives a padded query the mean of the values.
    assert traffic(found) <= (1.15 if body in (signals, masked_attention) else 1.03) * traffic(expected)
