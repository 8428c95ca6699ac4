"""What each column of a table holds, from one pass in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import polars as pl

from adamas.data.frames import explained, frames
from adamas.data.tables.casts import TEXTS, items
from adamas.data.tables.part import rows_per_frame
from adamas.ranks.apart import on_each
from adamas.ranks.group import ALONE, Ranks

MAX_DISTINCT = 10_000
_KEPT_PAST_CAP = 500
_LONG_TEXT = 256


@dataclass(frozen=True)
class Lengths:
    min: int
    mean: float
    max: int


@dataclass(frozen=True)
class ColumnSummary:
    """For lists and arrays, all but `dtype`, `missing` and `lengths` describe the values inside them."""

    dtype: pl.DataType
    missing: int
    """Nulls and NaNs."""
    infinite: int
    min: Any
    """Of finite numbers, dates and times. Else None, as are `max` and `mean`."""
    max: Any
    mean: float | None
    is_whole: bool
    """Whether there are numbers, and all are whole."""
    distinct: int | None
    """None past `MAX_DISTINCT`, and for arrays, structs and bytes, which are not counted."""
    frequent: tuple[tuple[Any, int], ...]
    """Values with their counts, the commonest first: all of them, unless `distinct` is None.

    Then there are only some that repeat, and their counts may be low. Very long text is cut short.
    """
    is_counted: bool
    mean_words: float | None
    lengths: Lengths | None
    watched: dict[float, int]
    """Exact counts, of those that it holds of the numbers that were asked about."""


@dataclass(frozen=True)
class Summary:
    rows: int
    columns: dict[str, ColumnSummary]


def summarize(table: pl.LazyFrame, ranks: Ranks = ALONE, watched: Sequence[float] = ()) -> Summary:
    """Of all ranks' rows. Only means, and `frequent` past the cap, depend on how those are shared out."""

    def tally_own() -> tuple[int, dict[str, _Tally]]:
        schema = table.collect_schema()
        tallies = {name: _Tally(kind, watched) for name, kind in schema.items()}
        values = sum(prod(getattr(kind, "shape", ())) for kind in schema.values())
        rows = 0
        for frame in frames(table, rows_per_frame(values)):
            rows += frame.height
            for column in frame:
                tallies[column.name].add(column.alias("value"))
        return rows, tallies

    with explained("summarise the table"):
        (rows, tallies), *others = on_each(ranks, "summarising rows", tally_own)
        for count, theirs in others:
            rows += count
            for name, tally in tallies.items():
                tally.merge(theirs[name])
        return Summary(rows, {name: tally.result() for name, tally in tallies.items()})


@dataclass
class _Range:
    count: int = 0
    min: Any = None
    max: Any = None
    mean: float | None = None

    def add(self, values: pl.Series) -> None:
        if values.is_empty():
            return
        mean: Any = None
        if not values.dtype.is_temporal():
            mean = float((values.cast(pl.Float64) if values.dtype.is_float() else values).mean())  # type: ignore[arg-type]
        self.merge(_Range(len(values), values.min(), values.max(), mean))

    def merge(self, other: "_Range") -> None:
        if not other.count:
            return
        self.min = min(self.min, other.min) if self.count else other.min
        self.max = max(self.max, other.max) if self.count else other.max
        self.count += other.count
        if other.mean is not None:
            self.mean = (self.mean or 0.0) + (other.mean - (self.mean or 0.0)) * (other.count / self.count)


class _Tally:
    def __init__(self, kind: pl.DataType, watched: Sequence[float]) -> None:
        inner = items(pl.Series(dtype=kind)).dtype
        self.kind = kind
        self.is_counted = not isinstance(kind, pl.Array) and inner not in (pl.Struct, pl.Binary, pl.Object)
        self.is_whole = inner.is_numeric()
        self.is_past_cap = False
        self.missing = self.infinite = self.texts = self.words = 0
        self.values, self.lengths = _Range(), _Range()
        self.watched = dict.fromkeys(watched if inner.is_numeric() else (), 0)
        self.counts: pl.DataFrame | None = None

    def add(self, column: pl.Series) -> None:
        present = column.drop_nulls().drop_nans() if column.dtype.is_float() else column.drop_nulls()
        self.missing += len(column) - len(present)
        if isinstance(present.dtype, pl.List):
            self.lengths.add(present.list.len())
        values = items(present).drop_nulls()
        if isinstance(values.dtype, TEXTS):
            values = values.cast(pl.String)
            self.texts += len(values)
            self.words += int(values.str.count_matches(r"\S+").cast(pl.Int64).sum())
            values = _shortened(values)
        elif values.dtype.is_float():
            values = values.drop_nans()
            finite = values.filter(values.is_finite())
            self.infinite += len(values) - len(finite)
            self.values.add(finite)
            self.is_whole = self.is_whole and not self.infinite and (finite == finite.floor()).all()
        elif values.dtype.is_numeric() or values.dtype.is_temporal() or values.dtype == pl.Boolean:
            self.values.add(values)
            if values.dtype.is_decimal():
                self.is_whole = self.is_whole and (values == values.floor()).all()
        if self.is_counted and len(values):
            counts = values.value_counts().cast({"count": pl.Int64})
            if self.watched and self.values.count and self.values.min <= max(self.watched):
                is_watched = counts["value"].cast(pl.Float64).is_in(list(map(float, self.watched)))
                for value, count in counts.filter(is_watched).rows():
                    self.watched[float(value)] += count
            self._count(counts)

    def merge(self, other: "_Tally") -> None:
        self.is_whole &= other.is_whole
        self.is_past_cap |= other.is_past_cap
        self.missing, self.infinite = self.missing + other.missing, self.infinite + other.infinite
        self.texts, self.words = self.texts + other.texts, self.words + other.words
        self.values.merge(other.values)
        self.lengths.merge(other.lengths)
        self.watched = {value: count + other.watched[value] for value, count in self.watched.items()}
        if other.counts is not None:
            self._count(other.counts)

    def _count(self, counts: pl.DataFrame) -> None:
        self.is_past_cap |= counts.height > MAX_DISTINCT
        if self.is_past_cap:
            counts = counts.filter(counts["count"] > 1)
        if self.counts is not None:
            counts = pl.concat([self.counts, counts]).group_by("value").agg(pl.col("count").sum())
        self.is_past_cap |= counts.height > MAX_DISTINCT
        self.counts = counts.top_k(_KEPT_PAST_CAP, by=["count", "value"]) if self.is_past_cap else counts

    def result(self) -> ColumnSummary:
        counts = (
            [] if self.counts is None else self.counts.sort("count", "value", descending=[True, False]).rows()
        )
        lengths = self.lengths
        return ColumnSummary(
            dtype=self.kind,
            missing=self.missing,
            infinite=self.infinite,
            min=self.values.min,
            max=self.values.max,
            mean=self.values.mean,
            is_whole=self.is_whole and self.values.count > 0,
            distinct=len(counts) if self.is_counted and not self.is_past_cap else None,
            frequent=tuple((value, count) for value, count in counts if count > 1 or not self.is_past_cap),
            is_counted=self.is_counted,
            mean_words=self.words / self.texts if self.texts else None,
            lengths=None if lengths.mean is None else Lengths(lengths.min, lengths.mean, lengths.max),
            watched={value: count for value, count in self.watched.items() if count},
        )


def _shortened(texts: pl.Series) -> pl.Series:
    """Long text as its start and its hash, so that counting documents does not keep them."""
    is_long = texts.str.len_chars() > _LONG_TEXT
    if not is_long.any():
        return texts
    return (texts.str.head(_LONG_TEXT) + "... #" + texts.hash().cast(pl.String)).zip_with(is_long, texts)
