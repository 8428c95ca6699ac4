"""The operators that are more than one primitive: `**`, and `&`, `|`, `^` and `~`."""

import math
from functools import partial
from numbers import Integral, Real
from typing import Any

from adamas.errors import AdamasError
from adamas.graph.dtypes import INTEGERS
from adamas.graph.value import (
    Operand,
    Value,
    as_condition,
    as_float,
    as_value,
    elementwise,
    in_common_type,
    with_arrays_exact,
)

where, equal, floor = (partial(elementwise, op) for op in ("where", "equal", "floor"))


def invert(x: Value) -> Value:
    """Return `~x`."""
    if x.dtype in INTEGERS:
        return elementwise("bitwise_xor", x, 255 if x.dtype == "uint8" else -1)
    return where(x, 0, 1) > 0


def bitwise(op: str, first: Any, second: Any) -> Value:
    """Return the "bitwise_and", "bitwise_or" or "bitwise_xor" of integers, or of two conditions."""
    first, second = with_arrays_exact([first, second])
    if in_common_type(first, second)[0].dtype in INTEGERS:
        return elementwise(op, first, second)
    a, b = map(as_value, (first, second))
    if "float32" in (a.dtype, b.dtype):
        raise AdamasError(
            "&, | and ^ take integers or conditions. A condition must be a comparison, such as `x > 0`. "
            'Data is float32 until it is cast, as by x.astype("int32").'
        )
    if op == "bitwise_xor":
        return ~equal(as_condition(a), as_condition(b))
    return (where(a, b, 0) if op == "bitwise_and" else where(a, 1, b)) > 0


def power(base: Operand, exponent: Operand) -> Value:
    """Return `base ** exponent`."""
    if isinstance(exponent, Real) and isinstance(base, Value):
        return constant_power(base, exponent)
    return traced_power(base, exponent)


def constant_power(x: Value, number: Any) -> Value:
    """Return `x ** number`. A whole exponent multiplies, and so is exact where it can be."""
    is_exact = x.dtype in INTEGERS and isinstance(number, Integral)
    exponent = int(number) if is_exact or isinstance(number, int) else float(number)
    if not abs(exponent) < 2**63:
        raise AdamasError(f"An exponent must be finite, but is {exponent!r}.")
    if is_exact and exponent < 0:
        raise AdamasError(f"An integer has no negative power. For fractions, write x ** {exponent}.0.")
    x = as_float(x) if x.dtype in INTEGERS and not is_exact else x
    if float(exponent) == 0.5:
        return elementwise("sqrt", x)
    if exponent == 0:
        return x * 0 + 1 if is_exact else where(x > 0, 1, 1)
    if exponent > 0 and not float(exponent).is_integer():
        # The logarithm never sees 0, where its gradient would turn the right one, 0, into NaN.
        is_zero = equal(x, 0)
        return where(is_zero, 0, elementwise("exp", elementwise("log", where(is_zero, 1, x)) * exponent))
    if exponent < 0:
        return 1 / x**-exponent
    if exponent == 1:
        return x
    half = x ** (exponent // 2)
    return half * half * x if exponent % 2 else half * half


def traced_power(base: Operand, exponent: Operand) -> Value:
    """Return `base ** exponent` for an exponent that is not known until the graph runs.

    The usual case is `exp(b * log(abs(a)))`. Zeros and infinities never reach the logarithm, whose gradient
    would be NaN there, and take their limits instead.
    """
    a, b = in_common_type(base, exponent)
    if a.dtype in INTEGERS:
        return elementwise("integer_power", a, b)
    is_usual = (abs(a) > 0) & (abs(a) < math.inf) & (abs(b) < math.inf)
    magnitude = elementwise("exp", where(is_usual, b, 0) * elementwise("log", where(is_usual, abs(a), 1)))
    trend = where(equal(abs(a), 1) | equal(b, 0), 0, (abs(a) - 1) * b)
    limit = where(trend > 0, math.inf, where(trend < 0, 0, where(equal(trend, 0), 1, math.nan)))
    zero = where(equal(a, 0), a, 0)  # Through it, the first two derivatives at 0 are right.
    at_zero = where(equal(b, 1), zero, where(equal(b, 2), zero * zero, limit))
    magnitude = where(is_usual, magnitude, where(equal(a, 0), at_zero, limit))
    is_whole, is_odd = equal(floor(b), b), equal(b - 2 * floor(b / 2), 1)
    return where(
        a < 0,
        where(is_whole | equal(a, -math.inf), where(is_odd, -magnitude, magnitude), math.nan),
        magnitude,
    )
