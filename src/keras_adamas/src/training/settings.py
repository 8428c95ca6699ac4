"""Noticing when an attribute that a trace may have read has changed, such as a layer's `trainable`.

Tracing turns Python's numbers and branches into a fixed program. So a step remembers the attributes of the
model's layers, variables, optimizers, losses, metrics and constraints, and what the user's own code names. It
is used only while they are as they were.
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend.common import KerasVariable
from keras.src.constraints import Constraint
from keras.src.initializers import Initializer
from keras.src.layers.layer import Layer
from keras.src.losses import Loss
from keras.src.metrics import Metric
from keras.src.optimizers import Optimizer
from keras.src.optimizers.schedules.learning_rate_schedule import LearningRateSchedule
from keras.src.regularizers import Regularizer
from keras.src.trainers.trainer import BaseTrainer

from adamas.tracing.captures import Captures, all_hold
from keras_adamas.src.tensor import Tensor

_KERAS = Path(tree.__file__).parents[2]
"""Keras's folder. It may be a checkout, and following its globals like a user's would take minutes."""
_HELPERS = Optimizer, LearningRateSchedule, Loss, Metric, Regularizer, Constraint
_ENTRY_POINTS = "__call__", "call", "compute_loss", "compute_metrics", "update_state", "result", "update_step"
_BOOKKEEPING = frozenset(
    {
        *("history", "stop_training", "stop_evaluating", "stop_predicting", "_initial_epoch"),
        *("train_function", "test_function", "predict_function", "_eval_epoch_iterator"),
        *("_called", "_parent_path", "_compiled_trainable_state"),
    }
)
"""The attributes that calling or fitting a model changes, and that no step reads."""


class Settings:
    """What a step that has just been traced may have read, as it is now."""

    def __init__(self, model: Any, step: object, variables: Iterable[Any], *, is_inference: bool) -> None:
        kinds = (Layer,) if is_inference else (Layer, *_HELPERS)
        self._code = [] if is_keras(getattr(step, "func", step)) else [step]
        if not is_inference:
            self._code += [loss for loss in tree.flatten(model.loss) if callable(loss) and not is_keras(loss)]
        owners: dict[int, Any] = {}
        new = [*model._flatten_layers(), *variables]
        while new:  # The user's code may name more, such as a teacher model in a loss.
            new = _add_with_parts(owners, new, kinds)
            self._code += [*users_code(new), *_keras_containers(new)]
            reached = self._watch_code().reached()
            new = [x for x in reached if issubclass(type(x), kinds) and id(x) not in owners]
        self._present = [vars(owner) for owner in owners.values()]
        self._remembered = [each.copy() for each in self._present]

    def accept_changes(self) -> None:
        self._remembered = [each.copy() for each in self._present]
        self._watch_code()

    def _watch_code(self) -> Captures:
        captures = Captures(self._code, opaque=(KerasVariable, Tensor), libraries=[_KERAS])
        self._guards = captures.guards
        return captures

    def hold(self) -> bool:
        """Return whether all is as it was. That takes about a microsecond for each layer."""
        if not _are_equal(self._present, self._remembered):
            for present, remembered in zip(self._present, self._remembered, strict=True):
                for name in _BOOKKEEPING:
                    if name in present:
                        remembered[name] = present[name]
                    else:
                        remembered.pop(name, None)
            if not _are_equal(self._present, self._remembered):
                return False
        return all_hold(self._guards)


def _are_equal(a: object, b: object) -> bool:
    try:
        # Containers compare by identity first, so this runs no Python code if all is as it was.
        return a == b
    except Exception:  # An array has been replaced, and has no one truth value.
        return False


def _add_with_parts(owners: dict[int, Any], roots: list[Any], kinds: tuple[type, ...]) -> list[Any]:
    """Add the roots to `owners`, with all that they hold of these kinds, and return those that are new."""
    known, containers = len(owners), set()
    owners |= {id(root): root for root in roots}
    parts = [part for root in roots for part in vars(root).values()]
    while parts:
        part = parts.pop()
        kind = type(part)
        if issubclass(kind, kinds) and id(part) not in owners:
            owners[id(part)] = part
            parts += vars(part).values()
        elif issubclass(kind, (list, tuple, dict)) and id(part) not in containers:
            containers.add(id(part))
            parts += part.values() if isinstance(part, dict) else part
    return list(owners.values())[known:]


def _keras_containers(owners: Iterable[Any]) -> list[Any]:
    """Return the settings of Keras's own objects that can change in place, such as an array of scales."""
    return [
        x
        for owner in owners
        if is_keras(owner) and not isinstance(owner, BaseTrainer)  # A callback may keep its notes on a model.
        for name, x in vars(owner).items()
        if isinstance(x, np.ndarray | list | dict) and (not name.startswith("_") or name == "_fn_kwargs")
        if isinstance(x, np.ndarray) or not any(map(callable, tree.flatten(x)))
    ]


def users_code(owners: Iterable[Any]) -> list[Any]:
    """Return the user's functions that Keras would call on these objects, or that they hold."""
    found = []
    for owner in owners:
        found += [getattr(owner, name, None) for name in _ENTRY_POINTS]
        found += [x for x in vars(owner).values() if not isinstance(x, (type, Layer, Initializer, *_HELPERS))]
    return [x for x in found if callable(x) and not is_keras(x.func if isinstance(x, partial) else x)]


def is_keras(thing: object) -> bool:
    """Return whether a function or a method is Keras's own, or this back end's."""
    return str(getattr(thing, "__module__", "")).startswith(("keras.", "keras_adamas."))
