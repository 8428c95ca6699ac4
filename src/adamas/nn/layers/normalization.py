"""Layers that normalize values by their own statistics, such as to a mean of 0 and a variance of 1."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import ClassVar

from adamas.arguments import number, whole_number
from adamas.errors import AdamasError
from adamas.graph import ops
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

    In training, the mean and the variance are the batch's, over every other axis and without masked
    steps. In `predict` and `evaluate`, and when the layer is frozen, they are running averages. Unlike
    Keras's, those are not biased towards their starting values, and weigh each batch by its rows.

    Args:
        axis: The channel axis. The last is fastest.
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
        (axis,) = scope._axes(x, [self.axis], "normalize")
        if axis == 1 and scope.mask is not None:
            raise AdamasError(f"axis {self.axis} is the time of a masked sequence.")
        return ops.swapaxes(self._along_last_axis(ops.swapaxes(x, axis, -1), scope), axis, -1)

    def _along_last_axis(self, x: Value, scope: Scope) -> Value:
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
        axes = _normalized_axes(x, self.axis, scope)
        gamma, beta = _scale_and_shift(self, [x.shape[axis] for axis in axes], scope)
        return layer_norm(x, _along(gamma, axes, x), _along(beta, axes, x), axes, self.epsilon)


@layer_class
class GroupNormalization(Layer):
    """Normalizes each group of channels in each row, over all its pixels or real steps.

    It computes `gamma * (x - mean) / sqrt(variance + epsilon) + beta`, the same in training and in inference.

    Args:
        groups: The number of groups, which must divide the channels. With -1, each channel is a group, which
            is instance normalization.
        axis: The channel axis.
        epsilon, center, scale: As for `LayerNormalization`.
        beta_initializer, gamma_initializer: Initializers, as for `Dense`.
        beta_regularizer, gamma_regularizer: Penalties, as for `Dense`.
        beta_constraint, gamma_constraint: Constraints, as for `Dense`.

    Shapes:
        (rows, ..., channels) -> the same

    Weights:
        gamma, beta: (channels,), by default ones and zeros.

    Example:
        >>> model = ad.Sequential([ad.Input((4,)), ad.GroupNormalization(2)])
        >>> model.predict([[10, 30, 900, 100]]).round().tolist()
        [[-1.0, 1.0, 1.0, -1.0]]
    """

    groups: int = 32
    axis: int = -1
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
        if self.groups != -1:
            whole_number("groups", self.groups)
        number("epsilon", self.epsilon, _MIN_EPSILON)

    def build(self, x: Value, scope: Scope) -> Value:
        (axis,) = _normalized_axes(x, [self.axis], scope)
        channels = x.shape[axis]
        gamma, beta = _scale_and_shift(self, [channels], scope)
        groups = channels if self.groups == -1 else self.groups
        if channels % groups:
            raise AdamasError(f"Its {channels} channels do not make {groups} equal groups. Change groups.")
        others = [each for each in range(1 + scope._time_axes, x.ndim) if each != axis]

        def mean_of_group(y: Value) -> Value:
            # Each channel is averaged first, so that the large arrays keep their layout.
            y = ops.mean(y, others, keepdims=True) if others else y
            grouped = ops.reshape(y, (*y.shape[:axis], groups, channels // groups, *y.shape[axis + 1 :]))
            means = ops.mean(grouped, axis + 1, keepdims=True)
            return ops.reshape(means * ops.ones_like(grouped), y.shape)

        centred = x - mean_of_group(x)
        factor = _along(gamma, [axis], x) / ops.sqrt(mean_of_group(ops.square(centred)) + self.epsilon)
        return centred * factor + _along(beta, [axis], x)


@layer_class
class RMSNormalization(Layer):
    """Divides each row by its root mean square: `scale * x / sqrt(mean(x ** 2) + epsilon)`.

    Args:
        axis: The axis, or the axes, over which the mean is taken.
        epsilon: A small number that is added to the mean.

    Shapes:
        (rows, ...) -> the same

    Weights:
        scale: The lengths of the normalized axes, at first ones.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.RMSNormalization()]).predict([[-30, 30]]).round().tolist()
        [[-1.0, 1.0]]
    """

    axis: int | Sequence[int] = -1
    epsilon: float = 1e-6

    def _check_arguments(self) -> None:
        number("epsilon", self.epsilon, _MIN_EPSILON)

    def build(self, x: Value, scope: Scope) -> Value:
        axes = _normalized_axes(x, self.axis, scope)
        scale = scope.weight("scale", [x.shape[axis] for axis in axes], "ones")
        return _over_root_mean_square(x, axes, self.epsilon) * _along(scale, axes, x)


@layer_class
class UnitNormalization(Layer):
    """Divides each row by its Euclidean norm. A row of zeros stays so. It has no weights.

    Args:
        axis: The axis, or the axes, over which the norm is taken.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.UnitNormalization()]).predict([[0, -4]]).tolist()
        [[0.0, -1.0]]
    """

    _min_square: ClassVar[float] = 1e-24

    axis: int | Sequence[int] = -1

    def build(self, x: Value, scope: Scope) -> Value:
        return unit_length(x, scope._axes(x, self.axis, "normalize"), self._min_square)


def unit_length(x: Value, axes: Sequence[int], min_square: float) -> Value:
    """Divide `x` by its norm over these axes, with the squared norm kept at `min_square` or more."""
    return x / ops.sqrt(ops.maximum(ops.sum(x * x, axes, keepdims=True), min_square))


def _normalized_axes(x: Value, axis: int | Sequence[int], scope: Scope) -> list[int]:
    axes = sorted(set(scope._axes(x, axis, "normalize")))
    if not axes or (1 in axes and scope.mask is not None):
        raise AdamasError(f"axis {axis} must name an axis, and not the time of a masked sequence.")
    return axes


def layer_norm(x: Value, gamma: Value, beta: Value, axes: list[int], epsilon: float) -> Value:
    """Normalize `x` over these axes. `gamma` and `beta` broadcast with it."""
    return _over_root_mean_square(x - ops.mean(x, axes, keepdims=True), axes, epsilon) * gamma + beta


def _over_root_mean_square(x: Value, axes: list[int], epsilon: float) -> Value:
    return x * (1 / ops.sqrt(ops.mean(ops.square(x), axes, keepdims=True) + epsilon))


def _along(weight: Value, axes: list[int], x: Value) -> Value:
    """Return a weight that has the lengths of these axes in a shape that broadcasts with `x`."""
    index = tuple(slice(None) if axis in axes else None for axis in range(axes[0], x.ndim))
    return weight[index] if weight.shape else weight


def _scale_and_shift(
    layer: BatchNormalization | LayerNormalization | GroupNormalization, shape: Sequence[int], scope: Scope
) -> tuple[Value, Value]:
    """Declare gamma and beta. One that the layer does without is the constant that changes nothing."""
    gamma = scope._weight_from(layer, "gamma", shape) if layer.scale else constant(1)
    beta = scope._weight_from(layer, "beta", shape) if layer.center else constant(0)
    return gamma, beta
