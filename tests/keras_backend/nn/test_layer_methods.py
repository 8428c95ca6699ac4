"""Each method that the back end replaces gives what Keras's own does."""

import numpy as np
import pytest

from adamas import keras
from keras_adamas import GradientTape

layers, ops = keras.layers, keras.ops
PADDING = np.arange(5) < np.array([[3], [5]])


@pytest.mark.parametrize(
    ("make", "shape", "options"),
    [
        (lambda: layers.MultiHeadAttention(2, 3, 4, dropout=0.5), (2, 5, 4), {"use_causal_mask": True}),
        (lambda: layers.MultiHeadAttention(2, 3), (2, 3, 2, 4), {}),
        (
            lambda: layers.GroupQueryAttention(3, 4, 2, dropout=0.5),
            (2, 5, 4),
            {"query_mask": PADDING, "value_mask": PADDING[::-1], "use_causal_mask": True},
        ),
    ],
)
def test_fused_attention_matches_the_one_that_keras_spells_out(make, shape, options):
    layer, x = make(), keras.Variable(keras.random.normal(shape, seed=0))
    layer.build(shape, shape)
    results = []
    for wants_scores in (False, True):
        with GradientTape() as tape:
            y = keras.tree.flatten(layer(x, x, return_attention_scores=wants_scores, **options))[0]
            total = ops.sum(ops.sin(y))
        results.append([y, *tape.gradient(total, [x, *layer.trainable_variables])])
    for fused, spelled_out in zip(*results, strict=True):
        np.testing.assert_allclose(fused, spelled_out, atol=1e-5)


def test_attentions_dropout_is_new_at_each_call_and_has_no_bias():
    keras.utils.set_random_seed(0)
    layer, x = (
        layers.MultiHeadAttention(2, 3, dropout=0.4),
        np.tile(keras.random.normal((4, 3)), (2000, 1, 1)),
    )
    first, second = (np.array(layer(x, x, training=True)) for _ in range(2))
    assert abs(first - second).mean() > 0.01
    assert (abs(first.mean(0) - np.array(layer(x[:1], x[:1]))[0]) < 4 * first.std(0) / len(x) ** 0.5).all()


def test_equalization_counts_the_bins_that_keras_does():
    layer, x = layers.Equalization(bins=8), keras.random.uniform((2, 5, 4), -10, 270, seed=0)
    count = layers.Equalization._custom_histogram_fixed_width
    assert count(layer, x, (0, 255), 8).tolist() == count.__wrapped__(layer, x, (0, 255), 8).tolist()
