"""A traced function sees changes to what it reads from outside its arguments."""

import random
import sys
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import adamas as ad
from adamas.tracing.captures import Captures

SCALE = 2.0
X = np.ones(3, np.float32)


def scaled(x):
    return x * SCALE


def scaled_loss(targets, outputs):
    return SCALE * (targets - outputs) ** 2


@pytest.mark.parametrize(
    "function",
    [
        scaled,
        lambda x: scaled(x),
        lambda x: sum(x * SCALE for _ in range(1)),
        ad.jit(scaled),
        ad.grad(lambda x: scaled(x).sum()),
    ],
    ids=["directly", "in a helper", "in a comprehension", "in a jit", "in a grad"],
)
def test_a_global_number_is_followed(function, monkeypatch):
    compiled = ad.jit(function)
    assert (compiled(X) == 2).all()
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 3.0)
    assert (compiled(X) == 3).all()


def test_closure_variables_are_followed_when_rebound_or_changed_in_place():
    number, matrix = 1, np.asfortranarray(np.eye(3, 4))[:, :3]
    compiled = ad.jit(lambda x: x @ (2 * matrix.T) * number + matrix[0, 0])
    assert compiled(X).tolist() == [3, 3, 3]
    matrix[1, 1] = 2
    assert compiled(X).tolist() == [3, 5, 3]
    number = 0
    assert compiled(X).tolist() == [1, 1, 1]
    matrix = -matrix
    assert compiled(X).tolist() == [-1, -1, -1]


@dataclass(slots=True)
class Spring:
    stiffness: float = 2.0

    @property
    def doubled(self):
        return 2 * self.stiffness

    def __call__(self, x):
        return x * self.doubled / 2

    force = ad.jit(lambda self, x: x * self.stiffness)
    __hash__ = object.__hash__


def test_containers_and_attributes_are_followed():
    items, options, spring = [{"k": 2.0}], SimpleNamespace(k=2.0), Spring()
    functions = [
        lambda x: x * items[0]["k"],
        lambda x: x * options.k,
        lambda x, own=options: x * own.k,
        partial(lambda own, x: x * own.k, options),
        spring,
        spring.__call__,
    ]
    compiled = [*map(ad.jit, functions), spring.force]
    assert [each(X)[0] for each in compiled] == [2] * 7
    items[0]["k"] = options.k = spring.stiffness = 3.0
    assert [each(X)[0] for each in compiled] == [3] * 7


def test_nothing_is_traced_again_while_nothing_changes():
    calls, table = [], np.array([np.nan, 1])

    @ad.jit
    def function(x):
        calls.append(x.shape)
        return x * table[1] * np.pi

    for _ in range(3):
        function(X)
        function(X[:2])
    assert calls == [(3,), (2,)]


def test_an_array_that_is_only_measured_is_not_compared():
    data = np.zeros((5, 2))
    captures = Captures([lambda x: x / len(data) / data.shape[1]])
    data += 1
    assert not captures.have_changed()
    data = data[:3]
    assert captures.have_changed()


def constant_error():
    """With targets of 0, its squared error is 1 for as long as the learning rate is 0."""
    model = ad.Sequential([ad.Input((1,)), ad.Dense(1)], device="cpu")
    model.set_weights([[[1]], [0]])
    return model, np.ones((4, 1)), np.zeros((4, 1))


def test_a_trainer_evaluate_and_gradients_agree_on_a_loss_that_changes(monkeypatch):
    model, x, y = constant_error()
    trainer = model.trainer(loss=scaled_loss, optimizer=ad.SGD(0))
    for scale in (2.0, 200.0):
        monkeypatch.setattr(sys.modules[__name__], "SCALE", scale)
        assert trainer.step(x, y) == model.evaluate(x, y)["loss"] == model.gradients(x, y)[0] == scale


def test_a_callback_may_change_a_loss_between_epochs():
    (model, x, y), weights = constant_error(), np.ones(1)

    class Annealing(ad.Callback):
        def on_epoch_end(self, epoch, logs):
            weights[0] *= 2

    history = model.fit(
        x,
        y,
        epochs=3,
        verbose=False,
        loss=lambda targets, outputs: weights[0] * (targets - outputs) ** 2,
        optimizer=ad.SGD(0),
        validation=(x, y),
        callbacks=[Annealing()],
    )
    assert history["loss"] == history["val_loss"] == [1, 2, 4]


class Sampler:
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def noise(self):
        return self.generator.normal(size=2)


SAMPLER, LEGACY = Sampler(), np.random.RandomState(0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, _: x + np.random.normal(size=2),
        lambda x, _: x + LEGACY.rand(2),
        lambda x, _: x + SAMPLER.noise(),
        lambda x, _: x * random.random(),
        lambda x, _: x * random.gauss(0, 1),
        lambda x, generator: x + generator.normal(size=2),
    ],
)
def test_noise_that_would_be_the_same_at_every_call_is_refused(function):
    with pytest.raises(ad.AdamasError, match=r"Use ops\.random_normal"):
        ad.jit(function)(np.ones(2), np.random.default_rng(0))


def test_a_generator_that_is_not_drawn_from_or_is_the_functions_own_is_no_mistake():
    function = ad.jit(
        lambda x, is_noisy: x + (SAMPLER.noise() if is_noisy else np.random.default_rng(0).random())
    )
    assert np.allclose(function(np.ones(2), False), 1 + np.random.default_rng(0).random())


def test_a_models_bound_predict_follows_its_weights():
    model = ad.Sequential([ad.Input((3,)), ad.Dense(1)], device="cpu")
    predict = model.predict
    function = ad.jit(lambda: predict(X))
    for scale in (1, 2):
        model.set_weights([np.full((3, 1), scale), [0]])
        assert function() == 3 * scale


def test_a_function_may_name_a_class_that_cython_made():
    kind = type(np.random.default_rng)
    assert ad.jit(lambda x: x * 2 if kind else x)(X).tolist() == [2, 2, 2]


def test_the_globals_of_a_named_library_are_not_followed(tmp_path):
    library = {"table": [1]}
    exec(compile("def read(): return table[0]", str(tmp_path / "library.py"), "exec"), library)
    as_users, as_library = Captures([library["read"]]), Captures([library["read"]], libraries=[tmp_path])
    library["table"][0] = 2
    assert as_users.have_changed()
    assert not as_library.have_changed()


def test_an_attribute_that_only_a_helper_names_is_seen():
    settings = SimpleNamespace(rate=1.0, unread=0)

    def helper(options, x):
        return x * options.rate

    captures = Captures([lambda x: helper(settings, x)])
    settings.unread = 1
    assert not captures.have_changed()
    settings.rate = 2.0
    assert captures.have_changed()
