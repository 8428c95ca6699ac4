"""Statistics of part of a column, which add up to those of all of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from adamas.data.pipeline import fused, kinds
from adamas.data.pipeline.arithmetic import Arithmetic, Fill, Logarithm, Scale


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
