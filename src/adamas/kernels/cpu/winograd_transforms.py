"""The one-dimensional transforms of Winograd's F(4, 3): four outputs of three taps from six products.

    outputs = A' [(G taps) * (B' inputs)]

The gradients run the same network of sums backwards, so they use the transposes A, B and G'.
The interpolation points are 0, +-p, +-q and infinity. With q = 1 / p near the square root of 2 the
transforms' entries stay near 1, which loses fewer bits than the textbook's +-1 and +-2.
"""

import math
from collections.abc import Callable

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
    """B', from 6 to 6."""
    return [
        _fma(-_SUM, d[2], d[0] + d[4]),
        *_pair(_fma(-_Q2, d[2], d[4]), _P, _fma(-_Q2, d[1], d[3])),
        *_pair(_fma(-_P2, d[2], d[4]), _Q, _fma(-_P2, d[1], d[3])),
        _fma(-_SUM, d[3], d[1] + d[5]),
    ]


def to_inputs(m: list[Expr]) -> list[Expr]:
    """B, from 6 to 6."""
    p_sum, p_difference, q_sum, q_difference = _sums_and_differences(m)
    return [
        m[0],
        _fma(-_Q2 * _P, p_difference, _fma(-_P2 * _Q, q_difference, m[5])),
        _fma(-_Q2, p_sum, _fma(-_P2, q_sum, -_SUM * m[0])),
        _fma(_P, p_difference, _fma(_Q, q_difference, -_SUM * m[5])),
        m[0] + p_sum + q_sum,
        m[5],
    ]


def to_outputs(m: list[Expr]) -> list[Expr]:
    """A', from 6 to 4."""
    p_sum, p_difference, q_sum, q_difference = _sums_and_differences(m)
    return [
        m[0] + p_sum + q_sum,
        _fma(_P, p_difference, _Q * q_difference),
        _fma(_P2, p_sum, _Q2 * q_sum),
        _fma(_P2 * _P, p_difference, _fma(_Q2 * _Q, q_difference, m[5])),
    ]


def from_outputs(y: list[Expr]) -> list[Expr]:
    """A, from 4 to 6."""
    return [
        y[0],
        *_pair(_fma(_P2, y[2], y[0]), _P, _fma(_P2, y[3], y[1])),
        *_pair(_fma(_Q2, y[2], y[0]), _Q, _fma(_Q2, y[3], y[1])),
        y[3],
    ]


def from_taps(g: list[Expr]) -> list[Expr]:
    """G, from 3 to 6."""
    return [
        g[0],
        *_pair(_P_SCALE * _fma(_P2, g[2], g[0]), _P_SCALE * _P, g[1]),
        *_pair(_Q_SCALE * _fma(_Q2, g[2], g[0]), _Q_SCALE * _Q, g[1]),
        g[2],
    ]


def to_taps(m: list[Expr]) -> list[Expr]:
    """G', from 6 to 3."""
    p_sum, p_difference, q_sum, q_difference = _sums_and_differences(m)
    return [
        _fma(_P_SCALE, p_sum, _fma(_Q_SCALE, q_sum, m[0])),
        _fma(_P_SCALE * _P, p_difference, _Q_SCALE * _Q * q_difference),
        _fma(_P_SCALE * _P2, p_sum, _fma(_Q_SCALE * _Q2, q_sum, m[5])),
    ]
