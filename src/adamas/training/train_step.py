"""The training step of `fit` and `Trainer.step`: gather a batch, compute its losses, update the weights."""

import copy
import json
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from adamas.compiler.plan import Computation
from adamas.data.batch_share import BatchShare
from adamas.devices.base import Array, KernelTime, Memory
from adamas.errors import AdamasError
from adamas.formats.native import network_json
from adamas.formats.native.settings_json import loss_specs_to_json, settings_to_json
from adamas.graph import primitives
from adamas.graph.composites import FIRST_ROW
from adamas.graph.gradients import gradients
from adamas.graph.products import as_sums_of_products
from adamas.graph.row_checks import problems_in
from adamas.graph.value import Value, name_of, parameter
from adamas.graph.walk import substitute, topological
from adamas.nn.weights import Weight, weight_behind
from adamas.tracing.captures import Captures
from adamas.tracing.step import CompiledStep, RecentItems, named_results
from adamas.tracing.trace import Trace
from adamas.training.fit_step import FitStep, StepResults
from adamas.training.forward import ORDER, trace_training
from adamas.training.inputs.digests import digest
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.spec import InputSpec
from adamas.training.losses.scores import Scores
from adamas.training.losses.user_scores import PLACES
from adamas.training.metrics.totals import MetricTotals
from adamas.training.model_state import ModelState
from adamas.training.objective import Objective
from adamas.training.optimizer_state import OptimizerState
from adamas.training.snapshot import Snapshot
from adamas.training.update.gradients import Gradient, gradient_for

ONE_OVER_ROWS = parameter("row_share", ())
"""The factor that turns the gradient of a batch's summed loss into that of its mean."""
_MAX_SHORT_BATCHES = 16
_MAX_OTHER_LENGTHS = 16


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
        self._other_lengths: RecentItems[TrainStep] = RecentItems(_MAX_OTHER_LENGTHS)
        self._start_on(objective, spec)

    def _start_on(self, objective: Objective, spec: InputSpec) -> None:
        """Set all that depends on the length of the sequences."""
        self.objective, self.spec = objective, spec
        self.metric_totals = MetricTotals(objective)
        self._captures: Captures | None = None
        self._is_sized = False
        """Whether a loss needs the number of rows, so that a short batch takes a program of its own."""
        self._short_steps: RecentItems[CompiledStep] = RecentItems(_MAX_SHORT_BATCHES)

    def for_examples(self, examples: Examples) -> "TrainStep":
        """It is a shallow copy, so it shares whatever a subclass keeps from one batch to the next."""
        spec = examples.spec
        step = self if spec == self.spec else self._other_lengths.get(spec)
        if step is None:
            step = copy.copy(self)
            step._other_lengths = RecentItems(0)  # A cycle would keep its programs' memory after the fit.
            step._start_on(examples.objective, spec)
            self._other_lengths[spec] = step
        step.compile()
        return step

    def compile(self) -> None:
        if self._captures and not self._captures.have_changed() and self.compiled.is_current:
            return
        scores = self._scores(self.batch)
        self.compiled, self._is_sized = self._compiled(scores), scores.is_sized
        self._short_steps.clear()
        self._captures = Captures(self.objective.functions)

    def prepare_last_batch(self, rows: int) -> None:
        """Compile all that an epoch of `rows` rows needs, so that no error waits for its last batch."""
        if self._is_sized and rows % self.batch:
            self._short_step(rows % self.batch)

    def _short_step(self, size: int) -> CompiledStep:
        if (step := self._short_steps.get(size)) is None:
            try:
                step = self._short_steps[size] = self._compiled(self._scores(size))
            except AdamasError as error:
                raise AdamasError(
                    f"{error} This is a last batch, of {size} rows. Take sizes from len(outputs)."
                ) from None
        return step

    def _scores(self, size: int) -> Scores:
        return self.objective.scores(self.spec, len(self._places(size)))

    def _places(self, size: int) -> range:
        """Return the rows of a batch of this size that its losses are computed on."""
        return range(size)

    def _compiled(self, scores: Scores) -> CompiledStep:
        def build() -> CompiledStep:
            trace = Trace()
            return CompiledStep(trace, self._trace(trace, scores), self.state.device, self.state.programs)

        key = scores, self.spec, self.objective.network.frozen, self._variant()
        return self.state.compiled(key, build, self.optimizer_state.compiled_steps)

    @property
    def optimizer_states(self) -> list[OptimizerState]:
        return [self.optimizer_state]

    def settings(self) -> dict[str, str]:
        objective = self.objective
        names = [name for name, metric in objective.metrics.items() if metric.function]
        return {
            "loss and metrics": json.dumps([*loss_specs_to_json(objective.loss_specs), *names]),
            "loss function": self._digest_of_functions() if objective.functions else digest(None),
            "optimizer": json.dumps(settings_to_json(self.optimizer_state.optimizer)),
        }

    def _digest_of_functions(self) -> str:
        """Identify the user's losses and metrics by their graphs, and by the other weights that they read."""
        objective = self.objective
        scores = objective.scores(self.spec, self.batch, weighted=False)
        values = [*scores.losses, *scores.metrics]
        weights = {v: w for v in topological(values) if (w := weight_behind(v)) is not None}
        others = [w.numpy() for w in weights.values() if w not in self.state.index_of]
        if (
            scores.mixes_rows
            or self.spec.has_weights_per_output
            or any(m.function for m in objective.metrics.values())
        ):
            # A weight's own parameter holds its address, which differs from one process to the next.
            numbered = {value: parameter(f"shared {n}", value.shape) for n, value in enumerate(weights)}
            return digest([value.digest.hex() for value in substitute(values, numbered)], others)
        (loss,) = as_sums_of_products(values[:1])
        return digest(network_json.graph_to_json(loss), others)  # Released checkpoints have this form.

    def begin(self) -> None:
        self.state.optimizer_state = self.optimizer_state
        self.state.default_losses = self.objective.loss_specs

    def computation(self) -> Computation:
        """Return the computation that `compile` would build, without building it."""
        return self._trace(Trace(), self._scores(self.batch))

    def _trace(self, trace: Trace, scores: Scores) -> Computation:
        """Trace the forward pass, the backward pass and the optimizer's update.

        The results are the sum of each loss and metric, and then each row's details.
        """
        state = self.state
        (random_key,) = trace.tick(state.random_keys)
        outputs = [*scores.shared, *scores.losses, *scores.metrics, *scores.details]
        outputs, statistics = trace_training(
            trace, state, self.objective.network, self.spec, outputs, random_key
        )
        for statistic, new in statistics.items():
            trace.assign(state.weight_of[statistic], new)

        trace.declare(ONE_OVER_ROWS, per_step=True)
        weights = state.trainable_weights
        sources, others = [trace.read(weight) for weight in weights], [*outputs, *statistics.values()]
        shared = outputs.pop(0) if scores.shared else None
        if shared is None:
            dense = gradients(outputs[0], sources, ONE_OVER_ROWS)
        else:
            dense = gradients(sum_of_rows(outputs[0]) * ONE_OVER_ROWS + shared, sources)
        self.optimizer_state.update(
            trace, self._gradients(trace, dict(zip(weights, dense, strict=True)), others), 1 / ONE_OVER_ROWS
        )

        mean_count = len(scores.losses) + len(scores.metrics)
        sums = [sum_of_rows(score) for score in outputs[:mean_count]]
        if shared is not None:
            sums[0] += shared / ONE_OVER_ROWS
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
                reason = f"the loss was {results.sums[0, bad]} at step {first_step + bad}"
                scores = self._scores(self.batch)
                if problems := problems_in([*scores.losses, *scores.metrics, *scores.shared]):
                    reason += f". A row may have failed a check. {problems[:-1]}"
                snapshot.diverged(reason)
        return results

    def _run(self, data: Mapping[str, Memory], order: Array, rows: int) -> StepResults:
        short = rows % self.batch if self._is_sized else 0
        if not short:
            return self._run_program(self.compiled, data, order, rows)
        cut, last = self.share.count(rows - short), self._short_step(short)
        parts = [self._run_program(self.compiled, data, order[:cut], rows - short)] if cut else []
        parts.append(self._run_program(last, data, order[cut:], short))
        details = zip(*(part.details for part in parts), strict=True)
        return StepResults(np.hstack([part.sums for part in parts]), list(map(np.concatenate, details)))

    def _run_program(
        self, step: CompiledStep, data: Mapping[str, Memory], order: Array, rows: int
    ) -> StepResults:
        arrays, results = self._arrays(order, rows)
        step.run({**data, **arrays}, len(order))
        return results

    def profile(self, data: Mapping[str, Memory], order: Array) -> tuple[list[KernelTime], float]:
        arrays, _ = self._arrays(order, len(order))
        step = self._short_step(len(order)) if self._is_sized and len(order) < self.batch else self.compiled
        return step.profile({**data, **arrays}, len(order))

    def _arrays(self, order: Array, rows: int) -> tuple[dict[str, Array], StepResults]:
        """Return what a run needs beside the data, and the arrays in which it will leave its results."""
        sizes = np.minimum(rows - np.arange(0, rows, self.batch, dtype=np.int64), self.batch)
        sums = np.empty((len(self.objective.mean_names), len(sizes)), np.float32)
        results = StepResults(sums, self.metric_totals.allocate_details(len(order)))
        arrays = {name_of(value): array for value, array in self._per_step(sizes).items()}
        arrays[name_of(ORDER)] = np.asarray(order, np.int64)
        if self._is_sized:  # A rank without rows in a short batch computes any one, which needs a place too.
            seen = self._places(int(sizes[0]))
            places = self.share.first - seen.start + np.arange(len(order)) % self.share.size
            arrays[name_of(PLACES)] = np.minimum(places, len(seen) - 1).astype(np.float32)
        return arrays | named_results([*sums, *results.details]), results

    def _per_step(self, sizes: Array) -> dict[Value, Array]:
        """Return an array for each parameter that changes at every step, given the batches' sizes."""
        return {
            ONE_OVER_ROWS: (1 / sizes).astype(np.float32),
            FIRST_ROW: np.full(len(sizes), self.share.first, np.uint32),
        }
