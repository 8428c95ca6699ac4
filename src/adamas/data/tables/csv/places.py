"""Old names, until their callers have moved."""

from dataclasses import replace

import polars as pl

from adamas.data.tables.frames import Place, Table, numbered_row  # noqa: F401


def with_places(table, place):
    table._source = replace(table._source, place=place)
    return table


def place_of_row(table: pl.LazyFrame, row: int) -> str:
    return Table.of(table).place(row)
