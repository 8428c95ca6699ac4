"""Checking a batch's inputs, targets and sample weights, and holding them as a compiled step reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from adamas.arguments import one_of
from adamas.data.batch_share import BatchShare
from adamas.data.batches import Batch
from adamas.data.numbers import numeric
from adamas.devices.base import Array
from adamas.errors import AdamasError, RowError, renumbering_rows
from adamas.graph.value import describe
from adamas.nn.losses import TargetKind
from adamas.training.inputs.array_checks import check_finite, first_bad
from adamas.training.inputs.free_form import Nesting, StepObjective, free_classes
from adamas.training.inputs.indices import check_indices
from adamas.training.inputs.ports import arrays_per_port, check_inputs, port_title
from adamas.training.inputs.spec import (
    InputSpec,
    input_name,
    named_inputs,
    named_targets,
    row_types,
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
    """Checked inputs, targets and weights, in arrays that all have the same number of rows."""

    objective: Objective
    """The objective, with its network sized for the length of these sequences."""
    arrays: dict[str, Array]
    """The inputs, the targets and, for training, the scaled weights: in that order, by a step's names."""
    weights: Array | None = None
    """Each row's sample weight, in float64 and at the user's scale."""
    class_weights: Array | None = None
    """A further factor for each row's loss, but not for its metrics."""
    order: Array | None = None
    """The numbers of the rows to use, in order, or None for all. So no split or shuffle copies the data."""
    rows_of_all_ranks: int | None = None
    """If the arrays hold only one rank's share of some batches, how many rows those batches have."""
    first_row: int = 0
    """For a `section`, how many rows come before it."""

    @property
    def x(self) -> tuple[Array, ...]:
        return self._numbered(input_name)

    @property
    def y(self) -> tuple[Array, ...]:
        return self._numbered(target_name)

    def _numbered(self, name_of: Callable[[int], str]) -> tuple[Array, ...]:
        return tuple(
            self.arrays[name] for name in map(name_of, range(len(self.arrays))) if name in self.arrays
        )

    @property
    def spec(self) -> InputSpec:
        return InputSpec(
            row_types(self.x), row_types(self.y), self.weights is not None, self.class_weights is not None
        )

    @property
    def _array_rows(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __len__(self) -> int:
        if self.rows_of_all_ranks is not None:
            return self.rows_of_all_ranks
        return self._array_rows if self.order is None else len(self.order)

    def __getitem__(self, rows: slice | Array) -> "Examples":
        """Index every array. Like `copy` and `concatenate`, this is for examples that have no `order`."""
        return _combine([self], lambda arrays: arrays[0][rows])

    def copy(self) -> "Examples":
        return _combine([self], lambda arrays: arrays[0].copy())

    @staticmethod
    def concatenate(parts: Sequence["Examples"]) -> "Examples":
        return parts[0] if len(parts) == 1 else _combine(parts, np.concatenate)

    def rows_in(self, run: slice) -> slice | Array:
        """Return the index into the arrays for this run of the rows in use."""
        return run if self.order is None else self.order[run]

    def row_numbers(self, run: slice) -> Array:
        """Return the same rows as `rows_in`, but always as an array."""
        if self.order is None:
            return np.arange(*run.indices(self._array_rows), dtype=np.int64)
        return self.order[run]

    def share_of(self, run: slice, share: BatchShare) -> Array:
        """Return the numbers of the rows that one rank trains on, in a run of whole batches."""
        if self.rows_of_all_ranks is not None:
            return self.row_numbers(slice(share.count(run.start), share.count(run.stop)))
        numbers = self.row_numbers(run)
        return numbers if share.ranks == 1 else numbers[share.places(run.start, run.stop)]

    def section(self, number: int, count: int) -> "Examples":
        """Cut the rows in use into `count` nearly equal runs, and return the one with this number."""
        if count == 1:
            return self
        run = slice(len(self) * number // count, len(self) * (number + 1) // count)
        return replace(self, order=self.row_numbers(run), first_row=run.start)


def _combine(parts: Sequence[Examples], function: Callable[[list[Array]], Array]) -> Examples:
    """Make each array of the result by applying `function` to the parts' corresponding arrays."""

    def if_present(arrays: list[Array | None]) -> Array | None:
        present = [array for array in arrays if array is not None]
        return function(present) if present else None

    return Examples(
        parts[0].objective,
        {name: function([part.arrays[name] for part in parts]) for name in parts[0].arrays},
        if_present([part.weights for part in parts]),
        if_present([part.class_weights for part in parts]),
    )


def check_examples(
    objective: Objective,
    x: object,
    y: object,
    sample_weight: object = None,
    negative_weights: str = "signed",
    *,
    skip_input_values: bool = False,
) -> Examples:
    """Check a user's arrays against the network and its losses.

    With `skip_input_values`, only the shapes in `x` are checked. `check_input_values` does the rest.
    """
    inputs: Sequence[Array]
    if isinstance(objective, StepObjective):
        objective = objective.for_data(x, y)
        inputs = objective.nestings[0].arrays(x)
        _check_lengths(objective.nestings[0], inputs, len(inputs[0]))
    else:
        network, inputs, _ = check_inputs(objective.unsized, x, skip_indices=skip_input_values)
        if network is not objective.network:
            objective = Objective(network, objective.loss_specs, objective.unsized, objective.units)
    rows = len(inputs[0])
    if not rows:
        raise AdamasError("x has no rows.")
    targets = check_targets(objective, y, rows)
    if not skip_input_values:
        _check_finite_inputs(objective, inputs)
    weights = _check_sample_weights(sample_weight, rows, negative_weights)
    return Examples(objective, named_inputs(inputs) | named_targets(targets), weights)


def check_stored_batch(
    objective: Objective, batch: Batch, negative_weights: str, *, skip_input_values: bool = False
) -> Examples:
    """Check a batch from a table or from shards. An error names a row by its number in that source."""
    with renumbering_rows(int if batch.numbers is None else batch.numbers.__getitem__):
        return check_examples(
            objective, batch.x, batch.y, batch.weights, negative_weights, skip_input_values=skip_input_values
        )


def check_input_values(examples: Examples, rows: range) -> None:
    """Check that these rows' inputs are finite, and that their embedding indices are in range."""
    inputs = [array[rows.start : rows.stop] for array in examples.x]
    with renumbering_rows(rows.__getitem__):
        if not isinstance(examples.objective, StepObjective):  # A user's step checks its own indices.
            check_indices(examples.objective.network, inputs)
        _check_finite_inputs(examples.objective, inputs)


def _check_finite_inputs(objective: Objective, inputs: Sequence[Array]) -> None:
    ports = objective.network.inputs
    titles = [port_title("x", port, ports) for port in ports]
    if isinstance(objective, StepObjective):
        titles = objective.nestings[0].titles
    for title, array in zip(titles, inputs, strict=True):
        check_finite(title, array)


def _check_lengths(nesting: Nesting, arrays: Sequence[Array], rows: int) -> None:
    for title, array in zip(nesting.titles, arrays, strict=True):
        if len(array) != rows:
            raise AdamasError(
                f"x has {rows} rows, but {title} has shape {array.shape}. Give each row an entry."
            )


def takes_targets(objective: Objective) -> bool:
    """Return whether the data must have a `y`."""
    return not isinstance(objective, StepObjective)


def has_targets(objective: Objective) -> bool:
    """Return whether the rows that gave this objective had a `y`."""
    return not isinstance(objective, StepObjective) or objective.nestings[1].kind is not None


def _check_sample_weights(given: object, rows: int, negative_weights: str) -> Array | None:
    treat_negatives = one_of("negative_weights", negative_weights, _NEGATIVE_WEIGHTS)
    if given is None:
        return None
    weights = numeric("sample_weight", given)
    if weights.shape not in ((rows,), (rows, 1)):
        raise AdamasError(
            f"sample_weight has shape {weights.shape}, but x has {rows} rows. Give one weight for each."
        )
    check_finite("sample_weight", weights)
    return treat_negatives(weights.reshape(rows).astype(np.float64))


def check_targets(objective: Objective, y: object, rows: int) -> tuple[Array, ...]:
    """Return an array for each output: shaped like that output, or int32 labels with a last axis of 1."""
    if isinstance(objective, StepObjective):
        nesting = objective.nestings[1]
        arrays = nesting.arrays(y)
        _check_lengths(nesting, arrays, rows)
        for title, array in zip(nesting.titles, arrays, strict=True):
            check_finite(title, array)
        return tuple(arrays)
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
    takes_labels = head.loss.targets is TargetKind.CLASSES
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
    for head, targets in zip(objective.heads, y, strict=True):
        if not head.has_one_class_per_row:
            continue
        if head.loss.targets is TargetKind.BINARY:
            return (targets.reshape(-1) > 0.5).astype(np.int32)
        labels = targets if targets.dtype == np.int32 else targets.argmax(axis=-1)
        return np.asarray(labels).reshape(-1)
    return None
