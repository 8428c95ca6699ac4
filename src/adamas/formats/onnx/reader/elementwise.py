"""Operators that take each element alone: arithmetic, logic, activations, casts and dropout."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Literal

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import combined
from adamas.formats.onnx.reader.builder import Builder
from adamas.formats.onnx.reader.file import kind_of
from adamas.formats.onnx.reader.registry import ANY_KIND, FLOATS, NUMBERS, operator
from adamas.formats.onnx.reader.tensors import Flow, Known, Tensor, flowing, known
from adamas.graph import composites, ops
from adamas.graph.value import Value, power


def _folded(function: Callable[[Value, Value], Value], *xs: Value) -> Value:
    return reduce(function, xs)


def _average(*xs: Value) -> Value:
    return sum(xs[1:], xs[0]) / len(xs)


def _round(x: Value) -> Value:
    """Halves go to the even neighbour."""
    low = ops.floor(x)
    is_odd = low - 2 * ops.floor(low * 0.5) > 0
    return low + ((x - low > 0.5) | (ops.equal(x - low, 0.5) & is_odd))


def _hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    return ops.clip(x * alpha + beta, 0, 1)


def _register(
    name: str, function: Callable[..., Value], kinds: frozenset[str], result: str | None = None
) -> None:
    @operator(name, kinds)
    def convert(builder: Builder, *xs: Tensor) -> Flow:
        slot = {"Add": "bias", "Mul": "scale", "PRelu": "slope"}.get(name)
        return combined(builder, function, xs, slot, result or xs[-1].kind)


_OF_FLOATS: dict[str, Callable[..., Value]] = {
    **{name: getattr(ops, name.lower()) for name in ("Erf", "Exp", "Expm1", "Floor", "Log", "Log1p", "Sqrt")},
    **{name: getattr(ops, name.lower()) for name in ("Sigmoid", "Softplus", "Tanh")},
    "Ceil": lambda x: -ops.floor(-x),
    "Cosh": lambda x: ops.exp(x) * 0.5 + ops.exp(-x) * 0.5,
    "Div": lambda a, b: a / b,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "Mean": _average,
    "Mish": lambda x: x * ops.tanh(ops.softplus(x)),
    "PRelu": lambda x, slope: ops.where(x < 0, x * slope, x),
    "Reciprocal": lambda x: 1 / x,
    "Round": _round,
    "Sinh": lambda x: ops.expm1(x) * 0.5 - ops.expm1(-x) * 0.5,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Sum": partial(_folded, Value.__add__),
}
_OF_NUMBERS: dict[str, Callable[..., Value]] = {
    "Abs": ops.abs,
    "Add": lambda a, b: a + b,
    "Mul": lambda a, b: a * b,
    "Neg": lambda x: -x,
    "Relu": ops.relu,
    "Sign": lambda x: ops.where(x > 0, 1, ops.where(x < 0, -1, x * 0)),
    "Sub": lambda a, b: a - b,
}
_CHOICES: dict[str, Callable[..., Value]] = {
    "Max": partial(_folded, ops.maximum),
    "Min": partial(_folded, ops.minimum),
    "Where": lambda condition, a, b: ops.where(condition > 0, a, b),
}
_TESTS: dict[str, Callable[..., Value]] = {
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
for _table, _kinds in (
    (_OF_FLOATS, FLOATS),
    (_OF_NUMBERS, NUMBERS),
    (_CHOICES, ANY_KIND),
    (_TESTS, ANY_KIND),
):
    for _name, _function in _table.items():
        _register(_name, _function, _kinds, "bool" if _table is _TESTS else None)


@operator("Pow")
def raised(builder: Builder, x: Tensor, exponent: Tensor) -> Flow:
    def function(base: Value, by: Value) -> Value:
        return base ** by.attrs["number"] if by.op == "constant" else power(base, by)

    return combined(builder, function, [x, exponent], kind=x.kind)


@operator("Clip", ANY_KIND)
def clip(
    builder: Builder, x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Tensor:
    for function, bound in ((ops.maximum, min), (ops.minimum, max)):
        if bound is not None:
            x = combined(
                builder, function, [x, Known(np.array(bound)) if isinstance(bound, float) else bound]
            )
    return x


@operator("Elu")
def elu(_: Builder, x: Flow, *, alpha: float = 1.0) -> Flow:
    y = ops.elu(x.value)
    return x.holding(y if alpha == 1 else ops.where(x.value > 0, x.value, y * alpha))


@operator("Selu")
def selu(
    builder: Builder, x: Flow, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Flow:
    return x.holding(elu(builder, x, alpha=alpha).value * gamma)


@operator("Celu")
def celu(_: Builder, x: Flow, *, alpha: float = 1.0) -> Flow:
    below = ops.minimum(ops.expm1(ops.where(x.value > 0, 0, x.value) / alpha) * alpha, 0)
    return x.holding(ops.where(x.value > 0, x.value, below))


@operator("LeakyRelu")
def leaky_relu(_: Builder, x: Flow, *, alpha: float = 0.01) -> Flow:
    return x.holding(ops.leaky_relu(x.value, alpha))


@operator("ThresholdedRelu")
def thresholded_relu(_: Builder, x: Flow, *, alpha: float = 1.0) -> Flow:
    return x.holding(ops.where(x.value > alpha, x.value, 0))


@operator("HardSigmoid")
def hard_sigmoid(_: Builder, x: Flow, *, alpha: float = 0.2, beta: float = 0.5) -> Flow:
    return x.holding(_hard_sigmoid(x.value, alpha, beta))


@operator("Gelu")
def gelu(_: Builder, x: Flow, *, approximate: Literal["none", "tanh"] = "none") -> Flow:
    return x.holding(ops.gelu(x.value, approximate == "tanh"))


@operator("Swish")
def swish(_: Builder, x: Flow, *, alpha: float = 1.0) -> Flow:
    return x.holding(ops.sigmoid(x.value * alpha) * x.value)


@operator("Shrink")
def shrink(_: Builder, x: Flow, *, bias: float = 0.0, lambd: float = 0.5) -> Flow:
    above = ops.where(x.value > lambd, x.value - bias, 0)
    return x.holding(ops.where(x.value < -lambd, x.value + bias, above))


def _cast(builder: Builder, x: Tensor, kind: str) -> Tensor:
    if kind == x.kind:
        return x
    if isinstance(x, Known):
        if x.array.dtype == object and kind in ("int32", "int64"):
            return x
        builder.spend(x.array.shape)
        return replace(x, array=x.array.astype(kind), is_learned=x.is_learned and kind.startswith("float"))
    if kind == "bool":
        return x.holding(~ops.equal(x.value, 0), kind)
    if kind not in NUMBERS and (x.kind != "bool" or kind not in ANY_KIND):
        raise AdamasError(
            f"a cast from {x.kind} to {kind} is not supported, only to float32, int32, int64 or bool."
        )
    if x.kind != "float32":
        return replace(x, kind=kind)
    whole = ops.where(x.value < 0, -ops.floor(-x.value), ops.floor(x.value))
    builder.untruncated[whole] = x.value
    return x.holding(whole, kind)


# `saturate` and `round_mode` concern only 8-bit floats, which are refused.
@operator("Cast", ANY_KIND, folds=True)
def cast(builder: Builder, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast(builder, x, kind_of(to))


@operator("CastLike", ANY_KIND, folds=True)
def cast_like(
    builder: Builder, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up"
) -> Tensor:
    return _cast(builder, x, like.kind)


@operator("Dropout")
def dropout(
    builder: Builder, x: Tensor, ratio: Tensor | float = 0.5, training: Tensor | None = None, *, seed: int = 0
) -> Flow:
    rate = ratio if isinstance(ratio, float) else float(known(ratio, "ratio").array.item())
    if rate and training is not None and known(training, "training_mode").array.item():
        builder.notes.append("Its Dropout is in training mode. Here it acts in fit, and not in predict.")
    x = flowing(x)
    return x.holding(composites.dropout(x.value, rate, builder.stream))
