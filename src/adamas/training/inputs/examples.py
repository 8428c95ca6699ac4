"""Checking a batch's inputs, targets and sample weights, and holding them as a compiled step reads them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from adamas.arguments import one_of
from adamas.data.batch_share import BatchShare
from adamas.data.batches import Batch
from adamas.data.numbers import numeric
from adamas.devices.base import Array
from adamas.errors import AdamasError, renumbering_rows
from adamas.formats.buckets import padded_to
from adamas.training.inputs.array_checks import check_finite
from adamas.training.inputs.free_form import StepObjective
from adamas.training.inputs.indices import check_indices, check_masks
from adamas.training.inputs.ports import check_inputs, per_port, port_title
from adamas.training.inputs.ragged import Group, picked_rows, ragged_groups
from adamas.training.inputs.spec import (
    Fields,
    InputSpec,
    input_name,
    named_inputs,
    named_targets,
    row_types,
    target_name,
)
from adamas.training.inputs.targets import check_targets, targets_per_output
from adamas.training.objective import Objective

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
    """Each row's sample weight, in float64 and at the user's scale. It may have a column for each output."""
    class_weights: Array | None = None
    """A further factor for each row's loss, but not for its metrics."""
    order: Array | None = None
    """The numbers of the rows to use, in order, or None for all. So no split or shuffle copies the data."""
    rows_of_all_ranks: int | None = None
    """If the arrays hold only one rank's share of some batches, how many rows those batches have."""
    first_row: int = 0
    """For a `section`, how many rows come before it."""
    fields: tuple[tuple[int, Fields], ...] = ()
    """See `InputSpec.fields`."""
    lengths: Mapping[str, Array] = field(default_factory=dict)
    """If the rows differ in length, then for each array that is padded along axis 1, each row's real length.

    No step can read such examples until `sized.py` has given them a network.
    """

    def lengths_of(self, name: str) -> Array:
        """Return the real length of axis 1 in each row of an array."""
        return (
            self.lengths[name]
            if name in self.lengths
            else np.full(self._array_rows, self.arrays[name].shape[1])
        )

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
        has_weights = self.weights is not None, self.class_weights is not None
        is_per_output = self.weights is not None and self.weights.ndim > 1
        return InputSpec(row_types(self.x), row_types(self.y), *has_weights, is_per_output, self.fields)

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
        """Join the rows. Arrays that differ in the length of axis 1 are padded to the longest."""
        if len(parts) == 1:
            return parts[0]
        sizes = {name: {part.arrays[name].shape[1:2] for part in parts} for name in parts[0].arrays}
        varied = [name for name in sizes if len(sizes[name]) > 1 or any(name in p.lengths for p in parts)]
        if varied:
            parts = [
                replace(
                    part,
                    arrays=part.arrays
                    | {name: padded_to(part.arrays[name], *max(sizes[name])) for name in varied},
                    lengths={name: part.lengths_of(name) for name in varied},
                )
                for part in parts
            ]
        return _combine(parts, np.concatenate)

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

    def section(self, number: int, count: int, batch: int = 1) -> "Examples":
        """Cut the rows in use into `count` nearly equal runs of whole batches, and return one of them."""
        if count == 1:
            return self
        batches = -(-len(self) // batch)
        run = slice(*(min(batches * n // count * batch, len(self)) for n in (number, number + 1)))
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
        fields=parts[0].fields,
        lengths={name: function([part.lengths[name] for part in parts]) for name in parts[0].lengths},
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
        objective.nestings[0].check_rows(inputs, len(inputs[0]))
    elif groups := ragged_groups(objective.unsized, x):
        examples = _check_groups(objective, groups, y)
        weights = _check_sample_weights(examples.objective, sample_weight, len(examples), negative_weights)
        return replace(examples, weights=weights)
    else:
        network, inputs, _ = check_inputs(objective.unsized, x, skip_indices=skip_input_values)
        check_masks(network, inputs)
        objective = objective.for_network(network)
    rows = len(inputs[0])
    if not rows:
        raise AdamasError("x has no rows.")
    objective, targets, fields = check_targets(objective, y, rows)
    if not skip_input_values:
        _check_finite_inputs(objective, inputs)
    weights = _check_sample_weights(objective, sample_weight, rows, negative_weights)
    return Examples(objective, named_inputs(inputs) | named_targets(targets), weights, fields=fields)


def _check_groups(objective: Objective, groups: list[Group], y: object) -> Examples:
    """Check the rows of each length apart, and then join them in their order."""
    numbers = np.concatenate([rows for rows, _ in groups])
    ports, targets = objective.unsized.outputs, targets_per_output(objective, y, len(numbers))
    parts = []
    for rows, x in groups:
        picked = [picked_rows("y", entry, rows, len(numbers)) for entry in targets]
        with renumbering_rows(rows.__getitem__):
            parts.append(check_examples(objective, list(x), picked if len(ports) > 1 else picked[0]))
        objective = parts[0].objective
    if (
        len({(*(array.shape[2:] for array in part.y), *map(np.ndim, part.y), part.fields) for part in parts})
        > 1
    ):
        raise AdamasError("The rows of y may differ in their first length alone.")
    return Examples.concatenate(parts)[np.argsort(numbers)]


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
    if examples.lengths:  # They were checked before they were padded.
        return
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


def has_targets(objective: Objective) -> bool:
    """Return whether the rows that gave this objective had a `y`."""
    if isinstance(objective, StepObjective):
        return objective.nestings[1].kind is not None
    return bool(objective.with_targets)


def _check_sample_weights(
    objective: Objective, given: object, rows: int, negative_weights: str
) -> Array | None:
    """Return one weight for each row, or a column of them for each output."""
    treat_negatives = one_of("negative_weights", negative_weights, _NEGATIVE_WEIGHTS)
    if given is None:
        return None

    def checked(name: str, entry: object) -> Array:
        weights = numeric(name, entry)
        if weights.shape not in ((rows,), (rows, 1)):
            raise AdamasError(
                f"{name} has shape {weights.shape}, but x has {rows} rows. Give one weight for each."
            )
        check_finite(name, weights)
        return treat_negatives(weights.reshape(rows).astype(np.float64))

    ports = [head.output for head in objective.heads]
    if not ports or not _is_per_output(given, rows):
        return checked("sample_weight", given)
    columns = [
        np.ones(rows) if entry is None else checked(port_title("sample_weight", port, ports), entry)
        for port, entry in zip(ports, per_port("sample_weight", given, ports, may_omit=True), strict=True)
    ]
    if len(columns) > 1 and min(map(np.min, columns)) < 0:
        raise AdamasError(
            'Weights for each output cannot be signed. Use negative_weights="absolute" or "drop", or give '
            "one array of weights for all outputs."
        )
    return np.column_stack(columns) if len(columns) > 1 else columns[0]


def _is_per_output(given: object, rows: int) -> bool:
    """Return whether sample weights are a dictionary or a list of arrays, and not a list of the rows' own."""
    if not isinstance(given, list | tuple) or len(given) == rows == 1:
        return isinstance(given, Mapping)
    return bool(given) and (given[0] is None or np.shape(given[0])[:1] == (rows,))
