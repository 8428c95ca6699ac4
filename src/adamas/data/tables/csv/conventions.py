"""Old names, until their callers have moved."""

from collections.abc import Mapping

import polars as pl

from adamas.data.tables.conventions import AMBIGUOUS_PAIRS, Conventions, cell_type
from adamas.data.tables.csv.options import CsvOptions
from adamas.data.tables.frames import Table

RIVALS = AMBIGUOUS_PAIRS


def of_cells(
    schema: pl.Schema, options: CsvOptions, shown: Mapping[str, set[str | None]], units: Mapping[str, str]
) -> "Conventions":
    """`shown` has the conventions that each column was read with."""
    used = set().union(*shown.values())
    mixed = set().union(*(pair for pair in AMBIGUOUS_PAIRS if pair <= used))
    only = used - mixed
    return Conventions(
        decimal=options.decimal or next((mark for mark in ".," if mark in only), None),
        thousands=options.thousands,
        day_first=True if "day" in only else False if "month" in only else options.day_first,
        max_year=options.max_year and int(options.max_year),
        missing=tuple(dict.fromkeys(map(str, options.missing))),
        types={
            name: cell_type(dtype)
            for name, dtype in schema.items()
            if cell_type(dtype) != "text" or (name not in options.types and name not in options.unused)
        },
        units={name: unit for name, unit in units.items() if schema[name].is_numeric()},
        exceptions={name: min(own) for name in shown if len(own := mixed & shown[name]) == 1},
    )


def with_conventions(table: pl.LazyFrame, conventions: Conventions | None) -> Table:
    table = Table.of(table)
    table.conventions = conventions or table.conventions
    return table


def conventions_of(table: object) -> Conventions | None:
    return table.conventions if isinstance(table, Table) else None
