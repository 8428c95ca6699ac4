"""`TimeDistributed` gives what its layer gives for each step, with the same weights."""

import numpy as np
import pytest

import adamas as ad
from tests.support.model_files import interpreted_model

pytestmark = pytest.mark.usefixtures("nothing_compiled_ahead")


def model_of_steps():
    return ad.Sequential([ad.Input((2, 4)), ad.Conv1D(3, 2), ad.Flatten()], seed=1, device="cpu")


@pytest.mark.parametrize(
    "make",
    [
        lambda: ad.Dense(3),
        lambda: ad.Dense(3, lambda x: ad.ops.softmax(x, axis=1)),
        lambda: ad.TimeDistributed(ad.Softmax(1)),
        lambda: ad.TimeDistributed(ad.Lambda(lambda x: x.sum(1, keepdims=True))),
        lambda: ad.Normalization(1, [1, 2], [3, 4]),
        lambda: ad.RMSNormalization(1),
        lambda: ad.BatchNormalization(1),
        model_of_steps,
    ],
)
def test_each_step_gets_what_the_layer_alone_gives(make):
    layer, x, rows = make(), ad.Input((3, 2, 4)), np.random.default_rng(0).normal(size=(2, 3, 2, 4))
    model = ad.Model(x, [ad.TimeDistributed(layer)(x), layer(x[:, 1])], seed=0, device="cpu")
    steps, one = interpreted_model(model, rows)
    np.testing.assert_allclose(steps[:, 1], one, atol=1e-12)


def masked():
    return ad.Masking()(ad.Input((3, 2)))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ad.TimeDistributed(ad.Dense), "must be a layer or a model"),
        (lambda: ad.TimeDistributed(ad.Dense(1))(ad.Input((3,))), "at least three axes"),
        (lambda: ad.TimeDistributed(model_of_steps())(ad.Input((None, 2, 4))), "length must be known"),
        (lambda: ad.TimeDistributed(model_of_steps())(ad.Input((10**6, 2, 4))), "at most 256"),
        (
            lambda: ad.TimeDistributed(ad.Sequential([ad.Input((2,)), ad.BatchNormalization()]))(masked()),
            "Padding would count",
        ),
        (
            lambda: ad.TimeDistributed(ad.RepeatVector(2, activity_regularizer="l2"))(masked()),
            "Padding would",
        ),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises(ad.AdamasError, match=words):
        make()
