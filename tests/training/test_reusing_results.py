"""Earlier training is not thrown away by a new callback, or taken for granted by a new model."""

import numpy as np
import pytest

import adamas as ad

X = np.random.default_rng(0).normal(size=(32, 2))


def test_a_new_callback_knows_the_best_of_the_models_own_file(tmp_path):
    path = tmp_path / "best.safetensors"

    def saves(model, y):
        before = path.read_bytes() if path.exists() else None
        best = ad.ModelCheckpoint(path, "loss", save_best_only=True)
        model.fit(X, y, loss="mse", callbacks=[best], verbose=False)
        return path.read_bytes() != before

    model, other = (ad.Sequential([ad.Input((2,)), ad.Dense(1)], seed=seed) for seed in (0, 1))
    assert saves(model, X[:, 0] + 5)
    assert not saves(model, X[:, 0] + 50)
    assert not saves(ad.load(path), X[:, 0] + 50)
    assert saves(model, X[:, 0])
    assert saves(other, X[:, 0] + 50)


def test_a_frozen_layer_that_another_model_trained_needs_its_weights():
    rows = ad.Input((2,))
    code = ad.Dense(2, name="code")(ad.Dense(2, trainable=False)(rows))
    whole = ad.Model(rows, ad.Dense(2)(code))
    whole.fit(X, X, loss="mse", verbose=False)
    tuned = ad.Model(rows, ad.Dense(2)(code))
    tuned.freeze("code")
    for train in (lambda: tuned.fit(X, X, loss="mse"), lambda: tuned.trainer(loss="mse")):
        with pytest.raises(ad.AdamasError, match=r"frozen layer 'code'.*with_head"):
            train()
    tuned.set_weights(whole.get_weights())
    tuned.fit(X, X, loss="mse", verbose=False)
    assert (tuned.get_weights()[2] == whole.get_weights()[2]).all()
    ad.Model(rows, code).fit(X, X, loss="mse", verbose=False)
