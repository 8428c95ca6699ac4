"""Old names, until their callers have moved."""

import polars as pl

from adamas.data.tables.conventions import Conventions
from adamas.data.tables.frames import Table


def with_conventions(table: pl.LazyFrame, conventions: Conventions | None) -> Table:
    table = Table.of(table)
    table.conventions = conventions or table.conventions
    return table


def conventions_of(table: object) -> Conventions | None:
    return table.conventions if isinstance(table, Table) else None


def place_of_row(table: pl.LazyFrame, row: int) -> str:
    return Table.of(table).place(row)


def infer_parsers(frames, options, place=None, ranks=None):
    from adamas.data.tables.cells.strings import Parsers
    from adamas.data.tables.frames import numbered_row
    from adamas.distributed.tables import _infer_types
    from adamas.process_group import SINGLE_PROCESS

    parsers = Parsers(frames, options, place or numbered_row)
    _infer_types(parsers, ranks or SINGLE_PROCESS)
    return parsers
