"""The metrics that `fit` and `evaluate` know by name, and the names of users' own.

A metric that is a mean over rows is written here in ops, and computed on the device. The others are
accumulated on the host from the outputs, in `training.metrics`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.value import Value, as_float
from adamas.nn.optimization.losses import CUSTOM, LossFunction, TargetKind, is_labels, logits


@dataclass(frozen=True)
class Metric:
    """A metric's name and properties."""

    name: str
    is_for_classification: bool
    """Whether it scores a classification, and not a regression."""
    higher_is_better: bool | None
    """Whether a higher value is better, if that is known."""
    mean_terms: Callable[[Value, Value, TargetKind], Value] | None = None
    """If the metric is a mean, a function from (targets, outputs, kind of targets) to its terms."""
    function: LossFunction | None = None
    """A user's function, which is called as a loss is. Its results are averaged too."""

    @property
    def is_mean(self) -> bool:
        return bool(self.mean_terms or self.function)


def picks_one_class(outputs: Value, kind: TargetKind) -> bool:
    """Return whether the last axis holds exclusive classes, and not independent yes-or-no answers."""
    return kind is not TargetKind.BINARY and outputs.shape[-1] > 1


def _argmax(x: Value) -> Value:
    """Return the index of the first maximum along the last axis, or one past the end if there is a NaN."""
    is_largest = ops.equal(x, ops.max(x, axis=-1, keepdims=True))
    indices = ops.where(is_largest, as_float(primitives.positions(x.shape[-1])), x.shape[-1])
    return ops.min(indices, axis=-1, keepdims=True)


def _is_correct(targets: Value, outputs: Value, kind: TargetKind) -> Value:
    if kind is TargetKind.CLASSES:
        outputs = logits(outputs, kind)
    if picks_one_class(outputs, kind):
        return ops.equal(_argmax(outputs), targets if is_labels(targets) else _argmax(targets))
    margin = logits(outputs, kind) if kind is TargetKind.BINARY else outputs - 0.5
    return ops.where(targets > 0.5, margin > 0, margin <= 0)


_BY_NAME = {
    metric.name: metric
    for metric in (
        Metric("accuracy", True, True, _is_correct),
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


def on_host(metrics: Mapping[str, Metric]) -> dict[str, Metric]:
    """Return the same metrics, with those of regression left for the host to compute."""
    return {
        name: metric if metric.is_for_classification else replace(metric, mean_terms=None)
        for name, metric in metrics.items()
    }


def resolve(given: object) -> dict[str, Metric]:
    """Return the metrics in a list of names and functions. A name's key is that name in lower case."""
    if isinstance(given, str) or not isinstance(given, Sequence):
        raise AdamasError(
            f'metrics must be a list of names or functions, such as ["accuracy"], but is {given!r}.'
        )
    metrics: dict[str, Metric] = {}
    for each in given:
        if callable(each):
            key, metric = _name_of(each), Metric(CUSTOM, False, None, function=each)
        else:
            key = str(each).lower()
            metric = one_of("metric", _KERAS_NAMES.get(key, each), _BY_NAME, ["a function of adamas.ops"])
        if metrics.setdefault(key, metric) != metric:
            raise AdamasError(f"Two metrics are named {key!r}. Define them with def, or set their __name__.")
    return metrics


def _name_of(function: object) -> str:
    """Return the name of a function, or of a callable object's class. A lambda is called "lambda"."""
    while isinstance(function, partial) and not hasattr(function, "__name__"):
        function = function.func
    name = getattr(function, "__name__", None) or getattr(function, "name", None) or type(function).__name__
    return str(name).strip("<>")
