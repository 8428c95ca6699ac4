"""One output of a network with its loss and its metrics, and the graphs that score it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.value import Value, as_float
from adamas.nn.network import Port
from adamas.nn.optimization import losses, metrics
from adamas.nn.optimization.losses import Loss, LossSpec, TargetKind
from adamas.nn.optimization.metrics import Metric
from adamas.nn.padding import NO_SCORE, masks_of_output
from adamas.training.losses.user_scores import Targets, real_means, row_scores, takes_targets


@dataclass(frozen=True)
class TargetUnits:
    """How to convert what the network is trained on back to the units of a table's target."""

    unscale: Callable[[Array], Array]
    """Converts a batch of outputs or targets."""
    factor: float | None
    """What `unscale` multiplies every error by. It is None if that varies, as after a logarithm."""
    unscale_value: Callable[[Value], Value] = lambda value: value
    """Does what `unscale` does in ops, for a user's metric."""


@dataclass(frozen=True)
class Head:
    """One output, with its loss and its metrics."""

    output: Port
    port: Port
    """The output as built-in losses and metrics read it, and with the shape that their targets have."""
    loss_spec: LossSpec
    loss: Loss
    metrics: Mapping[str, Metric]
    """The metrics, by their keys in a history."""

    @property
    def has_loss(self) -> bool:
        return self.loss.name != losses.NO_LOSS

    @property
    def has_built_in_loss(self) -> bool:
        return self.loss.name not in (losses.NO_LOSS, losses.CUSTOM)

    @property
    def built_in_metrics(self) -> dict[str, Metric]:
        return {name: metric for name, metric in self.metrics.items() if not metric.function}

    @property
    def needs_targets(self) -> bool:
        """Whether anything built in reads the targets. A user's function gets None if there are none."""
        return self.has_built_in_loss or bool(self.built_in_metrics)

    @cached_property
    def reads_targets(self) -> bool:
        return self.needs_targets or any(map(takes_targets, self.loss_spec.functions))

    @property
    def has_padded_pairs(self) -> bool:
        """Whether the output is padded along a later axis than 1, as the weights of attention are."""
        return bool(masks_of_output(self.output.value, None))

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

    def row_losses(self, y: Targets, rows: int) -> Value:
        """Return each row's loss in a batch of `rows` rows. `y` is int32 only if it holds checked labels."""
        if callable(function := self.loss_spec.loss):
            return row_scores("loss", function, as_float(y) if isinstance(y, Value) else y, self.output, rows)
        assert isinstance(y, Value)
        if self.has_padded_pairs:
            return real_means(self.loss.function(y, self.port.value), self.port)
        return self.loss.row_losses(y, self.port.value, self.port.mask, self.loss_spec.label_smoothing)

    def row_metric(self, metric: Metric, y: Targets, rows: int, units: TargetUnits | None) -> Value:
        """Return each row's term of a metric that is a mean."""
        has_labels = isinstance(y, Value) and losses.is_labels(y)
        if metric.function:
            output = self.output
            if isinstance(y, Value):
                y = as_float(y[..., 0] if has_labels and self.has_built_in_loss else y)
            if units and isinstance(y, Value):
                y, output = units.unscale_value(y), replace(output, value=units.unscale_value(output.value))
            return row_scores("metric", metric.function, y, output, rows)
        assert isinstance(y, Value)
        assert metric.mean_terms
        outputs = self.port.value
        y = primitives.reshape(y, (*outputs.shape[:-1], 1)) if has_labels else y
        return real_means(metric.mean_terms(y, outputs, self.loss.targets), self.port)

    def details(self) -> list[Value]:
        """Return what the host needs for the metrics that are not means: the outputs, and then any mask."""
        if all(metric.is_mean for metric in self.metrics.values()):
            return []
        outputs, mask = self.port.value, self.port.mask
        if self.loss.targets is TargetKind.CLASSES:  # Logits of different rows compare only once normalised.
            outputs = ops.softmax(losses.logits(outputs, TargetKind.CLASSES))
        return [outputs] if mask is None else [outputs, as_float(mask)]


def make_head(output: Port, loss_spec: LossSpec, prefix: str) -> Head:
    """Resolve an output's loss and metrics. The metrics' keys start with `prefix`."""
    if isinstance(loss_spec.loss, str) and loss_spec.loss == losses.CUSTOM:
        raise AdamasError(
            "This model was trained with a loss function, which was not saved with it. Pass it as loss=."
        )
    loss, named_metrics = losses.resolve(loss_spec.loss), metrics.resolve(loss_spec.metrics)
    for name, metric in named_metrics.items():
        if loss.targets is TargetKind.CLASSES and not metric.is_for_classification and not metric.function:
            raise AdamasError(f'{name} compares numbers, but the targets are classes. Try "accuracy".')
    port = replace(output, value=as_float(output.value))
    if output.mask is not None and output.value.ndim == 2:
        port = _with_one_number_per_step(port, output.mask, loss_spec, loss)
    head = Head(output, port, loss_spec, loss, {prefix + name: each for name, each in named_metrics.items()})
    if head.has_padded_pairs and (loss_spec.label_smoothing or head.details()):
        raise AdamasError(
            "label_smoothing, and metrics that are not means, would count the padding of attention's "
            "weights. Leave them out."
        )
    return head


def _with_one_number_per_step(port: Port, mask: Value, loss_spec: LossSpec, loss: Loss) -> Port:
    """Read a masked output of (rows, time) as a choice among the real steps, or as a sequence of width 1."""
    if loss.targets is not TargetKind.CLASSES:
        return replace(port, value=port.value[..., None])
    if loss_spec.label_smoothing:
        raise AdamasError("label_smoothing would give the padding a share of the target. Leave it out.")
    return Port(port.name, ops.where(mask, losses.logits(port.value, loss.targets), NO_SCORE))
