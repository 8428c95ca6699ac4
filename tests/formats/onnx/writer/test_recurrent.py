"""Recurrent layers export as ONNX's own operators, or else as a Scan."""

import itertools

import numpy as np
import pytest

import adamas as ad
from adamas import ops

CELLS = {
    "RNN": (ad.SimpleRNN, {}),
    "GRU": (ad.GRU, {}),
    "GRU that resets before": (ad.GRU, {"reset_after": False}),
    "LSTM": (ad.LSTM, {}),
}
EVERY_MASK = np.array(list(itertools.product([0, 1], repeat=4)), np.float32)


def sequences(rows, length):
    return np.random.default_rng(2).normal(size=(rows, length, 3)).astype(np.float32)


def both_ways(kind, masked, **options):
    x, real = ad.Input((None, 3)), ad.Input((None,))
    first = [ad.Dense(2, "tanh")(x[:, 0]) for _ in range(4 if kind is ad.LSTM else 2)]
    layer = ad.Bidirectional(kind(2, return_sequences=True, return_state=True, **options), None)
    plain = kind(2, return_sequences=True, go_backwards=True, use_bias=False, dropout=0.5, **options)
    mask = real > 0 if masked else None
    outputs = [
        *layer(x, first, mask=mask),
        plain(x, first[: len(first) // 2], mask=mask),
        plain(x, mask=mask),
    ]
    return ad.Model([x, real], [*outputs, real * 1.5], seed=0, device="cpu")


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("name", CELLS)
def test_native_ops_run_both_ways_from_any_state_wherever_the_padding_is(exported, stirred, name, masked):
    kind, options = CELLS[name]
    file = exported(stirred(both_ways(kind, masked, recurrent_dropout=0.5, **options)))
    file.agrees(sequences(16, 4), EVERY_MASK)
    assert (file.ops.count(name.split()[0]), file.ops.count("Scan")) == (4, 0)


@pytest.mark.parametrize("name", CELLS)
def test_an_activation_that_onnx_lacks_makes_a_scan(exported, stirred, name):
    kind, options = CELLS[name]
    file = exported(stirred(both_ways(kind, True, activation="gelu", **options)))
    file.agrees(sequences(16, 4), EVERY_MASK)
    assert file.ops.count("Scan") == 4


@pytest.mark.slow
@pytest.mark.parametrize("activation", ops.ACTIVATIONS)
def test_every_activation_in_each_place(exported, stirred, activation):
    x = ad.Input((3, 3))
    layers = [kind(2, activation, **options) for kind, options in CELLS.values()]
    layers += [kind(2, "elu", activation) for kind in (ad.GRU, ad.LSTM)]
    model = ad.Model(x, [layer(x) for layer in layers], seed=0, device="cpu")
    exported(stirred(model)).agrees(sequences(9, 3))
