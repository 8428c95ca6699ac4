"""Transposed convolutions, which enlarge sequences, images and volumes with learned kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace

from adamas.arguments import per_axis, whole_number
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.spatial import windows
from adamas.graph.spatial.windows import Window
from adamas.graph.value import Shape, Value
from adamas.nn.activations import ActivationLike
from adamas.nn.constraints import ConstraintLike
from adamas.nn.initializers import InitializerLike
from adamas.nn.layer import layer_class
from adamas.nn.layers.spatial.convolution import Convolution
from adamas.nn.layers.spatial.windows import check_rank, padding_mode, repeated
from adamas.nn.padding import check_not_concatenated
from adamas.nn.regularizers import RegularizerLike
from adamas.nn.scope import Scope


def _cropped_ends(span: int, stride: int, padding: str, extra: int | None) -> tuple[int, int]:
    """Return how much Keras crops from each end of an axis. A negative amount at the far end is added."""
    if padding == "valid":
        return 0, min(span - stride, 0) if extra is None else -extra
    total = span - stride if extra is None else span - span % 2 - extra
    before = max(total // 2, 0)
    return before, total - before


def cropping_window(
    rank: int, window: Window, padding: str, output_padding: int | Sequence[int] | None
) -> tuple[Window, Shape]:
    """Return the window with its cropping, and the pixels that are added at the end of each axis."""
    extras: Sequence[int | None] = (None,) * window.rank
    if output_padding is not None:
        given = per_axis("output_padding", output_padding, rank, 0)
        if any(n >= stride for n, stride in zip(given, window.strides[-rank:], strict=True)):
            raise AdamasError(f"output_padding must be less than the strides, but is {output_padding}.")
        extras = (None, *given) if rank == 1 else given
    ends = [_cropped_ends(window.span(i), window.strides[i], padding, n) for i, n in enumerate(extras)]
    before, after = zip(*ends, strict=True)
    window = replace(window, before=before, after=tuple(max(n, 0) for n in after))
    return window, tuple(max(-n, 0) for n in after)


@layer_class
class _ConvTranspose(Convolution):
    """The arguments and the body that the transposed convolutions share."""

    filters: int
    kernel_size: int | Sequence[int]
    strides: int | Sequence[int] = 1
    padding: str = "valid"
    output_padding: int | Sequence[int] | None = None
    _: KW_ONLY
    dilation_rate: int | Sequence[int] = 1
    activation: ActivationLike = None
    use_bias: bool = True
    kernel_initializer: InitializerLike = "glorot_uniform"
    bias_initializer: InitializerLike = "zeros"
    kernel_regularizer: RegularizerLike = None
    bias_regularizer: RegularizerLike = None
    kernel_constraint: ConstraintLike = None
    bias_constraint: ConstraintLike = None

    def _check_arguments(self) -> None:
        whole_number("filters", self.filters)
        self._geometry()

    def _geometry(self) -> tuple[Window, Shape]:
        return cropping_window(self._rank, self._window(), padding_mode(self.padding), self.output_padding)

    def _slide(self, x: Value, scope: Scope) -> Value:
        check_rank(x, self._rank)
        window, extra = self._geometry()
        kernel = self._kernel(scope, "kernel", (*window.size, self.filters, x.shape[-1]))
        if self._rank > 1:
            return windows.conv_transpose(x, kernel, window, extra)
        if scope.mask is not None:
            if window.span(1) + extra[1] - window.before[1] - window.after[1] != window.strides[1]:
                raise AdamasError(
                    'A masked sequence must give `strides` steps for each of its own. Use padding="same", '
                    "without output_padding."
                )
            check_not_concatenated(scope.mask, "a window over time")
            scope.mask = repeated(scope.mask, window.strides[1:]) > 0
        y = windows.conv_transpose(x[:, None], kernel, window, extra)
        return ops.reshape(y, (-1, *y.shape[2:]))


@layer_class
class Conv2DTranspose(_ConvTranspose):
    """The transpose of a 2-D convolution: each pixel adds a multiple of the kernel to one patch.

    Args:
        filters: The number of output channels.
        kernel_size: The patch's size, as one number or (height, width).
        strides: The distance between patches, and so the factor by which the image grows, in the same form.
        padding: "same" crops the result to `length * stride`. "valid" keeps all of it.
        output_padding: The pixels to add at the end of each axis, fewer than its stride. It chooses among the
            sizes that a `Conv2D` with these arguments would take to the input's size.
        dilation_rate: The distance between the pixels of a patch, as one number or (height, width).
        activation: A name or a function of ops, as for `Dense`.
        use_bias: Whether to add a bias.
        kernel_initializer, bias_initializer: Initializers, as for `Dense`.
        kernel_regularizer, bias_regularizer: Penalties, as for `Dense`.
        kernel_constraint, bias_constraint: Constraints, as for `Dense`.

    Shapes:
        (rows, height, width, channels) -> (rows, new height, new width, filters). With "valid" padding and a
        patch that spans `n` pixels, a length becomes `(length - 1) * stride + max(n, stride)`.

    Weights:
        kernel: (patch height, patch width, filters, channels), by default Glorot uniform.
        bias: (filters,), by default zeros.

    Example:
        >>> ad.Conv2DTranspose(8, 3, strides=2, padding="same")(ad.Input((14, 14, 16))).shape[1:]
        (28, 28, 8)
    """

    _rank = 2


@layer_class
class Conv1DTranspose(_ConvTranspose):
    """The transpose of a convolution along time.

    The masked steps of a padded sequence read as zeros, and each gives `strides` masked steps. That needs a
    result of `time * strides` steps, as "same" padding gives.

    Args:
        filters, padding: As for `Conv2DTranspose`.
        kernel_size, strides, output_padding, dilation_rate: As for `Conv2DTranspose`, each one number.
        activation, use_bias: As for `Dense`.
        kernel_initializer, bias_initializer: Initializers, as for `Dense`.
        kernel_regularizer, bias_regularizer: Penalties, as for `Dense`.
        kernel_constraint, bias_constraint: Constraints, as for `Dense`.

    Shapes:
        (rows, time, features) -> (rows, new time, filters)

    Weights:
        kernel: (kernel_size, filters, features), by default Glorot uniform.
        bias: (filters,), by default zeros.

    Example:
        >>> ad.Conv1DTranspose(4, 5, strides=2)(ad.Input((10, 3))).shape[1:]
        (23, 4)
    """

    _rank = 1
    _applies_mask = True


@layer_class
class Conv3DTranspose(_ConvTranspose):
    """The transpose of a 3-D convolution.

    Args:
        filters, padding: As for `Conv2DTranspose`.
        kernel_size, strides, output_padding, dilation_rate: As for `Conv2DTranspose`, for three axes.
        activation, use_bias: As for `Dense`.
        kernel_initializer, bias_initializer: Initializers, as for `Dense`.
        kernel_regularizer, bias_regularizer: Penalties, as for `Dense`.
        kernel_constraint, bias_constraint: Constraints, as for `Dense`.

    Shapes:
        (rows, depth, height, width, channels) -> (rows, new depth, new height, new width, filters)

    Weights:
        kernel: (patch depth, height, width, filters, channels), by default Glorot uniform.
        bias: (filters,), by default zeros.

    Example:
        >>> ad.Conv3DTranspose(8, 2, strides=2)(ad.Input((4, 4, 4, 16))).shape[1:]
        (8, 8, 8, 8)
    """

    _rank = 3
