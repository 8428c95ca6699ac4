"""Constraints follow every update, as Keras's do."""

import pickle

import numpy as np
import pytest

import adamas as ad
from tests.support.networks import points, same_weights

X = points(24)[0]
Y = 3 * X[:, :3]


def simplex(w):
    return ad.ops.softmax(w, axis=0)


def network(constraint):
    first = ad.Dense(5, "tanh", kernel_constraint=constraint, name="first")
    return ad.Sequential([ad.Input((4,)), first, ad.Dense(3, bias_constraint="non_neg")], seed=0)


def fit(model, **options):
    model.fit(X, Y, 8, loss="mse", optimizer=ad.SGD(0.1, **options), shuffle=False, verbose=False)
    return model


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("NonNeg", ()), ("MaxNorm", (0.8,)), ("UnitNorm", ([0, 1],)), ("MinMaxNorm", (0.9, 1.1, 0.5, -1))],
)
def test_each_step_is_keras_s(keras, name, arguments):
    model, free = network(getattr(ad, name)(*arguments)), fit(network(None))
    first = keras.layers.Dense(5, "tanh", kernel_constraint=getattr(keras.constraints, name)(*arguments))
    peer = keras.Sequential([keras.Input((4,)), first, keras.layers.Dense(3, bias_constraint="non_neg")])
    peer.set_weights(model.get_weights())
    peer.compile(keras.optimizers.SGD(0.1), "mse")
    trainer = model.trainer(loss="mse", optimizer=ad.SGD(0.1))
    for batch in zip(np.split(X, 3), np.split(Y, 3), strict=True):
        trainer.step(*batch)
        peer.train_on_batch(*batch)
        for found, wanted in zip(model.get_weights(), peer.get_weights(), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-6)
    assert np.abs(model.get_weights()[0] - free.get_weights()[0]).max() > 0.05
    assert vars(getattr(ad, name)()) == getattr(keras.constraints, name)().get_config()


@pytest.mark.slow
def test_a_users_function_is_kept_by_files_and_pickles_and_skips_a_frozen_layer(tmp_path):
    model = network(simplex)
    model.save(tmp_path / "model.safetensors")
    copies = [ad.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model))]
    assert fit(model).get_weights()[0].sum(axis=0) == pytest.approx(np.ones(5))
    assert all(same_weights(fit(copy), model) for copy in copies)
    frozen = network(simplex)
    frozen.freeze("first")
    assert np.array_equal(fit(frozen).get_weights()[0], network(simplex).get_weights()[0])


@pytest.mark.slow
def test_it_follows_updates_and_not_batches_and_the_average_meets_it():
    halved = fit(network(lambda w: w / 2), gradient_accumulation_steps=3)
    free = fit(network(None), gradient_accumulation_steps=3)
    np.testing.assert_allclose(halved.get_weights()[0], free.get_weights()[0] / 2, rtol=1e-6)
    assert fit(network("non_neg"), use_ema=True).get_weights()[0].min() == 0


@pytest.mark.slow
def test_it_covers_a_sparse_table_whose_other_entries_get_no_decay():
    table = ad.Embedding(
        4, 1, 0.5, embeddings_constraint=lambda w: ad.ops.minimum(w, 0.4), sparse_updates=True
    )
    model = ad.Sequential([ad.Input((1,)), table, ad.Flatten()])
    model.fit([[2]], [0.0], loss="mse", optimizer=ad.SGD(0.1, weight_decay=5), verbose=False)
    assert model.get_weights()[0].ravel() == pytest.approx([0.4, 0.4, 0.15, 0.4])


def test_a_weight_of_ones_own_keeps_its_constraint_in_a_pickle():
    weight = pickle.loads(pickle.dumps(ad.Weight([3.0, 0.0], constraint=lambda w: ad.UnitNorm()(w * [1, 2]))))
    trainer = ad.Trainer(weight, ad.SGD(2.0))

    @ad.jit
    def step():
        trainer.minimize(-weight[1])
        return weight

    assert step() == pytest.approx([0.6, 0.8])


def test_a_constraint_that_gives_nan_changes_nothing():
    weight = ad.Weight(1.0, name="variance", constraint=ad.ops.sqrt)
    trainer = ad.Trainer(weight, ad.SGD(2.0))
    with pytest.raises(ad.DivergenceError, match="constraint of variance"):
        ad.jit(lambda: trainer.minimize(weight))()
    assert float(weight) == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ad.MaxNorm(-1), "max_value must be"),
        (lambda: ad.UnitNorm(0.5), "axis must be"),
        (lambda: ad.MinMaxNorm(2, 1), "min_value must be at most"),
        (lambda: ad.MinMaxNorm(rate=2), "rate at most 1"),
        (lambda: network(ad.MaxNorm(axis=2)), "has no axis 2"),
        (lambda: network("positive"), 'choices are "non_neg"'),
        (lambda: ad.Weight([1, 2], constraint=ad.ops.sum), "its weight's shape"),
        (lambda: ad.Weight([1, 2], constraint=np.sort), "not NumPy|adamas.ops"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ad.AdamasError, match=message):
        make()
