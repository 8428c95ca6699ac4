"""Where a table's rows came from, for messages about them."""

from collections.abc import Callable

import polars as pl

from adamas.data.tables.attributes import TableAttribute

Place = Callable[[int], str]
"""Maps a row's number, counted from 0, to its location, such as "a.csv, line 7"."""

_of_tables = TableAttribute[Place]()


def numbered_row(row: int) -> str:
    return f"Row {row + 1:,}"


def with_places(table: pl.LazyFrame, place: Place) -> pl.LazyFrame:
    """The same table, for which `place_of_row` then calls `place`."""
    return _of_tables.set(table, place)


def place_of_row(table: pl.LazyFrame, row: int) -> str:
    """The file and line of a row of this very table, or else its number. It may read the file again."""
    return (_of_tables.get(table) or numbered_row)(row)
