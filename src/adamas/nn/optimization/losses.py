"""Loss functions. Each gives one number for each row, averaged over that row's outputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.composites import shifted
from adamas.graph.value import ROWS, Value, as_float, describe
from adamas.nn import probabilities

LossFunction = Callable[..., Value]
"""A function from (targets, outputs), in Keras's order, to a loss. A user's may take the outputs alone."""

CUSTOM = "custom"
"""The name under which any loss function of a user's is recorded."""
NO_LOSS = "none"
"""The name of the loss of an output that has none."""


class TargetKind(Enum):
    """What a loss expects its targets to be."""

    CLASSES = auto()
    """Integer labels, or a distribution over the last axis."""
    BINARY = auto()
    """A probability for each output."""
    NUMBERS = auto()


_ACTIVATIONS = {TargetKind.CLASSES: "softmax", TargetKind.BINARY: "sigmoid"}
DEFAULT_LOSSES = {"softmax": "cross_entropy", "sigmoid": "binary_cross_entropy"}
"""The default loss for a network that ends in each of these activations."""
_MIN_PROBABILITY = 1e-7  # As in Keras.


@dataclass(frozen=True)
class Loss:
    """A loss function, with the targets that it expects and its name in files."""

    function: LossFunction
    targets: TargetKind
    name: str = CUSTOM

    def row_losses(
        self, targets: Value, outputs: Value, mask: Value | None = None, smoothing: float = 0
    ) -> Value:
        """Return each row's built-in loss, leaving out the steps where `mask` is false.

        `smoothing` is the fraction of each target that is spread evenly over the classes.
        """
        if smoothing:
            targets = _smoothed(targets, outputs.shape[-1], self.targets, smoothing)
        return row_means(self.function(targets, outputs), mask)

    def check(self, outputs: Value) -> None:
        """Raise for outputs that this loss cannot be meant for, such as a sigmoid under `cross_entropy`."""
        if self.targets is TargetKind.CLASSES and (len(outputs.shape) < 2 or outputs.shape[-1] < 2):
            raise AdamasError(
                f"cross_entropy needs an output for each of at least two classes, but the outputs have shape "
                f'{describe(outputs.shape)}. For one output, use loss="binary_cross_entropy".'
            )
        if self.targets is not TargetKind.NUMBERS:
            _check_activation(outputs, _ACTIVATIONS[self.targets])


@dataclass(frozen=True)
class LossSpec:
    """The loss and the metrics of one output. A model remembers those of its last fit."""

    loss: str | LossFunction
    """A name or a function. It is `CUSTOM` for a function that was lost by saving or pickling the model."""
    weight: float = 1.0
    label_smoothing: float = 0.0
    metrics: tuple[str | LossFunction, ...] = ()
    is_optional: bool = False
    """Whether the user did not name this loss, so that the output has none if the data lacks its targets."""

    @property
    def functions(self) -> list[LossFunction]:
        """Those of the loss and the metrics that are a user's functions."""
        return [each for each in (self.loss, *self.metrics) if callable(each)]

    def without_code(self) -> "LossSpec":
        """Return a copy that can be saved, with `CUSTOM` for a loss function, and no metric functions."""
        names = tuple(metric for metric in self.metrics if not callable(metric))
        return replace(self, loss=CUSTOM if callable(self.loss) else self.loss, metrics=names)


def row_means(x: Value, mask: Value | None = None) -> Value:
    """Return the mean of each row. With a mask it is over the real steps, and 0 for a row that has none."""
    if mask is None:
        return ops.mean(primitives.reshape(as_float(x), (ROWS, x.size)), axis=1)
    steps = ops.mean(primitives.reshape(as_float(x), (ROWS, mask.size, x.size // mask.size)), axis=2)
    return ops.sum(ops.where(mask, steps, 0), axis=1) / ops.maximum(ops.sum(mask, axis=1), 1)


def _smoothed(targets: Value, width: int, kind: TargetKind, smoothing: float) -> Value:
    if is_labels(targets):
        targets = ops.equal(primitives.positions(width), targets)
    classes = width if kind is TargetKind.CLASSES else 2
    return targets * (1 - smoothing) + smoothing / classes


def logits(outputs: Value, targets: TargetKind) -> Value:
    """Return the logits of the outputs, which are the outputs themselves unless those are probabilities.

    A final softmax or sigmoid is undone exactly, so that the loss cannot overflow.
    """
    if (exact := before_activation(outputs, _ACTIVATIONS[targets])) is not None:
        return exact
    if not probabilities.bounds(outputs).are_probabilities:
        return outputs
    logarithms = ops.log(ops.maximum(outputs, _MIN_PROBABILITY))
    if targets is TargetKind.CLASSES:
        return logarithms
    return logarithms - ops.log(ops.maximum(1 - outputs, _MIN_PROBABILITY))


def before_activation(outputs: Value, activation: str) -> Value | None:
    """Return the logits from which a final "softmax" or "sigmoid" gave these outputs, if one did."""
    last = outputs.inputs[0] if outputs.op == "reshape" else outputs
    if last.op == activation and (activation == "sigmoid" or last.shape[-1] == outputs.shape[-1]):
        return primitives.reshape(last.inputs[0], outputs.shape)
    return None


def _check_activation(outputs: Value, wanted: str) -> None:
    """Raise unless the outputs are logits, or probabilities from the `wanted` activation."""
    bounds = probabilities.bounds(outputs)
    last = outputs
    while last.op in ("reshape", "dropout", "max_pool", "average_pool", "resize"):
        last = last.inputs[0]
    if last.op in DEFAULT_LOSSES and last.op != wanted:
        raise AdamasError(
            f'The network ends in a {last.op}. Use loss="{DEFAULT_LOSSES[last.op]}", or end it in a {wanted}.'
        )
    if bounds.activations and not bounds.are_probabilities:
        source = max(bounds.activations)
        raise AdamasError(
            f"This loss needs the {source} to come last. The ops after it may leave the range 0 to 1, so "
            f"the loss would read their result as logits, and apply a {wanted} to a {source}. Move the "
            f"{source} to the end, or end with ops.clip(p, 0, 1) if the outputs are probabilities."
        )
    is_reshaped = last.op == "softmax" and last.shape[-1] != outputs.shape[-1]
    is_on_other_axis = (
        bounds.are_probabilities and bounds.class_axes and outputs.ndim - 1 not in bounds.class_axes
    )
    if wanted == "softmax" and (is_reshaped or is_on_other_axis):
        raise AdamasError(
            "This loss needs the softmax to come last, with the classes on the last axis. Move it to the end."
        )


def is_labels(targets: Value) -> bool:
    """Return whether the targets are class numbers, which have a last axis of length 1."""
    return targets.dtype == "int32"


def _cross_entropy(targets: Value, outputs: Value) -> Value:
    return softmax_cross_entropy(targets, logits(outputs, TargetKind.CLASSES))


def softmax_cross_entropy(targets: Value, z: Value) -> Value:
    """Return the cross-entropy of the logits `z` over their last axis. Labels keep that axis."""
    z = shifted(z)
    log_total = ops.log(ops.sum(ops.exp(z), axis=-1, keepdims=True))
    if is_labels(targets):
        chosen = ops.where(ops.equal(primitives.positions(z.shape[-1]), targets), z, 0)
        return log_total - ops.sum(chosen, axis=-1, keepdims=True)
    return ops.sum(targets * (log_total - z), axis=-1)


def _binary_cross_entropy(targets: Value, outputs: Value) -> Value:
    return sigmoid_cross_entropy(targets, logits(outputs, TargetKind.BINARY))


def sigmoid_cross_entropy(targets: Value, z: Value) -> Value:
    """Return the binary cross-entropy of each of the logits `z`."""
    return targets * ops.softplus(-z) + (1 - targets) * ops.softplus(z)


def _huber(targets: Value, outputs: Value) -> Value:
    error = abs(outputs - targets)
    return ops.where(error <= 1, 0.5 * error * error, error - 0.5)


_BY_NAME = {
    loss.name: loss
    for loss in (
        Loss(_cross_entropy, TargetKind.CLASSES, "cross_entropy"),
        Loss(_binary_cross_entropy, TargetKind.BINARY, "binary_cross_entropy"),
        Loss(lambda targets, outputs: ops.square(outputs - targets), TargetKind.NUMBERS, "mse"),
        Loss(lambda targets, outputs: abs(outputs - targets), TargetKind.NUMBERS, "mae"),
        Loss(_huber, TargetKind.NUMBERS, "huber"),
        Loss(lambda _, outputs: 0 * outputs, TargetKind.NUMBERS, NO_LOSS),
    )
}
_KERAS_NAMES = {
    "categorical_crossentropy": "cross_entropy",
    "sparse_categorical_crossentropy": "cross_entropy",
    "binary_crossentropy": "binary_cross_entropy",
    "mean_squared_error": "mse",
    "mean_absolute_error": "mae",
}


def resolve(loss: str | LossFunction) -> Loss:
    """Return the loss that a name, one of Keras's names, or a user's function stands for."""
    if callable(loss):
        return Loss(loss, TargetKind.NUMBERS)
    name = _KERAS_NAMES.get(loss, loss) if isinstance(loss, str) else loss
    return one_of("loss", name, _BY_NAME, ["a function of adamas.ops"])
