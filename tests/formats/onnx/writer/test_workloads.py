"""The networks of examples/, with fewer words."""

import numpy as np
import pytest

import adamas as ad
from adamas.formats import foreign
from tests.support.model_files import interpreted

pytestmark = pytest.mark.slow


def stack(row, *layers):
    return ad.Sequential([ad.Input(row), *layers], seed=0, device="cpu")


def relus(*units):
    return [ad.Dense(n, "relu") for n in units]


def head(units, rate):
    return ad.Flatten(), ad.Dense(units, "relu"), ad.Dropout(rate), ad.Dense(10, "softmax")


def mnist_cnn(random):
    filters = [ad.Conv2D(n, 3, activation="relu") for n in (32, 64)]
    layers = ad.Rescaling(1 / 255), *filters, ad.MaxPooling2D(2), ad.Dropout(0.25), *head(128, 0.5)
    return stack((28, 28, 1), *layers), random.integers(256, size=(5, 28, 28, 1))


def cifar_cnn(random):
    layers = [ad.Rescaling(1 / 255), ad.RandomFlip("horizontal"), ad.RandomTranslation(0.1, 0.1, "nearest")]
    for filters in (32, 64):
        layers += [ad.Conv2D(filters, 3, padding=padding, activation="relu") for padding in ("same", "valid")]
        layers += [ad.MaxPooling2D(2), ad.Dropout(0.25)]
    return stack((32, 32, 3), *layers, *head(512, 0.5)), random.integers(256, size=(5, 32, 32, 3))


def mnist_mlp(random):
    layers = ad.Rescaling(1 / 255), ad.Flatten(), *relus(512), ad.Dropout(0.2), *head(512, 0.2)
    return stack((28, 28, 1), *layers), random.integers(256, size=(5, 28, 28, 1))


def higgs_mlp(random):
    return stack((30,), *relus(64, 64, 64), ad.Dense(2, "softmax")), random.normal(size=(50, 30))


def tiny_mlp(random):
    return stack((6,), *relus(*[30] * 5), ad.Dense(4)), random.normal(size=(1, 6))


def imdb_lstm(random):
    layers = ad.Embedding(500, 128), ad.Bidirectional(ad.LSTM(64)), ad.Dropout(0.5), ad.Dense(1, "sigmoid")
    return stack((100,), *layers), random.integers(500, size=(5, 100))


def imdb_fasttext(random):
    layers = ad.Embedding(500, 50, sparse_updates=True), ad.GlobalAveragePooling1D(), ad.Dense(1, "sigmoid")
    return stack((400,), *layers), random.integers(500, size=(5, 400))


def char_lstm(random):
    return stack((40, 57), ad.LSTM(128), ad.Dense(57, "softmax")), np.eye(57)[
        random.integers(57, size=(5, 40))
    ]


def char_two_heads(random):
    passage = ad.Input((40,))
    h = state = ad.LSTM(128)(ad.Embedding(57, 300)(passage))
    for units in (512, 256):
        h = ad.ReLU()(ad.BatchNormalization()(ad.Dense(units, use_bias=False)(h)))
    heads = [ad.Dense(57, "softmax")(each) for each in (h, state)]
    return ad.Model(passage, heads, seed=0, device="cpu"), random.integers(57, size=(5, 40))


WORKLOADS = [
    *(mnist_cnn, cifar_cnn, mnist_mlp, higgs_mlp, tiny_mlp),
    *(imdb_lstm, imdb_fasttext, char_lstm, char_two_heads),
]


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_workload_agrees_with_predict_and_loads_back(exported, stirred, workload):
    model, x = workload(np.random.default_rng(0))
    file = exported(stirred(model))
    file.agrees(x, compiled=True)
    wanted = model.predict(x)
    loaded = interpreted(foreign.read(file.path), x)
    np.testing.assert_allclose(loaded, wanted if isinstance(wanted, list) else [wanted], rtol=0, atol=1e-5)
