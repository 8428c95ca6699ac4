"""Choosing each output's loss and metrics, and building their graphs."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Literal

from adamas.arguments import number
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import ROWS, Value, as_float, parameter
from adamas.nn import losses, metrics, probabilities
from adamas.nn.losses import DEFAULT_LOSSES, Loss, LossSpec, TargetKind, row_means
from adamas.nn.metrics import Metric
from adamas.nn.network import Network, Port
from adamas.nn.padding import NO_SCORE
from adamas.training.inputs.ports import per_port
from adamas.training.inputs.spec import InputSpec, target_name

Use = Literal["training", "scoring", "resuming"]


@dataclass(frozen=True)
class Scores:
    """The graph values from which a step's results come."""

    losses: tuple[Value, ...]
    """Each has one number for each row. The first is the loss to minimise."""
    metrics: tuple[Value, ...] = ()
    """The metrics that are means. Each has one number for each row."""
    details: tuple[Value, ...] = ()
    """Outputs and masks that go to the host as they are, for the other metrics."""


@dataclass(frozen=True)
class TargetUnits:
    """How to convert what the network is trained on back to the units of a table's target."""

    unscale: Callable[[Array], Array]
    """Converts a batch of outputs or targets."""
    factor: float | None
    """What `unscale` multiplies every error by. It is None if that varies, as after a logarithm."""


@dataclass(frozen=True)
class Head:
    """One output, with its loss and its metrics."""

    port: Port
    loss_spec: LossSpec
    loss: Loss
    metrics: Mapping[str, Metric]
    """The metrics, by their keys in a history."""

    @property
    def picks_one_class(self) -> bool:
        """Whether the last axis holds rival classes, and not separate yes-or-no answers."""
        return metrics.picks_one_class(self.port.value, self.loss.targets)

    @property
    def has_one_class_per_row(self) -> bool:
        """Whether the loss classifies each row as a whole, and not each step or each of several labels."""
        outputs = self.port.value
        if self.loss.targets is TargetKind.BINARY:
            return outputs.size == 1
        return self.loss.targets is TargetKind.CLASSES and outputs.size == outputs.shape[-1]

    @property
    def gives_logits(self) -> bool:
        targets = self.loss.targets
        return (
            targets is not TargetKind.NUMBERS and losses.logits(self.port.value, targets) == self.port.value
        )

    def details(self) -> list[Value]:
        """Return what the host needs for the metrics that are not means: the outputs, and then any mask."""
        if all(metric.mean_terms for metric in self.metrics.values()):
            return []
        outputs, mask = self.port.value, self.port.mask
        if self.loss.targets is TargetKind.CLASSES:  # Logits of different rows compare only once normalised.
            outputs = ops.softmax(losses.logits(outputs, TargetKind.CLASSES))
        return [outputs] if mask is None else [outputs, as_float(mask)]


class Objective:
    """The losses and metrics of all of a network's outputs.

    Attributes:
        unsized: The model's own network, where `network` is its copy for sequences of one length.
        units: If given, the metrics that compare numbers are in the target's units. The loss is not.
        names: The keys of all results: `loss_names`, and then the keys of `metrics`.
        mean_names: The keys of the results that are means over rows, in the order of `Scores`.
    """

    def __init__(
        self,
        network: Network,
        loss_specs: Sequence[LossSpec],
        unsized: Network | None = None,
        units: TargetUnits | None = None,
    ) -> None:
        self.network = network
        self.loss_specs = tuple(loss_specs)
        self.unsized = unsized or network
        self.units = units
        has_several = len(loss_specs) > 1
        self.heads = [
            _make_head(port, loss_spec, has_several)
            for port, loss_spec in zip(network.outputs, loss_specs, strict=True)
        ]
        if units and units.factor is None:
            self.heads = [replace(head, metrics=metrics.on_host(head.metrics)) for head in self.heads]
        self.metrics = {name: metric for head in self.heads for name, metric in head.metrics.items()}
        self.loss_names = ("loss", *(f"{head.port.name}_loss" for head in self.heads if has_several))
        self.mean_names = (*self.loss_names, *(name for name, m in self.metrics.items() if m.mean_terms))
        self.names = (*self.loss_names, *(name for head in self.heads for name in head.metrics))
        keys = Counter([*self.names, *(f"val_{name}" for name in self.names)])
        if repeated := [key for key, count in keys.items() if count > 1]:
            raise AdamasError(
                f"Two results would both be called {repeated[0]!r}. Give an output another name."
            )

    def check(self, *, trains: bool) -> None:
        """Raise for a loss that cannot be meant for its output, such as a cross-entropy of a ReLU."""
        for port, head in zip(self.network.outputs, self.heads, strict=True):
            with _naming_output(port, len(self.heads) > 1):
                head.loss.check(port.value)
                if trains and head.loss_spec.weight:
                    self._refuse_repeated_activation(port.value, head)

    def _refuse_repeated_activation(self, outputs: Value, head: Head) -> None:
        scored = head.port.value
        if callable(head.loss_spec.loss):
            with suppress(AdamasError):  # Its mistakes are reported once the targets' shape is known.
                scored = head.loss.row_losses(parameter("targets", scored.shape), scored, head.port.mask)
        trained = {weight.value for weight in self.network.trained}
        if op := probabilities.repeated_activation(outputs, scored, trained):
            raise AdamasError(
                f"This would train through a {op} of a {op}: the outer one gets probabilities in place of "
                "logits, so its results stay in a narrow range. Remove one of the two activations."
            )

    def scores(self, spec: InputSpec) -> Scores:
        """Build the losses and metrics from the network's inputs, and from targets of this spec."""
        head_losses, weighted_losses, means = [], [], []
        for place, (head, (shape, dtype)) in enumerate(zip(self.heads, spec.targets, strict=True)):
            y = parameter(target_name(place), (ROWS, *shape), dtype)
            y = y if losses.is_labels(y) else as_float(y)
            outputs, mask, weight = head.port.value, head.port.mask, head.loss_spec.weight
            loss = head.loss.row_losses(y, outputs, mask, head.loss_spec.label_smoothing)
            head_losses.append(loss)
            weighted_losses.append(loss if weight == 1 else loss * weight)
            means += [
                row_means(metric.mean_terms(y, outputs, head.loss.targets), mask)
                for metric in head.metrics.values()
                if metric.mean_terms
            ]
        total = reduce(add, weighted_losses)
        details = tuple(value for head in self.heads for value in head.details())
        return Scores((total, *head_losses) if len(self.heads) > 1 else (total,), tuple(means), details)


@contextmanager
def _naming_output(port: Port, has_several: bool) -> Iterator[None]:
    try:
        yield
    except AdamasError as error:
        if not has_several:
            raise
        raise AdamasError(f"For the output {port.name!r}: {error}") from None


def _make_head(port: Port, loss_spec: LossSpec, has_several: bool) -> Head:
    with _naming_output(port, has_several):
        if isinstance(loss_spec.loss, str) and loss_spec.loss == losses.CUSTOM:
            raise AdamasError(
                "This model was trained with a loss function, which was not saved with it. Pass it as loss=."
            )
        loss, named_metrics = losses.resolve(loss_spec.loss), metrics.resolve(loss_spec.metrics)
        for name, metric in named_metrics.items():
            if loss.targets is TargetKind.CLASSES and not metric.is_for_classification:
                raise AdamasError(f'{name} compares numbers, but the targets are classes. Try "accuracy".')
        if port.mask is not None and port.value.ndim == 2:
            port, loss = _with_one_number_per_step(port, port.mask, loss_spec, loss)
    prefix = f"{port.name}_" if has_several else ""
    return Head(port, loss_spec, loss, {prefix + name: metric for name, metric in named_metrics.items()})


def _with_one_number_per_step(port: Port, mask: Value, loss_spec: LossSpec, loss: Loss) -> tuple[Port, Loss]:
    """Read a masked output of (rows, time) as a choice among the real steps, or as a sequence of width 1."""
    if loss.targets is TargetKind.CLASSES:
        if loss_spec.label_smoothing:
            raise AdamasError("label_smoothing would give the padding a share of the target. Leave it out.")
        return Port(port.name, ops.where(mask, losses.logits(port.value, loss.targets), NO_SCORE)), loss
    if callable(function := loss_spec.loss):
        loss = replace(loss, function=lambda targets, outputs: function(targets[..., 0], outputs[..., 0]))
    return replace(port, value=port.value[..., None]), loss


def choose_objective(
    network: Network,
    default_losses: Sequence[LossSpec],
    loss: object = None,
    metrics: object = None,
    loss_weights: object = None,
    label_smoothing: object = None,
    *,
    use: Use = "training",
) -> Objective:
    """Make an objective from the arguments of `fit` or `evaluate`.

    An argument of None is taken from `default_losses`, but a new loss inherits no weight and no smoothing.
    A fit that resumes goes on with the losses that it was started with, so those are not checked again.
    """
    ports = network.outputs
    if isinstance(loss, list | tuple | Mapping):
        given_losses = per_port("loss", loss, ports, may_omit=True)
    else:
        given_losses = [loss] * len(ports)
    weights = None if loss_weights is None else per_port("loss_weights", loss_weights, ports, may_omit=True)
    smoothing = None if label_smoothing is None else number("label_smoothing", label_smoothing, 0, 1)

    loss_specs = []
    for place, (port, given_loss) in enumerate(zip(ports, given_losses, strict=True)):
        default = default_losses[place] if default_losses else None
        if default and given_loss is None:
            spec = default
        else:
            loss_name = _loss_name(given_loss, port, len(ports) > 1)
            spec = LossSpec(loss_name, metrics=default.metrics if default else ())
        if metrics is not None:
            spec = replace(spec, metrics=_metric_names(metrics, ports)[place])
        if smoothing is not None and spec.loss in DEFAULT_LOSSES.values():
            spec = replace(spec, label_smoothing=smoothing)
        weight = spec.weight if weights is None else weights[place]
        loss_specs.append(replace(spec, weight=number("A loss weight", 1 if weight is None else weight, 0)))
    if smoothing and not any(spec.label_smoothing for spec in loss_specs):
        raise AdamasError('label_smoothing needs loss="cross_entropy" or "binary_cross_entropy".')

    objective = Objective(network, loss_specs)
    if use != "resuming":
        objective.check(trains=use == "training")
    return objective


def _loss_name(loss: Any, port: Port, has_several: bool) -> str | losses.LossFunction:
    """Return a loss's usual name, or its function. For None, a final softmax or sigmoid implies the loss."""
    if loss is None:
        loss = DEFAULT_LOSSES.get(probabilities.final_activation(port.value) or "")
    if loss is None:
        which = f" for the output {port.name!r}" if has_several else ""
        raise AdamasError(
            f'Say which loss to use{which}, such as loss="mse", or loss="cross_entropy" for logits.'
        )
    return loss if callable(loss) else losses.resolve(loss).name


def _metric_names(given: object, ports: Sequence[Port]) -> list[tuple[str, ...]]:
    """Return each output's metrics.

    As in Keras, a list for several outputs has an entry for each, but a list of one name serves them all.
    """
    if isinstance(given, list | tuple):
        is_flat = not any(isinstance(entry, list | tuple) for entry in given)
        is_for_all = is_flat and (len(ports) == 1 or len(given) < 2)
    else:
        is_for_all = not isinstance(given, Mapping)
    if is_for_all:
        return [tuple(metrics.resolve(given))] * len(ports)
    entries = per_port("metrics", given, ports, may_omit=True)
    lists = [[entry] if isinstance(entry, str) else entry for entry in entries]
    return [() if names is None else tuple(metrics.resolve(names)) for names in lists]
