"""Activation functions, chosen by name or given as a function of ops."""

from collections.abc import Callable, Mapping

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import Value, as_float, describe
from adamas.nn.user_code import trace

ActivationLike = str | Callable[[Value], Value] | None
"""The name of an activation, a function of ops, or None for the identity."""

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def relu(x: Value, max_value: float | None = None, negative_slope: float = 0, threshold: float = 0) -> Value:
    """Return `x` from `threshold` up to `max_value`, and `negative_slope * (x - threshold)` below."""
    capped = x if max_value is None else ops.minimum(x, max_value)
    if not negative_slope and not threshold:
        return ops.relu(capped)
    above = ops.maximum(capped, 0) if threshold < 0 and max_value is not None else capped
    return ops.where(x > threshold, above, negative_slope * (x - threshold if threshold else x))


def elu(x: Value, alpha: float = 1) -> Value:
    return ops.elu(x) if alpha == 1 else ops.where(x > 0, x, alpha * ops.elu(x))


BY_NAME: Mapping[str, Callable[[Value], Value]] = {
    **ops.ACTIVATIONS,
    "celu": ops.elu,
    "exponential": ops.exp,
    "hard_shrink": lambda x: ops.where(abs(x) <= 0.5, 0, x),
    "hard_sigmoid": lambda x: relu(x + 3, 6) * (1 / 6),
    **dict.fromkeys(("hard_silu", "hard_swish"), lambda x: x * relu(x + 3, 6) * (1 / 6)),
    "hard_tanh": lambda x: ops.clip(x, -1, 1),
    "log_sigmoid": lambda x: -ops.softplus(-x),
    "log_softmax": ops.log_softmax,
    "mish": lambda x: x * ops.tanh(ops.softplus(x)),
    "relu6": lambda x: relu(x, 6),
    "selu": lambda x: SELU_SCALE * elu(x, SELU_ALPHA),
    "soft_shrink": lambda x: x - ops.clip(x, -0.5, 0.5),
    "softmax": ops.softmax,
    "softsign": lambda x: x / (1 + abs(x)),
    "sparse_plus": lambda x: ops.where(x >= 1, x, 0.25 * ops.square(ops.clip(x, -1, 1) + 1)),
    "sparse_sigmoid": lambda x: 0.5 * (ops.clip(x, -1, 1) + 1),
    "squareplus": lambda x: 0.5 * (x + ops.sqrt(x * x + 4)),
    "tanh_shrink": lambda x: x - ops.tanh(x),
}
"""The activations that have a name, which is that of Keras 3."""


def resolve_activation(activation: ActivationLike) -> Callable[[Value], Value]:
    """Return the function that `activation` stands for, or raise if there is no such name."""
    if callable(activation):
        return activation
    name = "linear" if activation is None else activation
    return one_of("activation", name, BY_NAME, ["a function of adamas.ops"])


def activate(x: Value, activation: ActivationLike) -> Value:
    """Apply an activation, and check that it keeps the shape of `x`."""
    y = trace("activation", resolve_activation(activation), x)
    if not isinstance(y, Value) or y.shape != x.shape:
        raise AdamasError(f"An activation must return a value of shape {describe(x.shape)}, but gave {y!r}.")
    return as_float(y)
