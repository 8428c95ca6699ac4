"""Metrics. Some are a mean over rows, written in ops. The host tallies the others from the outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.value import Value
from adamas.nn.losses import Targets, is_labels, logits


@dataclass(frozen=True)
class Metric:
    name: str
    is_of_classes: bool
    rises: bool
    """Whether more is better."""
    of_elements: Callable[[Value, Value, Targets], Value] | None = None
    """From (targets, outputs, their kind) to the numbers whose mean it is, if it is a mean."""


def picks_one_class(outputs: Value, kind: Targets) -> bool:
    """Whether the last axis holds rival classes, as opposed to answers that are each yes or no."""
    return kind is not Targets.BINARY and outputs.shape[-1] > 1


def _first_largest(x: Value) -> Value:
    """Its place along the last axis, or one past the end if there is a NaN."""
    is_largest = ops.equal(x, ops.max(x, axis=-1, keepdims=True))
    return ops.min(
        ops.where(is_largest, primitives.positions(x.shape[-1]), x.shape[-1]), axis=-1, keepdims=True
    )


def _is_right(targets: Value, outputs: Value, kind: Targets) -> Value:
    if kind is Targets.CLASSES:
        outputs = logits(outputs, kind)
    if picks_one_class(outputs, kind):
        return ops.equal(_first_largest(outputs), targets if is_labels(targets) else _first_largest(targets))
    margin = logits(outputs, kind) if kind is Targets.BINARY else outputs - 0.5
    return ops.where(targets > 0.5, margin > 0, margin <= 0)


_NAMED = {
    metric.name: metric
    for metric in (
        Metric("accuracy", True, True, _is_right),
        *(Metric(name, True, True) for name in ("precision", "recall", "f1", "roc_auc", "confusion_matrix")),
        Metric("mae", False, False, lambda targets, outputs, _: abs(outputs - targets)),
        Metric("mse", False, False, lambda targets, outputs, _: ops.square(outputs - targets)),
        Metric("rmse", False, False),
        Metric("r2", False, True),
    )
}
_KERAS_NAMES = {
    "acc": "accuracy",
    "binary_accuracy": "accuracy",
    "categorical_accuracy": "accuracy",
    "sparse_categorical_accuracy": "accuracy",
    "auc": "roc_auc",
    "f1_score": "f1",
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "r2_score": "r2",
}


def on_host(named: Mapping[str, Metric]) -> dict[str, Metric]:
    """The same metrics, with those that compare numbers left to the host's tallies."""
    return {name: own if own.is_of_classes else replace(own, of_elements=None) for name, own in named.items()}


def resolve(names: object) -> dict[str, Metric]:
    """Each metric under the name by which it was asked for, in lower case."""
    if isinstance(names, str) or not isinstance(names, Sequence):
        raise AdamasError(f'metrics must be a list of names, such as ["accuracy"], but is {names!r}.')
    found = [one_of("metric", _KERAS_NAMES.get(str(name).lower(), name), _NAMED) for name in names]
    return {name.lower(): metric for name, metric in zip(names, found, strict=True)}
