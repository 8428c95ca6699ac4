"""Blurring and finding edges, as depthwise convolutions that take the outside of an image for 0."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from adamas.arguments import pair
from adamas.graph import ops, primitives
from adamas.graph.value import Value, array_constant
from keras_adamas.src.errors import checking_arguments
from keras_adamas.src.operands import promote, value_of, wrap
from keras_adamas.src.ops.arguments import plain
from keras_adamas.src.ops.image.batches import on_batch
from keras_adamas.src.ops.nn.convolution import depthwise_conv
from keras_adamas.src.tensor import Tensor

__all__ = ["gaussian_blur", "sobel_edges"]

_SOBEL = np.outer([-1, 0, 1], [1, 2, 1])


def _filtered(x: Value, kernel: Value) -> Value:
    """Correlate every channel with one kernel of shape (height, width)."""
    kernels = primitives.broadcast(kernel[..., None, None], (*kernel.shape, x.shape[3], 1))
    return depthwise_conv(wrap(x), wrap(kernels), padding="same", data_format="channels_last").value


def bell(distances: Value, sigma: Value) -> Value:
    return ops.exp(-0.5 * ops.square(distances / sigma))


@checking_arguments
def gaussian_blur(
    images: Any,
    kernel_size: int | Sequence[int] = (3, 3),
    sigma: Any = (1.0, 1.0),
    data_format: str | None = None,
) -> Tensor:
    def blur(x: Value) -> Value:
        sigmas = ops.broadcast_to(value_of(sigma, "float32"), (2,))
        for axis, size in enumerate(pair("kernel_size", plain("gaussian_blur", kernel_size))):
            weights = bell(primitives.positions(size) - (size - 1) / 2, sigmas[axis])
            x = _filtered(x, ops.expand_dims(weights / ops.sum(weights), 1 - axis))
        return x

    return on_batch(blur, images, data_format)


@checking_arguments
def sobel_edges(images: Any, data_format: str | None = None) -> Tensor:
    edges = [
        on_batch(lambda x, kernel=kernel: _filtered(x, array_constant(kernel)), images, data_format)  # type: ignore[misc]
        for kernel in (_SOBEL, _SOBEL.T)
    ]
    values, dtype = promote(*edges)
    return wrap(ops.stack(values, -1), dtype)
