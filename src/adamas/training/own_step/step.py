"""A user's function as the step of a fit."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from adamas.data.batch_share import BatchShare
from adamas.devices.base import Array, Memory
from adamas.errors import AdamasError, DivergenceError
from adamas.nn.weight_store import owners_of
from adamas.nn.weights import Weight
from adamas.process_group import SINGLE_PROCESS, ProcessGroup
from adamas.training.checkpoints.checkpoint import STEP_FUNCTION
from adamas.training.fit_step import FitStep, StepResults
from adamas.training.inputs.feed import Feed
from adamas.training.inputs.free_form import StepObjective
from adamas.training.metrics.accumulators import add_in_order
from adamas.training.metrics.totals import MetricTotals, Totals
from adamas.training.model_state import ModelState
from adamas.training.optimizer_state import OptimizerState
from adamas.training.own_step.function import StepFunction
from adamas.training.own_step.runner import BatchRunner
from adamas.training.own_step.traced import TracedStep
from adamas.training.own_step.validation import StepValidation
from adamas.training.own_step.variables import StepVariables
from adamas.training.snapshot import Snapshot


class OwnStep(FitStep):
    """A step that is all-or-nothing, so that a failure keeps every step before it."""

    objective: StepObjective

    def __init__(
        self,
        state: ModelState,
        function: StepFunction,
        feed: Feed,
        batch: int,
        ranks: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        super().__init__(state, feed.objective, feed.spec, BatchShare(batch, ranks.rank, ranks.count))
        self.variables, self._function = StepVariables(state.weights), function
        self._runner = BatchRunner(state, function, feed, batch, ranks, on_trace=self._learn_from)
        self._assigned: set[Weight] = set()
        self._has_fixed_variables = False

    def compile(self) -> None:
        self._runner.compile()

    def fix_variables(self) -> None:
        self._has_fixed_variables = True

    def _learn_from(self, step: TracedStep) -> None:
        """Take the names of the results, and the weights and trainers, from a new trace."""
        if not self.objective.names:
            self.objective = self.objective.with_results(step.names)
            self.metric_totals = MetricTotals(self.objective)
        assigned = set(step.assigned.values())
        has_grown = self.variables.add(step.weights.values(), assigned, step.optimizer_states)
        if has_grown and self._has_fixed_variables:
            raise AdamasError(
                "The step has begun to use a weight or a trainer that it did not use at first. With a "
                "checkpoint or on ranks, it must keep to the same ones. Call fit once for each phase."
            )
        self._assigned |= assigned
        if has_grown and self.state.step_variables is self.variables:  # The fit is under way.
            self.begin()

    @property
    def optimizer_states(self) -> list[OptimizerState]:
        return self.variables.optimizer_states

    def settings(self) -> dict[str, str]:
        return {
            **self.variables.description(),
            "step's results": ", ".join(self.objective.names),
            STEP_FUNCTION: self._runner.digest,
        }

    def validation(self, feed: Feed, is_random_share: bool) -> StepValidation:
        return StepValidation(self, self._function, feed, shuffle=is_random_share)

    def begin(self) -> None:
        for owner in owners_of(self._assigned):
            owner.provenance.weights_assigned(by_training=True)

    def run(self, data: Mapping[str, Memory], order: Array, rows: int, snapshot: Snapshot) -> StepResults:
        state, first_step = self.state, self.state.step
        keys = state.random_keys.upcoming(-(-rows // self.batch))[0]
        sums, failure = self._runner.run(data, order, rows, keys)
        if failure is None:
            return StepResults(sums, [])
        # The snapshot moves to the failed step, so that nothing rolls back the good ones before it.
        progress, done = state.progress, state.step - first_step
        totals = Totals(tuple(add_in_order(np.array(progress.totals.sums), sums[:, :done].T).tolist()))
        state.progress = replace(progress, rows_done=progress.rows_done + done * self.batch, totals=totals)
        snapshot.take()
        size = min(rows - done * self.batch, self.batch)
        batch = f", on a last batch of only {size} row{'s' * (size > 1)}" if size < self.batch else ""
        outcome = f" {snapshot.outcome()}" if issubclass(failure.error, DivergenceError) else ""
        raise failure.error(f"At step {state.step + 1}{batch}: {failure.message}{outcome}")
