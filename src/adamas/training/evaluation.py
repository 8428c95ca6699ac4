"""Calls that leave a model as it is: evaluate and gradients."""

import sys
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from adamas.arguments import whole
from adamas.devices.base import Array
from adamas.graph.composites import FIRST_ROW, RANDOM_KEY
from adamas.graph.value import name_of
from adamas.nn.network import Network
from adamas.tracing.captures import Captures
from adamas.training import steps
from adamas.training.inputs.examples import Examples, no_weight
from adamas.training.inputs.feeds import Feed
from adamas.training.inputs.spec import InputSpec
from adamas.training.metrics.tallies import added
from adamas.training.metrics.totals import MetricTotals, Totals
from adamas.training.pacing import Pace
from adamas.training.state import State
from adamas.training.steps import named_results
from adamas.training.weight_versions import PinnedWeights

USUAL_BATCH = 128
_MOST_ELEMENTS = 1 << 25
_MOST_ROWS = 1 << 16  # In one run of an evaluation, which bounds the memory that their scores take.


def batch_for(network: Network, asked: int | None, rows: int | None) -> int:
    """The batch to compile for. It does not follow the rows, unless it is large and they do not fill it."""
    if asked is None:
        return max(1, min(USUAL_BATCH, _MOST_ELEMENTS // network.largest_row))
    return min(whole("batch_size", asked), sys.maxsize if rows is None else max(rows, 2 * USUAL_BATCH))


class Evaluation:
    """Compiled when it is made, and run with the weights as they are at each call."""

    def __init__(self, state: State, feed: Feed, batch_size: int | None = None) -> None:
        objective = feed.objective
        self._state, self._objective, self.feed = state, objective, feed
        self.metric_totals = MetricTotals(objective)
        self._batch = batch_for(objective.network, batch_size, feed.rows)
        self._compile()

    def _compile(self) -> None:
        objective, form = self._objective, InputSpec(self.feed.form.inputs, self.feed.form.targets)
        network, scores, batch = objective.network, objective.scores(form), self._batch
        self._captures = Captures(loss_spec.loss for loss_spec in objective.loss_specs)
        self._program = self._state.program(
            ("evaluate", scores, form, batch), lambda: steps.evaluating(network, scores, form, batch)
        )

    def __call__(self) -> dict[str, Any]:
        return self.metric_totals.results(*self.totals())

    def totals(self) -> tuple[Totals, float]:
        """With the sum of the rows' absolute weights."""
        return self.merged([self.own_totals()])

    def own_totals(self) -> tuple[Totals, float]:
        """Of this rank's rows."""
        totals, weight, pace = self.metric_totals.start(), np.zeros(()), Pace(self._batch, _MOST_ROWS)
        if self._captures.have_changed():
            self._compile()
        pinned = self._state.pinned()
        with closing(self.feed.pieces()) as pieces:
            for examples in pieces:
                totals, weight = self._add(totals, weight, examples, pace, pinned)
        return totals, float(weight)

    def merged(self, each: Sequence[tuple[Totals, float]]) -> tuple[Totals, float]:
        totals, weights = zip(*each, strict=True)
        if not sum(weights):
            raise no_weight()
        return self.metric_totals.merged(totals[0], totals[1:]), sum(weights)

    def _add(
        self, totals: Totals, weight: Array, examples: Examples, pace: Pace, pinned: PinnedWeights
    ) -> tuple[Totals, Array]:
        board = self.metric_totals
        for run in pace.runs(0, len(examples)):
            rows, count = run if examples.chosen is None else examples.chosen[run], run.stop - run.start
            scores, details = np.empty((len(totals.sums), count), np.float32), board.room_for_details(count)
            part = {name: array[rows] for name, array in examples.arrays.items()}
            pinned.run(self._program, part | named_results([*scores, *details]), count)
            if examples.weights is None:
                weight = weight + count
            else:
                signed = examples.weights[rows]
                scores[:, signed == 0] = 0  # Not NaN, even if such a row's loss is infinite.
                scores = scores * signed
                weight = added(weight, np.abs(signed))
            totals = board.add(totals, scores, details, examples, rows)
        return totals, weight


def gradients(state: State, examples: Examples) -> tuple[float, list[Array]]:
    """Of all the rows as one batch, with the dropout masks that the next training step would draw."""
    objective = examples.objective
    network, device, rows, form = objective.network, state.device, len(examples), examples.form
    tables = examples.arrays | examples.scaled_weights()
    batch, loss = batch_for(network, None, rows), objective.scores(form).losses[0]
    if network.batch_norms:  # Their statistics are of all the rows, which so cannot come a part at a time.
        batch = max(batch, rows)
    program = state.program(
        ("gradients", network.frozen, loss, form, batch),
        lambda: steps.differentiating(network, loss, form, batch),
    )
    state.require("Differentiating", held=1, copied=1)
    sums = {name_of(value): device.zeros(value.shape) for value in map(steps.gradient_of, network.trained)}
    fixed = sums | {name: device.share(array) for name, array in tables.items()}
    losses, pinned = [], state.pinned()
    for run in Pace(batch).runs(0, rows):
        first_rows = np.arange(run.start, run.stop, batch, dtype=np.uint32)
        losses.append(np.empty(len(first_rows), np.float32))
        each_step = {
            name_of(steps.ORDER): np.arange(run.start, run.stop, dtype=np.int64),
            name_of(steps.ROW_SHARE): np.full(len(first_rows), 1 / rows, np.float32),
            name_of(RANDOM_KEY): state.random_keys(np.full(len(first_rows), state.progress.step)),
            name_of(FIRST_ROW): first_rows,
        }
        pinned.run(program, fixed | each_step | named_results(losses[-1:]), run.stop - run.start)
    return float(np.concatenate(losses).sum(dtype=float) / rows), list(state.copies(sums).values())
