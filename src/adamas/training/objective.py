"""A loss and metrics, applied to a network's outputs for one kind of targets."""

from collections.abc import Sequence
from dataclasses import dataclass

from adamas.errors import AdamasError
from adamas.graph.value import ROWS, Value, as_float, parameter
from adamas.nn import losses, metrics
from adamas.nn.losses import Loss, LossFunction
from adamas.nn.network import Network
from adamas.training.arrays import first_bad
from adamas.training.examples import Examples

_IMPLIED = {"softmax": "cross_entropy", "sigmoid": "binary_cross_entropy"}


@dataclass(frozen=True)
class Objective:
    loss: Loss
    metrics: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return "loss", *self.metrics

    def of_rows(self, network: Network, examples: Examples) -> tuple[Value, ...]:
        """Each row's loss and metrics, from the network's input and a parameter named `y`."""
        is_a_number = self.loss.targets is losses.Targets.NUMBERS and network.output.shape[-1] <= 1
        if self.metrics and is_a_number and (bad := first_bad(examples.y, lambda y: (y < 0) | (y > 1))):
            raise AdamasError(
                f"Row {bad[0]} has target {bad[1]}, but accuracy needs targets from 0 to 1. "
                "For a regression, use metrics=[]."
            )
        y = parameter("y", (ROWS, *examples.y.shape[1:]), examples.y.dtype.name)
        y = y if losses.is_labels(y) else as_float(y)
        scores = (
            metric(y, network.output, self.loss.targets) for metric in metrics.resolve(self.metrics).values()
        )
        return self.loss.of_rows(y, network.output), *scores


@dataclass(frozen=True)
class Habits:
    """The last fit's loss and metrics, which later calls default to."""

    loss: str | LossFunction | None = None
    """`CUSTOM` where it was a function that did not come along in a file or a pickle."""
    metrics: tuple[str, ...] = ()

    @staticmethod
    def of(objective: Objective) -> "Habits":
        loss = objective.loss
        return Habits(loss.function if loss.name == losses.CUSTOM else loss.name, objective.metrics)

    @property
    def loss_name(self) -> str | None:
        return losses.CUSTOM if callable(self.loss) else self.loss


def choose(
    network: Network, habits: Habits, loss: str | LossFunction | None, names: Sequence[str] | None
) -> Objective:
    """Before any fit, a final softmax or sigmoid implies its loss."""
    if loss is None:
        loss = habits.loss or _IMPLIED.get(network.output.op)
    if loss is None:
        raise AdamasError('Say which loss to use, such as loss="mse", or loss="cross_entropy" for logits.')
    if loss is habits.loss and loss == losses.CUSTOM:
        raise AdamasError(
            "This model was trained with a loss function, which was not saved with it. Pass it as loss=."
        )
    chosen = losses.resolve(loss)
    chosen.check(network.output)
    return Objective(chosen, tuple(metrics.resolve(habits.metrics if names is None else names)))
