"""The rules for casts and for integer arithmetic, with Adamas's results where ONNX leaves them undefined.

Opset 13 has little arithmetic for uint8, so every op that is not in `_IN_ANY_TYPE` is computed in int64, and
wraps round when it is cast back.
"""

from collections.abc import Callable, Mapping

import numpy as np

from adamas.formats.onnx.writer.builder import DOUBLE, INT64, GraphBuilder, element_type
from adamas.graph.dtypes import INTEGERS, limits

_ZERO, _ONE, _TWO, _MINUS_ONE = map(np.int64, (0, 1, 2, -1))
_POWERS_OF_TWO = np.append(np.int64(1) << np.arange(64), 0)


def cast(op: GraphBuilder, x: str, source: str, dtype: str) -> str:
    """Convert as `dtypes.converted` does."""
    if source == "float32" and dtype in INTEGERS:
        low, high = limits(dtype)
        # In float64, the largest number below 2 ** 63 is still above every float32 that int64 holds.
        wide = op("Cast", op("Where", op("IsNaN", x), 0, x), to=DOUBLE)
        clipped = op("Min", op("Max", wide, np.float64(low)), np.float64(min(high, 2**63 - 1024)))
        whole = op("Cast", clipped, to=element_type(dtype))
        return op("Where", op("GreaterOrEqual", x, float(high + 1)), np.array(high, dtype), whole)
    return op("Cast", x, to=element_type(dtype))


def _divmod(op: GraphBuilder, a: str, b: str) -> tuple[str, str]:
    is_unsafe = op("Or", op("Equal", b, _ZERO), op("Equal", b, _MINUS_ONE))
    divisor = op("Where", is_unsafe, _ONE, b)
    rest, truncated = op("Mod", a, divisor), op("Div", a, divisor)
    is_past = op("Not", op("Equal", op("Add", op("Mul", truncated, divisor), rest), a))
    return op("Where", is_unsafe, op("Mul", a, b), op("Sub", truncated, op("Cast", is_past, to=INT64))), rest


def _at_most(op: GraphBuilder, count: str, most: int) -> str:
    """Clamp the count of a shift. A negative one is taken for the largest."""
    return op("Where", op("Less", count, _ZERO), np.int64(most), op("Min", count, np.int64(most)))


def _left_shift(op: GraphBuilder, x: str, count: str) -> str:
    return op("Mul", x, op("Gather", _POWERS_OF_TWO, _at_most(op, count, 64)))


def _right_shift(op: GraphBuilder, x: str, count: str) -> str:
    divisor = op("Gather", _POWERS_OF_TWO, _at_most(op, count, 62))
    quotient = op("Div", op("Sub", x, op("Mod", x, divisor)), divisor)
    sign = op("Where", op("Less", x, _ZERO), _MINUS_ONE, _ZERO)
    return op("Where", op("Less", _at_most(op, count, 63), np.int64(63)), quotient, sign)


def _power(op: GraphBuilder, base: str, exponent: str) -> str:
    """Square and multiply, since runtimes compute Pow in floating point."""
    is_negative = op("Less", exponent, _ZERO)
    rest, square, result = op("Where", is_negative, op("Mod", exponent, _TWO), exponent), base, op.named(_ONE)
    for _ in range(63):
        result = op("Mul", result, op("Where", op("Equal", op("Mod", rest, _TWO), _ONE), square, _ONE))
        rest, square = op("Div", rest, _TWO), op("Mul", square, square)
    is_whole = op("Or", op("Not", is_negative), op("Equal", op("Abs", base), _ONE))
    return op("Where", is_whole, result, _ZERO)


def _operator(op_type: str) -> Callable[..., str]:
    return lambda op, *xs: op(op_type, *xs)


_IN_ANY_TYPE = {"maximum": "Max", "minimum": "Min", "where": "Where", "abs": "Abs", "floor": "Identity"}
_SIGNED = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "negative": "Neg"}
IN_INT64: Mapping[str, Callable[..., str]] = {
    **{name: _operator(op_type) for name, op_type in _SIGNED.items()},
    **{f"bitwise_{name}": _operator(f"Bitwise{name.title()}") for name in ("and", "or", "xor")},
    "relu": lambda op, x: op("Max", x, _ZERO),
    "floor_divide": lambda op, a, b: _divmod(op, a, b)[0],
    "mod": lambda op, a, b: _divmod(op, a, b)[1],
    "left_shift": _left_shift,
    "right_shift": _right_shift,
    "integer_power": _power,
}


def elementwise(op: GraphBuilder, name: str, dtype: str, xs: list[str]) -> str:
    """Add the nodes of an elementwise op whose result is an integer of this type."""
    if name in _IN_ANY_TYPE:
        return op(_IN_ANY_TYPE[name], *xs)
    if dtype == "int64" or (dtype == "int32" and name in _SIGNED):
        return IN_INT64[name](op, *xs)
    return op("Cast", IN_INT64[name](op, *(op("Cast", x, to=INT64) for x in xs)), to=element_type(dtype))


def total(op: GraphBuilder, x: str, axes: list[int]) -> str:
    """Return a sum as the last of the running sums, since ONNX Runtime's ReduceSum adds in float64."""
    for axis in axes:
        x = op("Gather", op("CumSum", x, np.int64(axis)), [-1], axis=axis)
    return x
