import numpy as np
import pytest

import adamas as ad
from adamas.devices.cpu.device import CpuDevice
from tests.support.networks import classifier, cnn, identity, images, points, same_weights


@pytest.mark.parametrize(("make", "data"), [(classifier, points()), (cnn, images())])
def test_steps_give_the_same_bits_as_fit_and_a_shorter_batch_compiles_nothing(make, data, monkeypatch):
    fitted, stepped, (x, y), optimizer = make(), make(), data, ad.Adam(ad.CosineDecay(0.01, 6))
    history = fitted.fit(x, y, 16, 2, False, optimizer=optimizer, shuffle=False)
    trainer, total = stepped.trainer(loss="cross_entropy", optimizer=optimizer), 0
    for start in [*range(0, len(x), 16)] * 2:
        rows = slice(start, start + 16)
        total += trainer.step(x[rows], y[rows]) * len(y[rows])
        monkeypatch.setattr(CpuDevice, "build", None)
    assert same_weights(stepped, fitted)
    assert total / len(x) == pytest.approx(sum(history["loss"]))


def test_steps_on_opencl_give_the_same_bits_as_its_fit(opencl):
    fitted, stepped, (x, y) = classifier(device=opencl), classifier(device=opencl), points()
    fitted.fit(x, y, 16, shuffle=False, verbose=False)
    trainer = stepped.trainer()
    for start in range(0, len(x), 16):
        trainer.step(x[start : start + 16], y[start : start + 16])
    assert same_weights(stepped, fitted)


def bias(model):
    return model.get_weights()[1].item()


def test_it_follows_new_weights_rates_freezing_moves_and_longer_batches():
    model = identity()
    trainer = model.trainer(loss="mae", optimizer=ad.SGD(1))
    model.learning_rate = 2
    assert (trainer.step([0], [-9]), model.predict([0]).item()) == (9, -2)
    model.set_weights([[[1]], [1]])
    assert (trainer.step([0, 0], [-9, -9], sample_weight=[1, 3]), bias(model)) == (20, -3)
    model.freeze("dense")
    assert (trainer.step([0], [-9]), bias(model)) == (6, -3)
    model.to("cpu").unfreeze("dense")
    assert (trainer.step([0], [-9]), bias(model)) == (6, -5)


def test_trainers_that_take_turns_keep_their_moments():
    model = identity()
    one, other = (model.trainer(loss="mae", optimizer=ad.SGD(rate, 0.5)) for rate in (1, 8))
    for trainer in (one, other) * 2:
        trainer.step([0], [-99])
    assert bias(model) == -(1 + 8 + 1.5 + 12)


@pytest.mark.usefixtures("no_later_snapshot")
def test_a_bad_batch_changes_nothing_and_divergence_never_undoes_set_weights():
    model = identity()
    trainer = model.trainer(loss="mse", optimizer=ad.SGD(0.5))
    trainer.step([0], [3])
    with pytest.raises(ad.AdamasError, match="Row 1 of x holds nan"):
        trainer.step([0, np.nan], [1, 1])
    assert bias(model) == 3
    model.set_weights([[[1]], [7]])
    with pytest.raises(ad.DivergenceError, match="at step 2"):
        trainer.step([1e30], [0])
    assert (bias(model), trainer.step([0], [5])) == (7, 4)


def test_a_trainers_rate_can_be_set_between_steps_but_not_in_one():
    weight = ad.Weight(0.0)
    trainer = ad.Trainer(weight, ad.SGD(ad.ExponentialDecay(1.0, 1, 0.5)))
    climb = ad.jit(lambda: trainer.minimize(-weight))
    for _ in range(2):
        climb()
    trainer.learning_rate *= 8
    climb()
    assert (float(weight), trainer.learning_rate) == (1 + 0.5 + 2, 1)
    with pytest.raises(ad.AdamasError, match="outside the function"):
        ad.jit(lambda: trainer.minimize(trainer.learning_rate * weight))()
    with pytest.raises(ad.AdamasError, match="learning_rate must be"):
        trainer.learning_rate = -1


def test_a_models_trainer_shares_its_rate_and_reading_it_changes_nothing():
    model = classifier()
    trainer = model.trainer(optimizer=ad.SGD(0.5))
    trainer.learning_rate = 0.25
    assert model.learning_rate == 0.25
    model.trainer(optimizer=ad.SGD(0.125))
    assert (trainer.learning_rate, model.learning_rate) == (0.25, 0.125)


def test_a_models_trainer_needs_a_loss_for_step_but_not_for_minimize():
    model = ad.Sequential([ad.Input((1,)), ad.Dense(1, use_bias=False, kernel_initializer=0)])
    trainer = model.trainer(optimizer=ad.SGD(0.25))
    ad.jit(lambda x: trainer.minimize(((model(x) - 1) ** 2).mean()))(np.ones((2, 1)))
    assert model.get_weights()[0].item() == 0.5
    with pytest.raises(ad.AdamasError, match="Say which loss"):
        trainer.step([[1.0]], [[1.0]])
