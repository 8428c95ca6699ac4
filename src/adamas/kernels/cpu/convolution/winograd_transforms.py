"""The one-dimensional transforms of Winograd's F(m, r): m outputs of r taps from m + r - 1 = 6 products.

    outputs = A' [(G taps) * (B' inputs)]

The gradients run the same network of sums backwards, so they use the transposes A, B and G'.
The interpolation points are 0, +-p, +-q and infinity. With q = 1 / p near the square root of 2 the
transforms' entries stay near 1, which loses fewer bits than the textbook's +-1 and +-2.
"""

import math
from collections.abc import Callable
from functools import reduce

from adamas.kernels.language import Expr

Transform = Callable[[list[Expr]], list[Expr]]

_P, _Q = math.sqrt(0.5), math.sqrt(2)
_P2, _Q2 = 0.5, 2.0
_SUM = _P2 + _Q2
_P_SCALE, _Q_SCALE = 1 / (2 * _P2 * (_P2 - _Q2)), 1 / (2 * _Q2 * (_Q2 - _P2))


def _fma(factor: float, x: Expr, rest: Expr) -> Expr:
    return x.builder.fma(x, factor, rest)


def _pair(even: Expr, point: float, odd: Expr) -> list[Expr]:
    return [_fma(point, odd, even), _fma(-point, odd, even)]


def _sums_and_differences(m: list[Expr]) -> tuple[Expr, Expr, Expr, Expr]:
    return m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]


def from_inputs(d: list[Expr]) -> list[Expr]:
    """Apply B', from 6 inputs to 6 points."""
    return [
        _fma(-_SUM, d[2], d[0] + d[4]),
        *_pair(_fma(-_Q2, d[2], d[4]), _P, _fma(-_Q2, d[1], d[3])),
        *_pair(_fma(-_P2, d[2], d[4]), _Q, _fma(-_P2, d[1], d[3])),
        _fma(-_SUM, d[3], d[1] + d[5]),
    ]


def to_inputs(m: list[Expr]) -> list[Expr]:
    """Apply B, from 6 points to 6 inputs."""
    p_sum, p_difference, q_sum, q_difference = _sums_and_differences(m)
    return [
        m[0],
        _fma(-_Q2 * _P, p_difference, _fma(-_P2 * _Q, q_difference, m[5])),
        _fma(-_Q2, p_sum, _fma(-_P2, q_sum, -_SUM * m[0])),
        _fma(_P, p_difference, _fma(_Q, q_difference, -_SUM * m[5])),
        m[0] + p_sum + q_sum,
        m[5],
    ]


def _evaluated(coefficients: list[Expr], p_scale: float, q_scale: float) -> list[Expr]:
    """Evaluate a polynomial at the six points."""

    def in_squares(terms: list[Expr], square: float) -> Expr:
        return reduce(lambda rest, term: _fma(square, rest, term), reversed(terms))

    def at(point: float, square: float, scale: float) -> list[Expr]:
        even, odd = (in_squares(coefficients[first::2], square) for first in (0, 1))
        return _pair(even if scale == 1 else scale * even, scale * point, odd)

    return [coefficients[0], *at(_P, _P2, p_scale), *at(_Q, _Q2, q_scale), coefficients[-1]]


def _weighed(m: list[Expr], count: int, p_scale: float, q_scale: float) -> list[Expr]:
    """Apply the transpose of `_evaluated`."""
    p_sum, p_difference, q_sum, q_difference = _sums_and_differences(m)

    def plus(factor: float, x: Expr, rest: Expr | None) -> Expr:
        return factor * x if rest is None else x + rest if factor == 1 else _fma(factor, x, rest)

    results = []
    for power in range(count):
        of_p, of_q = (p_difference, q_difference) if power % 2 else (p_sum, q_sum)
        end = m[0] if power == 0 else m[5] if power == count - 1 else None
        results.append(plus(p_scale * _P**power, of_p, plus(q_scale * _Q**power, of_q, end)))
    return results


def to_outputs(count: int) -> Transform:
    """Return A', from 6 points to `count` outputs."""
    return lambda m: _weighed(m, count, 1, 1)


def from_outputs(y: list[Expr]) -> list[Expr]:
    """Apply A, from the outputs to 6 points."""
    return _evaluated(y, 1, 1)


def from_taps(g: list[Expr]) -> list[Expr]:
    """Apply G, from the taps to 6 points."""
    return _evaluated(g, _P_SCALE, _Q_SCALE)


def to_taps(count: int) -> Transform:
    """Return G', from 6 points to `count` taps."""
    return lambda m: _weighed(m, count, _P_SCALE, _Q_SCALE)
