"""The weights, batches and constants of each step, which are the same for every library."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from adamas.bench.workloads import Array

LEARNING_RATE, EPSILON = 1e-3, 1e-8
DISCOUNT, TARGET_RATE, TARGET_ENTROPY = 0.99, 0.005, -1.0
MAX_TORQUE, LOG_STD_RANGE = 2.0, (-20.0, 2.0)
LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)
VISCOSITY = 0.01 / math.pi
BATCHES = 16

Step = Callable[..., float]
"""Takes a batch's NumPy arrays, updates the weights, and returns the loss."""


@dataclass(frozen=True)
class Workload:
    networks: list[list[Array]]
    """The weights of each network, or of each part of one, in order."""
    batches: list[tuple[Array, ...]]


def sac_update(rows: int = 256, width: int = 64) -> Workload:
    """Return an actor and two critics, and transitions of Gymnasium's Pendulum under random torques.

    A batch has states, actions, rewards and next states, and the noise for the actions in either state.
    """
    random = np.random.default_rng(0)

    def observed(angle: Array, speed: Array) -> Array:
        return np.hstack([np.cos(angle), np.sin(angle), speed])

    def batch() -> tuple[Array, ...]:
        angle, speed, torque = (random.uniform(-most, most, (rows, 1)) for most in (np.pi, 8, MAX_TORQUE))
        reward = -(angle**2 + 0.1 * speed**2 + 0.001 * torque**2)
        next_speed = np.clip(speed + 0.05 * (15 * np.sin(angle) + 3 * torque), -8, 8)
        next_state = observed(angle + 0.05 * next_speed, next_speed)
        return _float32(observed(angle, speed), torque, reward, next_state, *random.normal(size=(2, rows, 1)))

    networks = [
        _network(random, inputs, width, width, outputs) for inputs, outputs in ((3, 2), (4, 1), (4, 1))
    ]
    return Workload(networks, [batch() for _ in range(BATCHES)])


def pinn(rows: int = 2048, width: int = 32) -> Workload:
    """Return a network of (x, t) for Burgers' equation.

    A batch has points inside the domain, an eighth as many on its edges, and the solution at those.
    """
    random = np.random.default_rng(0)

    def batch() -> tuple[Array, ...]:
        inside, edge = (random.uniform((-1, 0), 1, (count, 2)) for count in (rows, max(rows // 8, 2)))
        edge[::2, 0], edge[1::2, 1] = np.sign(edge[::2, 0]), 0
        return _float32(inside, edge, -np.sin(np.pi * edge[:, :1]))

    return Workload([_network(random, 2, *[width] * 4, 1)], [batch() for _ in range(BATCHES)])


def _network(random: np.random.Generator, *widths: int) -> list[Array]:
    shapes = (shape for pair in pairwise(widths) for shape in (pair, pair[1:]))
    return list(_float32(*(random.uniform(-1, 1, shape) / math.sqrt(shape[0]) for shape in shapes)))


def _float32(*arrays: Array) -> tuple[Array, ...]:
    return tuple(array.astype(np.float32) for array in arrays)
