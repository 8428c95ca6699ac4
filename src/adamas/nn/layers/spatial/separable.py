"""Convolutions that filter each channel on its own, and those that then mix the channels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY

from adamas.arguments import whole_number
from adamas.graph import ops
from adamas.graph.spatial import windows
from adamas.graph.spatial.windows import Window
from adamas.graph.value import Value
from adamas.nn.activations import ActivationLike
from adamas.nn.constraints import ConstraintLike
from adamas.nn.initializers import InitializerLike
from adamas.nn.layer import layer_class
from adamas.nn.layers.spatial.convolution import Convolution
from adamas.nn.regularizers import RegularizerLike
from adamas.nn.scope import Scope


def _by_channel(
    layer: _Depthwise | _Separable, images: Value, window: Window, scope: Scope, name: str
) -> Value:
    kernel = layer._kernel(scope, "depthwise", (*window.size, images.shape[3], layer.depth_multiplier), name)
    return windows.conv(images, ops.reshape(kernel, (*window.size, 1, -1)), window)


@layer_class
class _Depthwise(Convolution):
    """The arguments and the correlation that `DepthwiseConv1D` and `DepthwiseConv2D` share."""

    kernel_size: int | Sequence[int]
    strides: int | Sequence[int] = 1
    padding: str = "valid"
    depth_multiplier: int = 1
    _: KW_ONLY
    dilation_rate: int | Sequence[int] = 1
    activation: ActivationLike = None
    use_bias: bool = True
    depthwise_initializer: InitializerLike = "glorot_uniform"
    bias_initializer: InitializerLike = "zeros"
    depthwise_regularizer: RegularizerLike = None
    bias_regularizer: RegularizerLike = None
    depthwise_constraint: ConstraintLike = None
    bias_constraint: ConstraintLike = None

    def _check_arguments(self) -> None:
        whole_number("depth_multiplier", self.depth_multiplier)
        super()._check_arguments()

    def _correlate(self, images: Value, window: Window, scope: Scope) -> Value:
        return _by_channel(self, images, window, scope, "kernel")


@layer_class
class DepthwiseConv2D(_Depthwise):
    """A 2-D convolution that filters each channel on its own, then adds a bias and applies an activation.

    Args:
        kernel_size: The window's size, as one number or (height, width).
        strides: The distance between windows, in the same form.
        padding: "valid" or "same", as for `Conv2D`.
        depth_multiplier: The number of filters for each input channel.
        dilation_rate: The distance between the pixels of a window, as one number or (height, width).
        activation: A name or a function of ops, as for `Dense`.
        use_bias: Whether to add a bias.
        depthwise_initializer: The kernel's initializer, as for `Dense`.
        bias_initializer: The bias's initializer.
        depthwise_regularizer, bias_regularizer: Penalties, as for `Dense`.
        depthwise_constraint, bias_constraint: Constraints, as for `Dense`.

    Shapes:
        (rows, height, width, channels) -> (rows, new height, new width, channels * depth_multiplier)

    Weights:
        kernel: (window height, window width, channels, depth_multiplier), by default Glorot uniform.
        bias: (channels * depth_multiplier,), by default zeros.

    Example:
        >>> ad.DepthwiseConv2D(3, strides=2, padding="same")(ad.Input((32, 32, 8))).shape[1:]
        (16, 16, 8)
    """

    _rank = 2


@layer_class
class DepthwiseConv1D(_Depthwise):
    """A convolution along time that filters each feature on its own.

    It treats masks as `Conv1D` does.

    Args:
        kernel_size, strides, padding, dilation_rate: The window, as for `Conv1D`.
        depth_multiplier: The number of filters for each input feature.
        activation, use_bias: As for `Dense`.
        depthwise_initializer, bias_initializer: Initializers, as for `Dense`.
        depthwise_regularizer, bias_regularizer: Penalties, as for `Dense`.
        depthwise_constraint, bias_constraint: Constraints, as for `Dense`.

    Shapes:
        (rows, time, features) -> (rows, new time, features * depth_multiplier)

    Weights:
        kernel: (kernel_size, features, depth_multiplier), by default Glorot uniform.
        bias: (features * depth_multiplier,), by default zeros.

    Example:
        >>> ad.DepthwiseConv1D(5, depth_multiplier=2)(ad.Input((100, 3))).shape[1:]
        (96, 6)
    """

    _rank = 1
    _applies_mask = True


@layer_class
class _Separable(Convolution):
    """The arguments and the correlation that `SeparableConv1D` and `SeparableConv2D` share."""

    filters: int
    kernel_size: int | Sequence[int]
    strides: int | Sequence[int] = 1
    padding: str = "valid"
    _: KW_ONLY
    dilation_rate: int | Sequence[int] = 1
    depth_multiplier: int = 1
    activation: ActivationLike = None
    use_bias: bool = True
    depthwise_initializer: InitializerLike = "glorot_uniform"
    pointwise_initializer: InitializerLike = "glorot_uniform"
    bias_initializer: InitializerLike = "zeros"
    depthwise_regularizer: RegularizerLike = None
    pointwise_regularizer: RegularizerLike = None
    bias_regularizer: RegularizerLike = None
    depthwise_constraint: ConstraintLike = None
    pointwise_constraint: ConstraintLike = None
    bias_constraint: ConstraintLike = None

    def _check_arguments(self) -> None:
        whole_number("filters", self.filters)
        whole_number("depth_multiplier", self.depth_multiplier)
        super()._check_arguments()

    def _correlate(self, images: Value, window: Window, scope: Scope) -> Value:
        y = _by_channel(self, images, window, scope, "depthwise_kernel")
        kernel = self._kernel(scope, "pointwise", (1, 1, y.shape[3], self.filters), "pointwise_kernel")
        return windows.conv(y, kernel, Window((1, 1)))


@layer_class
class SeparableConv2D(_Separable):
    """A depthwise convolution and then a 1x1 one, followed by a bias and an activation.

    Args:
        filters: The number of output channels.
        kernel_size, strides, padding, dilation_rate: The depthwise window, as for `Conv2D`.
        depth_multiplier: The number of depthwise filters for each input channel.
        activation: A name or a function of ops, as for `Dense`.
        use_bias: Whether to add a bias.
        depthwise_initializer, pointwise_initializer, bias_initializer: Initializers, as for `Dense`.
        depthwise_regularizer, pointwise_regularizer, bias_regularizer: Penalties, as for `Dense`.
        depthwise_constraint, pointwise_constraint, bias_constraint: Constraints, as for `Dense`.

    Shapes:
        (rows, height, width, channels) -> (rows, new height, new width, filters)

    Weights:
        depthwise_kernel: (height, width, channels, depth_multiplier), by default Glorot uniform.
        pointwise_kernel: (1, 1, channels * depth_multiplier, filters), by default Glorot uniform.
        bias: (filters,), by default zeros.

    Example:
        >>> ad.SeparableConv2D(32, 3, padding="same")(ad.Input((16, 16, 8))).shape[1:]
        (16, 16, 32)
    """

    _rank = 2


@layer_class
class SeparableConv1D(_Separable):
    """A depthwise convolution along time, and then one of a single step that mixes the features.

    It treats masks as `Conv1D` does.

    Args:
        filters: The number of output features.
        kernel_size, strides, padding, dilation_rate: The depthwise window, as for `Conv1D`.
        depth_multiplier: The number of depthwise filters for each input feature.
        activation, use_bias: As for `Dense`.
        depthwise_initializer, pointwise_initializer, bias_initializer: Initializers, as for `Dense`.
        depthwise_regularizer, pointwise_regularizer, bias_regularizer: Penalties, as for `Dense`.
        depthwise_constraint, pointwise_constraint, bias_constraint: Constraints, as for `Dense`.

    Shapes:
        (rows, time, features) -> (rows, new time, filters)

    Weights:
        depthwise_kernel: (kernel_size, features, depth_multiplier), by default Glorot uniform.
        pointwise_kernel: (1, features * depth_multiplier, filters), by default Glorot uniform.
        bias: (filters,), by default zeros.

    Example:
        >>> ad.SeparableConv1D(16, 5, padding="same")(ad.Input((100, 3))).shape[1:]
        (100, 16)
    """

    _rank = 1
    _applies_mask = True
