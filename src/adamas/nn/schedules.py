"""Learning rates that follow the step number, with Keras's formulas. The host computes them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from adamas.arguments import flag, number, strict, whole
from adamas.errors import AdamasError


@dataclass(frozen=True)
class Settings:
    """A value whose checked arguments are plain Python, so that equal ones compare and save alike."""

    def _keep(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _number(self, name: str, *bounds: float) -> None:
        self._keep(name, number(name, getattr(self, name), *bounds))

    def _flag(self, name: str) -> None:
        self._keep(name, flag(name, getattr(self, name)))


class Schedule(Settings, ABC):
    def __call__(self, step: ArrayLike) -> NDArray[Any]:
        """The rate at a step, or at each of several. An optimizer's first step is 0."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(self._rates(np.asarray(step, np.float64)))

    @abstractmethod
    def _rates(self, steps: NDArray[Any]) -> Any: ...


@final
@strict
@dataclass(frozen=True)
class CosineDecay(Schedule):
    """Half a cosine down to `alpha` times the peak, after a straight rise to `warmup_target` if given."""

    initial_learning_rate: float
    decay_steps: float
    alpha: float = 0.0
    warmup_target: float | None = field(default=None, kw_only=True)
    warmup_steps: float = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        self._number("initial_learning_rate", 0)
        self._number("decay_steps", 1)
        self._number("alpha", 0)
        self._number("warmup_steps", 0)
        if self.warmup_target is not None:
            self._number("warmup_target", 0)
        elif self.warmup_steps:
            raise AdamasError("warmup_steps needs warmup_target, the rate at which the warm-up ends.")

    def _rates(self, steps: NDArray[Any]) -> Any:
        start = self.initial_learning_rate
        peak = start if self.warmup_target is None else self.warmup_target
        share = np.minimum((steps - self.warmup_steps) / self.decay_steps, 1)
        falling = peak * (self.alpha + (1 - self.alpha) * (1 + np.cos(np.pi * share)) / 2)
        rising = start + (peak - start) * steps / (self.warmup_steps or 1)
        return np.where(steps < self.warmup_steps, rising, falling)


@dataclass(frozen=True)
class _ByPeriods(Schedule):
    initial_learning_rate: float
    decay_steps: float
    decay_rate: float
    staircase: bool = False

    def __post_init__(self) -> None:
        self._number("initial_learning_rate", 0)
        self._number("decay_steps", 1)
        self._number("decay_rate", 0)
        self._flag("staircase")

    def _periods(self, steps: NDArray[Any]) -> Any:
        return steps // self.decay_steps if self.staircase else steps / self.decay_steps


@final
@strict
@dataclass(frozen=True)
class InverseTimeDecay(_ByPeriods):
    """`initial_learning_rate / (1 + decay_rate * step / decay_steps)`. A staircase counts whole periods."""

    def _rates(self, steps: NDArray[Any]) -> Any:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(steps))


@final
@strict
@dataclass(frozen=True)
class ExponentialDecay(_ByPeriods):
    """`initial_learning_rate * decay_rate ** (step / decay_steps)`. A staircase counts whole periods."""

    def _rates(self, steps: NDArray[Any]) -> Any:
        return self.initial_learning_rate * self.decay_rate ** self._periods(steps)


@final
@strict
@dataclass(frozen=True)
class PiecewiseConstantDecay(Schedule):
    """`values[i]` up to and including step `boundaries[i]`, and the last value after the last boundary."""

    boundaries: Sequence[int]
    values: Sequence[float]

    def __post_init__(self) -> None:
        self._keep("boundaries", tuple(whole("A boundary", b, 0) for b in self._items("boundaries")))
        self._keep("values", tuple(number("Each of values", v, 0) for v in self._items("values")))
        if len(self.values) != len(self.boundaries) + 1:
            raise AdamasError(
                f"{len(self.boundaries)} boundaries need {len(self.boundaries) + 1} values, "
                f"but there are {len(self.values)}."
            )
        if any(a >= b or b >= 2**63 for a, b in pairwise((-1, *self.boundaries))):
            raise AdamasError(f"boundaries must be rising step numbers, but are {list(self.boundaries)}.")

    def _items(self, name: str) -> Sequence[object]:
        given = getattr(self, name)
        items = given.tolist() if isinstance(given, np.ndarray) else given
        if not isinstance(items, list | tuple | range):
            raise AdamasError(f"{name} must be a list of numbers, but is {given!r}.")
        return items

    def _rates(self, steps: NDArray[Any]) -> Any:
        return np.asarray(self.values)[np.searchsorted(self.boundaries, steps)]


SCHEDULES = (CosineDecay, ExponentialDecay, InverseTimeDecay, PiecewiseConstantDecay)
