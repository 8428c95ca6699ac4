"""Numbers that depend on the batch size or on an open length, with which exporters compute shapes.

Products and exact quotients are followed symbolically, so that a reshape can be seen to keep the rows apart.
Any other arithmetic becomes a scalar in the graph, which is computed once the lengths are known. The batch
size has no such scalar, since a row's result may not depend on it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul
from typing import NoReturn

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.element_types import as_type, scalar
from adamas.graph import ops
from adamas.graph.value import Value

_MAX_POWER = 16


@dataclass(frozen=True)
class SymbolicLength:
    """The product of `factor`, `batch ** batch_power` and the `terms`."""

    factor: int = 1
    batch_power: int = 0
    terms: tuple[Value, ...] = ()
    """Scalars of the graph in the order of their digests: `length` ops, and what is computed from those."""

    def __mul__(self, other: Length) -> Length:
        b = _as_symbolic(other)
        return _simplified(self.factor * b.factor, self.batch_power + b.batch_power, self.terms + b.terms)

    def __add__(self, other: Length) -> Length:
        b = _as_symbolic(other)
        if not b.factor or replace(b, factor=self.factor) == self:
            return _simplified(self.factor + b.factor, self.batch_power, self.terms)
        return computed(as_scalar(self) + as_scalar(other))

    __rmul__, __radd__ = __mul__, __add__

    def __neg__(self) -> Length:
        return self * -1

    def __sub__(self, other: Length) -> Length:
        return self + -other

    def __rsub__(self, other: Length) -> Length:
        return -self + other

    def __repr__(self) -> str:
        factors = [] if self.factor == 1 else [str(self.factor)]
        return "*".join(factors + ["batch"] * self.batch_power + ["length"] * len(self.terms))

    def refuse(self, *_: object) -> NoReturn:
        raise AdamasError(
            f"it needs the length {self}, which is not known until the model runs. Export it with fixed "
            "shapes."
        )

    __int__ = __index__ = __float__ = __bool__ = __abs__ = __mod__ = __rmod__ = refuse
    __floordiv__ = __rfloordiv__ = __lt__ = __le__ = __gt__ = __ge__ = refuse


Length = int | SymbolicLength
BATCH = SymbolicLength(batch_power=1)


def _as_symbolic(length: Length) -> SymbolicLength:
    return length if isinstance(length, SymbolicLength) else SymbolicLength(int(length))


def _simplified(factor: int, batch_power: int, terms: Iterable[Value]) -> Length:
    """Return a length, as a plain number if it does not depend on the inputs' shapes."""
    terms = tuple(sorted(terms, key=lambda term: term.digest))
    if abs(factor) >= 2**63 or max(batch_power, len(terms)) > _MAX_POWER:
        raise AdamasError("a length in it is past the limit of 64 bits.")
    return SymbolicLength(factor, batch_power, terms) if factor and (batch_power or terms) else factor


def computed(number: Value) -> SymbolicLength:
    """Return the number that a scalar of the graph holds."""
    return SymbolicLength(terms=(number,))


def as_scalar(length: Length | float, dtype: str = "int64") -> Value:
    """Return a length as a scalar of the graph, or raise if it depends on the batch size."""
    if not isinstance(length, SymbolicLength):
        return scalar(length, dtype)
    if length.batch_power:
        length.refuse()
    factors = [scalar(length.factor, dtype)] if length.factor != 1 else []
    return reduce(mul, [*factors, *(as_type(term, dtype) for term in length.terms)])


def has_batch(length: Length) -> bool:
    return _as_symbolic(length).batch_power > 0


def is_open(length: Length) -> bool:
    """Return whether a length depends on an axis of the inputs other than the batch."""
    return bool(_as_symbolic(length).terms)


def is_positive(length: Length) -> bool:
    """Return whether a length is known to be at least 1."""
    length = _as_symbolic(length)
    return length.factor > 0 and all(term.op == "length" for term in length.terms)


def product(lengths: Iterable[Length]) -> Length:
    total: Length = 1
    for length in lengths:
        total = _as_symbolic(total) * length
    return total


def quotient(dividend: Length, divisor: Length) -> Length | None:
    """Return `dividend / divisor` if that is exact whatever the inputs' shapes are, or else None."""
    a, b = _as_symbolic(dividend), _as_symbolic(divisor)
    terms, removed = Counter(a.terms), Counter(b.terms)
    if not b.factor or a.factor % b.factor or a.batch_power < b.batch_power or not terms >= removed:
        return None
    return _simplified(a.factor // b.factor, a.batch_power - b.batch_power, (terms - removed).elements())


def missing_length(total: Length, others: Length) -> Length | None:
    """Return what a Reshape's -1 stands for, or None. The reshape checks it once the lengths are known."""
    a, b = _as_symbolic(total), _as_symbolic(others)
    if (exact := quotient(a, b)) is not None or not a.terms + b.terms or a.batch_power < b.batch_power:
        return exact
    rows = _simplified(1, a.batch_power - b.batch_power, ())
    if len(a.terms) == len(b.terms) and not a.factor % b.factor:  # The same lengths, from other tensors.
        return rows * (a.factor // b.factor)
    dividend, divisor = (as_scalar(replace(each, batch_power=0)) for each in (a, b))
    return rows * computed(ops.floor_divide(dividend, divisor))


def step_count(start: Length, stop: Length, step: Length) -> Length:
    """Return the length of `range(start, stop, step)`, which must not be empty."""
    exact = quotient(stop - start, step)
    if exact is not None:
        return exact
    return computed(-ops.floor_divide(as_scalar(start - stop), as_scalar(step)))


def are_equal(first: Length, second: Length) -> bool | None:
    """Compare two lengths, or return None if the answer depends on the inputs' shapes.

    Exporters compare shapes with -1 and 0, which an axis's length never equals.
    """
    if first == second:
        return True
    for one, other in ((first, second), (second, first)):
        if is_positive(one) and not isinstance(other, SymbolicLength) and other <= 0:
            return False
    return None
