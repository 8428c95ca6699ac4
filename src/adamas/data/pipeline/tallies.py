"""Statistics of part of a column, which add up to those of all of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.data.pipeline import fused, kinds
from adamas.data.pipeline.arithmetic import Arithmetic, Fill, Logarithm, Scale

_MOST_BUCKETS = 1024


@dataclass(frozen=True)
class Moments:
    count: int = 0
    missing: int = 0
    mean: float = 0.0
    squares: float = 0.0
    """The sum of the squared distances from the mean, which unlike that of the squares loses no digits."""
    least: float = math.inf
    most: float = -math.inf

    @staticmethod
    def of(values: pl.Series, *reading: Any) -> "Moments":
        count, mean, squares, least, most = fused.moments_of(values := kinds.elements(values), *reading)
        if not count:
            return Moments(missing=len(values))
        return Moments(int(count), len(values) - int(count), mean, max(squares, 0.0), least, most)

    def __add__(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        return Moments(
            count,
            self.missing + other.missing,
            self.mean + gap * share,
            self.squares + other.squares + self.count * share * gap * gap,
            min(self.least, other.least),
            max(self.most, other.most),
        )

    def after(self, chain: Sequence[Arithmetic]) -> "Moments":
        """As if these had been done to the column. Logarithms have been, to all but what a Fill puts in."""
        moments, filler = self, None
        for each in chain:
            if isinstance(each, Fill) and filler is None:
                filler = float(each.value)
            elif isinstance(each, Scale | Logarithm) and filler is not None:
                filler = each(filler)
            if isinstance(each, Scale):
                mean, least, most = map(each, (moments.mean, moments.least, moments.most))
                squares = moments.squares / each.spread / each.spread
                moments = replace(moments, mean=mean, squares=squares, least=least, most=most)
        if filler is None or not self.missing:
            return moments
        return replace(moments, missing=0) + Moments(self.missing, 0, filler, 0.0, filler, filler)


@dataclass(frozen=True, eq=False)
class Quantiles:
    """A histogram of at most 1,024 occupied buckets, in rising order, each with its least and greatest value.

    Values share a bucket if their float64 bits agree but for the lowest `shift`, which is the smallest that
    keeps to the limit. So it is exact for few distinct values, an outlier costs one bucket, and the result
    does not depend on the order of the rows or on how they were divided.
    """

    lows: NDArray[np.float64]
    highs: NDArray[np.float64]
    counts: NDArray[np.int64]
    shift: int

    @staticmethod
    def of(values: pl.Series, *reading: Any) -> "Quantiles":
        ordered = fused.sorted_values(kinds.elements(values), *reading)
        # A sample needs no larger a shift than the whole, and so cheaply rules out most places to cut.
        shift = _bucket_starts(ordered[:: len(ordered) // (4 * _MOST_BUCKETS) + 1], 0)[1]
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

    def after(self, chain: Sequence[Arithmetic]) -> "Quantiles":
        assert not chain, "Quantiles are measured only once the steps before them are fitted."
        return self

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    def at_rank(self, rank: int) -> float:
        """The value at this index of the sorted column, interpolated within its bucket."""
        ends = self.counts.cumsum()
        bucket = int(ends.searchsorted(rank, "right"))
        low, high, count = float(self.lows[bucket]), float(self.highs[bucket]), int(self.counts[bucket])
        return max(high - (high - low) * (int(ends[bucket] - 1 - rank) / max(count - 1, 1)), low)

    def median_distance(self, centre: float) -> float:
        """The median distance from `centre` of the values outside its bucket, or 0 if there are none."""
        with np.errstate(over="ignore"):
            distances = np.maximum(self.lows - centre, centre - self.highs)
        order = distances.argsort(kind="stable")
        order = order[distances[order] > 0]
        ends = self.counts[order].cumsum()
        return float(distances[order[ends.searchsorted(ends[-1] / 2)]]) if len(order) else 0.0


def _bucket_starts(ordered: NDArray[np.float64], shift: int) -> tuple[NDArray[np.intp], int]:
    """Where each bucket starts among sorted values, and the shift, raised as far as the limit requires."""
    bits = ordered.view(np.uint64)
    changes = bits[1:] ^ bits[:-1]
    cuts = np.flatnonzero(changes >= np.uint64(1 << shift))
    if len(cuts) >= _MOST_BUCKETS:
        shift = int(np.partition(changes[cuts], -_MOST_BUCKETS)[-_MOST_BUCKETS]).bit_length()
        cuts = cuts[changes[cuts] >= np.uint64(1 << shift)]
    return np.append(0, cuts + 1) if len(ordered) else cuts, shift


def _counted(frame: pl.DataFrame) -> pl.DataFrame:
    """Comparing with each of a few labels is several times as quick as hashing."""
    values = frame.to_series()
    if values.dtype == pl.String and len(few := values.gather_every(997).drop_nulls().unique()) <= 4:
        counts = pl.Series([(values == label).sum() for label in few], dtype=pl.Int64)
        if counts.sum() == len(values):
            return pl.DataFrame({"value": few, "count": counts})
    return frame.group_by("value").agg(count=pl.len().cast(pl.Int64))


@dataclass(frozen=True)
class Counts:
    """How many rows, or how much weight, each value has."""

    parts: tuple[pl.DataFrame, ...] | None
    """With the columns `value` and `count`. None once there are more than `limit` values."""
    limit: int

    @staticmethod
    def of(values: pl.Series, limit: int, weights: pl.Series | None = None) -> "Counts":
        frame = values.to_frame("value")
        if weights is None:
            found = _counted(frame)
            return Counts((found,) if found["value"].count() <= limit else None, limit)
        return Counts((frame.with_columns(count=weights),), limit)._tidied()

    def __add__(self, other: "Counts") -> "Counts":
        if self.parts is None or other.parts is None:
            return Counts(None, self.limit)
        both = Counts(self.parts + other.parts, self.limit)
        # Only when it has doubled, so that all the tidying takes time in step with the rows.
        first, *rest = (part.height for part in self.parts + other.parts)
        return both._tidied() if sum(rest) >= max(first, min(self.limit, 100)) else both

    def _tidied(self) -> Self:
        if self.parts is None:
            return self
        joined = pl.concat(self.parts, how="vertical_relaxed")
        whole = joined.group_by("value").agg(pl.col("count").sum())
        return replace(self, parts=(whole,) if whole["value"].count() <= self.limit else None)

    def commonest(self) -> pl.DataFrame | None:
        """The values that are there, with ties in the values' order. None if there are too many."""
        parts = self._tidied().parts
        return parts[0].drop_nulls().sort("count", "value", descending=[True, False]) if parts else None

    def after(self, chain: Sequence[Arithmetic]) -> "Counts":
        parts = self.parts
        for each in chain:
            parts = parts and tuple(part.with_columns(each.expression(pl.col("value"))) for part in parts)
        return replace(self, parts=parts)


@dataclass(frozen=True)
class Longest:
    length: int

    def __add__(self, other: "Longest") -> "Longest":
        return Longest(max(self.length, other.length))

    def after(self, chain: Sequence[Arithmetic]) -> "Longest":
        return self
