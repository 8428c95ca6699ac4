"""Computing some of a plan's columns over a table, a part at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from adamas.data.pipeline import kinds
from adamas.data.pipeline.plan import Column, ancestors
from adamas.data.pipeline.rows import Pass, Rows
from adamas.data.tables.frames import explained, frames, narrowed

_PART_BYTES = 48 << 20
_MOST_ROWS = 1 << 17
_PLACE = "place"
"""A column that is always there, so that a frame has rows even before it has values."""


@dataclass(frozen=True)
class Part:
    given: pl.DataFrame
    """Rows of the table, as they came."""
    start: int
    rows: Rows
    """Those that were kept. If none was, columns may be absent."""


class Run:
    """Of `wanted` and all that they need, in the order of `made`. A table's own may still hold NaN."""

    def __init__(
        self, made: Iterable[Column], wanted: Sequence[Column], fused: Sequence[Column] = ()
    ) -> None:
        """`fused` are wanted too, but only by a fused pass."""
        needed = ancestors([*wanted, *fused])
        columns = [column for column in made if column in needed]
        self.sources = [column for column in columns if column.is_given]
        self._need_nulls = {each for column in columns if not column.takes_nan for each in column.inputs}
        self._only_fused = set(self.sources) - self._need_nulls - set(wanted)
        self._stages = _stages([column for column in columns if not column.is_given])
        self._alive: list[set[str]] = []
        alive = {_PLACE, *(column.key for column in (*wanted, *fused))}
        for stage in reversed(self._stages):
            alive -= {column.key for column in stage}
            self._alive.insert(0, set(alive))
            alive |= {each.key for column in stage for each in column.inputs}
        size = sum(column.row_bytes for column in columns)
        self._rows = min(max(_PART_BYTES // max(size, 1), 16), _MOST_ROWS)

    def over(self, table: pl.LazyFrame, whole: Pass, also: Sequence[str] = ()) -> Iterator[Part]:
        names = list(dict.fromkeys([*(column.name for column in self.sources), *also]))
        keys = {c.name: c.key for c in self._only_fused if c.name not in also and c.dtype == pl.Float64}
        table, divisors = narrowed(table, keys)
        whole.divisors, start = {keys[name]: divisor for name, divisor in divisors.items()}, 0
        with closing(frames(table, self._rows, names or None)) as parts:
            for given in parts:
                numbers = np.arange(start, start + given.height)
                rows = Rows(pl.DataFrame({_PLACE: numbers}), numbers, whole)
                with explained("run the pipeline"):
                    self._compute(given, rows)
                yield Part(given, start, rows)
                start += given.height

    def _compute(self, given: pl.DataFrame, rows: Rows) -> None:
        read = []
        for column in self.sources:
            values = given[column.name]
            is_ready = values.dtype == column.dtype or column.key in rows.whole.divisors
            if not is_ready or column in self._need_nulls:
                values = kinds.converted(column.name, values, column.dtype, rows)
            read.append(values.alias(column.key))
        rows.frame = rows.frame.hstack(read)
        for stage, alive in zip(self._stages, self._alive, strict=True):
            if not len(rows.numbers):
                return
            if isinstance(stage[0].compute, pl.Expr):
                new: dict[str, Any] = {column.key: column.compute for column in stage}
                rows.frame = rows.frame.select(
                    pl.col([key for key in rows.frame.columns if key in alive]), **new
                )
                continue
            made = {column.key: column.compute(rows) for column in stage}  # type: ignore[misc, operator]
            kept = [own.alias(key) for key, own in made.items() if own is not None]
            rows.frame = pl.DataFrame([*(own for own in rows.frame if own.name in alive), *kept])


def _stages(columns: Sequence[Column]) -> list[list[Column]]:
    """Expressions that do not read one another go together, since each call of Polars has its cost."""
    stages: list[list[Column]] = []
    last: set[Column] = set()
    for column in columns:
        if not (last and column.joins(stages[-1][0]) and last.isdisjoint(column.inputs)):
            stages.append([])
            last = set()
        stages[-1].append(column)
        last.add(column)
    return stages
