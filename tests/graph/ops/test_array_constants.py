"""Arrays and lists work as operands in layers, activations and losses, and travel with the model."""

import pickle

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from tests.support.model_files import rewrite

X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
MATRIX = np.arange(12.0).reshape(4, 3).T


def function(x, xp=ops):
    scaled = np.array([1, 2, 3]) * x - [0.5, 0, 1] + (x == np.array([9, 9, 9]))
    hidden = xp.where(np.array([True, False, True, True]), scaled @ MATRIX, -np.inf)
    return xp.exp(xp.minimum([0.0, 1.0, np.inf, 2.0], hidden / 20) + np.array([0, 0, 0, -np.inf])) * xp.sqrt(
        [4]
    )


class Custom(ad.Layer):
    def build(self, x, scope):
        return function(x)


def model_of(*layers, shape=(3,), **options):
    return ad.Sequential([ad.Input(shape), *layers], seed=0, **options)


@pytest.mark.slow
def test_a_layer_takes_them_on_every_device(device):
    model = model_of(Custom(), device=device)
    assert not model.get_weights()
    np.testing.assert_allclose(model.predict(X, batch_size=2), function(X, np), rtol=1e-5)
    np.testing.assert_allclose(model.predict(X[1]), function(X, np)[1], rtol=1e-5)
    np.testing.assert_allclose(ad.jit(model)(X), function(X, np), rtol=1e-5)


@pytest.mark.slow
def test_they_are_saved_pickled_and_exported(tmp_path, monkeypatch):
    import onnxruntime

    from tests.support.c_programs import Program, difference

    monkeypatch.chdir(tmp_path)
    x = ad.Input((3,))
    ad.Model(x, function(x)).save("model")
    model, expected = pickle.loads(pickle.dumps(ad.load("model", device="cpu"))), function(X, np)
    model.export("m.onnx")
    model.export("m.c")
    for found in (model.predict(X), *onnxruntime.InferenceSession("m.onnx").run(None, {"input": X})):
        np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert difference(Program()(X), expected) < 1e-5


@pytest.mark.slow
def test_one_that_is_larger_than_a_files_header_is_saved(tmp_path):
    matrix, x = np.eye(4200, dtype=np.float32)[::-1], ad.Input((4200,))
    ad.Model(x, x @ matrix).save(tmp_path / "model")
    row = np.arange(4200)
    np.testing.assert_array_equal(ad.load(tmp_path / "model").predict(row), row[::-1])


def test_probabilities_that_are_mixed_with_a_prior_still_count_as_probabilities():
    model = model_of(ad.Dense(3, "softmax"), ad.Lambda(lambda p: p / 2 + [0.1, 0.1, 0.3]))
    expected = -np.log(model.predict(X)[:, 0]).mean()
    assert model.evaluate(X, np.zeros(5), loss="cross_entropy")["loss"] == pytest.approx(expected, 1e-5)


def test_a_model_keeps_the_numbers_that_it_was_built_with():
    gains = np.ones(3, np.float32)
    layer = ad.Activation(lambda x: x * gains)
    first = model_of(layer)
    gains[1:] = 5
    second = model_of(layer)
    gains[0] = 7
    assert [model.predict(np.ones(3)).tolist() for model in (first, second)] == [[1, 1, 1], [1, 5, 5]]


@pytest.mark.slow
def test_a_loss_follows_a_change_and_a_checkpoint_notices_it(tmp_path):
    costs, model = np.array([1.0, 0.0, 0.0]), model_of(ad.Dense(3))

    def loss(targets, outputs):
        return costs * (outputs - targets) ** 2

    before = model.get_weights()[0]
    model.fit(X, X, loss=loss, verbose=False, checkpoint=tmp_path / "checkpoint")
    assert (model.get_weights()[0] != before).any(0).tolist() == [True, False, False]
    for costs[1] in (0, 2):
        assert model.evaluate(X, X)["loss"] == pytest.approx(loss(X, model.predict(X)).mean(), 1e-5)
    with pytest.raises(ad.AdamasError, match="loss"):
        model.fit(X, X, epochs=2, loss=loss, verbose=False, checkpoint=tmp_path / "checkpoint", resume=True)


@pytest.mark.parametrize(
    "change",
    [{"name": "absent"}, {"name": "dense/bias"}, {"name": None}, {"shape": [1, 3]}, {"is_bool": True}],
)
def test_an_altered_array_in_a_file_is_refused(change, tmp_path):
    model_of(ad.Dense(3, lambda x: x * [1, 2, 3], bias_initializer="ones")).save(tmp_path / "model")

    def alter(metadata, network, tensors):
        next(node for node in network["nodes"] if node["op"] == "array").update(change)

    rewrite(tmp_path / "model", alter)
    with pytest.raises(ad.AdamasError, match="Cannot load"):
        ad.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + np.ones(4), "do not broadcast"),
        (lambda x: x + np.ones((5, 3)), "do not broadcast"),
        (lambda x: x + np.ones(0), "empty array"),
        (lambda x: x + np.ones(3, complex), "but got ndarray of complex128"),
        (lambda x: x + np.ma.masked_equal([1, 2, 3], 2), "but got MaskedArray"),
        (lambda x: x + [[1], [2, 3]], "rows of one length"),  # noqa: RUF005
        (lambda x: x + [x[:, 0], 1, 2], "Join values with ops.stack"),  # noqa: RUF005
        (lambda x: x + None, "but got NoneType"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ad.AdamasError, match=message):
        model_of(ad.Activation(mistake))
