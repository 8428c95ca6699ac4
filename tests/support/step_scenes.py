"""Programs that users write, each of which takes a device and returns arrays that must be the CPU's."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from tests.support.guarded import assert_close


def _normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def _dense(inputs, outputs, device, **options):
    layers = [ad.Input((inputs,)), ad.Dense(5, "tanh", **options), ad.Dense(outputs)]
    return ad.Sequential(layers, seed=inputs, device=device)


def actor_and_critic_on_tensors(device):
    """Each call has new tensors, some at addresses that an earlier call's had."""
    actor, critic, target = _dense(3, 1, device), _dense(4, 1, device), _dense(4, 1, device)
    actors, critics = ad.Trainer(actor, ad.SGD(0.1)), ad.Trainer(critic, ad.Adam(0.01))

    def value(model, state):
        action = ops.sin(actor(state) + ops.random_normal((len(state), 1)))
        return model(ops.concatenate([state, action], axis=1))

    @ad.jit
    def update(state):
        critics.minimize(loss := ((value(critic, state) - 1 - value(target, -state)) ** 2).mean())
        actors.minimize(-value(critic, state).mean())
        for slow, fast in zip(target.weights, critic.weights, strict=True):
            slow.assign(0.9 * slow + 0.1 * fast)
        return loss

    losses = [float(update(ad.tensor(state, device))) for state in _normal(12, 9, 3)]
    return [np.array(losses), *actor.get_weights(), *target.get_weights()]


def gradient_penalty(device):
    layers = [ad.Conv1D(4, 2, activation="tanh"), ad.MaxPooling1D(2), ad.SimpleRNN(3), ad.Dense(1)]
    critic = ad.Sequential([ad.Input((5, 2)), *layers], seed=0, device=device)
    trainer, slope = ad.Trainer(critic, ad.SGD(0.1)), ad.grad(lambda x: critic(x).sum())
    step = ad.jit(lambda x: trainer.minimize(((slope(x) ** 2).sum((1, 2)) - 1).mean() ** 2))
    for x in _normal(2, 3, 5, 2):
        step(x)
    return critic.get_weights()


def shared_encoder_with_penalties(device):
    """It has no targets, and its last batch is short."""
    penalties = {"kernel_regularizer": ad.L1L2(0.01, 0.1), "activity_regularizer": ad.L2(0.1)}
    encoder, left, right = _dense(3, 2, device, **penalties), ad.Input((3,)), ad.Input((3,))
    pair = ad.Model([left, right], encoder(left) - encoder(right), seed=0, device=device)
    history = pair.fit(
        [*_normal(2, 11, 3)], None, 4, 2, False, loss=lambda gap: (gap**2).sum(-1), optimizer="sgd"
    )
    return [np.array(history["loss"]), *encoder.get_weights()]


def own_step_in_fit(device):
    """The second fit diverges in the middle of a run of steps."""
    model, x = _dense(3, 1, device), _normal(42, 3)
    trainer = ad.Trainer(model, ad.SGD(0.05, 0.5))

    def step(x, y):
        outputs = model(x + 0.1 * ops.random_normal(x.shape))
        trainer.minimize(loss := ((outputs - outputs.mean() - ops.log(y)) ** 2).mean())
        return {"loss": loss}

    history = model.fit(x, abs(x[:, :1]), 4, 2, False, step=step)
    weights = model.get_weights()
    with pytest.raises(ad.DivergenceError):
        model.fit(x, 25.5 - np.arange(42)[:, None], 4, 1, False, step=step, shuffle=False)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    return [np.array(history["loss"]), *weights]


SCENES = [actor_and_critic_on_tensors, gradient_penalty, shared_encoder_with_penalties, own_step_in_fit]


def check_scene(scene, device):
    for actual, expected in zip(scene(device), scene("cpu"), strict=True):
        assert_close(actual, expected, 1e-4)
