"""Expanding a transposed convolution into primitives, none of which multiplies zeros between the pixels."""

import math
from collections.abc import Callable

from adamas.graph import ops, views
from adamas.graph.gradients import gradients
from adamas.graph.primitives import reshape
from adamas.graph.spatial import windows
from adamas.graph.spatial.windows import Window
from adamas.graph.value import Value, matmul, parameter
from adamas.graph.walk import rewrite, substitute


def expanded(value: Value, expand: Callable[[Value], Value]) -> Value:
    """Return the gradient of a convolution's input. `expand` gives that convolution in primitives."""
    (x, kernel), window = value.inputs, value.attrs["window"]
    is_plain = value.attrs["groups"] == 1 and not any(value.attrs["extra"])
    if is_plain and window == Window(window.size, window.size):
        return reshape(_in_blocks(x, kernel), value.shape)
    result, upstream = parameter("result", value.shape), parameter("upstream", x.shape)
    weights = parameter("weights", kernel.shape)
    gradient = gradients(expand(windows.conv(result, weights, window)), [result], upstream)
    return substitute(rewrite(gradient, _marked), {upstream: x, weights: kernel})[0]


def _marked(value: Value) -> Value:
    """Tell a GPU that it may compute this gradient by phases."""
    if value.op != "conv_input_grad":
        return value
    return Value(value.op, value.inputs, value.shape, value.dtype, **value.attrs, is_transposed=True)


def _in_blocks(x: Value, kernel: Value) -> Value:
    """Where windows tile the result, as in a U-Net, each pixel gives one block of it by a matmul."""
    rows, *image, width, channels = x.shape
    *size, line = (*kernel.shape[:-3], math.prod(kernel.shape[-3:-1]))
    blocks = matmul(x, ops.reshape(kernel, (-1, channels)), transposed=True)
    blocks = reshape(blocks, (rows, *image, width, *size, line))
    rank = len(size)
    pairs = (axis for i in range(1, rank + 1) for axis in (i, i + rank + 1))
    return views.transpose(blocks, (0, *pairs, rank + 1, 2 * rank + 2))
