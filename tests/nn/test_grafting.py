"""New heads on a trained model, made by `with_head`."""

import numpy as np
import pytest

import adamas as ad
from adamas.graph.walk import topological
from tests.support.model_files import network_of

X = np.random.default_rng(0).normal(size=(64, 5, 4, 2)).astype(np.float32)


def body():
    return [ad.Conv2D(3, 2), ad.BatchNormalization(), ad.Dropout(0.2), ad.Flatten(), ad.Dense(6, "tanh")]


@pytest.fixture(scope="module")
def base():
    model = ad.Sequential([ad.Input(X.shape[1:]), *body(), ad.Dense(4, "softmax")], seed=0)
    model.fit(X, np.arange(64) % 4, verbose=False)
    model.labels = list("abcd")
    return model


def test_it_is_the_old_layers_and_then_the_new(base, tmp_path):
    tuned = base.with_head([ad.Dropout(0.5), ad.Dense(5), ad.Dense(2)], after="dense", seed=1)
    twin = ad.Sequential([ad.Input(X.shape[1:]), *body(), ad.Dropout(0.5), ad.Dense(5), ad.Dense(2)])
    twin.set_weights(base.get_weights()[:-2] + tuned.get_weights()[-4:])
    np.testing.assert_allclose(tuned.predict(X), twin.predict(X), atol=1e-6)
    assert (len(set(tuned.layer_names)), tuned.labels) == (8, None)
    streams = [v.attrs["stream"] for v in topological(network_of(tuned).values) if "stream" in v.attrs]
    assert len(set(streams)) == len(streams) == 2
    tuned.save(tmp_path / "tuned")
    assert (ad.load(tmp_path / "tuned").predict(X) == tuned.predict(X)).all()


def test_frozen_layers_and_the_old_model_stay_while_the_head_learns(base):
    before, head = base.get_weights(), ad.Dense(1, "sigmoid")
    tuned = base.with_head([head], after="flatten", freeze=True, seed=0)
    y = X[:, 1, 1, 0] > 0
    losses = tuned.fit(X, y, epochs=20, optimizer=ad.Adam(0.02), verbose=False)["loss"]
    assert losses[-1] < 0.8 * losses[0]
    assert all((a == b).all() for a, b in zip(before, tuned.get_weights()[:-2], strict=False))
    tuned.unfreeze(tuned.layer_names)
    tuned.freeze(head)
    tuned.fit(X, y, verbose=False)
    assert (tuned.get_weights()[0] != before[0]).any()
    assert all((a == b).all() for a, b in zip(before, base.get_weights(), strict=True))


def test_inputs_that_the_kept_layers_do_not_read_are_left_out():
    a, b = ad.Input((2,), name="a"), ad.Input((3,), name="b")
    model = ad.Model([a, b], ad.Add()([ad.Dense(4)(a), ad.Dense(4, name="of_b")(b)]), seed=0)
    kernel, bias = model.get_weights()[2:]
    np.testing.assert_allclose(
        model.with_head([ad.ReLU()], after="of_b").predict([1, 0, 0]), np.maximum(kernel[0] + bias, 0)
    )


def test_a_mask_reaches_the_head():
    def start():
        return [ad.Input((None,)), ad.Embedding(9, 4, mask_zero=True), ad.GRU(3, return_sequences=True)]

    for end in (ad.Dense(2, "softmax"), ad.GlobalMaxPooling1D()):
        pooled = ad.Sequential([*start(), end], seed=0).with_head([ad.GlobalAveragePooling1D()], after="gru")
        np.testing.assert_allclose(pooled.predict([[1, 2]]), pooled.predict([[1, 2, 0, 0]]), atol=1e-7)


def test_an_empty_head_gives_the_layers_own_output():
    model = ad.Sequential([ad.Input((2,)), ad.Dense(3, name="code"), ad.Dense(1)], seed=0)
    encoder = model.with_head([], after="code")
    np.testing.assert_allclose(encoder.predict(np.eye(2)), model.get_weights()[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("layers", "after", "message"),
    [
        ([ad.Dense(1)], "dens", "no layer 'dens'. The layers are conv2d.*Did you mean 'dense'"),
        (ad.Dense(1), "dense", "A head is a list of layers"),
        ([ad.Dense(1, name="flatten")], "dense", "has a layer 'flatten' already"),
        ([ad.Conv2D(1, 1)], "dense", "Conv2D, given"),
    ],
)
def test_mistakes_are_named(base, layers, after, message):
    with pytest.raises(ad.AdamasError, match=message):
        base.with_head(layers, after=after)
