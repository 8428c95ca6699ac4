"""Optimizers and schedules, compared with Keras's."""

import numpy as np
import pytest

import adamas as ad
from adamas.devices.cpu.device import CpuDevice
from tests.support.networks import identity, points, same_weights

SCHEDULES = [
    ("CosineDecay", (0.1, 7), {"alpha": 0.2}),
    ("CosineDecay", (0.01, 5), {"warmup_target": 0.1, "warmup_steps": 3}),
    ("InverseTimeDecay", (0.1, 3, 0.5), {}),
    ("InverseTimeDecay", (0.1, 3, 0.5, True), {}),
    ("ExponentialDecay", (0.1, 3, 0.5), {}),
    ("ExponentialDecay", (0.1, 3, 0.5), {"staircase": True}),
    ("PiecewiseConstantDecay", ([0, 4], [0.1, 0.03, 0.01]), {}),
]


def small(device="cpu"):
    return ad.Sequential([ad.Input((4,)), ad.Dense(5, "tanh"), ad.Dense(3)], seed=0, device=device)


def assert_steps_agree(keras, ours, theirs, device="cpu"):
    model, x = small(device), points(48)[0]
    y, start, layers = 3 * x[:, :3], model.get_weights(), keras.layers
    peer = keras.Sequential([keras.Input((4,)), layers.Dense(5, "tanh"), layers.Dense(3)])
    peer.set_weights(start)
    peer.compile(theirs, "mse")
    for first in range(0, 48, 8):
        peer.train_on_batch(x[first : first + 8], y[first : first + 8])
    theirs.finalize_variable_values(peer.trainable_variables)  # As Keras's fit ends.
    model.fit(x, y, 8, loss="mse", optimizer=ours, shuffle=False, verbose=False)
    for old, new, wanted in zip(start, model.get_weights(), peer.get_weights(), strict=True):
        # The changes are compared, to within the rounding of six updates of a weight near 1.
        assert np.abs(wanted - old).max() > 1e-3
        np.testing.assert_allclose(new - old, wanted - old, rtol=1e-4, atol=4e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("SGD", (0.05, 0.9, True), {"weight_decay": 0.3}),
        ("SGD", (), {"clipvalue": 0.3}),
        ("SGD", (), {"clipnorm": 1.5}),
        ("SGD", (), {"global_clipnorm": 5.0}),
        ("Adam", (), {}),
        ("AdamW", (), {}),
        ("AdamW", (0.01, 0.5, 0.8, 0.9, 0.01), {"global_clipnorm": 1}),
        ("RMSprop", (), {}),
        ("RMSprop", (0.01, 0.8, 0.5, 0.01), {}),
        ("RMSprop", (0.01,), {"centered": True, "momentum": 0.5}),
        ("Adadelta", (1.0,), {}),
        ("Adagrad", (), {}),
        ("Adagrad", (0.1, 0.0, 0.01), {}),
        ("AdamW", (0.01, 0.5), {"gradient_accumulation_steps": 2, "clipnorm": 1.5}),
        ("SGD", (0.05,), {"use_ema": True, "ema_momentum": 0.7}),
        ("SGD", (0.05, 0.5), {"use_ema": True, "ema_momentum": 0.7, "ema_overwrite_frequency": 4}),
    ],
    ids=str,
)
def test_the_first_steps_are_keras_s(keras, name, arguments, options):
    assert_steps_agree(
        keras, *(getattr(each, name)(*arguments, **options) for each in (ad, keras.optimizers))
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adadelta", "Adagrad"])
def test_the_defaults_are_keras_s(keras, name):
    ours, theirs = vars(getattr(ad, name)()), getattr(keras.optimizers, name)().get_config()
    assert not ours.pop("exclude_from_weight_decay")  # In Keras, a method sets this.
    assert ours == pytest.approx({key: theirs[key] for key in ours})


@pytest.mark.slow
@pytest.mark.parametrize(("name", "arguments", "options"), SCHEDULES, ids=str)
def test_a_schedule_is_keras_s(keras, name, arguments, options):
    ours, theirs = (getattr(each, name)(*arguments, **options) for each in (ad, keras.optimizers.schedules))
    assert ours(range(12)).tolist() == pytest.approx([float(theirs(step)) for step in range(12)], abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("on_opencl", [False, True])
def test_a_schedule_drives_the_update_and_the_decay_from_step_0(keras, on_opencl, request):
    name, arguments, options = SCHEDULES[1]
    ours, theirs = (
        optimizers.AdamW(getattr(home, name)(*arguments, **options), 0.5, 0.8, 0.9, 0.01, global_clipnorm=1)
        for optimizers, home in ((ad, ad), (keras.optimizers, keras.optimizers.schedules))
    )
    assert_steps_agree(keras, ours, theirs, request.getfixturevalue("opencl") if on_opencl else "cpu")


def test_setting_the_rate_keeps_the_moments_and_compiles_nothing(monkeypatch):
    by_hand, scheduled, data = small(), small(), (points(16)[0], np.ones((16, 3)))
    by_hand.fit(*data, 8, loss="mse", optimizer=ad.Adam(0.5), verbose=False)
    schedule = ad.PiecewiseConstantDecay([1], [0.5, 0.125])
    scheduled.fit(*data, 8, 2, loss="mse", optimizer=ad.Adam(schedule), verbose=False)
    monkeypatch.setattr(CpuDevice, "build", None)
    by_hand.learning_rate = 0.125
    by_hand.fit(*data, 8, verbose=False)
    assert same_weights(by_hand, scheduled)
    assert by_hand.learning_rate == scheduled.learning_rate == 0.125
    by_hand.fit(*data, 8, optimizer=ad.Adam(ad.CosineDecay(0.25, 4)), verbose=False)
    assert by_hand.learning_rate == pytest.approx(0.125)


def test_a_rate_that_cannot_be_set_is_refused():
    model = identity()
    assert model.learning_rate is None
    with pytest.raises(ad.AdamasError, match="no optimizer yet"):
        model.learning_rate = 0.1
    model.fit([0], [0], loss="mae", optimizer=ad.SGD(0), verbose=False)
    for rate, message in ((0.1, "cannot be scaled"), (-1, "at least 0")):
        with pytest.raises(ad.AdamasError, match=message):
            model.learning_rate = rate
    assert model.learning_rate == 0


@pytest.mark.parametrize("clip", ["clipnorm", "global_clipnorm"])
def test_a_gradient_of_zero_survives_clipping(clip):
    model = identity()
    model.fit([1], [1], loss="mse", optimizer=ad.SGD(1, **{clip: 1}), verbose=False)
    assert same_weights(model, identity())


def test_centered_rmsprop_survives_a_steady_gradient():
    model, scale = identity(), 777.7
    optimizer = ad.RMSprop(1e-12, rho=0.6, centered=True)
    model.fit(np.full(200, scale), np.zeros(200), 1, loss="mae", optimizer=optimizer, verbose=False)
    assert model.get_weights()[0].item() < 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ad.Adam(clipnorm=1, clipvalue=1), "clipnorm and clipvalue"),
        (lambda: ad.SGD(global_clipnorm=0), "global_clipnorm must be"),
        (lambda: ad.AdamW(weight_decay=-1), "weight_decay must be"),
        (lambda: ad.RMSprop(rho=1.5), "rho must be"),
        (lambda: ad.RMSprop(centered="no"), "centered must be True or False"),
        (lambda: ad.Adadelta(amsgrad=True), "does not support the argument amsgrad"),
        (lambda: ad.Adam(lambda step: 0.1), "set model.learning_rate in a callback"),
        (lambda: ad.CosineDecay(0.1, 0), "decay_steps must be"),
        (lambda: ad.CosineDecay(0.1, 10, warmup_steps=5), "needs warmup_target"),
        (lambda: ad.ExponentialDecay(0.1, 10), "missing .* 'decay_rate'"),
        (lambda: ad.PiecewiseConstantDecay([1, 2], [1, 2]), "2 boundaries need 3 values"),
        (lambda: ad.PiecewiseConstantDecay([2, 2], [1, 2, 3]), "must be rising"),
        (lambda: ad.PiecewiseConstantDecay(2, [1, 2]), "must be a list"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ad.AdamasError, match=message):
        make()


def test_adagrads_sum_of_squares_stays_finite_under_the_largest_gradients():
    weight = ad.Weight(0.0)
    trainer = ad.Trainer(weight, ad.Adagrad(1.0))
    step = ad.jit(lambda: trainer.minimize(9e18 * weight))
    for _ in range(5):  # The fifth square would overflow, and an infinite sum would stop the weight for good.
        step()
    before = float(weight)
    step()
    assert float(weight) - before == pytest.approx(-9e18 / np.sqrt(np.finfo(np.float32).max), rel=1e-5)
