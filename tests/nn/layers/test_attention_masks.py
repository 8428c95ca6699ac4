"""Masks that were meant as biases are refused, and losses leave out the padding of attention's weights."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops

X = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
PADDED = X * (np.arange(4) < 3)[:, None]
TARGETS = np.random.default_rng(1).dirichlet(np.ones(3), (2, 2, 3))


def scorer():
    x = ad.Input((None, 3))
    steps = ad.Masking()(x)
    _, scores = ad.MultiHeadAttention(2, 2, name="heads")(steps, steps, return_attention_scores=True)
    return ad.Model(x, scores, seed=0)


def largest_error(targets, outputs):
    return (targets - outputs - 1).max(-1).mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        ("mse", lambda y, p: np.square(y - p).mean()),
        ("cross_entropy", lambda y, p: -(y * np.log(p)).sum(-1).mean()),
        (largest_error, largest_error),
    ],
)
def test_a_loss_on_the_weights_leaves_out_their_padding(loss, formula, tmp_path):
    scorer().save(tmp_path / "model")
    model = ad.load(tmp_path / "model")
    found = model.evaluate(PADDED, np.pad(TARGETS, [(0, 0), (0, 0), (0, 1), (0, 1)]), loss=loss)
    assert found["loss"] == pytest.approx(formula(TARGETS, model.predict(PADDED)[..., :3, :3]), 1e-5)


def test_the_weights_of_a_nested_model_keep_their_masks():
    x = ad.Input((4, 3))
    assert np.allclose(ad.Model(x, scorer()(x).mean((2, 3))).predict(PADDED), 1 / 3)


def masked_model(**options):
    x, mask = ad.Input((None, 3)), ad.Input((None,), dtype="bool")
    y = ad.MultiHeadAttention(1, 2)(x, x, value_mask=mask, **options)
    return ad.Model([x, mask], y, seed=0)


@pytest.mark.slow
def test_a_mask_of_floats_that_are_all_zero_is_refused():
    model, zeros = masked_model(), np.zeros((2, 4), np.float32)
    assert not model.predict([X, zeros > 0]).any()
    assert not model.predict([X, zeros + np.array([[0], [1]])])[0].any()
    heads = X[:, :, None]
    for call in (
        lambda: model.predict([X, zeros]),
        lambda: model([ad.tensor(X), zeros]),
        lambda: model.fit([X, zeros], X, loss="mse"),
        lambda: masked_model(attention_mask=np.zeros((1, 1))),
        lambda: ops.dot_product_attention(heads, heads, heads, mask=np.zeros((4, 4))),
    ):
        with pytest.raises(ad.AdamasError, match="holds only zeros"):
            call()


@pytest.mark.slow
def test_steps_take_a_mask_of_floats():
    model, mask = masked_model(use_causal_mask=True), np.array([0, 1, 0, 1], np.float32)
    state = None
    for x, is_seen, expected in zip(X[0], mask, model.predict([X[0], mask]), strict=True):
        y, state = model.step([x, is_seen], state)
        np.testing.assert_allclose(y, expected, atol=1e-6)
    assert np.isnan(model.step([X[0, 0], -1e9], state)[0]).all()


def test_an_imported_mask_is_checked_too(keras, tmp_path):
    x, mask = keras.Input((4, 3)), keras.Input((4, 4))
    theirs = keras.Model([x, mask], keras.layers.MultiHeadAttention(1, 2)(x, x, attention_mask=mask))
    theirs.save(tmp_path / "model.keras")
    masks = np.stack([np.tri(4, k=-1), -1e9 * (1 - np.tri(4))])
    y = ad.load(tmp_path / "model.keras").predict([X, masks])
    np.testing.assert_allclose(y[0], theirs.predict([X, masks], verbose=0)[0], atol=1e-5)
    assert np.isnan(y[1]).all()


@pytest.mark.slow
def test_a_loss_on_the_weights_of_one_head_leaves_out_their_padding():
    x = ad.Input((4, 3))
    steps = ad.Masking()(x)
    model = ad.Model(x, ad.Attention()([steps, steps], return_attention_scores=True)[1])
    assert model.evaluate(PADDED, np.zeros((2, 4, 4)), loss="mae")["loss"] == pytest.approx(1 / 3)
