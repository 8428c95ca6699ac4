"""Optimizers, with Keras's formulas. An update is a few ops, which fuse into the gradient's kernel."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

from adamas.arguments import one_of, strict
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import Value
from adamas.nn.schedules import SCHEDULES, Schedule, Settings

_TINY = 1e-37  # Less is 0 in float32, and a gradient of 0 then gives 0 / 0.
_CLIPS = ("clipnorm", "clipvalue", "global_clipnorm")


@dataclass(frozen=True)
class Optimizer(Settings, ABC):
    """A step clips the gradients, shrinks each weight by `learning_rate * weight_decay`, then updates it."""

    learning_rate: float | Schedule
    weight_decay: float | None = field(default=None, kw_only=True)
    clipnorm: float | None = field(default=None, kw_only=True)
    clipvalue: float | None = field(default=None, kw_only=True)
    global_clipnorm: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.learning_rate, SCHEDULES):
            if callable(self.learning_rate):
                names = ", ".join(schedule.__name__ for schedule in SCHEDULES)
                raise AdamasError(
                    f"learning_rate must be a number or one of Adamas's schedules ({names}), but is "
                    f"{self.learning_rate!r}. For a rule of your own, set model.learning_rate in a callback."
                )
            self._number("learning_rate", 0)
        if self.weight_decay is not None:
            self._number("weight_decay", 0)
        clips = [name for name in _CLIPS if getattr(self, name) is not None]
        if len(clips) > 1:
            raise AdamasError(f"Gradients are clipped in one way, but {' and '.join(clips)} are given.")
        for name in clips:
            self._number(name, _TINY)

    @property
    @abstractmethod
    def moments(self) -> int:
        """How many arrays, all zero at first, it keeps beside each weight."""

    @abstractmethod
    def update(self, weight: Value, gradient: Value, moments: Sequence[Value], rate: Value) -> list[Value]:
        """The new weight, then its new moments."""

    def clipped(self, gradients: Sequence[tuple[Value, Value]]) -> list[Value]:
        """Each gradient comes with the sum of its squares."""
        if self.clipvalue:
            return [ops.clip(gradient, -self.clipvalue, self.clipvalue) for gradient, _ in gradients]
        if self.clipnorm:
            return [gradient * _shrinkage(squares, self.clipnorm) for gradient, squares in gradients]
        if self.global_clipnorm and gradients:
            factor = _shrinkage(reduce(add, (squares for _, squares in gradients)), self.global_clipnorm)
            return [gradient * factor for gradient, _ in gradients]
        return [gradient for gradient, _ in gradients]

    def decayed(self, weight: Value, decay: Value) -> Value:
        """`decay` is the step's learning rate times `weight_decay`."""
        return weight - weight * decay if self.weight_decay else weight

    def learning_rates(self, steps: NDArray[Any]) -> NDArray[Any]:
        """At each step, counted from 0."""
        rate = self.learning_rate
        return rate(steps) if isinstance(rate, Schedule) else np.full(len(steps), rate)

    def corrected(self, rates: NDArray[Any], steps: NDArray[Any]) -> NDArray[Any]:
        """The `rate` that `update` takes. The host computes it, so it never needs a new kernel."""
        return rates

    def formula(self) -> Self:
        """Equal for optimizers whose step is the same graph."""
        return replace(self, learning_rate=0.0, weight_decay=float(bool(self.weight_decay)))


def square_sum(gradient: Value) -> Value:
    # Summing the last axis first keeps each float32 sum short, and lets threads share the work.
    return ops.sum(ops.sum(gradient * gradient, axis=-1) if gradient.shape else gradient * gradient)


def _shrinkage(squares: Value, most: float) -> Value:
    """The factor that brings a norm down to `most`."""
    return most / ops.maximum(ops.sqrt(squares), most)


def _running(mean: Value, latest: Value, rho: float) -> Value:
    return rho * mean + (1 - rho) * latest


@final
@strict
@dataclass(frozen=True)
class SGD(Optimizer):
    """`velocity = momentum * velocity - learning_rate * gradient`, which is added to the weight."""

    learning_rate: float | Schedule = 0.01
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("momentum", 0, 1)
        self._flag("nesterov")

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


@dataclass(frozen=True)
class _Adam(Optimizer):
    learning_rate: float | Schedule = 0.001
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-7

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("beta_1", 0, 1)
        self._number("beta_2", 0, 1)
        self._number("epsilon", _TINY)

    @property
    def moments(self) -> int:
        return 2

    def corrected(self, rates: NDArray[Any], steps: NDArray[Any]) -> NDArray[Any]:
        counts = steps + 1
        return np.asarray(rates * np.sqrt(1 - self.beta_2**counts) / (1 - self.beta_1**counts))

    def update(self, weight: Value, gradient: Value, moments: Sequence[Value], rate: Value) -> list[Value]:
        mean = moments[0] + (gradient - moments[0]) * (1 - self.beta_1)
        square = moments[1] + (gradient * gradient - moments[1]) * (1 - self.beta_2)
        return [weight - rate * mean / (ops.sqrt(square) + self.epsilon), mean, square]


@final
@strict
@dataclass(frozen=True)
class Adam(_Adam):
    """Steps along the gradient's running mean over the root of its running mean square (Kingma and Ba)."""


@final
@strict
@dataclass(frozen=True)
class AdamW(_Adam):
    """Adam, with weight decay on by default (Loshchilov and Hutter)."""

    weight_decay: float | None = 0.004


@final
@strict
@dataclass(frozen=True)
class RMSprop(Optimizer):
    """Divides the gradient by the root of its running mean square or, if `centered`, of its variance."""

    learning_rate: float | Schedule = 0.001
    rho: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-7
    centered: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("rho", 0, 1)
        self._number("momentum", 0, 1)
        self._number("epsilon", _TINY)
        self._flag("centered")

    @property
    def moments(self) -> int:
        return 1 + self.centered + bool(self.momentum)

    def update(self, weight: Value, gradient: Value, moments: Sequence[Value], rate: Value) -> list[Value]:
        spread = _running(moments[0], gradient * gradient, self.rho)
        kept = [spread]
        if self.centered:
            kept.append(mean := _running(moments[1], gradient, self.rho))
            spread = ops.maximum(spread - mean * mean, 0)  # Rounding takes a steady gradient's below 0.
        change = rate * gradient / ops.sqrt(spread + self.epsilon)
        if self.momentum:
            kept.append(change := self.momentum * moments[-1] + change)
        return [weight - change, *kept]


@final
@strict
@dataclass(frozen=True)
class Adadelta(Optimizer):
    """Scales the gradient by the running size of the changes over the running size of the gradients."""

    learning_rate: float | Schedule = 0.001
    rho: float = 0.95
    epsilon: float = 1e-7

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("rho", 0, 1)
        self._number("epsilon", _TINY)

    @property
    def moments(self) -> int:
        return 2

    def update(self, weight: Value, gradient: Value, moments: Sequence[Value], rate: Value) -> list[Value]:
        square = _running(moments[0], gradient * gradient, self.rho)
        change = ops.sqrt(moments[1] + self.epsilon) * gradient / ops.sqrt(square + self.epsilon)
        return [weight - rate * change, square, _running(moments[1], change * change, self.rho)]


@final
@strict
@dataclass(frozen=True)
class Adagrad(Optimizer):
    """Divides the gradient by the root of `initial_accumulator_value` plus all its squares so far."""

    learning_rate: float | Schedule = 0.001
    initial_accumulator_value: float = 0.1
    epsilon: float = 1e-7

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("initial_accumulator_value", 0)
        self._number("epsilon", _TINY)

    @property
    def moments(self) -> int:
        return 1

    def update(self, weight: Value, gradient: Value, moments: Sequence[Value], rate: Value) -> list[Value]:
        squares = moments[0] + gradient * gradient
        floor = self.initial_accumulator_value + self.epsilon
        return [weight - rate * gradient / ops.sqrt(squares + floor), squares]


OPTIMIZERS = (Adadelta, Adagrad, Adam, AdamW, RMSprop, SGD)


def resolve(optimizer: str | Optimizer) -> Optimizer:
    if isinstance(optimizer, Optimizer):
        return optimizer
    named = {kind.__name__.lower(): kind for kind in OPTIMIZERS}
    return one_of("optimizer", optimizer, named, ["or one with arguments, such as Adam(0.01)"])()
