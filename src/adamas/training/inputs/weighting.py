"""Class weights, and scaling the rows' weights for a training step.

A step reads each weight divided by the mean absolute weight of the whole data set. The scale at which a user
gives weights therefore does not change the learning rate.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real

import numpy as np

from adamas.arguments import number
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.graph.value import name_of
from adamas.training.inputs.examples import Examples, row_classes
from adamas.training.inputs.free_form import MAX_CLASSES, StepObjective, free_labels
from adamas.training.inputs.spec import LOSS_WEIGHTS, SAMPLE_WEIGHTS
from adamas.training.objective import Objective


class WeightMeans:
    """The mean absolute sample weight, and the mean absolute loss weight, of the rows added so far."""

    def __init__(self, parts: Iterable[Examples] = ()) -> None:
        self.rows = 0
        self._sums: dict[str, float] = {}
        for examples in parts:
            self.add(examples)

    def add(self, examples: Examples) -> None:
        self.rows += len(examples)
        for name, weights in _unscaled_weights(examples).items():
            in_use = weights[examples.rows_in(slice(None))]
            self._sums[name] = self._sums.get(name, 0.0) + float(np.abs(in_use).sum())

    def merge(self, other: "WeightMeans") -> None:
        self.rows += other.rows
        for name, total in other._sums.items():
            self._sums[name] = self._sums.get(name, 0.0) + total

    def check_not_zero(self) -> None:
        if not all(self._sums.values()):
            raise zero_weights_error()

    def scale(self, examples: Examples) -> Examples:
        """Return the examples with their weights, divided by these means, among the step's arrays."""
        with np.errstate(over="ignore"):  # Only a row that is not in use can overflow.
            scaled = {
                name: (weights / (self._sums[name] / self.rows or 1.0)).astype(np.float32)
                for name, weights in _unscaled_weights(examples).items()
            }
        return replace(examples, arrays=examples.arrays | scaled)


def _unscaled_weights(examples: Examples) -> dict[str, Array]:
    named = {}
    if examples.weights is not None:
        named[name_of(SAMPLE_WEIGHTS)] = examples.weights
    if examples.class_weights is not None:
        sample_weights = 1 if examples.weights is None else examples.weights
        named[name_of(LOSS_WEIGHTS)] = examples.class_weights * sample_weights
    return named


def with_unscaled_weights(examples: Examples) -> Examples:
    """Return the examples with their weights, at the user's scale, among the step's arrays."""
    named = {name: weights.astype(np.float32) for name, weights in _unscaled_weights(examples).items()}
    return replace(examples, arrays=examples.arrays | named) if named else examples


def zero_weights_error() -> AdamasError:
    return AdamasError("Every sample weight is 0, so there is nothing to average.")


def class_weight_table(objective: Objective, class_weight: object) -> Array | None:
    """Check the `class_weight` argument, and return each class's weight. A class that it omits gets 1."""
    if class_weight is None:
        return None
    if not isinstance(class_weight, Mapping):
        raise AdamasError(
            f"class_weight must be a dictionary such as {{0: 1, 1: 9}}, but is {repr(class_weight)[:60]}."
        )
    if isinstance(objective, StepObjective):
        table = np.ones(MAX_CLASSES)
    elif len(objective.heads) == 1 and objective.heads[0].has_one_class_per_row:
        table = np.ones(max(objective.heads[0].port.value.size, 2))
    else:
        raise AdamasError(
            "class_weight needs one output, with a cross-entropy loss and one class for each row. "
            "Use sample_weight instead."
        )
    for label, weight in class_weight.items():
        if not isinstance(label, Real | np.bool_) or not 0 <= float(label) < len(table) or label % 1:
            raise AdamasError(f"class_weight has the key {label!r}, but labels are 0 to {len(table) - 1}.")
        table[int(float(label))] = number(f"class_weight[{label}]", weight, 0)
    return table


def with_class_weights(examples: Examples, table: Array | None) -> Examples:
    """Give each row its class's weight from a `class_weight_table`."""
    if table is None:
        return examples
    is_free = isinstance(examples.objective, StepObjective)
    classes = free_labels(examples.y) if is_free else row_classes(examples.objective, examples.y)
    return replace(examples, class_weights=table[classes])
