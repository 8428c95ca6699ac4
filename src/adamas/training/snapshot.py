"""The last state of training that was known to be finite, to go back to if training diverges."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import numpy as np

from adamas.devices.base import Array, Memory
from adamas.devices.choice import open_device
from adamas.errors import AdamasError, DivergenceError
from adamas.training.inputs.array_checks import is_finite
from adamas.training.state import State

_SECONDS = 1.0
_MOST_SHARE = 0.02  # Of training time. Only for the largest networks does this make snapshots rarer.


class Snapshot:
    def __init__(self, state: State) -> None:
        self._state = state
        self._arrays: dict[str, Array] = {}
        self.take()
        self._due = time.perf_counter() + _SECONDS

    @property
    def _memory(self) -> dict[str, Memory]:
        return self._state.weights | self._state.moments

    def take(self) -> None:
        state = self._state
        # All is read before any is kept, so that a device that fails meanwhile leaves the last one whole.
        arrays = {name: state.device.read(memory) for name, memory in self._memory.items()}
        self._settings = (
            state.progress,
            state.optimizer,
            state.moments,
            state.default_losses,
            state.preprocessing,
        )
        for name, array in arrays.items():
            if name not in self._arrays:
                self._arrays[name] = np.empty_like(array)
            self._arrays[name][...] = array

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self._due

    def renew(self) -> None:
        began = time.perf_counter()
        self.check()
        self.take()
        self._due = began + max(_SECONDS, (time.perf_counter() - began) / _MOST_SHARE)

    def check(self) -> None:
        if not all(is_finite(self._state.device.read(memory)) for memory in self._memory.values()):
            self.go_back(
                f"a weight or one of its moments was no longer finite after step {self._state.progress.step}"
            )

    def go_back(self, why: str) -> NoReturn:
        self._restore()
        raise DivergenceError(
            f"Training diverged: {why}. {self._outcome()} "
            "Lower the learning rate, or scale the inputs and targets."
        )

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """An error in this block means that the device failed, perhaps in mid-step, and perhaps for good."""
        try:
            yield
        except DivergenceError:
            raise
        except AdamasError as error:
            self._recover(error)

    def _recover(self, error: AdamasError) -> NoReturn:
        moved = ""
        try:
            self._restore()
        except AdamasError:
            self._state.move_to(open_device("cpu"), self._arrays)
            moved = " The model has been moved to the cpu."
        error.args = (f"{error} {self._outcome()}{moved}",)
        raise error from None

    def _restore(self) -> None:
        state = self._state
        state.progress, state.optimizer, state.moments, state.default_losses, state.preprocessing = (
            self._settings
        )
        with state.writing():
            for name, memory in self._memory.items():
                state.device.write(memory, self._arrays[name])

    def _outcome(self) -> str:
        step = self._state.progress.step
        when = f"after step {step}" if step else "before the first step"
        return f"The weights and the optimizer are back as they were {when}."
