"""Integer arithmetic on loop counters, which knows its own bounds.

An index is a constant plus a weighted sum of terms. Bounds let `//` and `%` cancel against the products
that built an index, and let a generator drop a check that cannot fail.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Term:
    """A symbol, or an op on indices that cannot be simplified, with the bounds of its value."""

    op: str
    """This is `symbol`, or else `divide`, `remainder`, `minimum` or `same` of the operands."""
    operands: tuple[Index, ...]
    name: str
    low: int
    high: int
    order: int = field(compare=False)
    """Later symbols have a higher order. Sums follow it, so their first terms can move out of inner loops.
    """


@dataclass(frozen=True)
class Index:
    """A constant plus a weighted sum of terms."""

    constant: int
    terms: tuple[tuple[Term, int], ...] = ()

    @staticmethod
    def of(number: Count) -> Index:
        return number if isinstance(number, Index) else Index(number)

    @staticmethod
    def symbol(name: str, low: int, high: int, order: int) -> Index:
        return Index(0, ((Term("symbol", (), name, low, high, order), 1),))

    @property
    def low(self) -> int:
        return self.constant + sum(
            weight * (term.low if weight > 0 else term.high) for term, weight in self.terms
        )

    @property
    def high(self) -> int:
        return self.constant + sum(
            weight * (term.high if weight > 0 else term.low) for term, weight in self.terms
        )

    @property
    def is_constant(self) -> bool:
        return not self.terms

    def __add__(self, other: Count) -> Index:
        if not isinstance(other, Index):
            return Index(self.constant + other, self.terms)
        return _sum(self.constant + other.constant, self.terms + other.terms)

    __radd__ = __add__

    def __sub__(self, other: Count) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __mul__(self, weight: int) -> Index:
        return Index(
            self.constant * weight, tuple((term, old * weight) for term, old in self.terms if weight)
        )

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Index:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        """Divide by a constant. The result is valid wherever the index is not negative."""
        whole, rest = self._split(divisor)
        if rest.low < 0:
            whole, rest = Index(0), self
        elif rest.high < divisor:
            return whole, rest
        for unit in sorted(
            {math.gcd(weight, divisor) for _, weight in rest.terms} - {1, divisor}, reverse=True
        ):
            units, below = rest._split(unit)
            if below.low >= 0 and below.high < unit:
                quotient, remainder = divmod(units, divisor // unit)
                return whole + quotient, remainder * unit + below
        operands = (rest, Index(divisor))
        quotient = _derived("divide", operands, max(rest.low, 0) // divisor, max(rest.high, 0) // divisor)
        return whole + quotient, _derived("remainder", operands, 0, divisor - 1)

    def digits(self, lengths: Sequence[int]) -> list[Index]:
        """Return the coordinates of this position in a row-major array. The first length is not used."""
        rest, digits = self, []
        for length in reversed(lengths[1:]):
            rest, digit = divmod(rest, length)
            digits.append(digit)
        return [rest, *reversed(digits)]

    def _split(self, unit: int) -> tuple[Index, Index]:
        """Return `(whole, rest)` such that the index is `whole * unit + rest`."""
        whole = tuple((term, weight // unit) for term, weight in self.terms if weight % unit == 0)
        rest = tuple((term, weight) for term, weight in self.terms if weight % unit)
        return Index(self.constant // unit, whole), Index(self.constant % unit, rest)

    def known(self, low: int, high: int) -> Index:
        """Return the same number with tighter bounds, which the generator knows but the terms do not show."""
        if low <= self.low and self.high <= high:
            return self
        return _derived("same", (self,), max(low, self.low), min(high, self.high))


Count = Index | int


def minimum(a: Count, b: Count) -> Index:
    a, b = Index.of(a), Index.of(b)
    if (b - a).low >= 0 or (a - b).low >= 0:
        return a if (b - a).low >= 0 else b
    return _derived("minimum", (a, b), min(a.low, b.low), min(a.high, b.high))


def at_least_zero(count: Index) -> Index:
    return minimum(count * -1, 0) * -1


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def round_up(number: int, unit: int) -> int:
    return ceil_div(number, unit) * unit


def even_part(total: int, most: int, unit: int) -> int:
    """Return the size of equal parts of `total`, each a multiple of `unit` and at most about `most`."""
    return round_up(ceil_div(total, ceil_div(total, most)), unit)


def _derived(op: str, operands: tuple[Index, ...], low: int, high: int) -> Index:
    if low == high:
        return Index(low)
    order = max((term.order for operand in operands for term, _ in operand.terms), default=0)
    return Index(0, ((Term(op, operands, "", low, high, order), 1),))


def _sum(constant: int, terms: Iterable[tuple[Term, int]]) -> Index:
    merged: dict[Term, int] = {}
    for term, weight in terms:
        merged[term] = merged.get(term, 0) + weight
    return Index(
        constant,
        tuple(sorted(((t, weight) for t, weight in merged.items() if weight), key=lambda p: p[0].order)),
    )
