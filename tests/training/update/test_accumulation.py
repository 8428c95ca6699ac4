"""Gradient accumulation: a group of small batches makes the update of one large batch."""

import pickle

import numpy as np
import pytest

import adamas as ad
from tests.support.networks import points, same_weights

X, Y = points(46)
TOKENS = np.random.default_rng(0).integers(0, 60, (46, 3))


def dense():
    return ad.Sequential([ad.Input((4,)), ad.Dense(5, "tanh"), ad.Dense(3, "softmax")], seed=0)


def sparse():
    table = ad.Embedding(60, 2, sparse_updates=True)
    return ad.Sequential([ad.Input((3,), dtype="int32"), table, ad.Flatten(), ad.Dense(3, "softmax")], seed=0)


def adam(steps=None, **options):
    """Its clipping, decay, schedule and bias correction would all show if they counted batches."""
    rate = ad.ExponentialDecay(0.05, 2, 0.5)
    return ad.AdamW(rate, 0.5, global_clipnorm=0.3, gradient_accumulation_steps=steps, **options)


def assert_close(model, reference):
    for found, wanted in zip(model.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("build", "x", "rows", "options"),
    [
        pytest.param(dense, X, 46, {}, id="a short batch ends a whole group"),
        pytest.param(dense, X, 41, {}, id="a short batch ends a short group"),
        pytest.param(dense, X, 7, {}, id="no group is ever whole"),
        pytest.param(sparse, TOKENS, 41, {}, id="a sparse table", marks=pytest.mark.slow),
        pytest.param(
            sparse, TOKENS, 41, {"use_ema": True, "ema_momentum": 0.6}, id="averaged", marks=pytest.mark.slow
        ),
    ],
)
def test_a_fit_equals_one_with_batches_as_large_as_its_groups(build, x, rows, options):
    grouped, whole = build(), build()
    data = {"x": x[:rows], "y": Y[:rows], "sample_weight": np.linspace(0, 2, rows), "verbose": False}
    history = grouped.fit(**data, batch_size=4, epochs=3, optimizer=adam(3, **options))
    expected = whole.fit(**data, batch_size=12, epochs=3, optimizer=adam(**options))
    assert history["loss"] == pytest.approx(expected["loss"], rel=1e-5)
    assert grouped.learning_rate == whole.learning_rate
    assert_close(grouped, whole)


@pytest.mark.slow
def test_a_stream_of_unknown_length_loses_no_rows():
    def batches():
        yield from zip(np.array_split(X[:41], 5), np.array_split(Y[:41], 5), strict=True)

    grouped, whole = dense(), dense()
    grouped.fit(batches, None, 4, 2, False, optimizer=adam(3), shuffle=False)
    whole.fit(X[:41], Y[:41], 12, 2, False, optimizer=adam(), shuffle=False)
    assert_close(grouped, whole)


@pytest.mark.slow
def test_a_fit_with_ones_own_step_weights_and_finishes_its_groups_too():
    grouped, whole = dense(), dense()
    averaging, targets = {"use_ema": True, "ema_momentum": 0.6}, np.eye(3)[Y[:41]]
    trainer = ad.Trainer(grouped, adam(3, **averaging))

    def step(x, one_hot):
        trainer.minimize(loss := -(one_hot * ad.ops.log(grouped(x))).sum(axis=1).mean())
        return {"loss": loss}

    for _ in range(2):
        grouped.fit(X[:41], targets, 4, verbose=False, step=step)
    whole.fit(X[:41], Y[:41], 12, 2, False, optimizer=adam(**averaging))
    assert_close(grouped, whole)


def test_a_fit_first_applies_a_group_that_was_left_unfinished():
    grouped, whole = dense(), dense()
    for model, batch, optimizer in ((grouped, 4, adam(3)), (whole, 12, adam())):
        model.trainer(optimizer=optimizer).step(X[:4], Y[:4])
        model.fit(X, Y, batch, verbose=False)
    assert_close(grouped, whole)


def with_step(model):
    trainer = model.trainer(loss="cross_entropy", optimizer=adam(3))
    return trainer, trainer.step


def with_minimize(model):
    trainer = ad.Trainer(model, adam(3))

    @ad.jit
    def step(x, one_hot):
        trainer.minimize(-(one_hot * ad.ops.log(model(x))).sum(axis=1).mean(), rows=len(x))

    return trainer, lambda x, y: step(x, np.eye(3)[y])


@pytest.mark.slow
@pytest.mark.parametrize("make", [with_step, with_minimize])
def test_a_trainer_weights_batches_by_their_rows_and_flushes_a_short_group(make):
    model, whole = dense(), dense()
    (trainer, step), reference = make(model), whole.trainer(optimizer=adam())
    for sizes in ([4, 2, 4], [2, 4], [4, 4, 4], [2]):
        before = model.get_weights()
        for stop, size in zip(np.cumsum(sizes), sizes, strict=True):
            assert same_weights(model, before)
            step(X[stop - size : stop], Y[stop - size : stop])
        trainer.flush()
        reference.step(X[: sum(sizes)], Y[: sum(sizes)])
        assert_close(model, whole)
        assert trainer.learning_rate == whole.learning_rate


def test_without_rows_each_call_of_minimize_counts_equally_and_a_bad_one_not_at_all():
    weight = ad.Weight(0.0)
    trainer = ad.Trainer(weight, ad.SGD(1.0, gradient_accumulation_steps=3))
    step = ad.jit(lambda x: trainer.minimize(weight * x.mean()))
    step(np.full(5, 1.0))
    with pytest.raises(ad.DivergenceError):
        step(np.full(5, np.nan))
    step(np.full(1, 2.0))
    assert float(weight) == 0
    step(np.full(1, 9.0))
    assert float(weight) == pytest.approx(-4)


def test_a_weight_that_only_some_losses_reach_is_updated_as_by_their_mean():
    weights = [ad.Weight(1.0) for _ in range(3)]
    trainer = ad.Trainer(weights, ad.SGD(0.5, weight_decay=1, gradient_accumulation_steps=2))
    ad.jit(lambda: trainer.minimize(8 * weights[0]))()
    ad.jit(lambda: trainer.minimize(4 * weights[1]))()
    assert list(map(float, weights)) == [0.5 - 2, 0.5 - 1, 1]


def test_a_pickle_in_the_middle_of_a_group_goes_on_with_the_same_bits():
    model = dense()
    model.trainer(optimizer=adam(3)).step(X[:4], Y[:4])
    copy = pickle.loads(pickle.dumps(model))
    for each in (model, copy):
        trainer = each.trainer()
        trainer.step(X[4:8], Y[4:8])
        trainer.step(X[8:12], Y[8:12])
    assert same_weights(model, copy)
    assert not same_weights(model, dense())


def test_one_step_is_no_accumulation():
    assert ad.Adam(gradient_accumulation_steps=1) == ad.Adam()


@pytest.mark.parametrize("steps", [0, -2, 2.5, "4", 1 << 40])
def test_the_number_of_steps_is_checked(steps):
    with pytest.raises(ad.AdamasError, match="gradient_accumulation_steps must be"):
        ad.SGD(gradient_accumulation_steps=steps)
