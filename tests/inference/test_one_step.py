import numpy as np
import pytest

import adamas as ad
from adamas.inference.predictor import Predictor
from tests.support.guarded import assert_close

TIMES = 7
X = np.random.default_rng(0).normal(size=(3, TIMES, 4)).astype(np.float32)
WORDS = np.array([[1, 2, 0, 3, 4, 0, 0], [0, 0, 5, 5, 1, 2, 3], [4, 3, 2, 1, 1, 0, 2]])
ALL = {"return_sequences": True}


def unsettled(model):
    """With no weight at a value that would hide it."""
    random = np.random.default_rng(1)
    model.set_weights([weight + random.uniform(0, 0.2, weight.shape) for weight in model.get_weights()])
    return model


def stack(*layers, shape=(TIMES, 4), device="cpu"):
    return unsettled(ad.Sequential([ad.Input(shape), *layers], seed=0, device=device))


def stepped(model, x, state=None):
    outputs = []
    for time in range(x.shape[1]):
        y, state = model.step(x[:, time], state)
        outputs.append(y)
    return np.stack(outputs, 1)


LAYERS = {
    "simple": lambda: [ad.SimpleRNN(5, **ALL)],
    "lstm": lambda: [ad.LSTM(TIMES, dropout=0.5, recurrent_dropout=0.5, **ALL), ad.Dense(3, "softmax")],
    "grus": lambda: [ad.GRU(5, **ALL), ad.Dropout(0.5), ad.GRU(4, reset_after=False, use_bias=False, **ALL)],
    "normalized": lambda: [ad.BatchNormalization(), ad.LSTM(5, **ALL), ad.LayerNormalization()],
    "causal": lambda: [
        ad.Conv1D(6, 3, padding="causal", dilation_rate=2),
        ad.Conv1D(6, 2, padding="causal", groups=3, use_bias=False),
        ad.Conv1D(4, 1),
        ad.GRU(2, **ALL),
    ],
}


@pytest.mark.parametrize("length", [TIMES, None])
@pytest.mark.parametrize("name", LAYERS)
def test_t_steps_equal_one_call_of_t_steps(name, length):
    model = stack(*LAYERS[name](), shape=(length, 4))
    np.testing.assert_array_equal(stepped(model, X), model.predict(X))


@pytest.mark.parametrize("ending", [[ad.LSTM(5)], [ad.LSTM(5, **ALL), ad.Lambda(lambda x: x[:, -1])]])
def test_each_step_answers_for_the_sequence_so_far(ending):
    model = stack(ad.Embedding(6, 3, mask_zero=True), *ending, ad.Dense(2), shape=(None,))
    found = stepped(model, WORDS)
    for length in (1, 3, TIMES):
        np.testing.assert_array_equal(found[:, length - 1], model.predict(WORDS[:, :length]))
    with pytest.raises(ad.AdamasError, match="has index 6"):
        model.step(np.array(6), model.initial_state())


def test_a_model_of_one_time_steps_on():
    model, longer = (stack(ad.GRU(3, **ALL), ad.Dense(1), shape=(length, 4)) for length in (1, TIMES))
    np.testing.assert_array_equal(stepped(model, X), longer.predict(X))


def test_other_inputs_come_with_every_step_and_an_initial_state_counts_once():
    x, start, gain = (
        ad.Input((TIMES, 4), name="x"),
        ad.Input((TIMES,), name="start"),
        ad.Input((1,), name="gain"),
    )
    h, last = ad.GRU(TIMES, return_state=True, **ALL)(x, initial_state=start)
    outputs = [ad.Concatenate()([h, x]) * gain[:, None], ad.Dense(2)(last)]
    model = unsettled(ad.Model([x, start, gain], outputs, seed=0, device="cpu"))
    fixed = {"start": X[:, :, 0], "gain": X[:, 0, :1]}
    sequence, summary = model.predict({"x": X, **fixed})
    state = None
    for time in range(TIMES):
        given = {"x": X[:, time], **fixed}
        (now, so_far), state = model.step(given if time % 2 else list(given.values()), state)
        np.testing.assert_array_equal(now, sequence[:, time])
    np.testing.assert_array_equal(so_far, summary)


def test_the_state_is_each_layers_state_and_then_its_carry():
    x = ad.Input((TIMES, 4))
    h, *first = ad.LSTM(2, return_state=True, **ALL)(x)
    model = ad.Model(x, [ad.GRU(3)(h), *first], seed=0, device="cpu")
    (last, hidden, carry), state = model.step(X[0, 0])
    np.testing.assert_array_equal(state, np.concatenate([hidden, carry, last]))


def test_a_control_loop_is_one_native_call_a_step_and_may_update_its_state_in_place(monkeypatch):
    model = stack(ad.LSTM(5, **ALL), ad.Dense(2))
    state, y = model.initial_state(), np.empty(2)
    assert (state.shape, model.initial_state(3).shape) == ((10,), (3, 10))
    model.set_weights([weight * 2 for weight in model.get_weights()])
    expected = model.predict(X[0])
    monkeypatch.delattr(Predictor, "__call__")
    for time in range(TIMES):
        kept = state.copy()
        first, following = model.step(X[0, time], kept)
        np.testing.assert_array_equal(kept, state)
        results = model.step(X[0, time], state, out=(y, state))
        assert (results[0] is y, results[1] is state) == (True, True)
        np.testing.assert_array_equal([first, y], [expected[time]] * 2)
        np.testing.assert_array_equal(following, state)


def test_a_loaded_model_steps_on_a_gpu(opencl, tmp_path):
    model = stack(*LAYERS["causal"]())
    model.save(tmp_path / "model")
    loaded = ad.load(tmp_path / "model", opencl)
    assert_close(stepped(loaded, X), model.predict(X))
    assert_close(stepped(loaded, X[:1]), model.predict(X[:1]))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([ad.Dense(2)], "with a recurrent layer, a causal Conv1D or causal attention"),
        ([ad.Bidirectional(ad.GRU(2), name="both")], "both reads the sequence backwards"),
        ([ad.GRU(2, **ALL), ad.GlobalAveragePooling1D(name="mean")], "mean mixes the times"),
        ([ad.GRU(2, **ALL), ad.Flatten(name="flat")], "flat mixes the times"),
        ([ad.GRU(2, **ALL), ad.Lambda(lambda x: x[:, 0], name="first")], "first mixes the times"),
        (
            [ad.GRU(TIMES, **ALL), ad.Lambda(lambda x: ad.ops.transpose(x), name="turn")],
            "turn mixes the times",
        ),
        ([ad.Conv1D(2, 3, padding="same", name="ahead"), ad.GRU(2)], "ahead changes a sequence's length"),
        ([ad.Conv1D(2, 3, 2, "causal", name="skips"), ad.GRU(2)], "skips changes a sequence's length"),
        ([ad.Lambda(lambda x: x[:, ::-1], name="flip"), ad.GRU(2)], "flip changes a sequence's length"),
        ([ad.Lambda(lambda x: x[:, -1:], name="end"), ad.GRU(2)], "end changes a sequence's length"),
        ([ad.Conv1D(2, TIMES, name="all"), ad.GRU(2)], "all changes a sequence's length"),
        ([ad.Lambda(lambda x: x - x[:, -1:], name="less"), ad.GRU(2)], "less starts from the end"),
        ([ad.Lambda(lambda x: x - ad.ops.mean(x, 1, True), name="less"), ad.GRU(2)], "less mixes the times"),
    ],
)
def test_a_model_that_needs_later_times_is_refused_by_the_layers_name(layers, message):
    with pytest.raises(ad.AdamasError, match=message):
        stack(*layers).step(X[:, 0])


def test_only_the_time_axis_may_have_no_length():
    x, context = ad.Input((None, 4)), ad.Input((None, 2))
    y = ad.GRU(2)(x) + ad.GlobalAveragePooling1D()(context)
    with pytest.raises(ad.AdamasError, match=r"input \(rows, None, 2\), a length is None"):
        ad.Model([x, context], y, device="cpu").initial_state()


def test_a_decoder_and_a_step_past_the_weights_for_each_time_are_refused():
    class Placed(ad.Layer):
        def build(self, x, scope):
            return x + scope.weight("places", x.shape[1:], "ones")

    with pytest.raises(ad.AdamasError, match=f"only {TIMES} positions"):
        stack(Placed(), ad.GRU(2)).initial_state(length=TIMES + 1)
    x = ad.Input((TIMES, 4))
    with pytest.raises(ad.AdamasError, match="decoder starts from the end"):
        ad.Model(x, ad.GRU(2, name="decoder")(x, initial_state=ad.GRU(2)(x))).initial_state()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X}, "no time axis"),
        ({"state": np.zeros(2)}, r"state must have shape \(3, 2\), but has \(2,\)"),
        ({"state": "none"}, "state must be an array"),
        ({"out": np.zeros((3, 2))}, "out must be a pair"),
        ({"out": (np.zeros((3, 2)), np.zeros((3, 3)))}, r"of shape \(3, 2\)"),
        ({"training": True}, "step does not support the argument training"),
    ],
)
def test_a_bad_step_is_refused(arguments, message):
    with pytest.raises(ad.AdamasError, match=message):
        stack(ad.GRU(2)).step(**{"x": X[:, 0], "state": np.zeros((3, 2)), **arguments})
