"""Reductions, softmax and normalization."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import combined
from adamas.formats.onnx.reader.builder import Builder
from adamas.formats.onnx.reader.lengths import product
from adamas.formats.onnx.reader.registry import ANY_KIND, FLOATS, NUMBERS, operator
from adamas.formats.onnx.reader.tensors import Flow, Tensor, axes_of, axis_of, flowing, known, squeezed
from adamas.graph import composites, ops, primitives, views
from adamas.graph.batch_norm import SETTLED, batch_norm
from adamas.graph.value import Value
from adamas.nn.network import Role

Reduction = Callable[[Value, list[int]], Value]
_sum, _mean, _max, _min = (partial(each, keepdims=True) for each in (ops.sum, ops.mean, ops.max, ops.min))


def _log_sum_exp(x: Value, places: list[int]) -> Value:
    top = ops.stop_gradient(_max(x, places))
    top = ops.where(abs(top) < math.inf, top, 0)
    return ops.log(_sum(ops.exp(x - top), places)) + top


def reduced(x: Flow, function: Reduction, axes: Sequence[int], keepdims: int = 1) -> Flow:
    x, places = x.along(axes)
    y = x.holding(function(x.value, places))
    return y if keepdims else flowing(squeezed(y, axes))


def _reduction(name: str, function: Reduction, kinds: frozenset[str] = FLOATS) -> None:
    @operator(name, kinds)
    def convert(
        _: Builder,
        x: Tensor,
        axes: Tensor | Sequence[int] = (),
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Flow:
        chosen = axes_of(axes, len(x.shape)) or range(0 if noop_with_empty_axes else len(x.shape))
        return reduced(flowing(x), function, chosen, keepdims)


_reduction("ReduceSum", _sum, NUMBERS)
_reduction("ReduceMean", _mean)
_reduction("ReduceMax", _max, ANY_KIND)
_reduction("ReduceMin", _min, ANY_KIND)
_reduction("ReduceL1", lambda x, places: _sum(abs(x), places))
_reduction("ReduceL2", lambda x, places: ops.sqrt(_sum(x * x, places)))
_reduction("ReduceSumSquare", lambda x, places: _sum(x * x, places))
_reduction("ReduceLogSum", lambda x, places: ops.log(_sum(x, places)))
_reduction("ReduceLogSumExp", _log_sum_exp)


@operator("GlobalAveragePool")
def global_average_pool(_: Builder, x: Flow) -> Flow:
    return reduced(x, _mean, range(2, len(x.shape)))


@operator("GlobalMaxPool")
def global_max_pool(_: Builder, x: Flow) -> Flow:
    return reduced(x, _max, range(2, len(x.shape)))


def _place_of(name: str, extreme: Reduction) -> None:
    @operator(name, ANY_KIND)
    def convert(_: Builder, x: Flow, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Flow:
        axis = axis_of(axis, len(x.shape))

        def find(value: Value, places: list[int]) -> Value:
            if (count := int(x.shape[axis])) > views.MAX_TABLE_ROWS:
                raise AdamasError(f"its axis is longer than the limit of {views.MAX_TABLE_ROWS:,}.")
            numbers = ops.reshape(primitives.positions(count), (count, *[1] * (value.ndim - places[0] - 1)))
            is_best = ops.equal(value, extreme(value, places))
            found = ops.where(is_best, numbers, 0 if select_last_index else count - 1)
            return (_max if select_last_index else _min)(found, places)

        return replace(reduced(x, find, [axis], keepdims), kind="int64")


_place_of("ArgMax", _max)
_place_of("ArgMin", _min)


def _over_last_axis(name: str, function: Callable[[Value], Value]) -> None:
    @operator(name)
    def convert(builder: Builder, x: Flow, *, axis: int | None = None) -> Flow:
        shape, is_old = x.shape, builder.opset < 13
        axis = axis_of((1 if is_old else -1) if axis is None else axis, len(shape))
        if is_old:  # It took all the axes from this one on as one.
            x = x.reshaped([*shape[:axis], product(shape[axis:])])
        x, _ = x.along([axis], last=True)
        return x.holding(function(x.value)).reshaped(shape) if is_old else x.holding(function(x.value))


_over_last_axis("Softmax", lambda x: ops.exp(x - x) if x.shape[-1] == 1 else ops.softmax(x))
_over_last_axis(
    "LogSoftmax", lambda x: composites.shifted(x) - ops.log(_sum(ops.exp(composites.shifted(x)), -1))
)


@operator("BatchNormalization")
def batch_normalization(
    builder: Builder,
    data: Tensor,
    *weights: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
) -> Flow:
    x, _ = flowing(data).along([1], last=True)
    gamma, beta, mean, variance = (known(weight, "weights") for weight in weights)
    is_fresh = not mean.array.any() and (variance.array == 1).all()
    held = [
        builder.weight("gamma", gamma),
        builder.weight("beta", beta),
        builder.weight("moving_mean", mean, role=Role.FIXED),
        builder.weight("moving_variance", variance, role=Role.FIXED),
        builder.weight("mass", mean, np.full(mean.array.shape, 0 if is_fresh else SETTLED), Role.HIDDEN),
    ]
    # A momentum of 1 keeps the statistics still, and the nearest that we take does the same in effect.
    return x.holding(batch_norm(x.value, *held, momentum=min(momentum, 1 - 2**-24), epsilon=epsilon))


def _normalized(x: Flow, axes: Sequence[int], epsilon: float, *, centre: bool = True) -> list[Flow]:
    """With the mean, and one over the deviation."""
    x, places = x.along(axes)
    mean = _mean(x.value, places)
    centred = x.value - mean if centre else x.value
    factor = 1 / ops.sqrt(_mean(centred * centred, places) + epsilon)
    return [x.holding(value) for value in (centred * factor, mean, factor)]


def _scaled(builder: Builder, x: Flow, scale: Tensor, bias: Tensor | None, ones: int = 0) -> Flow:
    for slot, function, weight in (("gamma", Value.__mul__, scale), ("beta", Value.__add__, bias)):
        if weight is not None:
            x = combined(builder, function, [x, weight.reshaped([*weight.shape, *[1] * ones])], slot)
    return x


@operator("LayerNormalization")
def layer_normalization(
    builder: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> list[Flow]:
    axes = range(axis_of(axis, len(x.shape)), len(x.shape))
    y, *statistics = _normalized(flowing(x), axes, epsilon)
    return [_scaled(builder, y, scale, bias), *statistics]


@operator("RMSNormalization")
def rms_normalization(
    builder: Builder,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Flow:
    axes = range(axis_of(axis, len(x.shape)), len(x.shape))
    return _scaled(builder, _normalized(flowing(x), axes, epsilon, centre=False)[0], scale, None)


@operator("InstanceNormalization")
def instance_normalization(
    builder: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Flow:
    rank = len(x.shape)
    return _scaled(builder, _normalized(flowing(x), range(2, rank), epsilon)[0], scale, bias, rank - 2)


@operator("GroupNormalization")
def group_normalization(
    builder: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Flow:
    rows, channels, *image = x.shape
    y = flowing(x).reshaped([rows, num_groups, int(channels) // num_groups, *image])
    y = _normalized(y, range(2, len(y.shape)), epsilon)[0]
    if builder.opset < 21:  # It had a scale for each group, not for each channel.
        return _scaled(builder, y, scale, bias, len(image) + 1).reshaped(x.shape)
    return _scaled(builder, y.reshaped(x.shape), scale, bias, len(image))


@operator("LpNormalization")
def lp_normalization(_: Builder, x: Flow, *, axis: int = -1, p: Literal[1, 2] = 2) -> Flow:
    x, places = x.along([axis_of(axis, len(x.shape))])
    total = _sum(abs(x.value) ** p, places)
    return x.holding(x.value / ops.where(ops.equal(total, 0), 1, total) ** (1 / p))


@operator("LRN")
def local_response(
    _: Builder, x: Flow, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Flow:
    if not 1 <= size <= 64:
        raise AdamasError(f"its size is {size}, but must be from 1 to 64.")
    x, (place,) = x.along([1])
    squares = views.padded(x.value * x.value, place, (size - 1) // 2, size // 2)
    first, *rest = (views.sliced(squares, place, (n, n + int(x.shape[1]), 1)) for n in range(size))
    return x.holding(x.value / (sum(rest, first) * (alpha / size) + bias) ** beta)
