import runpy
import sys
from itertools import islice

import numpy as np
import pytest

from tests.support.twins import assert_same_changes, copies, dense_network, minimizer


def test_the_first_updates_are_pytorchs(torch, example):
    dqn, control, random = example("dqn"), example("control"), np.random.default_rng(0)
    agent, buffer = dqn.Agent(), control.ReplayBuffer(300, random)
    for transition in islice(control.transitions("CartPole-v1", lambda _: random.integers(2), 0), 400):
        buffer.add(transition)
    agent.target.set_weights(dqn.q_network(1, "cpu").get_weights())  # The two must disagree on some actions.
    weights = agent.q.weights + agent.target.weights
    q, target, starts = copies(torch, agent.q), copies(torch, agent.target), [w.numpy() for w in weights]
    minimize = minimizer(torch, q, 1e-3, max_norm=10)

    for _ in range(5):
        batch = buffer.sample(dqn.BATCH)
        state, action, reward, next_state, is_final = (torch.tensor(part).double() for part in batch)
        assert is_final.any()
        with torch.no_grad():
            best = dense_network(q, next_state, torch.relu).argmax(1, keepdim=True)
            next_value = dense_network(target, next_state, torch.relu).gather(1, best)[:, 0]
        value = dense_network(q, state, torch.relu).gather(1, action.long()[:, None])[:, 0]
        minimize(loss := torch.nn.functional.mse_loss(value, reward + 0.99 * (1 - is_final) * next_value))
        with torch.no_grad():
            for slow, fast in zip(target, q, strict=True):
                slow.lerp_(fast, 0.01)
        assert agent.update(*batch) == pytest.approx(loss.item(), rel=1e-5)
    assert_same_changes(weights, q + target, starts)


@pytest.mark.slow
def test_the_script_soon_beats_random_pushes(example, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["dqn", "--steps", "3000", "--episodes", "5"])
    runpy.run_path(example("dqn").__file__, run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 50  # They keep the pole up for about 22 steps.
