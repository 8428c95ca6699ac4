"""The keys from which compiled steps draw their random numbers."""

import threading
from enum import IntEnum

import numpy as np

from adamas.devices.base import Array
from adamas.graph import counter
from adamas.tracing.counters import StepCounter


class Purpose(IntEnum):
    """One seed gives unrelated keys for each purpose."""

    TRAINING = 0
    FUNCTION = 1
    MODELS_FUNCTIONS = 2
    INFERENCE = 3


class RandomKeys(StepCounter):
    """Counts steps, and gives the key from which each draws its random numbers."""

    def __init__(self, seed: int, purpose: Purpose, *details: int) -> None:
        super().__init__(("uint32",))
        self._seed, self._purpose = seed, (int(purpose), *details)

    @property
    def seed(self) -> int:
        return self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._seed = seed
        self.forget_ahead()

    def compute(self, steps: range) -> list[Array]:
        key = np.random.SeedSequence([self.seed, *self._purpose]).generate_state(1)
        numbers = np.arange(steps.start, steps.stop, dtype=np.int64).astype(np.uint32)
        return [counter.mix(counter.mix(numbers) + key)]


class InferenceKeys:
    """Gives a new key for each pass of `predict` or `evaluate` through a network with random ops.

    The keys start again after each training step. So a checkpoint need not count the passes, and yet a fit
    that resumes validates with the numbers that it would have drawn.
    """

    def __init__(self, training: RandomKeys) -> None:
        self._training = training
        self._lock = threading.Lock()
        self._made_for: tuple[int, int] | None = None

    def take(self) -> Array:
        """Return the next key, in an array of one element."""
        now = seed, step = self._training.seed, self._training.count
        with self._lock:
            if now != self._made_for:
                self._made_for, self._keys = now, RandomKeys(seed, Purpose.INFERENCE, step)
            (key,) = self._keys.upcoming(1)
            self._keys.count += 1
        return key
