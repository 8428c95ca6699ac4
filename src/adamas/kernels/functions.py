"""The elementwise ops in the kernel language. They call no library, and each passes NaN on."""

import math
from collections.abc import Callable

from adamas.graph.dtypes import INTEGERS, nearest
from adamas.kernels import integers, trigonometry
from adamas.kernels.language import Expr, polynomial

_LN2_HIGH = 0.693359375  # Few enough bits that its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in the low bits.
_EXPM1_TAIL = (0.499999981, 0.166665432, 0.0416672018, 8.36658059e-3, 1.38825102e-3)
"""A minimax fit of `(expm1(r) - r) / r ** 2` up to half of ln 2, which leaves 1.3e-8 of `expm1(r)`."""
_SQRT_HALF_BITS = 0x3F3504F3
_ERF_OVER_X = (
    1.12837917,
    -0.376126298,
    0.112836346,
    -0.0268560689,
    5.19295668e-3,
    -8.05374117e-4,
    8.00684e-5,
)
_LOG_ERFC = (-9.3475116e-4, -1.12470613, -0.64205563, -0.09975446, 0.020256762, -2.5588802e-3, 1.4749706e-4)
_TAIL_SCALE = 0.2316419
_TAIL_SERIES = (0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429)


def _is_nan(x: Expr) -> Expr:
    return x.builder.apply("not_equal", x, x)


def _unless_nan(x: Expr, otherwise: Expr) -> Expr:
    return otherwise if x.dtype in INTEGERS else x.builder.select(_is_nan(x), x, otherwise)


def maximum(a: Expr, b: Expr) -> Expr:
    return _unless_nan(a, a.builder.select(a > b, a, b))


def minimum(a: Expr, b: Expr) -> Expr:
    return _unless_nan(a, a.builder.select(a < b, a, b))


def relu(x: Expr) -> Expr:
    return x.builder.select(x < 0, 0, x)


def _exponential(x: Expr) -> tuple[Expr, Expr]:
    """Return `exp(x)`, and `exp(r) - 1` for `x = n * ln 2 + r`, which is `expm1(x)` near 0."""
    k = x.builder
    x = k.select(x < -104, -104, x)
    x = k.select(x > 89, 89, x)
    rounded = k.fma(x, 1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    r = k.fma(n, -_LN2_LOW, k.fma(n, -_LN2_HIGH, x))
    small = k.fma(r * r, polynomial(r, [1 / math.factorial(i) for i in range(2, 8)]), r)
    # 2 ** n in two factors, since n itself can lie outside float32's exponents.
    power = k.reinterpret(rounded, "int32") - k.reinterpret(k.literal(_ROUNDER), "int32")
    first, second = (
        k.reinterpret((part + 127) << 23, "float32") for part in (power >> 1, power - (power >> 1))
    )
    return k.fma(small, first, first) * second, small


def exp(x: Expr) -> Expr:
    return _exponential(x)[0]


def expm1(x: Expr) -> Expr:
    exponential, small = _exponential(x)
    return x.builder.select(abs(x) < 0.34, small, exponential - 1)


def log(x: Expr) -> Expr:
    """With `x = 2 ** e * m` and `m` near 1, sum the series of `log(m) = 2 * atanh((m - 1) / (m + 1))`."""
    k = x.builder
    bits = k.reinterpret(x, "int32") - _SQRT_HALF_BITS
    e = k.convert(bits >> 23, "float32")
    m = k.reinterpret((bits & 0x7FFFFF) + _SQRT_HALF_BITS, "float32")
    s = (m - 1) / (m + 1)
    result = k.fma(e, _LN2_HIGH, k.fma(e, _LN2_LOW, s * polynomial(s * s, [2 / i for i in (1, 3, 5, 7, 9)])))
    result = k.select(x > 0, result, k.select(x < 0, math.nan, -math.inf))
    return k.select(x < math.inf, result, x)


def log1p(x: Expr) -> Expr:
    k = x.builder
    rounded = x + 1
    corrected = log(rounded) * (x / (rounded - 1))
    return k.select(k.apply("equal", rounded, 1) | (x >= math.inf), x, corrected)


def _nearest_power(x: Expr, scale: float) -> tuple[Expr, Expr]:
    """Return `n = round(scale * x / ln 2)`, which must be from -126 to 128, and `2 ** n`."""
    k = x.builder
    rounded = k.fma(x, scale / math.log(2), _ROUNDER + 127)
    return rounded - (_ROUNDER + 127), k.reinterpret(k.reinterpret(rounded, "int32") << 23, "float32")


def sigmoid(x: Expr) -> Expr:
    """Compute `1 / (1 + 2 ** n * exp(-r))`. Where the result would be denormal, the power is infinite."""
    k = x.builder
    x = k.select(x < -89, -89, x)
    x = k.select(x > 20, 20, x)
    n, power = _nearest_power(x, -1)
    r = k.fma(n, _LN2_LOW, k.fma(n, _LN2_HIGH, x))
    series = [c * (-1) ** i for i, c in enumerate((1, 1, *_EXPM1_TAIL))]
    return 1 / k.fma(polynomial(r, series), power, 1)


def tanh(x: Expr) -> Expr:
    """Use half of `expm1(2 * abs(x))`. Where the rounding of ln 2 adds up, tanh is too flat to show it."""
    k, size = x.builder, abs(x)
    sign = k.reinterpret(x, "int32") ^ k.reinterpret(size, "int32")
    size = k.select(size > 10, 10, size)
    n, power = _nearest_power(size, 2)
    r = k.fma(n, -math.log(2) / 2, size)
    small = k.fma(r * r, polynomial(r, [c * 2**i for i, c in enumerate(_EXPM1_TAIL, 1)]), r)
    grown = k.fma(small, power, k.fma(power, 0.5, -0.5))
    return k.reinterpret(k.reinterpret(grown / (grown + 1), "int32") | sign, "float32")


def erf(x: Expr) -> Expr:
    """Use least-squares fits of `erf(x) / x` in `x * x` below 1, and of `log(1 - erf(x))` from 1 to 4."""
    k = x.builder
    far = 1 - exp(polynomial(k.select(abs(x) > 4, 4, abs(x)), _LOG_ERFC))
    return k.select(abs(x) < 1, x * polynomial(x * x, _ERF_OVER_X), k.select(x < 0, -far, far))


def normal_density(x: Expr) -> Expr:
    """Return the standard normal density, or 0 where that would be denormal."""
    k = x.builder
    square = k.select(x * x > 176, 176, x * x)
    n, power = _nearest_power(square, -0.5)
    series = [c * (-0.5) ** i / math.sqrt(2 * math.pi) for i, c in enumerate((1, 1, *_EXPM1_TAIL))]
    return polynomial(k.fma(n, 2 * math.log(2), square), series) * power


def normal_cdf(x: Expr) -> Expr:
    """Use formula 26.2.17 of Abramowitz and Stegun. Its error is below 7.5e-8, before rounding."""
    k = x.builder
    t = 1 / k.fma(abs(x), _TAIL_SCALE, 1)
    tail = normal_density(x) * (t * polynomial(t, _TAIL_SERIES))
    return k.select(x < 0, tail, 1 - tail)


def floor(x: Expr) -> Expr:
    k = x.builder
    has_fraction = abs(x) < 2**23
    cut = k.convert(k.convert(k.select(has_fraction, x, 0), "int32"), "float32")
    return k.select(has_fraction, k.select(cut > x, cut - 1, cut), x)


def mod(a: Expr, b: Expr) -> Expr:
    """Return the remainder that has the sign of `b`."""
    k, size = a.builder, integers.remainder_of_floats(abs(a), abs(b))
    rest = k.select(a < 0, -size, size)
    rest = k.select(size > 0, k.select((a < 0) ^ (b < 0), rest + b, rest), k.select(b < 0, -0.0, 0.0))
    return k.select((abs(a) < math.inf) & (abs(b) > 0), rest, math.nan)


def floor_divide(a: Expr, b: Expr) -> Expr:
    """Round `(a - mod(a, b)) / b`, which unlike `a / b` is always close to the right whole number."""
    k, size = a.builder, integers.remainder_of_floats(abs(a), abs(b))
    quotient = (a - k.select(a < 0, -size, size)) / b - k.select((size > 0) & ((a < 0) ^ (b < 0)), 1, 0)
    below = floor(quotient)
    whole = k.select(quotient - below > 0.5, below + 1, below)
    return k.select(abs(b) > 0, k.select(abs(a) < math.inf, whole, math.nan), a / b)


def _native(op: str) -> Callable[..., Expr]:
    return lambda *operands: operands[0].builder.apply(op, *operands)


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{op: _native(op) for op in ("add", "subtract", "multiply", "divide", "negative", "abs", "sqrt")},
    **{op: _native(op) for op in ("less", "less_equal", "equal")},
    **{f.__name__: f for f in (maximum, minimum, relu, exp, expm1, log, log1p, sigmoid, tanh, erf, floor)},
    **{f.__name__: f for f in (trigonometry.sin, trigonometry.cos, trigonometry.arctan2)},
    **{f.__name__: f for f in (mod, floor_divide, normal_density, normal_cdf)},
    "where": lambda condition, a, b: condition.builder.select(condition, a, b),
    "gelu": lambda x: x * normal_cdf(x),
    "stop_gradient": lambda x: x,
    "elu": lambda x: x.builder.select(x > 0, x, expm1(x)),
    "softplus": lambda x: relu(x) + log1p(exp(-abs(x))),
}
REDUCERS = {"sum": (FUNCTIONS["add"], 0.0), "max": (FUNCTIONS["maximum"], -math.inf)}
"""How each reduction combines two numbers, and what it starts from."""


def reducer(op: str, dtype: str) -> tuple[Callable[..., Expr], float]:
    """Return the entry of `REDUCERS` for numbers of this type."""
    combine, identity = REDUCERS[op]
    return combine, nearest(identity, dtype)


def apply(op: str, dtype: str, *operands: Expr) -> Expr:
    """Emit an elementwise op whose result has this type."""
    if op == "cast":
        return integers.cast(operands[0], dtype)
    is_special = operands[-1].dtype in INTEGERS and op in integers.FUNCTIONS
    return (integers.FUNCTIONS if is_special else FUNCTIONS)[op](*operands)
