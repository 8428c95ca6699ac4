"""Dense layers, activations and changes of shape, which work on inputs of any rank."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any

from adamas.arguments import are_whole_numbers, number, whole_number
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import UNKNOWN, Value
from adamas.nn import masks
from adamas.nn.activations import ActivationLike, activate
from adamas.nn.constraints import ConstraintLike
from adamas.nn.initializers import InitializerLike
from adamas.nn.layer import Layer, layer_class
from adamas.nn.regularizers import RegularizerLike
from adamas.nn.scope import Scope
from adamas.nn.user_code import trace


@layer_class
class Dense(Layer):
    """A fully connected layer: `activation(x @ kernel + bias)` over the last axis.

    Args:
        units: The number of outputs.
        activation: "relu", "leaky_relu", "elu", "gelu", "silu" (or "swish"), "softplus", "tanh", "sigmoid",
            "softmax", a function of ops, or None for no activation.
        use_bias: Whether to add a bias.
        kernel_initializer: "zeros", "ones", "orthogonal", "uniform", "random_normal", or "glorot_", "he_" or
            "lecun_" followed by "uniform" or "normal". It may also be a number, an array of the weight's
            shape, or a function of the shape and a NumPy `Generator`.
        bias_initializer: The bias's initializer, in the same forms.
        kernel_regularizer, bias_regularizer: A penalty that is added to the loss: an `L1`, `L2` or `L1L2`,
            "l1", "l2", "l1_l2", or a function of ops from the weight to one number.
        kernel_constraint, bias_constraint: What limits the weight after each update: a constraint such as
            `NonNeg()`, its name, or a function of ops from the weight to its new value.
        name, trainable, activity_regularizer: See `Layer`. Every layer takes these three.

    Shapes:
        (rows, ..., inputs) -> (rows, ..., units)

    Weights:
        kernel: (inputs, units), by default uniform within `sqrt(6 / (inputs + units))` of 0.
        bias: (units,), by default zeros.

    Example:
        >>> ad.Dense(32, "relu")(ad.Input((8,))).shape[1:]
        (32,)
    """

    units: int
    activation: ActivationLike = None
    use_bias: bool = True
    kernel_initializer: InitializerLike = "glorot_uniform"
    bias_initializer: InitializerLike = "zeros"
    _: KW_ONLY
    kernel_regularizer: RegularizerLike = None
    bias_regularizer: RegularizerLike = None
    kernel_constraint: ConstraintLike = None
    bias_constraint: ConstraintLike = None

    def _check_arguments(self) -> None:
        whole_number("units", self.units)

    def build(self, x: Value, scope: Scope) -> Value:
        if x.ndim < 2:
            raise AdamasError("Each row must be a vector. For one number a row, use Input((1,)).")
        y = x @ scope._weight_from(self, "kernel", (x.shape[-1], self.units))
        if self.use_bias:
            y = y + scope._weight_from(self, "bias", (self.units,))
        return activate(y, self.activation)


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

    Example:
        >>> ad.Sequential([ad.Input((3,)), ad.ReLU(6)]).predict([[-1, 2, 9]]).tolist()
        [[0.0, 2.0, 6.0]]
    """

    max_value: float | None = None

    def _check_arguments(self) -> None:
        if self.max_value is not None:
            number("max_value", self.max_value, 0)

    def build(self, x: Value, scope: Scope) -> Value:
        return ops.relu(x if self.max_value is None else ops.minimum(x, self.max_value))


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
class Lambda(Layer):
    """Applies any function of ops. A model file stores the ops, so loading needs no code.

    For a layer with weights of its own, subclass `Layer`.

    Args:
        function: A function of one value, or of a list if the layer is called on a list. The first axis of
            its argument and of its result is the rows.

    Example:
        >>> norm = ad.Lambda(lambda x: ops.sqrt(ops.sum(x * x, axis=-1, keepdims=True)))
        >>> ad.Sequential([ad.Input((2,)), norm]).predict([[3, 4]]).tolist()
        [[5.0]]
    """

    function: Callable[[Any], Value]

    def _check_arguments(self) -> None:
        if not callable(self.function):
            raise AdamasError(f"function must be a function of adamas.ops, but is {self.function!r}.")

    def _accepts(self, *, is_list: bool) -> bool:
        return True

    def build(self, x: Value | list[Value], scope: Scope) -> object:
        return trace("function", self.function, x)


@layer_class
class Flatten(Layer):
    """Turns each row into one vector, with the last axis changing fastest. Masked steps become zeros.

    Shapes:
        (rows, a, b, ...) -> (rows, a * b * ...)

    Example:
        >>> ad.Flatten()(ad.Input((7, 7, 2))).shape[1:]
        (98,)
    """

    def build(self, x: Value, scope: Scope) -> Value:
        masked = masks.resolve(x)
        zeroed = masked.filled(list(masked.masks)).value
        # The result is still a padded sequence if each step is one number, or if the length is unknown.
        is_sequence = x.size is UNKNOWN or any(x.shape[axis] == x.size for axis in masked.masks)
        x = masks.Masked(zeroed, masked.masks).node() if is_sequence else zeroed
        return ops.reshape(x, (-1, x.size))


@layer_class
class Reshape(Layer):
    """Gives each row another shape with the same number of elements.

    Args:
        target_shape: The new shape of one row. One length may be -1, which stands for what is left.

    Shapes:
        (rows, ...) -> (rows, *target_shape)

    Example:
        >>> ad.Reshape((7, -1, 2))(ad.Input((98,))).shape[1:]
        (7, 7, 2)
    """

    target_shape: Sequence[int]

    def _check_arguments(self) -> None:
        if not isinstance(self.target_shape, Sequence) or not are_whole_numbers(self.target_shape):
            raise AdamasError(
                f"target_shape must be whole numbers, such as (7, 7, 2), but is {self.target_shape!r}."
            )

    def build(self, x: Value, scope: Scope) -> Value:
        return ops.reshape(x, (-1, *self.target_shape))


@layer_class
class Rescaling(Layer):
    """Computes `x * scale + offset`. It keeps the shape of its input, and has no weights.

    As a first layer it lets uint8 images be used without a float copy.

    Args:
        scale: The factor, such as `1 / 255`.
        offset: The number that is added afterwards.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.Rescaling(0.5, -1)]).predict([[0, 4]]).tolist()
        [[-1.0, 1.0]]
    """

    scale: float
    offset: float = 0.0

    def _check_arguments(self) -> None:
        number("scale", self.scale)
        number("offset", self.offset)

    def build(self, x: Value, scope: Scope) -> Value:
        return x * self.scale + self.offset if self.offset else x * self.scale
