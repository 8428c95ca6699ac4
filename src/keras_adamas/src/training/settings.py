"""Noticing when an attribute that a trace may have read has changed, such as a layer's `trainable`.

Tracing turns Python's numbers and branches into a fixed program. So a step remembers the attributes of the
model's layers, variables, optimizers and losses, and the globals that the user's own code names. It is used
only while they are as they were.
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

from keras.src import tree
from keras.src.backend.common import KerasVariable
from keras.src.losses import Loss
from keras.src.optimizers import Optimizer
from keras.src.optimizers.schedules.learning_rate_schedule import LearningRateSchedule
from keras.src.regularizers import Regularizer

from adamas.tracing.captures import Captures, all_hold
from keras_adamas.src.tensor import Tensor

_KERAS = Path(tree.__file__).parents[2]
"""Keras's folder. It may be a checkout, and following its globals like a user's would take minutes."""
_HELPERS = Optimizer, LearningRateSchedule, Loss, Regularizer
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
        owners = model._flatten_layers()
        owners = owners if is_inference else _with_helpers(owners)
        self._code = users_code(owners)
        if not is_inference:
            losses = [loss for loss in tree.flatten(model.loss) if callable(loss) and not is_keras(loss)]
            self._code += [*losses, *users_code(model.metrics)]
        self._code += [] if is_keras(getattr(step, "func", step)) else [step]
        self._present = [vars(owner) for owner in (*owners, *variables)]
        self.accept_changes()

    def accept_changes(self) -> None:
        self._remembered = [each.copy() for each in self._present]
        self._guards = Captures(self._code, opaque=(KerasVariable, Tensor), libraries=[_KERAS]).guards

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
        return (
            a == b
        )  # Containers compare by identity first, so this runs no Python code if all is as it was.
    except Exception:  # An array has been replaced, and has no one truth value.
        return False


def _with_helpers(layers: list[Any]) -> list[Any]:
    """Return these layers, with the optimizers, schedules, losses and regularizers that they refer to."""
    found = {id(layer): layer for layer in layers}
    owners = list(layers)
    for owner in owners:  # The list grows while it is read.
        for helper in vars(owner).values():
            if isinstance(helper, _HELPERS) and id(helper) not in found:
                found[id(helper)] = helper
                owners.append(helper)
    return owners


def users_code(owners: Iterable[Any]) -> list[Any]:
    """Return the user's functions that Keras would call on these objects, or that they hold."""
    found = []
    for owner in owners:
        found += [getattr(owner, name, None) for name in _ENTRY_POINTS]
        found += [x for x in vars(owner).values() if isinstance(x, FunctionType | partial)]
    return [x for x in found if callable(x) and not is_keras(getattr(x, "func", x))]


def is_keras(thing: object) -> bool:
    """Return whether a function or a method is Keras's own, or this back end's."""
    return str(getattr(thing, "__module__", "")).startswith(("keras.", "keras_adamas."))
