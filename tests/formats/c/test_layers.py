"""Normalizations, activations, merges and reshapes export to C."""

import numpy as np
import pytest

import adamas as ad
from tests.support.c_programs import STRICT, Program, difference, stirred
from tests.support.model_files import interpreted_model


@pytest.mark.slow
def test_a_network_of_them_agrees_with_the_interpreter():
    x = ad.Input((3, 4))
    h = ad.Normalization(mean=[1, 2, 3, 4.1], variance=[1, 0, 2, 3])(x)
    h = ad.GroupNormalization(2)(ad.PReLU(0.3, shared_axes=1)(ad.Dense(4, "mish")(h)))
    h = ad.Maximum()([ad.RMSNormalization()(h), ad.RepeatVector(3)(ad.ELU(0.5)(h[:, 0]))])
    h = ad.Dot(1, normalize=True)([ad.Permute((2, 1))(h), ad.Permute((2, 1))(ad.AlphaDropout(0.1)(x))])
    model = stirred(ad.Model(x, ad.TimeDistributed(ad.Softmax())(h), seed=0, device="cpu"))
    model.export("m.c")
    rows = np.random.default_rng(0).normal(size=(4, 3, 4))
    assert difference(Program(STRICT)(rows), interpreted_model(model, rows)[0]) < 1e-5
