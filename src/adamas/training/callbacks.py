"""Callbacks: code that `fit` calls between epochs."""

import math
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, final

import numpy as np

from adamas.arguments import flag, number, one_of, strict, whole_number
from adamas.destinations import as_path, is_same_file
from adamas.errors import AdamasError
from adamas.formats.native import model_file
from adamas.nn.weights import Weight
from adamas.training.checkpoints.overwriting import file_version, model_destination, monitored_result
from adamas.training.inputs.array_checks import is_finite
from adamas.training.model_state import ModelState
from adamas.training.own_step.variables import write_weights

Logs = dict[str, Any]

_HOOKS = ("on_train_begin", "on_epoch_begin", "on_epoch_end", "on_train_end")
_LOWER_IS_BETTER = frozenset({"loss", "error", "mse", "mae", "rmse"})
_HIGHER_IS_BETTER = frozenset({"accuracy", "acc", "auc", "precision", "recall", "f1", "r2"})
_KERAS_HOOK = re.compile(r"on_(train_|test_|predict_)?(batch_)?(begin|end)")


class Callback:
    """The base class of callbacks. Override any of the four hooks.

    Attributes:
        model: The model that is being trained. A hook may evaluate it, predict with it, save it, and set its
            weights or its learning rate. Setting `model.stop_training = True` ends the fit with this epoch.
        state: A dictionary that is empty when a fit begins, and that a checkpoint keeps. It may hold
            numbers, text, None and arrays of floats.

    Example:
        >>> class StopAfterTwo(ad.Callback):
        ...     def on_epoch_end(self, epoch, logs):
        ...         self.model.stop_training = epoch == 1
        >>> model = ad.Sequential([ad.Input((3,)), ad.Dense(1)])
        >>> len(model.fit(np.eye(3), np.ones(3), epochs=9, loss="mse", callbacks=[StopAfterTwo()])["loss"])
        2
    """

    model: Any
    state: dict[str, Any]

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """Called before the first epoch. When a fit resumes, the checkpoint's `state` replaces this one."""

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """Called before each epoch. Epochs count from 0."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        """Called with each epoch's results. A number that is added to `logs` goes into the history."""

    def on_train_end(self, logs: Logs) -> None:
        """Called with the last epoch's results, unless an error or an interruption ended the fit."""


class Monitor(Callback):
    """The base class of the built-in callbacks, each of which follows one of an epoch's results."""

    monitor: str
    mode: str
    verbose: int

    _INITIAL_STATE: ClassVar[Mapping[str, int | None]] = {"best": None}
    _is_first = True
    """Whether this is rank 0, which alone prints and writes."""

    def __post_init__(self) -> None:
        one_of("mode", self.mode, dict.fromkeys(("auto", "min", "max")))

    def _prepare(self, model_state: ModelState, higher_is_better: Mapping[str, bool | None]) -> None:
        """Check that the fit reports the monitored result, and settle which way is better."""
        if not isinstance(self.monitor, str) or self.monitor not in higher_is_better:
            has_validation = f"val_{next(iter(higher_is_better))}" in higher_is_better
            lacks_validation = str(self.monitor).startswith("val_") and not has_validation
            raise AdamasError(
                f"{type(self).__name__} monitors {self.monitor!r}, but this fit gives "
                f"{', '.join(higher_is_better)}.{' Give fit validation=.' if lacks_validation else ''}"
            )
        mode = self.mode.lower()
        if mode == "auto" and higher_is_better[self.monitor] is None:
            raise AdamasError(
                f"{type(self).__name__} cannot tell whether a higher or a lower {self.monitor!r} is better. "
                'Give it mode="max" or mode="min".'
            )
        self._sign = 1 if mode == "max" or (mode == "auto" and higher_is_better[self.monitor]) else -1
        self._model_state = model_state

    def _is_valid_state(self, saved: Mapping[str, Any]) -> bool:
        """Return whether this callback could have left a state that came from a file."""
        best = saved.get("best", "")
        counts = (saved.get(name) for name in self._INITIAL_STATE if name != "best")
        return (best is None or isinstance(best, float)) and all(type(count) is int for count in counts)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.state = dict(self._INITIAL_STATE)

    def _is_better(self, result: float, other: float | None, margin: float = 0) -> bool:
        return not math.isnan(result) and (other is None or self._sign * (result - other) > margin)

    def _print(self, message: str) -> None:
        if self.verbose and self._is_first:
            print(message, file=sys.stderr)


@final
@strict
@dataclass(eq=False)
class EarlyStopping(Monitor):
    """Stop training once a result no longer improves, and go back to the best epoch's weights.

    Args:
        monitor: The result to follow, such as "val_loss" or "val_accuracy".
        min_delta: The least change that counts as an improvement.
        patience: How many epochs without improvement to allow.
        verbose: Whether to print what it does.
        mode: "min" or "max" says which way is better. "auto" knows that for every loss and metric.
        baseline: A result must beat this too, for the count of epochs to start again.
        restore_best_weights: Whether to restore the best epoch's weights, also if the fit runs to its end.
        start_from_epoch: How many epochs to ignore at first.

    Example:
        >>> model = ad.Sequential([ad.Input((3,)), ad.Dense(1)])
        >>> stop = ad.EarlyStopping("loss", min_delta=100, patience=2)
        >>> len(model.fit(np.eye(3), np.ones(3), epochs=9, loss="mse", callbacks=[stop])["loss"])
        3
    """

    monitor: str = "val_loss"
    min_delta: float = 0
    patience: int = 0
    verbose: int = field(default=0, repr=False)
    mode: str = "auto"
    baseline: float | None = None
    restore_best_weights: bool = True
    start_from_epoch: int = 0

    _INITIAL_STATE: ClassVar[Mapping[str, int | None]] = {"best": None, "best_epoch": 0, "wait": 0}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.min_delta = number("min_delta", self.min_delta, 0)
        self.patience = whole_number("patience", self.patience, 0)
        self.baseline = None if self.baseline is None else number("baseline", self.baseline)
        self.restore_best_weights = flag("restore_best_weights", self.restore_best_weights)
        self.start_from_epoch = whole_number("start_from_epoch", self.start_from_epoch, 0)

    @property
    def best_epoch(self) -> int:
        """The best epoch of the last fit, counted from 0."""
        return int(getattr(self, "state", self._INITIAL_STATE)["best_epoch"])  # type: ignore[arg-type]

    def _is_valid_state(self, saved: Mapping[str, Any]) -> bool:
        arrays = ((saved.get(key), weight.shape) for key, weight in self._weights_by_key().items())
        return super()._is_valid_state(saved) and (
            not self._has_weights(saved)
            or all(
                isinstance(array, np.ndarray) and array.shape == shape and is_finite(array)
                for array, shape in arrays
            )
        )

    def _weights_by_key(self) -> dict[str, Weight]:
        """Return all the model's weights, and any others that the step changes, by their keys in `state`."""
        others = self._model_state.step_variables.weights
        numbered = enumerate([*self._model_state.weights, *others])
        return {f"weight {index}": weight for index, weight in numbered if others.get(weight, True)}

    def _has_weights(self, state: Mapping[str, Any]) -> bool:
        return bool(self.restore_best_weights) and state["best"] is not None

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if epoch < self.start_from_epoch:
            return
        state, result = self.state, logs[self.monitor]
        state["wait"] += 1
        if self._is_better(result, state["best"], self.min_delta):
            state.update(best=float(result), best_epoch=epoch)
            if self.restore_best_weights:
                state.update({key: weight.numpy() for key, weight in self._weights_by_key().items()})
            if self._is_better(result, self.baseline, self.min_delta):
                state["wait"] = 0
        elif state["wait"] >= self.patience and epoch > 0:
            self.model.stop_training = True
            self._print(f"Stopping after epoch {epoch + 1}: {self.monitor} no longer improves.")

    def on_train_end(self, logs: Logs) -> None:
        if self._has_weights(self.state):
            weights = self._weights_by_key().items()
            write_weights({weight: self.state.pop(key) for key, weight in weights if key in self.state})
            self._print(f"The weights are those of the best epoch, {self.best_epoch + 1}.")


@final
@strict
@dataclass(eq=False)
class ReduceLROnPlateau(Monitor):
    """Lower the learning rate whenever a result has stopped improving.

    Args:
        monitor: The result to follow, such as "val_loss" or "val_accuracy".
        factor: What the rate is multiplied by, from 0 to below 1.
        patience: How many epochs without improvement to allow.
        verbose: Whether to print what it does.
        mode: "min" or "max" says which way is better. "auto" knows that for every loss and metric.
        min_delta: The least change that counts as an improvement.
        cooldown: How many epochs to wait after lowering the rate, before counting again.
        min_lr: The lowest rate that it sets.

    Example:
        >>> model = ad.Sequential([ad.Input((3,)), ad.Dense(1)])
        >>> halve = ad.ReduceLROnPlateau("loss", factor=0.5, patience=1, min_delta=100)
        >>> history = model.fit(np.eye(3), np.ones(3), epochs=3, loss="mse", callbacks=[halve])
        >>> history["learning_rate"]
        [0.001, 0.001, 0.0005]
    """

    monitor: str = "val_loss"
    factor: float = 0.1
    patience: int = 10
    verbose: int = field(default=0, repr=False)
    mode: str = "auto"
    min_delta: float = 1e-4
    cooldown: int = 0
    min_lr: float = 0.0

    _INITIAL_STATE: ClassVar[Mapping[str, int | None]] = {"best": None, "wait": 0, "cooling": 0}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.factor = number("factor", self.factor, 0, 1)
        self.min_lr = number("min_lr", self.min_lr, 0)
        self.patience = whole_number("patience", self.patience, 0)
        self.cooldown = whole_number("cooldown", self.cooldown, 0)
        self.min_delta = number("min_delta", self.min_delta, 0)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        state, result = self.state, logs[self.monitor]
        rate = logs["learning_rate"] = self.model.learning_rate
        if state["cooling"]:
            state.update(cooling=state["cooling"] - 1, wait=0)
        if self._is_better(result, state["best"], self.min_delta):
            state.update(best=float(result), wait=0)
        elif not state["cooling"]:
            state["wait"] += 1
            if state["wait"] >= self.patience and rate > self.min_lr and not math.isclose(rate, self.min_lr):
                self.model.learning_rate = lower = max(rate * self.factor, self.min_lr)
                state.update(cooling=self.cooldown, wait=0)
                self._print(f"The learning rate falls to {lower:.3g} after epoch {epoch + 1}.")


@final
@strict
@dataclass(eq=False)
class ModelCheckpoint(Monitor):
    """Save the model after each epoch, or only after one that is the best so far.

    The best result carries over to later fits with this object, and to those of the model that was saved in
    the file or loaded from it, for as long as that file exists.

    Args:
        filepath: It may hold the epoch, counted from 1, and its results: `"{epoch:02d}-{val_loss:.3f}"`.
        monitor: With `save_best_only`, the result to follow.
        verbose: Whether to print what it does.
        save_best_only: Whether to save only when that result improves.
        mode: "min" or "max" says which way is better. "auto" knows that for every loss and metric.
        overwrite: Whether to replace a file that is not an Adamas model.
        saves: The model to save, if it is not the one that is fitted. `fit(step=)` may train several.

    Example:
        >>> model = ad.Sequential([ad.Input((3,)), ad.Dense(1)])
        >>> best = ad.ModelCheckpoint("best.safetensors", "loss", save_best_only=True)
        >>> history = model.fit(np.eye(3), np.ones(3), epochs=2, loss="mse", callbacks=[best])
        >>> model = ad.load("best.safetensors")
    """

    filepath: str | os.PathLike[str] = field(repr=False)
    monitor: str = "val_loss"
    verbose: int = field(default=0, repr=False)
    save_best_only: bool = False
    mode: str = field(default="auto", kw_only=True)
    overwrite: bool = field(default=False, kw_only=True, repr=False)
    saves: Any = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.save_best_only = flag("save_best_only", self.save_best_only)
        self.overwrite = flag("overwrite", self.overwrite)
        if self.saves is not None and not isinstance(getattr(self.saves, "_state", None), ModelState):
            raise AdamasError(f"saves must be a model, but is {repr(self.saves)[:60]}.")
        self._criterion: tuple[object, ...] = ()
        self._earlier_best: float | None = None

    def _prepare(self, model_state: ModelState, higher_is_better: Mapping[str, bool | None]) -> None:
        self._model_state = model_state = model_state if self.saves is None else self.saves._state
        if self.save_best_only:
            super()._prepare(model_state, higher_is_better)
        path = self._path(0, dict.fromkeys(higher_is_better, 0.0))
        self._first_path = model_destination(path, self.overwrite) if self._is_first else path
        criterion = (self.monitor, self._sign, path.resolve()) if self.save_best_only else ()
        if criterion and criterion == self._criterion and ("{" in self._pattern or path.exists()):
            self._earlier_best = self._best()
        else:
            self._earlier_best, self._criterion, self.state = None, criterion, {}

    @property
    def _pattern(self) -> str:
        return str(as_path(self.filepath, "a model file"))

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if self.save_best_only and file_version(self._first_path) in self._model_state.own_files - {None}:
            stored = monitored_result(self._first_path, self.monitor)
            if stored is not None and self._is_better(stored, self._earlier_best):
                self._earlier_best = stored
        self.state = {"best": self._earlier_best}

    def _best(self) -> float | None:
        """Return the best result of earlier fits and of this one, whose state may be a checkpoint's."""
        own: float | None = getattr(self, "state", {}).get("best")
        return own if own is not None and self._is_better(own, self._earlier_best) else self._earlier_best

    def _path(self, epoch: int, logs: Logs) -> Path:
        pattern = self._pattern
        try:
            return Path(pattern.format_map(logs | {"epoch": epoch + 1}))
        except (LookupError, ValueError, AttributeError, TypeError) as error:
            raise AdamasError(
                f"ModelCheckpoint cannot fill in {pattern} ({error}). "
                f"Braces may hold epoch, {', '.join(logs)}."
            ) from None

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self.save_best_only and not self._is_better(logs[self.monitor], self._best()):
            return
        if self._is_first:
            self._save(path := self._path(epoch, logs), logs)
            self._print(f"Saved epoch {epoch + 1} in {path}.")
        if self.save_best_only:
            self.state["best"] = float(logs[self.monitor])

    def _save(self, path: Path, logs: Logs) -> None:
        contents = self._model_state.contents()
        if self.save_best_only and math.isfinite(result := float(logs[self.monitor])):
            contents = replace(contents, monitored={self.monitor: result})
        model_file.write(model_destination(path, self.overwrite), contents)
        if contents.monitored:
            self._model_state.own_files.add(file_version(path))


def guess_direction(name: str) -> bool | None:
    """Return whether higher is better for a result of a user's step, if a word in its name tells."""
    words = set(re.split(r"[\W_]+", name.lower()))
    is_lower, is_higher = bool(words & _LOWER_IS_BETTER), bool(words & _HIGHER_IS_BETTER)
    return None if is_lower == is_higher else is_higher


def prepare_callbacks(
    given: object,
    model_state: ModelState,
    higher_is_better: Mapping[str, bool | None],
    checkpoint: Path | None,
    is_first: bool,
) -> list[Callback]:
    """Return a fit's callbacks, or raise if one of them could not work in it."""
    if not isinstance(given, list | tuple | None):
        raise AdamasError(f"callbacks must be a list, such as [EarlyStopping()], but is {repr(given)[:60]}.")
    callbacks = list(given or ())
    for place, callback in enumerate(callbacks):
        if not isinstance(callback, Callback):
            raise AdamasError(
                f"Each callback must be an instance of adamas.Callback, but one is {callback!r}."
            )
        kind = type(callback).__name__
        if any(callback is other for other in callbacks[:place]):
            raise AdamasError(f"The same {kind} stands twice among the callbacks.")
        if others := [name for name in dir(callback) if _KERAS_HOOK.fullmatch(name) and name not in _HOOKS]:
            raise AdamasError(
                f"{kind} has {others[0]}, which is never called. The hooks are {', '.join(_HOOKS)}. "
                "For work between steps, write a loop with model.trainer()."
            )
        if isinstance(callback, Monitor):
            callback._is_first = is_first
            callback._prepare(model_state, higher_is_better)
        if (
            isinstance(callback, ModelCheckpoint)
            and checkpoint
            and is_same_file(callback._first_path, checkpoint)
        ):
            raise AdamasError(
                f"ModelCheckpoint and checkpoint= would both write {checkpoint}. Use two files."
            )
    return callbacks


def are_valid_states(callbacks: Sequence[Callback], states: Sequence[Mapping[str, Any]]) -> bool:
    """Return whether these callbacks could have left the states that a checkpoint holds for them."""
    return len(states) == len(callbacks) and all(
        callback._is_valid_state(state)
        for callback, state in zip(callbacks, states, strict=True)
        if isinstance(callback, Monitor)
    )
