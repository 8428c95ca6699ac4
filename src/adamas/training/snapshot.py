"""The last state of training that was known to be finite, to go back to if training diverges."""

import time
from typing import NoReturn

from adamas.errors import DivergenceError
from adamas.training.arrays import is_finite
from adamas.training.state import State

_SECONDS = 1.0
_MOST_SHARE = 0.02  # Of training time. Only for the largest networks does this make snapshots rarer.


class Snapshot:
    def __init__(self, state: State) -> None:
        self._state = state
        self._memory = state.weights | state.moments
        self._arrays = state.copies(self._memory)
        self._progress = state.progress
        self._due = time.perf_counter() + _SECONDS

    def renew_if_due(self) -> None:
        began = time.perf_counter()
        if began >= self._due:
            self.check()
            for name, memory in self._memory.items():
                self._arrays[name][...] = self._state.device.read(memory)
            self._progress = self._state.progress
            self._due = began + max(_SECONDS, (time.perf_counter() - began) / _MOST_SHARE)

    def check(self) -> None:
        if not all(is_finite(self._state.device.read(memory)) for memory in self._memory.values()):
            self.go_back(
                f"a weight or one of its moments was no longer finite after step {self._state.progress.step}"
            )

    def go_back(self, why: str) -> NoReturn:
        for name, memory in self._memory.items():
            self._state.device.write(memory, self._arrays[name])
        self._state.progress = self._progress
        step = self._progress.step
        raise DivergenceError(
            f"Training diverged: {why}. The weights and the optimizer are back as they were "
            f"{f'after step {step}' if step else 'before the first step'}. "
            "Lower the learning rate, or scale the inputs and targets."
        )
