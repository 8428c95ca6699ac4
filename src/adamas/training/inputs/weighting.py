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
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.free_form import MAX_CLASSES, StepObjective, free_labels
from adamas.training.inputs.ports import per_port
from adamas.training.inputs.spec import LOSS_WEIGHTS, SAMPLE_WEIGHTS
from adamas.training.inputs.targets import classes_per_output
from adamas.training.objective import Objective


class WeightMeans:
    """The mean absolute sample weight, and the mean absolute loss weight, of the rows added so far."""

    def __init__(self, parts: Iterable[Examples] = ()) -> None:
        self.rows = 0
        self._sums: dict[str, Array] = {}
        """Each is one number, or has one for each output."""
        for examples in parts:
            self.add(examples)

    def add(self, examples: Examples) -> None:
        self.rows += len(examples)
        for name, weights in _unscaled_weights(examples).items():
            in_use = weights[examples.rows_in(slice(None))]
            self._sums[name] = self._sums.get(name, 0.0) + np.abs(in_use).sum(axis=0)

    def merge(self, other: "WeightMeans") -> None:
        self.rows += other.rows
        for name, total in other._sums.items():
            self._sums[name] = self._sums.get(name, 0.0) + total

    def check_not_zero(self) -> None:
        if not all(map(np.all, self._sums.values())):
            raise zero_weights_error()

    def scale(self, examples: Examples) -> Examples:
        """Return the examples with their weights, divided by these means, among the step's arrays."""
        with np.errstate(over="ignore"):  # Only a row that is not in use can overflow.
            scaled = {
                name: (weights / np.where(total := self._sums[name], total / self.rows, 1)).astype(np.float32)
                for name, weights in _unscaled_weights(examples).items()
            }
        return replace(examples, arrays=examples.arrays | scaled)


def _unscaled_weights(examples: Examples) -> dict[str, Array]:
    named = {}
    if examples.weights is not None:
        named[name_of(SAMPLE_WEIGHTS)] = examples.weights
    if examples.class_weights is not None:
        sample_weights = 1 if examples.weights is None else examples.weights.T
        named[name_of(LOSS_WEIGHTS)] = np.ascontiguousarray((examples.class_weights.T * sample_weights).T)
    return named


def with_unscaled_weights(examples: Examples) -> Examples:
    """Return the examples with their weights, at the user's scale, among the step's arrays."""
    named = {name: weights.astype(np.float32) for name, weights in _unscaled_weights(examples).items()}
    return replace(examples, arrays=examples.arrays | named) if named else examples


def zero_weights_error() -> AdamasError:
    return AdamasError("Every sample weight is 0, so there is nothing to average.")


def class_weight_table(objective: Objective, class_weight: object) -> Array | None:
    """Check the `class_weight` argument, and return each class's weight. A class that it omits gets 1.

    For several outputs, the table has a row for each.
    """
    if class_weight is None:
        return None
    if isinstance(objective, StepObjective):
        return _weights_of_classes(class_weight, MAX_CLASSES)
    heads = objective.heads
    entries = class_weight.values() if isinstance(class_weight, Mapping) else class_weight
    is_per_output = isinstance(entries, Iterable) and any(isinstance(entry, Mapping) for entry in entries)
    if len(heads) > 1 and not is_per_output:
        raise AdamasError(
            "For several outputs, class_weight needs a dictionary for each output that it applies to, as in "
            f"{{{heads[0].port.name!r}: {{0: 1, 1: 9}}}}."
        )
    given = (
        per_port("class_weight", class_weight, objective.network.outputs, may_omit=True)
        if is_per_output
        else [class_weight]
    )
    if not all(head.has_one_class_per_row or entry is None for head, entry in zip(heads, given, strict=True)):
        raise AdamasError(
            "class_weight needs an output with a cross-entropy loss and one class for each row. "
            "Use sample_weight instead."
        )
    counts = [max(head.port.value.size, 2) if head.has_one_class_per_row else 1 for head in heads]
    table = np.ones((len(heads), max(counts)))
    for row, entry, count in zip(table, given, counts, strict=True):
        row[:count] = _weights_of_classes({} if entry is None else entry, count)
    return table if len(heads) > 1 else table[0]


def _weights_of_classes(class_weight: object, count: int) -> Array:
    if not isinstance(class_weight, Mapping):
        raise AdamasError(
            f"class_weight must be a dictionary such as {{0: 1, 1: 9}}, but is {repr(class_weight)[:60]}."
        )
    table = np.ones(count)
    for label, weight in class_weight.items():
        if not isinstance(label, Real | np.bool_) or not 0 <= float(label) < count or label % 1:
            raise AdamasError(f"class_weight has the key {label!r}, but labels are 0 to {count - 1}.")
        table[int(float(label))] = number(f"class_weight[{label}]", weight, 0)
    return table


def with_class_weights(examples: Examples, table: Array | None) -> Examples:
    """Give each row its class's weight from a `class_weight_table`."""
    if table is None:
        return examples
    if isinstance(examples.objective, StepObjective):
        return replace(examples, class_weights=table[free_labels(examples.y)])
    classes = classes_per_output(examples.objective, examples.y)
    if table.ndim == 1:
        return replace(examples, class_weights=table[classes[0]])
    weights = np.ones((len(examples.x[0]), len(table)))
    for output, labels in classes.items():
        weights[:, output] = table[output, labels]
    return replace(examples, class_weights=weights)
