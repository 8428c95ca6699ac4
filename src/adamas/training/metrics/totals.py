"""Adding up an objective's losses and metrics over rows, as they come back from the device."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from adamas.devices.base import Array, require_on_host
from adamas.errors import AdamasError
from adamas.nn.optimization.losses import TargetKind
from adamas.training.inputs.examples import Examples
from adamas.training.losses.heads import Head
from adamas.training.metrics.accumulators import HOST_METRICS, Accumulator, Cases, Statistics, add_in_order
from adamas.training.objective import Objective


@dataclass(frozen=True)
class Totals:
    """The running totals of the rows so far. Checkpoints store them."""

    sums: tuple[float, ...] = ()
    """The weighted sum for each of `Objective.mean_names`."""
    statistics: tuple[Statistics, ...] = ()
    """What each accumulator has collected."""
    weight_sums: tuple[float, float] = (0.0, 0.0)
    """The sum of the rows' sample weights, and the sum of their absolute values."""

    @property
    def has_negative_weights(self) -> bool:
        return self.weight_sums[0] != self.weight_sums[1]


class MetricTotals:
    """The arithmetic on one objective's `Totals`. It holds no totals itself."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        details = [head.details() for head in objective.heads]
        self._detail_shapes = [value.shape[1:] for values in details for value in values]
        self._details_of_head = [slice(*ends) for ends in pairwise(accumulate(map(len, details), initial=0))]
        self._accumulator_of = {
            name: (head_number, _make_accumulator(head, metric.name))
            for head_number, head in enumerate(objective.heads)
            for name, metric in head.metrics.items()
            if not metric.is_mean
        }
        self._accumulators = list(dict.fromkeys(self._accumulator_of.values()))
        """Each with the number of its head. Metrics such as precision and recall share one."""
        unit = (objective.units and objective.units.factor) or 1.0
        factors = {"mae": unit, "mse": unit * unit}
        self._unit_factors = {name: factors.get(metric.name, 1) for name, metric in objective.metrics.items()}

    def start(self) -> Totals:
        """Return the totals of no rows."""
        statistics = tuple((accumulator.start(),) for _, accumulator in self._accumulators)
        return Totals((0.0,) * len(self._objective.mean_names), statistics)

    def is_compatible(self, totals: Totals) -> bool:
        """Return whether totals that came from a file have the shapes that this objective needs."""
        return (
            len(totals.sums) == len(self._objective.mean_names)
            and len(totals.statistics) == len(self._accumulators)
            and all(
                accumulator.is_compatible(statistics[0])
                for (_, accumulator), statistics in zip(self._accumulators, totals.statistics, strict=True)
            )
        )

    def allocate_details(self, rows: int) -> list[Array]:
        """Return empty arrays for a step to write `Scores.details` into."""
        return [np.empty((rows, *shape), np.float32) for shape in self._detail_shapes]

    def add(
        self, totals: Totals, sums: Array, details: Sequence[Array], examples: Examples, rows: Array | slice
    ) -> Totals:
        """Return the totals with some more rows.

        Args:
            sums: The weighted scores, with a row for each of `mean_names` and a column for each step or row.
            details: The step's `Scores.details`.
            rows: Where in the arrays of `examples` the scored rows are.
        """
        units, weight_sums = self._objective.units, totals.weight_sums
        weights = None if examples.weights is None else examples.weights[rows]
        if weights is not None and weights.ndim == 1:  # Weights for each output are never negative.
            terms = np.column_stack([weights, np.abs(weights)])
            weight_sums = tuple(add_in_order(np.array(weight_sums), terms).tolist())

        @cache
        def cases_of(head_number: int, in_target_units: bool) -> Cases | None:
            outputs, *mask = details[self._details_of_head[head_number]]
            if not len(outputs):
                return None
            y = examples.y[(self._objective.with_targets or ()).index(head_number)][rows]
            own_weights = weights[:, head_number] if weights is not None and weights.ndim > 1 else weights
            if units and in_target_units:
                outputs, y = units.unscale(outputs), units.unscale(y)
            cases = _make_cases(self._objective.heads[head_number], y, own_weights, outputs, *mask)
            return cases if len(cases.weights) else None

        statistics = []
        with np.errstate(all="ignore"):
            for (head_number, accumulator), so_far in zip(self._accumulators, totals.statistics, strict=True):
                cases = cases_of(head_number, accumulator.compares_numbers)
                statistics.append(accumulator.add(so_far, cases) if cases else so_far)
            new_sums = add_in_order(np.array(totals.sums), sums.T)
        return Totals(tuple(new_sums.tolist()), tuple(statistics), weight_sums)

    def merged(self, first: Totals, others: Iterable[Totals]) -> Totals:
        """Return the totals of all their rows."""
        total = first
        for other in others:
            sums = tuple(a + b for a, b in zip(total.sums, other.sums, strict=True))
            signed, absolute = (a + b for a, b in zip(total.weight_sums, other.weight_sums, strict=True))
            operands = zip(self._accumulators, total.statistics, other.statistics, strict=True)
            with np.errstate(all="ignore"):
                statistics = tuple(accumulator.merged(a, b) for (_, accumulator), a, b in operands)
            total = Totals(sums, statistics, (signed, absolute))
        return total

    def means(self, totals: Totals, weight: float) -> dict[str, float]:
        """Return the results that are means, which are cheap enough to show as training goes.

        A loss is divided by `weight`, the sum of the absolute weights. A metric is divided by the signed sum.
        """
        signed, absolute = totals.weight_sums
        signed_weight = weight * (signed / absolute) if totals.has_negative_weights else weight
        means = {}
        for name, total in zip(self._objective.mean_names, totals.sums, strict=True):
            if name in self._objective.loss_names:
                means[name] = total / weight
            else:
                means[name] = total * self._unit_factors[name] / (signed_weight or math.nan)
        return means

    def results(self, totals: Totals, weight: float) -> dict[str, Any]:
        """Return every loss and metric. `weight` is as for `means`."""
        results: dict[str, Any] = self.means(totals, weight)
        with np.errstate(all="ignore"):
            for name in self._accumulator_of:
                _, compute = HOST_METRICS[self._objective.metrics[name].name]
                results[name] = compute(*self.accumulated(totals, name))
        return {name: results[name] for name in self._objective.names}

    def accumulated(self, totals: Totals, name: str) -> tuple[Any, Array]:
        """Return the accumulator of the metric with this name, and the matrix that it has collected."""
        key = self._accumulator_of[name]
        return key[1], np.concatenate(totals.statistics[self._accumulators.index(key)])

    def check_cross_entropies(self, totals: Totals, which: str) -> None:
        """Raise if negative weights have driven a cross-entropy below 0, where it has no minimum.

        `which` is "training" or "validation".
        """
        objective = self._objective
        sums = dict(zip(objective.loss_names, totals.sums, strict=False))
        for head in objective.heads:
            total = sums.get(f"{head.port.name}_loss", totals.sums[0])
            if total < 0 and totals.has_negative_weights and head.loss.targets is not TargetKind.NUMBERS:
                raise AdamasError(
                    f"The {which} {head.loss.name} fell below 0. Rows with negative weights lower it without "
                    "limit when the model gets them confidently wrong, and the model has begun to do that. "
                    'Train afresh with negative_weights="absolute" or "drop" (--negative-weights), or with '
                    "fewer epochs or a smaller network."
                )


def _columns(head: Head) -> int:
    return max(head.port.value.shape[-1], 1)  # An output may be one bare number for each row.


def _make_accumulator(head: Head, metric: str) -> Accumulator:
    accumulator_type, _ = HOST_METRICS[metric]
    columns = _columns(head)
    if metric == "confusion_matrix" and head.picks_one_class:
        purpose = f"A confusion matrix of {columns:,} classes"
        require_on_host(3 * 8 * columns * columns, purpose, "Use precision, recall or f1 instead.")
    return accumulator_type(columns, head.picks_one_class, 0 if head.gives_logits else 0.5)


def _make_cases(
    head: Head, y: Array, weights: Array | None, outputs: Array, mask: Array | None = None
) -> Cases:
    """Make a case of each step of each row. The steps that are not padding share the row's weight equally."""
    rows, columns = len(outputs), _columns(head)
    steps = outputs[0].size // columns
    is_real = np.ones((rows, steps)) if mask is None else np.repeat(mask, steps // mask.shape[1], axis=1)
    row_weights = np.ones(rows) if weights is None else weights
    case_weights = (is_real * (row_weights / np.maximum(is_real.sum(axis=1), 1))[:, None]).reshape(-1)
    counted = slice(None) if case_weights.all() else case_weights != 0
    return Cases(
        outputs.reshape(-1, columns)[counted], y.reshape(rows * steps, -1)[counted], case_weights[counted]
    )
