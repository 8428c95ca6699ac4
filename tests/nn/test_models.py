"""Networks with branches, and layers of users' own."""

import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import adamas as ad
from tests.support.guarded import assert_close


def summary(model):
    lines = []
    model.summary(print_fn=lines.append)
    return [" ".join(line.split()) for line in lines[0].splitlines()[2:]]


def twins():
    left, right = ad.Input((3,), name="left"), ad.Input((3,))
    tower = ad.Dense(2, use_bias=False, name="tower")
    gap = abs(tower(left) - tower(right))
    return ad.Model([left, right], {"gap": gap, "total": ad.ops.sum(gap, -1, keepdims=True)}, seed=0)


def test_a_shared_layer_has_one_weight_and_both_uses_gradients():
    model = twins()
    model.set_weights([[[1, 0], [0, 1], [0, 0]]])
    x = {"left": [[3, 1, 2]], "input": [[1, 2, 7]]}
    assert [each.tolist() for each in model.predict(x)] == [[[2, 1]], [[3]]]
    loss, (gradient,) = model.gradients(x, [[[0, 0]], [[0]]], loss="mae", loss_weights=[0, 1])
    assert (loss, gradient.tolist()) == (3, [[2, -2], [-1, 1], [-5, 5]])
    assert summary(model) == [
        "left Input (rows, 3) 0",
        "input Input (rows, 3) 0",
        "tower Dense (rows, 2) 6",
        "tower Dense (rows, 2) 0",
        "total 6",
    ]


def test_a_chain_of_calls_is_the_same_model_as_a_list(tmp_path):
    def layers():
        return [ad.Dense(4, "relu"), ad.Dropout(0.5), ad.GaussianDropout(0.1), ad.Dense(2)]

    y = x = ad.Input((3,))
    for layer in layers():
        y = layer(y)
    ad.Model(x, y, seed=1).save(tmp_path / "called")
    ad.Sequential([ad.Input((3,)), *layers()], seed=1).save(tmp_path / "listed")
    assert (tmp_path / "called").read_bytes() == (tmp_path / "listed").read_bytes()


def test_each_use_of_one_dropout_draws_its_own_numbers():
    x, dropout = ad.Input((2000,)), ad.Dropout(0.5)
    model = ad.Model(x, dropout(x) - dropout(x), seed=0)
    assert model.gradients(np.ones((1, 2000)), np.zeros((1, 2000)), loss="mae")[0] == pytest.approx(
        1, abs=0.1
    )


@dataclass(frozen=True)
class Gated(ad.Layer):
    width: int

    def build(self, x, scope):
        offset = scope.weight("offset", x.shape[-1:], np.arange(x.shape[-1]), trainable=False)
        gain = scope.weight("gain", (), 2.0)
        both = ad.Dense(2 * self.width, kernel_initializer="ones")(x - offset)
        return gain * both[..., : self.width] * (both[..., self.width :] != 0)


def test_a_users_layer_is_differentiated_shared_and_saved_without_its_code(tmp_path):
    gated = Gated(2)
    model = ad.Sequential([ad.Input((2,)), gated, gated, Gated(2), ad.Lambda(lambda y: y[:, :1])])
    assert [w.shape for w in model.get_weights()] == [(2,), (), (2, 4), (4,)] * 2
    assert model.predict([[2, 1], [0, 1]]).tolist() == [[54], [-10]]
    _, gradients = model.gradients([[2, 1]], [[0]], loss="mae")
    assert (gradients[0], gradients[3]) == (28 + 32, 27)
    model.save(tmp_path / "model")
    assert b"test_models" not in (tmp_path / "model").read_bytes()
    for other in (ad.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        other.fit([[2, 1]], [[0]], loss="mae", optimizer=ad.SGD(0.01), verbose=False)
        assert other.get_weights()[0].tolist() == [0, 1]
        assert other.get_weights()[1] == pytest.approx(2 - 0.6)


def test_a_weight_that_is_read_through_a_view_is_updated_from_its_old_values():
    class Symmetric(ad.Layer):
        def build(self, x, scope):
            w = scope.weight("w", (40, 40))
            return x @ (w * ad.ops.transpose(w))

    model = ad.Sequential([ad.Input((40,)), Symmetric()], seed=0)
    x, y = np.random.default_rng(0).standard_normal((2, 9, 40))
    (before,), (_, (gradient,)) = model.get_weights(), model.gradients(x, y, loss="mse")
    model.fit(x, y, loss="mse", optimizer=ad.SGD(100), verbose=False)
    assert_close(model.get_weights()[0], before - 100 * gradient)


def test_a_layer_that_is_not_trainable_is_frozen_until_it_is_thawed(tmp_path):
    ad.Sequential([ad.Input((1,)), ad.Dense(1, trainable=False), ad.Dense(1)]).save(tmp_path / "model")
    model = ad.load(tmp_path / "model")
    assert len(model.gradients([1, 2], [1, 2], loss="mse")[1]) == 2
    model.unfreeze("dense")
    assert len(model.gradients([1, 2], [1, 2], loss="mse")[1]) == 4


class Block(ad.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.norm = ad.BatchNormalization()

    def build(self, x, scope):
        return x + Gated(2)(self.norm(x))


def test_freezing_a_layer_freezes_those_that_it_calls(tmp_path):
    ad.Sequential([ad.Input((2,)), Block(trainable=False), ad.Dense(2)]).save(tmp_path / "model")
    model, x = ad.load(tmp_path / "model"), np.eye(2)
    before = model.get_weights()
    model.fit(x, -x, loss="mse", verbose=False)
    assert list(map(np.array_equal, before, model.get_weights())) == [True] * 8 + [False] * 2
    model.unfreeze("block")
    assert len(model.gradients(x, x, loss="mse")[1]) == 7
    model.freeze("gated")
    assert len(model.gradients(x, x, loss="mse")[1]) == 4


def test_layers_that_build_keeps_or_copies_have_weights_of_their_own():
    class Lazy(ad.Layer):
        kept = None

        def build(self, x, scope):
            self.kept = self.kept or ad.Dense(1, use_bias=False)
            x = ad.Dense(1, use_bias=False)(self.kept(x))
            return copy.copy(self.kept)(x)

    lazy = Lazy()
    model = ad.Sequential([ad.Input((1,)), lazy, lazy])
    model.set_weights([[[2]], [[3]], [[5]]])
    assert model.predict([1]) == 30**2
    assert ad.Sequential([ad.Input((1,)), lazy, copy.deepcopy(lazy)]).count_params() == 6


def test_a_member_of_kerass_models_is_missing_and_says_what_to_use():
    model = ad.Sequential([ad.Input((1,))])
    assert not hasattr(model, "compile")
    assert "compile" not in dir(model)
    with pytest.raises(ad.AdamasError, match="metrics= to fit"):
        model.compile(loss="mse")
    with pytest.raises(ad.AdamasError, match="Use freeze"):
        model.trainable = False


A, B, STEPS = ad.Input((3,), name="a"), ad.Input((4,)), ad.Input((5, 2))
SHARED = ad.Dense(2)


def layer(build):
    return type("Own", (ad.Layer,), {"build": build})()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ad.Add(name="skip")([A, B]), r"Add 'skip', given \(rows, 3\) and \(rows, 4\)"),
        (lambda: ad.Concatenate()([A, STEPS]), r"Concatenate, given \(rows, 3\) and \(rows, 5, 2\)"),
        (lambda: ad.Concatenate(0)([A, A]), "the rows of a batch"),
        (lambda: ad.Reshape((3, 3))(STEPS), r"Reshape, given \(rows, 5, 2\): .*\(-1, 3, 3\)"),
        (
            lambda: ad.Model([A, B], [SHARED(A), SHARED(B)]),
            r"'dense' is shared .*\(rows, 3\) and \(rows, 4\)",
        ),
        (
            lambda: ad.LSTM(4)(STEPS, initial_state=[B, A]),
            r"carry must have shape \(rows, 4\), but has \(rows, 3\)",
        ),
        (lambda: ad.GRU(4)(STEPS, initial_state=[B, B]), "initial_state must have 1"),
        (lambda: ad.LSTM(4)(A), r"LSTM, given \(rows, 3\): .*last axis of 1"),
        (lambda: ad.LSTM(4, stateful=True), "does not support the argument stateful"),
        (lambda: ad.Bidirectional(ad.Dense(1)), "must be a SimpleRNN"),
        (lambda: ad.Conv1D(1, 6)(STEPS), "spans 6 steps"),
        (lambda: ad.Conv1D(3, 1, groups=3)(STEPS), "2 channels cannot be shared equally by 3"),
        (lambda: ad.Conv2D(1, 1, padding="causal"), "no padding 'causal'"),
        (lambda: ad.ZeroPadding2D((1, -1)), "at least 0"),
        (lambda: ad.RandomTranslation(2, 0), "height_factor must be a number from -1 to 1"),
        (lambda: ad.BatchNormalization(axis=0)(STEPS), "it is the rows of a batch"),
        (lambda: ad.Embedding(3, 2, np.ones((2, 3))), r"shape \(2, 3\), but its weight has shape \(3, 2\)"),
        (lambda: ad.Model(A, ad.Embedding(3, 2)(A * 2)), "op multiply, but they must come from an Input"),
        (lambda: ad.Embedding(2**24 + 1, 1)(A), "past the limit"),
        (lambda: ad.Add()(A), "called on a list"),
        (lambda: ad.Dense(1)([A, B]), "called on one value"),
        (lambda: ad.Dense(1)(np.ones((2, 3))), "call predict"),
        (lambda: ad.Dropout(0.5)(A, training=True), "Dropout does not support the argument training"),
        (lambda: ad.Add()(A, A), "Add takes 2 positional"),
        (lambda: Block(width=3), "Block does not support the argument width"),
        (lambda: setattr(Block(), "trainable", False), "Use model.freeze"),
        (lambda: setattr(SHARED, "units", 3), "units of a Dense cannot be set"),
        (lambda: setattr(ad.Adam(), "learning_rate", 1), "Set model.learning_rate"),
        (lambda: ad.Dense(2, "relu", "he_normal"), "use_bias must be True or False"),
        (lambda: ad.LSTM(2, return_sequences="False"), "return_sequences must be True or False"),
        (lambda: ad.EarlyStopping(restore_best_weights="no"), "must be True or False"),
        (lambda: ad.GlobalMaxPooling1D("channels_last"), "positional"),
        (lambda: ad.RandomTranslation(0.1, 0.1, "constant", "nearest", 42), "positional"),
        (lambda: ad.Model(A, ad.Dense(1, kernel_initializer=np.ones)(A)), "a shape and a NumPy Generator"),
        (lambda: ad.load("model.safetensors", custom_objects={}), "needs no code"),
        (lambda: type("Own", (ad.Layer,), {"call": print, "build": lambda self, shape: 0}), "method `call`"),
        (lambda: ad.Model(A, ad.Concatenate()([A, B])), r"Input of shape \(rows, 4\), which is not among"),
        (lambda: ad.Model([A, B], B), "No output depends on the Input a"),
        (lambda: ad.Model([A, A], A), "stands twice"),
        (lambda: ad.Model(A * 2, A), "straight from Input"),
        (lambda: ad.Model(A, ad.Dense(1)), "outputs must be a value"),
        (lambda: ad.Sequential([STEPS, ad.GRU(1, return_state=True)]), "gives several values"),
        (lambda: A * (A == A + 1), "ops.equal"),
        (lambda: layer(lambda self, x, scope: np.sin(x))(A), r"Own, given \(rows, 3\): .*not NumPy"),
        (lambda: layer(lambda self, x, scope: None)(A), "must return a value"),
        (lambda: layer(lambda self, x, scope: x * scope.weight("w", x.shape))(A), "positive whole numbers"),
        (lambda: type("Own", (ad.Layer,), {"call": print}), r"build\(self, x, scope\)"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ad.AdamasError, match=message):
        mistake()
