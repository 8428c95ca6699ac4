import warnings

import numpy as np
import pytest

from adamas import keras
from adamas.graph.walk import topological
from keras_adamas import GradientTape

layers, ops = keras.layers, keras.ops
MASK = np.array([[0, 1, 1, 0, 1], [1, 1, 1, 0, 0], [0, 0, 0, 0, 0]], bool)


class AttendingCell(layers.Layer):
    state_size, output_size = (4, 4), 6

    def build(self, shape):
        self.dense, self.norm = layers.Dense(4, "gelu"), layers.LayerNormalization()
        self.dense.build((None, shape[-1] + 4))
        self.norm.build((None, 4))

    def call(self, x, states):
        memory = ops.stack(states, 1)
        new = self.norm(self.dense(ops.concatenate([x, states[0]], 1)))
        read = ops.softmax(new[:, None] @ ops.transpose(memory, (0, 2, 1))) @ memory
        return ops.concatenate([new, x[:, :2]], 1), [new + read[:, 0], states[0]]


def by_hand(layer, x, mask, training):
    """Step the cell in Python, with Keras's documented rules for masks and directions."""
    states = layer.get_initial_state(len(x))
    outputs, previous = [], 0.0
    for time in range(x.shape[1])[:: -1 if layer.go_backwards else 1]:
        y, new = layer.cell(x[:, time], states, **({"training": True} if training else {}))
        is_real = np.ones(len(x), bool) if mask is None else mask[:, time]
        is_real = is_real.reshape(-1, *[1] * (y.ndim - 1))
        states = keras.tree.map_structure(lambda a, b, m=is_real: ops.where(m, a, b), list(new), states)
        previous = ops.where(is_real, y, 0 if layer.zero_output_for_mask else previous)
        outputs.append(previous)
    return [ops.stack(outputs, 1) if layer.return_sequences else previous, *states]


EVERYTHING = {"return_sequences": True, "return_state": True}
CASES = {
    "lstm": (lambda: layers.LSTM(4, go_backwards=True, dropout=0.3, **EVERYTHING), "lstm"),
    "gru": (lambda: layers.GRU(4, zero_output_for_mask=True, return_state=True), "gru"),
    "old gru": (lambda: layers.GRU(4, "relu", reset_after=False, use_bias=False, **EVERYTHING), "gru"),
    "simple": (lambda: layers.SimpleRNN(4, dropout=0.3, recurrent_dropout=0.3, **EVERYTHING), "simple_rnn"),
    "dropping gates": (lambda: layers.LSTM(4, dropout=0.3, recurrent_dropout=0.3, **EVERYTHING), "scan"),
    "stacked": (lambda: layers.RNN([layers.LSTMCell(3), layers.LSTMCell(4)], **EVERYTHING), "scan"),
    "own cell": (lambda: layers.RNN(AttendingCell(), go_backwards=True, **EVERYTHING), "scan"),
    "conv": (lambda: layers.ConvLSTM2D(2, (3, 2), strides=2, padding="same", **EVERYTHING), "scan"),
}


def results_and_gradients(layer, x, run):
    seeds = [each for each in layer.variables if "seed" in each.name]
    before = [np.array(each) for each in seeds]
    with GradientTape() as tape:
        results = keras.tree.flatten(run())
        graph = {value.op for value in topological([results[0].value])}
        total = sum(ops.sum(ops.sin(y + n)) for n, y in enumerate(results))
    found = [np.array(y) for y in (*results, *tape.gradient(total, [x, *layer.trainable_variables]))]
    for seed, state in zip(seeds, before, strict=True):
        seed.assign(state)
    return found, graph


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize("mask", [None, MASK], ids=["plain", "masked"])
@pytest.mark.parametrize("name", CASES)
def test_a_cell_runs_as_a_loop_that_matches_stepping_it_by_hand(name, mask):
    keras.utils.set_random_seed(0)
    make, op = CASES[name]
    layer, shape = make(), (3, 5, 5, 4, 2) if name == "conv" else (3, 5, 3)
    layer.build(shape)
    x, training = keras.Variable(keras.random.normal(shape)), bool(getattr(layer.cell, "dropout", 0))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*unrolled")
        found, graph = results_and_gradients(layer, x, lambda: layer(x.value, mask=mask, training=training))
    expected, _ = results_and_gradients(layer, x, lambda: by_hand(layer, x.value, mask, training))
    assert op in graph
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


class NoisyCell(layers.Layer):
    state_size = 50

    def __init__(self):
        super().__init__()
        self.seeds = keras.random.SeedGenerator(0)

    def call(self, x, states):
        return x + keras.random.normal(x.shape, seed=self.seeds), states


class CentringCell(layers.Layer):
    state_size = 2

    def call(self, x, states):
        y = x + states[0] - ops.mean(x, 0)
        return y, [y]


def test_a_cell_that_cannot_be_a_loop_is_unrolled_with_a_warning():
    with pytest.warns(UserWarning, match=r"RNN.*unrolled over its 3 steps, since it .* draws"):
        y = layers.RNN(NoisyCell(), return_sequences=True)(np.zeros((1, 3, 50)))
    assert len(np.unique(y)) == 150
    x = np.arange(12.0).reshape(2, 3, 2)
    with pytest.warns(UserWarning, match="mixes the rows"):
        np.testing.assert_allclose(layers.RNN(CentringCell())(x), (x - x.mean(0)).sum(1))
