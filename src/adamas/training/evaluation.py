"""Scoring a model on a feed's rows, for `evaluate` and for a fit's validation."""

import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from adamas.arguments import whole_number
from adamas.data.batch_share import BatchShare
from adamas.data.batches import in_multiples
from adamas.devices.base import Array
from adamas.graph import primitives
from adamas.graph.value import ROWS, name_of
from adamas.nn.network import Network
from adamas.tracing.captures import Captures
from adamas.tracing.step import CompiledStep, RecentItems, named_results
from adamas.tracing.trace import Trace
from adamas.training.forward import InferenceNoise, trace_inference
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.feed import Feed
from adamas.training.inputs.sized import in_sized_batches, in_sized_groups, is_sized_for
from adamas.training.inputs.spec import InputSpec
from adamas.training.inputs.weighting import zero_weights_error
from adamas.training.losses.scores import Scores
from adamas.training.losses.user_scores import PLACES
from adamas.training.metrics.accumulators import add_in_order
from adamas.training.metrics.totals import MetricTotals, Totals
from adamas.training.model_state import ModelState
from adamas.training.objective import Objective
from adamas.training.pacing import Pace

DEFAULT_BATCH = 128
FIT_BATCH = 32
"""The default batch size of `fit`."""
_MAX_ELEMENTS = 1 << 25
_MAX_SCORERS = 16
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
    weight: Any
    """The sum of the rows' absolute weights. If each output has its own, then until `merge` this is an array
    of the number of rows, and each output's sum."""


class _Scorer:
    """The programs that score rows of one spec. Each is compiled when it is first needed."""

    def __init__(
        self, state: ModelState, objective: Objective, spec: InputSpec, rows: int | None, *sizes: int | None
    ) -> None:
        """`sizes` are the batch sizes asked for: the usual one, and that for scores that mix rows."""
        self._state, self._objective, self._spec, self._rows = state, objective, spec, rows
        usual, mixing = (batch_size_for(objective.network, size, rows) for size in sizes)
        self._size = min(mixing, rows or mixing)
        self.scores = objective.scores(spec, self._size, weighted=False)
        self.batch = mixing if self.scores.mixes_rows else usual
        self.metric_totals = MetricTotals(objective)
        self._steps: dict[int, CompiledStep] = {}

    def compile(self) -> None:
        self.step_for(self._size)
        if self._rows:
            self.step_for(self._rows % self.batch or self._size)

    def step_for(self, size: int | None = None) -> CompiledStep:
        """Return the program for batches of this size. Most scores need only one for all sizes."""
        size = size if size and self.scores.is_sized else self._size
        if size not in self._steps:
            is_first = size == self._size
            scores = self.scores if is_first else self._objective.scores(self._spec, size, weighted=False)
            self._steps[size] = self._compiled(scores)
        return self._steps[size]

    def _compiled(self, scores: Scores) -> CompiledStep:
        state, network, given = self._state, self._objective.network, self._spec
        spec = InputSpec(given.inputs, given.targets, fields=given.fields)  # The host applies the weights.

        def build() -> CompiledStep:
            trace = Trace()
            shared = (primitives.broadcast(loss, (ROWS,)) for loss in scores.shared)
            outputs = [*scores.losses, *scores.metrics, *shared, *scores.details]
            results = named_results(trace_inference(trace, state, network, spec, outputs))
            return CompiledStep(trace, trace.computation(results, self.batch), state.device, state.programs)

        return state.compiled(("evaluate", scores, spec, self.batch), build)


class Evaluation:
    """A compiled pass over a feed that computes losses and metrics with the model's current weights.

    Losses and metrics that mix rows are averaged over consecutive batches, by default of `training_batch`.
    Held-out rows then need `shuffle`: they keep the data's order, which may give a batch just one class.
    """

    def __init__(
        self,
        state: ModelState,
        feed: Feed,
        batch_size: int | None = None,
        *,
        training_batch: int = FIT_BATCH,
        shuffle: bool = False,
    ) -> None:
        self._state, self.feed, self._shuffle = state, feed, shuffle
        self._batch_sizes = batch_size, batch_size or training_batch
        self._compile()
        self.metric_totals = self._first.metric_totals

    def _compile(self) -> None:
        self._scorers: RecentItems[_Scorer] = RecentItems(_MAX_SCORERS)
        self._first = self._scorer(self.feed.objective, self.feed.spec)
        self._first.compile()
        self._captures = Captures(self.feed.objective.functions)

    def _scorer(self, objective: Objective, spec: InputSpec) -> _Scorer:
        if (scorer := self._scorers.get(spec)) is None:
            scorer = _Scorer(self._state, objective, spec, self.feed.rows, *self._batch_sizes)
            self._scorers[spec] = scorer
        return scorer

    def results(self) -> dict[str, Any]:
        """Return the loss and each metric over all rows."""
        return self.metric_totals.results(*self.merge([self.score()]))

    def score(self, rank: int = 0, ranks: int = 1) -> Scored:
        """Score all the rows, or one rank's share, with one version of the weights. Sums are in float64."""
        if self._captures.have_changed():
            self._compile()
        store = self._state.store
        pins, paces = {store: store.pin()}, dict[_Scorer, Pace]()
        totals, weight = self.metric_totals.start(), np.zeros(())
        with closing(self._chunks(rank, ranks)) as chunks:
            for scorer, examples in chain.from_iterable(map(self._with_scorers, chunks)):
                batch, metric_totals, is_sized = scorer.batch, scorer.metric_totals, scorer.scores.is_sized
                pace = paces.setdefault(scorer, Pace(batch, _MAX_ROWS_IN_A_RUN))
                noise = InferenceNoise(self._state, scorer.step_for())
                whole_batches = len(examples) - (len(examples) % batch if is_sized else 0)
                for run in chain(pace.runs(0, whole_batches), pace.runs(whole_batches, len(examples))):
                    rows, count = examples.rows_in(run), run.stop - run.start
                    scores = np.empty((len(totals.sums) + len(scorer.scores.shared), count), np.float32)
                    details = metric_totals.allocate_details(count)
                    data = {name: array[rows] for name, array in examples.arrays.items()}
                    data |= noise.arrays(run, examples.first_row) | named_results([*scores, *details])
                    if is_sized:
                        data[name_of(PLACES)] = (np.arange(count) % batch).astype(np.float32)
                    scorer.step_for(min(count, batch)).run(data, count, pins)
                    weights = None if examples.weights is None else examples.weights[rows]
                    if weights is None:
                        weight = weight + count
                    elif weights.ndim == 1:
                        weight = add_in_order(weight, np.abs(weights))
                    else:
                        weight = weight + np.append(count, weights.sum(axis=0))
                    totals = metric_totals.add(
                        totals, self._weighted(scores, weights), details, examples, rows
                    )
        return Scored(totals, weight)

    def _with_scorers(self, examples: Examples) -> Iterable[tuple[_Scorer, Examples]]:
        first, size_rule = self._first, self.feed.size_rule
        if is_sized_for(examples, self.feed.spec):
            return [(first, examples)]
        if first.scores.mixes_rows:
            parts = in_sized_batches(examples, first.batch, size_rule)
        else:
            parts = in_sized_groups(examples, size_rule)
        return ((self._scorer(part.objective, part.spec), part) for part in parts)

    def _chunks(self, rank: int, ranks: int) -> Generator[Examples, None, None]:
        """Yield this rank's rows. If they mix, they come in the batches that a single process would make."""
        if not self._first.scores.mixes_rows:
            yield from self.feed.in_order(rank, ranks)
            return
        feed, batch = self.feed, self._first.batch
        with closing(
            feed.epoch((self._state.seed, 0), 0, BatchShare(batch)) if self._shuffle else feed.in_order()
        ) as chunks:
            compact = (each if each.order is None else each[each.order] for each in chunks)
            for examples in in_multiples(compact, batch, Examples.concatenate):
                yield examples.section(rank, ranks, batch)

    def _weighted(self, scores: Array, weights: Array | None) -> Array:
        """Return each row's scores times its weight, with the shared losses added to the first."""
        objective = self.feed.objective
        scores, shared = np.split(scores, [len(objective.mean_names)])
        if weights is not None:
            if weights.ndim > 1:
                columns = (weights[:, objective.output_of[name]] for name in objective.mean_names[1:])
                weights = np.array([np.ones(len(weights)), *columns])
            scores = np.where(weights == 0, 0, scores) * weights  # Not NaN, even if such a loss is infinite.
            shared = shared * np.abs(np.atleast_2d(weights)[0])
        if len(shared):
            scores[0] += shared[0]
        return scores

    def merge(self, shares: Sequence[Scored]) -> Scored:
        weight = np.asarray(sum(share.weight for share in shares))
        if not weight.all():
            raise zero_weights_error()
        totals = self.metric_totals.merged(shares[0].totals, [s.totals for s in shares[1:]])
        if not weight.ndim:
            return Scored(totals, float(weight))
        # Divide each output's sums by its mean weight, as training does, and add its loss to the total.
        objective, (rows, *output_weights) = self.feed.objective, weight.tolist()
        sums = dict(zip(objective.mean_names, totals.sums, strict=True))
        for name in objective.mean_names[1:]:
            sums[name] *= rows / output_weights[objective.output_of[name]]
        for name in objective.loss_names[1:]:
            sums["loss"] += objective.loss_specs[objective.output_of[name]].weight * sums[name]
        return Scored(replace(totals, sums=tuple(sums.values())), rows)
