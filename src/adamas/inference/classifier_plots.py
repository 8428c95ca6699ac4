"""Running a classifier over labelled rows for a picture of its mistakes."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.nn.losses import CUSTOM, LossSpec
from adamas.nn.probabilities import final_activation
from adamas.training.evaluation import Evaluation
from adamas.training.inputs.sources import Sources
from adamas.training.objective import Objective
from adamas.training.reports import plots
from adamas.training.state import State

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Data:
    """The arguments that say which rows to draw. `y` holds one output's targets."""

    x: Any
    y: Any
    sample_weight: Any
    negative_weights: str
    unreadable: object


def roc(
    state: State,
    data: Data,
    path: plots.Destination,
    labels: object,
    output: object,
    overwrite: bool,
) -> "Figure":
    plots.check(path, overwrite)
    tally, matrix = _tallied(state, data, output, "roc_auc")
    names = plots.class_names(
        state.preprocessing.labels if labels is None else labels, max(tally.columns, 2), "class "
    )
    with plots.drawing(path, overwrite) as figure:
        plots.roc(figure, tally.curves(matrix), names[-tally.columns :])
    return figure


def confusion(
    state: State,
    data: Data,
    path: plots.Destination,
    labels: object,
    output: object,
    overwrite: bool,
) -> "Figure":
    plots.check(path, overwrite)
    tally, matrix = _tallied(state, data, output, "confusion_matrix")
    if (matrix := tally.confusion_matrix(matrix)).ndim > 2:
        raise AdamasError(
            "This output gives several labels for a row, so it has a confusion matrix for each. "
            'Get them from evaluate(x, y, metrics=["confusion_matrix"]).'
        )
    names = plots.class_names(state.preprocessing.labels if labels is None else labels, len(matrix))
    with plots.drawing(path, overwrite) as figure:
        plots.confusion(figure, matrix, names)
    return figure


def _tallied(state: State, data: Data, output: object, metric: str) -> tuple[Any, Array]:
    names = [port.name for port in state.network.outputs]
    if output not in names and (output is not None or len(names) > 1):
        raise AdamasError(f"output must be one of {', '.join(map(repr, names))}, but is {output!r}.")
    place = 0 if output is None else names.index(str(output))
    network = replace(state.network, outputs=(state.network.outputs[place],))
    value = network.outputs[0].value
    loss = state.default_losses[place].without_code().loss if state.default_losses else None
    if loss is None or loss == CUSTOM:
        # No loss is reported, so any will do that reads the outputs and the targets in the right way.
        is_binary, is_alone = final_activation(value) == "sigmoid", value.shape[-1] <= 1
        loss = "binary_cross_entropy" if is_binary else "mse" if is_alone else "cross_entropy"
    objective = Objective(network, [LossSpec(loss, metrics=(metric,))])
    objective.check(trains=False)
    with Sources(
        objective, state.preprocessing, data.negative_weights, unreadable=data.unreadable
    ) as sources:
        evaluation = Evaluation(state, sources.feed(data.x, data.y, data.sample_weight))
        return evaluation.metric_totals.tally(evaluation.totals()[0], metric)
