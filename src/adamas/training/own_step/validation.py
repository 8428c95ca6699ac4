"""Validating with a user's step, whose models run as in inference, and whose updates are left out."""

from contextlib import closing

import numpy as np

from adamas.data.batch_share import BatchShare
from adamas.tracing.random_keys import Purpose, RandomKeys
from adamas.training.evaluation import Evaluation, Scored
from adamas.training.fit_step import FitStep
from adamas.training.inputs.feed import Feed
from adamas.training.inputs.iterable_feed import checksum_of
from adamas.training.metrics.accumulators import add_in_order
from adamas.training.metrics.totals import Totals
from adamas.training.own_step.function import StepFunction
from adamas.training.own_step.runner import BatchRunner
from adamas.training.pacing import Pace

_MAX_ROWS_IN_A_RUN = 1 << 16  # This bounds the memory that a copy of them takes.


class StepValidation(Evaluation):
    """Scores batches of the training's size. Every epoch has the same batches and random numbers."""

    def __init__(self, step: FitStep, function: StepFunction, feed: Feed, *, shuffle: bool) -> None:
        """Held-out rows need `shuffle`: they keep the data's order, which may give a batch just one class."""
        self._state, self.feed, self.metric_totals = step.state, feed, step.metric_totals
        self._batch, self._shuffle = step.batch, shuffle
        self._runner = BatchRunner(step.state, function, feed, step.batch, trains=False)
        self._runner.names = step.objective.names
        self._runner.compile()

    def score(self, rank: int = 0, ranks: int = 1) -> Scored:
        """Ranks take whole batches, so they need exchange nothing, however the step mixes its rows."""
        self._runner.compile()
        state, batch = self._state, self._batch
        keys, pace = RandomKeys(state.seed, Purpose.INFERENCE), Pace(batch, _MAX_ROWS_IN_A_RUN)
        sums, scored_rows, earlier_batches = np.zeros(len(self._runner.names)), 0, 0
        shuffle = (state.seed, 0) if self._shuffle else None
        with closing(self.feed.epoch(shuffle, 0, BatchShare(batch))) as chunks:
            self.feed.checksum = 0
            for examples in chunks:
                if ranks > 1 and self.feed.rows is None:  # Ranks could not compare an iterable in advance.
                    self.feed.checksum = checksum_of(examples, self.feed.checksum)
                batches = -(-len(examples) // batch)
                start, stop = (min(batches * n // ranks * batch, len(examples)) for n in (rank, rank + 1))
                for run in pace.runs(start, stop):
                    rows, count = examples.rows_in(run), run.stop - run.start
                    data = {name: state.device.lend(array[rows]) for name, array in examples.arrays.items()}
                    keys.count = earlier_batches + run.start // batch
                    upcoming = keys.upcoming(-(-count // batch))[0]
                    results, failure = self._runner.run(data, np.arange(count), count, upcoming)
                    if failure:
                        raise failure.error(f"In the validation data: {failure.message}")
                    with np.errstate(all="ignore"):
                        sums, scored_rows = add_in_order(sums, results.T), scored_rows + count
                earlier_batches += batches
        return Scored(Totals(tuple(sums.tolist())), scored_rows)
