"""Elementwise operators: arithmetic, logic, activations, casts, dropout and noise."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce, wraps
from itertools import permutations
from typing import Literal

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import apply_elementwise, as_dynamic
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.element_types import ANY_DTYPE, FLOATS, INTEGERS, NUMBERS, wrapped
from adamas.formats.onnx.reader.protobuf import dtype_name
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor, require_constant
from adamas.graph import composites, draws, ops
from adamas.graph.value import Value, constant
from adamas.nn.activations import BY_NAME, SELU_ALPHA, SELU_SCALE, elu


def _hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.clip(x * alpha + beta, 0, 1)


def _truncated_quotient(a: Value, b: Value) -> Value:
    """Divide whole numbers, and round toward zero."""
    floor = ops.floor_divide(a, b)
    return ops.where((floor < 0) & ~ops.equal(floor * b, a), floor + 1, floor)


def _is_near(value: Value, number: float) -> bool:
    return value.op == "constant" and math.isclose(value.attrs["number"], number, rel_tol=2**-23)


def _beside(value: Value, op: str, number: float) -> Value | None:
    """Return `x` if `value` is this op of `x` and a number, in either order unless it divides."""
    pairs = (value.inputs, value.inputs[::-1])[: 1 if op == "divide" else 2] if value.op == op else ()
    return next((x for x, other in pairs if _is_near(other, number)), None)


def _product(a: Value, b: Value) -> Value:
    """Multiply. If that completes `0.5 * x * (1 + erf(x / sqrt(2)))`, return the GELU that kernels know."""
    for pair, third in ((a, b), (b, a)):
        for half, x, total in permutations((*pair.inputs, third)) if pair.op == "multiply" else ():
            erf = _beside(total, "add", 1)
            if _is_near(half, 0.5) and erf is not None and erf.op == "erf":
                (scaled,) = erf.inputs
                if x in (_beside(scaled, "divide", 2**0.5), _beside(scaled, "multiply", 0.5**0.5)):
                    return ops.gelu(x)
    return a * b


def _register(name: str, function: Callable[..., Value], dtypes: frozenset[str], result: str | None) -> None:
    """Register a function of values as an operator. Its result has the type `result`, or its last input's."""

    @operator(name, dtypes, is_elementwise=True)
    def convert(builder: NetworkBuilder, *xs: Tensor) -> Dynamic:
        dtype = result or xs[-1].dtype
        y = apply_elementwise(builder, function, xs, _WEIGHT_NAMES.get(name), dtype)
        return y.with_value(wrapped(y.value, dtype)) if name in _OVERFLOWING else y


_WEIGHT_NAMES = {"Add": "bias", "Mul": "scale", "PRelu": "slope"}
"""The operators whose constant operand is trained, with the name of that weight."""
_OVERFLOWING = {"Abs", "Add", "BitwiseNot", "Mul", "Neg", "PRelu", "Sub"}

_SAME_NAMES = "Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Round Sigmoid Sin Sinh Softplus Sqrt Tan Tanh"
_FLOAT_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(ops, name.lower()) for name in _SAME_NAMES.split()},
    **{f"A{name}": getattr(ops, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "Mean": lambda x, *others: sum(others, x) / (1 + len(others)),
    "Mish": BY_NAME["mish"],
    "Reciprocal": lambda x: 1 / x,
    "Softsign": BY_NAME["softsign"],
    "Sum": lambda x, *others: sum(others, x),
}
_NUMERIC_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "Abs": ops.abs,
    "Add": lambda a, b: a + b,
    "Mul": _product,
    "Neg": lambda x: -x,
    "PRelu": lambda x, slope: ops.where(x < 0, x * slope, x),
    "Relu": ops.relu,
    "Sub": lambda a, b: a - b,
}
_BITWISE_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
}
_NEVER_OVERFLOWING: dict[str, Callable[..., Value]] = {
    "Div": lambda a, b: a / b if a.dtype == "float32" else _truncated_quotient(a, b),
    "Max": lambda x, *others: reduce(ops.maximum, others, x),
    "Min": lambda x, *others: reduce(ops.minimum, others, x),
    "Sign": ops.sign,
    "Where": ops.where,
}
_PREDICATES: dict[str, Callable[..., Value]] = {
    "And": ops.logical_and,
    "Equal": ops.equal,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "IsNaN": ops.isnan,
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a <= b,
    "Not": ops.logical_not,
    "Or": ops.logical_or,
    "Xor": ops.logical_xor,
}
for _table, _dtypes, _result in (
    (_FLOAT_FUNCTIONS, FLOATS, None),
    (_NUMERIC_FUNCTIONS, NUMBERS, None),
    (_BITWISE_FUNCTIONS, INTEGERS | {"uint64"}, None),
    ({"BitwiseNot": ops.bitwise_not}, INTEGERS, None),
    (_NEVER_OVERFLOWING, ANY_DTYPE, None),
    (_PREDICATES, ANY_DTYPE, "bool"),
):
    for _name, _function in _table.items():
        _register(_name, _function, _dtypes, _result)


@operator("IsInf")
def is_inf(x: Dynamic, *, detect_negative: int = 1, detect_positive: int = 1) -> Dynamic:
    low, high = (-math.inf if detect_negative else math.nan), (math.inf if detect_positive else math.nan)
    return x.with_value(ops.equal(x.value, low) | ops.equal(x.value, high), "bool")


@operator("Mod", ANY_DTYPE, is_elementwise=True)
def mod(builder: NetworkBuilder, x: Tensor, divisor: Tensor, *, fmod: int = 0) -> Dynamic:
    def with_sign_of_dividend(a: Value, b: Value) -> Value:
        if a.dtype != "float32":
            return a - _truncated_quotient(a, b) * b
        return ops.where(a < 0, -ops.mod(-a, abs(b)), ops.mod(a, abs(b)))

    return apply_elementwise(builder, with_sign_of_dividend if fmod else ops.mod, [x, divisor])


@operator("BitShift", INTEGERS)
def bit_shift(
    builder: NetworkBuilder, x: Tensor, count: Tensor, *, direction: Literal["LEFT", "RIGHT"]
) -> Dynamic:
    shift = ops.left_shift if direction == "LEFT" else ops.right_shift
    return apply_elementwise(builder, lambda a, b: wrapped(shift(a, b), x.dtype), [x, count])


@operator("Pow", NUMBERS, is_elementwise=True)
def raise_to_power(builder: NetworkBuilder, x: Tensor, exponent: Tensor) -> Dynamic:
    def function(a: Value, b: Value) -> Value:
        number = b.attrs["number"] if b.op == "constant" else None
        if a.dtype == "float32":
            return a ** (b if number is None else number)
        if number is not None and float(number).is_integer():
            b = constant(number, "int64")
        if b.dtype == "float32":
            raise AdamasError(f"the type {x.dtype} is not supported with an exponent that is a float.")
        return wrapped(a**b, x.dtype)

    return apply_elementwise(builder, function, [x, exponent], dtype=x.dtype)


@operator("Clip", ANY_DTYPE, is_elementwise=True)
def clip(
    builder: NetworkBuilder, x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Tensor:
    for function, bound in ((ops.maximum, min), (ops.minimum, max)):
        if bound is not None:
            limit = Constant(np.array(bound)) if isinstance(bound, float) else bound
            x = apply_elementwise(builder, function, [as_dynamic(builder, x), limit])
    return x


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
    "Elu": elu,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": lambda x, alpha=0.01: ops.leaky_relu(x, alpha),
    "Selu": lambda x, alpha=SELU_ALPHA, gamma=SELU_SCALE: elu(x, alpha) * gamma,
    "Shrink": _shrink,
    "Swish": lambda x, alpha=1.0: ops.sigmoid(x * alpha) * x,
    "ThresholdedRelu": lambda x, alpha=1.0: ops.where(x > alpha, x, 0),
}
for _name, _function in _ACTIVATIONS.items():
    operator(_name)(_on_value(_function))


def _cast(builder: NetworkBuilder, x: Tensor, dtype: str) -> Tensor:
    if dtype == x.dtype:
        return x
    if isinstance(x, Constant) and not x.is_symbolic:
        builder.charge(x.array.shape)
        return replace(x, array=x.array.astype(dtype), is_learned=x.is_learned and dtype in FLOATS)
    x = as_dynamic(builder, x)
    if dtype == "uint64" and x.dtype != "bool" and not x.dtype.startswith("uint"):
        raise AdamasError(f"a cast from {x.dtype} to uint64 is not supported.")
    is_widened = dtype not in INTEGERS or np.can_cast(x.dtype, dtype)
    return x.with_value(x.value if is_widened else wrapped(x.value, dtype), dtype)


# `saturate` and `round_mode` concern only 8-bit floats, which are refused.
@operator("Cast", ANY_DTYPE, takes_constants=True, ignored=["saturate", "round_mode"], is_elementwise=True)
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
