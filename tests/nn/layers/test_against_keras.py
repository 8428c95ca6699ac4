"""Each network is written once, and built by both libraries with the same weights."""

import numpy as np
import pytest

import adamas as ad
from tests.support.guarded import assert_close

pytestmark = pytest.mark.slow

IMAGE, SERIES, TOKENS = (7, 6, 4), (6, 3), (7,)


def chain(shape, *makers):
    """Each maker is (a layer's name, its arguments, its keywords)."""

    def network(lib, x):
        for name, *rest in makers:
            keywords = rest.pop() if rest and isinstance(rest[-1], dict) else {}
            x = getattr(lib, name)(*rest, **keywords)(x)
        return x

    return shape, network


def residual(lib, x):
    y = lib.BatchNormalization()(lib.Conv2D(8, 3, strides=2, padding="same", use_bias=False)(x))
    y = lib.BatchNormalization()(lib.Conv2D(8, 3, padding="same", use_bias=False)(lib.Activation("silu")(y)))
    return lib.GlobalAveragePooling2D()(lib.Add()([y, lib.Conv2D(8, 1, strides=2)(x)]))


def branches(lib, x):
    shared = lib.Dense(3, activation="softplus")
    deep = shared(lib.Dense(3, activation="gelu")(shared(x)))
    gate = lib.Dense(3, activation="sigmoid")(lib.GlobalMaxPooling1D()(x))
    joined = lib.Concatenate(axis=1)([lib.Multiply()([deep, gate]), lib.Dense(3)(x) + x, x[:, :2]])
    return lib.Dense(2)(lib.Reshape((-1, 6))(joined))


def encoder_decoder(lib, x):
    _, state, carry = lib.LSTM(5, return_state=True)(x)
    sequence, last = lib.GRU(5, return_sequences=True, return_state=True)(x, initial_state=state)
    return lib.Concatenate()([lib.LSTM(5)(sequence, initial_state=[last, carry]), last])


def masked_stack(lib, x):
    """Keras forgets a mask after a recurrent layer, so it is given again."""
    sequence = lib.GRU(4, return_sequences=True)(lib.Embedding(9, 4, mask_zero=True)(x))
    return lib.LSTM(3)(sequence, mask=x > 0)


def two_masks(merge):
    def network(lib, x):
        both = [lib.Embedding(9, 4, mask_zero=True)(tokens) for tokens in (x[:, 2:], x[:, :-2])]
        if lib is not ad and merge != "Multiply":  # Keras would read the padding's own embedding.
            real = (tokens[..., None] > 0 for tokens in (x[:, 2:], x[:, :-2]))
            merged = getattr(lib, merge)()([h * is_real for h, is_real in zip(both, real, strict=True)])
            return lib.GRU(3)(merged, mask=(x[:, 2:] > 0) | (x[:, :-2] > 0))
        return lib.GRU(3)(getattr(lib, merge)()(both))

    return TOKENS, network


def both_ways(cell, shape=TOKENS, merge_mode="concat", **options):
    def network(lib, x):
        x = lib.Embedding(9, 4, mask_zero=True)(x) if shape == TOKENS else x
        return lib.Bidirectional(getattr(lib, cell)(5, **options), merge_mode=merge_mode)(x)

    return shape, network


MASKED = ("Embedding", 9, 4, {"mask_zero": True})
NETWORKS = {
    "residual block": (IMAGE, residual),
    "branches and a shared layer": (SERIES, branches),
    "causal convolutions": chain(
        SERIES,
        ("Conv1D", 4, 2, {"padding": "causal", "dilation_rate": 2, "activation": "leaky_relu"}),
        ("ZeroPadding1D", (2, 1)),
        ("Conv1D", 6, 3, {"padding": "same", "strides": 2, "groups": 2}),
        ("LeakyReLU",),
        ("MaxPooling1D", 2, 1),
        ("AveragePooling1D", 2),
    ),
    "groups": chain(
        IMAGE,
        ("ZeroPadding2D", ((1, 0), (2, 1))),
        ("DepthwiseConv2D", 3, {"depth_multiplier": 4, "padding": "same", "strides": 2}),
        ("ReLU", 1.0),
        ("Conv2D", 16, 2, {"groups": 2}),
        ("DepthwiseConv2D", (1, 2), {"dilation_rate": 2}),
        ("GlobalMaxPooling2D", {"keepdims": True}),
    ),
    "normalization": chain(
        IMAGE,
        ("LayerNormalization", {"axis": (1, 3)}),
        ("BatchNormalization", {"center": False, "epsilon": 0.1}),
        ("LayerNormalization", {"scale": False}),
        ("Flatten",),
        ("BatchNormalization", {"trainable": False}),
    ),
    "simple rnn": chain(
        SERIES, ("SimpleRNN", 4, {"activation": "relu", "return_sequences": True}), ("SimpleRNN", 3)
    ),
    "lstm backwards": chain(
        SERIES, ("LSTM", 9, {"go_backwards": True, "return_sequences": True, "use_bias": False})
    ),
    "gru that resets first": chain(SERIES, ("GRU", 4, {"reset_after": False})),
    "states handed on": (SERIES, encoder_decoder),
    "masked mean": chain(TOKENS, MASKED, ("Dense", 3), ("BatchNormalization",), ("GlobalAveragePooling1D",)),
    "masked stack": (TOKENS, masked_stack),
    **{f"{merge} of two masks": two_masks(merge) for merge in ("Add", "Multiply", "Concatenate")},
    "masked bidirectional lstm": both_ways("LSTM"),
    "bidirectional gru, summed": both_ways("GRU", SERIES, "sum", return_sequences=True),
}


def both_models(keras, name):
    shape, network = NETWORKS[name]
    theirs = keras.Model(x := keras.Input(shape), network(keras.layers, x))
    ours = ad.Model(x := ad.Input(shape), network(ad, x), device="cpu")
    random = np.random.default_rng(0)
    weights = [random.normal(0, 0.5, weight.shape) for weight in theirs.weights]
    weights = [
        abs(w) + 0.5 if "variance" in v.path else w for w, v in zip(weights, theirs.weights, strict=True)
    ]
    for model in (ours, theirs):
        model.set_weights(weights)
    if shape == TOKENS:  # Padding at the end, at the start, and none.
        return (
            ours,
            theirs,
            random.integers(1, 9, (5, 7)) * (abs(np.arange(7) - [[0], [6], [3], [1], [5]]) < 4),
        )
    return ours, theirs, random.standard_normal((5, *shape), np.float32)


@pytest.mark.filterwarnings("ignore:.*destroy the mask")
@pytest.mark.parametrize("name", NETWORKS)
def test_outputs_and_gradients_agree(keras, torch, name):
    ours, theirs, x = both_models(keras, name)
    expected = theirs(x).detach().numpy()
    assert_close(ours.predict(x), expected)
    assert ours.count_params() == theirs.count_params()

    y = np.random.default_rng(1).standard_normal(expected.shape, np.float32)
    their_loss = ((theirs(x, training=True) - torch.from_numpy(y)) ** 2).mean()
    grads = torch.autograd.grad(their_loss, [weight.value for weight in theirs.trainable_weights])
    loss, gradients = ours.gradients(x, y, loss="mse")
    assert loss == pytest.approx(their_loss.item(), rel=1e-5)
    # Together, since a gradient that is 0 in theory, as a bias's before a normalization, has no scale.
    assert [g.shape for g in gradients] == [tuple(gradient.shape) for gradient in grads]
    assert_close(*(np.concatenate([np.ravel(g) for g in each]) for each in (gradients, grads)))


@pytest.mark.parametrize("fill_mode", ["reflect", "wrap", "nearest", "constant"])
@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
def test_a_translation_by_a_fixed_share_agrees(keras, fill_mode, interpolation):
    options = ((0.33, 0.33), (-0.45, -0.45), fill_mode, interpolation)
    x = np.random.default_rng(0).standard_normal((2, *IMAGE), np.float32)
    moved = keras.layers.RandomTranslation(*options, fill_value=0.7)(x, training=True).numpy()
    ours = ad.Sequential([ad.Input(IMAGE), ad.RandomTranslation(*options, fill_value=0.7)], device="cpu")
    assert ours.gradients(x, moved, loss="mae")[0] < 1e-6
    np.testing.assert_array_equal(ours.predict(x), x)
