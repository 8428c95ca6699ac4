"""Layers that do not care whether their input is an image or a sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, final

from adamas.arguments import number, strict, whole, whole_numbers
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import UNKNOWN, Value
from adamas.nn import activations, masks
from adamas.nn.activations import activate
from adamas.nn.initializers import Start, initializer
from adamas.nn.layer import Layer, Scope
from adamas.nn.user_code import trace


@final
@strict
@dataclass(frozen=True, eq=False)
class Dense(Layer):
    """`activation(x @ kernel + bias)` over the last axis. The kernel's shape is (inputs, units)."""

    units: int
    activation: activations.Choice = None
    use_bias: bool = True
    kernel_initializer: Start = "glorot_uniform"
    bias_initializer: Start = "zeros"

    def _check(self) -> None:
        whole("units", self.units)
        activations.resolve(self.activation)
        initializer(self.kernel_initializer)
        initializer(self.bias_initializer)

    def build(self, x: Value, scope: Scope) -> Value:
        if len(x.shape) < 2:
            raise AdamasError("Each row must be a vector. For one number a row, use Input((1,)).")
        y = x @ scope.weight("kernel", (x.shape[-1], self.units), self.kernel_initializer)
        if self.use_bias:
            y = y + scope.weight("bias", (self.units,), self.bias_initializer)
        return activate(y, self.activation)


@final
@strict
@dataclass(frozen=True, eq=False)
class Activation(Layer):
    """An activation, by name or as a function of ops."""

    activation: activations.Choice

    def _check(self) -> None:
        activations.resolve(self.activation)

    def build(self, x: Value, scope: Scope) -> Value:
        return activate(x, self.activation)


@final
@strict
@dataclass(frozen=True, eq=False)
class ReLU(Layer):
    """`maximum(x, 0)`, and no more than `max_value`."""

    max_value: float | None = None

    def _check(self) -> None:
        if self.max_value is not None:
            number("max_value", self.max_value, 0)

    def build(self, x: Value, scope: Scope) -> Value:
        return ops.relu(x if self.max_value is None else ops.minimum(x, self.max_value))


@final
@strict
@dataclass(frozen=True, eq=False)
class LeakyReLU(Layer):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    negative_slope: float = 0.3

    def _check(self) -> None:
        number("negative_slope", self.negative_slope, 0)

    def build(self, x: Value, scope: Scope) -> Value:
        return ops.leaky_relu(x, self.negative_slope)


@final
@strict
@dataclass(frozen=True, eq=False)
class Lambda(Layer):
    """Any function of ops, of one value or of a list. It is saved as its ops, without its code."""

    function: Callable[[Any], Value]

    def _check(self) -> None:
        if not callable(self.function):
            raise AdamasError(f"function must be a function of adamas.ops, but is {self.function!r}.")

    def _takes_list(self, is_list: bool) -> bool:
        return is_list

    def build(self, x: Value | list[Value], scope: Scope) -> object:
        return trace("function", self.function, x)


@final
@strict
@dataclass(frozen=True, eq=False)
class Flatten(Layer):
    """Each row as one vector, with the last axis changing fastest. Masked steps become zeros."""

    def build(self, x: Value, scope: Scope) -> Value:
        given = masks.resolve(x)
        zeroed = given.filled(list(given.masks)).value
        # With one number for each step, or any length, the result is still a padded sequence.
        is_sequence = x.size is UNKNOWN or any(x.shape[axis] == x.size for axis in given.masks)
        x = masks.Masked(zeroed, given.masks).node() if is_sequence else zeroed
        return ops.reshape(x, (-1, x.size))


@final
@strict
@dataclass(frozen=True, eq=False)
class Reshape(Layer):
    """Each row in another shape, in which one length may be -1."""

    target_shape: Sequence[int]

    def _check(self) -> None:
        if not isinstance(self.target_shape, Sequence) or not whole_numbers(self.target_shape):
            raise AdamasError(
                f"target_shape must be whole numbers, such as (7, 7, 2), but is {self.target_shape!r}."
            )

    def build(self, x: Value, scope: Scope) -> Value:
        return ops.reshape(x, (-1, *self.target_shape))


@final
@strict
@dataclass(frozen=True, eq=False)
class Rescaling(Layer):
    """`x * scale + offset`."""

    scale: float
    offset: float = 0.0

    def _check(self) -> None:
        number("scale", self.scale)
        number("offset", self.offset)

    def build(self, x: Value, scope: Scope) -> Value:
        return x * self.scale + self.offset if self.offset else x * self.scale
