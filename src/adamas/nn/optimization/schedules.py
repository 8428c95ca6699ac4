"""Learning rates that are a function of the step number, with Keras's formulas. The host computes them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import Any, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike, NDArray

from adamas.arguments import flag, number, strict, whole_number
from adamas.errors import AdamasError

SettingsType = TypeVar("SettingsType", bound="Settings")

_RANGES = {
    **dict.fromkeys(("initial_learning_rate", "alpha", "decay_rate", "warmup_target", "warmup_steps"), (0,)),
    "decay_steps": (1,),
}


@dataclass(frozen=True)
class Settings:
    """The base of optimizers and schedules. It stores arguments as plain Python, so equal ones save alike."""

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _check_fields(self, ranges: Mapping[str, tuple[float, ...]]) -> None:
        """Check the switches, and each number that `ranges` gives a least value and perhaps a limit for."""
        for argument in fields(self):
            name, value = argument.name, getattr(self, argument.name)
            is_unset = value is None and "None" in str(argument.type)
            if argument.type == "bool":
                self._set(name, flag(name, value))
            elif name in ranges and not is_unset:
                self._set(name, number(name, value, *ranges[name]))


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def settings_class(cls: type[SettingsType]) -> type[SettingsType]:
    """Make an optimizer or a schedule a frozen dataclass that names unknown arguments."""
    return strict(dataclass(frozen=True)(cls))


class Schedule(Settings, ABC):
    """The base of learning rate schedules. An optimizer takes one as its `learning_rate`."""

    def __call__(self, step: ArrayLike) -> NDArray[Any]:
        """Return the learning rate at a step, or at each of an array of steps. The first step is 0.

        Example:
            >>> ad.ExponentialDecay(1.0, 10, 0.5)([0, 10]).tolist()
            [1.0, 0.5]
        """
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(self._rates(np.asarray(step, np.float64)))

    @abstractmethod
    def _rates(self, steps: NDArray[Any]) -> Any: ...


@settings_class
class CosineDecay(Schedule):
    """A learning rate that falls along half a cosine, after an optional linear warm-up.

    With `t` going from 0 to 1 over `decay_steps`, the rate is `peak * (alpha + (1 - alpha) * (1 + cos(pi *
    t)) / 2)`, and it then stays at `peak * alpha`.

    Args:
        initial_learning_rate: The rate at step 0, which is also the peak if there is no warm-up.
        decay_steps: The number of steps that the fall takes. A step is one batch.
        alpha: The final rate, as a fraction of the peak.
        warmup_target: The peak that the warm-up rises to, or None for no warm-up.
        warmup_steps: The number of steps that the warm-up takes.

    Example:
        >>> schedule = ad.CosineDecay(0.0, 100, warmup_target=0.5, warmup_steps=10)
        >>> schedule([0, 10, 60, 110]).round(3).tolist()
        [0.0, 0.5, 0.25, 0.0]
        >>> optimizer = ad.Adam(schedule)
    """

    initial_learning_rate: float
    decay_steps: float
    alpha: float = 0.0
    warmup_target: float | None = field(default=None, kw_only=True)
    warmup_steps: float = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        self._check_fields(_RANGES)
        if self.warmup_steps and self.warmup_target is None:
            raise AdamasError("warmup_steps needs warmup_target, the rate at which the warm-up ends.")

    def _rates(self, steps: NDArray[Any]) -> Any:
        start = self.initial_learning_rate
        peak = start if self.warmup_target is None else self.warmup_target
        progress = np.minimum((steps - self.warmup_steps) / self.decay_steps, 1)
        falling = peak * (self.alpha + (1 - self.alpha) * (1 + np.cos(np.pi * progress)) / 2)
        rising = start + (peak - start) * steps / (self.warmup_steps or 1)
        return np.where(steps < self.warmup_steps, rising, falling)


@dataclass(frozen=True)
class _PeriodicDecay(Schedule):
    initial_learning_rate: float
    decay_steps: float
    decay_rate: float
    staircase: bool = False

    def __post_init__(self) -> None:
        self._check_fields(_RANGES)

    def _periods(self, steps: NDArray[Any]) -> Any:
        return steps // self.decay_steps if self.staircase else steps / self.decay_steps


@settings_class
class InverseTimeDecay(_PeriodicDecay):
    """The learning rate `initial_learning_rate / (1 + decay_rate * step / decay_steps)`.

    Args:
        initial_learning_rate: The rate at step 0.
        decay_steps: The number of steps in one period. A step is one batch.
        decay_rate: How much the divisor grows in each period.
        staircase: Whether the rate changes only at the end of each period.

    Example:
        >>> ad.InverseTimeDecay(1.0, 10, 1.0)([0, 10, 30]).tolist()
        [1.0, 0.5, 0.25]
    """

    def _rates(self, steps: NDArray[Any]) -> Any:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(steps))


@settings_class
class ExponentialDecay(_PeriodicDecay):
    """The learning rate `initial_learning_rate * decay_rate ** (step / decay_steps)`.

    Args:
        initial_learning_rate: The rate at step 0.
        decay_steps: The number of steps in one period. A step is one batch.
        decay_rate: The factor by which the rate changes in each period.
        staircase: Whether the rate changes only at the end of each period.

    Example:
        >>> ad.ExponentialDecay(1.0, 10, 0.5, staircase=True)([0, 9, 10, 20]).tolist()
        [1.0, 1.0, 0.5, 0.25]
    """

    def _rates(self, steps: NDArray[Any]) -> Any:
        return self.initial_learning_rate * self.decay_rate ** self._periods(steps)


@settings_class
class PiecewiseConstantDecay(Schedule):
    """A learning rate that is `values[i]` up to and including step `boundaries[i]`.

    Args:
        boundaries: Step numbers, in ascending order. A step is one batch.
        values: The rates. There is one more than boundaries, and the last holds after the last boundary.

    Example:
        >>> ad.PiecewiseConstantDecay([100], [0.1, 0.01])([0, 100, 101]).tolist()
        [0.1, 0.1, 0.01]
    """

    boundaries: Sequence[int]
    values: Sequence[float]

    def __post_init__(self) -> None:
        self._set("boundaries", tuple(whole_number("A boundary", b, 0) for b in self._as_list("boundaries")))
        self._set("values", tuple(number("Each of values", v, 0) for v in self._as_list("values")))
        if len(self.values) != len(self.boundaries) + 1:
            raise AdamasError(
                f"{len(self.boundaries)} boundaries need {len(self.boundaries) + 1} values, "
                f"but there are {len(self.values)}."
            )
        if any(a >= b or b >= 2**63 for a, b in pairwise((-1, *self.boundaries))):
            raise AdamasError(f"boundaries must be rising step numbers, but are {list(self.boundaries)}.")

    def _as_list(self, name: str) -> Sequence[object]:
        argument = getattr(self, name)
        items = argument.tolist() if isinstance(argument, np.ndarray) else argument
        if not isinstance(items, list | tuple | range):
            raise AdamasError(f"{name} must be a list of numbers, but is {argument!r}.")
        return items

    def _rates(self, steps: NDArray[Any]) -> Any:
        return np.asarray(self.values)[np.searchsorted(self.boundaries, steps)]


SCHEDULES = (CosineDecay, ExponentialDecay, InverseTimeDecay, PiecewiseConstantDecay)
