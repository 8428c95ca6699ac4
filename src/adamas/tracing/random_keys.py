"""The keys from which compiled steps draw their random numbers."""

from enum import IntEnum

import numpy as np

from adamas.devices.base import Array
from adamas.graph import counter
from adamas.tracing.step import StepCounter


class Purpose(IntEnum):
    """One seed gives unrelated keys for each purpose."""

    TRAINING = 0
    FUNCTION = 1
    MODELS_FUNCTIONS = 2


class RandomKeys(StepCounter):
    """Counts steps, and gives the key from which each draws its random numbers."""

    dtypes = ("uint32",)

    def __init__(self, seed: int, purpose: Purpose, *details: int) -> None:
        super().__init__()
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
