"""Noticing when an attribute that a trace may have read has changed, such as a layer's `trainable`.

Tracing turns Python's numbers and branches into a fixed program. So a step remembers the attributes of the
model's layers, variables, optimizers and losses, and is used only while they are as they were.
"""

from collections.abc import Iterable
from typing import Any

_BOOKKEEPING = frozenset(
    {
        *("history", "stop_training", "stop_evaluating", "stop_predicting", "_initial_epoch"),
        *("train_function", "test_function", "predict_function", "_eval_epoch_iterator"),
        *("_called", "_parent_path", "_compiled_trainable_state"),
    }
)
"""The attributes that calling or fitting a model changes, and that no step reads."""


class Settings:
    """The attributes of some objects, as they are now."""

    def __init__(self, owners: Iterable[object]) -> None:
        self._present = [vars(owner) for owner in owners]
        self.accept_changes()

    def accept_changes(self) -> None:
        self._remembered = [each.copy() for each in self._present]

    def hold(self) -> bool:
        """Return whether they are the same as they were. That takes about a microsecond for each object."""
        if _are_equal(self._present, self._remembered):
            return True
        for present, remembered in zip(self._present, self._remembered, strict=True):
            for name in _BOOKKEEPING:
                if name in present:
                    remembered[name] = present[name]
                else:
                    remembered.pop(name, None)
        return _are_equal(self._present, self._remembered)


def _are_equal(a: object, b: object) -> bool:
    try:
        return (
            a == b
        )  # Containers compare by identity first, so this runs no Python code if all is as it was.
    except Exception:  # An array has been replaced, and has no one truth value.
        return False


def with_helpers(layers: Iterable[object]) -> list[object]:
    """Return these layers, with the optimizers, schedules, losses and regularizers that they refer to."""
    import keras  # It is still being imported when this module is.

    kinds = keras.Optimizer, keras.optimizers.schedules.LearningRateSchedule, keras.Loss, keras.Regularizer
    found: list[Any] = list(layers)
    seen = set(map(id, found))
    for owner in found:  # The list grows while it is read.
        for helper in vars(owner).values():
            if isinstance(helper, kinds) and id(helper) not in seen:
                seen.add(id(helper))
                found.append(helper)
    return found
