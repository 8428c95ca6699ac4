import runpy
import sys

import numpy as np
import pytest

from tests.support.guarded import assert_close
from tests.support.twins import assert_same_changes, copies, dense_network, minimizer


def test_the_first_updates_are_pytorchs(torch, example):
    burgers = example("burgers")
    model = burgers.make_model()
    step, twin, starts = burgers.make_step(model, points=128), copies(torch, model), model.get_weights()
    minimize = minimizer(torch, twin, 0.005, max_norm=1, beta_2=0.99)

    for _ in range(5):
        results = step()
        x, t = (torch.tensor(results[name]).double().requires_grad_() for name in "xt")
        network = dense_network(twin, torch.stack([x, 2 * t - 1], 1), torch.tanh)[:, 0]
        u = t * (1 - x**2) * network - torch.sin(torch.pi * x)
        u_x, u_t = torch.autograd.grad(u.sum(), (x, t), create_graph=True)
        (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
        minimize(loss := ((u_t + u * u_x - 0.01 / torch.pi * u_xx) ** 2).mean())
        assert results["loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert_same_changes(model.weights, twin, starts)


def test_the_exact_solution_has_the_known_front_and_solves_the_equation(example):
    exact, step = example("burgers").exact, 1e-5
    x, t = np.linspace(-1, 1, 501), np.full(501, 0.7)
    assert_close(exact(x, 0 * t), -np.sin(np.pi * x), 1e-12)
    u, left, right = exact(x, t), exact(x - step, t), exact(x + step, t)
    u_t = (exact(x, t + step) - exact(x, t - step)) / (2 * step)
    diffusion = 0.01 / np.pi * (left - 2 * u + right) / step**2
    assert_close(u_t + u * (right - left) / (2 * step), diffusion, 1e-4)
    assert abs(u[[0, 250, -1]]).max() < 1e-12 < 0.5 < u[240]


@pytest.mark.slow
def test_a_short_run_nears_the_exact_solution(example, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["burgers", "--steps", "3000", "--points", "128", "--device", "cpu"])
    runpy.run_path(example("burgers").__file__, run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 0.3  # It starts at about 0.6.
