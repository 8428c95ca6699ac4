"""Finding the rows in which a SQL expression's integer arithmetic overflows, which Polars does in silence.

Each largest run of additions, subtractions and products is computed again in 128 bits and compared with
Polars' result. A bound on its magnitude, in floats, shows that 128 bits were enough. Dates and durations are
integers too, and are computed in nanoseconds.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from adamas.data.pipeline import dtypes
from adamas.data.pipeline.sql.parser import Node

Evaluate = Callable[[Sequence[str], pl.DataFrame], list[pl.Series]]
"""A function that evaluates SQL expressions on a frame."""

_BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul}
# Wrapping commutes with these, so an overflow on the way does no harm if the end result is right.
_MODULAR = frozenset({*_BINARY, "negate"})
_ARITHMETIC = _MODULAR | {"abs", "array_sum"}
_DAY = 86_400 * 10**9
_NANOSECONDS = {"ms": 10**6, "us": 10**3, "ns": 1}
# Dates are rounded to days, and clocks change for summer, but an overflow is wrong by centuries.
_TIME_TOLERANCE = 1_000 * _DAY


def _is_integral(dtype: pl.DataType) -> bool:
    element = dtypes.element_type(dtype)
    return element.is_integer() or isinstance(element, pl.Boolean | pl.Date | pl.Datetime | pl.Duration)


@dataclass(frozen=True)
class _WideIntegers:
    """Values in 128 bits, with an upper bound on their magnitude in floats. Times are in nanoseconds."""

    values: pl.Series
    magnitude: pl.Series
    is_time: bool = False

    @staticmethod
    def of(values: pl.Series) -> "_WideIntegers":
        is_time = values.dtype.is_temporal()
        unit = getattr(values.dtype, "time_unit", None)
        if isinstance(values.dtype, pl.Array):
            values = values.reshape((len(values), -1)).arr.to_list()
        values = values.to_physical()
        wide, floats = (dtypes.with_element_type(values.dtype, to) for to in (pl.Int128(), pl.Float64()))
        exact = _WideIntegers(values.cast(wide, strict=False), _absolute(values.cast(floats)))
        return exact.in_nanoseconds(_NANOSECONDS[unit] if unit else _DAY) if is_time else exact

    def in_nanoseconds(self, unit: int) -> "_WideIntegers":
        return _WideIntegers(_times(self.values, unit), self.magnitude * unit, is_time=True)


def _times(values: pl.Series, factor: int) -> pl.Series:
    return values * pl.Series([factor], dtype=pl.Int128)


def _absolute(values: pl.Series) -> pl.Series:
    return values.list.eval(pl.element().abs()) if values.dtype.is_nested() else values.abs()


def _is_huge(exact: _WideIntegers, bits: int) -> pl.Series:
    return dtypes.any_element(exact.magnitude, lambda magnitude: magnitude >= 2.0**bits)


def _apply(kind: str, operands: Sequence[_WideIntegers]) -> _WideIntegers:
    a, b = operands[0], operands[-1]
    if kind == "array_sum":
        return _WideIntegers(a.values.list.sum(), a.magnitude.list.sum())
    if kind in ("abs", "negate"):
        values = _absolute(a.values) if kind == "abs" else _times(a.values, -1)
        return _WideIntegers(values, a.magnitude, a.is_time)
    if kind != "*" and a.is_time != b.is_time:  # A number that is added to a date counts days.
        a, b = (side if side.is_time else side.in_nanoseconds(_DAY) for side in (a, b))
    magnitude = a.magnitude * b.magnitude if kind == "*" else a.magnitude + b.magnitude
    return _WideIntegers(_BINARY[kind](a.values, b.values), magnitude, a.is_time or b.is_time)


class OverflowCheck:
    """The overflow check for one subexpression of integer arithmetic."""

    def __init__(self, sql: str, root: Node, parents: Mapping[Node, Node]) -> None:
        self.root = root
        self._sql = sql
        self._parents = parents
        self._operations = [root]
        self._leaves: list[Node] = []
        for node in self._operations:  # The list grows, so that each operation comes before its operands.
            for operand in node.operands:
                if operand.kind in _MODULAR:
                    self._operations.append(operand)
                else:
                    self._leaves.append(operand)

    def _text(self, node: Node) -> str:
        return self._sql[node.start : node.stop]

    def first_overflow(self, frame: pl.DataFrame, result: pl.Series, evaluate: Evaluate) -> int | None:
        """Return the first row in which the subexpression overflows. `result` is the whole expression's."""
        if self._is_small(frame):
            return None
        try:
            if not self._overflows(frame, None if self.root in self._parents else result, evaluate).any():
                return None
        except pl.exceptions.PolarsError:
            if not self._conditions:
                raise
        # A branch of a CASE may overflow, or fail, in the rows that do not take it.
        rows = pl.int_range(frame.height, eager=True)
        for condition in self._conditions:
            if len(rows):
                rows = rows.filter(evaluate([condition], frame[rows])[0])
        bad = rows.filter(self._overflows(frame[rows], None, evaluate)) if len(rows) else rows
        return int(bad[0]) if len(bad) else None

    def _is_small(self, frame: pl.DataFrame) -> bool:
        """Test quickly for the usual case: 64-bit columns and literals that are too small to overflow."""
        magnitudes: dict[Node, int] = {}
        for leaf in self._leaves:
            if leaf.kind == "column" and (values := frame[leaf.value]).dtype == pl.Int64:
                extremes: tuple[Any, Any] = values.min() or 0, values.max() or 0
                magnitudes[leaf] = max(map(abs, extremes))
            elif leaf.kind == "literal" and (digits := self._text(leaf).lstrip("- ")).isdecimal():
                magnitudes[leaf] = int(digits)
            else:
                return False
        for node in reversed(self._operations):
            operands = [magnitudes[operand] for operand in node.operands]
            magnitudes[node] = math.prod(operands) if node.kind == "*" else sum(operands)
        return max(magnitudes.values()) < 2**63

    def _overflows(self, frame: pl.DataFrame, result: pl.Series | None, evaluate: Evaluate) -> pl.Series:
        """Return whether each row overflows. `result` is the subexpression's, if it has been computed."""
        known = {self._text(leaf): frame[leaf.value] for leaf in self._leaves if leaf.kind == "column"}
        if result is not None:
            known[self._text(self.root)] = result
        if texts := list({self._text(node) for node in (*self._leaves, self.root)} - known.keys()):
            known |= dict(zip(texts, evaluate(texts, frame), strict=True))
        result = known[self._text(self.root)]
        if not _is_integral(result.dtype):
            return pl.Series([False] * frame.height)
        exact = {leaf: _WideIntegers.of(known[self._text(leaf)]) for leaf in self._leaves}
        constants = {leaf for leaf in self._leaves if leaf.kind == "literal"}
        for node in reversed(self._operations):
            exact[node] = _apply(node.kind, [exact.pop(operand) for operand in node.operands])
            if constants.issuperset(node.operands):
                constants.add(node)
                # Polars computes it rightly, but plans for 64 bits, so a function of it would be wrong.
                if self.root in self._parents and not exact[node].is_time and _is_huge(exact[node], 63).any():
                    return pl.Series([True] * frame.height)
        right = exact[self.root]
        given = _WideIntegers.of(result).values
        tolerance = _TIME_TOLERANCE if right.is_time else 0
        is_wrong = dtypes.any_element(given - right.values, lambda error: error.abs() > tolerance)
        is_lost = given.is_null() & right.values.is_not_null()
        return (is_wrong | is_lost | _is_huge(right, 126)).fill_null(False)

    @cached_property
    def _conditions(self) -> list[str]:
        """What must be true of a row for the arithmetic to count, from the outermost condition inwards."""
        conditions: list[str] = []
        node = self.root
        while parent := self._parents.get(node):
            conditions += self._conditions_in(parent, parent.operands.index(node))
            node = parent
        return conditions[::-1]

    def _conditions_in(self, parent: Node, index: int) -> Iterator[str]:
        """Yield any SQL condition under which `parent` uses its operand at `index`."""
        texts = [f"({self._text(operand)})" for operand in parent.operands[:index]]
        if index and parent.kind in ("and", "or"):
            yield f"{texts[0]} IS NOT {'FALSE' if parent.kind == 'and' else 'TRUE'}"
        elif index and parent.kind == "if":
            yield f"{texts[0]} IS {'TRUE' if index == 1 else 'NOT TRUE'}"
        elif parent.kind == "case" and "when" in (words := parent.value.split())[:index]:
            # This is the same CASE up to the operand, with every earlier branch giving false.
            clauses = [] if words[0] == "case" else ["case"]
            for word, text in zip(words, texts, strict=False):
                clauses.append("then false" if word == "then" else f"{word} {text}")
            clauses.append("then true else false" if words[index] == "then" else "else true")
            yield f"{' '.join(clauses)} end"


def find_checks(
    sql: str, nodes: Sequence[Node], type_of: Callable[[Node], pl.DataType]
) -> list[OverflowCheck]:
    """Return a check for each largest subexpression that is arithmetic on integers."""
    candidates = [node for node in nodes if node.kind in _ARITHMETIC and node.operands]
    leaves = [operand for node in candidates for operand in node.operands if operand.kind not in _MODULAR]
    integers = {leaf for leaf in leaves if _is_integral(type_of(leaf))}
    arithmetic = []
    for node in candidates:
        if integers.issuperset(node.operands):
            integers.add(node)
            arithmetic.append(node)
    parents = {operand: node for node in nodes for operand in node.operands}
    inner = {operand for node in arithmetic for operand in node.operands if operand.kind in _MODULAR}
    return [OverflowCheck(sql, node, parents) for node in arithmetic if node not in inner]
