"""The step from dates to numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import polars as pl

from adamas.arguments import one_of, strict
from adamas.data.pipeline import kinds
from adamas.data.pipeline.plan import Plan
from adamas.data.pipeline.steps.base import Names, Step, optional_names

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
}


@final
@strict
@dataclass(frozen=True, repr=False)
class DateParts(Step):
    """Each date or time gives way to a whole number `NAME_PART` for each part. Monday is 1."""

    columns: Names | None = None
    parts: Names = ("year", "month", "day", "weekday")

    def __post_init__(self) -> None:
        parts = [
            one_of("part of a date", p, {n: n for n in _PARTS})
            for p in optional_names("parts", self.parts) or ()
        ]
        self.settle(columns=optional_names("columns", self.columns), parts=tuple(parts))

    def extend(self, plan: Plan) -> None:
        for name, column in plan.pick(self.columns, "dates (Cast makes them)", kinds.is_moment).items():
            del plan.columns[name]
            moments = column.values.cast(pl.Datetime("us")) if column.dtype == pl.Date else column.values
            for part in self.parts:
                plan.add(f"{name}_{part}", pl.Int64(), [column], compute=_PARTS[part](moments).cast(pl.Int64))
