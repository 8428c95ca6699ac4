import numpy as np

import adamas as ad
from tests.support.attention_cases import padded_sequences, transformer


def test_masked_attention_takes_any_length(exported, stirred):
    file = exported(stirred(transformer(None)))
    for length in (1, 4, 9):
        file.agrees(padded_sequences(length))


def test_minus_infinity_hides_keys_and_their_nan(exported):
    x, bias = ad.Input((3, 1, 2)), ad.Input((1, 3, 3))
    values = ad.ops.sqrt(x)  # The last step of the second row is NaN.
    hidden = ad.ops.where(bias < 0, -np.inf, bias)
    file = exported(ad.Model([x, bias], ad.ops.dot_product_attention(x, x, values, hidden), device="cpu"))
    steps = np.reshape([1, 2, 3, 4, 5, 6, 6, 5, 4, 3, -2, 1], (2, 3, 1, 2))
    biases = np.reshape([-1, -1, -1, 1, 2, -1, 0, -1, -1] * 2, (2, 1, 3, 3))
    file.agrees(steps, biases)
    assert not file(steps, biases)[0][:, 0].any()
    biases[1, 0, 2, 2] = 0
    assert np.isnan(file(steps, biases)[0][1, 2]).all()


def test_dropout_that_always_applies_keeps_the_mean(exported):
    x = ad.Input((400, 1, 1))
    (y,) = exported(ad.Model(x, ad.ops.dot_product_attention(x, x, x, dropout=0.2)))(np.ones((1, 400, 1, 1)))
    np.testing.assert_allclose([y.mean(), y.std()], [1, 0.025], atol=0.006)
