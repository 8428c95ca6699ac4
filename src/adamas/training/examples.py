"""Inputs, targets and sample weights, all checked before any kernel sees them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.graph.value import Shape, describe
from adamas.nn.arguments import one_of
from adamas.nn.losses import Loss, Targets
from adamas.nn.network import Network
from adamas.training.arrays import check_finite, first_bad, numeric, rows_of

_NEGATIVE_WEIGHTS: dict[str, Callable[[Array], Array]] = {
    "signed": lambda weights: weights,
    "absolute": np.abs,
    "drop": lambda weights: np.maximum(weights, 0),
}


@dataclass(frozen=True)
class Examples:
    x: Array
    y: Array
    """Shaped like the outputs, or else int32 labels with a last axis of 1."""
    weights: Array | None
    """Scaled so that their mean absolute value is 1."""

    def __len__(self) -> int:
        return len(self.x)

    @property
    def arrays(self) -> dict[str, Array]:
        return {"x": self.x, "y": self.y} | ({} if self.weights is None else {"weights": self.weights})


def examples(
    network: Network, loss: Loss, x: object, y: object, weights: object, negative_weights: str
) -> Examples:
    inputs, _ = rows_of("x", x, network.input.shape)
    if not len(inputs):
        raise AdamasError("x has no rows.")
    targets = _targets(numeric("y", y), len(inputs), network.output.shape, loss)
    check_finite("x", inputs)
    return Examples(inputs, targets, _weights(weights, len(inputs), negative_weights))


def _targets(y: Array, rows: int, outputs: Shape, loss: Loss) -> Array:
    if y.shape[:1] != (rows,):
        raise AdamasError(f"x has {rows} rows, but y has shape {y.shape}. Give one target for each row.")
    row = outputs[1:]
    if loss.targets is Targets.CLASSES and y.shape[1:] in (row[:-1], (*row[:-1], 1)):
        return _labels(y, row[-1]).reshape(rows, *row[:-1], 1)
    if y.shape[1:] != row and row not in ((*y.shape[1:], 1), y.shape[1:-1] if y.shape[-1] == 1 else None):
        labels = f", or {describe(outputs[:-1])} for labels" if loss.targets is Targets.CLASSES else ""
        raise AdamasError(
            f"y has shape {y.shape}, but the network's outputs have shape {describe(outputs)}. "
            f"Targets are never broadcast, so y must have that shape{labels}."
        )
    y = np.ascontiguousarray(y).reshape(rows, *row)
    check_finite("y", y)
    if loss.targets is not Targets.NUMBERS and (bad := first_bad(y, lambda block: (block < 0) | (block > 1))):
        raise AdamasError(
            f"Row {bad[0]} has target {bad[1]}, but {loss.name} needs targets from 0 to 1. "
            + (
                "Recode the two labels as 0 and 1."
                if loss.targets is Targets.BINARY
                else "Give one-hot rows, or one label a row."
            )
        )
    if loss.targets is Targets.CLASSES and (
        bad := first_bad(y, lambda block: abs(block.sum(-1) - 1.0) > 0.01)
    ):
        raise AdamasError(
            f"Row {bad[0]} of y sums to {sum(bad[1]):g}, but cross_entropy needs each to sum to 1. "
            'For rows with several labels, use "sigmoid" outputs and loss="binary_cross_entropy".'
        )
    return y.astype(np.float32) if y.dtype == np.int32 else y  # int32 is how steps tell labels.


def _labels(y: Array, classes: int) -> Array:
    if y.dtype.kind == "f" and (bad := first_bad(y, lambda block: block != np.floor(block))):
        raise AdamasError(
            f"Row {bad[0]} has label {bad[1]}, but labels are whole numbers from 0 to {classes - 1}."
        )
    if bad := first_bad(y, lambda block: (block < 0) | (block >= classes)):
        hint = " Do your labels start at 1?" if y.min() == 1 and y.max() == classes else ""
        raise AdamasError(
            f"Row {bad[0]} has label {bad[1]}, but the last layer has {classes} outputs, "
            f"for labels 0 to {classes - 1}.{hint}"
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
    weights = treat(weights.reshape(rows).astype(np.float64))
    if not (mean := np.abs(weights).mean()):
        raise AdamasError("Every sample weight is 0, so there is nothing to average.")
    return np.asarray(weights / mean, np.float32)
