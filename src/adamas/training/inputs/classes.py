"""What depends on each row's class: holding out a share of the rows, and class weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real

import numpy as np

from adamas.arguments import number
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.nn.losses import Targets
from adamas.training.inputs.examples import Examples
from adamas.training.objective import Head, Objective


def _is_one_choice(head: Head) -> bool:
    outputs, kind = head.port.value, head.loss.targets
    return (
        outputs.size == 1
        if kind is Targets.BINARY
        else kind is Targets.CLASSES and outputs.size == outputs.shape[-1]
    )


def _classes(head: Head, y: Array) -> Array | None:
    """Each row's class, if the output is one choice among classes."""
    if not _is_one_choice(head):
        return None
    if head.loss.targets is Targets.BINARY:
        return (y.reshape(-1) > 0.5).astype(np.int32)
    return np.asarray(y if y.dtype == np.int32 else y.argmax(axis=-1)).reshape(-1)


def first_classes(objective: Objective, y: Sequence[Array]) -> Array | None:
    """Of the first output that has any."""
    return next((each for each in map(_classes, objective.heads, y) if each is not None), None)


def held_out(rows: int, classes: Array | None, share: float, seed: int) -> Array:
    """Whether each row is held out. Each class gives the same `share` of its rows, to within one row."""
    if not 0 < share < 1:
        raise AdamasError(f"validation, as a share of the rows, must be between 0 and 1, but is {share!r}.")
    if not 0 < (count := round(share * rows)) < rows:
        raise AdamasError(
            f"validation={share} of {rows} rows leaves none to {'train on' if count else 'validate on'}. "
            "Change the share, or give more rows."
        )
    order = np.random.default_rng([seed, 3]).permutation(rows)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    # Evenly spaced places, in rows that are sorted by class and shuffled within each.
    is_held = np.zeros(rows, bool)
    is_held[order[(2 * np.arange(count) + 1) * rows // (2 * count)]] = True
    return is_held


def weighted(examples: Examples, class_weight: object) -> Examples:
    examples = with_weights(examples, table_of(examples.objective, class_weight))
    if examples.class_weights is not None and not examples.class_weights[examples.order()].any():
        raise AdamasError("class_weight is 0 for the class of every row, so there is nothing to train on.")
    return examples


def with_weights(examples: Examples, table: Array | None) -> Examples:
    if table is None:
        return examples
    return replace(examples, class_weights=table[first_classes(examples.objective, examples.y)])


def table_of(objective: Objective, class_weight: object) -> Array | None:
    """Classes that `class_weight` omits have weight 1."""
    if class_weight is None:
        return None
    if not isinstance(class_weight, Mapping):
        raise AdamasError(
            f"class_weight must be a dictionary such as {{0: 1, 1: 9}}, but is {repr(class_weight)[:60]}."
        )
    head, *others = objective.heads
    if others or not _is_one_choice(head):
        raise AdamasError(
            "class_weight needs one output, with a cross-entropy loss and one class for each row. "
            "Use sample_weight instead."
        )
    table = np.ones(max(head.port.value.size, 2))
    for label, weight in class_weight.items():
        if not isinstance(label, Real | np.bool_) or not 0 <= float(label) < len(table) or label % 1:
            raise AdamasError(f"class_weight has the key {label!r}, but labels are 0 to {len(table) - 1}.")
        table[int(float(label))] = number(f"class_weight[{label}]", weight, 0)
    return table
