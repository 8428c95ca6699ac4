"""Scoring a model on a feed's rows, for `evaluate` and for a fit's validation."""

import sys
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from adamas.arguments import whole_number
from adamas.nn.network import Network
from adamas.tracing.captures import Captures
from adamas.tracing.step import CompiledStep, Trace, named_results
from adamas.training.forward import InferenceNoise, trace_inference
from adamas.training.inputs.feed import Feed
from adamas.training.inputs.spec import InputSpec
from adamas.training.inputs.weighting import zero_weights_error
from adamas.training.metrics.accumulators import add_in_order
from adamas.training.metrics.totals import MetricTotals, Totals
from adamas.training.model_state import ModelState
from adamas.training.pacing import Pace

DEFAULT_BATCH = 128
_MAX_ELEMENTS = 1 << 25
_MAX_ROWS_IN_A_RUN = 1 << 16  # This bounds the memory that their scores take.


def batch_size_for(network: Network, asked: int | None, rows: int | None) -> int:
    """Return the batch size to compile for: `asked` or a default, lowered if it far exceeds `rows`."""
    if asked is None:
        return max(1, min(DEFAULT_BATCH, _MAX_ELEMENTS // network.largest_row))
    return min(
        whole_number("batch_size", asked), sys.maxsize if rows is None else max(rows, 2 * DEFAULT_BATCH)
    )


class Scored(NamedTuple):
    totals: Totals
    weight: float
    """The sum of the rows' absolute weights."""


class Evaluation:
    """A compiled pass over a feed that computes losses and metrics with the model's current weights."""

    def __init__(self, state: ModelState, feed: Feed, batch_size: int | None = None) -> None:
        self._state, self.feed = state, feed
        self.metric_totals = MetricTotals(feed.objective)
        self._batch = batch_size_for(feed.objective.network, batch_size, feed.rows)
        self._compile()

    def _compile(self) -> None:
        state, objective = self._state, self.feed.objective
        spec = InputSpec(self.feed.spec.inputs, self.feed.spec.targets)  # The host applies the weights.
        scores = objective.scores(spec)

        def build() -> CompiledStep:
            trace = Trace()
            outputs = [*scores.losses, *scores.metrics, *scores.details]
            results = named_results(trace_inference(trace, state, objective.network, spec, outputs))
            return CompiledStep(trace, trace.computation(results, self._batch), state.device, state.programs)

        self._step = state.compiled(("evaluate", scores, spec, self._batch), build)
        self._captures = Captures(loss_spec.loss for loss_spec in objective.loss_specs)

    def results(self) -> dict[str, Any]:
        """Return the loss and each metric over all rows."""
        return self.metric_totals.results(*self.merge([self.score()]))

    def score(self, rank: int = 0, ranks: int = 1) -> Scored:
        """Score all the rows, or one rank's share, with one version of the weights. Sums are in float64."""
        if self._captures.have_changed():
            self._compile()
        store, metric_totals = self._state.store, self.metric_totals
        pins, pace = {store: store.pin()}, Pace(self._batch, _MAX_ROWS_IN_A_RUN)
        totals, weight = metric_totals.start(), np.zeros(())
        with closing(self.feed.in_order(rank, ranks)) as chunks:
            for examples in chunks:
                noise = InferenceNoise(self._state, self._step)
                for run in pace.runs(0, len(examples)):
                    rows, count = examples.rows_in(run), run.stop - run.start
                    scores = np.empty((len(totals.sums), count), np.float32)
                    details = metric_totals.allocate_details(count)
                    data = {name: array[rows] for name, array in examples.arrays.items()}
                    data |= noise.arrays(run, examples.first_row)
                    self._step.run(data | named_results([*scores, *details]), count, pins)
                    if examples.weights is None:
                        weight = weight + count
                    else:
                        row_weights = examples.weights[rows]
                        scores[:, row_weights == 0] = 0  # Not NaN, even if such a row's loss is infinite.
                        scores = scores * row_weights
                        weight = add_in_order(weight, np.abs(row_weights))
                    totals = metric_totals.add(totals, scores, details, examples, rows)
        return Scored(totals, float(weight))

    def merge(self, shares: Sequence[Scored]) -> Scored:
        weight = sum(share.weight for share in shares)
        if not weight:
            raise zero_weights_error()
        return Scored(self.metric_totals.merged(shares[0].totals, [s.totals for s in shares[1:]]), weight)
