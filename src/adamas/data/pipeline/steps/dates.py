"""The step that turns dates and times into numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import polars as pl

from adamas.arguments import strict
from adamas.data.pipeline import dtypes
from adamas.data.pipeline.columns import ColumnGraph
from adamas.data.pipeline.messages import listed, shown
from adamas.data.pipeline.steps.base import Names, Step, check_choice, optional_names
from adamas.errors import AdamasError

_PARTS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "year": lambda dates: dates.dt.year(),
    "quarter": lambda dates: dates.dt.quarter(),
    "month": lambda dates: dates.dt.month(),
    "week": lambda dates: dates.dt.week(),
    "day": lambda dates: dates.dt.day(),
    "weekday": lambda dates: dates.dt.weekday(),
    "yearday": lambda dates: dates.dt.ordinal_day(),
    "hour": lambda dates: dates.dt.hour(),
    "minute": lambda dates: dates.dt.minute(),
    "second": lambda dates: dates.dt.second(),
    "timestamp": lambda dates: dates.dt.epoch("s"),
    "seconds": lambda durations: durations.dt.total_microseconds() / 1e6,
}


@final
@strict
@dataclass(frozen=True, repr=False)
class DateParts(Step):
    """Replace each date or time with a column of numbers, `NAME_PART`, for each of the given parts.

    Args:
        columns: The columns to replace, by default all dates. Times of day and durations must be named.
        parts: Any of "year", "quarter", "month", "week", "day", "weekday" (Monday is 1), "yearday", "hour",
            "minute", "second" and "timestamp". A time of day has only "hour", "minute" and "second". A
            duration has only "seconds", which is its whole length and may have a fraction.

    Example:
        >>> steps = [ad.data.Cast("sold", "date"), ad.data.DateParts(parts=["month", "weekday"])]
        >>> ad.data.Pipeline(steps).transform({"sold": ["2024-03-04"]}).collect().to_dicts()
        [{'sold_month': 3, 'sold_weekday': 1}]
    """

    columns: Names | None = None
    parts: Names = ("year", "month", "day", "weekday")

    def __post_init__(self) -> None:
        parts = optional_names("parts", self.parts) or ()
        self._store(
            parts=tuple(check_choice("part of a date", part, _PARTS) for part in parts),
            columns=optional_names("columns", self.columns),
        )

    def add_columns(self, graph: ColumnGraph) -> None:
        selected = graph.select(
            self.columns, "dates (Cast makes them)", lambda t: t.is_temporal(), dtypes.is_date
        )
        for name, column in selected.items():
            available = _parts_of(column.dtype)
            if not set(self.parts) <= set(available):
                raise AdamasError(
                    f"the column {shown(name)} holds {column.dtype}, whose parts are {listed(available)}."
                )
            del graph.columns[name]
            values = column.values.cast(pl.Datetime("us")) if column.dtype == pl.Date else column.values
            for part in self.parts:
                dtype = pl.Float64() if part == "seconds" else pl.Int64()
                graph.add(f"{name}_{part}", dtype, [column], compute=_PARTS[part](values).cast(dtype))


def _parts_of(dtype: pl.DataType) -> list[str]:
    if dtype == pl.Duration:
        return ["seconds"]
    if dtype == pl.Time:
        return ["hour", "minute", "second"]
    return [part for part in _PARTS if part != "seconds"]
