"""`sin`, `cos` and `arctan2` in the kernel language.

An angle is first written as `n * pi / 2 + r`, with `r` at most `pi / 4` in magnitude. A small angle takes a
few subtractions (Cody and Waite's method). A large one takes a product of integers (Payne and Hanek's),
in a branch that runs only if some lane needs it. So every finite angle gives an accurate result.
"""

import math

from adamas.kernels.language import Expr, polynomial

_MAX_SMALL_ANGLE = 6400
_HALF_PI_PARTS = (1.57080078125, -4.453584551811218e-06, -8.706138032721356e-10, 6.223371969669989e-14)
"""They add up to `pi / 2`. All but the last have 12 bits, so their products with `n` are exact."""
_TWO_OVER_PI = (0, 0xA2F9836E, 0x4E441529, 0xFC2757D1, 0xF534DDC0, 0xDB629599, 0x3C439041, 0xFE5163AB)
"""The bits of `2 / pi` after the point, 32 to a word, behind a word of zeros."""
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in the low bits.
_WORD = 2**32 - 1


def _reduce_small(x: Expr) -> tuple[Expr, Expr]:
    k = x.builder
    rounded = k.fma(x, 2 / math.pi, _ROUNDER)
    n = rounded - _ROUNDER
    for part in _HALF_PI_PARTS:
        x = k.fma(n, -part, x)
    return k.reinterpret(rounded, "int32"), x


def _reduce_large(x: Expr) -> tuple[Expr, Expr]:
    """Multiply the mantissa by the 96 bits of `2 / pi` that decide the product's quadrant and fraction."""
    k = x.builder
    bits = k.convert(k.reinterpret(x, "int32"), "int64")
    mantissa = (bits & 0x7FFFFF) | 0x800000
    skipped = (bits >> 23) - 120  # The earlier bits of the table would only add whole turns.
    words = []
    for offset in range(4):
        word = k.literal(_TWO_OVER_PI[offset], "int64")
        for start in range(1, 5):
            word = k.select(skipped >= 32 * start, _TWO_OVER_PI[start + offset], word)
        words.append(word)
    shift = skipped & 31
    high, middle, low = (
        mantissa * (((words[n] << shift) | (words[n + 1] >> (32 - shift))) & _WORD) for n in range(3)
    )
    middle += low >> 32
    high += (middle >> 32) + 2**29  # Half a quadrant more, to round to the nearest.
    fraction = ((high & (2**30 - 1)) - 2**29) * 2**32 + (middle & _WORD)
    return k.convert((high >> 30) & 3, "int32"), k.convert(fraction, "float32") * (math.pi / 2**63)


def _reduced(x: Expr) -> tuple[Expr, Expr]:
    """Return `n`, of which only the last two bits count, and `r`, for an angle that is not negative."""
    k = x.builder
    n, r = map(k.variable, _reduce_small(x))
    is_large = x > _MAX_SMALL_ANGLE
    with k.when(k.fold(k.select(is_large, 1, 0), lambda a, b: a + b) > 0):
        large_n, large_r = _reduce_large(x)
        n.set(k.select(is_large, large_n, n.get()))
        r.set(k.select(is_large, k.select(x < math.inf, large_r, math.nan), r.get()))
    return n.get(), r.get()


def _sine(n: Expr, r: Expr) -> Expr:
    """Return `sin(n * pi / 2 + r)`, from the Taylor series of `sin(r)` and `cos(r)`."""
    k, square = r.builder, r * r
    sine = k.fma(
        r * square, polynomial(square, [(-1) ** i / math.factorial(2 * i + 1) for i in range(1, 5)]), r
    )
    cosine = polynomial(square, [(-1) ** i / math.factorial(2 * i) for i in range(5)])
    size = k.select((n & 1) > 0, cosine, sine)
    return k.select((n & 2) > 0, -size, size)


def _with_sign_of(x: Expr, other: Expr) -> Expr:
    """Negate `x` where `other` has its sign bit set, as -0.0 does."""
    return x.builder.select(x.builder.reinterpret(other, "int32") < 0, -x, x)


def sin(x: Expr) -> Expr:
    return _with_sign_of(_sine(*_reduced(abs(x))), x)


def cos(x: Expr) -> Expr:
    n, r = _reduced(abs(x))
    return _sine(n + 1, r)


def arctan2(y: Expr, x: Expr) -> Expr:
    """Find the angle in the first eighth of a turn, and then reflect it."""
    k = x.builder
    is_steep = abs(y) > abs(x)
    ratio = k.select(is_steep, abs(x), abs(y)) / k.select(is_steep, abs(y), abs(x))
    # Two zeros or two infinities would give NaN.
    ratio = k.select(k.apply("equal", abs(x), abs(y)), k.select(abs(x) > 0, 1, 0), ratio)
    is_far = ratio > math.tan(math.pi / 8)
    t = k.select(is_far, (ratio - 1) / (ratio + 1), ratio)
    series = polynomial(t * t, [(-1) ** i / (2 * i + 1) for i in range(1, 9)])
    angle = k.fma(t * t * t, series, t) + k.select(is_far, math.pi / 4, 0)
    angle = k.select(is_steep, math.pi / 2 - angle, angle)
    return _with_sign_of(k.select(k.reinterpret(x, "int32") < 0, math.pi - angle, angle), y)
