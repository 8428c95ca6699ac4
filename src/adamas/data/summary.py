"""A summary of what each column of a table holds, from one pass in bounded memory."""

import copy
import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from adamas.data import statistics
from adamas.data.statistics import Moments, count_values
from adamas.data.tables.casts import TEXTS, elements
from adamas.data.tables.source import rows_per_frame
from adamas.data.tables.table import explained, frames
from adamas.data.text.words import word_pattern

MAX_DISTINCT = 10_000
_MAX_DISTINCT_FRACTIONS = 100
_KEPT_PAST_LIMIT = 500
_LONG_TEXT = 256


@dataclass(frozen=True)
class Lengths:
    min: int
    mean: float
    max: int


class ColumnSummary:
    """What one column holds. All but `dtype`, `missing` and `lengths` describe the items of any lists."""

    def __init__(self, dtype: pl.DataType, find_repeats: bool) -> None:
        self._item_type = elements(pl.Series(dtype=dtype)).dtype
        self.dtype = dtype
        self.missing = 0
        """The number of nulls and NaNs."""
        self.infinite = 0
        self.even_steps = 0
        """How many whole numbers differ from the row before by as much as that row did, and not by 0."""
        self.word_counts = Counter[int]()
        """How many texts have each number of words."""
        self.is_counted = dtype != pl.Array and self._item_type not in (pl.Struct, pl.Binary, pl.Object)
        """Whether distinct values are counted, which those of arrays, structs and bytes are not."""
        self._find_repeats = find_repeats
        self._may_be_whole = self._item_type.is_numeric()
        self._is_past_limit = False
        self._counts: pl.DataFrame | None = None
        self._values = self._lengths = Moments()
        self._sample = statistics.DistinctSample()
        self._extremes = statistics.Extremes()

    @property
    def min(self) -> Any:
        """The least finite number, date or time, or None if there is none."""
        return self._values.least if self._values.count else None

    @property
    def max(self) -> Any:
        return self._values.most if self._values.count else None

    @property
    def mean(self) -> float | None:
        return self._values.mean if self._values.count and not self._item_type.is_temporal() else None

    @property
    def is_whole(self) -> bool:
        """Whether there are numbers, and all of them are whole."""
        return self._may_be_whole and self._values.count > 0

    @property
    def distinct(self) -> int | None:
        """The number of distinct values, or None if they are too many or are not counted."""
        return len(self.frequent) if self.is_counted and not self._is_past_limit else None

    @property
    def estimated_distinct(self) -> int:
        """`distinct` where that is known. Otherwise it is within a few percent for text and whole numbers."""
        if self._is_past_limit:
            return max(self._sample.estimate_distinct(), MAX_DISTINCT + 1)
        return len(self.frequent)

    @cached_property
    def frequent(self) -> tuple[tuple[Any, int], ...]:
        """Values with their counts, the commonest first. Very long texts are cut short.

        If `distinct` is None, there are only some of the values that repeat, and their counts may be low.
        """
        if self._counts is None or not self._is_counting:
            return ()
        pairs = statistics.commonest_first(self._counts).rows()
        return tuple((value, count) for value, count in pairs if count > 1 or not self._is_past_limit)

    @cached_property
    def sample(self) -> tuple[tuple[Any, int], ...]:
        """A random sample of the distinct texts or whole numbers, with their exact counts."""
        return self._sample.pairs()

    @property
    def extremes(self) -> tuple[tuple[Any, int], ...]:
        """The 20 least and the 20 greatest finite numbers in ascending order, with their exact counts."""
        return self._extremes.pairs

    @property
    def mean_words(self) -> float | None:
        words = sum(length * count for length, count in self.word_counts.items())
        return words / self.word_counts.total() if self.word_counts else None

    @property
    def lengths(self) -> Lengths | None:
        """The lengths of the column's lists, or None if it has none."""
        lengths = self._lengths
        return Lengths(lengths.least, lengths.mean, lengths.most) if lengths.count else None

    @property
    def _is_counting(self) -> bool:
        return self._find_repeats or not self._is_past_limit

    def __add__(self, other: "ColumnSummary") -> "ColumnSummary":
        total = copy.copy(self)
        for cached in ("frequent", "sample"):
            vars(total).pop(cached, None)
        total.missing += other.missing
        total.infinite += other.infinite
        total.even_steps += other.even_steps
        total.word_counts = self.word_counts + other.word_counts
        total._may_be_whole &= other._may_be_whole
        total._is_past_limit |= other._is_past_limit
        total._values += other._values
        total._lengths += other._lengths
        total._sample += other._sample
        total._extremes += other._extremes
        if other._counts is not None:
            total._add_counts(other._counts)
        return total

    def _measure(self, column: pl.Series) -> None:
        """Take in the next rows of the column."""
        present = _without_missing(column)
        self.missing += len(column) - len(present)
        if isinstance(present.dtype, pl.List):
            self._lengths += Moments.without_spread(present.list.len())
        values = _without_missing(elements(present)) if present.dtype.is_nested() else present
        if isinstance(values.dtype, TEXTS):
            values = values.cast(pl.String)
            self.word_counts.update(dict(count_values(values.str.count_matches(word_pattern())).rows()))
            values = _shortened(values)
        elif values.dtype.is_numeric():
            self._measure_numbers(values)
        elif values.dtype.is_temporal() or values.dtype == pl.Boolean:
            self._values += Moments.without_spread(values)

        is_sampled = self._may_be_whole or values.dtype == pl.String
        if self.is_counted and len(values) and (is_sampled or self._is_counting):
            counts = count_values(values)
            self._add_counts(counts)
            if is_sampled:
                self._sample = self._sample.with_counts(counts)

    def _measure_numbers(self, values: pl.Series) -> None:
        finite = values.filter(values.is_finite()) if values.dtype.is_float() else values
        self.infinite += len(values) - len(finite)
        self._values += Moments.without_spread(finite)
        if self._may_be_whole and not values.dtype.is_integer():
            self._may_be_whole = not self.infinite and (finite == finite.floor()).all()
        if self.is_counted:
            self._extremes = self._extremes.with_values(finite)
        if self._may_be_whole and not self.dtype.is_nested():
            steps = values.cast(pl.Int128, strict=False).diff()
            self.even_steps += int(((steps != 0) & (steps.diff() == 0)).sum())

    def _add_counts(self, counts: pl.DataFrame) -> None:
        stops_early = self.dtype.is_float() and not self._may_be_whole and not self._find_repeats
        self._is_past_limit |= counts.height > (_MAX_DISTINCT_FRACTIONS if stops_early else MAX_DISTINCT)
        if not self._is_counting:
            return
        if self._is_past_limit:
            counts = counts.filter(counts["count"] > 1)
        if self._counts is not None:
            counts = statistics.sum_counts([self._counts, counts])
        self._is_past_limit |= counts.height > MAX_DISTINCT
        if self._is_past_limit:
            counts = counts.top_k(_KEPT_PAST_LIMIT, by=["count", "value"])
        self._counts = counts


@dataclass(frozen=True)
class Summary:
    """A summary of some rows. Those of separate rows of one table add up with `+`."""

    rows: int
    columns: dict[str, ColumnSummary]

    def __add__(self, other: "Summary") -> "Summary":
        columns = {name: column + other.columns[name] for name, column in self.columns.items()}
        return Summary(self.rows + other.rows, columns)


def summarize(table: pl.LazyFrame, *, find_repeats: bool = True) -> Summary:
    """Summarize every column of the table.

    With `find_repeats=False`, which is much faster, counting stops once a column has over `MAX_DISTINCT`
    values, or over 100 that are not all whole numbers. Its `frequent` is then empty.
    """
    with explained("summarise the table"):
        schema = table.collect_schema()
        columns = {name: ColumnSummary(dtype, find_repeats) for name, dtype in schema.items()}
        values_per_row = sum(math.prod(getattr(dtype, "shape", ())) for dtype in schema.values())
        rows = 0
        for frame in frames(table, rows_per_frame(values_per_row)):
            rows += frame.height
            for column in frame:
                columns[column.name]._measure(column)
    return Summary(rows, columns)


def _without_missing(values: pl.Series) -> pl.Series:
    return values.drop_nulls().drop_nans() if values.dtype.is_float() else values.drop_nulls()


def _shortened(texts: pl.Series) -> pl.Series:
    """Replace each long text with its start and its hash, so that counting documents does not keep them."""
    is_long = texts.str.len_chars() > _LONG_TEXT
    if not is_long.any():
        return texts
    return (texts.str.head(_LONG_TEXT) + "... #" + texts.hash().cast(pl.String)).zip_with(is_long, texts)
