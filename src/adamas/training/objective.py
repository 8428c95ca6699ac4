"""Each output's loss and metrics: choosing them, and writing them in ops."""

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
from adamas.nn.losses import IMPLIED, Loss, LossSpec, Targets, row_means
from adamas.nn.metrics import Metric
from adamas.nn.network import Network, Port
from adamas.nn.padding import NO_SCORE
from adamas.training.inputs.ports import for_each
from adamas.training.inputs.spec import InputSpec, target_name

Use = Literal["training", "scoring", "resuming"]


@dataclass(frozen=True)
class Scores:
    losses: tuple[Value, ...]
    """Each has a number for each row. The first is the one to minimise."""
    metrics: tuple[Value, ...] = ()
    """Likewise."""
    details: tuple[Value, ...] = ()
    """Values with rows, which go to the host as they are."""


@dataclass(frozen=True)
class TargetUnits:
    """How to get from what the network is trained on to the units of a table's target."""

    unscale: Callable[[Array], Array]
    """Converts a batch of outputs or targets."""
    factor: float | None
    """What that multiplies every error by, or None if it has no single factor, as after a logarithm."""


@dataclass(frozen=True)
class Head:
    """An output, and its goal."""

    port: Port
    loss_spec: LossSpec
    loss: Loss
    metrics: Mapping[str, Metric]
    """By their keys in a history."""

    @property
    def picks_one_class(self) -> bool:
        return metrics.picks_one_class(self.port.value, self.loss.targets)

    @property
    def gives_logits(self) -> bool:
        kind = self.loss.targets
        return kind is not Targets.NUMBERS and losses.logits(self.port.value, kind) == self.port.value

    def details(self) -> list[Value]:
        """What the host needs to tally the metrics that are not means: the outputs, and then any mask."""
        if all(metric.of_elements for metric in self.metrics.values()):
            return []
        outputs, mask = self.port.value, self.port.mask
        if self.loss.targets is Targets.CLASSES:  # Rival classes rank rows only once they are normalised.
            outputs = ops.softmax(losses.logits(outputs, Targets.CLASSES))
        return [outputs] if mask is None else [outputs, as_float(mask)]


class Objective:
    """The goals of a network's outputs. `check` refuses those that the outputs cannot be meant for."""

    def __init__(
        self,
        network: Network,
        loss_specs: Sequence[LossSpec],
        unsized: Network | None = None,
        units: TargetUnits | None = None,
    ) -> None:
        """`unsized` is the model's own network, if `network` is that one for sequences of some length.

        With `units`, the metrics that compare numbers are in the target's units. The loss is not.
        """
        self.network, self.loss_specs, self.unsized = network, tuple(loss_specs), unsized or network
        is_alone = len(loss_specs) == 1
        self.heads = [
            _head(port, loss_spec, is_alone)
            for port, loss_spec in zip(network.outputs, loss_specs, strict=True)
        ]
        self.units = units
        if units and units.factor is None:
            self.heads = [replace(head, metrics=metrics.on_host(head.metrics)) for head in self.heads]
        self.loss_names = ("loss", *(f"{head.port.name}_loss" for head in self.heads if not is_alone))
        self.metrics = {name: metric for head in self.heads for name, metric in head.metrics.items()}
        self.mean_names = (*self.loss_names, *(name for name, m in self.metrics.items() if m.of_elements))
        self.names = (*self.loss_names, *(name for head in self.heads for name in head.metrics))
        keys = [*self.names, *(f"val_{name}" for name in self.names)]
        if twice := [key for key, count in Counter(keys).items() if count > 1]:
            raise AdamasError(f"Two results would both be called {twice[0]!r}. Give an output another name.")

    def check(self, *, trains: bool) -> None:
        for port, head in zip(self.network.outputs, self.heads, strict=True):
            with _naming(port, len(self.heads) == 1):
                head.loss.check(port.value)
                if trains and head.loss_spec.weight:
                    self._check_gradients(port.value, head)

    def _check_gradients(self, outputs: Value, head: Head) -> None:
        scored = own = head.port.value
        if callable(head.loss_spec.loss):
            with suppress(AdamasError):  # Its mistakes are reported once the targets' shape is known.
                scored = head.loss.of_rows(parameter("targets", own.shape), own, head.port.mask)
        trained = {weight.value for weight in self.network.trained}
        if op := probabilities.repeated_activation(outputs, scored, trained):
            raise AdamasError(
                f"This would train through a {op} of a {op}: the outer one gets probabilities in place of "
                "logits, so its results stay in a narrow range. Remove one of the two activations."
            )

    def scores(self, form: InputSpec) -> Scores:
        """From the network's inputs, and targets of this form. They are in the order of the names."""
        own_losses, means = [], []
        for place, (head, (shape, dtype)) in enumerate(zip(self.heads, form.targets, strict=True)):
            y = parameter(target_name(place), (ROWS, *shape), dtype)
            y = y if losses.is_labels(y) else as_float(y)
            outputs, mask = head.port.value, head.port.mask
            own_losses.append(head.loss.of_rows(y, outputs, mask, head.loss_spec.label_smoothing))
            means += [
                row_means(metric.of_elements(y, outputs, head.loss.targets), mask)
                for metric in head.metrics.values()
                if metric.of_elements
            ]
        parts = zip(own_losses, self.loss_specs, strict=True)
        total = reduce(
            add, (loss if loss_spec.weight == 1 else loss * loss_spec.weight for loss, loss_spec in parts)
        )
        details = tuple(value for head in self.heads for value in head.details())
        return Scores((total, *own_losses)[: len(self.loss_names)], tuple(means), details)


@contextmanager
def _naming(port: Port, is_alone: bool) -> Iterator[None]:
    try:
        yield
    except AdamasError as error:
        raise error if is_alone else AdamasError(f"For the output {port.name!r}: {error}") from None


def _head(port: Port, loss_spec: LossSpec, is_alone: bool) -> Head:
    with _naming(port, is_alone):
        if isinstance(loss_spec.loss, str) and loss_spec.loss == losses.CUSTOM:
            raise AdamasError(
                "This model was trained with a loss function, which was not saved with it. Pass it as loss=."
            )
        loss, named = losses.resolve(loss_spec.loss), metrics.resolve(loss_spec.metrics)
        for name, metric in named.items():
            if loss.targets is Targets.CLASSES and not metric.is_of_classes:
                raise AdamasError(f'{name} compares numbers, but the targets are classes. Try "accuracy".')
        if port.mask is not None and port.value.ndim == 2:
            port, loss = _with_one_number_a_step(port, port.mask, loss_spec, loss)
    return Head(
        port, loss_spec, loss, {name if is_alone else f"{port.name}_{name}": named[name] for name in named}
    )


def _with_one_number_a_step(port: Port, mask: Value, loss_spec: LossSpec, loss: Loss) -> tuple[Port, Loss]:
    """A masked output of (rows, time) is a choice among the real steps, or else a sequence of width 1."""
    if loss.targets is Targets.CLASSES:
        if loss_spec.label_smoothing:
            raise AdamasError("label_smoothing would give the padding a share of the target. Leave it out.")
        return Port(port.name, ops.where(mask, losses.logits(port.value, loss.targets), NO_SCORE)), loss
    if callable(function := loss_spec.loss):
        loss = replace(loss, function=lambda targets, outputs: function(targets[..., 0], outputs[..., 0]))
    return replace(port, value=port.value[..., None]), loss


def choose(
    network: Network,
    default_losses: Sequence[LossSpec],
    loss: object = None,
    metrics: object = None,
    loss_weights: object = None,
    label_smoothing: object = None,
    *,
    use: Use = "training",
) -> Objective:
    """What is not given comes from `default_losses`. A new loss is neither weighted nor smoothed.

    A fit that resumes goes on with the goals that it was started with, so those are not checked again.
    """
    ports = network.outputs
    is_several = isinstance(loss, list | tuple | Mapping)
    own_losses = for_each("loss", loss, ports, may_omit=True) if is_several else [loss] * len(ports)
    weights = [None] * len(ports)
    if loss_weights is not None:
        weights = for_each("loss_weights", loss_weights, ports, may_omit=True)
    share = None if label_smoothing is None else number("label_smoothing", label_smoothing, 0, 1)
    loss_specs = []
    for place, port in enumerate(ports):
        habit, own = default_losses[place] if default_losses else None, own_losses[place]
        usual = habit if habit and own is None else LossSpec(_named(own, port, len(ports) == 1))
        weight = usual.weight if loss_weights is None else 1 if weights[place] is None else weights[place]
        smoothing = share if share is not None and usual.loss in IMPLIED.values() else usual.label_smoothing
        names = (habit.metrics if habit else ()) if metrics is None else _metrics(metrics, ports)[place]
        loss_specs.append(LossSpec(usual.loss, number("A loss weight", weight, 0), smoothing, names))
    if share and not any(loss_spec.label_smoothing for loss_spec in loss_specs):
        raise AdamasError('label_smoothing needs loss="cross_entropy" or "binary_cross_entropy".')
    objective = Objective(network, loss_specs)
    if use != "resuming":
        objective.check(trains=use == "training")
    return objective


def _named(loss: Any, port: Port, is_alone: bool) -> str | losses.LossFunction:
    """Without a loss, the probabilities of a softmax or a sigmoid imply their own."""
    if loss is None and (loss := IMPLIED.get(probabilities.final_activation(port.value) or "")) is None:
        which = "" if is_alone else f" for the output {port.name!r}"
        raise AdamasError(
            f'Say which loss to use{which}, such as loss="mse", or loss="cross_entropy" for logits.'
        )
    return loss if callable(loss) else losses.resolve(loss).name


def _metrics(given: object, ports: Sequence[Port]) -> list[tuple[str, ...]]:
    """As in Keras, a list for several outputs has an entry for each. One name alone serves them all."""
    is_for_all = not isinstance(given, Mapping)
    if isinstance(given, list | tuple):
        is_flat = not any(isinstance(entry, list | tuple) for entry in given)
        is_for_all = is_flat and (len(ports) == 1 or len(given) < 2)
    if is_for_all:
        return [tuple(metrics.resolve(given))] * len(ports)
    entries = for_each("metrics", given, ports, may_omit=True)
    return [tuple(metrics.resolve([e] if isinstance(e, str) else () if e is None else e)) for e in entries]
