"""BatchNormalization's running statistics."""

import numpy as np
import pytest

import adamas as ad
from tests.support import networks
from tests.support.guarded import assert_close


def alone(shape=(3,), **options):
    return ad.Sequential([ad.Input(shape), ad.BatchNormalization(**options)], seed=0)


def after(model, x, batch_size):
    model.fit(x, x * 0, batch_size, loss="mse", optimizer=ad.SGD(0), shuffle=False, verbose=False)
    return model.get_weights()[2:]


X = np.random.default_rng(0).normal([0, 5, -90], [1, 0.1, 30], (10, 3))


def test_the_statistics_are_unbiased_from_the_first_step_and_weigh_batches_by_their_rows():
    assert_close(after(alone(), X, 10), [X.mean(0), X.var(0)])
    shares = np.array([0.9 * 8, 2]) / (0.9 * 8 + 2)
    expected = [shares @ [statistic(X[:8], 0), statistic(X[8:], 0)] for statistic in (np.mean, np.var)]
    assert_close(after(alone(momentum=0.9), X, 8), expected)


def test_a_batch_of_one_row_trains_and_leaves_the_statistics_alone():
    model = alone()
    history = model.fit(X[:9], X[:9] * 0, 8, loss="mse", optimizer=ad.SGD(0), shuffle=False, verbose=False)
    assert_close(model.get_weights()[2:], [X[:8].mean(0), X[:8].var(0)])
    assert model.evaluate(X[:9], X[:9] * 0)["loss"] == pytest.approx(history["loss"][0], rel=1e-5)


def test_on_very_little_data_evaluate_agrees_with_fit():
    layers = [ad.Dense(8), ad.BatchNormalization(), ad.ReLU(), ad.Dense(3, "softmax")]
    model, (x, y) = ad.Sequential([ad.Input((4,)), *layers], seed=0), networks.points(33)
    history = model.fit(x * 50 + 200, y, epochs=10, verbose=False)
    assert model.evaluate(x * 50 + 200, y)["loss"] == pytest.approx(history["loss"][-1], rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("epochs", "seed"), [(15, 0), (50, 0), (50, 1), (50, 2), (300, 2)])
def test_the_statistics_keep_up_with_weights_that_move_fast(epochs, seed):
    x = np.random.default_rng(seed).normal(100, 20, (64, 4))
    y, layers = x[:, 0] > 100, [ad.Dense(16), ad.BatchNormalization(), ad.ReLU(), ad.Dense(1, "sigmoid")]
    model = ad.Sequential([ad.Input((4,)), *layers], seed=seed)
    history = model.fit(x, y, epochs=epochs, optimizer=ad.Adam(0.01), metrics=["accuracy"], verbose=False)
    assert model.evaluate(x, y)["accuracy"] >= np.mean(history["accuracy"][-5:]) - 0.04


@pytest.mark.slow
def test_the_default_momentum_ends_as_pytorchs():
    trained, given = alone(), alone()
    trained.fit(X, X * 0, epochs=2000, loss="mse", optimizer=ad.SGD(0), verbose=False)
    given.set_weights(trained.get_weights())
    for model in (trained, given):
        assert_close(after(model, X + 10, 10)[0], X.mean(0) + 1)


def test_statistics_that_were_set_move_as_kerass_do_and_others_are_not_disturbed():
    model, again = alone(momentum=0.99), alone(momentum=0.99)
    model.set_weights([np.ones(3), np.zeros(3), np.full(3, 2), np.full(3, 3)])
    assert_close(after(model, X, 10), [1.98 + 0.01 * X.mean(0), 2.97 + 0.01 * X.var(0)])
    model.set_weights(again.get_weights())
    for _ in range(2):
        again.set_weights(again.get_weights())
        assert networks.same_weights(after(model, X, 4), after(again, X, 4))


def test_a_large_mean_does_not_swamp_a_small_variance():
    x = np.random.default_rng(0).normal(1e5, 1, (64, 16, 16, 2)).astype(np.float32)
    mean, variance = after(alone((16, 16, 2)), x, 64)
    assert np.abs(mean - x.mean((0, 1, 2), float)).max() < 0.01
    assert_close(variance, x.var((0, 1, 2), float), 1e-4)


def test_gradients_take_all_the_rows_as_one_batch_and_change_nothing():
    model, x = alone((1,), epsilon=1e-9), np.arange(700.0)
    assert model.gradients(x, (x - x.mean()) / x.std(), loss="mse")[0] < 1e-10
    assert networks.same_weights(model, alone((1,)))


def test_a_frozen_layer_uses_its_statistics_and_keeps_them():
    model = ad.Sequential([ad.Input((3,)), ad.BatchNormalization(trainable=False), ad.Dense(3)], seed=0)
    before = model.evaluate(X, X * 0, loss="mse")["loss"]
    assert model.fit(X, X * 0, loss="mse", verbose=False)["loss"] == [pytest.approx(before)]
    assert networks.same_weights(model.get_weights()[:4], alone())


def test_a_shared_layer_takes_in_both_uses():
    x, norm = ad.Input((3,)), ad.BatchNormalization(momentum=0.5)
    mean, _ = after(ad.Model(x, norm(x) + norm(x + 3)), X, 10)
    assert_close(mean, X.mean(0) + 2)
