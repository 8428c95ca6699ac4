"""Reductions, running sums, global pools, softmax, and the operators that make or use indices."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import apply_elementwise, indices_along
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.registry import ANY_DTYPE, FLOATS, NUMBERS, operator
from adamas.formats.onnx.reader.symbolic_lengths import product
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor, require_constant
from adamas.graph import ops, views
from adamas.graph.value import Value

Reduction = Callable[[Value, list[int]], Value]
"""Reduces a value over these axes, and keeps them with length 1."""

sum_of = partial(ops.sum, keepdims=True)
mean_of = partial(ops.mean, keepdims=True)
_max_of = partial(ops.max, keepdims=True)
_min_of = partial(ops.min, keepdims=True)


def reduce_axes(x: Dynamic, function: Reduction, axes: Sequence[int], keepdims: int = 1) -> Dynamic:
    x, value_axes = x.for_op_along(axes)
    y = x.with_value(function(x.value, value_axes))
    return y if keepdims else y.squeezed(axes)


def _register_reduction(name: str, function: Reduction, dtypes: frozenset[str] = FLOATS) -> None:
    @operator(name, dtypes)
    def convert(
        x: Dynamic, axes: Tensor | Sequence[int] = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Dynamic:
        chosen = x.axes(axes) or range(0 if noop_with_empty_axes else x.ndim)
        return reduce_axes(x, function, chosen, keepdims)


_register_reduction("ReduceSum", sum_of, NUMBERS)
_register_reduction("ReduceMean", mean_of)
_register_reduction("ReduceMax", _max_of, ANY_DTYPE)
_register_reduction("ReduceMin", _min_of, ANY_DTYPE)
_register_reduction("ReduceL1", lambda x, axes: sum_of(abs(x), axes))
_register_reduction("ReduceL2", lambda x, axes: ops.sqrt(sum_of(x * x, axes)))
_register_reduction("ReduceSumSquare", lambda x, axes: sum_of(x * x, axes))
_register_reduction("ReduceLogSum", lambda x, axes: ops.log(sum_of(x, axes)))
_register_reduction("ReduceLogSumExp", partial(ops.logsumexp, keepdims=True))


@operator("CumSum", NUMBERS)
def cumsum(x: Dynamic, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Dynamic:
    x, (value_axis,) = x.for_op_along(x.axes(axis))
    value = views.flip(x.value, value_axis) if reverse else x.value
    if exclusive:
        value = views.sliced(views.padded(value, value_axis, 1, 0), value_axis, (0, -1, 1))
    sums = ops.cumsum(value, value_axis)
    return x.with_value(views.flip(sums, value_axis) if reverse else sums)


@operator("GlobalAveragePool")
def global_average_pool(x: Dynamic) -> Dynamic:
    return reduce_axes(x, mean_of, range(2, x.ndim))


@operator("GlobalMaxPool")
def global_max_pool(x: Dynamic) -> Dynamic:
    return reduce_axes(x, _max_of, range(2, x.ndim))


def _register_arg_extreme(name: str, extreme: Reduction) -> None:
    @operator(name, ANY_DTYPE)
    def convert(x: Dynamic, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Dynamic:
        axis = x.axis(axis)

        def find(value: Value, value_axes: list[int]) -> Value:
            if (count := int(x.shape[axis])) > views.MAX_TABLE_ROWS:
                raise AdamasError(f"its axis is longer than the limit of {views.MAX_TABLE_ROWS:,}.")
            indices = indices_along(value, value_axes[0], count)
            is_best = ops.equal(value, extreme(value, value_axes))
            candidates = ops.where(is_best, indices, 0 if select_last_index else count - 1)
            return (_max_of if select_last_index else _min_of)(candidates, value_axes)

        return replace(reduce_axes(x, find, [axis], keepdims), dtype="int64")


_register_arg_extreme("ArgMax", _max_of)
_register_arg_extreme("ArgMin", _min_of)


def _positions(builder: NetworkBuilder, count: int, later_axes: int) -> Constant:
    builder.charge([count])
    return Constant(np.arange(count).reshape(count, *[1] * later_axes))


def _is_at(index: Value, position: Value, count: int) -> Value:
    return ops.equal(ops.where(index < 0, index + count, index), position)


@operator("OneHot", NUMBERS)
def one_hot(builder: NetworkBuilder, x: Dynamic, depth: Tensor, values: Tensor, *, axis: int = -1) -> Dynamic:
    axis, count = x.axis(axis, added=1), int(require_constant(depth, "depth").array.item())
    off, on = map(float, require_constant(values, "values").array)

    def encode(index: Value, position: Value) -> Value:
        return ops.where(_is_at(ops.sign(index) * ops.floor(abs(index)), position, count), on, off)

    operands: list[Tensor] = [x.unsqueezed([axis]), _positions(builder, count, x.ndim - axis)]
    return apply_elementwise(builder, encode, operands, dtype=values.dtype)


@operator("GatherElements", ANY_DTYPE)
def gather_elements(builder: NetworkBuilder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Dynamic:
    """An index outside the axis gives NaN."""
    axis = x.axis(axis)
    if indices.ndim != x.ndim or any(n != indices.shape[a] for a, n in enumerate(x.shape) if a != axis):
        raise AdamasError(
            f"its data {x.shape} and its indices {indices.shape} may differ only along its axis."
        )
    count = int(x.shape[axis])

    def pick(entry: Value, index: Value, position: Value) -> Value:
        picked = ops.where(_is_at(index, position, count), entry, 0)
        return ops.where((index >= -count) & (index < count), picked, math.nan)

    positions = _positions(builder, count, x.ndim - axis - 1)
    operands = [x.unsqueezed([axis]), indices.unsqueezed([axis + 1]), positions]
    return reduce_axes(
        apply_elementwise(builder, pick, operands, dtype=x.dtype), sum_of, [axis + 1], keepdims=0
    )


def _register_softmax(name: str, function: Callable[[Value], Value]) -> None:
    @operator(name)
    def convert(builder: NetworkBuilder, x: Dynamic, *, axis: int | None = None) -> Dynamic:
        shape = x.shape
        flattens = builder.opset < 13  # Then all the axes from `axis` on count as one.
        if axis is None:
            axis = 1 if flattens else -1
        axis = x.axis(axis)
        if flattens:
            x = x.reshaped([*shape[:axis], product(shape[axis:])])
        x, _ = x.for_op_along([axis], last=True)
        y = x.with_value(function(x.value))
        return y.reshaped(shape) if flattens else y


_register_softmax("Softmax", lambda x: ops.exp(x - x) if x.shape[-1] == 1 else ops.softmax(x))
_register_softmax("LogSoftmax", ops.log_softmax)
