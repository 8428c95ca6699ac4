"""A bucket against the exact lengths, in the interpreter, with NaN in the padding and in its gradient."""

import os

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from adamas.formats.buckets import bucket_for
from adamas.formats.lengths import with_shapes
from adamas.graph.composites import expand, expand_for_training
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import name_of, parameter

SEEDS = range(*map(int, os.environ.get("ADAMAS_TEST_SEEDS", "0:40").split(":")))


def scores(x):
    return ad.Dense(3)(x) @ ad.Dense(3)(x).transpose(0, 2, 1)


def causal(x):
    steps = ops.arange_like(x, 1)
    return ops.softmax(ops.where(steps[..., None, :] <= steps[..., None], scores(x), -1e9)) @ x


STEPS = [
    lambda x: ad.Dense(3, "tanh")(x),
    lambda x: ad.Dense(2)(ops.log(x * x + 0.1)) / ops.sqrt(1 + x[..., :1] ** 2),
    lambda x: ad.LSTM(2, return_sequences=True)(x),
    lambda x: ad.GRU(2, return_sequences=True, go_backwards=True)(x),
    lambda x: ad.Bidirectional(ad.SimpleRNN(2, return_sequences=True))(x),
    lambda x: x * ad.GRU(1, go_backwards=True)(x)[:, None],
    lambda x: ad.Conv1D(2, 2)(x),
    lambda x: ad.Conv1D(2, 3, padding="causal", dilation_rate=2)(x),
    lambda x: ad.Conv1D(3, 4, padding="same")(x),
    lambda x: ad.Conv1D(2, 4, strides=3, padding="same")(x),
    lambda x: ad.Conv1D(2, 2, strides=2)(x),
    lambda x: ad.MaxPooling1D(2)(x),
    lambda x: ad.MaxPooling1D(3, 2, "same")(x),
    lambda x: ad.AveragePooling1D(3, 1, "same")(x),
    lambda x: ad.AveragePooling1D(3, 2, "same")(x),
    lambda x: ad.AveragePooling1D(2, 1)(x),
    lambda x: ad.BatchNormalization()(x),
    lambda x: ad.LayerNormalization()(x),
    lambda x: ad.Dropout(0.3)(x),
    lambda x: x + ad.PositionEmbedding(28)(x),
    lambda x: (x - x.mean(1, keepdims=True)) / ops.sqrt(x.var(1, keepdims=True) + 0.1),
    lambda x: x - x.max(1, keepdims=True) + x.min((1, 2), keepdims=True),
    lambda x: ops.softmax(x, 1),
    lambda x: x.cumsum(1),
    lambda x: x + x[:, ::-1],
    lambda x: x[:, 1:] - x[:, :-1],
    lambda x: x[:, -2::-2],
    lambda x: x[:, 1::2],
    lambda x: x * x[:, -1:] + x[:, :2].sum(1, keepdims=True),
    lambda x: ops.pad(x, [(0, 0), (1, 2), (0, 1)]),
    lambda x: ops.concatenate([x, x[:, :1], x[:, 1:] * 2], 1),
    lambda x: ops.concatenate([x.mean(1, keepdims=True), x], 1),
    lambda x: ops.concatenate([x, x * x], 2),
    lambda x: x.reshape(-1, -1, 1),
    lambda x: ops.softmax(scores(x)) @ x,
    causal,
    lambda x: ops.sort(x, 1) + ops.sort(x, 2),
    lambda x: x * ops.top_k(x.transpose(0, 2, 1), 2)[0][:, None, :, 1],
    lambda x: ops.cumprod(ops.tanh(x), 1) + ops.prod(ops.tanh(x), 1, keepdims=True),
    lambda x: ops.take_along_axis(x, x.argmax(1, keepdims=True), 1) * x,
    lambda x: ops.put_along_axis(x, x.argmin(2, keepdims=True), x[..., :1] ** 2, 2, "add"),
    lambda x: ops.roll(x, 1, 1) + ops.sin(ops.arange_like(x, 1)[..., None] / 3),
    lambda x: ops.pad(ops.repeat(x, 2, 1), [(0, 0), (1, 1), (0, 0)], mode="reflect"),
    lambda x: ops.tril(scores(x)) @ ops.tile(x, (1, 1, 2)),
    lambda x: x - ops.median(x, 1, keepdims=True),
    lambda x: ad.GroupNormalization(1)(ad.RMSNormalization()(x)),
    lambda x: ad.Attention()([x, x], use_causal_mask=True) + ad.AdditiveAttention()([x, x]),
    lambda x: ad.Conv1DTranspose(2, 3, 2, "same")(x),
    lambda x: ad.SeparableConv1D(2, 2)(ad.UpSampling1D(2)(x)),
    lambda x: ad.AveragePooling2D(2, padding="same")(x[..., None])[:, :, 0],
    lambda x: ad.MultiHeadAttention(2, 2, dropout=0.3)(x, x[:, 1:]),
    lambda x: ad.GroupQueryAttention(2, 2, 1, sliding_window=3)(x, x, use_causal_mask=True),
    lambda x: (
        ad.MultiHeadAttention(1, 2)(x, x, attention_bias=scores(x), return_attention_scores=True)[1][:, 0] @ x
    ),
]


def ran(network, arrays, upstream, by):
    """Return the output, and its gradients by the weights or the input. Training gives new statistics too."""
    y, statistics = network.outputs[0].value, {}
    if by == "weights":
        (y,), statistics = expand_for_training([y])
    else:
        (y,) = expand([y], training=False)
    sources = [
        each.value for each in {None: [], "weights": network.trained, "inputs": network.inputs[:1]}[by]
    ]
    results = [y, *gradients(y * parameter("upstream", y.shape), sources), *statistics.values()]
    constants = {"upstream": upstream, "random_key": 7, "first_row": 0}
    return interpret(results, arrays | constants, len(upstream))


def with_nan(array, shape):
    return np.pad(
        array, [(0, b - a) for a, b in zip(array.shape, shape, strict=True)], constant_values=np.nan
    )


def check(model, random, length, kinds=(None, "weights")):
    """Compare at one length, and return whether the network takes it."""
    network, x = model._state.network, random.normal(size=(2, length, 2))
    x[0, random.random(length) < 0.3] = 0
    weights = {name_of(w.value): random.uniform(0.2, 1, w.value.shape) for w in network.weights}
    weights |= {name_of(w.value): random.normal(size=w.value.shape) / 2 for w in network.trained}
    for by in kinds:
        bucket = bucket_for(network, length, by)
        try:
            exact = with_shapes(network, (x.shape[1:],))
        except ad.AdamasError:
            assert bucket is None or bucket.output_lengths([length]) is None
            return False
        if bucket is None or bucket.output_lengths([length]) is None:
            return False
        shape, padded_shape = ((2, *each.outputs[0].value.shape[1:]) for each in (exact, bucket.network))
        assert bucket.output_lengths([length]) == [{1: shape[1]}]
        upstream = random.normal(size=shape)
        expected = ran(exact, weights | {"input 0": x}, upstream, by)
        inputs = {"input 0": with_nan(x, (2, bucket.size, 2)), "input 1": np.full((2, 1), length)}
        y, *others = ran(bucket.network, weights | inputs, with_nan(upstream, padded_shape), by)
        if by == "inputs":
            others[0] = others[0][:, :length]
        for actual, wanted in zip([y[:, : shape[1]], *others], expected, strict=True):
            assert np.isfinite(wanted).all()
            np.testing.assert_allclose(actual, wanted, rtol=1e-7, atol=1e-9 * max(1, abs(wanted).max()))
    return True


@pytest.mark.parametrize("number", range(len(STEPS)))
def test_each_kind_of_op_has_a_bucket_that_equals_the_exact_length(number):
    x, random = ad.Input((None, 2)), np.random.default_rng(number)
    model = ad.Model(x, STEPS[number](ad.Dense(2)(x)))
    assert [check(model, random, length) for length in (5, 16, 18)] == [True] * 3
    assert check(model, random, 5, ["inputs"])
    check(model, random, 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_networks_with_and_without_masks(seed):
    random, x = np.random.default_rng(seed), ad.Input((None, 2))
    h, count = ad.Dense(2)(ad.Masking()(x) if seed % 2 else x), 0
    while count < 3:
        try:
            h, count = STEPS[random.integers(len(STEPS))](h), count + 1
        except ad.AdamasError:  # Not every op takes a mask.
            assert seed % 2
    model = ad.Model(x, h)
    assert bucket_for(model._state.network, 128, "weights")
    for length, by in zip(random.integers(1, 17, 2).tolist(), (None, "inputs"), strict=True):
        check(model, random, length, ["weights", by])


def test_a_reshape_that_puts_time_behind_another_axis_has_no_bucket():
    x = ad.Input((None, 2))
    network = ad.Model(x, x.transpose(0, 2, 1).reshape(-1, -1).cumsum(1))._state.network
    assert bucket_for(network, 5) is None
