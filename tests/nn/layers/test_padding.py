"""Padding changes no layer's outputs or gradients, at either end and at any length."""

import numpy as np
import pytest

import adamas as ad
from tests.support.against_keras import interpreted_gradients
from tests.support.guarded import assert_close
from tests.support.model_files import interpreted_model

pytestmark = pytest.mark.usefixtures("nothing_compiled_ahead")

LAYERS = {
    "group normalization": lambda h: ad.GroupNormalization(2)(h),
    "rms normalization": lambda h: ad.RMSNormalization()(h),
    "unit normalization": lambda h: ad.UnitNormalization()(h),
    "unit normalization over time": lambda h: ad.UnitNormalization(1)(h),
    "normalization": lambda h: ad.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1])(h),
    "prelu": lambda h: ad.PReLU(0.3, shared_axes=1)(h),
    "softmax over time": lambda h: h * ad.Softmax(1)(h),
    "softmax over everything": lambda h: h * ad.Softmax((1, 2))(h),
    "permuted and back": lambda h: ad.Permute((2, 1))(ad.Softmax()(ad.Permute((2, 1))(h))),
    "dot products": lambda h: ad.Dot((2, 1))([ad.Softmax()(ad.Dot(2, normalize=True)([h, h])), h]),
    "sum pool": lambda h: h * ad.GlobalSumPooling1D(keepdims=True)(h),
    "einsum dense": lambda h: ad.EinsumDense("abc,cde->abde", (None, 2, 2), bias_axes="e")(h).sum(-1),
    "attention": lambda h: ad.Attention(True)([h, h * h], use_causal_mask=True),
    "additive attention": lambda h: ad.AdditiveAttention()([h, h[:, 1:]]),
    "merges": lambda h: ad.Average()([ad.Maximum()([h, -h]), ad.Subtract()([h, h * h])]),
    "all steps at once": lambda h: ad.TimeDistributed(ad.Flatten())(
        ad.TimeDistributed(ad.Reshape((2, 2)))(h)
    ),
}


def outputs_and_gradients(function, before, after, length):
    x = ad.Input((length, 2))
    # The padding becomes huge, so that it overflows wherever it is not kept out.
    h = ad.Dense(4, bias_initializer=1000.0)(ad.Masking()(x)) - 1000 * (ad.ops.abs(x[..., :1]) > 0)
    model = ad.Model(x, ad.GlobalAveragePooling1D()(ad.Dense(2, "tanh")(function(h))), seed=0, device="cpu")
    rows = np.pad(np.random.default_rng(0).normal(size=(3, 4, 2)), [(0, 0), (before, after), (0, 0)])
    y, slopes, *others = interpreted_gradients(model, [rows], np.ones((3, 2)), training=True)
    return y, slopes[:, before : before + 4], *others


@pytest.mark.parametrize("name", LAYERS)
def test_padding_changes_nothing(name):
    wanted = outputs_and_gradients(LAYERS[name], 0, 0, 4)
    for found, each in zip(outputs_and_gradients(LAYERS[name], 2, 3, None), wanted, strict=True):
        assert_close(found, each, 1e-9, floor=1)


def test_a_layer_that_is_called_for_each_step_passes_the_mask_on():
    def function(h):
        return ad.TimeDistributed(ad.Dense(3, ad.ops.exp))(h)

    for found, wanted in zip(
        *(outputs_and_gradients(function, n, n, 4 + 2 * n) for n in (1, 0)), strict=True
    ):
        assert_close(found, wanted, 1e-9, floor=1)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_minimum_takes_the_real_step_where_the_other_is_padding(dtype):
    inputs = [ad.Input((3, 1)), ad.Input((3, 1))]
    model = ad.Model(inputs, ad.Minimum()([ad.Masking(9)(x.astype(dtype)) for x in inputs]))
    (found,) = interpreted_model(model, [[[1], [9], [3]]], [[[2], [5], [9]]])
    assert found.ravel().tolist() == [1, 5, 3]
