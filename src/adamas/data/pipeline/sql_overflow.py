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

from adamas.data.pipeline import kinds
from adamas.data.pipeline.sql_parser import Node

Evaluate = Callable[[Sequence[str], pl.DataFrame], list[pl.Series]]
"""Evaluates SQL expressions on a frame."""

_BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul}
# Wrapping commutes with these, so an overflow on the way does no harm if the end result is right.
_MODULAR = frozenset({*_BINARY, "negate"})
ARITHMETIC = _MODULAR | {"abs", "array_sum"}
_DAY = 86_400 * 10**9
_NANOSECONDS = {"ms": 10**6, "us": 10**3, "ns": 1}
# Dates are rounded to days, and clocks change for summer, but an overflow is wrong by centuries.
_TIME_TOLERANCE = 1_000 * _DAY


def operands_of_arithmetic(nodes: Sequence[Node]) -> list[Node]:
    """The nodes whose types decide which arithmetic is on integers."""
    return [
        operand
        for node in nodes
        if node.kind in ARITHMETIC
        for operand in node.operands
        if operand.kind not in _MODULAR
    ]


def is_integral(dtype: pl.DataType) -> bool:
    element = kinds.element(dtype)
    return element.is_integer() or isinstance(element, pl.Boolean | pl.Date | pl.Datetime | pl.Duration)


@dataclass(frozen=True)
class _Exact:
    values: pl.Series
    magnitude: pl.Series
    is_time: bool = False

    @staticmethod
    def of(values: pl.Series) -> "_Exact":
        is_time, unit = values.dtype.is_temporal(), getattr(values.dtype, "time_unit", None)
        if isinstance(values.dtype, pl.Array):
            values = values.reshape((len(values), -1)).arr.to_list()
        values = values.to_physical()
        wide, floats = (kinds.with_element(values.dtype, to) for to in (pl.Int128(), pl.Float64()))
        exact = _Exact(values.cast(wide, strict=False), _absolute(values.cast(floats)))
        return exact.in_nanoseconds(_NANOSECONDS[unit] if unit else _DAY) if is_time else exact

    def in_nanoseconds(self, unit: int) -> "_Exact":
        return _Exact(_times(self.values, unit), self.magnitude * unit, is_time=True)


def _times(values: pl.Series, factor: int) -> pl.Series:
    return values * pl.Series([factor], dtype=pl.Int128)


def _absolute(values: pl.Series) -> pl.Series:
    return values.list.eval(pl.element().abs()) if values.dtype.is_nested() else values.abs()


def _is_huge(exact: _Exact, bits: int) -> pl.Series:
    return kinds.any_element(exact.magnitude, lambda magnitude: magnitude >= 2.0**bits)


def _apply(kind: str, operands: Sequence[_Exact]) -> _Exact:
    a, b = operands[0], operands[-1]
    if kind == "array_sum":
        return _Exact(a.values.list.sum(), a.magnitude.list.sum())
    if kind in ("abs", "negate"):
        return _Exact(_absolute(a.values) if kind == "abs" else _times(a.values, -1), a.magnitude, a.is_time)
    if kind != "*" and a.is_time != b.is_time:  # A number that is added to a date counts days.
        a, b = (each if each.is_time else each.in_nanoseconds(_DAY) for each in (a, b))
    magnitude = a.magnitude * b.magnitude if kind == "*" else a.magnitude + b.magnitude
    return _Exact(_BINARY[kind](a.values, b.values), magnitude, a.is_time or b.is_time)


class Check:
    """The overflow check for one subexpression of integer arithmetic."""

    def __init__(self, sql: str, root: Node, parents: Mapping[Node, Node]) -> None:
        self._sql, self._parents, self.root = sql, parents, root
        self._operations, self.leaves = [root], list[Node]()
        for node in self._operations:  # The list grows, so that each operation comes before its operands.
            for operand in node.operands:
                (self._operations if operand.kind in _MODULAR else self.leaves).append(operand)

    def _text(self, node: Node) -> str:
        return self._sql[node.start : node.stop]

    def first_overflow(self, frame: pl.DataFrame, result: pl.Series, evaluate: Evaluate) -> int | None:
        """The first row of the frame in which it overflows. `result` is that of the whole expression."""
        if self._is_small(frame):
            return None
        try:
            if not self._overflows(frame, None if self.root in self._parents else result, evaluate).any():
                return None
        except pl.exceptions.PolarsError:
            if not self._conditions:
                raise
        # A branch of a CASE may overflow, or fail, in the rows that do not take it.
        places = pl.int_range(frame.height, eager=True)
        for condition in self._conditions:
            if len(places):
                places = places.filter(evaluate([condition], frame[places])[0])
        bad = places.filter(self._overflows(frame[places], None, evaluate)) if len(places) else places
        return int(bad[0]) if len(bad) else None

    def _is_small(self, frame: pl.DataFrame) -> bool:
        """A quick test for the usual case: 64-bit columns and literals, all too small to overflow."""
        magnitudes: dict[Node, int] = {}
        for leaf in self.leaves:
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
        known = {self._text(leaf): frame[leaf.value] for leaf in self.leaves if leaf.kind == "column"}
        known |= {} if result is None else {self._text(self.root): result}
        if texts := list({self._text(node) for node in (*self.leaves, self.root)} - known.keys()):
            known |= dict(zip(texts, evaluate(texts, frame), strict=True))
        if not is_integral((result := known[self._text(self.root)]).dtype):
            return pl.Series([False] * frame.height)
        exact = {leaf: _Exact.of(known[self._text(leaf)]) for leaf in self.leaves}
        constants = {leaf for leaf in self.leaves if leaf.kind == "literal"}
        for node in reversed(self._operations):
            exact[node] = _apply(node.kind, [exact.pop(operand) for operand in node.operands])
            if constants.issuperset(node.operands):
                constants.add(node)
                # Polars computes it rightly, but plans for 64 bits, so a function of it would be wrong.
                if self.root in self._parents and not exact[node].is_time and _is_huge(exact[node], 63).any():
                    return pl.Series([True] * frame.height)
        right, given = exact[self.root], _Exact.of(result).values
        tolerance = _TIME_TOLERANCE if right.is_time else 0
        is_wrong = kinds.any_element(given - right.values, lambda error: error.abs() > tolerance)
        is_lost = given.is_null() & right.values.is_not_null()
        return (is_wrong | is_lost | _is_huge(right, 126)).fill_null(False)

    @cached_property
    def _conditions(self) -> list[str]:
        """What must be true of a row for the arithmetic to count, from the outermost condition inwards."""
        found, node = list[str](), self.root
        while parent := self._parents.get(node):
            found += self._conditions_in(parent, parent.operands.index(node))
            node = parent
        return found[::-1]

    def _conditions_in(self, parent: Node, place: int) -> Iterator[str]:
        texts = [f"({self._text(operand)})" for operand in parent.operands[:place]]
        if place and parent.kind in ("and", "or"):
            yield f"{texts[0]} IS NOT {'FALSE' if parent.kind == 'and' else 'TRUE'}"
        elif place and parent.kind == "if":
            yield f"{texts[0]} IS {'TRUE' if place == 1 else 'NOT TRUE'}"
        elif parent.kind == "case" and "when" in (words := parent.value.split())[:place]:
            earlier = " ".join(
                "then false" if word == "then" else text if word == "case" else f"{word} {text}"
                for word, text in zip(words, texts, strict=False)
            )
            yield f"case {earlier} {'then true else false' if words[place] == 'then' else 'else true'} end"


def checks(sql: str, nodes: Sequence[Node], integers: set[Node]) -> list[Check]:
    """`integers` are those of `operands_of_arithmetic` whose types are integral."""
    parents = {operand: node for node in nodes for operand in node.operands}
    integers, arithmetic = set(integers), list[Node]()
    for node in nodes:
        if node.kind in ARITHMETIC and node.operands and integers.issuperset(node.operands):
            integers.add(node)
            arithmetic.append(node)
    inner = {operand for node in arithmetic for operand in node.operands if operand.kind in _MODULAR}
    return [Check(sql, node, parents) for node in arithmetic if node not in inner]
