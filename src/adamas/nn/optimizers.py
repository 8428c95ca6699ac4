"""Optimizers, with Keras's formulas. An update is a few ops, which fuse into the gradient's kernel."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

from adamas.graph import ops
from adamas.graph.value import Value
from adamas.nn.arguments import number, one_of, strict


@dataclass(frozen=True)
class Optimizer(ABC):
    learning_rate: float

    def __post_init__(self) -> None:
        self._keep("learning_rate", 0)

    def _keep(self, name: str, *bounds: float) -> None:
        object.__setattr__(self, name, number(name, getattr(self, name), *bounds))

    @property
    @abstractmethod
    def moments(self) -> int:
        """How many arrays, all zero at first, it keeps beside each weight."""

    @abstractmethod
    def update(self, weight: Value, gradient: Value, moments: Sequence[Value], rate: Value) -> list[Value]:
        """The new weight, then its new moments."""

    def rates(self, steps: NDArray[Any]) -> NDArray[Any]:
        """The `rate` of each step, counted from 1. The host computes it, so it never needs a new kernel."""
        return np.full(len(steps), self.learning_rate)

    def formula(self) -> Self:
        """Equal for optimizers whose `update` is the same."""
        return replace(self, learning_rate=0.0)


@final
@strict
@dataclass(frozen=True)
class SGD(Optimizer):
    """`velocity = momentum * velocity - learning_rate * gradient`, which is added to the weight."""

    learning_rate: float = 0.01
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep("momentum", 0, 1)

    @property
    def moments(self) -> int:
        return 1 if self.momentum else 0

    def update(self, weight: Value, gradient: Value, moments: Sequence[Value], rate: Value) -> list[Value]:
        if not self.momentum:
            return [weight - rate * gradient]
        velocity = self.momentum * moments[0] - rate * gradient
        return [
            weight + (self.momentum * velocity - rate * gradient if self.nesterov else velocity),
            velocity,
        ]


@final
@strict
@dataclass(frozen=True)
class Adam(Optimizer):
    """Steps along the gradient's running mean over the root of its running mean square (Kingma and Ba)."""

    learning_rate: float = 0.001
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-7

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep("beta_1", 0, 1)
        self._keep("beta_2", 0, 1)
        self._keep("epsilon", 1e-37)  # Less is 0 in float32, and a gradient of 0 then gives 0 / 0.

    @property
    def moments(self) -> int:
        return 2

    def rates(self, steps: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(super().rates(steps) * np.sqrt(1 - self.beta_2**steps) / (1 - self.beta_1**steps))

    def update(self, weight: Value, gradient: Value, moments: Sequence[Value], rate: Value) -> list[Value]:
        mean = moments[0] + (gradient - moments[0]) * (1 - self.beta_1)
        square = moments[1] + (gradient * gradient - moments[1]) * (1 - self.beta_2)
        return [weight - rate * mean / (ops.sqrt(square) + self.epsilon), mean, square]


def resolve(optimizer: str | Optimizer) -> Optimizer:
    if isinstance(optimizer, Optimizer):
        return optimizer
    return one_of("optimizer", optimizer, {"adam": Adam(), "sgd": SGD()}, ["Adam(...)", "SGD(...)"])
