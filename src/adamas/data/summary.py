"""What each column of a table holds, from one pass in bounded memory."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import Any

import polars as pl

from adamas.data.tables.casts import TEXTS, items
from adamas.data.tables.frames import explained, frames
from adamas.data.tables.part import rows_per_frame
from adamas.data.text.words import word_pattern
from adamas.process_group import SINGLE_PROCESS, ProcessGroup

MAX_DISTINCT = 10_000
_FEW_FRACTIONS = 100
_KEPT_PAST_CAP = 500
_SAMPLED_VALUES = 2_000
_EXTREMES = 20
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
    word_counts: dict[int, int]
    """How many texts have each number of words."""
    lengths: Lengths | None
    sample: tuple[tuple[Any, int], ...]
    """A random sample of the distinct values of text or whole numbers, with their exact counts."""
    estimated_distinct: int
    """`distinct` where that is known. Otherwise it is within a few percent for text and whole numbers."""
    extremes: tuple[tuple[Any, int], ...]
    """The 20 least and the 20 greatest finite numbers in ascending order, with their exact counts."""
    even_steps: int
    """How many whole numbers differ from the row before by as much as that row did, and not by 0."""


@dataclass(frozen=True)
class Summary:
    rows: int
    columns: dict[str, ColumnSummary]


def summarize(
    table: pl.LazyFrame, ranks: ProcessGroup = SINGLE_PROCESS, *, find_repeats: bool = True
) -> Summary:
    """Of all ranks' rows. Only means, and `frequent` past the cap, depend on how those are shared out.

    With `find_repeats=False`, a column's values stop being counted once it has over `MAX_DISTINCT`
    of them, or over 100 that are not whole numbers. Its `frequent` is then empty. This is much faster.
    """

    def tally_own() -> tuple[int, dict[str, _Tally]]:
        schema = table.collect_schema()
        tallies = {name: _Tally(kind, find_repeats) for name, kind in schema.items()}
        values = sum(prod(getattr(kind, "shape", ())) for kind in schema.values())
        rows = 0
        for frame in frames(table, rows_per_frame(values)):
            rows += frame.height
            for column in frame:
                tallies[column.name].add(column.alias("value"))
        return rows, tallies

    with explained("summarise the table"):
        (rows, tallies), *others = ranks.on_each("summarising rows", tally_own)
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


class _Sample:
    """The distinct values with the smallest hashes, each with its exact count."""

    def __init__(self) -> None:
        self.kept: pl.DataFrame | None = None

    def add(self, counts: pl.DataFrame | None) -> None:
        if counts is None:
            return
        counts = counts.with_columns(hash=counts["value"].hash())
        if self.kept is not None:
            if self.kept.height == _SAMPLED_VALUES:
                counts = counts.filter(counts["hash"] <= self.kept["hash"][-1])
            counts = pl.concat([self.kept, counts]).group_by("value", "hash").sum()
        self.kept = counts.bottom_k(_SAMPLED_VALUES, by="hash").select("value", "count", "hash").sort("hash")

    def rows(self) -> list[tuple[Any, ...]]:
        return [] if self.kept is None else self.kept.select("value", "count").rows()


class _Extremes:
    """The few least and greatest numbers in ascending order, each with its exact count."""

    def __init__(self) -> None:
        self.counts: list[tuple[Any, int]] = []

    def add(self, finite: pl.Series) -> None:
        if len(self.counts) == 2 * _EXTREMES:
            low, high = self.counts[_EXTREMES - 1][0], self.counts[_EXTREMES][0]
            finite = finite.filter((finite <= low) | (finite >= high))
        counts = finite.value_counts()
        if counts.height > 2 * _EXTREMES:
            counts = counts.sort("value")
            counts = pl.concat([counts.head(_EXTREMES), counts.tail(_EXTREMES)])
        self.merge(counts.rows())

    def merge(self, others: Iterable[tuple[Any, ...]]) -> None:
        counts = sorted((Counter(dict(self.counts)) + Counter(dict(others))).items())
        self.counts = counts[:_EXTREMES] + counts[max(len(counts) - _EXTREMES, _EXTREMES) :]


class _Tally:
    def __init__(self, kind: pl.DataType, find_repeats: bool) -> None:
        inner = items(pl.Series(dtype=kind)).dtype
        self.kind, self._find_repeats = kind, find_repeats
        self.is_counted = not isinstance(kind, pl.Array) and inner not in (pl.Struct, pl.Binary, pl.Object)
        self.is_whole = inner.is_numeric()
        self.is_past_cap = False
        self.missing = self.infinite = self.even_steps = 0
        self.values, self.lengths = _Range(), _Range()
        self.word_counts = Counter[int]()
        self.counts: pl.DataFrame | None = None
        self.sample, self.extremes = _Sample(), _Extremes()

    @property
    def _is_counting(self) -> bool:
        return self._find_repeats or not self.is_past_cap

    def add(self, column: pl.Series) -> None:
        present = column.drop_nulls().drop_nans() if column.dtype.is_float() else column.drop_nulls()
        self.missing += len(column) - len(present)
        if isinstance(present.dtype, pl.List):
            self.lengths.add(present.list.len())
        values = items(present).drop_nulls()
        if isinstance(values.dtype, TEXTS):
            values = values.cast(pl.String)
            self.word_counts.update(dict(values.str.count_matches(word_pattern()).value_counts().rows()))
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
            if values.dtype.is_numeric():
                self.extremes.add(finite if values.dtype.is_float() else values)
            is_sampled = self.is_whole or values.dtype == pl.String
            if is_sampled or self._is_counting:
                counts = values.value_counts().cast({"count": pl.Int64})
                self._count(counts)
                self.sample.add(counts if is_sampled else None)
        if self.is_whole and not self.kind.is_nested():
            steps = (values.cast(pl.Int128, strict=False)).diff()
            self.even_steps += int(((steps != 0) & (steps.diff() == 0)).sum())

    def merge(self, other: "_Tally") -> None:
        self.is_whole &= other.is_whole
        self.is_past_cap |= other.is_past_cap
        self.missing, self.infinite = self.missing + other.missing, self.infinite + other.infinite
        self.even_steps += other.even_steps
        self.word_counts += other.word_counts
        self.values.merge(other.values)
        self.lengths.merge(other.lengths)
        self.sample.add(other.sample.kept)
        self.extremes.merge(other.extremes.counts)
        if other.counts is not None:
            self._count(other.counts)

    def _count(self, counts: pl.DataFrame) -> None:
        is_measured = self.kind.is_float() and not self.is_whole and not self._find_repeats
        self.is_past_cap |= counts.height > (_FEW_FRACTIONS if is_measured else MAX_DISTINCT)
        if not self._is_counting:
            return
        if self.is_past_cap:
            counts = counts.filter(counts["count"] > 1)
        if self.counts is not None:
            counts = pl.concat([self.counts, counts]).group_by("value").agg(pl.col("count").sum())
        self.is_past_cap |= counts.height > MAX_DISTINCT
        self.counts = counts.top_k(_KEPT_PAST_CAP, by=["count", "value"]) if self.is_past_cap else counts

    def result(self) -> ColumnSummary:
        counts = []
        if self.counts is not None and self._is_counting:
            counts = self.counts.sort("count", "value", descending=[True, False]).rows()
        lengths, texts = self.lengths, self.word_counts.total()
        words = sum(length * count for length, count in self.word_counts.items())
        estimate = len(counts)
        if self.is_past_cap:
            # Hashes are spread evenly, so the greatest of the smallest few shows how many there are.
            hashes = [] if self.sample.kept is None else self.sample.kept["hash"].to_list()
            estimate = max(len(hashes) * 2**64 // max(hashes, default=1), MAX_DISTINCT + 1)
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
            mean_words=words / texts if texts else None,
            word_counts=dict(self.word_counts),
            lengths=None if lengths.mean is None else Lengths(lengths.min, lengths.mean, lengths.max),
            sample=tuple(self.sample.rows()),
            estimated_distinct=estimate,
            extremes=tuple(self.extremes.counts),
            even_steps=self.even_steps,
        )


def _shortened(texts: pl.Series) -> pl.Series:
    """Long text as its start and its hash, so that counting documents does not keep them."""
    is_long = texts.str.len_chars() > _LONG_TEXT
    if not is_long.any():
        return texts
    return (texts.str.head(_LONG_TEXT) + "... #" + texts.hash().cast(pl.String)).zip_with(is_long, texts)
