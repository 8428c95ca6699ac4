"""Dense layers, and the layers that apply a function or nothing."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any

from adamas.arguments import number, whole_number
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import UNKNOWN, Value
from adamas.nn.activations import ActivationLike, activate
from adamas.nn.constraints import ConstraintLike
from adamas.nn.initializers import InitializerLike, as_for_matrix
from adamas.nn.layer import Layer, layer_class
from adamas.nn.regularizers import L1L2, RegularizerLike
from adamas.nn.scope import Scope
from adamas.nn.user_code import trace

_EQUATION = re.compile(
    r"(?P<before>\.{3}|)(?P<input>[a-zA-Z]+)(?P<after>\.{3}|),(?P<kernel>[a-zA-Z]+)"
    r"->(?P=before)(?P<output>[a-zA-Z]+)(?P=after)"
)


@layer_class
class Dense(Layer):
    """A fully connected layer: `activation(x @ kernel + bias)` over the last axis.

    Args:
        units: The number of outputs.
        activation: A name that Keras has, such as "relu", "leaky_relu", "elu", "selu", "gelu", "silu",
            "mish", "softplus", "tanh", "sigmoid" or "softmax", a function of ops, or None for no activation.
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
class EinsumDense(Layer):
    """A dense layer over any axes: `activation(einsum(equation, x, kernel) + bias)`.

    Args:
        equation: The axes of the input, the kernel and the output, as in "abc,cde->abde". The input and the
            output may both start, or both end, with "...".
        output_shape: The output's lengths, without the rows and any "...". None keeps the input's length.
        activation: As for `Dense`.
        bias_axes: The output's axes along which there is a bias, as in "de", or None for no bias.
        kernel_initializer, bias_initializer: Initializers, as for `Dense`.
        kernel_regularizer, bias_regularizer: Penalties, as for `Dense`.
        kernel_constraint, bias_constraint: Constraints, as for `Dense`.

    Weights:
        kernel: The lengths of its axes in the equation.
        bias: The output's lengths from the first of `bias_axes` on, with 1 for the axes not among them.

    Example:
        >>> ad.EinsumDense("abc,cde->abde", (None, 2, 8), bias_axes="de")(ad.Input((10, 16))).shape[1:]
        (10, 2, 8)
    """

    equation: str
    output_shape: int | Sequence[int | None]
    activation: ActivationLike = None
    bias_axes: str | None = None
    kernel_initializer: InitializerLike = "glorot_uniform"
    bias_initializer: InitializerLike = "zeros"
    _: KW_ONLY
    kernel_regularizer: RegularizerLike = None
    bias_regularizer: RegularizerLike = None
    kernel_constraint: ConstraintLike = None
    bias_constraint: ConstraintLike = None

    def _check_arguments(self) -> None:
        _, _, output = self._letters()
        if self.bias_axes is not None and not (
            isinstance(self.bias_axes, str) and set() < set(self.bias_axes) <= set(output)
        ):
            raise AdamasError(
                f"bias_axes must be letters of the output, {output}, but is {self.bias_axes!r}."
            )
        self._output_lengths()

    def _letters(self) -> list[str]:
        """Return the letters of the input, the kernel and the output, without any "..."."""
        match = isinstance(self.equation, str) and _EQUATION.fullmatch(self.equation.replace(" ", ""))
        if not match or (match["before"] and match["after"]):
            raise AdamasError(
                f'equation must be like "ab,bc->ac" or "...b,bc->...c", but is {self.equation!r}.'
            )
        return list(match.group("input", "kernel", "output"))

    def _output_lengths(self) -> dict[str, int]:
        """Return the lengths that `output_shape` gives, by their letters."""
        given = self.output_shape if isinstance(self.output_shape, Sequence) else [self.output_shape]
        letters = self._letters()[2][0 if self.equation.lstrip().startswith(".") else 1 :]
        if len(given) != len(letters):
            raise AdamasError(f"output_shape needs a length for each of the axes {letters}, but is {given}.")
        return {
            a: whole_number("output_shape", n) for a, n in zip(letters, given, strict=True) if n is not None
        }

    def build(self, x: Value, scope: Scope) -> Value:
        inputs, kernel_axes, output = self._letters()
        elided = x.ndim - len(inputs)
        if elided < 0 or (elided and "." not in self.equation):
            raise AdamasError(f"Its equation {self.equation!r} is for an input of {len(inputs)} axes.")
        is_elided_first = self.equation.lstrip().startswith(".")
        lengths = dict(zip(inputs, x.shape[elided:] if is_elided_first else x.shape, strict=False))
        for axis, length in self._output_lengths().items():
            if lengths.setdefault(axis, length) not in (length, UNKNOWN):
                raise AdamasError(
                    f"output_shape gives axis {axis} a length of {length}, but the input differs."
                )
        if lacking := [axis for axis in kernel_axes + output if axis not in lengths]:
            raise AdamasError(f"Neither the input nor output_shape gives the length of axis {lacking[0]}.")

        shape = [lengths[axis] for axis in kernel_axes]
        fan_out = math.prod(lengths[axis] for axis in kernel_axes if axis in output)
        start = as_for_matrix(self.kernel_initializer, fan_out)
        kernel = scope.weight(
            "kernel", shape, start, regularizer=self.kernel_regularizer, constraint=self.kernel_constraint
        )
        y = ops.einsum(self.equation, x, kernel)
        if self.bias_axes is not None:
            first = min(map(output.index, self.bias_axes))
            shape = [lengths[axis] if axis in self.bias_axes else 1 for axis in output[first:]]
            y = y + scope._weight_from(self, "bias", shape if is_elided_first else shape + [1] * elided)
        return activate(y, self.activation)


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

    _keeps_types = True

    function: Callable[[Any], Value]

    def _check_arguments(self) -> None:
        if not callable(self.function):
            raise AdamasError(f"function must be a function of adamas.ops, but is {self.function!r}.")

    def _accepts(self, *, is_list: bool) -> bool:
        return True

    def build(self, x: Value | list[Value], scope: Scope) -> object:
        return trace("function", self.function, x)


@layer_class
class Identity(Layer):
    """Passes its input on unchanged. Give it a name to name an output, or a place to cut the network.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.Identity()]).predict([[1, 2]]).tolist()
        [[1.0, 2.0]]
    """

    _keeps_types = True

    def build(self, x: Value, scope: Scope) -> Value:
        return x


@layer_class
class ActivityRegularization(Layer):
    """Passes its input on, and adds `l1 * sum(abs(x)) + l2 * sum(x ** 2)` to the loss of each row.

    Args:
        l1, l2: The factors of the two penalties.

    Example:
        >>> model = ad.Sequential([ad.Input((2,)), ad.ActivityRegularization(l1=0.5)])
        >>> model.evaluate([[1, -3]], loss="none")
        {'loss': 2.0}
    """

    l1: float = 0.0
    l2: float = 0.0

    def _check_arguments(self) -> None:
        number("l1", self.l1, 0)
        number("l2", self.l2, 0)

    def build(self, x: Value, scope: Scope) -> Value:
        scope._penalize(x, L1L2(self.l1, self.l2))
        return x
