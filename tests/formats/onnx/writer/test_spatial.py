"""Transposed convolutions, volumes and resizing, in ONNX Runtime and imported again."""

import numpy as np
import pytest

import adamas as ad
from tests.support.model_files import interpreted_model
from tests.support.spatial_networks import image_unet, one_layer, volume_unet


def numbers(*shape):
    return np.random.default_rng(0).standard_normal((2, *shape), np.float32)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(("make", "shape"), [(image_unet, (8, 12, 2)), (volume_unet, (4, 2, 6, 2))])
def test_u_nets_use_onnx_s_own_operators(exported, make, shape, is_open):
    file = exported(make() if is_open else make(shape))
    file.agrees(x := numbers(*shape))
    assert {"Conv", "ConvTranspose", "MaxPool", "Resize"} <= set(file.ops)
    assert file.ops.count("Transpose") == 2
    imported = ad.load(file.path, device="cpu")
    np.testing.assert_allclose(interpreted_model(imported, x), file(x), atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "may_be_open"),
    [
        (ad.Resizing(5, 20), True),
        (ad.Resizing(11, 3, "nearest"), True),
        (ad.Resizing(5, 20, "bicubic"), True),
        (ad.Conv2DTranspose(2, (3, 1), (2, 3), output_padding=(1, 2), dilation_rate=2), True),
        (ad.Resizing(5, 20, "lanczos3"), False),
        (ad.Resizing(5, 4, antialias=True), False),
        (ad.Resizing(4, 9, pad_to_aspect_ratio=True, fill_value=2), False),
        (ad.CenterCrop(4, 12), False),
    ],
)
def test_a_layer_agrees_or_asks_for_a_size(exported, layer, may_be_open):
    x = numbers(14, 9, 3)
    exported(one_layer(layer, x.shape[1:])).agrees(x)
    if may_be_open:
        exported(one_layer(layer, (None, None, 3))).agrees(x)
    else:
        with pytest.raises(ad.AdamasError, match="on images of any size"):
            exported(one_layer(layer, (None, None, 3)))


def test_masked_sequences_are_enlarged(exported):
    layers = [
        ad.Masking(),
        ad.Conv1DTranspose(2, 3, 2, "same"),
        ad.UpSampling1D(),
        ad.GlobalAveragePooling1D(),
    ]
    exported(ad.Sequential([ad.Input((None, 3)), *layers])).agrees(
        numbers(6, 3) * (np.arange(6) < 4)[:, None]
    )
