"""Batch normalization over the last axis: a composite, since training also updates its running statistics."""

import math
from collections.abc import Callable

from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.value import ROWS, Value, as_float, constant, describe

SETTLED = -1.0
"""The mass of statistics that came from elsewhere, and count as if they had always been running."""

_WARM_UP = 20
"""With `warm_up`, the statistics are a mean over about one in this many of the steps so far."""


def batch_norm(x: Value, *weights: Value, momentum: float, epsilon: float, warm_up: bool = False) -> Value:
    """Normalize `x`. `weights` are gamma, beta, the running mean and variance, their mass, and maybe a mask.

    The mass is how many elements the statistics stand for, and decays with them. Dividing by it takes out the
    bias towards their starting values, and gives a short batch no more than its share.

    With `warm_up`, the momentum rises from 0 to `momentum`. Weights move fastest in the first steps, and a
    long average would describe weights that the network has left behind.
    """
    gamma, beta, mean, variance, mass, *masks = weights
    channels = x.shape[-1:]
    fits = (
        x.has_rows
        and len(x.shape) > 1
        and {gamma.shape, beta.shape} <= {channels, ()}
        and mean.shape == variance.shape == mass.shape == channels
        and all(weight.op == "parameter" for weight in (mean, variance, mass))
        and all(m.dtype == "bool" and len(x.shape) > 2 and m.shape == x.shape[:2] for m in masks)
    )
    if not fits:
        shapes = ", ".join(describe(weight.shape) for weight in weights)
        raise AdamasError(f"Cannot normalize {describe(x.shape)} with weights of shapes {shapes}.")
    if not 0 <= momentum < 1 or not 0 < epsilon < math.inf:
        raise AdamasError(f"momentum {momentum} must be from 0 to below 1, and epsilon {epsilon} above 0.")
    attrs = {"momentum": float(momentum), "epsilon": float(epsilon)} | ({"warm_up": True} if warm_up else {})
    return Value("batch_norm", (as_float(x), *weights), x.shape, "float32", **attrs)


def with_running_statistics(value: Value) -> Value:
    """Expand a `batch_norm` for inference. Its scale is computed once, and the rest fuses with its input."""
    x, gamma, beta, mean, variance, *_ = value.inputs
    return normalized(x, mean, None, gamma / ops.sqrt(variance + value.attrs["epsilon"]), beta)


def normalized(x: Value, centre: Value, residual: Value | None, scale: Value, beta: Value) -> Value:
    """Return `(x - mean) * scale + beta`, for a mean of `centre + residual`."""
    return (x - centre) * scale + (beta if residual is None else beta - residual * scale)


def variance_about(centre: Value, residual: Value, x: Value, average: Callable[[Value], Value]) -> Value:
    """Return the variance of `x`, given a `centre` that has no gradient, and the mean of `x - centre`."""
    # The residual's square has no first derivative but rounding noise. `change` is 0, and gives it the rest.
    change = residual - (noise := ops.stop_gradient(residual))
    return ops.relu(average(ops.square(x - centre)) - ops.square(noise) - ops.square(change))


def with_batch_statistics(value: Value, updates: dict[Value, Value]) -> Value:
    """Expand a `batch_norm` for training, and put the new running statistics in `updates`.

    If `updates` has them already, because the layer is used twice, they move on from there.
    """
    x, gamma, beta, *running = value.inputs[:6]
    axes = set(range(len(x.shape) - 1))
    is_real = None if len(value.inputs) == 6 else value.inputs[6][(..., *(None,) * (len(x.shape) - 2))]
    counted = primitives.broadcast(constant(1), (ROWS,)) if is_real is None else is_real
    count = primitives.reshape(primitives.reduce("sum", counted, set(range(len(counted.shape)))), ())
    count = count * (x.size // x.shape[-1] // counted.size)

    def average(terms: Value) -> Value:
        total = primitives.reduce("sum", terms if is_real is None else ops.where(is_real, terms, 0), axes)
        return primitives.reshape(total, x.shape[-1:]) / ops.maximum(count, 1)

    # One element has no spread, so it is normalized by the running statistics, and leaves them alone.
    has_spread = count > 1
    centre = ops.stop_gradient(ops.where(has_spread, average(x), running[0]))
    # A second pass finds what rounding left of the mean, and the mean's gradient flows through that.
    residual = ops.where(has_spread, average(x - centre), 0)
    spread = variance_about(centre, residual, x, average)
    mean, variance = centre + residual, ops.where(has_spread, spread, running[1])
    scale = gamma / ops.sqrt(variance + value.attrs["epsilon"])

    old_mean, old_variance, old_mass = (updates.get(weight, weight) for weight in running)
    momentum = value.attrs["momentum"]
    if value.attrs.get("warm_up"):
        # The mass grows by a batch's count in each step, and levels off where the rate is 1 - momentum.
        max_steps = max(_WARM_UP * momentum / (1 - momentum), 1)
        earlier = ops.where(old_mass < 0, max_steps * count, old_mass)
        mass, rate = (1 - 1 / max_steps) * earlier + count, count / (count + earlier * (1 / _WARM_UP))
    else:
        mass = momentum * ops.where(old_mass < 0, count, old_mass) + (1 - momentum) * count
        rate = (1 - momentum) * count / mass
    rate = ops.where(has_spread, rate, 0)
    updates[running[0]] = old_mean + rate * (mean - old_mean)
    updates[running[1]] = (1 - rate) * old_variance + rate * variance
    updates[running[2]] = ops.where(has_spread, mass, old_mass)
    return normalized(x, centre, residual, scale, beta)
