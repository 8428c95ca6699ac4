"""Metrics. Each gives one number for each row, of which the weighted mean is reported."""

from collections.abc import Callable, Sequence

from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.value import Value
from adamas.nn.arguments import one_of
from adamas.nn.losses import Targets, is_labels, logits, row_means

Metric = Callable[[Value, Value, Targets], Value]


def _first_largest(x: Value) -> Value:
    """Its place along the last axis, or one past the end if there is a NaN."""
    is_largest = ops.equal(x, ops.max(x, axis=-1, keepdims=True))
    return ops.min(
        ops.where(is_largest, primitives.positions(x.shape[-1]), x.shape[-1]), axis=-1, keepdims=True
    )


def accuracy(targets: Value, outputs: Value, kind: Targets) -> Value:
    """Whether the largest output is the right one or, for yes-or-no outputs, whether each is right."""
    if kind is Targets.CLASSES:
        outputs = logits(outputs, kind)
    if kind is not Targets.BINARY and outputs.shape[-1] > 1:
        return row_means(
            ops.equal(_first_largest(outputs), targets if is_labels(targets) else _first_largest(targets))
        )
    margin = logits(outputs, kind) if kind is Targets.BINARY else outputs - 0.5
    return row_means(ops.where(targets > 0.5, margin > 0, margin <= 0))


def resolve(names: Sequence[str]) -> dict[str, Metric]:
    if isinstance(names, str) or not isinstance(names, Sequence):
        raise AdamasError(f'metrics must be a list of names, such as ["accuracy"], but is {names!r}.')
    metrics: list[Metric] = [one_of("metric", name, {"accuracy": accuracy}) for name in names]
    return {metric.__name__: metric for metric in metrics}
