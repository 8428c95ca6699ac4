"""Transposed and 3-D convolutions, 3-D pools and resizing, beyond the comparisons in `cases/spatial.py`."""

import itertools

import numpy as np
import pytest

import adamas as ad
from tests.conftest import missing
from tests.nn.layers.cases.spatial import CASES, IMAGE, LINE, VOLUME
from tests.support.guarded import assert_close
from tests.support.model_files import interpreted_model
from tests.support.spatial_networks import image_unet, one_layer, pulled_back, stirred, volume_unet


def numbers(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_all_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == tuple(theirs.shape)
        assert_close(ours, theirs.detach().numpy())


@pytest.mark.parametrize("name", CASES)
def test_a_keras_file_of_any_size_loads_and_agrees(keras, tmp_path, name):
    shape = CASES[name].shapes
    x = keras.Input(shape if "RandomCrop" in name else (*[None] * (len(shape) - 1), shape[-1]))
    theirs, given = keras.Model(x, CASES[name].network(keras.layers, x)), numbers(2, *shape)
    theirs.save(tmp_path / "m.keras")
    expected = theirs(given, training=False)
    assert_all_close(interpreted_model(ad.load(tmp_path / "m.keras", device="cpu"), given), [expected])


def test_keras_rounds_resized_whole_numbers_and_its_random_crop_is_refused(keras, tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (2, *IMAGE), np.uint8)
    theirs = keras.Sequential([keras.Input(IMAGE, dtype="uint8"), keras.layers.Resizing(8, 13, "lanczos3")])
    theirs.save(path := tmp_path / "m.keras")
    np.testing.assert_array_equal(interpreted_model(ad.load(path, device="cpu"), x)[0], theirs(x))
    enlarge = keras.layers.UpSampling2D((1, 2), interpolation="bilinear")
    keras.Sequential([keras.Input((1, 2, 1), dtype="uint8"), enlarge]).save(path)
    (y,) = interpreted_model(ad.load(path, device="cpu"), np.array([[[[0], [5]]]], np.uint8))
    assert y.ravel().tolist() == [0, 1, 4, 5]
    keras.Sequential([keras.Input(IMAGE), keras.layers.RandomCrop(2, 2)]).save(path)
    with pytest.raises(ad.AdamasError, match="differs between versions"):
        ad.load(path)


@pytest.mark.parametrize("seed", range(10))
def test_a_volume_s_windows_of_any_geometry_are_pytorchs(torch, seed):
    random, functional = np.random.default_rng(seed), torch.nn.functional
    size, strides, dilation = random.integers(1, [[5], [4], [3]], (3, 3)).tolist()
    spans = (np.array(size) - 1) * dilation + 1
    x = numbers(2, *(spans + random.integers(0, 4, 3)).tolist(), 2)
    extra = random.integers(strides).tolist()
    totals = [max(span - 1 - (n - 1) % s, 0) for n, span, s in zip(x.shape[1:4], spans, strides, strict=True)]
    same = [end for total in totals[::-1] for end in (total // 2, total - total // 2)]
    twins = {
        ad.Conv3D(3, size, strides, "same", dilation_rate=dilation): lambda x, w, b: functional.conv3d(
            functional.pad(x, same), w, b, strides, 0, dilation
        ),
        ad.Conv3DTranspose(3, size, strides, "valid", extra, dilation_rate=dilation): lambda x, w, b: (
            functional.conv_transpose3d(x, w, b, strides, 0, extra, 1, dilation)
        ),
    }
    for layer, twin in twins.items():
        model = one_layer(layer, x.shape[1:])
        sources = [
            torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (x, *model.get_weights())
        ]
        y = twin(sources[0].movedim(-1, 1), sources[1].permute(4, 3, 0, 1, 2), sources[2]).movedim(1, -1)
        upstream = numbers(*y.shape)
        assert_all_close(
            pulled_back(model, x, upstream), [y, *torch.autograd.grad(y, sources, torch.tensor(upstream))]
        )


def test_the_first_of_equal_maxima_in_a_volume_gets_the_gradient(torch):
    x = torch.tensor(numbers(3, *VOLUME).round(), requires_grad=True)
    y = torch.nn.functional.max_pool3d(x.movedim(-1, 1), 3, 2).movedim(1, -1)
    found = pulled_back(one_layer(ad.MaxPooling3D(3, 2), VOLUME), x.detach().numpy(), np.ones(y.shape))
    assert_all_close(found, [y, *torch.autograd.grad(y.sum(), x)])


def test_an_average_over_a_volume_leaves_out_the_padding(torch):
    x = torch.tensor(numbers(3, 5, 7, 3, 2), requires_grad=True)
    y = torch.nn.functional.avg_pool3d(x.movedim(-1, 1), 3, 2, 1, count_include_pad=False).movedim(1, -1)
    model, upstream = one_layer(ad.AveragePooling3D(3, 2, "same"), x.shape[1:]), numbers(*y.shape)
    assert_all_close(
        pulled_back(model, x.detach().numpy(), upstream),
        [y, *torch.autograd.grad(y, x, torch.tensor(upstream))],
    )


@pytest.mark.parametrize(
    "layer",
    [
        ad.Conv1DTranspose(2, 5, 2, "same"),
        ad.Conv1DTranspose(2, 2, 3),
        ad.SeparableConv1D(2, 3, 2),
        ad.DepthwiseConv1D(3, padding="causal"),
        ad.UpSampling1D(3),
        ad.Cropping1D((1, 2)),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_the_padding_of_a_masked_sequence_changes_nothing(layer):
    x = ad.Input((None, 3))
    y = layer(ad.Dense(3)(ad.Masking()(x)))
    model, steps = stirred(x, [ad.GlobalAveragePooling1D()(y), ad.GRU(2)(y)]), numbers(1, 7, 3)
    for ends in ((0, 4), (3, 0), (2, 1)):
        padded = interpreted_model(model, np.pad(steps, [(0, 0), ends, (0, 0)]))
        np.testing.assert_allclose(np.hstack(padded), np.hstack(interpreted_model(model, steps)), atol=1e-12)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ad.Conv1DTranspose(2, 5, 2)(ad.Masking()(ad.Input(LINE))), 'padding="same"'),
        (lambda: ad.UpSampling2D()(ad.Masking()(ad.Input(LINE))[..., None]), "padding of a masked"),
        (lambda: ad.Conv2DTranspose(2, 3, 2, output_padding=2), "less than the strides"),
        (lambda: ad.Conv1DTranspose(2, 3, padding="causal"), "no padding 'causal'"),
        (lambda: ad.Conv3D(2, (3, 3)), "or three of them"),
        (lambda: ad.Conv3D(2, 3)(ad.Input(IMAGE)), "Give grey volumes a channel axis"),
        (lambda: ad.MaxPooling3D(6)(ad.Input(VOLUME)), "spans 6x6x6"),
        (lambda: ad.Cropping2D(3)(ad.Input(IMAGE)), "leaves nothing of axis 1"),
        (lambda: ad.Cropping3D((1, 2)), "cropping must be"),
        (lambda: ad.UpSampling2D(interpolation="area"), "lanczos5"),
        (lambda: ad.Resizing(2, 2, "bilinear", True, True), "Choose either"),
        (lambda: ad.Resizing(2, 10**7)(ad.Input(IMAGE)), "past the limit"),
        (
            lambda: interpreted_model(image_unet(), numbers(1, 10, 8, 2)),
            r"cannot take inputs of shape \(rows, 10, 8, 2\).* such as \(rows, 12, 8, 2\)",
        ),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(ad.AdamasError, match=message):
        make()


@pytest.mark.parametrize(
    ("make", "sizes"), [(image_unet, [(4, 8), (12, 4)]), (volume_unet, [(2, 4, 6), (4, 2, 2)])]
)
def test_a_network_of_open_size_is_saved_and_equals_one_of_each_size(make, sizes, tmp_path):
    make().save(tmp_path / "m.safetensors")
    for size in sizes:
        x = numbers(2, *size, 2)
        found = interpreted_model(ad.load(tmp_path / "m.safetensors", device="cpu"), x)
        np.testing.assert_array_equal(found, interpreted_model(make(x.shape[1:]), x))


@pytest.mark.slow
def test_a_gradient_of_a_gradient_under_jit_is_pytorchs(torch):
    x, functional = ad.Input((2, 3, 2, 1)), torch.nn.functional
    y = ad.Conv3DTranspose(2, 3, 2, use_bias=False)(x)
    model = stirred(x, ad.UpSampling2D(interpolation="bilinear")(ad.MaxPooling3D()(y)[:, 0]))

    def steepness(x):
        return (ad.grad(lambda x: (model(x) ** 3).sum())(x) ** 2).sum()

    given = torch.tensor(numbers(2, 2, 3, 2, 1), requires_grad=True)
    kernel = torch.tensor(model.get_weights()[0]).permute(4, 3, 0, 1, 2)
    pooled = functional.max_pool3d(functional.conv_transpose3d(given.movedim(-1, 1), kernel, stride=2), 2)
    total = (functional.interpolate(pooled[:, :, 0], scale_factor=2, mode="bilinear") ** 3).sum()
    expected = torch.autograd.grad(
        (torch.autograd.grad(total, given, create_graph=True)[0] ** 2).sum(), given
    )
    assert_all_close([np.asarray(ad.jit(ad.grad(steepness))(given.detach().numpy()))], expected)


@pytest.mark.parametrize(
    ("method", "antialias"), list(itertools.product(["bilinear", "bicubic"], [False, True]))
)
def test_resizing_is_keras_s_on_jax(method, antialias):
    """Keras on PyTorch has another cubic filter than on JAX and TensorFlow, unless it antialiases."""
    try:
        import jax
    except ImportError:
        missing("JAX is not installed")
    x = numbers(1, 11, 6, 2)
    (found,) = interpreted_model(one_layer(ad.Resizing(4, 13, method, antialias=antialias), x.shape[1:]), x)
    assert_close(found, np.asarray(jax.image.resize(x, (1, 4, 13, 2), method, antialias)))


def test_a_pixel_that_is_not_finite_reaches_only_the_pixels_that_blend_it():
    x = np.zeros((1, 1, 4, 1))
    x[0, 0, 1] = np.inf
    (y,) = interpreted_model(one_layer(ad.UpSampling2D((1, 3), interpolation="bilinear"), x.shape[1:]), x)
    assert y.ravel().tolist() == [0] * 2 + [np.inf] * 5 + [0] * 5


def test_default_names_are_those_of_keras():
    layers = [ad.Conv2DTranspose(1, 1), ad.RMSNormalization(), ad.PReLU(), ad.UpSampling2D()]
    names = ad.Sequential([ad.Input((2, 2, 1)), *layers]).layer_names
    assert list(names) == ["conv2d_transpose", "rms_normalization", "p_re_lu", "up_sampling2d"]
