"""Activations as layers, for those that take arguments or have weights."""

from __future__ import annotations

from collections.abc import Sequence

from adamas.arguments import number
from adamas.graph import ops
from adamas.graph.value import Value
from adamas.nn.activations import ActivationLike, activate, elu, relu
from adamas.nn.constraints import ConstraintLike
from adamas.nn.initializers import InitializerLike
from adamas.nn.layer import Layer, layer_class
from adamas.nn.regularizers import RegularizerLike
from adamas.nn.scope import Scope


@layer_class
class Activation(Layer):
    """Applies an activation function. It keeps the shape of its input, and has no weights.

    Args:
        activation: A name, as listed for `Dense`, or a function of ops. "softmax" acts on the last axis.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.Activation("softmax")]).predict([[3, 3]]).tolist()
        [[0.5, 0.5]]
    """

    activation: ActivationLike

    def build(self, x: Value, scope: Scope) -> Value:
        return activate(x, self.activation)


@layer_class
class ReLU(Layer):
    """The rectified linear unit, `maximum(x, 0)`. It keeps the shape of its input, and has no weights.

    Args:
        max_value: An upper limit for the output, such as 6 for ReLU6, or None.
        negative_slope: Up to the threshold, the output is `negative_slope * (x - threshold)`.
        threshold: The input above which it passes.

    Example:
        >>> ad.Sequential([ad.Input((3,)), ad.ReLU(6)]).predict([[-1, 2, 9]]).tolist()
        [[0.0, 2.0, 6.0]]
    """

    max_value: float | None = None
    negative_slope: float = 0.0
    threshold: float = 0.0

    def _check_arguments(self) -> None:
        if self.max_value is not None:
            number("max_value", self.max_value, 0)
        number("negative_slope", self.negative_slope, 0)
        number("threshold", self.threshold)

    def build(self, x: Value, scope: Scope) -> Value:
        return relu(x, self.max_value, self.negative_slope, self.threshold)


@layer_class
class LeakyReLU(Layer):
    """Gives `x` where it is positive, and `negative_slope * x` elsewhere.

    It keeps the shape of its input, and has no weights.

    Args:
        negative_slope: The factor for negative inputs. As in Keras, the activation "leaky_relu" has 0.2.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.LeakyReLU(0.25)]).predict([[-4, 4]]).tolist()
        [[-1.0, 4.0]]
    """

    negative_slope: float = 0.3

    def _check_arguments(self) -> None:
        number("negative_slope", self.negative_slope, 0)

    def build(self, x: Value, scope: Scope) -> Value:
        return ops.leaky_relu(x, self.negative_slope)


@layer_class
class ELU(Layer):
    """The exponential linear unit: `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.

    Args:
        alpha: The output tends to `-alpha` as the input falls.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.ELU(0.5)]).predict([[-99, 4]]).tolist()
        [[-0.5, 4.0]]
    """

    alpha: float = 1.0

    def _check_arguments(self) -> None:
        number("alpha", self.alpha)

    def build(self, x: Value, scope: Scope) -> Value:
        return elu(x, self.alpha)


@layer_class
class PReLU(Layer):
    """A leaky ReLU that learns its negative slope for each element.

    Args:
        alpha_initializer, alpha_regularizer, alpha_constraint: Those of the slopes, as for `Dense`.
        shared_axes: The axes along which elements share a slope. For images, (1, 2) gives each channel one.

    Weights:
        alpha: The shape of a row, with a length of 1 along `shared_axes`. By default it is zeros.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.PReLU(0.5)]).predict([-2, 3]).tolist()
        [-1.0, 3.0]
    """

    alpha_initializer: InitializerLike = "zeros"
    alpha_regularizer: RegularizerLike = None
    alpha_constraint: ConstraintLike = None
    shared_axes: int | Sequence[int] | None = None

    def build(self, x: Value, scope: Scope) -> Value:
        shared = scope._axes(x, () if self.shared_axes is None else self.shared_axes, "share slopes along")
        shape = [1 if axis in shared else x.shape[axis] for axis in range(1 + scope._time_axes, x.ndim)]
        return ops.where(x > 0, x, scope._weight_from(self, "alpha", shape) * x)


@layer_class
class Softmax(Layer):
    """Turns scores into probabilities that add up to 1. Masked steps take no part.

    Args:
        axis: The axis, or the axes, over which they add up to 1.

    Example:
        >>> ad.Sequential([ad.Input((2, 2)), ad.Softmax((1, 2))]).predict([[[3, 3], [3, 3]]]).tolist()
        [[[0.25, 0.25], [0.25, 0.25]]]
    """

    axis: int | Sequence[int] = -1

    def build(self, x: Value, scope: Scope) -> Value:
        axes = scope._axes(x, self.axis, "take a softmax along")
        if len(axes) == 1:
            return ops.softmax(x, axes[0])
        shifted = x - ops.stop_gradient(ops.max(x, axes, keepdims=True))
        if x.is_masked:  # Padding may lie above the maximum of the real steps, and must not overflow.
            shifted = ops.where(shifted > 0, 0, shifted)
        powers = ops.exp(shifted)
        return powers / ops.sum(powers, axes, keepdims=True)
