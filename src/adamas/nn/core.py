"""Layers that do not care whether their input is an image."""

from dataclasses import dataclass
from typing import final

from adamas.errors import AdamasError
from adamas.graph import composites, ops
from adamas.graph.value import Value
from adamas.nn.activations import Activation, activate, resolve
from adamas.nn.arguments import number, strict, whole
from adamas.nn.initializers import Start, initializer
from adamas.nn.layer import Layer, Scope


@final
@strict
@dataclass(frozen=True, eq=False)
class Dense(Layer):
    """`activation(x @ kernel + bias)` over the last axis. The kernel's shape is (inputs, units)."""

    units: int
    activation: Activation = None
    use_bias: bool = True
    kernel_initializer: Start = "glorot_uniform"
    bias_initializer: Start = "zeros"

    def _check(self) -> None:
        whole("units", self.units)
        resolve(self.activation)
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
class Dropout(Layer):
    """In training, zeroes each element with probability `rate` and divides the rest by `1 - rate`."""

    rate: float

    def _check(self) -> None:
        number("rate", self.rate, 0, 1)

    def build(self, x: Value, scope: Scope) -> Value:
        return composites.dropout(x, self.rate, scope._stream())


@final
@strict
@dataclass(frozen=True, eq=False)
class Flatten(Layer):
    """Each row as one vector, with the last axis changing fastest."""

    def build(self, x: Value, scope: Scope) -> Value:
        return ops.reshape(x, (-1, x.size))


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
