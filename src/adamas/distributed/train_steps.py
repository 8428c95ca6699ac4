"""Training steps on ranks: one sums the gradients of every step, and one averages weights now and then."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from adamas.compiler.exchanges import TAKES_PART
from adamas.compiler.plan import Computation, Cuts
from adamas.compiler.strips import BATCH_ROWS, Strip, over_ranks, strips_of, with_products
from adamas.data.batch_share import BatchShare
from adamas.devices.base import Array, Memory
from adamas.errors import AdamasError
from adamas.graph.value import Value, parameter
from adamas.nn.weights import Weight
from adamas.process_group import ProcessGroup
from adamas.tracing.step import CompiledStep
from adamas.tracing.trace import Trace
from adamas.training.fit_step import FitStep, StepResults
from adamas.training.inputs.feed import Feed
from adamas.training.inputs.spec import InputSpec
from adamas.training.losses.scores import Scores
from adamas.training.model_state import ModelState
from adamas.training.objective import Objective
from adamas.training.optimizer_state import OptimizerState
from adamas.training.own_step.function import StepFunction
from adamas.training.own_step.step import OwnStep
from adamas.training.train_step import ONE_OVER_ROWS, TrainStep
from adamas.training.update.gradients import DenseGradient, Gradient, as_dense, gradient_for


class Replica(FitStep):
    """One rank's step. By default it leaves every rank with the same, complete weights and moments."""

    @property
    def are_weights_equal(self) -> bool:
        """Whether all ranks have the same weights, as a snapshot and a checkpoint need."""
        return True

    def limit_rows(self, rows: int) -> int:
        """Return how many of the next rows to run, so as to end with equal weights if that can be."""
        return rows

    def complete_state(self) -> None:
        """Bring every rank to the same, complete weights and moments. All must call it after one step."""


class OwnRankStep(OwnStep, Replica):
    """A user's step, of which `compiler/partition.py` gives each rank its part."""

    def __init__(
        self, state: ModelState, function: StepFunction, feed: Feed, batch: int, ranks: ProcessGroup
    ) -> None:
        _check_batch_size(batch, ranks)
        _check_exchanges(state)
        super().__init__(state, function, feed, batch, ranks)


def _check_batch_size(batch: int, ranks: ProcessGroup) -> None:
    if batch < ranks.count:
        raise AdamasError(
            f"batch_size is {batch}, but {ranks.count} ranks share each batch. Give at least a row for each."
        )


def _check_exchanges(state: ModelState) -> None:
    if not state.device.exchanges:
        raise AdamasError(f"The {state.device.name} device cannot share a step among ranks.")


@dataclass
class _Unexchanged:
    """What the ranks have yet to tell each other. A fit's steps for all lengths of sequences share one."""

    moments_of: CompiledStep | None = None
    """The program that ran last. Each rank may have only its own strips of that program's moments."""
    rows: int = 0
    """How many rows the ranks have trained on since they last averaged their weights."""


class RankStep(TrainStep, Replica):
    """A step that computes this rank's share of each batch. Counts of rows are of all ranks together.

    Every rank holds the whole of a batch of sequences, so all pad it to the same bucket.
    """

    def __init__(
        self,
        state: ModelState,
        objective: Objective,
        optimizer_state: OptimizerState,
        spec: InputSpec,
        batch: int,
        ranks: ProcessGroup,
    ) -> None:
        _check_batch_size(batch, ranks)
        self.ranks, self._unexchanged = ranks, _Unexchanged()
        self._agree_on_device(state)
        super().__init__(state, objective, optimizer_state, spec, BatchShare(batch, ranks.rank, ranks.count))

    def _agree_on_device(self, state: ModelState) -> None:
        """Refuse a device that cannot run this kind of step, and learn what all ranks' devices can do."""


@dataclass(frozen=True, kw_only=True)
class _StripGradient(DenseGradient):
    """The gradient of this rank's strip of a matrix that the ranks share out."""

    strip: Strip

    @property
    def square_sum(self) -> Value:
        return over_ranks(super().square_sum)

    def read(self, array: Value) -> Value:
        return self.strip.read(array)


class SynchronousStep(RankStep):
    """Every sum over rows is summed over the ranks, so the step equals one process's on the whole batch."""

    def _agree_on_device(self, state: ModelState) -> None:
        _check_exchanges(state)
        self._uses_strips = all(self.ranks.gather("compiling", state.device.updates_strips))

    def _variant(self) -> Hashable:
        return self.share, self.ranks, self._uses_strips

    def _gradients(
        self, trace: Trace, dense: Mapping[Weight, Value], others: Sequence[Value]
    ) -> dict[Weight, Gradient]:
        # A constraint may read the whole of its weight.
        by_value = {trace.read(weight): dense[weight] for weight in dense if not weight.constraint}
        others = [*others, *(dense[weight] for weight in dense if weight.constraint)]
        strips = strips_of(by_value, others, self.share.cuts, self.ranks.rank) if self._uses_strips else {}
        self._strips = {
            weight: strips[trace.read(weight)] for weight in dense if trace.read(weight) in strips
        }
        # Each rank knows only its own lookups in a sparse table, so they sum the whole table's gradient.
        chosen: dict[Weight, Gradient] = {
            weight: replace(as_dense(gradient_for(weight, gradient)), totals=gradient)
            for weight, gradient in dense.items()
        }
        return chosen | {w: _StripGradient(strip.totals, strip=strip) for w, strip in self._strips.items()}

    def _trace(self, trace: Trace, scores: Scores) -> Computation:
        trace.declare(TAKES_PART, BATCH_ROWS, per_step=True)
        computation = super()._trace(trace, scores)
        lines = {
            trace.names[array]: strip.lines
            for weight, strip in self._strips.items()
            for array in (weight, *self.optimizer_state.moments.get(weight, ()))
            if array in trace.assigned and array.shape == weight.shape
        }
        strips = {parameter(trace.names[weight], weight.shape): s for weight, s in self._strips.items()}
        return with_products(replace(computation, ranks=self.ranks, strips=lines), strips)

    def _per_step(self, sizes: Array) -> dict[Value, Array]:
        takes_part = (sizes > self.share.first).astype(np.float32)
        return super()._per_step(sizes) | {TAKES_PART: takes_part, BATCH_ROWS: sizes}

    def _run(self, data: Mapping[str, Memory], order: Array, rows: int) -> StepResults:
        # With no rows in a short last batch, this rank computes any row and contributes zeros.
        is_left_out = 0 < rows % self.batch <= self.share.first
        last = self._unexchanged.moments_of
        if last and _strips_in(last) != _strips_in(self.compiled):  # Which have strips depends on the length.
            self.complete_state()
        self._unexchanged.moments_of = self.compiled
        with self.ranks.in_lockstep():
            results = super()._run(data, np.append(order, 0) if is_left_out else order, rows)
            self._gather_strips(self.compiled, of_moments=False)
        self.optimizer_state.is_partial = bool(self.compiled.program.strips and self.optimizer_state.moments)
        return StepResults(results.sums, [details[: len(order)] for details in results.details])

    def complete_state(self) -> None:
        if self.optimizer_state.is_partial:
            with self.ranks.in_lockstep():
                self._gather_strips(self._unexchanged.moments_of or self.compiled, of_moments=True)
            self.optimizer_state.is_partial = False

    def _gather_strips(self, step: CompiledStep, *, of_moments: bool) -> None:
        device = self.state.device
        for weight, lines in _strips_in(step).items():
            if (weight.store is self.optimizer_state.store) == of_moments:
                matrix = device.read(weight.memory)
                self.ranks.plan_all_gather(matrix, lines)(False)()
                device.write(weight.memory, matrix)


def _strips_in(step: CompiledStep) -> dict[Weight, Cuts]:
    """Return the weights and the moments that a program updates in strips, with where those begin."""
    return {step.weights[name]: lines for name, lines in step.program.strips.items()}


class LocalStep(RankStep):
    """Each rank steps on its own rows. They average weights every `period` steps, and after an epoch."""

    def __init__(
        self,
        state: ModelState,
        objective: Objective,
        optimizer_state: OptimizerState,
        spec: InputSpec,
        batch: int,
        ranks: ProcessGroup,
        period: int,
    ) -> None:
        super().__init__(state, objective, optimizer_state, spec, batch, ranks)
        self._period_rows = period * batch

    def _places(self, size: int) -> range:
        return range(self.share.first, self.share.first + max(self.share.count(size), 1))

    def _per_step(self, sizes: Array) -> dict[Value, Array]:
        own_sizes = np.clip(sizes - self.share.first, 1, self.share.size)
        return super()._per_step(sizes) | {ONE_OVER_ROWS: (1 / own_sizes).astype(np.float32)}

    def _run(self, data: Mapping[str, Memory], order: Array, rows: int) -> StepResults:
        share, batch, rows_done = self.share, self.batch, self.state.progress.rows_done
        sums = np.zeros((len(self.objective.mean_names), -(-rows // batch)), np.float32)
        details = self.metric_totals.allocate_details(len(order))
        start = 0
        with self.ranks.in_lockstep():
            while start < rows:
                stop = min(rows, start + self._period_rows - (rows_done + start) % self._period_rows)
                own_rows = slice(share.count(start), share.count(stop))
                # A short last batch that has no row for this rank is counted, but not run.
                skipped = stop % batch if stop % batch <= share.first else 0
                if stop - start > skipped:
                    results = super()._run(data, order[own_rows], stop - start - skipped)
                    sums[:, start // batch :][:, : results.sums.shape[1]] = results.sums
                    for whole, part in zip(details, results.details, strict=True):
                        whole[own_rows] = part
                if skipped:
                    self._skip_step()
                self._unexchanged.rows += stop - start
                if (rows_done + stop) % self._period_rows == 0:
                    self._average()
                start = stop
            self.ranks.start_sum(sums)()
        return StepResults(sums, details)

    def _skip_step(self) -> None:
        counter = self.optimizer_state.learning_rate
        count = counter.count + 1
        if count % counter.group_size == 0:
            self.optimizer_state.finish_group()
        counter.count = count
        self.state.random_keys.count += 1

    @property
    def are_weights_equal(self) -> bool:
        return not self._unexchanged.rows

    def limit_rows(self, rows: int) -> int:
        past_an_average = (self.state.progress.rows_done + rows) % self._period_rows
        return rows - past_an_average if past_an_average < rows else rows

    def complete_state(self) -> None:
        if not self.are_weights_equal:
            with self.ranks.in_lockstep():
                self._average()

    def _average(self) -> None:
        """Average all that the step assigns to. Each rank counts by the rows that it has had meanwhile."""
        device, weights = self.state.device, self.compiled.assigned.values()
        ends = np.cumsum([0, *(math.prod(weight.shape) for weight in weights)], dtype=np.int64)
        packed = np.empty(ends[-1], np.float32)
        parts = list(zip(weights, np.split(packed, ends[1:])[:-1], strict=True))
        fraction = np.float32(self.share.count(self._unexchanged.rows) / self._unexchanged.rows)
        with np.errstate(all="ignore"):  # A divergence is found once all ranks have it.
            for weight, part in parts:
                np.multiply(device.read(weight.memory).reshape(-1), fraction, out=part)
        self.ranks.start_sum(packed)()
        with self.state.store.writing():
            for weight, part in parts:
                device.write(weight.memory, part.reshape(weight.shape))
        self._unexchanged.rows = 0
