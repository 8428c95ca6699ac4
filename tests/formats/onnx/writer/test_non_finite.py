"""An exported file never turns a NaN or an infinity into a plausible number."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from tests.support.model_files import network_of


def network(name):
    x = ad.Input((None, 2) if name == "any length" else (4, 4, 2))
    if name == "any length":
        return ad.Model(x, ad.GRU(2)(x), seed=0, device="cpu")
    if name == "pool":
        y = ad.Dense(2, "softmax")(ad.Flatten()(ad.MaxPooling2D(2)(ad.Conv2D(2, 1, activation="relu")(x))))
        return ad.Model(x, y, seed=0, device="cpu")
    return ad.Model(x, [ops.where(x > 0, 1, 0), ops.tanh(x[:, 0, 0, 0])], device="cpu")


@pytest.mark.parametrize("name", ["pool", "comparison and slice", "any length"])
def test_a_row_that_is_not_finite_gives_nan_and_leaves_the_others_alone(exported, name):
    file = exported(model := network(name))
    x = np.random.default_rng(0).normal(size=(5, 3, 2) if name == "any length" else (5, 4, 4, 2))
    x.reshape(5, -1)[1:4, -1] = np.nan, np.inf, -np.inf
    wanted = model.predict(x)
    for found, own in zip(file(x), wanted if isinstance(wanted, list) else [wanted], strict=True):
        assert np.isnan(found[1:4]).all()
        np.testing.assert_allclose(found, own, atol=1e-5)


def test_the_guard_is_not_imported_so_a_final_softmax_still_picks_the_loss(exported):
    model = ad.load(exported(network("pool")).path, "cpu")
    assert network_of(model).outputs[0].value.op == "softmax"


@pytest.mark.parametrize("pool", [ad.MaxPooling1D(2), ad.GlobalMaxPooling1D()], ids=["window", "global"])
def test_a_maximum_keeps_a_nan_that_the_network_made(exported, pool):
    file = exported(model := ad.Sequential([ad.Input((4, 1)), ad.Lambda(ops.log), pool], device="cpu"))
    x = (2 - 3 * np.eye(5, 4))[..., None]
    wanted = model.predict(x)
    assert np.isnan(wanted).sum() == 4
    np.testing.assert_allclose(file(x)[0], wanted, atol=1e-6)
    np.testing.assert_allclose(ad.load(file.path, "cpu").predict(x), wanted, atol=1e-6)
