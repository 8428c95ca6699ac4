"""Inputs, targets and sample weights, all checked before any kernel sees them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from adamas.arguments import one_of
from adamas.data.numbers import numeric
from adamas.devices.base import Array
from adamas.errors import AdamasError, RowError
from adamas.graph.value import describe, name_of
from adamas.nn.losses import Targets
from adamas.nn.network import Network
from adamas.training.inputs.array_checks import check_finite, first_bad
from adamas.training.inputs.indices import check_indices
from adamas.training.inputs.ports import arrays_for, inputs_of, title
from adamas.training.inputs.spec import (
    LOSS_WEIGHTS,
    SAMPLE_WEIGHTS,
    InputSpec,
    forms_of,
    named_inputs,
    target_name,
)
from adamas.training.objective import Head, Objective

_NEGATIVE_WEIGHTS: dict[str, Callable[[Array], Array]] = {
    "signed": lambda weights: weights,
    "absolute": np.abs,
    "drop": lambda weights: np.maximum(weights, 0),
}


@dataclass(frozen=True)
class Examples:
    objective: Objective
    """For sequences of their length."""
    x: tuple[Array, ...]
    y: tuple[Array, ...]
    """Each is shaped like its output, or else is int32 labels with a last axis of 1."""
    weights: Array | None = None
    """Each row's, in float64 and at the user's scale."""
    class_weights: Array | None = None
    """A further factor for each row's loss, but not for its metrics."""
    chosen: Array | None = None
    """The numbers of the rows that count, if not all do. So a split copies no data."""

    def __len__(self) -> int:
        return len(self.x[0] if self.chosen is None else self.chosen)

    def order(self) -> Array:
        """A new array of the numbers of the rows that count."""
        return np.arange(len(self), dtype=np.int64) if self.chosen is None else self.chosen.copy()

    def part(self, rank: int, ranks: int) -> "Examples":
        """One of that many runs of its rows."""
        run = slice(len(self) * rank // ranks, len(self) * (rank + 1) // ranks)
        return self if ranks == 1 else replace(self, chosen=self.order()[run])

    @property
    def form(self) -> InputSpec:
        return InputSpec(
            forms_of(self.x),
            forms_of(self.y),
            self.weights is not None,
            self.class_weights is not None,
        )

    @property
    def arrays(self) -> dict[str, Array]:
        return named_inputs(self.x) | {target_name(n): array for n, array in enumerate(self.y)}

    def weight_tables(self) -> dict[str, Array]:
        named = {} if self.weights is None else {name_of(SAMPLE_WEIGHTS): self.weights}
        if self.class_weights is not None:
            both = self.class_weights * (1 if self.weights is None else self.weights)
            named[name_of(LOSS_WEIGHTS)] = both
        return named

    def scaled_weights(self, means: "WeightMeans | None" = None) -> dict[str, Array]:
        """As a training step reads them: over their mean size in all the data, or else in these rows."""
        if means is None:
            (means := WeightMeans()).add(self)
            means.check()
        with np.errstate(over="ignore"):  # Only in rows that do not count.
            return {
                name: (each / means[name]).astype(np.float32) for name, each in self.weight_tables().items()
            }


class WeightMeans:
    """The mean absolute value of each kind of weight, over the rows so far."""

    def __init__(self) -> None:
        self.rows = 0
        self._sums: dict[str, float] = {}

    def add(self, examples: Examples) -> None:
        self.rows += len(examples)
        for name, weights in examples.weight_tables().items():
            counted = weights if examples.chosen is None else weights[examples.chosen]
            self._sums[name] = self._sums.get(name, 0.0) + float(np.abs(counted).sum())

    def merge(self, other: "WeightMeans") -> None:
        self.rows += other.rows
        for name, total in other._sums.items():
            self._sums[name] = self._sums.get(name, 0.0) + total

    def __getitem__(self, name: str) -> float:
        return self._sums[name] / self.rows or 1.0

    def check(self) -> None:
        if not all(self._sums.values()):
            raise no_weight()


def no_weight() -> AdamasError:
    return AdamasError("Every sample weight is 0, so there is nothing to average.")


def examples(
    objective: Objective,
    x: object,
    y: object,
    weights: object = None,
    negative_weights: str = "signed",
    is_checked: bool = False,
) -> Examples:
    """`is_checked` says that the values in x have passed before."""
    network, inputs, _ = inputs_of(objective.unsized, x, is_checked)
    if network is not objective.network:
        objective = Objective(network, objective.loss_specs, objective.unsized, objective.units)
    if not (rows := len(inputs[0])):
        raise AdamasError("x has no rows.")
    targets = targets_of(objective, y, rows)
    if not is_checked:
        _check_finite(network, inputs)
    return Examples(objective, inputs, targets, _weights(weights, rows, negative_weights))


def _check_finite(network: Network, inputs: tuple[Array, ...]) -> None:
    for port, array in zip(network.inputs, inputs, strict=True):
        check_finite(title("x", port, network.inputs), array)


def check_inputs(found: Examples, rows: range) -> None:
    """What `is_checked` left out, for some of the rows. An error counts from the first of them."""
    network, inputs = found.objective.network, tuple(array[rows.start : rows.stop] for array in found.x)
    check_indices(network, inputs)
    _check_finite(network, inputs)


def targets_of(objective: Objective, y: object, rows: int) -> tuple[Array, ...]:
    ports = objective.network.outputs
    return tuple(
        _targets(title("y", head.port, ports), given, rows, head)
        for head, given in zip(objective.heads, arrays_for("y", y, ports, rows), strict=True)
    )


def _targets(name: str, given: object, rows: int, head: Head) -> Array:
    y, outputs, loss = numeric(name, given), head.port.value.shape, head.loss
    if y.shape[:1] != (rows,):
        raise AdamasError(f"x has {rows} rows, but {name} has shape {y.shape}. Give one target for each row.")
    row, place = outputs[1:], "" if name == "y" else f"of {name} "
    if loss.targets is Targets.CLASSES and y.shape[1:] in (row[:-1], (*row[:-1], 1)):
        return _labels(place, y, row[-1]).reshape(rows, *row[:-1], 1)
    if y.shape[1:] != row and row not in ((*y.shape[1:], 1), y.shape[1:-1] if y.shape[-1] == 1 else None):
        labels = f", or {describe(outputs[:-1])} for labels" if loss.targets is Targets.CLASSES else ""
        raise AdamasError(
            f"{name} has shape {y.shape}, but the network's outputs have shape {describe(outputs)}. "
            f"Targets are never broadcast, so {name} must have that shape{labels}."
        )
    y = np.ascontiguousarray(y).reshape(rows, *row)
    check_finite(name, y)
    if (need := _need_of_shares(head)) and (bad := first_bad(y, lambda block: (block < 0) | (block > 1))):
        raise RowError(
            bad[0], f"{place}has target {bad[1]}, but {need[0]} needs targets from 0 to 1. {need[1]}"
        )

    def is_no_distribution(block: Array) -> Array:
        sums = block.sum(-1)
        is_padding = (sums == 0) & (head.port.mask is not None)
        return np.asarray((abs(sums - 1.0) > 0.01) & ~is_padding)

    if loss.targets is Targets.CLASSES and (bad := first_bad(y, is_no_distribution)):
        raise RowError(
            bad[0],
            f"of {name} sums to {sum(bad[1]):g}, but cross_entropy needs each to sum to 1. "
            'For rows with several labels, use "sigmoid" outputs and loss="binary_cross_entropy".',
        )
    return y.astype(np.float32) if y.dtype == np.int32 else y  # int32 is how steps tell labels.


def _need_of_shares(head: Head) -> tuple[str, str] | None:
    """What needs targets from 0 to 1, if anything does, and the likeliest remedy for others."""
    if head.loss.targets is Targets.BINARY:
        return head.loss.name, "Recode the two labels as 0 and 1."
    if head.loss.targets is Targets.CLASSES:
        return head.loss.name, "Give one-hot rows, or one label a row."
    names = [name for name, metric in head.metrics.items() if metric.is_of_classes]
    if names and not head.picks_one_class:
        return names[0], 'For a regression, use metrics=[] or metrics=["mae"].'
    return None


def _labels(place: str, y: Array, classes: int) -> Array:
    if y.dtype.kind == "f" and (bad := first_bad(y, lambda block: block != np.floor(block))):
        raise RowError(
            bad[0], f"{place}has label {bad[1]}, but labels are whole numbers from 0 to {classes - 1}."
        )
    if bad := first_bad(y, lambda block: (block < 0) | (block >= classes)):
        hint = " Do your labels start at 1?" if y.min() == 1 and y.max() == classes else ""
        raise RowError(
            bad[0],
            f"{place}has label {bad[1]}, but the last layer has {classes} outputs, "
            f"for labels 0 to {classes - 1}.{hint}",
        )
    return np.ascontiguousarray(y, np.int32)


def _weights(given: object, rows: int, negative_weights: str) -> Array | None:
    treat = one_of("negative_weights", negative_weights, _NEGATIVE_WEIGHTS)
    if given is None:
        return None
    weights = numeric("sample_weight", given)
    if weights.shape not in ((rows,), (rows, 1)):
        raise AdamasError(
            f"sample_weight has shape {weights.shape}, but x has {rows} rows. Give one weight for each."
        )
    check_finite("sample_weight", weights)
    return treat(weights.reshape(rows).astype(np.float64))
