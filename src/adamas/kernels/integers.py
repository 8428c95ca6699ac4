"""The elementwise ops of integers that a chip or C leaves undefined for some operands, made safe for all.

Each gives what NumPy does. An unsafe operand is replaced before the instruction sees it.
"""

import operator
from collections.abc import Callable

import numpy as np

from adamas.graph.dtypes import INTEGERS, limits
from adamas.kernels.language import Expr

_FRACTION_BITS = 23
_LONGEST_SHIFT = 63 - (_FRACTION_BITS + 1)


def _bits(x: Expr) -> int:
    return 8 * np.dtype(x.dtype).itemsize


def _equal(x: Expr, number: float) -> Expr:
    return x.builder.apply("equal", x, number)


def cast(x: Expr, dtype: str) -> Expr:
    """Convert as `dtypes.converted` does."""
    k = x.builder
    if dtype == "bool" != x.dtype:
        return k.apply("not_equal", x, 0)
    if dtype not in INTEGERS or not x.dtype.startswith("float"):
        return k.convert(x, dtype)
    low, high = limits(dtype)
    is_low, is_high = x <= low, x >= high + 1
    inside = k.convert(k.select((x > low) & (x < high + 1), x, 0), dtype)
    return k.select(is_high, high, k.select(is_low, low, inside))


def _comparison(op: str, holds: Callable[[float, float], bool]) -> Callable[[Expr, Expr], Expr]:
    """Settle at once a comparison whose result is certain, since C compilers warn of those."""

    def compare(a: Expr, b: Expr) -> Expr:
        first, second = (limits(x.dtype) if x.literal is None else [x.literal] for x in (a, b))
        results = {holds(0, 0)} if a is b else {holds(x, y) for x in first for y in second}
        is_certain = len(results) == 1 and (op != "equal" or a is b)
        return a.builder.literal(results.pop(), "bool") if is_certain else a.builder.apply(op, a, b)

    return compare


def _divmod(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Return the quotient, rounded down, and the remainder. Both are 0 where `b` is."""
    k, is_zero = a.builder, _equal(b, 0)
    if a.dtype == "uint8":
        divisor = k.select(is_zero, 1, b)
        quotient = a / divisor
        return k.select(is_zero, 0, quotient), a - quotient * divisor
    is_unsafe = is_zero | _equal(b, -1)  # The lowest number over -1 would trap.
    divisor = k.select(is_unsafe, 1, b)
    quotient = a / divisor
    rest = a - quotient * divisor
    is_past = k.apply("not_equal", rest, 0) & ((rest ^ b) < 0)
    quotient = k.select(is_unsafe, a * b, k.select(is_past, quotient - 1, quotient))
    return quotient, k.select(is_past, rest + b, rest)


def _is_shift(count: Expr) -> Expr:
    return count < 8 if count.dtype == "uint8" else (count >= 0) & (count < _bits(count))


def left_shift(x: Expr, count: Expr) -> Expr:
    return x.builder.select(_is_shift(count), x << (count & (_bits(x) - 1)), 0)


def right_shift(x: Expr, count: Expr) -> Expr:
    beyond = 0 if x.dtype == "uint8" else x >> (_bits(x) - 1)
    return x.builder.select(_is_shift(count), x >> (count & (_bits(x) - 1)), beyond)


def integer_power(base: Expr, exponent: Expr) -> Expr:
    """Square and multiply. A negative power is 0, unless the base is 1 or -1."""
    k, lanes = base.builder, max(base.lanes, exponent.lanes)
    result, square, rest = (k.variable(k.widen(x, lanes)) for x in (k.literal(1, base.dtype), base, exponent))
    for _ in k.range(_bits(base)):
        result.set(k.select(_equal(rest.get() & 1, 1), result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        rest.set(rest.get() >> 1)
    if base.dtype == "uint8":
        return result.get()
    return k.select((exponent >= 0) | _equal(base, 1) | _equal(base, -1), result.get(), 0)


def remainder_of_floats(a: Expr, b: Expr) -> Expr:
    """Return the exact remainder of two float32 numbers that are not negative, from their mantissas.

    It means nothing unless `a` is finite and `b` is above 0.
    """
    k, lanes = a.builder, max(a.lanes, b.lanes)
    bits = [k.convert(k.reinterpret(k.widen(x, lanes), "int32"), "int64") for x in (a, b)]
    dividend, divisor = ((x & (2**_FRACTION_BITS - 1)) | 2**_FRACTION_BITS for x in bits)
    distance = (bits[0] >> _FRACTION_BITS) - (bits[1] >> _FRACTION_BITS)
    rest, left = k.variable(dividend), k.variable(k.select(distance > 0, distance, 0))

    def divide() -> None:
        shift = k.select(left.get() < _LONGEST_SHIFT, left.get(), _LONGEST_SHIFT)
        shifted = rest.get() << shift
        rest.set(shifted - shifted / divisor * divisor)
        left.set(left.get() - shift)

    divide()
    with k.when(k.fold(left.get(), operator.or_) > 0):
        for _ in k.range(255 // _LONGEST_SHIFT):
            divide()
    scale = k.reinterpret(k.reinterpret(b, "int32") & (255 << _FRACTION_BITS), "float32")
    exact = k.convert(k.convert(rest.get(), "int32"), "float32") * 2.0**-_FRACTION_BITS * scale
    return k.select(a < b, a, exact)


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "negative": lambda x: 0 - x,
    "abs": lambda x: x if x.dtype == "uint8" else x.builder.select(x < 0, 0 - x, x),
    "relu": lambda x: x.builder.select(x > 0, x, 0),
    "floor": lambda x: x,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "mod": lambda a, b: _divmod(a, b)[1],
    "less": _comparison("less", operator.lt),
    "less_equal": _comparison("less_equal", operator.le),
    "equal": _comparison("equal", operator.eq),
    "maximum": lambda a, b: a.builder.select(FUNCTIONS["less"](a, b), b, a),
    "minimum": lambda a, b: a.builder.select(FUNCTIONS["less"](a, b), a, b),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    **{function.__name__: function for function in (left_shift, right_shift, integer_power)},
}
"""The ops whose code for integers is not that for floats."""
