"""Lengths as the file's own shape arithmetic sees them, where the batch and a time axis may be open."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn

from adamas.errors import AdamasError


@dataclass(frozen=True)
class Open:
    """`factor * batch ** rows * time ** times`."""

    factor: int = 1
    rows: int = 0
    times: int = 0

    def __mul__(self, other: Length) -> Length:
        by = _opened(other)
        return _closed(self.factor * by.factor, self.rows + by.rows, self.times + by.times)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return "*".join(
            [str(self.factor)] * (self.factor != 1) + ["batch"] * self.rows + ["time"] * self.times
        )

    def refuse(self, *_: object) -> NoReturn:
        raise AdamasError(
            f"it needs the length {self}, which is not known until the model runs. Export it with fixed "
            "shapes."
        )

    __int__ = __index__ = __float__ = __bool__ = __neg__ = __abs__ = __mod__ = __rmod__ = refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __lt__ = __le__ = __gt__ = __ge__ = refuse


Length = int | Open
BATCH, TIME = Open(rows=1), Open(times=1)


def _opened(length: Length) -> Open:
    return length if isinstance(length, Open) else Open(int(length))


def _closed(factor: int, rows: int, times: int) -> Length:
    if abs(factor) >= 2**63 or max(rows, times) > 8:
        raise AdamasError("a length in it is past the limit of 64 bits.")
    return Open(factor, rows, times) if factor and (rows or times) else factor


def product(lengths: Iterable[Length]) -> Length:
    total: Length = 1
    for length in lengths:
        total = _opened(total) * length
    return total


def fixed_part(length: Length) -> int:
    return _opened(length).factor


def quotient(whole: Length, part: Length) -> Length | None:
    """None unless it divides exactly, whatever the open lengths are."""
    a, b = _opened(whole), _opened(part)
    if not b.factor or a.factor % b.factor or a.rows < b.rows or a.times < b.times:
        return None
    return _closed(a.factor // b.factor, a.rows - b.rows, a.times - b.times)


def same(first: Length, second: Length) -> bool:
    """Exporters compare a shape with -1 or 0, which no open length is."""
    for one, other in ((first, second), (second, first)):
        if isinstance(one, Open):
            is_apart = not isinstance(other, Open) and other <= 0 < one.factor
            if not is_apart and (one != other or one.times):
                one.refuse()
    return bool(first == second)
