"""Small networks of several layers, which are compiled too."""

from dataclasses import replace

import adamas as ad
from tests.support.against_keras import IMAGE, SERIES, TOKENS, Case, chain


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

    return Case(TOKENS, network)


def both_ways(cell, shape=TOKENS, merge_mode="concat", **options):
    def network(lib, x):
        x = lib.Embedding(9, 4, mask_zero=True)(x) if shape == TOKENS else x
        return lib.Bidirectional(getattr(lib, cell)(5, **options), merge_mode=merge_mode)(x)

    return Case(shape, network)


MASKED = ("Embedding", 9, 4, {"mask_zero": True})
_NETWORKS = {
    "residual block": Case(IMAGE, residual),
    "branches and a shared layer": Case(SERIES, branches),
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
    "states handed on": Case(SERIES, encoder_decoder),
    "masked mean": chain(TOKENS, MASKED, ("Dense", 3), ("BatchNormalization",), ("GlobalAveragePooling1D",)),
    "masked stack": Case(TOKENS, masked_stack),
    **{f"{merge} of two masks": two_masks(merge) for merge in ("Add", "Multiply", "Concatenate")},
    "masked bidirectional lstm": both_ways("LSTM"),
    "bidirectional gru, summed": both_ways("GRU", SERIES, "sum", return_sequences=True),
}
CASES = {name: replace(case, compiled=True) for name, case in _NETWORKS.items()}
