"""Convolutions and zero padding, for channels-last images and for sequences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar

from adamas.arguments import are_whole_numbers, whole_number
from adamas.errors import AdamasError
from adamas.graph import ops, windows
from adamas.graph.value import Value
from adamas.graph.windows import Window, image_size
from adamas.nn.activations import ActivationLike, activate
from adamas.nn.constraints import ConstraintLike
from adamas.nn.initializers import InitializerLike
from adamas.nn.layer import Layer, layer_class
from adamas.nn.layers.windows import check_sequence, conv_window, padded_window, padding_mode, slide_in_time
from adamas.nn.masks import Masked
from adamas.nn.padding import fill_padding
from adamas.nn.regularizers import RegularizerLike
from adamas.nn.scope import Scope


def _window(layer: _Conv | DepthwiseConv2D, rank: int) -> Window:
    return conv_window(rank, layer.kernel_size, layer.strides, layer.dilation_rate)


def _bias_and_activation(layer: _Conv | DepthwiseConv2D, y: Value, scope: Scope) -> Value:
    if layer.use_bias:
        y = y + scope._weight_from(layer, "bias", y.shape[-1:])
    return activate(y, layer.activation)


@layer_class
class _Conv(Layer):
    """The arguments and the correlation that `Conv1D` and `Conv2D` share."""

    _rank: ClassVar[int]

    filters: int
    kernel_size: int | Sequence[int]
    strides: int | Sequence[int] = 1
    padding: str = "valid"
    _: KW_ONLY
    dilation_rate: int | Sequence[int] = 1
    groups: int = 1
    activation: ActivationLike = None
    use_bias: bool = True
    kernel_initializer: InitializerLike = "glorot_uniform"
    bias_initializer: InitializerLike = "zeros"
    kernel_regularizer: RegularizerLike = None
    bias_regularizer: RegularizerLike = None
    kernel_constraint: ConstraintLike = None
    bias_constraint: ConstraintLike = None

    def _check_arguments(self) -> None:
        if whole_number("filters", self.filters) % whole_number("groups", self.groups):
            raise AdamasError(f"{self.filters} filters cannot be shared equally by {self.groups} groups.")
        _window(self, self._rank)
        padding_mode(self.padding, allow_causal=self._rank == 1)

    def _correlate(self, images: Value, scope: Scope) -> Value:
        window = padded_window(_window(self, self._rank), self.padding.lower(), images)
        if images.shape[3] % self.groups:
            raise AdamasError(f"{images.shape[3]} channels cannot be shared equally by {self.groups} groups.")
        shape = (*window.size, images.shape[3] // self.groups, self.filters)
        kernel = scope._weight_from(self, "kernel", shape[2 - self._rank :])
        return windows.conv(images, ops.reshape(kernel, shape), window)


@layer_class
class Conv2D(_Conv):
    """A 2-D convolution: `activation(cross_correlation(x, kernel) + bias)`.

    Args:
        filters: The number of output channels.
        kernel_size: The window's size, as one number or (height, width).
        strides: The distance between windows, in the same form.
        padding: "valid" for none, or "same" for zeros that give an output of `ceil(size / stride)`. An odd
            pixel of padding goes after the image.
        dilation_rate: The distance between the pixels of a window, as one number or (height, width).
        groups: The number of equal groups of channels. A filter reads only the channels of its group.
        activation: A name or a function of ops, as for `Dense`.
        use_bias: Whether to add a bias.
        kernel_initializer: The kernel's initializer, as for `Dense`.
        bias_initializer: The bias's initializer.
        kernel_regularizer, bias_regularizer: Penalties, as for `Dense`.
        kernel_constraint, bias_constraint: Constraints, as for `Dense`.

    Shapes:
        (rows, height, width, channels) -> (rows, new height, new width, filters). With "valid" padding, a
        length becomes `(length - dilation * (size - 1) - 1) // stride + 1`.

    Weights:
        kernel: (window height, window width, channels / groups, filters), by default Glorot uniform.
        bias: (filters,), by default zeros.

    Example:
        >>> ad.Conv2D(16, 3, activation="relu")(ad.Input((28, 28, 1))).shape[1:]
        (26, 26, 16)
    """

    _rank = 2

    def build(self, x: Value, scope: Scope) -> Value:
        return _bias_and_activation(self, self._correlate(x, scope), scope)


@layer_class
class Conv1D(_Conv):
    """A convolution along time: `activation(cross_correlation(x, kernel) + bias)`.

    The masked steps of a padded sequence read as zeros, and the output is masked too.

    Args:
        filters: The number of output features.
        kernel_size: The number of steps in a window.
        strides: The distance between windows.
        padding: "valid" for none, "same" for zeros on both sides, or "causal" for zeros before the sequence,
            so that no output depends on a later step.
        dilation_rate: The distance between the steps of a window.
        groups: The number of equal groups of features. A filter reads only the features of its group.
        activation: A name or a function of ops, as for `Dense`.
        use_bias: Whether to add a bias.
        kernel_initializer: The kernel's initializer, as for `Dense`.
        bias_initializer: The bias's initializer.
        kernel_regularizer, bias_regularizer: Penalties, as for `Dense`.
        kernel_constraint, bias_constraint: Constraints, as for `Dense`.

    Shapes:
        (rows, time, features) -> (rows, new time, filters). The new time is `ceil(time / strides)`, or with
        "valid" padding `(time - dilation_rate * (kernel_size - 1) - 1) // strides + 1`.

    Weights:
        kernel: (kernel_size, features / groups, filters), by default Glorot uniform.
        bias: (filters,), by default zeros.

    Example:
        >>> ad.Conv1D(8, 5, padding="causal")(ad.Input((100, 3))).shape[1:]
        (100, 8)
    """

    _rank = 1
    _applies_mask = True

    def build(self, x: Value, scope: Scope) -> Value:
        def correlate(images: Value, _: Value | None) -> Value:
            return self._correlate(images, scope)

        if scope.mask is not None:
            x = fill_padding(x, scope.mask)
        y = slide_in_time(x, _window(self, 1), self.padding.lower(), scope, correlate)
        if scope.mask is not None:  # A user's activation may reduce over time.
            y = Masked(y, {1: scope.mask}).node()
        return _bias_and_activation(self, y, scope)


@layer_class
class DepthwiseConv2D(Layer):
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
        _window(self, 2)
        padding_mode(self.padding)

    def build(self, x: Value, scope: Scope) -> Value:
        window = padded_window(_window(self, 2), self.padding.lower(), x)
        shape = (*window.size, x.shape[3], self.depth_multiplier)
        kernel = ops.reshape(
            scope._weight_from(self, "depthwise", shape, name="kernel"), (*window.size, 1, -1)
        )
        return _bias_and_activation(self, windows.conv(x, kernel, window), scope)


def _as_pair(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence) else [value, value]


def _check_widths(widths: list[list[Any]], axes: int, padding: object, forms: str) -> None:
    """Raise unless `widths`, made from the argument `padding`, has (before, after) for this many axes."""
    if len(widths) != axes or not all(len(w) == 2 and are_whole_numbers(w) and min(w) >= 0 for w in widths):
        raise AdamasError(f"padding must be {forms}, in whole numbers of at least 0, but is {padding!r}.")


@layer_class
class ZeroPadding1D(Layer):
    """Adds steps of zeros before and after a sequence. They count as real steps, not as masked ones.

    Args:
        padding: The number of steps on each side, or (before, after).

    Shapes:
        (rows, time, features) -> (rows, before + time + after, features)

    Example:
        >>> ad.ZeroPadding1D((2, 0))(ad.Input((10, 3))).shape[1:]
        (12, 3)
    """

    padding: int | Sequence[int] = 1

    def _check_arguments(self) -> None:
        _check_widths([_as_pair(self.padding)], 1, self.padding, "one number or (before, after)")

    def build(self, x: Value, scope: Scope) -> Value:
        check_sequence(x)
        return ops.pad(x, [(0, 0), _as_pair(self.padding), (0, 0)])


@layer_class
class ZeroPadding2D(Layer):
    """Adds a border of zeros to an image.

    Args:
        padding: The number of pixels on every side, or (vertical, horizontal), or
            ((top, bottom), (left, right)).

    Shapes:
        (rows, height, width, channels) -> (rows, top + height + bottom, left + width + right, channels)

    Example:
        >>> ad.ZeroPadding2D((1, 2))(ad.Input((28, 28, 1))).shape[1:]
        (30, 32, 1)
    """

    padding: int | Sequence[int | Sequence[int]] = (1, 1)

    def _widths(self) -> list[list[int]]:
        return [_as_pair(widths) for widths in _as_pair(self.padding)]

    def _check_arguments(self) -> None:
        _check_widths(
            self._widths(), 2, self.padding, "one number, (height, width) or ((top, bottom), (left, right))"
        )

    def build(self, x: Value, scope: Scope) -> Value:
        image_size(x)
        return ops.pad(x, [(0, 0), *self._widths(), (0, 0)])
