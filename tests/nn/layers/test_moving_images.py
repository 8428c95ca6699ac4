"""The layers that turn, zoom, crop or recolour images at random."""

import numpy as np
import pytest

import adamas as ad
from tests.support.guarded import assert_close
from tests.support.model_files import interpreted_model
from tests.support.spatial_networks import one_layer, pulled_back

IMAGES = np.random.default_rng(0).standard_normal((2, 7, 10, 3), np.float32)
RAMPS = np.stack(np.indices((9, 11)), -1)[None].repeat(200, 0).astype(np.float32)
"""Each pixel holds its own coordinates."""


def in_training(layer, x, shape=None):
    model = one_layer(layer, shape or x.shape[1:])
    return pulled_back(model, x, np.zeros((len(x), *layer(ad.Input(x.shape[1:])).shape[1:])), training=True)[
        0
    ]


@pytest.mark.parametrize("fill_mode", ["reflect", "wrap", "nearest", "constant"])
@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
@pytest.mark.parametrize(
    ("name", "factors"), [("RandomRotation", [(0.11, 0.11)]), ("RandomZoom", [(0.43, 0.43), (-0.31, -0.31)])]
)
def test_a_fixed_move_and_its_gradient_are_keras_s(keras, torch, name, factors, interpolation, fill_mode):
    options = {"fill_mode": fill_mode, "interpolation": interpolation, "fill_value": 0.7}
    x = torch.tensor(IMAGES, requires_grad=True)
    y = getattr(keras.layers, name)(*factors, **options)(x, training=True)
    ours, upstream = one_layer(getattr(ad, name)(*factors, **options), IMAGES.shape[1:]), IMAGES[::-1].copy()
    expected = [y.detach(), *torch.autograd.grad(y, x, torch.tensor(upstream))]
    for found, wanted in zip(pulled_back(ours, IMAGES, upstream, training=True), expected, strict=True):
        assert_close(found, wanted.numpy())
    np.testing.assert_array_equal(interpreted_model(ours, IMAGES), [IMAGES])


@pytest.mark.parametrize(
    "layer",
    [
        ad.RandomTranslation(0.3, 0.4, "constant"),
        ad.RandomRotation(0.5),
        ad.RandomZoom(0.4, 0.2, "wrap"),
        ad.RandomCrop(4, 5),
        ad.RandomCrop(8, 5),
    ],
)
def test_an_open_size_changes_nothing(layer):
    assert_close(in_training(layer, IMAGES, (None, None, 3)), in_training(layer, IMAGES))


def test_each_image_gets_its_own_angle_from_the_whole_range():
    down, across = (in_training(ad.RandomRotation(0.2), RAMPS)[:, 4, 6] - [4, 5]).T
    turns = np.arctan2(down, across) / (2 * np.pi)
    np.testing.assert_allclose(np.quantile(turns, [0, 0.5, 1]), [-0.2, 0, 0.2], atol=0.03)


def test_a_zoom_keeps_the_proportions_unless_the_width_has_its_own_factor():
    together, apart = (in_training(ad.RandomZoom(0.3, n), RAMPS)[:, 5, 6] - [4, 5] for n in (None, 0.3))
    np.testing.assert_allclose(together[:, 0], together[:, 1])
    np.testing.assert_allclose([together.min(), together.max()], [0.7, 1.3], atol=0.02)
    assert abs(np.corrcoef(apart.T)[0, 1]) < 0.2


def test_contrast_is_scaled_about_each_channel_s_mean():
    y = in_training(ad.RandomContrast(0.3, (-99, 99)), RAMPS)
    np.testing.assert_allclose(y.mean((1, 2)), RAMPS.mean((1, 2)))
    np.testing.assert_allclose(np.quantile(y[:, 5, 5, 0] - 4, [0, 1]), [0.7, 1.3], atol=0.02)


def test_a_crop_is_a_whole_patch_from_any_place():
    patches = in_training(ad.RandomCrop(7, 8), RAMPS)
    np.testing.assert_array_equal(patches - patches[:, :1, :1], RAMPS[:, :7, :8])
    assert set(map(tuple, patches[:, 0, 0])) == set(np.ndindex(3, 4))


@pytest.mark.parametrize("size", [(4, 4), (8, 3)])
def test_a_crop_resizes_in_inference_and_when_the_image_is_too_small(keras, size):
    expected = keras.preprocessing.image.smart_resize(IMAGES, size)
    assert_close(interpreted_model(one_layer(ad.RandomCrop(*size), IMAGES.shape[1:]), IMAGES)[0], expected)
    assert np.allclose(in_training(ad.RandomCrop(*size), IMAGES), expected, atol=1e-5) == (size[0] > 7)


@pytest.mark.slow
def test_the_compiled_layers_move_images_and_survive_a_file(tmp_path):
    layers = [ad.RandomRotation((0.25, 0.25)), ad.RandomZoom((0, 0)), ad.RandomCrop(7, 7)]
    ad.Sequential([ad.Input((7, 7, 3)), *layers]).save(tmp_path / "m.safetensors")
    x = IMAGES[:, :, :7]
    assert (
        ad.load(tmp_path / "m.safetensors", device="cpu").gradients(x, np.rot90(x, 1, (1, 2)), loss="mae")[0]
        < 1e-5
    )
