"""The convolutions, of sequences, images and volumes."""

from functools import partial
from typing import Any

from keras.src.backend.common import backend_utils
from keras.src.backend.config import standardize_data_format

from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.spatial import windows
from adamas.graph.spatial.windows import Window
from adamas.graph.value import Value
from adamas.nn.layers.spatial.transposed import cropping_window
from adamas.nn.layers.spatial.windows import conv_window, padded_window, padding_mode
from keras_adamas.src.errors import checking_arguments
from keras_adamas.src.operands import convert_to_tensor, value_of, wrap
from keras_adamas.src.ops.arguments import plain
from keras_adamas.src.ops.nn.layouts import Lengths, slide
from keras_adamas.src.tensor import Tensor

__all__ = ["conv", "conv_transpose", "depthwise_conv", "separable_conv"]


def _window(x: Value, kernel: Value, strides: Lengths, dilation_rate: Lengths) -> Window:
    if kernel.ndim != x.ndim or not 3 <= x.ndim <= 5:
        raise AdamasError(
            f"A convolution takes an input and a kernel that both have 3, 4 or 5 axes, but got {x.shape} and "
            f"{kernel.shape}."
        )
    return conv_window(x.ndim - 2, kernel.shape[:-2], *plain("conv", [strides, dilation_rate]))


@checking_arguments
def conv(
    inputs: Any,
    kernel: Any,
    strides: Lengths = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Lengths = 1,
) -> Tensor:
    kernel = convert_to_tensor(kernel)
    x = value_of(inputs, kernel.dtype)
    window, mode = _window(x, kernel.value, strides, dilation_rate), padding_mode(padding)

    def correlate(images: Value, weights: Value) -> Value:
        return windows.conv(images, weights, padded_window(window, mode, images))

    return wrap(slide(correlate, x, data_format, kernel.value), kernel.dtype)


def depthwise_conv(
    inputs: Any,
    kernel: Any,
    strides: Lengths = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Lengths = 1,
) -> Tensor:
    inputs, kernel = convert_to_tensor(inputs), convert_to_tensor(kernel)
    backend_utils.check_conv_input_channels(inputs, kernel, standardize_data_format(data_format))
    by_channel = wrap(ops.reshape(kernel.value, (*kernel.shape[:-2], 1, -1)), kernel.dtype)
    return conv(inputs, by_channel, strides, padding, data_format, dilation_rate)


def separable_conv(
    inputs: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Lengths = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Lengths = 1,
) -> Tensor:
    y = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(y, pointwise_kernel, data_format=data_format)


@checking_arguments
def conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Lengths = 1,
    padding: str = "valid",
    output_padding: Lengths | None = None,
    data_format: str | None = None,
    dilation_rate: Lengths = 1,
) -> Tensor:
    kernel = convert_to_tensor(kernel)
    x = value_of(inputs, kernel.dtype)
    backend_utils.check_conv_transpose_input_channels(x, kernel, standardize_data_format(data_format))
    window = _window(x, kernel.value, strides, dilation_rate)
    window, extra = cropping_window(x.ndim - 2, window, padding_mode(padding), plain("conv", output_padding))
    y = slide(partial(windows.conv_transpose, window=window, extra=extra), x, data_format, kernel.value)
    return wrap(y, kernel.dtype)
