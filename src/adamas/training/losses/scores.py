"""Joining the outputs' losses and metrics, the network's own losses and the rows' weights in one graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from operator import add

from adamas.errors import AdamasError
from adamas.graph import draws, primitives
from adamas.graph.rows import mixes_rows
from adamas.graph.value import ROWS, Value, constant, name_of, parameter
from adamas.graph.walk import topological
from adamas.nn.network import Network
from adamas.training.inputs.spec import LOSS_WEIGHTS, SAMPLE_WEIGHTS, InputSpec
from adamas.training.losses.heads import Head, TargetUnits
from adamas.training.losses.user_scores import PLACES, Targets, with_whole_maxima


@dataclass(frozen=True)
class Scores:
    """The graph values from which a step's results come."""

    losses: tuple[Value, ...]
    """Each has one number for each row. The mean of the first, with `shared`, is the loss to minimise."""
    metrics: tuple[Value, ...]
    """The metrics that are means. Each has one number for each row."""
    details: tuple[Value, ...]
    """Outputs and masks that go to the host as they are, for the other metrics."""
    shared: tuple[Value, ...]
    """If there are penalties, or added losses of the whole batch, then their sum. No row's weight applies."""
    mixes_rows: bool
    """Whether they depend on which rows share a batch, other than through batch normalization."""
    is_sized: bool
    """Whether they hold only for the number of rows that they were built for, and read `PLACES`."""


@dataclass(frozen=True)
class HeadScores:
    """One output's loss, if it has one, and its metrics that are means, before any weights."""

    head: Head
    loss: Value | None
    metrics: list[Value]

    @staticmethod
    def of(head: Head, y: Targets, spec: InputSpec, rows: int, units: TargetUnits | None) -> "HeadScores":
        loss = head.row_losses(y, rows) if head.has_loss else None
        metrics = [head.row_metric(each, y, rows, units) for each in head.metrics.values() if each.is_mean]
        if loss is not None and (spec.has_sample_weights or spec.has_class_weights):
            _refuse_mixing("loss", [loss])
        if spec.has_sample_weights:
            _refuse_mixing("metric", metrics)
        return HeadScores(head, loss, metrics)


def _refuse_mixing(role: str, scores: list[Value]) -> None:
    if any(map(mixes_rows, topological(scores))):
        raise AdamasError(
            f"The rows have weights, but the {role} mixes the rows of a batch, so no row has a {role} of its "
            "own to weigh. Return a number for each row, as with axis=-1, or make the weights a column of y."
        )


def joined(
    network: Network, outputs: Sequence[HeadScores], spec: InputSpec, rows: int, weighted: bool
) -> Scores:
    """Return the scores of a batch of `rows` rows.

    Unless they are `weighted`, the host applies the rows' weights. If each output has its own, the first loss
    then holds only the added losses.
    """
    own = [*network.added_losses, *network.penalties]
    added, shared = ([loss for loss in own if loss.has_rows == has_rows] for has_rows in (True, False))
    in_losses, in_metrics = _row_weights(spec, len(outputs)) if weighted else (None, None)

    losses = {n: each.loss for n, each in enumerate(outputs) if each.loss is not None}
    weighted_losses = {n: _times(loss, in_losses, n) for n, loss in losses.items()}
    if in_losses is not None and in_losses.ndim > 1:
        total = _total(outputs, weighted_losses, added)
    else:
        total = _times(_total(outputs, {} if spec.has_weights_per_output else losses, added), in_losses, 0)

    groups = [
        [total, *weighted_losses.values()] if len(outputs) > 1 else [total],
        [_times(metric, in_metrics, n) for n, each in enumerate(outputs) for metric in each.metrics],
        [value for each in outputs for value in each.head.details()],
        [reduce(add, shared)] if shared else [],
    ]
    values = draws.numbered([value for group in groups for value in group])
    mixes = any(map(mixes_rows, topological(values)))
    values = with_whole_maxima(values, rows) if mixes else values
    remaining = iter(values)
    first, second, third, fourth = (tuple(islice(remaining, len(group))) for group in groups)
    return Scores(first, second, third, fourth, mixes, is_sized=mixes and PLACES in topological(values))


def _total(outputs: Sequence[HeadScores], losses: Mapping[int, Value], added: list[Value]) -> Value:
    factors = [each.head.loss_spec.weight for each in outputs]
    terms = [loss if factors[n] == 1 else loss * factors[n] for n, loss in losses.items()]
    return reduce(add, [*terms, *added] or [primitives.broadcast(constant(0), (ROWS,))])


def _row_weights(spec: InputSpec, outputs: int) -> tuple[Value | None, Value | None]:
    """Return the rows' weights in the losses, and in the metrics, to which class weights do not apply."""

    def shaped(weights: Value, is_per_output: bool) -> Value:
        return parameter(name_of(weights), (ROWS, outputs)) if is_per_output else weights

    in_metrics = shaped(SAMPLE_WEIGHTS, spec.has_weights_per_output) if spec.has_sample_weights else None
    in_losses = shaped(LOSS_WEIGHTS, outputs > 1) if spec.has_class_weights else in_metrics
    return in_losses, in_metrics


def _times(score: Value, weights: Value | None, output: int) -> Value:
    return score if weights is None else score * (weights if weights.ndim == 1 else weights[:, output])
