"""The step that turns dates and times into numbers."""

import polars as pl

from adamas.data.pipeline import dtypes
from adamas.data.pipeline.columns import ColumnGraph
from adamas.data.pipeline.messages import listed, shown
from adamas.data.pipeline.steps.base import Names, Step, check_names, choice, or_none, public_step
from adamas.errors import AdamasError

_DATE_PARTS = (
    *("year", "quarter", "month", "week", "day", "weekday", "yearday"),
    *("hour", "minute", "second", "timestamp"),
)


@public_step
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
        self._check(parts=_check_parts, columns=or_none(check_names))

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
                graph.add(f"{name}_{part}", dtype, [column], compute=_extract(values, part).cast(dtype))


def _extract(values: pl.Expr, part: str) -> pl.Expr:
    if part == "seconds":
        return values.dt.total_microseconds() / 1e6
    if part == "timestamp":
        return values.dt.epoch("s")
    return values.dt.ordinal_day() if part == "yearday" else getattr(values.dt, part)()


def _check_parts(argument: str, parts: object) -> tuple[str, ...]:
    check = choice("part of a date", *_DATE_PARTS, "seconds")
    return tuple(check(argument, part) for part in or_none(check_names)(argument, parts) or ())


def _parts_of(dtype: pl.DataType) -> list[str]:
    if dtype == pl.Duration:
        return ["seconds"]
    if dtype == pl.Time:
        return ["hour", "minute", "second"]
    return list(_DATE_PARTS)
