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


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_time_stamps_that_differ_by_one_are_told_apart(dtype, tmp_path):
    steps = np.arange(40)
    x = np.stack([1.7e9 + steps, np.full(40, 1.7e9 + 1), steps % 3 * 1.25], axis=1).astype(dtype)
    wanted = (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1)
    adapted(x, (3,)).save(tmp_path / "m.safetensors")
    model = ad.load(tmp_path / "m.safetensors", device="cpu")
    np.testing.assert_allclose(model.predict(x), wanted, atol=1e-6)
    np.testing.assert_allclose(model.predict(x[7]), wanted[7], atol=1e-6)
    np.testing.assert_allclose(model(x), wanted, atol=1e-6)
    given = ad.Normalization(mean=x.mean(0), variance=x.var(0))
    model = ad.Sequential([ad.Input((3,)), given, ad.Dense(3, kernel_initializer=np.eye(3))], device="cpu")
    assert model.fit(x, wanted, 40, loss="mse", verbose=False)["loss"][0] < 1e-12


def test_a_gpu_centres_integers_and_refuses_to_round_float64(opencl):
    (layer := ad.Normalization()).adapt(x := 1_700_000_000 + np.array([[0], [1]]))
    model = ad.Sequential([ad.Input((1,)), layer], device=opencl)
    assert model.predict(x).tolist() == [[-1], [1]]
    with pytest.raises(ad.AdamasError, match="a GPU reads float64 as float32"):
        model.predict(x.astype(np.float64))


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
        (lambda: ad.Normalization(mean=1.7e9, variance=1)(ad.Input((1,)) + 1), "Make this the first layer"),
        (used_and_then_adapted, "before building"),
        (lambda: ad.Rescaling([1, np.inf]), "finite"),
        (lambda: ad.Rescaling("2"), "finite number"),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises(ad.AdamasError, match=words):
        make()
