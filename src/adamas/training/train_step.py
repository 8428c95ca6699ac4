"""The training step of `fit` and `Trainer.step`: gather a batch, compute its losses, update the weights."""

import json
from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np

from adamas.compiler.plan import Computation
from adamas.data.batch_share import BatchShare
from adamas.devices.base import Array, KernelTime, Memory
from adamas.formats.native import network_json
from adamas.formats.native.settings_json import loss_specs_to_json, settings_to_json
from adamas.graph import primitives
from adamas.graph.composites import FIRST_ROW
from adamas.graph.gradients import gradients
from adamas.graph.value import Value, name_of, parameter
from adamas.nn.weights import Weight
from adamas.tracing.captures import Captures
from adamas.tracing.step import CompiledStep, Trace, named_results
from adamas.training.fit_step import FitStep, StepResults
from adamas.training.forward import ORDER, trace_training
from adamas.training.inputs.digests import digest
from adamas.training.inputs.spec import LOSS_WEIGHTS, SAMPLE_WEIGHTS, InputSpec
from adamas.training.metrics.totals import MetricTotals
from adamas.training.model_state import ModelState
from adamas.training.objective import Objective, Scores
from adamas.training.optimizer_state import OptimizerState
from adamas.training.snapshot import Snapshot
from adamas.training.update.gradients import Gradient, gradient_for

ONE_OVER_ROWS = parameter("row_share", ())
"""The factor that turns the gradient of a batch's summed loss into that of its mean."""


def weighted(scores: Scores, spec: InputSpec) -> Scores:
    """Return the scores times each row's weight. Class weights apply to the losses alone."""
    losses, metrics = scores.losses, scores.metrics
    if spec.has_sample_weights or spec.has_class_weights:
        losses = tuple(loss * (LOSS_WEIGHTS if spec.has_class_weights else SAMPLE_WEIGHTS) for loss in losses)
    if spec.has_sample_weights:
        metrics = tuple(metric * SAMPLE_WEIGHTS for metric in metrics)
    return Scores(losses, metrics, scores.details)


def sum_of_rows(score: Value) -> Value:
    return primitives.reshape(primitives.reduce("sum", score, {0}), ())


class TrainStep(FitStep):
    """The step that minimizes one objective with one optimizer."""

    compiled: CompiledStep

    def __init__(
        self,
        state: ModelState,
        objective: Objective,
        optimizer_state: OptimizerState,
        spec: InputSpec,
        share: BatchShare,
    ) -> None:
        super().__init__(state, objective, spec, share)
        self.optimizer_state = optimizer_state
        self.metric_totals = MetricTotals(objective)
        self._captures: Captures | None = None

    def compile(self) -> None:
        if self._captures and not self._captures.have_changed() and self.compiled.is_current:
            return
        scores = self.objective.scores(self.spec)
        key = scores, self.spec, self.objective.network.frozen, self._variant()
        self.compiled = self.state.compiled(
            key, lambda: self._build(scores), self.optimizer_state.compiled_steps
        )
        self._captures = Captures(spec.loss for spec in self.objective.loss_specs)

    @property
    def optimizer_states(self) -> list[OptimizerState]:
        return [self.optimizer_state]

    @property
    def assigned(self) -> Collection[Weight]:
        return self.compiled.assigned.values()

    def settings(self) -> dict[str, str]:
        objective, loss_graph = self.objective, None
        if any(callable(spec.loss) for spec in objective.loss_specs):  # Its graph identifies it.
            loss_graph = network_json.graph_to_json(objective.scores(self.spec).losses[0])
        return {
            "loss and metrics": json.dumps(loss_specs_to_json(objective.loss_specs)),
            "loss function": digest(loss_graph),
            "optimizer": json.dumps(settings_to_json(self.optimizer_state.optimizer)),
        }

    def begin(self) -> None:
        self.state.optimizer_state = self.optimizer_state
        self.state.default_losses = self.objective.loss_specs

    def computation(self) -> Computation:
        """Return the computation that `compile` would build, without building it."""
        return self._trace(Trace(), self.objective.scores(self.spec))

    def _build(self, scores: Scores) -> CompiledStep:
        trace = Trace()
        return CompiledStep(trace, self._trace(trace, scores), self.state.device, self.state.programs)

    def _trace(self, trace: Trace, scores: Scores) -> Computation:
        """Trace the forward pass, the backward pass and the optimizer's update.

        The results are the sum of each loss and metric, and then each row's details.
        """
        state, scores = self.state, weighted(scores, self.spec)
        (random_key,) = trace.tick(state.random_keys)
        outputs = [*scores.losses, *scores.metrics, *scores.details]
        outputs, statistics = trace_training(
            trace, state, self.objective.network, self.spec, outputs, random_key
        )
        for statistic, new in statistics.items():
            trace.assign(state.weight_of[statistic], new)

        trace.declare(ONE_OVER_ROWS, per_step=True)
        weights = state.trainable_weights
        dense = gradients(outputs[0], [trace.read(weight) for weight in weights], ONE_OVER_ROWS)
        others = [*outputs, *statistics.values()]
        self.optimizer_state.update(
            trace, self._gradients(trace, dict(zip(weights, dense, strict=True)), others), 1 / ONE_OVER_ROWS
        )

        mean_count = len(scores.losses) + len(scores.metrics)
        sums = [sum_of_rows(score) for score in outputs[:mean_count]]
        return trace.computation(
            named_results([*sums, *outputs[mean_count:]]), self.share.size, named_results(sums)
        )

    def _variant(self) -> Hashable:
        """Return the part of the compiled step's cache key that a subclass may extend."""
        return self.share

    def _gradients(
        self, trace: Trace, dense: Mapping[Weight, Value], others: Sequence[Value]
    ) -> dict[Weight, Gradient]:
        """Return the gradient to update each weight with. `others` is all else that the step computes."""
        return {weight: gradient_for(weight, gradient) for weight, gradient in dense.items()}

    def run(self, data: Mapping[str, Memory], order: Array, rows: int, snapshot: Snapshot) -> StepResults:
        """If a loss is not finite, restore the snapshot before any other thread can see the weights."""
        first_step = self.state.step + 1
        with self.state.store.writing():
            results = self._run(data, order, rows)
            is_finite = np.isfinite(results.sums[0])
            if not is_finite.all():
                bad = int(is_finite.argmin())
                snapshot.diverged(f"the loss was {results.sums[0, bad]} at step {first_step + bad}")
        return results

    def _run(self, data: Mapping[str, Memory], order: Array, rows: int) -> StepResults:
        arrays, results = self._arrays(order, rows)
        self.compiled.run({**data, **arrays}, len(order))
        return results

    def profile(self, data: Mapping[str, Memory], order: Array) -> tuple[list[KernelTime], float]:
        arrays, _ = self._arrays(order, len(order))
        return self.compiled.profile({**data, **arrays}, len(order))

    def _arrays(self, order: Array, rows: int) -> tuple[dict[str, Array], StepResults]:
        """Return what a run needs beside the data, and the arrays in which it will leave its results."""
        sizes = np.minimum(rows - np.arange(0, rows, self.batch, dtype=np.int64), self.batch)
        sums = np.empty((len(self.objective.mean_names), len(sizes)), np.float32)
        results = StepResults(sums, self.metric_totals.allocate_details(len(order)))
        arrays = {name_of(value): array for value, array in self._per_step(sizes).items()}
        arrays[name_of(ORDER)] = np.asarray(order, np.int64)
        return arrays | named_results([*sums, *results.details]), results

    def _per_step(self, sizes: Array) -> dict[Value, Array]:
        """Return an array for each parameter that changes at every step, given the batches' sizes."""
        return {
            ONE_OVER_ROWS: (1 / sizes).astype(np.float32),
            FIRST_ROW: np.full(len(sizes), self.share.first, np.uint32),
        }
