"""Statistics of a column that merge: `a + b` describes the rows of both `a` and `b`.

Pipelines and summaries measure each chunk of a table with these, and ranks add up their results. All are
immutable and can be pickled. Counts of values are frames with the columns `value` and `count`.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

_MAX_BUCKETS = 1024
_SAMPLE_SIZE = 2_000
_EXTREMES_PER_END = 20


@dataclass(frozen=True)
class Moments:
    """The count, mean, spread and range of the values that are not missing."""

    count: int = 0
    missing: int = 0
    mean: float = 0.0
    squares: float = 0.0
    """The sum of squared distances from the mean, which loses no digits as a plain sum of squares would."""
    least: Any = math.inf
    most: Any = -math.inf

    @staticmethod
    def without_spread(values: pl.Series) -> "Moments":
        """Measure all but `squares`, for any ordered type with no nulls. Dates and times get no mean."""
        if values.is_empty():
            return Moments()
        mean: Any = 0.0
        if not values.dtype.is_temporal():
            mean = (values.cast(pl.Float64) if values.dtype.is_float() else values).mean()
        return Moments(len(values), mean=float(mean), least=values.min(), most=values.max())

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        gap = other.mean - self.mean
        share = other.count / max(count, 1)
        measured = [part for part in (self, other) if part.count] or [self]
        return Moments(
            count,
            self.missing + other.missing,
            self.mean + gap * share,
            self.squares + other.squares + self.count * share * gap * gap,
            min(part.least for part in measured),
            max(part.most for part in measured),
        )


@dataclass(frozen=True, eq=False)
class Quantiles:
    """A histogram of at most 1,024 occupied buckets in ascending order, each with its range of values.

    Values share a bucket if their float64 bits agree but for the lowest `shift`, which is the smallest that
    keeps to the limit. So it is exact for few distinct values, an outlier costs one bucket, and the result
    does not depend on the order of the rows or on how they were divided.
    """

    lows: NDArray[np.float64]
    highs: NDArray[np.float64]
    counts: NDArray[np.int64]
    shift: int

    @staticmethod
    def of(values: pl.Series, markers: Sequence[float] = (), divisor: float = 0) -> "Quantiles":
        """Measure numbers, leaving out nulls, NaN and `markers`. See `as_floats` for `divisor`."""
        ordered = np.sort(as_floats(values, divisor))
        ordered = ordered[: ordered.searchsorted(ordered.dtype.type("nan"))].astype(np.float64, copy=False)
        if divisor:
            ordered /= divisor
        ordered += 0.0  # This turns -0.0, which has other bits, into 0.0.
        for marker in markers:
            start, stop = ordered.searchsorted(marker), ordered.searchsorted(marker, "right")
            if start < stop:
                ordered = np.concatenate([ordered[:start], ordered[stop:]])
        # A sample needs no larger a shift than all the values do, so it cheaply rules out most cuts.
        _, shift = _bucket_starts(ordered[:: len(ordered) // (4 * _MAX_BUCKETS) + 1], 0)
        starts, shift = _bucket_starts(ordered, shift)
        counts = np.diff(starts, append=len(ordered))
        return Quantiles(ordered[starts], ordered[starts + counts - 1], counts, shift)

    def __add__(self, other: "Quantiles") -> "Quantiles":
        lows = np.concatenate([self.lows, other.lows])
        order = lows.argsort(kind="stable")
        starts, shift = _bucket_starts(lows[order], max(self.shift, other.shift))
        highs = np.maximum.reduceat(np.concatenate([self.highs, other.highs])[order], starts)
        counts = np.add.reduceat(np.concatenate([self.counts, other.counts])[order], starts)
        return Quantiles(lows[order[starts]], highs, counts, shift)

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    def at_rank(self, rank: int) -> float:
        """Return the value at this index of the sorted column, interpolated within its bucket."""
        ends = self.counts.cumsum()
        bucket = int(ends.searchsorted(rank, "right"))
        low, high, count = float(self.lows[bucket]), float(self.highs[bucket]), int(self.counts[bucket])
        return max(high - (high - low) * (int(ends[bucket] - 1 - rank) / max(count - 1, 1)), low)

    def median_distance(self, centre: float) -> float:
        """Return the median distance from `centre` of the values outside its bucket, or 0 if none is."""
        with np.errstate(over="ignore"):
            distances = np.maximum(self.lows - centre, centre - self.highs)
        order = distances.argsort(kind="stable")
        order = order[distances[order] > 0]
        ends = self.counts[order].cumsum()
        return float(distances[order[ends.searchsorted(ends[-1] / 2)]]) if len(order) else 0.0


def as_floats(values: pl.Series, divisor: float = 0) -> NDArray[Any]:
    """Return numbers as a contiguous float64 array, with NaN for nulls.

    A `divisor` other than 0 says that the table gave the column as float32, still to be divided by it. The
    array is then left as float32.
    """
    dtype = pl.Float32 if divisor else pl.Float64
    return np.ascontiguousarray((values if values.dtype == dtype else values.cast(dtype)).to_numpy())


def _bucket_starts(ordered: NDArray[np.float64], shift: int) -> tuple[NDArray[np.intp], int]:
    """Return where each bucket starts among sorted values, and the shift, raised to keep to the limit."""
    bits = ordered.view(np.uint64)
    changes = bits[1:] ^ bits[:-1]
    cuts = np.flatnonzero(changes >= np.uint64(1 << shift))
    if len(cuts) >= _MAX_BUCKETS:
        shift = int(np.partition(changes[cuts], -_MAX_BUCKETS)[-_MAX_BUCKETS]).bit_length()
        cuts = cuts[changes[cuts] >= np.uint64(1 << shift)]
    return np.append(0, cuts + 1) if len(ordered) else cuts, shift


def count_values(values: pl.Series) -> pl.DataFrame:
    """Return each distinct value with its count, in no particular order."""
    if values.dtype == pl.String:
        # If a sample has only a few labels, comparing with each is several times as quick as hashing.
        labels = values.gather_every(997).drop_nulls().unique()
        if len(labels) <= 4:
            counts = pl.Series([(values == label).sum() for label in labels], dtype=pl.Int64)
            if counts.sum() == len(values):
                return pl.DataFrame({"value": labels, "count": counts})
    return values.to_frame("value").group_by("value").agg(count=pl.len().cast(pl.Int64))


def sum_counts(parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return each distinct value of several frames of counts, with its total."""
    return pl.concat(parts, how="vertical_relaxed").group_by("value").agg(pl.col("count").sum())


def commonest_first(counts: pl.DataFrame) -> pl.DataFrame:
    """Sort counts from the commonest value down, with ties in the order of their values."""
    return counts.sort("count", "value", descending=[True, False])


@dataclass(frozen=True)
class Counts:
    """How many rows, or how much weight, each distinct value has, for up to `limit` values."""

    parts: tuple[pl.DataFrame, ...] | None
    """Frames of counts that are still to be summed, or None once there are more than `limit` values."""
    limit: int

    @staticmethod
    def of(values: pl.Series, limit: int, weights: pl.Series | None = None) -> "Counts":
        if weights is None:
            return Counts._within(count_values(values), limit)
        return Counts._within(sum_counts([values.to_frame("value").with_columns(count=weights)]), limit)

    @staticmethod
    def _within(counts: pl.DataFrame, limit: int) -> "Counts":
        return Counts((counts,) if counts["value"].count() <= limit else None, limit)

    def __add__(self, other: "Counts") -> "Counts":
        if self.parts is None or other.parts is None:
            return Counts(None, self.limit)
        parts = self.parts + other.parts
        # Summing only once the parts have doubled keeps the total time in proportion to the rows.
        if sum(part.height for part in parts[1:]) >= max(parts[0].height, min(self.limit, 100)):
            return Counts._within(sum_counts(parts), self.limit)
        return Counts(parts, self.limit)

    def commonest(self) -> pl.DataFrame | None:
        """Return the counts of all but nulls, the commonest first, or None if there are too many values."""
        parts = self.parts and Counts._within(sum_counts(self.parts), self.limit).parts
        return commonest_first(parts[0].drop_nulls()) if parts else None


@dataclass(frozen=True)
class DistinctSample:
    """A random sample of 2,000 distinct values, those with the smallest hashes, with their exact counts."""

    counts: pl.DataFrame | None = None
    """A frame of counts with a further column `hash`, by which it is sorted."""

    def with_counts(self, counts: pl.DataFrame) -> "DistinctSample":
        """Return the sample once it has seen these further counts."""
        counts = counts.with_columns(hash=counts["value"].hash())
        if self.counts is not None:
            if self.counts.height == _SAMPLE_SIZE:
                counts = counts.filter(counts["hash"] <= self.counts["hash"][-1])
            counts = pl.concat([self.counts, counts]).group_by("value", "hash").sum()
        smallest = counts.bottom_k(_SAMPLE_SIZE, by="hash")
        return DistinctSample(smallest.select("value", "count", "hash").sort("hash"))

    def __add__(self, other: "DistinctSample") -> "DistinctSample":
        return self if other.counts is None else self.with_counts(other.counts)

    def pairs(self) -> tuple[tuple[Any, int], ...]:
        return () if self.counts is None else tuple(self.counts.select("value", "count").rows())

    def estimate_distinct(self) -> int:
        """Estimate how many distinct values there are, from the share of all hashes that the sample spans."""
        hashes = [] if self.counts is None else self.counts["hash"].to_list()
        return int(len(hashes) * 2**64 // max(hashes, default=1))


@dataclass(frozen=True)
class Extremes:
    """The 20 least and the 20 greatest distinct numbers in ascending order, with their exact counts."""

    pairs: tuple[tuple[Any, int], ...] = ()

    def with_values(self, finite: pl.Series) -> "Extremes":
        """Return the extremes once they have seen these further numbers."""
        if len(self.pairs) == 2 * _EXTREMES_PER_END:
            (low, _), (high, _) = self.pairs[_EXTREMES_PER_END - 1 : _EXTREMES_PER_END + 1]
            finite = finite.filter((finite <= low) | (finite >= high))
        counts = count_values(finite)
        if counts.height > 2 * _EXTREMES_PER_END:
            counts = counts.sort("value")
            counts = pl.concat([counts.head(_EXTREMES_PER_END), counts.tail(_EXTREMES_PER_END)])
        return self + Extremes(tuple(counts.rows()))

    def __add__(self, other: "Extremes") -> "Extremes":
        pairs = sorted((Counter(dict(self.pairs)) + Counter(dict(other.pairs))).items())
        del pairs[_EXTREMES_PER_END:-_EXTREMES_PER_END]
        return Extremes(tuple(pairs))


@dataclass(frozen=True)
class Longest:
    """The length of the longest list."""

    length: int

    def __add__(self, other: "Longest") -> "Longest":
        return Longest(max(self.length, other.length))
