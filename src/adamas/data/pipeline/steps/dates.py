"""The step from dates to numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import polars as pl

from adamas.arguments import one_of, strict
from adamas.data.pipeline import kinds
from adamas.data.pipeline.plan import Plan
from adamas.data.pipeline.rows import listed, shown
from adamas.data.pipeline.steps.base import Names, Step, optional_names
from adamas.errors import AdamasError

_PARTS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "year": lambda moments: moments.dt.year(),
    "quarter": lambda moments: moments.dt.quarter(),
    "month": lambda moments: moments.dt.month(),
    "week": lambda moments: moments.dt.week(),
    "day": lambda moments: moments.dt.day(),
    "weekday": lambda moments: moments.dt.weekday(),
    "yearday": lambda moments: moments.dt.ordinal_day(),
    "hour": lambda moments: moments.dt.hour(),
    "minute": lambda moments: moments.dt.minute(),
    "second": lambda moments: moments.dt.second(),
    "timestamp": lambda moments: moments.dt.epoch("s"),
    "seconds": lambda durations: durations.dt.total_microseconds() / 1e6,
}


@final
@strict
@dataclass(frozen=True, repr=False)
class DateParts(Step):
    """Each date or time gives way to a whole number `NAME_PART` for each part. Monday is 1.

    A time of day that is named has the parts hour, minute and second. A duration has only `seconds`, which is
    its whole length and may have a fraction.
    """

    columns: Names | None = None
    parts: Names = ("year", "month", "day", "weekday")

    def __post_init__(self) -> None:
        parts = [
            one_of("part of a date", p, {n: n for n in _PARTS})
            for p in optional_names("parts", self.parts) or ()
        ]
        self.settle(columns=optional_names("columns", self.columns), parts=tuple(parts))

    def extend(self, plan: Plan) -> None:
        chosen = plan.pick(
            self.columns, "dates (Cast makes them)", lambda d: d.is_temporal(), kinds.is_moment
        )
        for name, column in chosen.items():
            if set(self.parts) - set(own := _parts_of(column.dtype)):
                raise AdamasError(
                    f"the column {shown(name)} holds {column.dtype}, whose parts are {listed(own, 12)}."
                )
            del plan.columns[name]
            moments = column.values.cast(pl.Datetime("us")) if column.dtype == pl.Date else column.values
            for part in self.parts:
                dtype = pl.Float64() if part == "seconds" else pl.Int64()
                plan.add(f"{name}_{part}", dtype, [column], compute=_PARTS[part](moments).cast(dtype))


def _parts_of(dtype: pl.DataType) -> list[str]:
    if dtype == pl.Duration:
        return ["seconds"]
    return (
        ["hour", "minute", "second"] if dtype == pl.Time else [part for part in _PARTS if part != "seconds"]
    )
