"""Normalization operators."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import apply_elementwise
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.operators.reductions import mean_of, sum_of
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.tensors import Dynamic, Tensor, require_constant
from adamas.graph import ops, views
from adamas.graph.batch_norm import SETTLED, batch_norm
from adamas.graph.value import Value
from adamas.nn.network import Role


@operator("BatchNormalization")
def batch_normalization(
    builder: NetworkBuilder,
    x: Dynamic,
    *weights: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
) -> Dynamic:
    x, _ = x.for_op_along([1], last=True)
    gamma, beta, mean, variance = (require_constant(weight, "weights") for weight in weights)
    is_untrained = not mean.array.any() and (variance.array == 1).all()
    inputs = [
        builder.weight("gamma", gamma),
        builder.weight("beta", beta),
        builder.weight("moving_mean", mean, role=Role.FIXED),
        builder.weight("moving_variance", variance, role=Role.FIXED),
        builder.weight("mass", mean, np.full(mean.array.shape, 0 if is_untrained else SETTLED), Role.HIDDEN),
    ]
    # A momentum of 1, which fixes the statistics, is not allowed. The float32 just below it has that effect.
    return x.with_value(batch_norm(x.value, *inputs, momentum=min(momentum, 1 - 2**-24), epsilon=epsilon))


def _normalized(x: Dynamic, axes: Sequence[int], epsilon: float, *, centre: bool = True) -> list[Dynamic]:
    """Return `x` normalized over these axes, its mean, and the reciprocal of its standard deviation."""
    x, value_axes = x.for_op_along(axes)
    mean = mean_of(x.value, value_axes)
    centred = x.value - mean if centre else x.value
    factor = 1 / ops.sqrt(mean_of(centred * centred, value_axes) + epsilon)
    return [x.with_value(value) for value in (centred * factor, mean, factor)]


def _scale_and_shift(
    builder: NetworkBuilder, x: Dynamic, scale: Tensor, bias: Tensor | None, trailing_axes: int = 0
) -> Dynamic:
    """Multiply by `scale` and add `bias`, which are aligned with `x` before its last `trailing_axes`."""
    for weight_name, function, weight in (("gamma", Value.__mul__, scale), ("beta", Value.__add__, bias)):
        if weight is not None:
            x = apply_elementwise(
                builder, function, [x, weight.reshaped([*weight.shape, *[1] * trailing_axes])], weight_name
            )
    return x


@operator("LayerNormalization")
def layer_normalization(
    builder: NetworkBuilder,
    x: Dynamic,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> list[Dynamic]:
    y, *statistics = _normalized(x, range(x.axis(axis), x.ndim), epsilon)
    return [_scale_and_shift(builder, y, scale, bias), *statistics]


@operator("RMSNormalization")
def rms_normalization(
    builder: NetworkBuilder,
    x: Dynamic,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Dynamic:
    axes = range(x.axis(axis), x.ndim)
    return _scale_and_shift(builder, _normalized(x, axes, epsilon, centre=False)[0], scale, None)


@operator("InstanceNormalization")
def instance_normalization(
    builder: NetworkBuilder, x: Dynamic, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Dynamic:
    rank = x.ndim
    return _scale_and_shift(builder, _normalized(x, range(2, rank), epsilon)[0], scale, bias, rank - 2)


@operator("GroupNormalization")
def group_normalization(
    builder: NetworkBuilder,
    x: Dynamic,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Dynamic:
    rows, channels, *image = x.shape
    y = x.reshaped([rows, num_groups, int(channels) // num_groups, *image])
    y = _normalized(y, range(2, y.ndim), epsilon)[0]
    if builder.opset < 21:  # The scale is then for each group, and not for each channel.
        return _scale_and_shift(builder, y, scale, bias, len(image) + 1).reshaped(x.shape)
    return _scale_and_shift(builder, y.reshaped(x.shape), scale, bias, len(image))


@operator("LpNormalization")
def lp_normalization(x: Dynamic, *, axis: int = -1, p: Literal[1, 2] = 2) -> Dynamic:
    x, value_axes = x.for_op_along([x.axis(axis)])
    total = sum_of(abs(x.value) ** p, value_axes)
    return x.with_value(x.value / ops.where(ops.equal(total, 0), 1, total) ** (1 / p))


@operator("LRN")
def local_response(
    x: Dynamic, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Dynamic:
    if not 1 <= size <= 64:
        raise AdamasError(f"its size is {size}, but must be from 1 to 64.")
    x, (value_axis,) = x.for_op_along([1])
    squares = views.padded(x.value * x.value, value_axis, (size - 1) // 2, size // 2)
    first, *rest = (views.sliced(squares, value_axis, (n, n + int(x.shape[1]), 1)) for n in range(size))
    return x.with_value(x.value / (sum(rest, first) * (alpha / size) + bias) ** beta)
