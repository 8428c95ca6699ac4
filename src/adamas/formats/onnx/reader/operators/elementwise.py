"""Elementwise operators: arithmetic, logic, activations, casts, dropout and noise."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce, wraps
from typing import Literal

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import apply_elementwise
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.protobuf import dtype_name
from adamas.formats.onnx.reader.registry import ANY_DTYPE, FLOATS, NUMBERS, operator
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor, require_constant
from adamas.graph import composites, draws, ops
from adamas.graph.ops.operators import power
from adamas.graph.value import Value


def _round(x: Value) -> Value:
    """Round to the nearest whole number, and halves to the even one."""
    low = ops.floor(x)
    is_odd = low - 2 * ops.floor(low * 0.5) > 0
    return low + ((x - low > 0.5) | (ops.equal(x - low, 0.5) & is_odd))


def _hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.clip(x * alpha + beta, 0, 1)


def _register(name: str, function: Callable[..., Value], dtypes: frozenset[str], result: str | None) -> None:
    """Register a function of values as an operator. Its result has the type `result`, or its last input's."""

    @operator(name, dtypes)
    def convert(builder: NetworkBuilder, *xs: Tensor) -> Dynamic:
        return apply_elementwise(builder, function, xs, _WEIGHT_NAMES.get(name), result or xs[-1].dtype)


_WEIGHT_NAMES = {"Add": "bias", "Mul": "scale", "PRelu": "slope"}
"""The operators whose constant operand is trained, with the name of that weight."""


_FLOAT_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(ops, name.lower()) for name in ("Erf", "Exp", "Expm1", "Floor", "Log", "Log1p", "Sqrt")},
    **{name: getattr(ops, name.lower()) for name in ("Cos", "Sigmoid", "Sin", "Softplus", "Tanh")},
    "Atan": lambda x: ops.arctan2(x, 1),
    "Ceil": lambda x: -ops.floor(-x),
    "Cosh": lambda x: ops.exp(x) * 0.5 + ops.exp(-x) * 0.5,
    "Div": lambda a, b: a / b,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "Mean": lambda x, *others: sum(others, x) / (1 + len(others)),
    "Mish": lambda x: x * ops.tanh(ops.softplus(x)),
    "PRelu": lambda x, slope: ops.where(x < 0, x * slope, x),
    "Reciprocal": lambda x: 1 / x,
    "Round": _round,
    "Sinh": lambda x: ops.expm1(x) * 0.5 - ops.expm1(-x) * 0.5,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Sum": lambda x, *others: sum(others, x),
}
_NUMERIC_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "Abs": ops.abs,
    "Add": lambda a, b: a + b,
    "Mul": lambda a, b: a * b,
    "Neg": lambda x: -x,
    "Relu": ops.relu,
    "Sign": lambda x: ops.where(x > 0, 1, ops.where(x < 0, -1, x * 0)),
    "Sub": lambda a, b: a - b,
}
_SELECTIONS: dict[str, Callable[..., Value]] = {
    "Max": lambda x, *others: reduce(ops.maximum, others, x),
    "Min": lambda x, *others: reduce(ops.minimum, others, x),
    "Where": lambda condition, a, b: ops.where(condition > 0, a, b),
}
_PREDICATES: dict[str, Callable[..., Value]] = {
    "And": ops.minimum,
    "Equal": ops.equal,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "IsNaN": lambda x: ~ops.equal(x, x),
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a <= b,
    "Not": lambda x: 1 - x,
    "Or": ops.maximum,
    "Xor": lambda a, b: abs(a - b),
}
for _table, _dtypes, _result in (
    (_FLOAT_FUNCTIONS, FLOATS, None),
    (_NUMERIC_FUNCTIONS, NUMBERS, None),
    (_SELECTIONS, ANY_DTYPE, None),
    (_PREDICATES, ANY_DTYPE, "bool"),
):
    for _name, _function in _table.items():
        _register(_name, _function, _dtypes, _result)


@operator("Pow")
def raise_to_power(builder: NetworkBuilder, x: Tensor, exponent: Tensor) -> Dynamic:
    def function(a: Value, b: Value) -> Value:
        return a ** b.attrs["number"] if b.op == "constant" else power(a, b)

    return apply_elementwise(builder, function, [x, exponent], dtype=x.dtype)


@operator("Clip", ANY_DTYPE)
def clip(
    builder: NetworkBuilder, x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Tensor:
    for function, bound in ((ops.maximum, min), (ops.minimum, max)):
        if bound is not None:
            limit = Constant(np.array(bound)) if isinstance(bound, float) else bound
            x = apply_elementwise(builder, function, [x, limit])
    return x


def _elu(x: Value, alpha: float = 1.0) -> Value:
    return ops.elu(x) if alpha == 1 else ops.where(x > 0, x, ops.elu(x) * alpha)


def _celu(x: Value, alpha: float = 1.0) -> Value:
    return ops.where(x > 0, x, ops.minimum(ops.expm1(ops.where(x > 0, 0, x) / alpha) * alpha, 0))


def _gelu(x: Value, approximate: Literal["none", "tanh"] = "none") -> Value:
    return ops.gelu(x, approximate == "tanh")


def _shrink(x: Value, bias: float = 0.0, lambd: float = 0.5) -> Value:
    return ops.where(x < -lambd, x + bias, ops.where(x > lambd, x - bias, 0))


def _on_value(function: Callable[..., Value]) -> Callable[..., Dynamic]:
    """Turn a function of a value and attributes into one of a tensor, with the same signature."""
    return wraps(function)(lambda x, **attributes: x.with_value(function(x.value, **attributes)))


_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "Celu": _celu,
    "Elu": _elu,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": lambda x, alpha=0.01: ops.leaky_relu(x, alpha),
    "Selu": lambda x, alpha=1.6732632423543772, gamma=1.0507009873554805: _elu(x, alpha) * gamma,
    "Shrink": _shrink,
    "Swish": lambda x, alpha=1.0: ops.sigmoid(x * alpha) * x,
    "ThresholdedRelu": lambda x, alpha=1.0: ops.where(x > alpha, x, 0),
}
for _name, _function in _ACTIVATIONS.items():
    operator(_name)(_on_value(_function))


def _cast(builder: NetworkBuilder, x: Tensor, dtype: str) -> Tensor:
    if dtype == x.dtype:
        return x
    if isinstance(x, Constant):
        if x.array.dtype == object and dtype in ("int32", "int64"):
            return x
        builder.charge(x.array.shape)
        return replace(x, array=x.array.astype(dtype), is_learned=x.is_learned and dtype.startswith("float"))
    if dtype == "bool":
        return x.with_value(~ops.equal(x.value, 0), dtype)
    if dtype not in NUMBERS and (x.dtype != "bool" or dtype not in ANY_DTYPE):
        raise AdamasError(
            f"a cast from {x.dtype} to {dtype} is not supported, only to float32, int32, int64 or bool."
        )
    if x.dtype != "float32":
        return replace(x, dtype=dtype)
    truncated = ops.where(x.value < 0, -ops.floor(-x.value), ops.floor(x.value))
    builder.before_truncation[truncated] = x.value
    return x.with_value(truncated, dtype)


# `saturate` and `round_mode` concern only 8-bit floats, which are refused.
@operator("Cast", ANY_DTYPE, takes_constants=True, ignored=["saturate", "round_mode"])
def cast(builder: NetworkBuilder, x: Tensor, *, to: int) -> Tensor:
    return _cast(builder, x, dtype_name(to))


@operator("CastLike", ANY_DTYPE, takes_constants=True, ignored=["saturate", "round_mode"])
def cast_like(builder: NetworkBuilder, x: Tensor, like: Tensor) -> Tensor:
    return _cast(builder, x, like.dtype)


@operator("Dropout", ignored=["seed"])
def dropout(
    builder: NetworkBuilder, x: Dynamic, ratio: Tensor | float = 0.5, training: Tensor | None = None
) -> Dynamic:
    rate = ratio if isinstance(ratio, float) else float(require_constant(ratio, "ratio").array.item())
    if rate and training is not None and require_constant(training, "training_mode").array.item():
        builder.notes.append("Its Dropout is in training mode. Here it acts in fit, and not in predict.")
    return x.with_value(composites.dropout(x.value, rate, builder.random_stream))


def _noise(builder: NetworkBuilder, op: str, like: Tensor, offset: float, factor: float) -> Dynamic:
    if not isinstance(like, Dynamic):
        raise AdamasError("its input must follow from the model's inputs, and not be constant.")
    noise = draws.draw(op, like.value.shape, like.value, builder.random_stream)
    return like.with_value(offset + factor * noise, "float32")


# The model's seed takes the place of a node's. The type 1 is float32.
@operator("RandomNormalLike", takes_constants=True, ignored=["seed"])
def random_normal_like(
    builder: NetworkBuilder, like: Tensor, *, mean: float = 0.0, scale: float = 1.0, dtype: Literal[1] = 1
) -> Dynamic:
    return _noise(builder, "random_normal", like, mean, scale)


@operator("RandomUniformLike", takes_constants=True, ignored=["seed"])
def random_uniform_like(
    builder: NetworkBuilder, like: Tensor, *, low: float = 0.0, high: float = 1.0, dtype: Literal[1] = 1
) -> Dynamic:
    return _noise(builder, "random_uniform", like, low, high - low)
