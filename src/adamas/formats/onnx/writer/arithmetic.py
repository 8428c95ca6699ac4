"""The rules for elementwise ops, reductions, products and normalization, and guards that keep NaN visible."""

import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from adamas.formats.onnx.writer import integers
from adamas.formats.onnx.writer.builder import FLOAT, GraphBuilder
from adamas.formats.onnx.writer.converter import ChannelsFirst, Converted, GraphConverter, Rule
from adamas.graph import ops
from adamas.graph.batch_norm import with_running_statistics
from adamas.graph.casts import NO_ANSWER
from adamas.graph.dtypes import INTEGERS
from adamas.graph.value import ONLY_FOR_INTEGERS, Value, broadcast_shape, constant
from adamas.graph.walk import rewrite

_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
    **{name: name.title() for name in ("less", "equal", "where", "abs", "sqrt", "exp", "log", "erf")},
    **{name: name.title() for name in ("floor", "relu", "elu", "tanh", "sigmoid", "sin", "cos")},
}
_MAX_MEAN_IN_DEVIATIONS = 8
"""Runtimes normalize as `x * scale + shift`, which loses digits when the mean is further than this from 0."""


def _expm1(op: GraphBuilder, x: str) -> str:
    return op("Mul", op("Tanh", op("Mul", x, 0.5)), op("Add", op("Exp", x), 1))


def _log1p(op: GraphBuilder, x: str) -> str:
    """Compute `log(1 + x)`, times a ratio that makes up for the rounding of that sum."""
    total = op("Add", x, 1)
    ratio = op("Where", op("Less", x, 1), op("Div", x, op("Sub", total, 1)), 1)
    return op("Where", op("Equal", total, 1), x, op("Mul", op("Log", total), ratio))


def _softplus(op: GraphBuilder, x: str) -> str:
    """Compute softplus from `-abs(x)`, since ONNX's definition may overflow."""
    return op("Add", op("Relu", x), op("Softplus", op("Neg", op("Abs", x))))


def _arctan2(op: GraphBuilder, y: str, x: str) -> str:
    """ONNX has only Atan. Two zeros or two infinities get a fixed ratio, and 1 / x shows the sign of a 0."""

    def is_negative(z: str) -> str:
        return op("Or", op("Less", z, 0), op("Less", op("Div", 1, z), 0))

    rise, run = op("Abs", y), op("Abs", x)
    angle = op("Atan", op("Where", op("Equal", rise, run), op("Sign", run), op("Div", rise, run)))
    angle = op("Where", is_negative(x), op("Sub", math.pi, angle), angle)
    return op("Mul", angle, op("Where", is_negative(y), -1, 1))


def _divmod(op: GraphBuilder, a: str, b: str) -> tuple[str, str]:
    """ONNX's remainder of floats has the sign of `a`. As in NumPy, the quotient is worked out from it."""
    rest = op("Mod", a, b, fmod=1)
    is_past = op("Less", op("Mul", rest, op("Sign", b)), 0)
    quotient = op("Round", op("Sub", op("Div", op("Sub", a, rest), b), op("Cast", is_past, to=FLOAT)))
    return (
        op("Where", op("Equal", b, 0), op("Div", a, b), quotient),
        op("Where", is_past, op("Add", rest, b), rest),
    )


_COMPOSED: Mapping[str, Callable[..., str]] = {
    "arctan2": _arctan2,
    "expm1": _expm1,
    "log1p": _log1p,
    "softplus": _softplus,
    "mod": lambda op, a, b: _divmod(op, a, b)[1],
    "floor_divide": lambda op, a, b: _divmod(op, a, b)[0],
}


def inference_value(value: Value) -> Value:
    """Return the inference branch of an `if_training`, not yet broadcast, or any other value as it is."""
    return value.inputs[1] if value.op == "if_training" else value


def _elementwise(op: GraphConverter, value: Value) -> Converted:
    sources = [inference_value(source) for source in value.inputs]
    if broadcast_shape(sources) == value.shape:
        value = value.with_inputs(sources)
    if value.op == "multiply" and value.inputs[1] == constant(1):
        return value.inputs[0]
    if value.op == "cast":
        return op.in_any_layout(value, lambda xs, _: integers.cast(op, xs[0], sources[0].dtype, value.dtype))
    if value.dtype in INTEGERS:
        return op.in_any_layout(value, lambda xs, _: integers.elementwise(op, value.op, value.dtype, xs))
    if value.op in _COMPOSED:
        return op.in_any_layout(value, lambda xs, _: _COMPOSED[value.op](op, *xs))
    return op.in_any_layout(value, lambda xs, _: op(_OPERATORS[value.op], *xs))


def _reduction(op: GraphConverter, value: Value) -> Converted:
    def emit(xs: list[str], order: list[int]) -> str:
        axes = sorted(map(order.index, range(value.attrs["start"], value.attrs["stop"])))
        if value.op == "sum":
            return integers.total(op, xs[0], axes) if value.dtype in INTEGERS else op("ReduceSum", *xs, axes)
        return op("ReduceMax", *xs, axes=axes)

    return op.in_any_layout(value, emit)


def _cumsum(op: GraphConverter, value: Value) -> Converted:
    return op.in_any_layout(
        value, lambda xs, order: op("CumSum", *xs, np.int64(order.index(value.attrs["axis"])))
    )


def _batch_norm(op: GraphConverter, value: Value) -> Converted:
    """Use ONNX's operator where it is exact and needs no transpose, and plain arithmetic elsewhere."""
    x = value.inputs[0]
    epsilon = value.attrs["epsilon"]
    arrays = [array for weight in value.inputs[1:5] if (array := op.constant_array(weight)) is not None]
    if len(arrays) < 4 or not (op.is_channels_first(x) or x.ndim == 2):
        return with_running_statistics(value)
    gamma, beta, mean, variance = np.broadcast_arrays(*arrays)
    if (np.abs(mean) > _MAX_MEAN_IN_DEVIATIONS * np.sqrt(np.abs(variance) + epsilon)).any():
        return with_running_statistics(value)
    name = op("BatchNormalization", op.channels_first(x), gamma, beta, mean, variance, epsilon=epsilon)
    return ChannelsFirst(name) if op.is_channels_first(x) else name


RULES: Mapping[str, Rule] = {
    **dict.fromkeys([*_OPERATORS, *_COMPOSED, *ONLY_FOR_INTEGERS, "cast"], _elementwise),
    **dict.fromkeys(["sum", "max"], _reduction),
    **dict.fromkeys(["stop_gradient", "dropout"], lambda _, value: value.inputs[0]),
    "cumsum": _cumsum,
    "batch_norm": _batch_norm,
    "softmax": lambda op, value: op("Softmax", op.tensor(value.inputs[0]), axis=-1),
    **dict.fromkeys(
        ["matmul", "batched_matmul"], lambda op, value: op("MatMul", *map(op.tensor, value.inputs))
    ),
}


_MAY_GIVE_NAN = frozenset({"log", "log1p", "sqrt", "divide", "mod", "floor_divide"})
"""The ops that have no result for some finite operands."""


def nan_unless_finite(op: GraphBuilder, inputs: Iterable[str]) -> str:
    """Return a tensor of shape (rows, 1): NaN for each row with a NaN or an infinity, and else 0."""
    return op("Sum", *(op("ReduceSum", op("Flatten", op("Mul", x, 0)), [1]) for x in inputs))


def blanked(op: GraphBuilder, is_blank: str, y: str, dtype: str) -> str:
    """Return `y` with `NO_ANSWER` wherever a condition holds."""
    if dtype == "bool":
        return op("And", op("Not", is_blank), y)
    return op("Where", is_blank, np.array(NO_ANSWER[dtype], dtype), y)


def keeping_nan(outputs: Iterable[Value]) -> list[Value]:
    """Rewrite the outputs so that a maximum is NaN if it covers a NaN that the network itself produced.

    ONNX Runtime's MaxPool and ReduceMax skip NaN. A maximum that cannot meet one is left as it is.
    """
    at_risk: set[Value] = set()

    def guarded(value: Value) -> Value:
        may_give_nan = value.op in _MAY_GIVE_NAN and value.inputs[-1].has_rows
        may_give_nan |= value.op == "constant" and math.isnan(value.attrs["number"])  # As for a bad index.
        if not may_give_nan and at_risk.isdisjoint(value.inputs):
            return value
        if value.op in ("max", "max_pool") and value.dtype == "float32":
            (x,) = value.inputs
            has_nan = value.with_inputs([ops.where(ops.equal(x, x), 0, 1)]) > 0
            value = ops.where(has_nan, math.nan, value)
        at_risk.add(value)
        return value

    return rewrite(outputs, guarded)
