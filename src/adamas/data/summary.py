"""What each column of a table holds, from one pass in bounded memory."""

from dataclasses import dataclass
from math import prod
from typing import Any

import polars as pl

from adamas.data.frames import explained, frames
from adamas.data.tables.casts import TEXTS, items
from adamas.data.tables.part import rows_per_frame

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


@dataclass(frozen=True)
class Summary:
    rows: int
    columns: dict[str, ColumnSummary]


def summarize(table: pl.LazyFrame) -> Summary:
    with explained("summarise the table"):
        schema = table.collect_schema()
        tallies = {name: _Tally(kind) for name, kind in schema.items()}
        values = sum(prod(getattr(kind, "shape", ())) for kind in schema.values())
        rows = 0
        for frame in frames(table, rows_per_frame(values)):
            rows += frame.height
            for column in frame:
                tallies[column.name].add(column.alias("value"))
        return Summary(rows, {name: tally.result() for name, tally in tallies.items()})


class _Range:
    def __init__(self) -> None:
        self.count = 0
        self.min: Any = None
        self.max: Any = None
        self.mean: float | None = None

    def add(self, values: pl.Series) -> None:
        if values.is_empty():
            return
        least: Any = values.min()
        most: Any = values.max()
        self.min, self.max = (min(self.min, least), max(self.max, most)) if self.count else (least, most)
        self.count += len(values)
        if not values.dtype.is_temporal():
            mean: Any = (values.cast(pl.Float64) if values.dtype.is_float() else values).mean()
            self.mean = (self.mean or 0.0) + (float(mean) - (self.mean or 0.0)) * (len(values) / self.count)


class _Tally:
    def __init__(self, kind: pl.DataType) -> None:
        inner = items(pl.Series(dtype=kind)).dtype
        self.kind = kind
        self.is_counted = not isinstance(kind, pl.Array) and inner not in (pl.Struct, pl.Binary, pl.Object)
        self.is_whole = inner.is_numeric()
        self.is_past_cap = False
        self.missing = self.infinite = 0
        self.values, self.lengths, self.words = _Range(), _Range(), _Range()
        self.counts: pl.DataFrame | None = None

    def add(self, column: pl.Series) -> None:
        present = column.drop_nulls().drop_nans() if column.dtype.is_float() else column.drop_nulls()
        self.missing += len(column) - len(present)
        if isinstance(present.dtype, pl.List):
            self.lengths.add(present.list.len())
        values = items(present).drop_nulls()
        if isinstance(values.dtype, TEXTS):
            values = values.cast(pl.String)
            self.words.add(values.str.count_matches(r"\S+"))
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
            self._count(values)

    def _count(self, values: pl.Series) -> None:
        counts = values.value_counts().cast({"count": pl.Int64})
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
            mean_words=self.words.mean,
            lengths=None if lengths.mean is None else Lengths(lengths.min, lengths.mean, lengths.max),
        )


def _shortened(texts: pl.Series) -> pl.Series:
    """Long text as its start and its hash, so that counting documents does not keep them."""
    is_long = texts.str.len_chars() > _LONG_TEXT
    if not is_long.any():
        return texts
    return (texts.str.head(_LONG_TEXT) + "... #" + texts.hash().cast(pl.String)).zip_with(is_long, texts)
