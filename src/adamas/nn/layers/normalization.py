"""Layers that bring values to a mean of 0 and a variance of 1, and then learn a scale and a shift."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY

from adamas.arguments import number
from adamas.errors import AdamasError
from adamas.graph import ops, views
from adamas.graph.batch_norm import batch_norm
from adamas.graph.value import Value, constant
from adamas.nn.constraints import ConstraintLike
from adamas.nn.initializers import InitializerLike
from adamas.nn.layer import Layer, layer_class
from adamas.nn.network import Role
from adamas.nn.regularizers import RegularizerLike
from adamas.nn.scope import Scope

_MIN_EPSILON = 1e-37  # Anything smaller is 0 in float32.
_DEFAULT_MOMENTUM = 0.9
KERAS_MOMENTUM = 0.99


@layer_class
class BatchNormalization(Layer):
    """Normalizes each channel: `gamma * (x - mean) / sqrt(variance + epsilon) + beta`.

    In training, the mean and the variance are the batch's, over every axis but the last and without masked
    steps. In `predict` and `evaluate`, and when the layer is frozen, they are running averages. Unlike
    Keras's, those are not biased towards their starting values, and weigh each batch by its rows.

    Args:
        axis: The channel axis, which must be the last.
        momentum: Each step moves the running averages by `1 - momentum` towards the batch's statistics. By
            default it rises from 0 to 0.9 in the first few hundred steps, so that the averages keep up with
            the weights in a short run too.
        epsilon: A small number that is added to the variance.
        center: Whether to add `beta`.
        scale: Whether to multiply by `gamma`.
        beta_initializer: The initializer of `beta`, as for `Dense`.
        gamma_initializer: The initializer of `gamma`.
        beta_regularizer, gamma_regularizer: Penalties, as for `Dense`.
        beta_constraint, gamma_constraint: Constraints, as for `Dense`.

    Shapes:
        (rows, ..., channels) -> the same

    Weights:
        gamma, beta: (channels,), by default ones and zeros.
        moving_mean, moving_variance: (channels,), at first zeros and ones. No optimizer changes them.

    Example:
        >>> ad.Sequential([ad.Input((8,)), ad.BatchNormalization()]).count_params()
        32
    """

    _applies_mask = True

    axis: int = -1
    momentum: float | None = None
    epsilon: float = 1e-3
    center: bool = True
    scale: bool = True
    beta_initializer: InitializerLike = "zeros"
    gamma_initializer: InitializerLike = "ones"
    _: KW_ONLY
    beta_regularizer: RegularizerLike = None
    gamma_regularizer: RegularizerLike = None
    beta_constraint: ConstraintLike = None
    gamma_constraint: ConstraintLike = None

    def _check_arguments(self) -> None:
        if self.momentum is not None:
            number("momentum", self.momentum, 0, 1)
        number("epsilon", self.epsilon, _MIN_EPSILON)

    def build(self, x: Value, scope: Scope) -> Value:
        if views.checked_axis(x, self.axis, "normalize") != x.ndim - 1:
            raise AdamasError(f"Channels are the last axis, so axis must be -1, but is {self.axis}.")
        channels = x.shape[-1:]
        weights = [
            *_scale_and_shift(self, channels, scope),
            scope.weight("moving_mean", channels, "zeros", trainable=False),
            scope.weight("moving_variance", channels, "ones", trainable=False),
            # The total weight of the batches so far, which removes the averages' bias towards their start.
            scope._declare("mass", channels, "zeros", Role.HIDDEN),
        ]
        masks = [] if scope.mask is None else [scope.mask]
        warm_up = self.momentum is None
        momentum = _DEFAULT_MOMENTUM if self.momentum is None else self.momentum
        return batch_norm(x, *weights, *masks, momentum=momentum, epsilon=self.epsilon, warm_up=warm_up)


@layer_class
class LayerNormalization(Layer):
    """Normalizes each row on its own: `gamma * (x - mean) / sqrt(variance + epsilon) + beta`.

    It computes the same in training and in inference.

    Args:
        axis: The axis, or the axes, over which the mean and the variance are taken.
        epsilon: A small number that is added to the variance.
        center: Whether to add `beta`.
        scale: Whether to multiply by `gamma`.
        beta_initializer: The initializer of `beta`, as for `Dense`.
        gamma_initializer: The initializer of `gamma`.
        beta_regularizer, gamma_regularizer: Penalties, as for `Dense`.
        beta_constraint, gamma_constraint: Constraints, as for `Dense`.

    Shapes:
        (rows, ...) -> the same

    Weights:
        gamma, beta: The lengths of the normalized axes, by default ones and zeros.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.LayerNormalization()]).predict([[10, 30]]).round().tolist()
        [[-1.0, 1.0]]
    """

    axis: int | Sequence[int] = -1
    epsilon: float = 1e-3
    center: bool = True
    scale: bool = True
    beta_initializer: InitializerLike = "zeros"
    gamma_initializer: InitializerLike = "ones"
    _: KW_ONLY
    beta_regularizer: RegularizerLike = None
    gamma_regularizer: RegularizerLike = None
    beta_constraint: ConstraintLike = None
    gamma_constraint: ConstraintLike = None

    def _check_arguments(self) -> None:
        number("epsilon", self.epsilon, _MIN_EPSILON)

    def build(self, x: Value, scope: Scope) -> Value:
        requested = self.axis if isinstance(self.axis, Sequence) else [self.axis]
        axes = sorted({views.checked_axis(x, axis, "normalize") for axis in requested})
        if not axes or (1 in axes and scope.mask is not None):
            raise AdamasError(f"axis {self.axis} must name an axis, and not the time of a masked sequence.")
        to_broadcast = tuple(slice(None) if axis in axes else None for axis in range(axes[0], x.ndim))
        gamma, beta = (
            weight[to_broadcast] if weight.shape else weight
            for weight in _scale_and_shift(self, [x.shape[axis] for axis in axes], scope)
        )
        centred = x - ops.mean(x, axes, keepdims=True)
        variance = ops.mean(ops.square(centred), axes, keepdims=True)
        return centred * (1 / ops.sqrt(variance + self.epsilon)) * gamma + beta


def _scale_and_shift(
    layer: BatchNormalization | LayerNormalization, shape: Sequence[int], scope: Scope
) -> tuple[Value, Value]:
    """Declare gamma and beta. One that the layer does without is the constant that changes nothing."""
    gamma = scope._weight_from(layer, "gamma", shape) if layer.scale else constant(1)
    beta = scope._weight_from(layer, "beta", shape) if layer.center else constant(0)
    return gamma, beta
