"""Each method that the back end replaces gives what Keras's own does."""

import importlib
import sys
from unittest import mock

import numpy as np
import pytest

from adamas import AdamasError, keras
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


def test_one_set_of_queries_can_attend_to_a_whole_batch():
    layer, x = layers.MultiHeadAttention(2, 3, dropout=0.5), keras.random.normal((2, 5, 4), seed=0)
    expected = layer(x[:1], x, value_mask=PADDING, return_attention_scores=True)[0]
    np.testing.assert_allclose(layer(x[:1], x, value_mask=PADDING), expected, atol=1e-5)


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


def network(*middle):
    return keras.Sequential([keras.Input((4, 2)), layers.Conv1D(3, 2), *middle, layers.Flatten()])


def centring_network():
    x = keras.Input((4, 2))
    return keras.Model(x, layers.Dense(2)(x - ops.mean(x, 0)))


@pytest.mark.parametrize(
    ("make", "calls"),
    [
        (lambda: layers.Dense(3, "softmax"), 1),
        (lambda: network(layers.BatchNormalization(trainable=False)), 1),
        (lambda: network(layers.BatchNormalization()), 3),
        (lambda: layers.Dense(3, lambda x: x - ops.mean(x)), 3),
        (centring_network, 3),
    ],
)
def test_time_distributed_takes_all_steps_at_once_unless_its_layer_mixes_rows(make, calls):
    layer, x = layers.TimeDistributed(make()), keras.random.normal((2, 3, 4, 2), seed=0)
    layer.build(x.shape)
    with mock.patch.object(layers.TimeDistributed, "call", layers.TimeDistributed.call.__wrapped__):
        expected = layer(x, training=True)
    with mock.patch.object(layer.layer, "call", wraps=layer.layer.call) as call:
        np.testing.assert_allclose(layer(x, training=True), expected, atol=1e-6)
    assert call.call_count == calls


def test_keras_cannot_drop_the_replacements_in_silence(monkeypatch):
    monkeypatch.delitem(sys.modules, "keras_adamas.src.layer")
    monkeypatch.setitem(sys.modules, "keras_adamas.src.layer_methods", None)
    with pytest.raises(AdamasError, match="cannot load its layers"):
        importlib.import_module("keras_adamas.src.layer")
