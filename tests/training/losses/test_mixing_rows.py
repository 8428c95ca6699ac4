"""Losses that mix the rows of a batch. Their ranks are tested in tests/distributed."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops


def dice(y, p):
    return 1 - 2 * (y * p).sum() / ((y * y).sum() + (p * p).sum())


def covariance(y, p):
    return ((y - y.mean(0)) * (p - p.mean(0))).sum() / max(p.shape[0] - 1, 1)


def contrastive(y, p):
    return -(ops.log_softmax(p @ y.T) * np.eye(len(p))).sum(1)


def twin_contrastive(y, p):
    return -(p @ y.T).log_softmax(1).diagonal().mean()


@pytest.mark.parametrize(
    ("loss", "twin"), [(dice, dice), (covariance, covariance), (contrastive, twin_contrastive)]
)
def test_training_and_validation_equal_pytorchs_with_a_short_last_batch(
    linear, rows, check_epoch, loss, twin
):
    check_epoch(linear, *rows, lambda weights, x, y: twin(y, x @ weights[0] + weights[1]), loss=loss)


@pytest.mark.slow
def test_every_call_takes_the_batches_that_it_says(linear, rows):
    x, y = rows

    def worst(y, p):
        return abs(y - p).max()

    errors = abs(y - linear.predict(x)).max(1)
    by_fours = np.average([errors[:4].max(), errors[4:8].max(), errors[8:].max()], weights=[4, 4, 2])
    stream = [(x[:3], y[:3]), (x[3:], y[3:])]
    assert linear.evaluate(stream, batch_size=4, loss=worst)["loss"] == pytest.approx(by_fours)
    assert linear.gradients(x, y, loss=worst)[0] == pytest.approx(errors.max())
    trainer = linear.trainer(loss=worst, optimizer=ad.SGD(0))
    assert [trainer.step(x[:n], y[:n]) for n in (10, 3)] == pytest.approx([errors.max(), errors[:3].max()])


def test_a_size_counts_the_rows_as_in_numpy():
    model = ad.Sequential([ad.Input((2,)), ad.Rescaling(1)])
    assert model.evaluate([[1, 2], [3, 6]], loss=lambda p: p.sum() / p.size) == {"loss": 3}


@pytest.mark.slow
def test_a_mean_over_everything_leaves_out_the_padding():
    model = ad.Sequential([ad.Input((None, 1)), ad.Masking()])
    x = np.array([[1, 2, 3, 0], [10, 0, 0, 0]])[..., None]
    results = model.evaluate(x, loss=lambda p: p.mean(), metrics=[lambda p: p.var(ddof=1)])
    assert results == pytest.approx({"loss": 4, "lambda": np.var([1, 2, 3, 10], ddof=1)})


@pytest.mark.slow
def test_held_out_batches_are_mixed_even_if_the_rows_are_sorted(linear):
    x = np.arange(600.0).reshape(200, 3)
    history = linear.fit(x, x[:, 0] > 300, 20, verbose=False, loss=lambda y, _: y.var(), validation=0.5)
    assert history["val_loss"][0] > 0.2  # Batches of one class would give 0.


def test_weights_have_no_meaning_for_a_loss_of_the_whole_batch(linear, rows):
    for call in (linear.fit, linear.evaluate, linear.gradients):
        with pytest.raises(ad.AdamasError, match="rows have weights, but the loss mixes"):
            call(*rows, loss=dice, sample_weight=np.arange(10))


@pytest.mark.slow
def test_a_loss_that_cannot_take_the_last_batch_is_refused_before_training(linear, rows):
    before = linear.get_weights()
    with pytest.raises(ad.AdamasError, match="last batch, of 2 rows"):
        linear.fit(*rows, 4, loss=lambda y, p: (p @ y.T) * np.eye(4))
    np.testing.assert_equal(linear.get_weights(), before)


def test_a_models_outputs_may_not_mix_rows():
    centred = ad.Lambda(lambda x: x - x.mean(), name="centred")
    with pytest.raises(ad.AdamasError, match="'centred' would mix the rows"):
        ad.Sequential([ad.Input((3,)), centred, ad.Dense(1)])
