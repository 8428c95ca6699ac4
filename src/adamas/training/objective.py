"""A loss and metrics, applied to a network's outputs for one kind of targets."""

from collections.abc import Sequence
from dataclasses import dataclass

from adamas.errors import AdamasError
from adamas.graph.value import ROWS, Value, as_float, parameter
from adamas.nn import losses, metrics
from adamas.nn.losses import Loss, LossFunction
from adamas.nn.network import Network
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
        y = parameter("y", (ROWS, *examples.y.shape[1:]), examples.y.dtype.name)
        y = y if losses.is_labels(y) else as_float(y)
        scores = (
            metric(y, network.output, self.loss.targets) for metric in metrics.resolve(self.metrics).values()
        )
        return self.loss.of_rows(y, network.output), *scores


def choose(
    network: Network, last: Objective | None, loss: str | LossFunction | None, names: Sequence[str] | None
) -> Objective:
    """What is not given is as in the last fit. Before that, a final softmax or sigmoid implies its loss."""
    if loss is None and last is not None:
        chosen = last.loss
    elif loss is None and network.output.op not in _IMPLIED:
        raise AdamasError('Say which loss to use, such as loss="mse", or loss="cross_entropy" for logits.')
    else:
        chosen = losses.resolve(_IMPLIED[network.output.op] if loss is None else loss)
    chosen.check(network.output)
    if names is None:
        return Objective(chosen, last.metrics if last else ())
    return Objective(chosen, tuple(metrics.resolve(names)))
