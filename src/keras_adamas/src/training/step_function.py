"""A model's `train_function`, `test_function` and `predict_function`, which compile its steps as needed."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend.common import in_stateless_scope

from adamas.devices.base import Array, Device, Program
from adamas.errors import AdamasError
from adamas.tracing.step import RecentItems
from keras_adamas.src.errors import TracedError
from keras_adamas.src.scopes import chosen_device_name, device_named
from keras_adamas.src.training.batches import Batch
from keras_adamas.src.training.eager import run_eagerly
from keras_adamas.src.training.feed import Cursor
from keras_adamas.src.training.foreign_steps import explaining_foreign
from keras_adamas.src.training.padding import PaddedStep, row_pattern
from keras_adamas.src.training.settings import Settings, is_keras
from keras_adamas.src.training.step import ModelStep
from keras_adamas.src.training.trace import Reading, StepTrace
from keras_adamas.src.variable import ACTIVE_STEP

_MAX_SHAPES = 256
_MAX_PROGRAMS = 32
_MAX_AWAKE_PROGRAMS = 6
_MAX_VERSIONS = 4
"""A script that switches `trainable` back and forth has a version of its step for each setting."""
_EXACT_SIZES = 4
"""So many sizes of batch get a program of their own. Later ones are padded to a power of two."""
_MAX_QUIET_PROGRAMS = 24

_tracing = threading.RLock()
"""Layers keep their losses in attributes, so only one thread may trace at a time."""


@dataclass(eq=False)
class _Version:
    """A step, with the settings under which it was traced."""

    step: ModelStep | PaddedStep
    settings: Settings
    row_pattern: Hashable | None

    @property
    def is_current(self) -> bool:
        return self.settings.hold() and self.step.is_current


class SharedBySteps:
    """What the step functions of one model have in common. It outlasts `compile`."""

    def __init__(self) -> None:
        self.programs: RecentItems[Program] = RecentItems(_MAX_PROGRAMS)
        self.versions: weakref.WeakSet[_Version] = weakref.WeakSet()
        self._awake: list[Program] = []

    def note_use(self, program: Program) -> None:
        """Let only the latest programs keep their scratch memory, which hundreds of shapes could not."""
        if program not in self._awake:
            self._awake.append(program)
            if len(self._awake) > _MAX_AWAKE_PROGRAMS:
                self._awake.pop(0).rest()


class StepFunction:
    """Runs one of a model's steps, such as `train_step`, on batches of any shape.

    Its results are NumPy arrays. A function that `predicts` joins those of all its batches, and any other
    gives those of the last.
    """

    def __init__(self, model: Any, step: Callable[[Any], Any], *, predicts: bool = False) -> None:
        self._model, self.step, self._predicts = model, step, predicts
        self._shared: SharedBySteps = model._shared_by_steps
        self._versions: RecentItems[list[_Version]] = RecentItems(_MAX_SHAPES)
        self._programs_built = 0
        self._is_untraceable = False
        self.has_run = False

    def __call__(self, batches: Iterator[Any], steps: int | None = None) -> Any:
        """Run the next steps, or as many as there are batches for. With none, raise StopIteration."""
        steps = steps or self._model.steps_per_execution
        if isinstance(batches, Cursor):
            results = self._run_rows(batches, batches.advance(steps))
        else:
            results = [self.on_batch(Batch(data)) for data in islice(batches, steps)]
        if not results:
            raise StopIteration
        return joined(results) if self._predicts else results[-1]

    def on_batch(self, batch: Batch, *, resets_metrics: bool = False, is_last: bool = False) -> Any:
        """Run one step. A batch that `is_last` may borrow the program of the full ones before it."""
        if resets_metrics and not self._can_trace_reset:
            self._model.reset_metrics()
            resets_metrics = False
        step = self.step_for(batch, Reading.STACKED, resets_metrics, is_last)
        if step is not None:
            return step.nested(step.run_one(batch.arrays))
        with explaining_foreign(self.step):
            return run_eagerly(self._after_reset if resets_metrics else self.step, batch)

    @cached_property
    def _can_trace_reset(self) -> bool:
        """Keras never traces a reset, so a user's own may do more than assign to variables."""
        metrics = [
            inner for outer in self._model.metrics for inner in (outer, *getattr(outer, "metrics", ()))
        ]
        return all(map(is_keras, [self._model.reset_metrics, *(metric.reset_state for metric in metrics)]))

    def _after_reset(self, data: Any) -> Any:
        self._model.reset_metrics()
        return self.step(data)

    def _run_rows(self, cursor: Cursor, places: range) -> list[Any]:
        """Run all the full batches in one native call, and then any short one."""
        arrays, order, size = cursor.arrays, cursor.order, cursor.arrays.batch_size
        full = places[: len(places) // size * size]
        reading = Reading.STACKED if order is None or arrays.rows == size else Reading.GATHERED
        step = self.step_for(arrays.whole.take(slice(size)), reading) if full else None
        results = []
        if isinstance(step, ModelStep):
            if not arrays.are_checked:
                step.data_checks.apply_to(arrays.whole.arrays)
                arrays.are_checked = True
            if order is not None and reading is Reading.GATHERED:
                stacked = step.run_gathered(arrays.tables_on(step.device), order[full.start : full.stop])
            else:
                shape = len(full) // size, size
                stacked = step.run_stacked(
                    [x.reshape(shape + x.shape[1:]) for x in cursor.batch_at(full).arrays]
                )
            results.append(step.nested([_merged(x) if self._predicts else x[-1, ...] for x in stacked]))
            places = places[len(full) :]
        for start in range(0, len(places), size):
            batch = cursor.batch_at(places[start : start + size])
            results.append(self.on_batch(batch, is_last=self._predicts and arrays.rows > size))
        return results

    def step_for(
        self,
        batch: Batch,
        reading: Reading = Reading.STACKED,
        resets_metrics: bool = False,
        is_last: bool = False,
    ) -> ModelStep | PaddedStep | None:
        """Return the compiled step for a batch like this one, or None if it is to run eagerly."""
        self.has_run = True
        has_stand_ins = ACTIVE_STEP.get() is not None or in_stateless_scope()  # For the variables' values.
        if has_stand_ins or self._model._run_eagerly or self._is_untraceable:
            return None
        key = batch.signature, reading is Reading.STACKED, resets_metrics, is_last, chosen_device_name()
        if step := self._current(key):
            return step
        with _tracing:
            if step := self._current(key):  # Another thread has just compiled it.
                return step
            try:
                version = self._compile(batch, reading, resets_metrics, is_last)
            except TracedError as error:
                if self._model.jit_compile:
                    raise
                self._is_untraceable = True
                message = (
                    f"The model's jit_compile is off, and it cannot be traced, so it runs eagerly. {error}"
                )
                warnings.warn(message, RuntimeWarning, stacklevel=2)
                return None
            self._shared.versions.add(version)
            self._versions[key] = [version, *self._versions.get(key, ())][:_MAX_VERSIONS]
            self._shared.note_use(version.step.program)
            return version.step

    def _current(self, key: Hashable) -> ModelStep | PaddedStep | None:
        for version in self._versions.get(key, ()):
            if version.is_current:
                self._shared.note_use(version.step.program)
                return version.step
        return None

    def _compile(self, batch: Batch, reading: Reading, resets_metrics: bool, is_last: bool) -> _Version:
        trace = self._trace(self._after_reset if resets_metrics else self.step, batch, reading)
        settings = Settings(self._model, self.step, trace.variables.values(), is_inference=self._predicts)
        computation = trace.close()
        pattern = row_pattern(trace, computation) if self._predicts else None
        if pattern is not None and (larger := self._larger_step(batch, pattern, is_last)):
            return _Version(PaddedStep(larger, trace), settings, None)
        self._programs_built += 1
        if self._programs_built == _MAX_QUIET_PROGRAMS:
            warnings.warn(
                f"The model {self._model.name!r} has been compiled {_MAX_QUIET_PROGRAMS} times, because the "
                "shapes of its batches or the attributes of its layers keep changing. Pad sequences to a few "
                "lengths, and keep a number that changes in a keras.Variable.",
                RuntimeWarning,
                stacklevel=2,
            )
        return _Version(ModelStep(trace, computation, self._shared.programs), settings, pattern)

    def _trace(self, step: Callable[[Any], Any], batch: Batch, reading: Reading) -> StepTrace:
        others = [version.settings for version in self._shared.versions if version.settings.hold()]
        try:
            with explaining_foreign(self.step):
                trace = StepTrace(step, batch, reading, self._device(), may_build=True)
                if trace.has_built:
                    trace = StepTrace(step, batch, reading, self._device(), may_build=False)
        finally:
            self._model._clear_losses()
        # What a step changes as it is traced, such as a count of its calls, is no setting.
        for settings in others:
            settings.accept_changes()
        return trace

    def _device(self) -> Device:
        """Return the device that `keras.device` names now, or named when the model was built."""
        at_building = (variable._storage.device_name for variable in self._model.variables)
        return device_named(chosen_device_name() or next(filter(None, at_building), "auto"))

    def _larger_step(self, batch: Batch, pattern: Hashable, is_last: bool) -> ModelStep | None:
        """Return a step for more rows that can serve this batch, unless that deserves its own program."""
        rows = batch.rows
        assert rows is not None
        rounded = 1 << (rows - 1).bit_length()
        alike = self._steps_with(pattern)
        if not is_last and len(alike) < _EXACT_SIZES:
            return None
        fitting = [size for size in alike if size >= rows and (is_last or size <= rounded)]
        if not fitting and rounded > rows:
            self.step_for(batch.take(np.zeros(rounded, np.int64)))
            alike = self._steps_with(pattern)
        return alike.get(min(fitting, default=rounded))

    def _steps_with(self, pattern: Hashable) -> dict[int, ModelStep]:
        """Return the present steps that have this pattern, by their numbers of rows."""
        steps = [v.step for v in self._shared.versions if v.row_pattern == pattern and v.step.is_current]
        return {step.rows: step for step in steps if isinstance(step, ModelStep) and step.rows}


def _merged(stacked: Array) -> Array:
    """Join the outputs of consecutive steps."""
    if stacked.ndim < 2:
        raise AdamasError("The model gives one number for a whole batch, so predict cannot join its batches.")
    return stacked.reshape(len(stacked) * stacked.shape[1], *stacked.shape[2:])


def joined(outputs: Sequence[Any]) -> Any:
    """Join the outputs of consecutive batches."""
    if len(outputs) == 1:
        return outputs[0]
    return tree.map_structure(lambda *parts: np.concatenate(parts), *outputs, none_is_leaf=False)
