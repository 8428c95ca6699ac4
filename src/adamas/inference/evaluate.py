"""Calls that score a model on labelled rows and leave it as it is: its metrics, and its gradients."""

from typing import Any

import numpy as np

from adamas.devices.base import Array
from adamas.graph.composites import FIRST_ROW, RANDOM_KEY
from adamas.graph.gradients import gradients
from adamas.graph.value import name_of
from adamas.inference.classifier_plots import Classifier
from adamas.tracing.step import CompiledStep, named_results
from adamas.tracing.trace import Trace
from adamas.training.evaluation import Evaluation, batch_size_for
from adamas.training.forward import ORDER, trace_training
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.feed import Feed
from adamas.training.inputs.opening import open_evaluation_data
from adamas.training.inputs.sized import sized
from adamas.training.losses.user_scores import PLACES
from adamas.training.metrics.totals import Totals
from adamas.training.model_state import ModelState
from adamas.training.objective import Objective
from adamas.training.pacing import Pace
from adamas.training.train_step import ONE_OVER_ROWS, sum_of_rows


def evaluate(
    state: ModelState, objective: Objective, x: Any, y: Any, batch_size: int | None, **options: Any
) -> dict[str, Any]:
    """Return the loss and each metric over all rows. `options` are for `open_evaluation_data`."""
    with open_evaluation_data(
        x, y, objective=objective, preprocessing=state.preprocessing, **options
    ) as feed:
        shapes = [shape for shape, _ in feed.spec.inputs]
        feed.choose_buckets(always=not state.first_lengths.includes("evaluate", state.network, shapes))
        return Evaluation(state, feed, batch_size).results()


def as_classifier(state: ModelState) -> Classifier:
    """Return what the plots of a classifier need of a model."""

    def totals_of(feed: Feed) -> Totals:
        evaluation = Evaluation(state, feed)
        return evaluation.merge([evaluation.score()]).totals

    return Classifier(state.network, state.preprocessing, state.default_losses, totals_of)


def loss_and_gradients(state: ModelState, examples: Examples) -> tuple[float, list[Array]]:
    """Return those of all the rows as one batch, with the dropout masks that the next step would draw.

    Each step adds its gradients to the last's, so that a batch of any size takes bounded memory.
    """
    if not state.first_lengths.includes("gradients", state.network, [x.shape[1:] for x in examples.x]):
        examples = sized(examples)
    network, device, rows = examples.objective.network, state.device, len(examples)
    batch = batch_size_for(network, None, rows)
    scores = examples.objective.scores(examples.spec, rows)
    if network.batch_norms or scores.mixes_rows:  # These need all the rows, and not a part at a time.
        batch = max(batch, rows)
    loss = sum(scores.shared, scores.losses[0])
    weights = {f"gradient {number}": weight for number, weight in enumerate(state.trainable_weights)}

    def build() -> CompiledStep:
        trace = Trace()
        trace.has_gradients = True
        trace.declare(RANDOM_KEY, ONE_OVER_ROWS, per_step=True)
        (losses,), _ = trace_training(trace, state, network, examples.spec, [loss], RANDOM_KEY)
        results = named_results([sum_of_rows(losses)])
        per_step = list(results)
        parts = gradients(losses, [trace.read(weight) for weight in weights.values()], ONE_OVER_ROWS)
        for (name, weight), part in zip(weights.items(), parts, strict=True):
            results[name] = trace.input(name, weight.shape) + part
        return CompiledStep(trace, trace.computation(results, batch, per_step), device, state.programs)

    step = state.compiled(("gradients", network.frozen, loss, examples.spec, batch), build)
    state.require_memory("Differentiating", device, on_device=1, on_host=1)
    sums = {name: device.zeros(weight.shape) for name, weight in weights.items()}
    data = {name: device.share(array) for name, array in examples.arrays.items()}
    pins = {state.store: state.store.pin()}
    (random_key,) = state.random_keys.upcoming(1)
    losses = []
    for run in Pace(batch).runs(0, rows):
        first_rows = np.arange(run.start, run.stop, batch, dtype=np.uint32)
        losses.append(np.empty(len(first_rows), np.float32))
        arrays = {
            name_of(ORDER): np.arange(run.start, run.stop, dtype=np.int64),
            name_of(ONE_OVER_ROWS): np.full(len(first_rows), 1 / rows, np.float32),
            name_of(RANDOM_KEY): np.repeat(random_key, len(first_rows)),
            name_of(FIRST_ROW): first_rows,
            name_of(PLACES): np.arange(run.start, run.stop, dtype=np.float32),
        }
        step.run(sums | data | arrays | named_results(losses[-1:]), run.stop - run.start, pins)
    mean_loss = float(np.concatenate(losses).sum(dtype=float) / rows)
    return mean_loss, [device.read(memory).copy() for memory in sums.values()]
