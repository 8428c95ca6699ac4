"""Lengths of axes that depend on the batch size or on the length of the sequences.

Exporters compute shapes inside the graph. Products and exact quotients of these lengths can be followed
symbolically, and any other arithmetic on them is refused.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn

from adamas.errors import AdamasError


@dataclass(frozen=True)
class SymbolicLength:
    """The length `factor * batch ** batch_power * time ** time_power`."""

    factor: int = 1
    batch_power: int = 0
    time_power: int = 0

    def __mul__(self, other: Length) -> Length:
        multiplier = _as_symbolic(other)
        return _simplified(
            self.factor * multiplier.factor,
            self.batch_power + multiplier.batch_power,
            self.time_power + multiplier.time_power,
        )

    __rmul__ = __mul__

    def __repr__(self) -> str:
        factors = [] if self.factor == 1 else [str(self.factor)]
        return "*".join(factors + ["batch"] * self.batch_power + ["time"] * self.time_power)

    def refuse(self, *_: object) -> NoReturn:
        raise AdamasError(
            f"it needs the length {self}, which is not known until the model runs. Export it with fixed "
            "shapes."
        )

    __int__ = __index__ = __float__ = __bool__ = __neg__ = __abs__ = __mod__ = __rmod__ = refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __lt__ = __le__ = __gt__ = __ge__ = refuse


Length = int | SymbolicLength
BATCH, TIME = SymbolicLength(batch_power=1), SymbolicLength(time_power=1)


def _as_symbolic(length: Length) -> SymbolicLength:
    return length if isinstance(length, SymbolicLength) else SymbolicLength(int(length))


def _simplified(factor: int, batch_power: int, time_power: int) -> Length:
    """Return a length, as a plain number if it does not depend on the batch or on time."""
    if abs(factor) >= 2**63 or max(batch_power, time_power) > 8:
        raise AdamasError("a length in it is past the limit of 64 bits.")
    is_symbolic = factor and (batch_power or time_power)
    return SymbolicLength(factor, batch_power, time_power) if is_symbolic else factor


def product(lengths: Iterable[Length]) -> Length:
    total: Length = 1
    for length in lengths:
        total = _as_symbolic(total) * length
    return total


def fixed_factor(length: Length) -> int:
    return _as_symbolic(length).factor


def quotient(dividend: Length, divisor: Length) -> Length | None:
    """Return `dividend / divisor` if that is exact for every batch size and sequence length, or else None."""
    a, b = _as_symbolic(dividend), _as_symbolic(divisor)
    if not b.factor or a.factor % b.factor or a.batch_power < b.batch_power or a.time_power < b.time_power:
        return None
    return _simplified(a.factor // b.factor, a.batch_power - b.batch_power, a.time_power - b.time_power)


def are_equal(first: Length, second: Length) -> bool:
    """Compare two lengths, or raise if the answer depends on the data.

    Exporters compare shapes with -1 and 0, which a symbolic length never equals.
    """
    for one, other in ((first, second), (second, first)):
        if isinstance(one, SymbolicLength):
            surely_differ = not isinstance(other, SymbolicLength) and other <= 0 < one.factor
            if not surely_differ and (one != other or one.time_power):
                one.refuse()
    return bool(first == second)
