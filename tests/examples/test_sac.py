import runpy
import sys
from itertools import islice

import numpy as np
import pytest

from tests.support.twins import assert_same_changes, copies, dense_network, minimizer, revealing_noise


def test_the_first_updates_are_pytorchs(torch, example):
    sac, control, random = example("sac"), example("control"), np.random.default_rng(0)
    agent, buffer = sac.Agent(), control.ReplayBuffer(300, random)
    for transition in islice(control.transitions("Pendulum-v1", lambda _: random.uniform(-2, 2, 1), 0), 300):
        buffer.add(transition)
    agent.log_temperature.assign(-0.5)
    agent.targets[0].set_weights(sac.network(4, 1, 9, "cpu").get_weights())
    agent.targets[1].set_weights(sac.network(4, 1, 10, "cpu").get_weights())
    models = [agent.actor, *agent.critics, *agent.targets]
    weights = [agent.log_temperature, *(weight for model in models for weight in model.weights)]
    starts, update = [weight.numpy() for weight in weights], revealing_noise(agent.update)

    log_temperature = torch.tensor(-0.5, dtype=torch.float64, requires_grad=True)
    actor, *networks = (copies(torch, model) for model in models)
    critics, targets = networks[:2], networks[2:]
    train_actor, train_critics, train_temperature = (
        minimizer(torch, each, 1e-3) for each in (actor, critics[0] + critics[1], [log_temperature])
    )

    def sample(state, noise):
        mean, log_deviation = dense_network(actor, state, torch.relu).chunk(2, 1)
        gaussian = torch.distributions.Normal(mean, log_deviation.clamp(-20, 2).exp())
        drawn = mean + gaussian.stddev * torch.tensor(noise)
        return drawn.tanh(), (gaussian.log_prob(drawn) - torch.log(1 - drawn.tanh() ** 2))[:, 0]

    def values(pair, state, action):
        return [dense_network(each, torch.cat([state, action], 1), torch.relu)[:, 0] for each in pair]

    for _ in range(5):
        batch = buffer.sample(sac.BATCH)
        results, (next_noise, noise) = update(*batch)
        state, torque, reward, next_state, _ = (torch.tensor(part).double() for part in batch)
        with torch.no_grad():
            temperature, (action, log_density) = log_temperature.exp(), sample(next_state, next_noise)
            next_value = torch.minimum(*values(targets, next_state, action)) - temperature * log_density
        errors = [value - reward - 0.99 * next_value for value in values(critics, state, torque / 2)]
        train_critics(critic_loss := sum(error.square().mean() for error in errors))
        action, log_density = sample(state, noise)
        actor_loss = (temperature * log_density - torch.minimum(*values(critics, state, action))).mean()
        train_actor(actor_loss)
        train_temperature(-(log_temperature * (log_density.detach() - 1)).mean())
        with torch.no_grad():
            for slow, fast in zip(targets[0] + targets[1], critics[0] + critics[1], strict=True):
                slow.lerp_(fast, 0.005)
        assert results["critic_loss"] == pytest.approx(critic_loss.item(), rel=1e-5)
        assert results["actor_loss"] == pytest.approx(actor_loss.item(), rel=1e-4)
    twins = [log_temperature, *actor, *(twin for network in networks for twin in network)]
    assert_same_changes(weights, twins, starts)


@pytest.mark.slow
def test_the_script_trains_and_reports(example, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["sac", "--steps", "1100", "--episodes", "2"])
    agent = runpy.run_path(example("sac").__file__, run_name="__main__")["agent"]
    assert -3300 < float(capsys.readouterr().out.split()[-1]) < 0
    assert float(agent.log_temperature) < -0.05  # A new policy is more random than it needs to be.
