"""Reductions, running sums, global pools and softmax."""

from collections.abc import Callable, Sequence
from functools import partial

from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.element_types import ANY_DTYPE, FLOATS, NUMBERS, wrapped
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.symbolic_lengths import as_scalar, product
from adamas.formats.onnx.reader.tensors import Dynamic, Tensor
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
    y = x.with_value(wrapped(function(x.value, value_axes), x.dtype))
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
_register_reduction("ReduceL1", lambda x, axes: sum_of(abs(x), axes), NUMBERS)
_register_reduction("ReduceL2", lambda x, axes: ops.sqrt(sum_of(x * x, axes)))
_register_reduction("ReduceSumSquare", lambda x, axes: sum_of(x * x, axes), NUMBERS)
_register_reduction("ReduceProd", partial(ops.prod, keepdims=True), NUMBERS)
_register_reduction("ReduceLogSum", lambda x, axes: ops.log(sum_of(x, axes)))
_register_reduction("ReduceLogSumExp", partial(ops.logsumexp, keepdims=True))


@operator("CumSum", NUMBERS)
def cumsum(x: Dynamic, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Dynamic:
    x, (value_axis,) = x.for_op_along(x.axes(axis))
    value = views.flip(x.value, value_axis) if reverse else x.value
    if exclusive:
        value = views.sliced(views.padded(value, value_axis, 1, 0), value_axis, (0, -1, 1))
    sums = wrapped(ops.cumsum(value, value_axis), x.dtype)
    return x.with_value(views.flip(sums, value_axis) if reverse else sums)


@operator("GlobalAveragePool")
def global_average_pool(x: Dynamic) -> Dynamic:
    return reduce_axes(x, mean_of, range(2, x.ndim))


@operator("GlobalMaxPool")
def global_max_pool(x: Dynamic) -> Dynamic:
    return reduce_axes(x, _max_of, range(2, x.ndim))


def _register_arg_extreme(name: str, function: Callable[..., Value]) -> None:
    @operator(name, ANY_DTYPE)
    def convert(x: Dynamic, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Dynamic:
        axis = x.axis(axis)
        x, (value_axis,) = x.for_op_along([axis])
        value = views.flip(x.value, value_axis) if select_last_index else x.value
        index = ops.cast(function(value, value_axis, keepdims=True), "int64")
        y = x.with_value(as_scalar(x.shape[axis] - 1) - index if select_last_index else index, "int64")
        return y if keepdims else y.squeezed([axis])


_register_arg_extreme("ArgMax", ops.argmax)
_register_arg_extreme("ArgMin", ops.argmin)


def _hardmax(x: Value) -> Value:
    places = ops.cumsum(ops.ones_like(x), -1) - 1
    return ops.where(ops.equal(places, ops.argmax(x, -1, keepdims=True)), 1, 0)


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
_register_softmax("Hardmax", _hardmax)
