"""Checking the targets of each output against its loss and its metrics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from adamas.data.numbers import numeric
from adamas.devices.base import Array
from adamas.errors import AdamasError, RowError
from adamas.graph.casts import in_float32, types_read
from adamas.graph.dtypes import INTEGERS
from adamas.graph.value import ROWS, describe, parameter
from adamas.nn.optimization.losses import TargetKind
from adamas.training.inputs.array_checks import check_finite, first_bad
from adamas.training.inputs.free_form import Nesting, StepObjective, free_array, free_classes
from adamas.training.inputs.ports import arrays_per_port, per_port, port_title
from adamas.training.inputs.spec import Fields, unpacked
from adamas.training.losses.heads import Head
from adamas.training.losses.user_scores import row_scores
from adamas.training.objective import Objective


def check_targets(
    objective: Objective, y: object, rows: int
) -> tuple[Objective, tuple[Array, ...], tuple[tuple[int, Fields], ...]]:
    """Return the objective for these targets, an array for each output that reads some, and their fields.

    For a built-in loss, the array is shaped like the output, or holds int32 labels with a last axis of 1.
    """
    if isinstance(objective, StepObjective):
        return objective, tuple(_checked_arrays(objective.nestings[1], y, rows)), ()
    ports, given = objective.network.outputs, targets_per_output(objective, y, rows)
    objective = objective.given_targets(tuple(each is not None for each in given))
    arrays, fields = [], []
    for place, n in enumerate(objective.with_targets or ()):
        name, head = port_title("y", ports[n], ports), objective.heads[n]
        if isinstance(given[n], Mapping):
            if head.needs_targets:
                raise AdamasError(
                    f"{name} is a dictionary, which built-in losses and metrics cannot read. Give one array, "
                    "or write them as functions of (targets, outputs)."
                )
            entries = _check_dictionary(name, given[n], rows)
            layout = tuple((key, entry.shape[1:]) for key, entry in entries.items())
            joined = np.hstack([entry.reshape(rows, -1) for entry in entries.values()])
            arrays.append(_in_float32(joined, head, layout))
            fields.append((place, layout))
        else:
            arrays.append(_check_target(name, given[n], rows, head))
    return objective, tuple(arrays), tuple(fields)


def _check_dictionary(name: str, given: Mapping[Any, Any], rows: int) -> dict[Any, Array]:
    """Return the arrays in a dictionary of targets for a user's functions, in a fixed order."""
    nesting = Nesting.of(name, {key: given[key] for key in sorted(given, key=repr)}, is_rows=False)
    return dict(zip(nesting.keys, _checked_arrays(nesting, given, rows), strict=True))


def _checked_arrays(nesting: Nesting, y: object, rows: int) -> list[Array]:
    arrays = nesting.arrays(y)
    nesting.check_rows(arrays, rows)
    for title, array in zip(nesting.titles, arrays, strict=True):
        check_finite(title, array)
    return arrays


def targets_per_output(objective: Objective, y: object, rows: int) -> list[Any]:
    """Return each output's entry of `y`, or None. `y` may leave out the outputs that need no targets."""
    ports = objective.network.outputs
    if y is None:
        return [None] * len(ports)
    if len(ports) == 1 and objective.functions and isinstance(y, Mapping) and list(y) != [ports[0].name]:
        return [y]
    if len(ports) == 1 or all(h.needs_targets and not h.loss_spec.is_optional for h in objective.heads):
        return arrays_per_port("y", y, ports, rows)
    readers = [n for n, head in enumerate(objective.heads) if head.reads_targets]
    named = [n for n in readers if not objective.heads[n].loss_spec.is_optional]
    entries = y if isinstance(y, list | tuple) else [y]
    if not isinstance(y, Mapping) and len(entries) == len(named) < len(ports):
        y = {ports[n].name: entry for n, entry in zip(named, entries, strict=True)}
    return per_port("y", y, ports, may_omit=True)


def _check_target(name: str, given: object, rows: int, head: Head) -> Array:
    y, output_shape = numeric(name, given), head.port.value.shape
    if y.shape[:1] != (rows,):
        raise AdamasError(f"x has {rows} rows, but {name} has shape {y.shape}. Give one target for each row.")
    wanted, actual = output_shape[1:], y.shape[1:]
    takes_labels = head.loss.targets is TargetKind.CLASSES
    could_be_labels = actual in (wanted[:-1], (*wanted[:-1], 1))
    if takes_labels and could_be_labels:
        return _check_labels(name, y, classes=wanted[-1]).reshape(rows, *wanted[:-1], 1)
    if actual != wanted and (*actual, 1) != wanted and actual != (*wanted, 1):
        if not head.has_built_in_loss:
            return _check_other_shape(name, y, head, could_be_labels)
        or_labels = f", or {describe(output_shape[:-1])} for labels" if takes_labels else ""
        raise AdamasError(
            f"{name} has shape {y.shape}, but the network's outputs have shape {describe(output_shape)}. "
            f"Targets are never broadcast, so {name} must have that shape{or_labels}."
        )
    y = np.ascontiguousarray(y).reshape(rows, *wanted)
    check_finite(name, y)
    _check_between_0_and_1(name, y, head)
    if takes_labels:
        _check_sums_to_1(name, y, may_be_padding=head.port.mask is not None or head.has_padded_pairs)
    # A step takes any int32 targets for labels.
    return _in_float32(y, head) if y.dtype == np.int32 else y


def _in_float32(y: Array, head: Head, fields: Fields = ()) -> Array:
    """Convert targets to float32, unless a user's function casts them to integers that this would change."""
    targets = parameter("targets", (ROWS, *y.shape[1:]))
    if head.loss_spec.functions and in_float32(y, ["int64"]).dtype != np.float32:
        given = unpacked(targets, fields) if fields else targets
        scores = [row_scores("loss", each, given, head.output, len(y)) for each in head.loss_spec.functions]
        if types_read(scores)[targets].intersection(INTEGERS):
            return y if y.dtype == np.float64 else y.astype(np.int64)
    return y.astype(np.float32, copy=False)


def _check_other_shape(name: str, y: Array, head: Head, could_be_labels: bool) -> Array:
    """Check targets that differ in shape from the outputs, as those of a user's functions may."""
    for key, metric in head.built_in_metrics.items():
        if not (could_be_labels and metric.is_for_classification):
            raise AdamasError(
                f"{name} has shape {y.shape}, but the network's outputs have shape "
                f"{describe(head.port.value.shape)}, and the metric {key} never broadcasts. Give a function "
                "of (targets, outputs) in its place."
            )
    if head.built_in_metrics:
        return _check_labels(name, y, classes=head.port.value.shape[-1])
    y = free_array(name, y)
    check_finite(name, y)
    return _in_float32(y, head) if y.dtype == np.int32 else y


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
    class_metrics = [key for key, metric in head.metrics.items() if metric.is_for_classification]
    if head.loss.targets is TargetKind.BINARY:
        reader, remedy = head.loss.name, "Recode the two labels as 0 and 1."
    elif head.loss.targets is TargetKind.CLASSES:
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
    if isinstance(objective, StepObjective):
        return free_classes(y)
    return next(iter(classes_per_output(objective, y).values()), None)


def classes_per_output(objective: Objective, y: Sequence[Array]) -> dict[int, Array]:
    """Return each row's class for every output that has one class for each row, by the output's number."""
    classes = {}
    for n, targets in zip(objective.with_targets or (), y, strict=True):
        if not (head := objective.heads[n]).has_one_class_per_row:
            continue
        if head.loss.targets is TargetKind.BINARY:
            classes[n] = (targets.reshape(-1) > 0.5).astype(np.int32)
        else:
            classes[n] = np.asarray(targets if targets.dtype == np.int32 else targets.argmax(-1)).reshape(-1)
    return classes
