"""Code that `fit` calls between epochs."""

import math
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, final

import numpy as np

from adamas.arguments import flag, number, one_of, strict, whole
from adamas.destinations import as_path, is_same_file
from adamas.errors import AdamasError
from adamas.formats.native import model_file
from adamas.training.checkpoints.checkpoint import contents_of
from adamas.training.checkpoints.overwriting import file_version, model_destination, monitored_result
from adamas.training.inputs.array_checks import is_finite
from adamas.training.state import State

Logs = dict[str, Any]

_HOOKS = ("on_train_begin", "on_epoch_begin", "on_epoch_end", "on_train_end")
_KERAS_HOOK = re.compile(r"on_(train_|test_|predict_)?(batch_)?(begin|end)")


class Callback:
    """Override any of the hooks. Setting `self.model.stop_training = True` ends the fit with this epoch."""

    model: Any
    """A hook may evaluate it, predict with it, save it, and set its weights or its learning rate."""
    state: dict[str, Any]
    """Empty when a fit begins. A checkpoint keeps it: numbers, text, None and arrays of floats."""

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """When a fit resumes, the checkpoint's state replaces what this leaves."""

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """Epochs count from 0."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        """`logs` has the epoch's results. A number added to it goes into the history."""

    def on_train_end(self, logs: Logs) -> None:
        """With the last epoch's results. It is not called after an error or an interruption."""


class Watcher(Callback):
    """A callback that follows one result."""

    monitor: str
    mode: str
    verbose: int

    _START: ClassVar[Mapping[str, int | None]] = {"best": None}
    _is_first = True
    """Whether this is rank 0, which alone prints and writes."""

    def __post_init__(self) -> None:
        one_of("mode", self.mode, dict.fromkeys(("auto", "min", "max")))

    def prepare(self, held: State, rising: Mapping[str, bool]) -> None:
        """`rising` says, of each number that an epoch gives, whether more is better."""
        if not isinstance(self.monitor, str) or self.monitor not in rising:
            hint = " Give fit validation=." if f"val_{next(iter(rising))}" not in rising else ""
            raise AdamasError(
                f"{type(self).__name__} monitors {self.monitor!r}, but this fit gives {', '.join(rising)}."
                + hint * str(self.monitor).startswith("val_")
            )
        mode = self.mode.lower()
        self._sign, self._held = 1 if mode == "max" or (mode == "auto" and rising[self.monitor]) else -1, held

    def accepts(self, saved: Mapping[str, Any]) -> bool:
        """Whether this state, from a file, is one that it could have left."""
        best = saved.get("best", "")
        counts = (saved.get(name) for name in self._START if name != "best")
        return (best is None or isinstance(best, float)) and all(type(count) is int for count in counts)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.state = dict(self._START)

    def _beats(self, result: float, other: float | None, margin: float = 0) -> bool:
        return not math.isnan(result) and (other is None or self._sign * (result - other) > margin)

    def _say(self, message: str) -> None:
        if self.verbose and self._is_first:
            print(message, file=sys.stderr)


@final
@strict
@dataclass(eq=False)
class EarlyStopping(Watcher):
    """Stops after `patience` epochs without improvement. However the fit ends, the best epoch is restored."""

    monitor: str = "val_loss"
    min_delta: float = 0
    patience: int = 0
    verbose: int = field(default=0, repr=False)
    mode: str = "auto"
    baseline: float | None = None
    restore_best_weights: bool = True
    start_from_epoch: int = 0

    _START: ClassVar[Mapping[str, int | None]] = {"best": None, "best_epoch": 0, "wait": 0}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.min_delta, self.patience = (
            number("min_delta", self.min_delta, 0),
            whole("patience", self.patience, 0),
        )
        self.baseline = None if self.baseline is None else number("baseline", self.baseline)
        self.restore_best_weights = flag("restore_best_weights", self.restore_best_weights)
        self.start_from_epoch = whole("start_from_epoch", self.start_from_epoch, 0)

    @property
    def best_epoch(self) -> int:
        """Of the last fit, counted from 0."""
        return int(getattr(self, "state", self._START)["best_epoch"])  # type: ignore[arg-type]

    def accepts(self, saved: Mapping[str, Any]) -> bool:
        arrays = ((saved.get(name), memory.shape) for name, memory in self._held.weights.items())
        return super().accepts(saved) and (
            not self._has_weights(saved)
            or all(
                isinstance(array, np.ndarray) and array.shape == shape and is_finite(array)
                for array, shape in arrays
            )
        )

    def _has_weights(self, state: Mapping[str, Any]) -> bool:
        return bool(self.restore_best_weights) and state["best"] is not None

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if epoch < self.start_from_epoch:
            return
        state, result = self.state, logs[self.monitor]
        state["wait"] += 1
        if self._beats(result, state["best"], self.min_delta):
            state.update(best=float(result), best_epoch=epoch)
            if self.restore_best_weights:
                state.update(self._held.copies(self._held.weights))  # With those that get_weights hides.
            if self._beats(result, self.baseline, self.min_delta):
                state["wait"] = 0
        elif state["wait"] >= self.patience and epoch > 0:
            self.model.stop_training = True
            self._say(f"Stopping after epoch {epoch + 1}: {self.monitor} no longer improves.")

    def on_train_end(self, logs: Logs) -> None:
        if self._has_weights(self.state):
            self._held.write_weights({name: self.state.pop(name) for name in self._held.weights})
            self._say(f"The weights are those of the best epoch, {self.best_epoch + 1}.")


@final
@strict
@dataclass(eq=False)
class ReduceLROnPlateau(Watcher):
    """Multiplies the learning rate by `factor` after `patience` epochs without improvement."""

    monitor: str = "val_loss"
    factor: float = 0.1
    patience: int = 10
    verbose: int = field(default=0, repr=False)
    mode: str = "auto"
    min_delta: float = 1e-4
    cooldown: int = 0
    min_lr: float = 0.0

    _START: ClassVar[Mapping[str, int | None]] = {"best": None, "wait": 0, "cooling": 0}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.factor, self.min_lr = number("factor", self.factor, 0, 1), number("min_lr", self.min_lr, 0)
        self.patience, self.cooldown = (
            whole("patience", self.patience, 0),
            whole("cooldown", self.cooldown, 0),
        )
        self.min_delta = number("min_delta", self.min_delta, 0)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        state, result = self.state, logs[self.monitor]
        rate = logs["learning_rate"] = self.model.learning_rate
        if state["cooling"]:
            state.update(cooling=state["cooling"] - 1, wait=0)
        if self._beats(result, state["best"], self.min_delta):
            state.update(best=float(result), wait=0)
        elif not state["cooling"]:
            state["wait"] += 1
            if state["wait"] >= self.patience and rate > self.min_lr and not math.isclose(rate, self.min_lr):
                self.model.learning_rate = lower = max(rate * self.factor, self.min_lr)
                state.update(cooling=self.cooldown, wait=0)
                self._say(f"The learning rate falls to {lower:.3g} after epoch {epoch + 1}.")


@final
@strict
@dataclass(eq=False)
class ModelCheckpoint(Watcher):
    """Saves the model after each epoch, or only after one that is the best so far.

    `filepath` may hold the epoch, counted from 1, and its results, as in `"{epoch:02d}-{val_loss:.3f}"`.
    The best result carries over to later fits with this object, and to those of the model that was saved in
    the file or loaded from it, for as long as that file exists.
    A file there that is not an Adamas model is replaced only with `overwrite=True`.
    """

    filepath: Any = field(repr=False)
    monitor: str = "val_loss"
    verbose: int = field(default=0, repr=False)
    save_best_only: bool = False
    mode: str = field(default="auto", kw_only=True)
    overwrite: bool = field(default=False, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.save_best_only = flag("save_best_only", self.save_best_only)
        self.overwrite = flag("overwrite", self.overwrite)
        self._watched: tuple[object, ...] = ()
        self._earlier_best: float | None = None

    def prepare(self, held: State, rising: Mapping[str, bool]) -> None:
        if self.save_best_only:
            super().prepare(held, rising)
        path = self._path(0, dict.fromkeys(rising, 0.0))
        self.first_path = model_destination(path, self.overwrite) if self._is_first else path
        watched = (self.monitor, self._sign, path.resolve()) if self.save_best_only else ()
        if watched and watched == self._watched and ("{" in self._pattern or path.exists()):
            self._earlier_best = self._best()
        else:
            self._earlier_best, self._watched, self.state = None, watched, {}

    @property
    def _pattern(self) -> str:
        return str(as_path(self.filepath, "a model file"))

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if self.save_best_only and file_version(self.first_path) in self.model._own_files - {None}:
            stored = monitored_result(self.first_path, self.monitor)
            if stored is not None and self._beats(stored, self._earlier_best):
                self._earlier_best = stored
        self.state = {"best": self._earlier_best}

    def _best(self) -> float | None:
        """The best result of earlier fits and of this one, whose state may come from an older checkpoint."""
        own: float | None = getattr(self, "state", {}).get("best")
        return own if own is not None and self._beats(own, self._earlier_best) else self._earlier_best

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
        if self.save_best_only and not self._beats(logs[self.monitor], self._best()):
            return
        if self._is_first:
            self._save(path := self._path(epoch, logs), logs)
            self._say(f"Saved epoch {epoch + 1} in {path}.")
        if self.save_best_only:
            self.state["best"] = float(logs[self.monitor])

    def _save(self, path: Path, logs: Logs) -> None:
        contents = contents_of(self.model._state)
        if self.save_best_only and math.isfinite(result := float(logs[self.monitor])):
            contents = replace(contents, monitored={self.monitor: result})
        model_file.write(model_destination(path, self.overwrite), contents)
        if contents.monitored:
            self.model._own_files.add(file_version(path))


def prepared(
    given: object, held: State, rising: Mapping[str, bool], checkpoint: Path | None, rank: int
) -> list[Callback]:
    """A fit's callbacks, or an error if one of them could not work in it."""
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
        if isinstance(callback, Watcher):
            callback._is_first = rank == 0
            callback.prepare(held, rising)
        if (
            isinstance(callback, ModelCheckpoint)
            and checkpoint
            and is_same_file(callback.first_path, checkpoint)
        ):
            raise AdamasError(
                f"ModelCheckpoint and checkpoint= would both write {checkpoint}. Use two files."
            )
    return callbacks
