"""What `Normalization` learns from data."""

import numpy as np
import pytest

import adamas as ad
from tests.support.model_files import interpreted_model

pytestmark = pytest.mark.usefixtures("nothing_compiled_ahead")


def adapted(data, shape, **options):
    layer = ad.Normalization(**options)
    layer.adapt(data)
    return ad.Sequential([ad.Input(shape), layer], device="cpu")


@pytest.mark.parametrize("axis", [-1, 1, (1, 2), None])
def test_the_weights_are_kerass(keras, axis):
    x = np.random.default_rng(0).normal(3, 2, (50, 4, 3))
    theirs = keras.layers.Normalization(axis)
    theirs.adapt(x)
    batches = ((x[start : start + 7], None) for start in range(0, 50, 7))
    for data in (x, x.tolist(), batches):
        ours = adapted(data, (4, 3), axis=axis).get_weights()
        for found, wanted in zip(ours, theirs.get_weights(), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-6)


def test_a_constant_feature_is_only_shifted_and_a_tiny_one_is_scaled():
    x = np.stack([np.full(1000, 0.1), 1e-12 * (np.arange(1000) % 2)], axis=1)
    np.testing.assert_allclose(
        adapted(x, (2,)).predict([[0.1, 0], [2.1, 1e-12]]), [[0, -1], [2, 1]], atol=1e-6
    )


def test_a_mean_that_float32_rounds_is_subtracted_whole():
    x = np.float32([[16_000_000], [16_000_001]])
    model = adapted(x, (1,))
    assert model.predict(x).tolist() == [[-1], [1]]
    model.set_weights([[3], [4], 0])
    assert model.predict([[5]]).tolist() == [[1]]


def test_inverting_undoes_it():
    x = np.random.default_rng(0).normal(3, 2, (9, 2))
    there, back = (adapted(x, (2,), invert=invert) for invert in (False, True))
    np.testing.assert_allclose(interpreted_model(back, *interpreted_model(there, x))[0], x, atol=1e-6)


def used_and_then_adapted():
    (layer := ad.Normalization())(ad.Input((1,)))
    layer.adapt([[1], [2]])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ad.Normalization(mean=1), "both mean and variance"),
        (lambda: ad.Normalization(mean=1, variance=-1), "negative"),
        (lambda: ad.Normalization(mean=[1, 2], variance=[1, 2])(ad.Input((3,))), r"have shape \(3,\)"),
        (lambda: ad.Normalization(mean=1, variance=1).adapt([[1]]), "cannot adapt"),
        (lambda: adapted([[1, np.nan]], (2,)), "finite"),
        (lambda: adapted(np.zeros((0, 2)), (2,)), "at least one row"),
        (lambda: adapted([[1, 2]], (3,)), r"adapted to features of shape \(2,\)"),
        (lambda: adapted([[1, 2]], (2,), axis=0), "cannot keep statistics"),
        (lambda: adapted([[1e30], [-1e30]], (1,)), "float32 cannot hold"),
        (used_and_then_adapted, "before building"),
        (lambda: ad.Rescaling([1, np.inf]), "finite"),
        (lambda: ad.Rescaling("2"), "finite number"),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises(ad.AdamasError, match=words):
        make()
