"""`model.step` for causal attention and positions, whose state is a cache that grows."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from adamas.devices.cpu.device import CpuDevice
from adamas.formats.lengths import with_shapes
from adamas.graph.composites import expand
from adamas.graph.interpreter import interpret
from adamas.nn.one_step import StepBuilder
from tests.support.devices import record_programs
from tests.support.random_networks import weights_by_name

TIMES = 6


def causal(x, layer=None, **options):
    return x + (layer or ad.MultiHeadAttention(2, 3))(x, x, use_causal_mask=True, **options)


def rotary(x):
    steps = ops.arange_like(x, 1)
    angles = steps[:, None] * np.array([1, 0.1])
    cos, sin = (ops.concatenate([f(angles)] * 2, 1)[None] for f in (ops.cos, ops.sin))
    heads = (x * cos + ops.concatenate([-x[..., 2:], x[..., :2]], -1) * sin)[:, :, None]
    bias = -0.3 * abs(steps[:, None] - steps[None, :]) + x[:, None, None, :, 0]
    return ops.dot_product_attention(heads, heads, x[:, :, None], bias, is_causal=True)[:, :, 0]


def with_positions(x, length=TIMES):
    return x + ad.PositionEmbedding(length)(x)


NETWORKS = {
    "two layers": lambda x: causal(ad.LayerNormalization()(causal(with_positions(x)))),
    "grouped heads": lambda x: causal(x, ad.GroupQueryAttention(3, 4, 2, dropout=0.5)),
    "masked": lambda x: causal(causal(with_positions(ad.Masking()(x)))),
    "a mask of keys": lambda x: causal(x, value_mask=x[..., 0] > 0),
    "hidden values that are NaN": lambda x: ad.MultiHeadAttention(2, 3)(
        x, ops.sqrt(x[..., :1]), x, value_mask=x[..., 0] > 0, use_causal_mask=True
    ),
    "a sliding window": lambda x: causal(x, ad.MultiHeadAttention(2, 3, sliding_window=3)),
    "rotary positions and a bias": lambda x: ad.Lambda(rotary)(x),
    "masked positions": lambda x: causal((h := ad.Masking()(x)) * ops.cos(ops.arange_like(h, 1)[..., None])),
    "recurrent": lambda x: ad.GRU(3)(causal(ad.Conv1D(4, 2, padding="causal")(x).cumsum(1))),
    "positions alone": lambda x: ad.GRU(3, return_sequences=True)(with_positions(x)),
}


def sequences(times=TIMES):
    x = np.random.default_rng(0).normal(size=(2, times, 4))
    x[1, [0, 3]] = 0
    return x


def model_of(network, length=None):
    x = ad.Input((length, 4))
    return ad.Model(x, network(x), seed=0, device="cpu")


def interpreted(model, network, *inputs):
    arrays = weights_by_name(model) | {f"input {n}": array for n, array in enumerate(inputs)}
    return interpret(expand([port.value for port in network.outputs], training=False), arrays, len(inputs[0]))


def predicted(model, x):
    return interpreted(model, with_shapes(model._state.network, (x.shape[1:],)), x)[0]


@pytest.mark.parametrize("length", [None, TIMES])
@pytest.mark.parametrize("name", NETWORKS)
def test_steps_equal_the_whole_sequence_in_the_interpreter(name, length, monkeypatch):
    monkeypatch.setattr("adamas.inference.predictor._MAX_SMALL_OPS", 0)  # Then nothing is compiled.
    model, x = model_of(NETWORKS[name], length), sequences()
    builder = StepBuilder(model._state.network, 8)
    network, outputs = builder.network(), []
    state, cache = np.zeros((2, builder.state_size)), np.zeros((2, 8, builder.entry_size))
    for time in range(TIMES):
        y, new = interpreted(model, network, x[:, time], np.hstack([state, cache.reshape(2, -1)]))
        state, cache[:, time] = np.split(new, [builder.state_size], 1)
        outputs.append(y)
    expected = predicted(model, x)
    np.testing.assert_allclose(np.stack(outputs, 1) if expected.ndim == 3 else y, expected, atol=1e-9)
    assert np.isfinite(expected).all()


@pytest.mark.slow
def test_the_cache_doubles_and_each_row_has_its_own_position(monkeypatch):
    model, x = model_of(lambda x: causal(with_positions(x, 100))), sequences(100)
    programs, state, outputs = record_programs(monkeypatch, CpuDevice), None, []
    for time in range(100):
        if time == 30:
            state[1] = 0
        earlier = None if state is None else state.copy()
        y, following = model.step(x[:, time], state)
        np.testing.assert_array_equal(state, earlier)
        state = following
        outputs.append(y)
    assert len(programs) == 2
    y = np.stack(outputs, 1)
    np.testing.assert_allclose(y[:1], predicted(model, x[:1]), atol=1e-5)
    np.testing.assert_allclose(y[1:, 30:], predicted(model, x[1:, 30:]), atol=1e-5)
    with pytest.raises(ad.AdamasError, match="would have 101 steps, but there are only 100 positions"):
        model.step(x[:, 0], state)

    y, state = np.empty(4), model.initial_state(length=100)
    for time in range(70):
        model.step(x[0, time], state, out=(y, state))
    np.testing.assert_allclose(y, outputs[69][0], atol=1e-6)

    state = model.initial_state()
    for time in range(64):
        model.step(x[0, time], state, out=(y, state))
    with pytest.raises(ad.AdamasError, match=r"full after 64 steps.*initial_state\(length="):
        model.step(x[0, 64], state, out=(y, state))
    for bad, words in ((state[:-1], "state must have shape"), (state + 1, "no state"), (-state, "no state")):
        with pytest.raises(ad.AdamasError, match=words):
            model.step(x[0, 0], bad)
    y, state = model.step(x[0, 0], model.step(np.full(4, np.nan))[1])
    assert np.isnan([*y, state[0]]).all()


@pytest.mark.slow
def test_a_decoder_attends_to_an_input_that_is_passed_at_each_step():
    x, memory = ad.Input((None, 4)), ad.Input((3, 2))
    model = ad.Model([x, memory], ad.MultiHeadAttention(1, 2)(causal(ad.Masking()(x)), memory), seed=0)
    x, memory, state = sequences(), np.random.default_rng(1).normal(size=(2, 3, 2)), None
    (expected,) = interpreted(model, with_shapes(model._state.network, (x.shape[1:], (3, 2))), x, memory)
    for time in range(TIMES):
        y, state = model.step([x[:, time], memory], state)
        np.testing.assert_allclose(y, expected[:, time], atol=1e-5)


@pytest.mark.parametrize(
    ("network", "words"),
    [
        (lambda x: ad.MultiHeadAttention(1, 2, name="all")(x, x), "all is attention that sees later steps"),
        (lambda x: ad.MultiHeadAttention(1, 2, name="all")(h := causal(x), h), "all is attention that sees"),
        (lambda x: causal(x - x.mean(1, keepdims=True)), "is not causal"),
        (
            lambda x: causal(x + ops.arange_like(x, 1)[::-1, None]),
            "treats each time differently",
        ),
        (lambda x: causal(x, attention_bias=x @ x.transpose(0, 2, 1)), "do not follow its queries"),
    ],
)
def test_what_reads_later_steps_is_refused(network, words):
    with pytest.raises(ad.AdamasError, match=words):
        model_of(network).initial_state()


def test_an_encoder_is_asked_for_its_length():
    source, x = ad.Input((None, 4)), ad.Input((None, 4))
    model = ad.Model([source, x], ad.MultiHeadAttention(1, 2)(causal(x), with_positions(source)))
    with pytest.raises(ad.AdamasError, match=r"time axis\. Give it a number"):
        model.initial_state()


def test_c_has_no_step_for_attention(tmp_path):
    with pytest.raises(ad.AdamasError, match=r"runs only in Python.*Give export a length"):
        model_of(causal).export(tmp_path / "model.c")
