"""What depends on each row's class: holding out a share of the rows, and class weights."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real

import numpy as np

from adamas.arguments import number
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.nn.losses import Targets
from adamas.training.examples import Examples
from adamas.training.objective import Head


def _classes(head: Head, y: Array) -> Array | None:
    """Each row's class, if the output is one choice among classes."""
    outputs = head.port.value
    if head.loss.targets is Targets.BINARY and outputs.size == 1:
        return (y.reshape(-1) > 0.5).astype(np.int32)
    if head.loss.targets is Targets.CLASSES and outputs.size == outputs.shape[-1]:
        return np.asarray(y if y.dtype == np.int32 else y.argmax(axis=-1)).reshape(-1)
    return None


def split(examples: Examples, share: float, seed: int) -> tuple[Examples, Examples]:
    """The rows to train on and the rows held out, which are the same `share` of each class, within a row."""
    rows = len(examples)
    if not 0 < share < 1:
        raise AdamasError(f"validation, as a share of the rows, must be between 0 and 1, but is {share!r}.")
    if not 0 < (count := round(share * rows)) < rows:
        raise AdamasError(
            f"validation={share} of {rows} rows leaves none to {'train on' if count else 'validate on'}. "
            "Change the share, or give more rows."
        )
    order = np.random.default_rng([seed, 3]).permutation(rows)
    labelled = (each for each in map(_classes, examples.objective.heads, examples.y) if each is not None)
    if (classes := next(labelled, None)) is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    # Evenly spaced places, in rows that are sorted by class and shuffled within each.
    is_held = np.zeros(rows, bool)
    is_held[order[(2 * np.arange(count) + 1) * rows // (2 * count)]] = True
    return replace(examples, chosen=np.flatnonzero(~is_held)), replace(
        examples, chosen=np.flatnonzero(is_held)
    )


def weighted(examples: Examples, class_weight: object) -> Examples:
    """Classes that `class_weight` omits have weight 1."""
    if class_weight is None:
        return examples
    if not isinstance(class_weight, Mapping):
        raise AdamasError(
            f"class_weight must be a dictionary such as {{0: 1, 1: 9}}, but is {repr(class_weight)[:60]}."
        )
    head, *others = examples.objective.heads
    if others or (classes := _classes(head, examples.y[0])) is None:
        raise AdamasError(
            "class_weight needs one output, with a cross-entropy loss and one class for each row. "
            "Use sample_weight instead."
        )
    table = np.ones(max(head.port.value.size, 2))
    for label, weight in class_weight.items():
        if not isinstance(label, Real | np.bool_) or not 0 <= float(label) < len(table) or label % 1:
            raise AdamasError(f"class_weight has the key {label!r}, but labels are 0 to {len(table) - 1}.")
        table[int(float(label))] = number(f"class_weight[{label}]", weight, 0)
    if not table[classes[examples.order()]].any():
        raise AdamasError("class_weight is 0 for the class of every row, so there is nothing to train on.")
    return replace(examples, class_weights=table[classes])
