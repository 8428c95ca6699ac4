"""NumPy's names for the operators, and the elementwise ops that round numbers or test them."""

import math

import numpy as np

from adamas.arguments import are_whole_numbers
from adamas.errors import AdamasError
from adamas.graph.dtypes import INTEGERS, holds
from adamas.graph.methods import Methods, composed, for_tensors_too
from adamas.graph.ops.elementwise import equal, floor, sqrt, where
from adamas.graph.value import Operand, Value, as_float, as_number, as_operand, cast, elementwise

_LARGEST = float(np.finfo(np.float32).max)


@for_tensors_too
def add(x1: Operand, x2: Operand) -> Value:
    """Return `x1 + x2`.

    Example:
        >>> print(ops.add(ad.tensor([1, 2, 4]), 2).numpy())
        [3. 4. 6.]
    """
    return elementwise("add", x1, x2)


@for_tensors_too
def subtract(x1: Operand, x2: Operand) -> Value:
    """Return `x1 - x2`.

    Example:
        >>> print(ops.subtract(ad.tensor([1, 2, 4]), 2).numpy())
        [-1.  0.  2.]
    """
    return elementwise("subtract", x1, x2)


@for_tensors_too
def multiply(x1: Operand, x2: Operand) -> Value:
    """Return `x1 * x2`.

    Example:
        >>> print(ops.multiply(ad.tensor([1, 2, 4]), 2).numpy())
        [2. 4. 8.]
    """
    return elementwise("multiply", x1, x2)


@for_tensors_too
def divide(x1: Operand, x2: Operand) -> Value:
    """Return `x1 / x2`.

    Example:
        >>> print(ops.divide(ad.tensor([1, 2, 4]), 2).numpy())
        [0.5 1.  2. ]
    """
    return elementwise("divide", x1, x2)


@for_tensors_too
def less(x1: Operand, x2: Operand) -> Value:
    """Return `x1 < x2`.

    Example:
        >>> print(ops.less(ad.tensor([1, 2, 4]), 2).numpy())
        [ True False False]
    """
    return elementwise("less", x1, x2)


@for_tensors_too
def less_equal(x1: Operand, x2: Operand) -> Value:
    """Return `x1 <= x2`.

    Example:
        >>> print(ops.less_equal(ad.tensor([1, 2, 4]), 2).numpy())
        [ True  True False]
    """
    return elementwise("less_equal", x1, x2)


@for_tensors_too
def greater(x1: Operand, x2: Operand) -> Value:
    """Return `x1 > x2`.

    Example:
        >>> print(ops.greater(ad.tensor([1, 2, 4]), 2).numpy())
        [False False  True]
    """
    return elementwise("less", x2, x1)


@for_tensors_too
def greater_equal(x1: Operand, x2: Operand) -> Value:
    """Return `x1 >= x2`.

    Example:
        >>> print(ops.greater_equal(ad.tensor([1, 2, 4]), 2).numpy())
        [False  True  True]
    """
    return elementwise("less_equal", x2, x1)


@for_tensors_too
def not_equal(x1: Operand, x2: Operand) -> Value:
    """Return `x1 != x2`.

    Example:
        >>> print(ops.not_equal(ad.tensor([1, 2, 4]), 2).numpy())
        [ True False  True]
    """
    return ~equal(x1, x2)


@composed
def power(x1: Operand, x2: Operand) -> Value:
    """Return `x1 ** x2`.

    Example:
        >>> print(ops.power(ad.tensor([1, 2, 4]), 2).numpy())
        [ 1.  4. 16.]
    """
    return (x1 if isinstance(x2, Methods) else as_operand(x1)) ** x2


@for_tensors_too
def negative(x: Value) -> Value:
    """Return `-x`.

    Example:
        >>> print(ops.negative(ad.tensor([1, -2])).numpy())
        [-1.  2.]
    """
    return elementwise("negative", x)


@for_tensors_too
def reciprocal(x: Value) -> Value:
    """Return `1 / x`, in float32.

    Example:
        >>> print(ops.reciprocal(ad.tensor([2, -4])).numpy())
        [ 0.5  -0.25]
    """
    return 1 / as_float(x)


@for_tensors_too
def rsqrt(x: Value) -> Value:
    """Return `1 / sqrt(x)`.

    Example:
        >>> print(ops.rsqrt(ad.tensor([4, 16])).numpy())
        [0.5  0.25]
    """
    return 1 / sqrt(x)


@for_tensors_too
def ceil(x: Value) -> Value:
    """Round each element of `x` up to a whole number. The gradient is 0.

    Example:
        >>> print(ops.ceil(ad.tensor([-1.5, 2.2])).numpy())
        [-1.  3.]
    """
    x = as_number(x)
    return x if x.dtype in INTEGERS else -floor(-x)


@for_tensors_too
def trunc(x: Value) -> Value:
    """Round each element of `x` towards 0. The gradient is 0.

    Example:
        >>> print(ops.trunc(ad.tensor([-1.5, 2.7])).numpy())
        [-1.  2.]
    """
    x = as_number(x)
    return where(x < 0, ceil(x), floor(x))


@for_tensors_too
def round(x: Value, decimals: int = 0) -> Value:
    """Round each element of `x` to this many decimals. A half goes to the even neighbour. The gradient is 0.

    Example:
        >>> print(ops.round(ad.tensor([0.5, 1.5, -2.7])).numpy())
        [ 0.  2. -3.]
    """
    if not are_whole_numbers([decimals]) or abs(decimals) > 38:
        raise AdamasError(f"decimals must be a whole number from -38 to 38, but is {decimals!r}.")
    x, scale = as_number(x), 10.0 ** abs(decimals)
    if x.dtype in INTEGERS:
        return x if decimals >= 0 else _nearest_multiple(x, 10 ** -int(decimals))
    if decimals < 0:
        return round(x / scale) * scale
    if decimals:
        return where(abs(x * scale) < math.inf, round(x * scale) / scale, floor(x))
    below = floor(x)
    is_odd = floor(below * 0.5) < below * 0.5
    return where((x - below > 0.5) | (equal(x - below, 0.5) & is_odd), below + 1, below)


def _nearest_multiple(x: Value, step: int) -> Value:
    """Round integers to a multiple of an even `step`, exactly."""
    if not holds("int64", step):
        return x * 0
    wide = cast(x, "int64")
    below = wide // step
    return cast((below + (wide % step + (below & 1) > step // 2)) * step, x.dtype)


@for_tensors_too
def isnan(x: Value) -> Value:
    """Return whether each element of `x` is NaN.

    Example:
        >>> print(ops.isnan(ad.tensor([1, np.inf, np.nan])).numpy())
        [False False  True]
    """
    return ~equal(x, x)


@for_tensors_too
def isinf(x: Value) -> Value:
    """Return whether each element of `x` is infinite.

    Example:
        >>> print(ops.isinf(ad.tensor([1, np.inf, np.nan])).numpy())
        [False  True False]
    """
    return equal(abs(as_float(x)), math.inf)


@for_tensors_too
def isfinite(x: Value) -> Value:
    """Return whether each element of `x` is neither infinite nor NaN.

    Example:
        >>> print(ops.isfinite(ad.tensor([1, np.inf, np.nan])).numpy())
        [ True False False]
    """
    return abs(as_float(x)) < math.inf


@composed
def nan_to_num(x: Value, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Value:
    """Replace NaN and the infinities with numbers. By default those become the largest that float32 has.

    Example:
        >>> print(ops.nan_to_num(ad.tensor([1, np.inf, np.nan]), posinf=9).numpy())
        [1. 9. 0.]
    """
    x = as_operand(x)
    if x.dtype != "float32":
        return x
    finite = where(x > 0, _LARGEST if posinf is None else posinf, -_LARGEST if neginf is None else neginf)
    return where(isfinite(x), x, where(isnan(x), nan, finite))
