"""Checking targets against the loss that will read them, and finding each row's class."""

from collections.abc import Sequence

import numpy as np

from adamas.data.numbers import numeric
from adamas.devices.base import Array
from adamas.errors import AdamasError, RowError
from adamas.graph.value import describe
from adamas.nn.losses import Targets
from adamas.training.inputs.array_checks import check_finite, first_bad
from adamas.training.inputs.ports import arrays_per_port, port_title
from adamas.training.objective import Head, Objective


def check_targets(objective: Objective, y: object, rows: int) -> tuple[Array, ...]:
    """Return an array for each output: shaped like that output, or int32 labels with a last axis of 1."""
    ports = objective.network.outputs
    return tuple(
        _check_target(port_title("y", head.port, ports), given, rows, head)
        for head, given in zip(objective.heads, arrays_per_port("y", y, ports, rows), strict=True)
    )


def _check_target(name: str, given: object, rows: int, head: Head) -> Array:
    y, output_shape = numeric(name, given), head.port.value.shape
    if y.shape[:1] != (rows,):
        raise AdamasError(f"x has {rows} rows, but {name} has shape {y.shape}. Give one target for each row.")
    wanted, actual = output_shape[1:], y.shape[1:]
    takes_labels = head.loss.targets is Targets.CLASSES
    if takes_labels and actual in (wanted[:-1], (*wanted[:-1], 1)):
        return _check_labels(name, y, classes=wanted[-1]).reshape(rows, *wanted[:-1], 1)
    if actual != wanted and (*actual, 1) != wanted and actual != (*wanted, 1):
        or_labels = f", or {describe(output_shape[:-1])} for labels" if takes_labels else ""
        raise AdamasError(
            f"{name} has shape {y.shape}, but the network's outputs have shape {describe(output_shape)}. "
            f"Targets are never broadcast, so {name} must have that shape{or_labels}."
        )
    y = np.ascontiguousarray(y).reshape(rows, *wanted)
    check_finite(name, y)
    _check_between_0_and_1(name, y, head)
    if takes_labels:
        _check_sums_to_1(name, y, may_be_padding=head.port.mask is not None)
    # A step takes any int32 targets for labels.
    return y.astype(np.float32) if y.dtype == np.int32 else y


def _row_error(name: str, row: int, problem: str) -> RowError:
    return RowError(row, problem if name == "y" else f"of {name} {problem}")


def _check_labels(name: str, y: Array, classes: int) -> Array:
    if y.dtype.kind == "f" and (bad := first_bad(y, lambda block: block != np.floor(block))):
        raise _row_error(
            name, bad.row, f"has label {bad.value}, but labels are whole numbers from 0 to {classes - 1}."
        )
    if bad := first_bad(y, lambda block: (block < 0) | (block >= classes)):
        hint = " Do your labels start at 1?" if y.min() == 1 and y.max() == classes else ""
        raise _row_error(
            name,
            bad.row,
            f"has label {bad.value}, but the last layer has {classes} outputs, "
            f"for labels 0 to {classes - 1}.{hint}",
        )
    return np.ascontiguousarray(y, np.int32)


def _check_between_0_and_1(name: str, y: Array, head: Head) -> None:
    """Check the targets' range, if the loss or a metric reads them as probabilities."""
    class_metrics = [key for key, metric in head.metrics.items() if metric.is_of_classes]
    if head.loss.targets is Targets.BINARY:
        reader, remedy = head.loss.name, "Recode the two labels as 0 and 1."
    elif head.loss.targets is Targets.CLASSES:
        reader, remedy = head.loss.name, "Give one-hot rows, or one label a row."
    elif class_metrics and not head.picks_one_class:
        reader, remedy = class_metrics[0], 'For a regression, use metrics=[] or metrics=["mae"].'
    else:
        return
    if bad := first_bad(y, lambda block: (block < 0) | (block > 1)):
        raise _row_error(
            name, bad.row, f"has target {bad.value}, but {reader} needs targets from 0 to 1. {remedy}"
        )


def _check_sums_to_1(name: str, y: Array, *, may_be_padding: bool) -> None:
    def is_bad(block: Array) -> Array:
        sums = block.sum(-1)
        is_padding = (sums == 0) & may_be_padding
        return np.asarray((abs(sums - 1.0) > 0.01) & ~is_padding)

    if bad := first_bad(y, is_bad):
        raise RowError(
            bad.row,
            f"of {name} sums to {sum(bad.value):g}, but cross_entropy needs each to sum to 1. "
            'For rows with several labels, use "sigmoid" outputs and loss="binary_cross_entropy".',
        )


def row_classes(objective: Objective, y: Sequence[Array]) -> Array | None:
    """Return each row's class, from the first output that has one class for each row, if any has."""
    for head, targets in zip(objective.heads, y, strict=True):
        if not head.has_one_class_per_row:
            continue
        if head.loss.targets is Targets.BINARY:
            return (targets.reshape(-1) > 0.5).astype(np.int32)
        labels = targets if targets.dtype == np.int32 else targets.argmax(axis=-1)
        return np.asarray(labels).reshape(-1)
    return None
