"""Optimizers, with Keras's formulas. An update is a few ops, which fuse into the gradient's kernel.

To add one, subclass `Optimizer` with `moments` and `update`, give its numbers their `_RANGES`, list it in
`OPTIMIZERS`, and export it in `adamas/__init__.pyi`. Checkpoints store its class name and its fields.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.arguments import number, one_of, whole_number
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import Value
from adamas.nn.optimization.schedules import SCHEDULES, Schedule, Settings, settings_class

_TINY = 1e-37  # A smaller epsilon is 0 in float32, and a gradient of 0 would then give 0 / 0.
_MAX_FLOAT32 = float(np.finfo(np.float32).max)
_MAX_COUNT = 1 << 31
_CLIP_ARGUMENTS = ("clipnorm", "clipvalue", "global_clipnorm")
_RANGES = {
    **dict.fromkeys(("weight_decay", "initial_accumulator_value"), (0,)),
    **dict.fromkeys(("momentum", "beta_1", "beta_2", "rho", "ema_momentum"), (0, 1)),
    **dict.fromkeys(("epsilon", *_CLIP_ARGUMENTS), (_TINY,)),
}
"""The least value of each numeric argument of any optimizer, and any limit that it must stay below."""


@dataclass(frozen=True)
class Optimizer(Settings, ABC):
    """The base of all optimizers. An optimizer holds only its settings, so several models can use one.

    Each update clips the gradients, applies weight decay, the optimizer's formula and any constraints, and
    then moves the average of the weights.
    """

    learning_rate: float | Schedule
    weight_decay: float | None = field(default=None, kw_only=True)
    exclude_from_weight_decay: Sequence[str] = field(default=(), kw_only=True)
    clipnorm: float | None = field(default=None, kw_only=True)
    clipvalue: float | None = field(default=None, kw_only=True)
    global_clipnorm: float | None = field(default=None, kw_only=True)
    use_ema: bool = field(default=False, kw_only=True)
    ema_momentum: float = field(default=0.99, kw_only=True)
    ema_overwrite_frequency: int | None = field(default=None, kw_only=True)
    gradient_accumulation_steps: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.learning_rate, SCHEDULES):
            if callable(self.learning_rate):
                names = ", ".join(schedule.__name__ for schedule in SCHEDULES)
                raise AdamasError(
                    f"learning_rate must be a number or one of Adamas's schedules ({names}), but is "
                    f"{self.learning_rate!r}. For a rule of your own, set model.learning_rate in a callback."
                )
            self._set("learning_rate", number("learning_rate", self.learning_rate, 0))
        clips = [name for name in _CLIP_ARGUMENTS if getattr(self, name) is not None]
        if len(clips) > 1:
            raise AdamasError(f"Gradients are clipped in one way, but {' and '.join(clips)} are given.")
        self._check_fields(_RANGES)
        excluded = self.exclude_from_weight_decay
        if not isinstance(excluded, list | tuple) or not all(
            isinstance(part, str) and part for part in excluded
        ):
            raise AdamasError(
                "exclude_from_weight_decay must be a list of parts of weights' names, such as "
                f'["bias", "gamma"], but is {repr(excluded)[:60]}.'
            )
        self._set("exclude_from_weight_decay", tuple(excluded))
        for name in ("ema_overwrite_frequency", "gradient_accumulation_steps"):
            if (given := getattr(self, name)) is not None:
                self._set(name, whole_number(name, given))
                number(name, given, 1, _MAX_COUNT)
        if self.gradient_accumulation_steps == 1:
            self._set("gradient_accumulation_steps", None)

    @property
    @abstractmethod
    def moments(self) -> int:
        """The number of arrays of state that the optimizer keeps for each weight. They start as zeros."""

    @abstractmethod
    def update(self, weight: Value, gradient: Value, moments: Sequence[Value], rate: Value) -> list[Value]:
        """Return the new weight followed by its new moments. `rate` is the result of `corrected`."""

    def clipped(self, gradients: Sequence[tuple[Value, Value]]) -> list[Value]:
        """Return the clipped gradients, given pairs of a gradient and the sum of its squares."""
        if self.clipvalue:
            return [ops.clip(gradient, -self.clipvalue, self.clipvalue) for gradient, _ in gradients]
        if self.clipnorm:
            return [gradient * _clip_factor(squares, self.clipnorm) for gradient, squares in gradients]
        if self.global_clipnorm and gradients:
            factor = _clip_factor(reduce(add, (squares for _, squares in gradients)), self.global_clipnorm)
            return [gradient * factor for gradient, _ in gradients]
        return [gradient for gradient, _ in gradients]

    def decayed(self, name: str, weight: Value, decay: Value) -> Value:
        """Return the weight after weight decay. `decay` is the step's learning rate times `weight_decay`."""
        is_excluded = any(part in name for part in self.exclude_from_weight_decay)
        return weight - weight * decay if self.weight_decay and not is_excluded else weight

    def learning_rates(self, steps: NDArray[Any]) -> NDArray[Any]:
        """Return the learning rate at each of these steps, which count from 0."""
        rate = self.learning_rate
        return rate(steps) if isinstance(rate, Schedule) else np.full(len(steps), rate)

    def corrected(self, rates: NDArray[Any], steps: NDArray[Any]) -> NDArray[Any]:
        """Return the `rate` that `update` takes at each step: the learning rate, with any bias correction.

        The host computes it, so a new rate never needs a new kernel.
        """
        return rates


def square_sum(gradient: Value) -> Value:
    """Return the sum of the squares of all elements."""
    # Summing the last axis first keeps each float32 sum short, and lets threads share the work.
    return ops.sum(ops.sum(gradient * gradient, axis=-1) if gradient.shape else gradient * gradient)


def _clip_factor(squares: Value, max_norm: float) -> Value:
    """Return the factor that scales a gradient with this sum of squares down to `max_norm`, or 1."""
    return max_norm / ops.maximum(ops.sqrt(squares), max_norm)


def _running_mean(mean: Value, latest: Value, rho: float) -> Value:
    return rho * mean + (1 - rho) * latest


@settings_class
class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum. With `g` for the gradient, each step computes

        velocity = momentum * velocity - learning_rate * g
        weight += velocity

    Args:
        learning_rate: A number, or a schedule such as `CosineDecay`.
        momentum: The fraction of the velocity that each step keeps, at least 0 and below 1.
        nesterov: Whether to add `momentum * velocity - learning_rate * g` to the weight instead.
        weight_decay: If set, each step first multiplies every weight by `1 - learning_rate * weight_decay`.
        exclude_from_weight_decay: Weights whose names contain any of these strings do not decay.
        clipnorm: A limit for the norm of each weight's gradient. Give at most one of the three limits.
        clipvalue: A limit for the magnitude of each element of the gradients.
        global_clipnorm: A limit for the norm of all the gradients together.
        use_ema: Whether to keep a moving average of the weights, which `fit` validates and ends with.
        ema_momentum: The fraction of that average that each update keeps, at least 0 and below 1.
        ema_overwrite_frequency: If set, training goes on from the average after every so many updates.
        gradient_accumulation_steps: If set, each update uses the mean gradient of this many batches.

    Example:
        >>> model = ad.Sequential([ad.Input((1,)), ad.Dense(1, use_bias=False, kernel_initializer=0)])
        >>> _ = model.fit([[1.0]], [[1.0]], loss="mse", optimizer=ad.SGD(0.25), verbose=False)
        >>> model.get_weights()[0].item()
        0.5
    """

    learning_rate: float | Schedule = 0.01
    momentum: float = 0.0
    nesterov: bool = False

    @property
    def moments(self) -> int:
        return 1 if self.momentum else 0

    def update(self, weight: Value, gradient: Value, moments: Sequence[Value], rate: Value) -> list[Value]:
        if not self.momentum:
            return [weight - rate * gradient]
        velocity = self.momentum * moments[0] - rate * gradient
        change = self.momentum * velocity - rate * gradient if self.nesterov else velocity
        return [weight + change, velocity]


@dataclass(frozen=True)
class _Adam(Optimizer):
    learning_rate: float | Schedule = 0.001
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-7

    moments = 2

    def corrected(self, rates: NDArray[Any], steps: NDArray[Any]) -> NDArray[Any]:
        counts = steps + 1
        return np.asarray(rates * np.sqrt(1 - self.beta_2**counts) / (1 - self.beta_1**counts))

    def update(self, weight: Value, gradient: Value, moments: Sequence[Value], rate: Value) -> list[Value]:
        mean = moments[0] + (gradient - moments[0]) * (1 - self.beta_1)
        square = moments[1] + (gradient * gradient - moments[1]) * (1 - self.beta_2)
        return [weight - rate * mean / (ops.sqrt(square) + self.epsilon), mean, square]


@settings_class
class Adam(_Adam):
    """The Adam optimizer of Kingma and Ba. With `g` for the gradient, step `t`, counted from 1, computes

        m = beta_1 * m + (1 - beta_1) * g
        v = beta_2 * v + (1 - beta_2) * g**2
        weight -= learning_rate * sqrt(1 - beta_2**t) / (1 - beta_1**t) * m / (sqrt(v) + epsilon)

    Args:
        learning_rate: A number, or a schedule such as `CosineDecay`.
        beta_1: The decay of the gradient's running mean.
        beta_2: The decay of the running mean of its square.
        epsilon: A small number that keeps the divisor from 0.
        weight_decay: If set, each step first multiplies every weight by `1 - learning_rate * weight_decay`.
        exclude_from_weight_decay: Weights whose names contain any of these strings do not decay.
        clipnorm: A limit for the norm of each weight's gradient. Give at most one of the three limits.
        clipvalue: A limit for the magnitude of each element of the gradients.
        global_clipnorm: A limit for the norm of all the gradients together.
        use_ema: Whether to keep a moving average of the weights, which `fit` validates and ends with.
        ema_momentum: The fraction of that average that each update keeps, at least 0 and below 1.
        ema_overwrite_frequency: If set, training goes on from the average after every so many updates.
        gradient_accumulation_steps: If set, each update uses the mean gradient of this many batches.

    Example:
        >>> ad.Adam(3e-4, global_clipnorm=1.0).learning_rate
        0.0003
    """


@settings_class
class AdamW(_Adam):
    """`Adam` with decoupled weight decay (Loshchilov and Hutter), which is on by default.

    Args:
        learning_rate: A number, or a schedule such as `CosineDecay`.
        weight_decay: Each step first multiplies every weight by `1 - learning_rate * weight_decay`.
        beta_1: The decay of the gradient's running mean.
        beta_2: The decay of the running mean of its square.
        epsilon: A small number that keeps the divisor from 0.
        exclude_from_weight_decay: Weights whose names contain any of these strings do not decay.
        clipnorm: A limit for the norm of each weight's gradient. Give at most one of the three limits.
        clipvalue: A limit for the magnitude of each element of the gradients.
        global_clipnorm: A limit for the norm of all the gradients together.
        use_ema: Whether to keep a moving average of the weights, which `fit` validates and ends with.
        ema_momentum: The fraction of that average that each update keeps, at least 0 and below 1.
        ema_overwrite_frequency: If set, training goes on from the average after every so many updates.
        gradient_accumulation_steps: If set, each update uses the mean gradient of this many batches.

    Example:
        >>> ad.AdamW(ad.CosineDecay(1e-3, 10_000)).weight_decay
        0.004
    """

    weight_decay: float | None = 0.004


@settings_class
class RMSprop(Optimizer):
    """Divides the gradient `g` by the root of its running mean square. Each step computes

        v = rho * v + (1 - rho) * g**2
        change = momentum * change + learning_rate * g / sqrt(v + epsilon)
        weight -= change

    Args:
        learning_rate: A number, or a schedule such as `CosineDecay`.
        rho: The decay of the running means.
        momentum: The fraction of the last change that each step repeats, at least 0 and below 1.
        epsilon: A small number that keeps the divisor from 0.
        centered: Whether to use the gradient's running variance in place of `v`.
        weight_decay: If set, each step first multiplies every weight by `1 - learning_rate * weight_decay`.
        exclude_from_weight_decay: Weights whose names contain any of these strings do not decay.
        clipnorm: A limit for the norm of each weight's gradient. Give at most one of the three limits.
        clipvalue: A limit for the magnitude of each element of the gradients.
        global_clipnorm: A limit for the norm of all the gradients together.
        use_ema: Whether to keep a moving average of the weights, which `fit` validates and ends with.
        ema_momentum: The fraction of that average that each update keeps, at least 0 and below 1.
        ema_overwrite_frequency: If set, training goes on from the average after every so many updates.
        gradient_accumulation_steps: If set, each update uses the mean gradient of this many batches.

    Example:
        >>> ad.RMSprop(1e-3, momentum=0.9).rho
        0.9
    """

    learning_rate: float | Schedule = 0.001
    rho: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-7
    centered: bool = False

    @property
    def moments(self) -> int:
        return 1 + (1 if self.centered else 0) + (1 if self.momentum else 0)

    def update(self, weight: Value, gradient: Value, moments: Sequence[Value], rate: Value) -> list[Value]:
        variance = _running_mean(moments[0], gradient * gradient, self.rho)
        new_moments = [variance]
        if self.centered:
            mean = _running_mean(moments[1], gradient, self.rho)
            new_moments.append(mean)
            # Rounding can make the variance of a steady gradient negative.
            variance = ops.maximum(variance - mean * mean, 0)
        change = rate * gradient / ops.sqrt(variance + self.epsilon)
        if self.momentum:
            change = self.momentum * moments[-1] + change
            new_moments.append(change)
        return [weight - change, *new_moments]


@settings_class
class Adadelta(Optimizer):
    """Zeiler's optimizer, which scales the gradient `g` by the size of recent changes. Each step computes

        v = rho * v + (1 - rho) * g**2
        change = g * sqrt(u + epsilon) / sqrt(v + epsilon)
        u = rho * u + (1 - rho) * change**2
        weight -= learning_rate * change

    Args:
        learning_rate: A number, or a schedule such as `CosineDecay`. The paper's is 1.
        rho: The decay of the running means.
        epsilon: A small number that keeps the divisor from 0, and sets the size of the first changes.
        weight_decay: If set, each step first multiplies every weight by `1 - learning_rate * weight_decay`.
        exclude_from_weight_decay: Weights whose names contain any of these strings do not decay.
        clipnorm: A limit for the norm of each weight's gradient. Give at most one of the three limits.
        clipvalue: A limit for the magnitude of each element of the gradients.
        global_clipnorm: A limit for the norm of all the gradients together.
        use_ema: Whether to keep a moving average of the weights, which `fit` validates and ends with.
        ema_momentum: The fraction of that average that each update keeps, at least 0 and below 1.
        ema_overwrite_frequency: If set, training goes on from the average after every so many updates.
        gradient_accumulation_steps: If set, each update uses the mean gradient of this many batches.

    Example:
        >>> ad.Adadelta(1.0).rho
        0.95
    """

    learning_rate: float | Schedule = 0.001
    rho: float = 0.95
    epsilon: float = 1e-7

    moments = 2

    def update(self, weight: Value, gradient: Value, moments: Sequence[Value], rate: Value) -> list[Value]:
        square = _running_mean(moments[0], gradient * gradient, self.rho)
        change = ops.sqrt(moments[1] + self.epsilon) * gradient / ops.sqrt(square + self.epsilon)
        return [weight - rate * change, square, _running_mean(moments[1], change * change, self.rho)]


@settings_class
class Adagrad(Optimizer):
    """Divides the gradient `g` by the root of the sum of its squares so far. Each step computes

        total += g**2
        weight -= learning_rate * g / sqrt(total + epsilon)

    Args:
        learning_rate: A number, or a schedule such as `CosineDecay`.
        initial_accumulator_value: The value at which `total` starts.
        epsilon: A small number that keeps the divisor from 0.
        weight_decay: If set, each step first multiplies every weight by `1 - learning_rate * weight_decay`.
        exclude_from_weight_decay: Weights whose names contain any of these strings do not decay.
        clipnorm: A limit for the norm of each weight's gradient. Give at most one of the three limits.
        clipvalue: A limit for the magnitude of each element of the gradients.
        global_clipnorm: A limit for the norm of all the gradients together.
        use_ema: Whether to keep a moving average of the weights, which `fit` validates and ends with.
        ema_momentum: The fraction of that average that each update keeps, at least 0 and below 1.
        ema_overwrite_frequency: If set, training goes on from the average after every so many updates.
        gradient_accumulation_steps: If set, each update uses the mean gradient of this many batches.

    Example:
        >>> ad.Adagrad(0.05).initial_accumulator_value
        0.1
    """

    learning_rate: float | Schedule = 0.001
    initial_accumulator_value: float = 0.1
    epsilon: float = 1e-7

    moments = 1

    def update(self, weight: Value, gradient: Value, moments: Sequence[Value], rate: Value) -> list[Value]:
        squares = ops.minimum(moments[0] + gradient * gradient, _MAX_FLOAT32)
        floor = self.initial_accumulator_value + self.epsilon
        return [weight - rate * gradient / ops.sqrt(squares + floor), squares]


OPTIMIZERS = (Adadelta, Adagrad, Adam, AdamW, RMSprop, SGD)


def resolve(optimizer: str | Optimizer) -> Optimizer:
    """Return an optimizer as it is, or the one of this name with its default settings."""
    if isinstance(optimizer, Optimizer):
        return optimizer
    by_name = {cls.__name__.lower(): cls for cls in OPTIMIZERS}
    return one_of("optimizer", optimizer, by_name, ["or one with arguments, such as Adam(0.01)"])()
