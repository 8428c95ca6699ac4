"""Elementwise ops, reductions, products and normalization."""

from collections.abc import Callable, Mapping

import numpy as np

from adamas.formats.onnx.writer.builder import FLOAT, Builder
from adamas.formats.onnx.writer.tensors import ChannelsFirst, Result, Rule, Tensors
from adamas.graph.batch_norm import with_running_statistics
from adamas.graph.value import Value, broadcast_shape, constant

_SAME = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
    **{name: name.title() for name in ("less", "equal", "where", "abs", "sqrt", "exp", "log", "erf")},
    **{name: name.title() for name in ("floor", "relu", "elu", "tanh", "sigmoid")},
}
_MOST_SHIFT = 8
"""Runtimes normalize as `x * scale + shift`, which cancels digits when the mean is many deviations from 0."""


def _expm1(op: Builder, x: str) -> str:
    return op("Mul", op("Tanh", op("Mul", x, 0.5)), op("Add", op("Exp", x), 1))


def _log1p(op: Builder, x: str) -> str:
    """The ratio makes up for what the sum rounded away."""
    total = op("Add", x, 1)
    ratio = op("Where", op("Less", x, 1), op("Div", x, op("Sub", total, 1)), 1)
    return op("Where", op("Equal", total, 1), x, op("Mul", op("Log", total), ratio))


def _softplus(op: Builder, x: str) -> str:
    """By its definition, ONNX's own may overflow."""
    return op("Add", op("Relu", x), op("Softplus", op("Neg", op("Abs", x))))


_SPELLED: Mapping[str, Callable[[Builder, str], str]] = {
    "expm1": _expm1,
    "log1p": _log1p,
    "softplus": _softplus,
    "cast": lambda op, x: op("Cast", x, to=FLOAT),
}


def in_inference(value: Value) -> Value:
    """What `if_training` gives, before it is broadcast."""
    return value.inputs[1] if value.op == "if_training" else value


def _elementwise(tensors: Tensors, value: Value) -> Result:
    sources = [in_inference(source) for source in value.inputs]
    if broadcast_shape(sources) == value.shape:
        value = value.with_inputs(sources)
    if value.op == "multiply" and value.inputs[1] == constant(1):
        return value.inputs[0]
    if value.op in _SPELLED:
        return tensors.in_any_layout(value, lambda xs, _: _SPELLED[value.op](tensors.op, *xs))
    return tensors.in_any_layout(value, lambda xs, _: tensors.op(_SAME[value.op], *xs))


def _reduction(tensors: Tensors, value: Value) -> Result:
    def make(xs: list[str], order: list[int]) -> str:
        axes = sorted(map(order.index, range(value.attrs["start"], value.attrs["stop"])))
        return (
            tensors.op("ReduceSum", *xs, axes)
            if value.op == "sum"
            else tensors.op("ReduceMax", *xs, axes=axes)
        )

    return tensors.in_any_layout(value, make)


def _batch_norm(tensors: Tensors, value: Value) -> Result:
    x, epsilon = value.inputs[0], value.attrs["epsilon"]
    arrays = [array for weight in value.inputs[1:5] if (array := tensors.array(weight)) is not None]
    if len(arrays) < 4 or not (tensors.is_first(x) or len(x.shape) == 2):
        return with_running_statistics(value)
    gamma, beta, mean, variance = np.broadcast_arrays(*arrays)
    if (np.abs(mean) > _MOST_SHIFT * np.sqrt(np.abs(variance) + epsilon)).any():
        return with_running_statistics(value)
    name = tensors.op("BatchNormalization", tensors.first(x), gamma, beta, mean, variance, epsilon=epsilon)
    return ChannelsFirst(name) if tensors.is_first(x) else name


RULES: Mapping[str, Rule] = {
    **dict.fromkeys([*_SAME, *_SPELLED], _elementwise),
    **dict.fromkeys(["sum", "max"], _reduction),
    **dict.fromkeys(["stop_gradient", "dropout"], lambda _, value: value.inputs[0]),
    "batch_norm": _batch_norm,
    "softmax": lambda tensors, value: tensors.op("Softmax", tensors.last(value.inputs[0]), axis=-1),
    "matmul": lambda tensors, value: tensors.op("MatMul", *map(tensors.last, value.inputs)),
}
