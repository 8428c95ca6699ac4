"""A model that was cut from another's layers does not answer from its random initial weights."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import adamas as ad

X = np.random.default_rng(0).normal(size=(8, 4, 3)).astype(np.float32)
REFUSAL = r"Another model has trained the layer 'code'.*set_weights"


def graph():
    rows = ad.Input((4, 3))
    code = ad.Dense(2, name="code")(rows)
    return rows, code, ad.Model(rows, ad.Dense(3)(code), seed=0, device="cpu")


TRAININGS = {
    "fit": lambda model: model.fit(X, X, loss="mse", verbose=False),
    "trainer": lambda model: model.trainer(loss="mse").step(X, X),
    "set_weights": lambda model: model.set_weights([own + 1 for own in model.get_weights()]),
}


@pytest.mark.parametrize("train", TRAININGS.values(), ids=TRAININGS)
def test_it_refuses_whether_it_was_built_before_or_after_the_training(tmp_path, train):
    rows, code, whole = graph()
    before = ad.Model(rows, code, device="cpu")
    assert before.predict(X[0]).shape == (4, 2)
    train(whole)
    for encoder in (before, ad.Model(rows, code, device="cpu"), pickle.loads(pickle.dumps(before)).to("cpu")):
        for call, *arguments in [
            (encoder.predict, X[0]),
            (encoder.predict, X),
            (encoder.evaluate, X, X[..., :2]),
            (encoder.step, X[0, 0]),
            (encoder.save, tmp_path / "model"),
            (encoder.export, tmp_path / "model.c"),
        ]:
            with pytest.raises(ad.AdamasError, match=REFUSAL):
                call(*arguments)
        encoder.set_weights(whole.get_weights()[:2])
        kernel, bias = whole.get_weights()[:2]
        np.testing.assert_allclose(encoder.predict(X), X @ kernel + bias, atol=1e-5)
    assert not list(tmp_path.iterdir())


def test_a_fit_or_keeping_the_weights_lifts_the_refusal_but_a_refused_fit_does_not():
    rows, code, whole = graph()
    TRAININGS["fit"](whole)
    expected, fitted, kept = whole.predict(X), *(ad.Model(rows, code, seed=1, device="cpu") for _ in "ab")
    with pytest.raises(ad.AdamasError, match="shape"):
        fitted.fit(X, X, loss="mse")
    with pytest.raises(ad.AdamasError, match=REFUSAL):
        fitted.predict(X)
    fitted.fit(X, X[..., :2], loss="mse", verbose=False)
    kept.set_weights(kept.get_weights())
    assert (fitted.predict(X) != kept.predict(X)).any()
    assert (whole.predict(X) == expected).all()


def test_layers_without_weights_and_copies_of_initial_weights_refuse_nothing():
    layers = [ad.Input((4, 3)), ad.Rescaling(2), ad.Dense(3)]
    first, twin = (ad.Sequential(layers, device="cpu") for _ in "ab")
    twin.set_weights(first.get_weights())
    assert (first.predict(X) == twin.predict(X)).all()
    TRAININGS["fit"](twin)
    assert (ad.Sequential(layers[:2], device="cpu").predict(X) == 2 * X).all()


def test_layers_keep_no_model_alive():
    _, code, whole = graph()
    gone = weakref.ref(whole)
    del whole
    gc.collect()
    assert (gone(), code.shape[-1]) == (None, 2)
