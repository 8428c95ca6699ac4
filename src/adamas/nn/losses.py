"""Losses. Each gives one number for each row, averaged over that row's outputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.composites import shifted
from adamas.graph.value import ROWS, Value, as_float, describe
from adamas.nn.tracing import trace

LossFunction = Callable[[Value, Value], Value]
"""From (targets, outputs), in Keras's order, to a loss for each row or each element."""

CUSTOM = "custom"
"""The name of any function of a user's."""


class Targets(Enum):
    CLASSES = auto()
    """Integer labels, or a distribution over the last axis."""
    BINARY = auto()
    NUMBERS = auto()


@dataclass(frozen=True)
class Loss:
    function: LossFunction
    targets: Targets
    name: str = CUSTOM

    def of_rows(
        self, targets: Value, outputs: Value, mask: Value | None = None, smoothing: float = 0
    ) -> Value:
        if smoothing:
            targets = _smoothed(targets, outputs.shape[-1], self.targets, smoothing)
        losses = trace("loss", self.function, targets, outputs)
        if not isinstance(losses, Value) or not losses.has_rows:
            raise AdamasError(
                f"A loss must return a value of adamas.ops for each row, but returned {losses!r}."
            )
        if mask is not None and losses.shape[:2] != mask.shape:
            raise AdamasError(
                f"This output is a padded sequence, so its loss must keep the time axis, as in "
                f"{describe(mask.shape)}, but has shape {describe(losses.shape)}. Reduce only axis=-1."
            )
        return row_means(losses, mask)

    def check(self, outputs: Value) -> None:
        """Refuse outputs that this loss cannot be meant for."""
        if self.targets is Targets.CLASSES and (len(outputs.shape) < 2 or outputs.shape[-1] < 2):
            raise AdamasError(
                f"cross_entropy needs an output for each of at least two classes, but the outputs have shape "
                f'{describe(outputs.shape)}. For one output, use loss="binary_cross_entropy".'
            )
        if self.targets is not Targets.NUMBERS:
            logits(outputs, self.targets)


@dataclass(frozen=True)
class Goal:
    """What one output is trained for and scored by. A model remembers its last fit's."""

    loss: str | LossFunction
    """`CUSTOM` where it was a function that did not come along in a file or a pickle."""
    weight: float = 1.0
    label_smoothing: float = 0.0
    metrics: tuple[str, ...] = ()

    def without_code(self) -> "Goal":
        return replace(self, loss=CUSTOM) if callable(self.loss) else self


def row_means(x: Value, mask: Value | None = None) -> Value:
    """With a mask, over a row's real steps only, and 0 for a row that has none."""
    if mask is None:
        return ops.mean(primitives.reshape(as_float(x), (ROWS, x.size)), axis=1)
    steps = ops.mean(primitives.reshape(as_float(x), (ROWS, mask.size, x.size // mask.size)), axis=2)
    return ops.sum(ops.where(mask, steps, 0), axis=1) / ops.maximum(ops.sum(mask, axis=1), 1)


def _smoothed(targets: Value, width: int, kind: Targets, share: float) -> Value:
    """`share` of each target is spread evenly over the classes."""
    if is_labels(targets):
        targets = ops.equal(primitives.positions(width), targets)
    return targets * (1 - share) + share / (width if kind is Targets.CLASSES else 2)


_FOLDED = {Targets.CLASSES: "softmax", Targets.BINARY: "sigmoid"}
_KEEPS_PROBABILITIES = frozenset({"reshape", "dropout", "max_pool", "average_pool"})


def logits(outputs: Value, targets: Targets) -> Value:
    """The outputs before a final softmax or sigmoid, from which a loss can be computed without overflow."""
    wanted = _FOLDED[targets]
    last = outputs.inputs[0] if outputs.op == "reshape" else outputs
    if last.op == wanted and (wanted == "sigmoid" or last.shape[-1] == outputs.shape[-1]):
        return primitives.reshape(last.inputs[0], outputs.shape)
    while last.op in _KEEPS_PROBABILITIES or (
        last.op in ("add", "multiply") and last.inputs[1].op == "constant"
    ):
        last = last.inputs[0]
    if last.op == wanted:
        raise AdamasError(
            f"This loss needs the {wanted} to come last, but other layers follow it. Move it to the end."
        )
    if last.op in _FOLDED.values():
        other = "cross_entropy" if last.op == "softmax" else "binary_cross_entropy"
        raise AdamasError(
            f'The network ends in a {last.op}. Use loss="{other}", or end it in "{wanted}" instead.'
        )
    return outputs


def is_labels(targets: Value) -> bool:
    """Whether the targets are class numbers, with a last axis of 1."""
    return targets.dtype == "int32"


def _cross_entropy(targets: Value, outputs: Value) -> Value:
    z = shifted(logits(outputs, Targets.CLASSES))
    normaliser = ops.log(ops.sum(ops.exp(z), axis=-1, keepdims=True))
    if is_labels(targets):
        chosen = ops.where(ops.equal(primitives.positions(z.shape[-1]), targets), z, 0)
        return normaliser - ops.sum(chosen, axis=-1, keepdims=True)
    return ops.sum(targets * (normaliser - z), axis=-1)


def _binary_cross_entropy(targets: Value, outputs: Value) -> Value:
    z = logits(outputs, Targets.BINARY)
    return targets * ops.softplus(-z) + (1 - targets) * ops.softplus(z)


def _huber(targets: Value, outputs: Value) -> Value:
    error = abs(outputs - targets)
    return ops.where(error <= 1, 0.5 * error * error, error - 0.5)


_NAMED = {
    loss.name: loss
    for loss in (
        Loss(_cross_entropy, Targets.CLASSES, "cross_entropy"),
        Loss(_binary_cross_entropy, Targets.BINARY, "binary_cross_entropy"),
        Loss(lambda targets, outputs: ops.square(outputs - targets), Targets.NUMBERS, "mse"),
        Loss(lambda targets, outputs: abs(outputs - targets), Targets.NUMBERS, "mae"),
        Loss(_huber, Targets.NUMBERS, "huber"),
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
    if callable(loss):
        return Loss(loss, Targets.NUMBERS)
    name = _KERAS_NAMES.get(loss, loss) if isinstance(loss, str) else loss
    return one_of("loss", name, _NAMED, ["a function of adamas.ops"])
