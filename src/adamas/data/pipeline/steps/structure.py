"""Steps that choose, name, convert and compute columns, and choose rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import final

import polars as pl

from adamas.arguments import one_of, strict
from adamas.data.pipeline import kinds, sql
from adamas.data.pipeline.plan import Column, Plan
from adamas.data.pipeline.rows import Rows, shown
from adamas.data.pipeline.steps.base import Names, Step, names, optional_text, text
from adamas.errors import AdamasError

_TYPES: dict[str, pl.DataType] = {
    "float": pl.Float64(),
    "int": pl.Int64(),
    "bool": pl.Boolean(),
    "text": pl.String(),
    "date": pl.Date(),
    "datetime": pl.Datetime("us"),
}


@final
@strict
@dataclass(frozen=True, repr=False)
class Select(Step):
    """Keep these columns in this order, and the target and the weight."""

    columns: Names

    def __post_init__(self) -> None:
        self.settle(columns=names("columns", self.columns))

    def extend(self, plan: Plan) -> None:
        reserved = (name for name in plan.reserved if name in plan.columns)
        plan.columns = {name: plan.find(name) for name in (*self.columns, *reserved)}


@final
@strict
@dataclass(frozen=True, repr=False)
class Drop(Step):
    """Leave these columns out."""

    columns: Names

    def __post_init__(self) -> None:
        self.settle(columns=names("columns", self.columns))

    def extend(self, plan: Plan) -> None:
        for name in self.columns:
            plan.find(name)
            del plan.columns[name]


@final
@strict
@dataclass(frozen=True, repr=False)
class Rename(Step):
    """From old names to new ones, all at once."""

    names: Mapping[str, str]

    def __post_init__(self) -> None:
        if not isinstance(self.names, Mapping):
            raise AdamasError(
                f"Rename takes a dictionary from old names to new, but got {shown(self.names)}."
            )
        self.settle(names={text("A name", old): text("A name", new) for old, new in self.names.items()})

    def extend(self, plan: Plan) -> None:
        for old in self.names:
            plan.find(old)
        new = names("the result", [self.names.get(name, name) for name in plan.columns])
        plan.columns = dict(zip(new, plan.columns.values(), strict=True))


@final
@strict
@dataclass(frozen=True, repr=False)
class Cast(Step):
    """Convert columns. A value that has no such form, such as 2.5 as an int, is an error."""

    columns: Names
    to: str
    format: str | None = None
    """Of dates in text, as for strptime. Without one they are ISO 8601."""

    def __post_init__(self) -> None:
        dtype = one_of("type", self.to, _TYPES)
        self.settle(columns=names("columns", self.columns), to=self.to.lower())
        if optional_text("format", self.format) is not None and not kinds.is_moment(dtype):
            raise AdamasError(f'format is for a cast to "date" or "datetime", not to {self.to!r}.')

    def extend(self, plan: Plan) -> None:
        for name, column in plan.pick(
            self.columns, "single values", lambda dtype: not dtype.is_nested()
        ).items():
            plan.put(name, _TYPES[self.to], [column], compute=partial(self._converted, name, column))

    def _converted(self, name: str, column: Column, rows: Rows) -> pl.Series:
        return kinds.converted(name, rows.frame[column.key], _TYPES[self.to], rows, self.format)


@final
@strict
@dataclass(frozen=True, repr=False)
class Derive(Step):
    """Make or replace a column, by a SQL expression on each row."""

    name: str
    sql: str

    def __post_init__(self) -> None:
        self.settle(name=text("name", self.name), sql=sql.checked(self.sql))

    def planning_work(self) -> int:
        return sql.parsed(self.sql).work

    def extend(self, plan: Plan) -> None:
        inputs, dtype, compute, sizes = sql.bound(self.sql, plan)
        plan.put(self.name, dtype, inputs, compute=compute, **sizes)


@final
@strict
@dataclass(frozen=True, repr=False)
class Filter(Step):
    """Keep the rows of which a SQL expression is true."""

    sql: str

    def __post_init__(self) -> None:
        self.settle(sql=sql.checked(self.sql))

    def planning_work(self) -> int:
        return sql.parsed(self.sql).work

    def extend(self, plan: Plan) -> None:
        inputs, dtype, holds, sizes = sql.bound(self.sql, plan)
        if dtype != pl.Boolean:
            raise AdamasError(f"{shown(self.sql)} must be true or false, but gives {dtype}.")

        def compute(rows: Rows) -> pl.Series:
            is_kept = holds(rows).fill_null(False)
            rows.keep(is_kept.to_numpy())
            return is_kept.filter(is_kept)

        plan.filters.append(plan.make(self.sql, dtype, inputs, compute=compute, drops_rows=True, **sizes))
