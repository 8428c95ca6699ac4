"""Activations, by name or as any function of ops."""

from collections.abc import Callable

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import Value, as_float, describe
from adamas.nn.user_code import trace

Choice = str | Callable[[Value], Value] | None

_NAMED = {**ops.ACTIVATIONS, "softmax": ops.softmax}


def resolve(activation: Choice) -> Callable[[Value], Value]:
    if callable(activation):
        return activation
    return one_of(
        "activation", "linear" if activation is None else activation, _NAMED, ["a function of adamas.ops"]
    )


def activate(x: Value, activation: Choice) -> Value:
    y = trace("activation", resolve(activation), x)
    if not isinstance(y, Value) or y.shape != x.shape:
        raise AdamasError(f"An activation must return a value of shape {describe(x.shape)}, but gave {y!r}.")
    return as_float(y)
