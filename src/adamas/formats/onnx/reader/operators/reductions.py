"""Reductions, global pools, argmax and softmax."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import indices_along
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.registry import ANY_DTYPE, FLOATS, NUMBERS, operator
from adamas.formats.onnx.reader.symbolic_lengths import product
from adamas.formats.onnx.reader.tensors import Dynamic, Tensor
from adamas.graph import composites, ops, views
from adamas.graph.value import Value

Reduction = Callable[[Value, list[int]], Value]
"""Reduces a value over these axes, and keeps them with length 1."""

sum_of = partial(ops.sum, keepdims=True)
mean_of = partial(ops.mean, keepdims=True)
_max_of = partial(ops.max, keepdims=True)
_min_of = partial(ops.min, keepdims=True)


def _log_sum_exp(x: Value, value_axes: list[int]) -> Value:
    largest = ops.stop_gradient(_max_of(x, value_axes))
    largest = ops.where(abs(largest) < math.inf, largest, 0)
    return ops.log(sum_of(ops.exp(x - largest), value_axes)) + largest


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
_register_reduction("ReduceLogSumExp", _log_sum_exp)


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
_register_softmax(
    "LogSoftmax", lambda x: composites.shifted(x) - ops.log(sum_of(ops.exp(composites.shifted(x)), -1))
)
