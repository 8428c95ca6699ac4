"""Adding up an objective's losses and metrics over rows, as they come back from the device."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from adamas.devices.base import Array, require_on_host
from adamas.errors import AdamasError
from adamas.nn.losses import Targets
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.feeds import Part
from adamas.training.metrics.tallies import TALLIES, Cases, Confusion, Errors, Kept, MeanErrors, Tally, added
from adamas.training.objective import Head, Objective


@dataclass(frozen=True)
class Totals:
    sums: tuple[float, ...] = ()
    """Of each loss, and each metric that is a mean."""
    kept: tuple[Kept, ...] = ()
    """By each tally."""
    weight_sums: tuple[float, float] = (0.0, 0.0)
    """The sum of the rows' sample weights, and the sum of their absolute values."""

    @property
    def has_negative_weights(self) -> bool:
        return self.weight_sums[0] != self.weight_sums[1]


class MetricTotals:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._detail_counts = [len(head.details()) for head in objective.heads]
        self._shapes = [value.shape[1:] for head in objective.heads for value in head.details()]
        self._sources = {
            name: (place, _tally(head, TALLIES[metric.name][0]))
            for place, head in enumerate(objective.heads)
            for name, metric in head.metrics.items()
            if not metric.of_elements
        }
        self._tallies = list(dict.fromkeys(self._sources.values()))
        factor = (objective.units and objective.units.factor) or 1.0
        factors = {"mae": factor, "mse": factor * factor}
        self._factors = {name: factors.get(metric.name, 1) for name, metric in objective.metrics.items()}

    def start(self) -> Totals:
        kept = tuple((tally.start(),) for _, tally in self._tallies)
        return Totals((0.0,) * len(self._objective.mean_names), kept)

    def fits(self, totals: Totals) -> bool:
        """Whether totals that came from a file can be added to."""
        counts = len(self._objective.mean_names), len(self._tallies)
        return (len(totals.sums), len(totals.kept)) == counts and all(
            tally.fits(kept[0]) for (_, tally), kept in zip(self._tallies, totals.kept, strict=True)
        )

    def room_for_details(self, rows: int) -> list[Array]:
        return [np.empty((rows, *shape), np.float32) for shape in self._shapes]

    def add(
        self,
        totals: Totals,
        sums: Array,
        details: Sequence[Array],
        examples: Examples | Part,
        rows: Array | slice,
    ) -> Totals:
        """`sums` is (score, step or row), and weighted already. `details` are of `rows` of the examples."""
        kept, weight_sums, units = [], totals.weight_sums, self._objective.units
        if (weights := None if examples.weights is None else examples.weights[rows]) is not None:
            signed, size = added(np.array(weight_sums), np.column_stack([weights, np.abs(weights)])).tolist()
            weight_sums = signed, size

        @cache
        def cases_of(place: int, is_unscaled: bool) -> Cases | None:
            outputs, *mask = details[sum(self._detail_counts[:place]) :][: self._detail_counts[place]]
            if not len(outputs):
                return None
            y = examples.y[place][rows]
            if units and is_unscaled:
                outputs, y = units.unscale(outputs), units.unscale(y)
            return _cases(self._objective.heads[place], y, weights, outputs, *mask)

        with np.errstate(all="ignore"):
            for (place, tally), so_far in zip(self._tallies, totals.kept, strict=True):
                cases = cases_of(place, isinstance(tally, Errors | MeanErrors))
                kept.append(tally.add(so_far, cases) if cases and len(cases.weights) else so_far)
            return Totals(tuple(added(np.array(totals.sums), sums.T).tolist()), tuple(kept), weight_sums)

    def merged(self, first: Totals, others: Iterable[Totals]) -> Totals:
        """The totals of all their rows."""
        for other in others:
            sums = (own + more for own, more in zip(first.sums, other.sums, strict=True))
            pairs = zip(self._tallies, first.kept, other.kept, strict=True)
            signed, size = map(operator.add, first.weight_sums, other.weight_sums)
            with np.errstate(all="ignore"):
                kept = tuple(tally.merged(own, more) for (_, tally), own, more in pairs)
            first = Totals(tuple(sums), kept, (signed, size))
        return first

    def means(self, totals: Totals, weight: float) -> dict[str, float]:
        """The results that are cheap enough to show as training goes.

        `weight` is the sum of the absolute weights, which divides a loss. A metric is over their signed sum.
        """
        signed, size = totals.weight_sums
        net = weight * (signed / size) if totals.has_negative_weights else weight
        return {
            name: each
            * self._factors.get(name, 1)
            / (weight if name in self._objective.loss_names else net or math.nan)
            for name, each in zip(self._objective.mean_names, totals.sums, strict=True)
        }

    def check_cross_entropies(self, totals: Totals, what: str) -> None:
        """Below 0, a cross-entropy has no minimum, and says nothing about the model."""
        objective = self._objective
        own_losses = totals.sums[: len(objective.loss_names)][-len(objective.heads) :]
        for head, total in zip(objective.heads, own_losses, strict=True):
            if total < 0 and totals.has_negative_weights and head.loss.targets is not Targets.NUMBERS:
                raise AdamasError(
                    f"The {what} {head.loss.name} fell below 0. Rows with negative weights lower it without "
                    "limit when the model gets them confidently wrong, and the model has begun to do that. "
                    'Train afresh with negative_weights="absolute" or "drop" (--negative-weights), or with '
                    "fewer epochs or a smaller network."
                )

    def results(self, totals: Totals, weight: float) -> dict[str, Any]:
        results: dict[str, Any] = self.means(totals, weight)
        with np.errstate(all="ignore"):
            for name in self._sources:
                results[name] = TALLIES[self._objective.metrics[name].name][1](*self.tally(totals, name))
        return {name: results[name] for name in self._objective.names}

    def tally(self, totals: Totals, name: str) -> tuple[Any, Array]:
        """The tally behind a metric, and its matrix."""
        source = self._sources[name]
        return source[1], np.concatenate(totals.kept[self._tallies.index(source)])


def _columns(head: Head) -> int:
    return max(head.port.value.shape[-1], 1)  # An output may be one bare number for each row.


def _tally(head: Head, kind: type[Tally]) -> Tally:
    columns = _columns(head)
    if kind is Confusion and head.picks_one_class:
        purpose = f"A confusion matrix of {columns:,} classes"
        require_on_host(3 * 8 * columns * columns, purpose, "Use precision, recall or f1 instead.")
    return kind(columns, head.picks_one_class, 0 if head.gives_logits else 0.5)


def _cases(head: Head, y: Array, weights: Array | None, outputs: Array, mask: Array | None = None) -> Cases:
    """As for the means, the real steps of a row share its weight equally."""
    rows, columns = len(outputs), _columns(head)
    steps = outputs[0].size // columns
    shares = np.ones((rows, steps)) if mask is None else np.repeat(mask, steps // mask.shape[1], axis=1)
    sizes = np.ones(rows) if weights is None else weights
    shares = (shares * (sizes / np.maximum(shares.sum(axis=1), 1))[:, None]).reshape(-1)
    counted = slice(None) if shares.all() else shares != 0
    return Cases(outputs.reshape(-1, columns)[counted], y.reshape(rows * steps, -1)[counted], shares[counted])
