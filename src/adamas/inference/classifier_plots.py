"""Running a classifier over labelled rows, to plot its ROC curves or its confusion matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from adamas.data.preprocessing import Preprocessing
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.nn.network import Network
from adamas.nn.optimization.losses import CUSTOM, NO_LOSS, LossSpec
from adamas.nn.probabilities import final_activation
from adamas.training.inputs.feed import Feed
from adamas.training.inputs.opening import open_evaluation_data
from adamas.training.metrics.totals import MetricTotals, Totals
from adamas.training.objective import Objective
from adamas.training.reports import plots

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Classifier:
    """What the plots need of a model."""

    network: Network
    preprocessing: Preprocessing
    loss_specs: Sequence[LossSpec]
    """The losses that it was last trained with, if any."""
    evaluate: Callable[[Feed], Totals]
    """Scores a feed's rows with the model's weights."""


@dataclass(frozen=True)
class LabelledRows:
    """The arguments that say which rows to plot. `y` holds the targets of one output."""

    x: Any
    y: Any
    sample_weight: Any
    negative_weights: str
    unreadable: object


def plot_roc(
    classifier: Classifier,
    rows: LabelledRows,
    path: plots.Destination,
    labels: object,
    output: object,
    overwrite: bool,
) -> "Figure":
    plots.check(path, overwrite)
    ranking, matrix = _accumulate(classifier, rows, output, "roc_auc")
    labels = classifier.preprocessing.labels if labels is None else labels
    names = plots.class_names(labels, max(ranking.columns, 2), "class ")
    with plots.drawing(path, overwrite) as figure:
        # A single column scores the second of two classes.
        plots.draw_roc(figure, ranking.curves(matrix), names[-ranking.columns :])
    return figure


def plot_confusion(
    classifier: Classifier,
    rows: LabelledRows,
    path: plots.Destination,
    labels: object,
    output: object,
    overwrite: bool,
) -> "Figure":
    plots.check(path, overwrite)
    confusion, counts = _accumulate(classifier, rows, output, "confusion_matrix")
    matrix = confusion.confusion_matrix(counts)
    if matrix.ndim > 2:
        raise AdamasError(
            "This output gives several labels for a row, so it has a confusion matrix for each. "
            'Get them from evaluate(x, y, metrics=["confusion_matrix"]).'
        )
    names = plots.class_names(classifier.preprocessing.labels if labels is None else labels, len(matrix))
    with plots.drawing(path, overwrite) as figure:
        plots.draw_confusion(figure, matrix, names)
    return figure


def _accumulate(classifier: Classifier, rows: LabelledRows, output: object, metric: str) -> tuple[Any, Array]:
    """Evaluate one metric of one output, and return its accumulator and that accumulator's matrix."""
    ports = classifier.network.outputs
    names = [port.name for port in ports]
    if output not in names and (output is not None or len(names) > 1):
        raise AdamasError(f"output must be one of {', '.join(map(repr, names))}, but is {output!r}.")
    place = 0 if output is None else names.index(str(output))
    loss_spec = LossSpec(_loss_of(classifier, place), metrics=(metric,))
    objective = Objective(replace(classifier.network, outputs=(ports[place],)), [loss_spec])
    objective.check(trains=False)
    with open_evaluation_data(
        objective=objective, preprocessing=classifier.preprocessing, **vars(rows)
    ) as feed:
        return MetricTotals(feed.objective).accumulated(classifier.evaluate(feed), metric)


def _loss_of(classifier: Classifier, place: int) -> Any:
    """Return a built-in loss for an output. Its value is not shown: it only says how to read the targets."""
    if classifier.loss_specs and (loss := classifier.loss_specs[place].without_code().loss) not in (
        CUSTOM,
        NO_LOSS,
    ):
        return loss
    outputs = classifier.network.outputs[place].value
    if final_activation(outputs) == "sigmoid":
        return "binary_cross_entropy"
    return "mse" if outputs.shape[-1] <= 1 else "cross_entropy"
