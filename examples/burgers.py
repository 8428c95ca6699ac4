"""A physics-informed network, which solves Burgers' equation from the equation alone.

The problem is u_t + u u_x = (0.01 / pi) u_xx for x from -1 to 1 and t from 0 to 1, with u = -sin(pi x) at the
start and u = 0 at both ends. A steep front forms at x = 0.
"""

import argparse

import numpy as np

import adamas as ad
from adamas import ops

VISCOSITY = 0.01 / np.pi
STEPS, POINTS = 40_000, 1024


def make_model(seed=0, device="cpu"):
    layers = [*(ad.Dense(32, "tanh") for _ in range(4)), ad.Dense(1)]
    return ad.Sequential([ad.Input((2,)), *layers], seed=seed, device=device)


def solution(model):
    """Return u(x, t), which meets the initial and boundary conditions whatever the network gives."""

    def u(x, t):
        return t * (1 - x**2) * model(ops.stack([x, 2 * t - 1], 1))[:, 0] - ops.sin(np.pi * x)

    return u


def derivative(function, argument):
    """Each point's result depends on that point alone, so the gradient of their sum holds each one's own."""
    return ad.grad(lambda x, t: function(x, t).sum(), argument)


def make_step(model, steps=STEPS, points=POINTS):
    optimizer = ad.Adam(ad.CosineDecay(0.005, steps), beta_2=0.99, global_clipnorm=1)
    trainer, u = ad.Trainer(model, optimizer), solution(model)
    u_x, u_t = derivative(u, 0), derivative(u, 1)
    u_xx = derivative(u_x, 0)

    @ad.jit
    def step():
        x, t = ops.random_uniform((points,), -1, 1), ops.random_uniform((points,))
        residual = u_t(x, t) + u(x, t) * u_x(x, t) - VISCOSITY * u_xx(x, t)
        trainer.minimize(loss := (residual**2).mean())
        return {"loss": loss, "x": x, "t": t}

    return step


def exact(x, t):
    """Return the Cole-Hopf solution, whose two integrals are found by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    angle = np.pi * (x[:, None] - np.sqrt(4 * VISCOSITY * t[:, None]) * nodes)
    terms = weights * np.exp(-np.cos(angle) / (2 * np.pi * VISCOSITY))
    return -(np.sin(angle) * terms).sum(1) / terms.sum(1)


def relative_error(model):
    """Return the relative L2 error on a grid of 256 places and 100 times."""
    x, t = (axis.ravel() for axis in np.meshgrid(np.linspace(-1, 1, 256), np.linspace(0, 0.99, 100)))
    wanted = exact(x, t)
    return float(np.linalg.norm(ad.jit(solution(model))(x, t) - wanted) / np.linalg.norm(wanted))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--points", type=int, default=POINTS, help="how many random points each step draws")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    model = make_model(args.seed, args.device)
    step = make_step(model, args.steps, args.points)
    for number in range(1, args.steps + 1):
        loss = step()["loss"]
        if number % 5000 == 0:
            print(f"step {number}: loss {loss:.2e}, error {relative_error(model):.2e}", flush=True)
    print(f"relative_error {relative_error(model):.2e}")
