"""The moving average of the weights: who sees it, and how training goes on after they have."""

import pickle

import numpy as np
import pytest

import adamas as ad
from adamas.training import pacing
from adamas.training.checkpoints import resuming
from tests.support.networks import points, same_weights

X, Y = points(40)
AVERAGING = ad.SGD(0.3, use_ema=True, ema_momentum=0.8)


def network(*between):
    return ad.Sequential([ad.Input((4,)), ad.Dense(5, "tanh"), *between, ad.Dense(3, "softmax")], seed=0)


def fit(model, epochs, optimizer=AVERAGING, **options):
    return model.fit(X, Y, 10, epochs, False, optimizer=optimizer, shuffle=False, **options)


def averages_by_hand(model, epochs):
    """Train without averaging, and return NumPy's average of the weights after each epoch."""
    trainer, average, averages = model.trainer(optimizer=ad.SGD(0.3)), None, []
    for _ in range(epochs):
        for start in range(0, 40, 10):
            trainer.step(X[start : start + 10], Y[start : start + 10])
            weights = model.get_weights()
            average = [0.8 * old + 0.2 * new for old, new in zip(average or weights, weights, strict=True)]
        averages.append(average)
    return averages


def assert_close(weights, expected):
    for found, wanted in zip(weights, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


def test_validation_saved_models_and_the_end_of_fit_see_the_average(tmp_path):
    model, expected = network(), averages_by_hand(network(), 3)
    save = ad.ModelCheckpoint(tmp_path / "{epoch}.safetensors")
    history = fit(model, 3, validation=(X, Y), callbacks=[save], checkpoint=tmp_path / "run.safetensors")
    for epoch, average in enumerate(expected):
        saved = ad.load(tmp_path / f"{epoch + 1}.safetensors")
        assert_close(saved.get_weights(), average)
        assert saved.evaluate(X, Y)["loss"] == pytest.approx(history["val_loss"][epoch])
    assert same_weights(model, saved)
    assert same_weights(model, ad.load(tmp_path / "run.safetensors"))


@pytest.mark.slow
def test_running_statistics_are_averaged_with_the_weights():
    model = network(ad.BatchNormalization())
    fit(model, 2)
    assert_close(model.get_weights(), averages_by_hand(network(ad.BatchNormalization()), 2)[-1])


def test_a_second_fit_a_pickle_and_a_trainer_all_go_on_from_the_trained_weights():
    unbroken, model = network(), network()
    fit(unbroken, 3)
    fit(model, 1)
    model = pickle.loads(pickle.dumps(model))
    model.set_weights(model.get_weights())
    trainer = model.trainer()
    for start in range(0, 40, 10):
        trainer.step(X[start : start + 10], Y[start : start + 10])
    fit(model, 1)
    assert same_weights(model, unbroken)


@pytest.mark.slow
def test_minimize_goes_on_from_the_trained_weights_after_each_fit():
    averaged, plain = network(), network()
    for model, optimizer in ((averaged, AVERAGING), (plain, ad.SGD(0.3))):
        trainer = model.trainer(optimizer=optimizer)
        step = ad.jit(lambda x, model=model, trainer=trainer: trainer.minimize(model(x)[:, 0].mean()))
        for _ in range(2):
            fit(model, 1, optimizer)
            step(X)
    assert_close(averaged.get_weights(), plain.get_weights())


@pytest.mark.slow
@pytest.mark.parametrize("steps", [2, 4, 5])
def test_a_fit_that_died_in_a_group_or_after_an_epoch_resumes_with_the_same_bits(
    tmp_path, monkeypatch, steps
):
    optimizer = ad.Adam(0.05, use_ema=True, ema_momentum=0.8, gradient_accumulation_steps=3)
    unbroken, path = network(ad.BatchNormalization()), tmp_path / "run.safetensors"
    expected = fit(unbroken, 3, optimizer, validation=(X, Y))
    real_write, writes = resuming.Checkpoints.write, []

    def write_and_die(*arguments):
        writes.append(real_write(*arguments))
        if len(writes) > steps:
            raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(pacing, "SECONDS_IN_A_RUN", 0)
        patch.setattr(resuming.Checkpoints, "is_due", True)
        patch.setattr(resuming.Checkpoints, "write", write_and_die)
        with pytest.raises((MemoryError, ad.AdamasError)):
            fit(network(ad.BatchNormalization()), 3, optimizer, validation=(X, Y), checkpoint=path)
    resumed = network(ad.BatchNormalization())
    assert fit(resumed, 3, optimizer, validation=(X, Y), checkpoint=path, resume=True) == expected
    assert same_weights(resumed, unbroken)


def test_early_stopping_ends_with_the_best_average_and_training_starts_afresh_from_it():
    model, fresh = network(), network()
    fit(model, 9, callbacks=[ad.EarlyStopping("loss", min_delta=100, patience=2)])
    assert_close(model.get_weights(), averages_by_hand(network(), 1)[0])
    fresh.set_weights(model.get_weights())
    fit(model, 1)
    assert_close(model.get_weights(), averages_by_hand(fresh, 1)[0])


@pytest.mark.slow
@pytest.mark.parametrize("by_fit", [True, False], ids=["holding its average", "holding its trained value"])
def test_a_layer_that_is_frozen_keeps_what_it_holds(by_fit):
    model = network(ad.BatchNormalization(name="norm"))
    fit(model, 1)
    if not by_fit:
        model.trainer().step(X[:10], Y[:10])
    before = model.get_weights()
    model.freeze("norm")
    fit(model, 1)
    assert same_weights(model.get_weights()[2:6], before[2:6])
    assert not np.array_equal(model.get_weights()[0], before[0])


def test_a_trainer_lends_its_average_for_a_block():
    weight = ad.Weight([0.0, 10.0])
    trainer = ad.Trainer(weight, ad.SGD(1.0, use_ema=True, ema_momentum=0.5))
    climb = ad.jit(lambda: trainer.minimize(-weight.sum()))
    for trained, average in ((0, 0), (1, 1), (2, 1.5), (3, 2.25)):
        with pytest.raises(KeyError), trainer.averaged():  # noqa: PT012
            with trainer.averaged():
                pass
            assert weight.numpy().tolist() == [average, average + 10]
            raise KeyError
        assert weight.numpy().tolist() == [trained, trained + 10]
        climb()


def test_a_weight_that_a_loss_misses_stays_while_its_average_catches_up():
    first, second = ad.Weight(0.0), ad.Weight(0.0)
    trainer = ad.Trainer([first, second], ad.SGD(1.0, momentum=0.5, use_ema=True, ema_momentum=0.5))
    steps = [ad.jit(lambda weight=weight: trainer.minimize(-weight)) for weight in (first, second)]
    for number in (0, 0, 1):
        steps[number]()
    assert float(first) == 2.5
    with trainer.averaged():
        assert float(first) == 2.125


def test_mistakes_are_refused():
    with pytest.raises(ad.AdamasError, match="use_ema=True"):
        ad.Trainer(ad.Weight(0.0)).averaged()
    with pytest.raises(ad.AdamasError, match="outside the function"):
        ad.jit(ad.Trainer(ad.Weight(0.0), AVERAGING).averaged)()
    for name, value in (("use_ema", "yes"), ("ema_momentum", 1.5), ("ema_overwrite_frequency", 0)):
        with pytest.raises(ad.AdamasError, match=name):
            ad.Adam(**{name: value})
