"""Convolutions, for sequences and for channels-last images and volumes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, ClassVar

from adamas.arguments import whole_number
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.spatial import windows
from adamas.graph.spatial.windows import Window
from adamas.graph.value import Shape, Value
from adamas.nn.activations import ActivationLike, activate
from adamas.nn.constraints import ConstraintLike
from adamas.nn.initializers import InitializerLike
from adamas.nn.layer import Layer, layer_class
from adamas.nn.layers.spatial.windows import conv_window, padded_window, padding_mode, slide_in_time
from adamas.nn.masks import Masked
from adamas.nn.padding import fill_padding
from adamas.nn.regularizers import RegularizerLike
from adamas.nn.scope import Scope


class Convolution(Layer):
    """What all the convolutions share. Each has these arguments, though in an order of its own."""

    _rank: ClassVar[int]

    if TYPE_CHECKING:
        kernel_size: int | Sequence[int]
        strides: int | Sequence[int]
        padding: str
        dilation_rate: int | Sequence[int]
        activation: ActivationLike
        use_bias: bool

    def _window(self) -> Window:
        return conv_window(self._rank, self.kernel_size, self.strides, self.dilation_rate)

    def _check_arguments(self) -> None:
        self._window()
        padding_mode(self.padding, allow_causal=self._rank == 1)

    def _kernel(self, scope: Scope, argument: str, shape: Shape, name: str = "kernel") -> Value:
        """Declare a kernel, which for sequences lacks the height, and return it with this shape."""
        return ops.reshape(scope._weight_from(self, argument, shape[self._rank == 1 :], name=name), shape)

    def _correlate(self, images: Value, window: Window, scope: Scope) -> Value:
        """Apply the kernels to images or volumes, with a window that has its padding."""
        raise NotImplementedError

    def _slide(self, x: Value, scope: Scope) -> Value:
        """Return the result before its bias and activation."""
        window, padding = self._window(), self.padding.lower()

        def correlate(images: Value, _: Value | None = None) -> Value:
            return self._correlate(images, padded_window(window, padding, images), scope)

        return slide_in_time(x, window, padding, scope, correlate) if self._rank == 1 else correlate(x)

    def build(self, x: Value, scope: Scope) -> Value:
        mask = scope.mask if self._applies_mask else None
        y = self._slide(x if mask is None else fill_padding(x, mask), scope)
        if mask is not None and scope.mask is not None:  # A user's activation may reduce over time.
            y = Masked(y, {1: scope.mask}).node()
        if self.use_bias:
            y = y + scope._weight_from(self, "bias", y.shape[-1:])
        return activate(y, self.activation)


@layer_class
class _Conv(Convolution):
    """The arguments and the correlation that `Conv1D`, `Conv2D` and `Conv3D` share."""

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
        super()._check_arguments()

    def _correlate(self, images: Value, window: Window, scope: Scope) -> Value:
        channels = images.shape[-1]
        if channels % self.groups:
            raise AdamasError(f"{channels} channels cannot be shared equally by {self.groups} groups.")
        kernel = self._kernel(scope, "kernel", (*window.size, channels // self.groups, self.filters))
        return windows.conv(images, kernel, window)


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


@layer_class
class Conv3D(_Conv):
    """A 3-D convolution: `activation(cross_correlation(x, kernel) + bias)`.

    Args:
        filters, padding, groups: As for `Conv2D`.
        kernel_size, strides, dilation_rate: As for `Conv2D`, each one number or (depth, height, width).
        activation, use_bias: As for `Dense`.
        kernel_initializer, bias_initializer: Initializers, as for `Dense`.
        kernel_regularizer, bias_regularizer: Penalties, as for `Dense`.
        kernel_constraint, bias_constraint: Constraints, as for `Dense`.

    Shapes:
        (rows, depth, height, width, channels) -> (rows, new depth, new height, new width, filters)

    Weights:
        kernel: (window depth, height, width, channels / groups, filters), by default Glorot uniform.
        bias: (filters,), by default zeros.

    Example:
        >>> ad.Conv3D(16, 3, activation="relu")(ad.Input((32, 32, 32, 1))).shape[1:]
        (30, 30, 30, 16)
    """

    _rank = 3
