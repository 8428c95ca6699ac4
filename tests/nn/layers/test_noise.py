"""In training, the dropouts and the noises transform each element as Keras's do."""

import numpy as np
import pytest

import adamas as ad
from tests.support.against_keras import interpreted_gradients
from tests.support.model_files import interpreted_model

pytestmark = pytest.mark.usefixtures("nothing_compiled_ahead")

SHAPE = (40, 12, 10, 16)


def our_slopes_and_offsets(layer, shape=SHAPE):
    """Each of these layers computes `slope * x + offset`, with random factors."""
    model, x = ad.Sequential([ad.Input(shape[1:]), layer], device="cpu"), np.zeros(shape)
    offsets = interpreted_gradients(model, [x], x, training=True)[0]
    np.testing.assert_array_equal(interpreted_model(model, x + 1)[0], x + 1)
    return interpreted_gradients(model, [x], offsets - x.size / 2, training=True)[1], offsets


def constant_axes(*arrays):
    return [axis for axis in range(arrays[0].ndim) if all(np.ptp(x, axis).max() < 1e-6 for x in arrays)]


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("Dropout", (0.3,), SHAPE),
        ("Dropout", (0.3, (None, 1, None, None)), SHAPE),
        ("Dropout", (0.3, (1, 12, 10, 16)), SHAPE),
        ("AlphaDropout", (0.3,), SHAPE),
        ("AlphaDropout", (0.3, (None, None, None, 1)), SHAPE),
        ("SpatialDropout1D", (0.3,), (40, 3, 64)),
        ("SpatialDropout2D", (0.3,), (40, 3, 2, 64)),
        ("SpatialDropout3D", (0.3,), (40, 3, 2, 2, 64)),
        ("GaussianDropout", (0.3,), SHAPE),
        ("GaussianNoise", (0.7,), SHAPE),
    ],
)
def test_the_slopes_and_offsets_are_distributed_as_kerass(keras, torch, name, arguments, shape):
    x = torch.zeros(shape, requires_grad=True)
    y = getattr(keras.layers, name)(*arguments, seed=0)(x, training=True)
    theirs = torch.autograd.grad(y.sum(), x)[0].numpy(), y.detach().numpy()
    ours = our_slopes_and_offsets(getattr(ad, name)(*arguments), shape)
    assert constant_axes(*ours) == constant_axes(*theirs)
    for found, wanted in zip(ours, theirs, strict=True):
        assert [found.mean(), found.std()] == pytest.approx([wanted.mean(), wanted.std()], abs=0.05)
        if not name.startswith("Gaussian"):
            assert np.unique(found.round(6)) == pytest.approx(np.unique(wanted), abs=1e-5)


def test_under_time_distributed_each_step_has_its_own_mask():
    assert constant_axes(*our_slopes_and_offsets(ad.TimeDistributed(ad.SpatialDropout1D(0.5)))) == [2]


def test_a_mask_that_the_rows_share_compiles_for_any_length():
    model = ad.Sequential([ad.Input((None, 8)), ad.Dropout(0.5, (1, None, None))], seed=0, device="cpu")
    y = model(np.ones((3, 5, 8)), training=True)
    assert constant_axes(y) == [0]
    assert set(y.flat) == {0, 2}


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ad.Dropout(0.1, 3), "noise_shape must be like"),
        (lambda: ad.Dropout(0.1, (None, 0)), "at least 1"),
        (lambda: ad.Dropout(0.1, (None, 3))(ad.Input((4,))), "does not broadcast"),
        (lambda: ad.AlphaDropout(0.1, (None, 1, 4))(ad.Input((4,))), "does not broadcast"),
        (lambda: ad.SpatialDropout2D(0.1)(ad.Input((4, 4))), "must have 4 axes"),
        (lambda: ad.GaussianNoise(-1), "stddev"),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises(ad.AdamasError, match=words):
        make()
