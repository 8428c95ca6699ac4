"""Activation functions, chosen by name or given as a function of ops."""

from collections.abc import Callable

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import Value, as_float, describe
from adamas.nn.user_code import trace

ActivationLike = str | Callable[[Value], Value] | None
"""The name of an activation, a function of ops, or None for the identity."""

_BY_NAME = {**ops.ACTIVATIONS, "softmax": ops.softmax, "log_softmax": ops.log_softmax}


def resolve_activation(activation: ActivationLike) -> Callable[[Value], Value]:
    """Return the function that `activation` stands for, or raise if there is no such name."""
    if callable(activation):
        return activation
    name = "linear" if activation is None else activation
    return one_of("activation", name, _BY_NAME, ["a function of adamas.ops"])


def activate(x: Value, activation: ActivationLike) -> Value:
    """Apply an activation, and check that it keeps the shape of `x`."""
    y = trace("activation", resolve_activation(activation), x)
    if not isinstance(y, Value) or y.shape != x.shape:
        raise AdamasError(f"An activation must return a value of shape {describe(x.shape)}, but gave {y!r}.")
    return as_float(y)
