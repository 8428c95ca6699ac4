"""Casts, and the ops of integers and of conditions."""

import numpy as np
from numpy.typing import DTypeLike

from adamas.graph import value
from adamas.graph.dtypes import INTEGERS, checked_dtype, integer_type_of
from adamas.graph.methods import for_tensors_too
from adamas.graph.ops import operators
from adamas.graph.value import Operand, Value, as_exact, as_value, elementwise


@for_tensors_too
def cast(x: Value, dtype: DTypeLike) -> Value:
    """Convert the elements of `x` to another type. No gradient flows through an integer or a bool.

    A float is truncated towards 0, and one past the type's range gives the nearest limit. NaN gives 0. An
    integer that does not fit wraps round. Any number but 0 is true.

    Args:
        x: An array of any shape.
        dtype: "float32", "int32", "int64", "uint8" or "bool", or the NumPy type of that name.

    Example:
        >>> print(ops.cast(ad.tensor([-1.5, 2.7, 300]), "uint8").numpy())
        [  0   2 255]
    """
    name = checked_dtype(dtype)
    source = as_value(x) if name == "float32" else as_exact(x)
    if name == source.dtype == "bool":  # The op tells a model to return booleans, and not 0.0 and 1.0.
        return Value("cast", (source,), source.shape, name)
    if name == "float32" and source.dtype in INTEGERS:  # A later cast to integers must not skip this one.
        return Value("cast", (source,), source.shape, name, rounds=True)
    if name in INTEGERS and (numbers := value.plain_numbers(x)).dtype == np.float64 and numbers.size:
        return value.array_constant(numbers, name)  # They must not be rounded to float32 first.
    return value.cast(source, name)


@for_tensors_too
def floor_divide(x1: Operand, x2: Operand) -> Value:
    """Return `x1 // x2`, which is rounded down. An integer over 0 gives 0. The gradient is 0.

    Example:
        >>> print(ops.floor_divide(ad.tensor([6, -7], dtype="int32"), 2).numpy())
        [ 3 -4]
    """
    return elementwise("floor_divide", x1, x2)


@for_tensors_too
def mod(x1: Operand, x2: Operand) -> Value:
    """Return `x1 % x2`, the remainder that has the sign of `x2`. Over 0 it is NaN, or 0 for integers.

    Example:
        >>> print(ops.mod(ad.tensor([5.5, -1]), 2).numpy())
        [1.5 1. ]
    """
    return elementwise("mod", x1, x2)


@for_tensors_too
def logical_and(x1: Operand, x2: Operand) -> Value:
    """Return where both are true, of `x1` and `x2`. Any number but 0 is true.

    Example:
        >>> print(ops.logical_and(ad.tensor([0, 2]), True).numpy())
        [False  True]
    """
    return operators.bitwise("bitwise_and", _is_true(x1), _is_true(x2))


@for_tensors_too
def logical_or(x1: Operand, x2: Operand) -> Value:
    """Return where either is true, of `x1` and `x2`. Any number but 0 is true.

    Example:
        >>> print(ops.logical_or(ad.tensor([0, 2]), True).numpy())
        [ True  True]
    """
    return operators.bitwise("bitwise_or", _is_true(x1), _is_true(x2))


@for_tensors_too
def logical_xor(x1: Operand, x2: Operand) -> Value:
    """Return where just one is true, of `x1` and `x2`. Any number but 0 is true.

    Example:
        >>> print(ops.logical_xor(ad.tensor([0, 2]), True).numpy())
        [ True False]
    """
    return operators.bitwise("bitwise_xor", _is_true(x1), _is_true(x2))


@for_tensors_too
def logical_not(x: Value) -> Value:
    """Return where `x` is false or 0.

    Example:
        >>> print(ops.logical_not(ad.tensor([0, 2])).numpy())
        [ True False]
    """
    return ~_is_true(x)


@for_tensors_too
def bitwise_and(x1: Operand, x2: Operand) -> Value:
    """Return `x1 & x2`, for integers or for conditions.

    Example:
        >>> print(ops.bitwise_and(ad.tensor([6, -7], dtype="int32"), 3).numpy())
        [2 1]
    """
    return operators.bitwise("bitwise_and", x1, x2)


@for_tensors_too
def bitwise_or(x1: Operand, x2: Operand) -> Value:
    """Return `x1 | x2`, for integers or for conditions.

    Example:
        >>> print(ops.bitwise_or(ad.tensor([6, -7], dtype="int32"), 3).numpy())
        [ 7 -5]
    """
    return operators.bitwise("bitwise_or", x1, x2)


@for_tensors_too
def bitwise_xor(x1: Operand, x2: Operand) -> Value:
    """Return `x1 ^ x2`, for integers or for conditions.

    Example:
        >>> print(ops.bitwise_xor(ad.tensor([6, -7], dtype="int32"), 3).numpy())
        [ 5 -6]
    """
    return operators.bitwise("bitwise_xor", x1, x2)


@for_tensors_too
def bitwise_not(x: Value) -> Value:
    """Return `~x`, for integers or for a condition.

    Example:
        >>> print(ops.bitwise_not(ad.tensor([6, -7], dtype="int32")).numpy())
        [-7  6]
    """
    return ~as_exact(x)


@for_tensors_too
def left_shift(x1: Operand, x2: Operand) -> Value:
    """Return `x1 << x2`, for integers. A shift by a negative count, or past the last bit, gives 0.

    Example:
        >>> print(ops.left_shift(ad.tensor([6, -7], dtype="int32"), 1).numpy())
        [ 12 -14]
    """
    return elementwise("left_shift", x1, x2)


@for_tensors_too
def right_shift(x1: Operand, x2: Operand) -> Value:
    """Return `x1 >> x2`, for integers. A shift by a negative count, or past the last bit, gives 0 or -1.

    Example:
        >>> print(ops.right_shift(ad.tensor([6, -7], dtype="int32"), 1).numpy())
        [ 3 -4]
    """
    return elementwise("right_shift", x1, x2)


def _is_true(x: Operand) -> Value:
    return value.cast(as_value(x), "bool")


def as_real(x: Value) -> Value:
    """Return a value or a tensor of integers in float32, and any other as it is."""
    return cast(x, "float32") if x.dtype in INTEGERS else x


def wrapped(x: Value, dtype: str) -> Value:
    """Wrap integers round to any of NumPy's types but uint64, in the narrowest of ours that holds it."""
    x, info = value.cast(x, str(integer_type_of(np.dtype(dtype)))), np.iinfo(dtype)
    return x if x.dtype == dtype else (x - int(info.min)) % 2**info.bits + int(info.min)


def in_reverse_order(x: Value) -> Value:
    """Return numbers that sort the other way round. It is its own inverse, even where `-x` would overflow."""
    return ~x if x.dtype in INTEGERS else -x
