"""Moving pixels between an image's height and width and its channels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from adamas.arguments import pair, per_axis
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.gradients import gradients
from adamas.graph.value import Value, parameter
from keras_adamas.src.errors import checking_arguments
from keras_adamas.src.operands import promote, wrap
from keras_adamas.src.ops.nn.layouts import Lengths, is_channels_first
from keras_adamas.src.tensor import Tensor

__all__ = ["depth_to_space", "fold", "space_to_depth", "unfold"]


def _unfolded(x: Value, kernel_size: Lengths, dilation: Lengths, padding: Lengths, stride: Lengths) -> Value:
    x = ops.pad(x, [(0, 0), (0, 0), *((n, n) for n in per_axis("padding", padding, 2, 0))])
    windows = pair("kernel_size", kernel_size), pair("dilation", dilation), pair("stride", stride)
    for axis, size, gap, step in zip((2, 4), *windows, strict=True):
        starts = np.arange(0, x.shape[axis] - (size - 1) * gap, step)
        if not starts.size:
            raise AdamasError(
                f"A kernel of size {kernel_size} and dilation {dilation} does not fit the image."
            )
        x = ops.take(x, gap * np.arange(size)[:, None] + starts, axis)  # type: ignore[arg-type]
    x = ops.swapaxes(x, 3, 4)
    return ops.reshape(x, (x.shape[0], math.prod(x.shape[1:4]), -1))


@checking_arguments
def unfold(
    input: Any, kernel_size: Lengths, dilation: Lengths = 1, padding: Lengths = 0, stride: Lengths = 1
) -> Tensor:
    (x,), dtype = promote(input)
    return wrap(_unfolded(x, kernel_size, dilation, padding, stride), dtype)


@checking_arguments
def fold(
    x: Any,
    output_size: Lengths,
    kernel_size: Lengths,
    dilation: Lengths = 1,
    padding: Lengths = 0,
    stride: Lengths = 1,
) -> Tensor:
    """Add the patches up where they came from, which is the transpose of `unfold`."""
    (patches,), dtype = promote(x)
    channels = patches.shape[1] // math.prod(pair("kernel_size", kernel_size))
    images = parameter("images", (patches.shape[0], max(channels, 1), *pair("output_size", output_size)))
    unfolded = _unfolded(images, kernel_size, dilation, padding, stride)
    if unfolded.shape != patches.shape:
        raise AdamasError(f"These settings fold patches of shape {unfolded.shape}, but got {patches.shape}.")
    return wrap(gradients(unfolded, [images], ops.cast(patches, "float32"))[0], dtype)


def _rearranged(x: Any, split: Sequence[int], order: Sequence[int], merged: Sequence[int]) -> Tensor:
    (value,), dtype = promote(x)
    blocks = ops.transpose(ops.reshape(value, (value.shape[0], *split)), (0, *order))
    return wrap(ops.reshape(blocks, (value.shape[0], *merged)), dtype)


@checking_arguments
def depth_to_space(x: Any, block_size: int, data_format: str = "channels_last") -> Tensor:
    n = block_size
    if is_channels_first(data_format):
        _, _, height, width = x.shape
        return _rearranged(x, (-1, n, n, height, width), (1, 4, 2, 5, 3), (-1, height * n, width * n))
    _, height, width, _ = x.shape
    return _rearranged(x, (height, width, n, n, -1), (1, 3, 2, 4, 5), (height * n, width * n, -1))


@checking_arguments
def space_to_depth(x: Any, block_size: int, data_format: str = "channels_last") -> Tensor:
    n = block_size
    if is_channels_first(data_format):
        height, width = x.shape[2] // n, x.shape[3] // n
        return _rearranged(x, (x.shape[1], height, n, width, n), (1, 3, 5, 2, 4), (-1, height, width))
    height, width = x.shape[1] // n, x.shape[2] // n
    return _rearranged(x, (height, n, width, n, x.shape[3]), (1, 3, 2, 4, 5), (height, width, -1))
