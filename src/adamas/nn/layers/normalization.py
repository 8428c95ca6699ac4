"""Layers that bring values to a mean of 0 and a variance of 1, and then learn a scale and a shift."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

from adamas.arguments import number, strict
from adamas.errors import AdamasError
from adamas.graph import ops, views
from adamas.graph.batch_norm import batch_norm
from adamas.graph.value import Value, constant
from adamas.nn.initializers import Start, initializer
from adamas.nn.layer import Layer, Scope
from adamas.nn.network import Role

_LEAST_EPSILON = 1e-37  # Less is 0 in float32.
_MOMENTUM = 0.9
KERAS_MOMENTUM = 0.99


@final
@strict
@dataclass(frozen=True, eq=False)
class BatchNormalization(Layer):
    """Normalizes each channel by the batch's statistics in training, and by their running means otherwise.

    Each step moves the running means by `1 - momentum`. By default the momentum rises from 0 to PyTorch's 0.9
    in the first few hundred steps, so that they keep up with the weights in a short run too.
    """

    _applies_mask = True

    axis: int = -1
    momentum: float | None = None
    epsilon: float = 1e-3
    center: bool = True
    scale: bool = True
    beta_initializer: Start = "zeros"
    gamma_initializer: Start = "ones"

    def _check(self) -> None:
        if self.momentum is not None:
            number("momentum", self.momentum, 0, 1)
        _check_common(self)

    def build(self, x: Value, scope: Scope) -> Value:
        if views.own_axis(x, self.axis, "normalize") != len(x.shape) - 1:
            raise AdamasError(f"Channels are the last axis, so axis must be -1, but is {self.axis}.")
        channels = x.shape[-1:]
        weights = [
            *_scale_and_shift(self, channels, scope),
            scope.weight("moving_mean", channels, "zeros", trainable=False),
            scope.weight("moving_variance", channels, "ones", trainable=False),
            scope._declare("mass", channels, "zeros", Role.HIDDEN),
        ]
        masks = [] if scope.mask is None else [scope.mask]
        momentum, warm_up = (_MOMENTUM, True) if self.momentum is None else (self.momentum, False)
        return batch_norm(x, *weights, *masks, momentum=momentum, epsilon=self.epsilon, warm_up=warm_up)


@final
@strict
@dataclass(frozen=True, eq=False)
class LayerNormalization(Layer):
    """Normalizes each row over `axis`, which may be several."""

    axis: int | Sequence[int] = -1
    epsilon: float = 1e-3
    center: bool = True
    scale: bool = True
    beta_initializer: Start = "zeros"
    gamma_initializer: Start = "ones"

    def _check(self) -> None:
        _check_common(self)

    def build(self, x: Value, scope: Scope) -> Value:
        given = self.axis if isinstance(self.axis, Sequence) else [self.axis]
        axes = sorted({views.own_axis(x, axis, "normalize") for axis in given})
        if not axes or (1 in axes and scope.mask is not None):
            raise AdamasError(f"axis {self.axis} must name an axis, and not the time of a masked sequence.")
        spread = tuple(slice(None) if axis in axes else None for axis in range(axes[0], len(x.shape)))
        gamma, beta = (
            weight[spread] if weight.shape else weight
            for weight in _scale_and_shift(self, [x.shape[axis] for axis in axes], scope)
        )
        centred = x - ops.mean(x, axes, keepdims=True)
        variance = ops.mean(ops.square(centred), axes, keepdims=True)
        return centred * (1 / ops.sqrt(variance + self.epsilon)) * gamma + beta


def _check_common(layer: BatchNormalization | LayerNormalization) -> None:
    number("epsilon", layer.epsilon, _LEAST_EPSILON)
    initializer(layer.beta_initializer)
    initializer(layer.gamma_initializer)


def _scale_and_shift(
    layer: BatchNormalization | LayerNormalization, shape: Sequence[int], scope: Scope
) -> tuple[Value, Value]:
    gamma = scope.weight("gamma", shape, layer.gamma_initializer) if layer.scale else constant(1)
    return gamma, scope.weight("beta", shape, layer.beta_initializer) if layer.center else constant(0)
