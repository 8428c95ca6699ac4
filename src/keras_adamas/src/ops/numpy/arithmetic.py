"""The elementwise ops that give numbers."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from adamas.graph import ops
from adamas.graph.interpreter import interpret
from adamas.graph.value import Value, cast, constant
from keras_adamas.src.dtypes import is_float
from keras_adamas.src.errors import ArgumentError, checking_arguments
from keras_adamas.src.operands import convert_to_tensor, promote, value_of, wrap
from keras_adamas.src.ops.arguments import plain
from keras_adamas.src.tensor import Tensor

_MAX_EUCLID_STEPS = 47
"""Euclid's algorithm is slowest on Fibonacci's numbers, of which this many fit in 32 bits."""


def elementwise(
    op: Callable[..., Value], *, to_float: bool = False, counts_bools: bool = False
) -> Callable[..., Tensor]:
    """Return the Keras op that applies a graph op to its operands, in their common type.

    Args:
        op: A function of values. If it gives booleans, so does the Keras op.
        to_float: Whether integers and booleans become floats.
        counts_bools: Whether booleans become int32.
    """

    @checking_arguments
    def apply(*operands: Any) -> Tensor:
        values, dtype = promote(*operands, to_float=to_float)
        if counts_bools and dtype == "bool":
            values, dtype = promote(*(convert_to_tensor(x, "int32") for x in operands))
        result = op(*values)
        if result.inputs and result.dtype != "bool" and all(x.op == "constant" for x in values):
            with np.errstate(over="ignore"):
                result = constant(interpret([result], {})[0].astype(result.dtype), result.dtype)
        return wrap(result, "bool" if result.dtype == "bool" else dtype)

    return apply


def _real(op: Callable[..., Value]) -> Callable[..., Tensor]:
    return elementwise(op, to_float=True)


def _absolute(x: Value) -> Value:
    """As on JAX, the gradient at 0 is 1. Adding 0 takes the sign from a negative zero."""
    return ops.where(x < 0, -x, x + 0.0) if x.dtype == "float32" else ops.abs(x)


def _exponential(base: float, x: Value) -> Value:
    """Return `base ** x`. A large logarithm is split, so that little is lost in its product with `x`."""
    if 0.5 < base < 2:
        return ops.exp(x * math.log(base))
    coarse = math.trunc(math.log2(base) * 256) / 256
    rest = (math.log2(base) - coarse) * math.log(2)
    return ops.exp2(x * coarse) * ops.exp(x * rest) if rest else ops.exp2(x * coarse)


def _power(base: Value, exponent: Value) -> Value:
    number = exponent.attrs["number"] if exponent.op == "constant" else math.nan
    if base.dtype != "float32":
        return base ** (number if number >= 0 else exponent)
    if abs(number) < 2**31 and (number == 0.5 or not 0 < number < 1):
        return base**number
    fixed = float(np.float32(base.attrs["number"])) if base.op == "constant" else math.nan
    if 0 < fixed < math.inf and fixed != 1:
        return _exponential(fixed, exponent)
    # The gradient of a root is infinite at 0. The graph's own power would give 0, and its sqrt does not.
    is_steep = ops.equal(base, 0) if 0 < number < 1 else ops.equal(base, 0) & (exponent > 0) & (exponent < 1)
    usual = base**number if 0 < number < 1 else base**exponent
    return ops.where(is_steep, ops.sqrt(ops.where(is_steep, base, 1)), usual)


def _divide_no_nan(x1: Value, x2: Value) -> Value:
    if x2.op == "constant" and x2.attrs["number"]:
        return x1 / x2
    is_zero = ops.equal(x2, 0)
    return ops.where(is_zero, 0, x1 / ops.where(is_zero, 1, x2))


def _sinc(x: Value) -> Value:
    """Near 0 the quotient's gradients would cancel, so a series stands in for it there."""
    is_small = ops.abs(x) < 0.05
    angle, square = math.pi * ops.where(is_small, 1, x), (math.pi * ops.where(is_small, x, 0)) ** 2
    return ops.where(is_small, 1 - square / 6 * (1 - square / 20 * (1 - square / 42)), ops.sin(angle) / angle)


def _i0(x: Value) -> Value:
    """Sum the power series up to 10, and the asymptotic series from there on."""
    is_small = ops.abs(x) < 10
    quarter_square, large = (0.5 * ops.where(is_small, x, 0)) ** 2, ops.where(is_small, 10, ops.abs(x))
    near = far = constant(1)
    for k in range(20, 0, -1):
        near = 1 + near * quarter_square * (1 / k**2)
    for k in range(10, 0, -1):
        far = 1 + far * ((2 * k - 1) ** 2 / (8 * k)) / large
    root = ops.exp(0.5 * large)
    return ops.where(is_small, near, root * (far / ops.sqrt(2 * math.pi * large)) * root)


def _heaviside(x: Value, at_zero: Value) -> Value:
    return ops.where(ops.equal(x, 0), at_zero, ops.relu(ops.sign(x)))


def _gcd(x1: Value, x2: Value) -> Value:
    if x1.dtype in ("float32", "bool"):
        raise ArgumentError("gcd and lcm take integers. Convert the operands with `cast`.")
    x1, x2 = ops.abs(x1), ops.abs(x2)
    for _ in range(_MAX_EUCLID_STEPS):  # An integer modulo 0 is 0.
        x1, x2 = ops.where(ops.equal(x2, 0), x1, x2), x1 % x2
    return x1


add = elementwise(ops.add)
subtract = elementwise(ops.subtract)
multiply = elementwise(ops.multiply)
maximum = elementwise(ops.maximum)
minimum = elementwise(ops.minimum)
negative = elementwise(ops.negative)
sign = elementwise(ops.sign)
trunc = elementwise(lambda x: ops.trunc(x) if x.dtype == "float32" else x)
absolute = abs = elementwise(_absolute)
square = elementwise(ops.square, counts_bools=True)
power = elementwise(_power, counts_bools=True)
floor_divide = elementwise(ops.floor_divide, counts_bools=True)
mod = elementwise(ops.mod, counts_bools=True)
gcd = elementwise(_gcd)
lcm = elementwise(lambda x1, x2: ops.abs(x1 * (x2 // _gcd(x1, x2))))

divide = true_divide = _real(ops.divide)
divide_no_nan = _real(_divide_no_nan)
reciprocal = _real(ops.reciprocal)
sqrt = _real(ops.sqrt)
floor = _real(ops.floor)
ceil = _real(ops.ceil)
heaviside = _real(_heaviside)
exp = _real(ops.exp)
exp2 = _real(ops.exp2)
expm1 = _real(ops.expm1)
log = _real(ops.log)
log1p = _real(ops.log1p)
log2 = _real(ops.log2)
log10 = _real(ops.log10)
logaddexp = _real(ops.logaddexp)
logaddexp2 = _real(lambda x1, x2: ops.logaddexp(x1 * math.log(2), x2 * math.log(2)) / math.log(2))
sin = _real(ops.sin)
cos = _real(ops.cos)
tan = _real(ops.tan)
arcsin = _real(ops.arcsin)
arccos = _real(ops.arccos)
arctan = _real(ops.arctan)
arctan2 = _real(ops.arctan2)
sinh = _real(ops.sinh)
cosh = _real(ops.cosh)
tanh = _real(ops.tanh)
arcsinh = _real(ops.arcsinh)
arccosh = _real(ops.arccosh)
arctanh = _real(ops.arctanh)
sinc = _real(_sinc)
i0 = _real(_i0)

real = conjugate = conj = copy = elementwise(lambda x: x)


def clip(x: Any, x_min: Any, x_max: Any) -> Tensor:
    y = convert_to_tensor(x)
    y = convert_to_tensor(y, "int32") if y.dtype == "bool" else y
    y = y if x_min is None else maximum(y, x_min)
    return y if x_max is None else minimum(y, x_max)


def round(x: Any, decimals: Any = 0) -> Tensor:
    return elementwise(lambda value: ops.round(value, plain("round", decimals)))(x)


def ldexp(x1: Any, x2: Any) -> Tensor:
    exponent = value_of(x2)
    if exponent.dtype == "float32":
        raise TypeError("The exponent of ldexp must be an integer type. Convert it with `cast`.")
    (x,), dtype = promote(x1, to_float=True)
    exponent = ops.clip(cast(exponent, "float32"), -300, 300)
    third = ops.floor(exponent / 3)  # The whole power of 2 may overflow though the result does not.
    return wrap(x * ops.exp2(third) * ops.exp2(third) * ops.exp2(exponent - 2 * third), dtype)


def nan_to_num(x: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    if not is_float(tensor.dtype):
        return tensor
    largest = float(ml_dtypes.finfo(tensor.dtype.name).max)
    fillers = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    values: list[Any] = [value_of(filler, tensor.dtype) for filler in fillers]
    return wrap(ops.nan_to_num(tensor.value, *values), tensor.dtype)
