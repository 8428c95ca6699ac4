"""The last state of training that was known to be finite, to roll back to if training diverges."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import NoReturn

import numpy as np

from adamas.devices.base import Array
from adamas.devices.choice import open_device
from adamas.errors import AdamasError, DivergenceError
from adamas.nn.weight_store import owners_of
from adamas.nn.weights import Weight
from adamas.training.inputs.array_checks import is_finite
from adamas.training.model_state import ModelState
from adamas.training.own_step.variables import write_weights

SECONDS_BETWEEN = 1.0
_MAX_TIME_FRACTION = 0.02  # Snapshots of the largest networks are rarer, to take at most this much time.


class Snapshot:
    """A host copy of a model's weights, moments and counts. Use it under the store's write lock."""

    def __init__(self, state: ModelState) -> None:
        self._state = state
        self._arrays: dict[Weight, Array] = {}
        self.take()
        self._due = time.perf_counter() + SECONDS_BETWEEN

    def _views(self) -> Iterator[tuple[Weight, Array]]:
        state = self._state
        moments = state.optimizer_state.moments.values() if state.optimizer_state else ()
        for weight in chain(state.weights, *moments, state.step_variables.weights):
            yield weight, weight.store.device.read(weight.memory)

    def take(self) -> None:
        state = self._state
        # Read everything first, so that a device that fails meanwhile leaves the previous snapshot intact.
        views = dict(self._views())
        if views.keys() != self._arrays.keys():
            self._arrays = {weight: np.empty_like(view) for weight, view in views.items()}
        for weight, view in views.items():
            self._arrays[weight][...] = view
        self._step, self._progress = state.step, state.progress
        self._default_losses, self._preprocessing = state.default_losses, state.preprocessing
        self._optimizer_state, self._step_counts = state.optimizer_state, state.step_variables.counts()
        if state.optimizer_state:
            rate = state.optimizer_state.learning_rate
            self._optimizer_step, self._rate_scale = rate.count, rate.scale

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self._due

    def renew(self) -> None:
        """Check that the state is finite, take a snapshot of it, and schedule the next."""
        began = time.perf_counter()
        self.check()
        self.take()
        self._due = began + max(SECONDS_BETWEEN, (time.perf_counter() - began) / _MAX_TIME_FRACTION)

    def check(self) -> None:
        """Roll back, and raise `DivergenceError`, unless every weight and moment is finite."""
        if not all(is_finite(view) for _, view in self._views()):
            self.diverged(
                f"a weight or one of its moments was no longer finite after step {self._state.step}"
            )

    def diverged(self, reason: str) -> NoReturn:
        self._restore()
        raise DivergenceError(
            f"Training diverged: {reason}. {self.outcome()} "
            "Lower the learning rate, or scale the inputs and targets."
        )

    @contextmanager
    def restoring_on_failure(self) -> Iterator[None]:
        """Roll back if the device fails in this block, even in mid-step. If it is lost, move to the CPU."""
        try:
            yield
        except DivergenceError:
            raise
        except AdamasError as error:
            moved = ""
            try:
                self._restore()
            except AdamasError:
                self._move_to_cpu()
                moved = " The model has been moved to the cpu."
            error.args = (f"{error} {self.outcome()}{moved}",)
            raise error from None

    def _restore(self) -> None:
        state = self._state
        state.random_keys.count, state.progress = self._step, self._progress
        state.default_losses, state.preprocessing = self._default_losses, self._preprocessing
        state.optimizer_state = self._optimizer_state
        if state.optimizer_state:
            rate = state.optimizer_state.learning_rate
            rate.count, rate.scale = self._optimizer_step, self._rate_scale
        state.step_variables.set_counts(self._step_counts)
        with state.store.writing():
            write_weights(self._arrays)

    def _move_to_cpu(self) -> None:
        state, cpu = self._state, open_device("cpu")
        for owner in {owner.store: owner for owner in [*owners_of(self._arrays), state]}.values():
            owner.move_to(cpu, self._arrays)
        for optimizer_state in state.step_variables.optimizer_states:
            optimizer_state.move_to(cpu, self._arrays)
        for weight in self._arrays:
            if weight.device != cpu.name:  # It belongs to no model.
                weight.store.moved_to(cpu, self._arrays)

    def outcome(self) -> str:
        when = f"after step {self._step}" if self._step else "before the first step"
        return f"The weights and the optimizer are back as they were {when}."
