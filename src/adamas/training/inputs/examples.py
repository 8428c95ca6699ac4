"""Rows that have passed every check, as a compiled step reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from adamas.arguments import one_of
from adamas.data.batch_share import Share
from adamas.data.batches import Batch
from adamas.data.numbers import numeric
from adamas.devices.base import Array
from adamas.errors import AdamasError, renumbering_rows
from adamas.nn.network import Network
from adamas.training.inputs.array_checks import check_finite
from adamas.training.inputs.indices import check_indices
from adamas.training.inputs.ports import check_inputs, port_title
from adamas.training.inputs.spec import InputSpec, named_inputs, named_targets, row_types
from adamas.training.inputs.targets import check_targets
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
    """Each row's sample weight, in float64 and at the user's scale."""
    class_weights: Array | None = None
    """A further factor for each row's loss, but not for its metrics."""
    order: Array | None = None
    """The numbers of the rows to use, in order, or None for all. So no split or shuffle copies the data."""
    rows_of_all_ranks: int | None = None
    """If the arrays hold only one rank's share of some batches, how many rows those batches have."""

    @property
    def x(self) -> tuple[Array, ...]:
        return tuple(self.arrays.values())[: len(self.objective.network.inputs)]

    @property
    def y(self) -> tuple[Array, ...]:
        inputs = len(self.objective.network.inputs)
        return tuple(self.arrays.values())[inputs : inputs + len(self.objective.heads)]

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
        """Index every array. This is for examples that use all of their rows."""
        return _combine([self], lambda arrays: arrays[0][rows])

    def rows_in(self, run: slice) -> slice | Array:
        """Return the index into the arrays for this run of the rows in use."""
        return run if self.order is None else self.order[run]

    def row_numbers(self, run: slice) -> Array:
        """Return the same rows as `rows_in`, but always as an array."""
        if self.order is None:
            return np.arange(*run.indices(self._array_rows), dtype=np.int64)
        return self.order[run]

    def share_of(self, run: slice, share: Share) -> Array:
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
        return replace(self, order=self.row_numbers(run))


def concatenate(parts: Sequence[Examples]) -> Examples:
    """Join examples that use all of their rows."""
    return parts[0] if len(parts) == 1 else _combine(parts, np.concatenate)


def copy(examples: Examples) -> Examples:
    return _combine([examples], lambda arrays: arrays[0].copy())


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
    network, inputs, _ = check_inputs(objective.unsized, x, skip_indices=skip_input_values)
    if network is not objective.network:
        objective = Objective(network, objective.loss_specs, objective.unsized, objective.units)
    rows = len(inputs[0])
    if not rows:
        raise AdamasError("x has no rows.")
    targets = check_targets(objective, y, rows)
    if not skip_input_values:
        _check_finite_inputs(network, inputs)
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
        check_indices(examples.objective.network, inputs)
        _check_finite_inputs(examples.objective.network, inputs)


def _check_finite_inputs(network: Network, inputs: Sequence[Array]) -> None:
    for port, array in zip(network.inputs, inputs, strict=True):
        check_finite(port_title("x", port, network.inputs), array)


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
