"""Where a table's rows came from, for messages about them."""

import weakref
from collections.abc import Callable

import polars as pl

Place = Callable[[int], str]
"""From a row's number, counted from 0, to such as "a.csv, line 7"."""

_of_tables: dict[int, Place] = {}


def numbered_row(row: int) -> str:
    return f"Row {row + 1:,}"


def with_places(table: pl.LazyFrame, place: Place) -> pl.LazyFrame:
    """The same table, for which `place_of_row` then calls `place`."""
    _of_tables[id(table)] = place
    weakref.finalize(table, _of_tables.pop, id(table), None)
    return table


def place_of_row(table: pl.LazyFrame, row: int) -> str:
    """The file and line of a row of this very table, or else its number. It may read the file again."""
    return _of_tables.get(id(table), numbered_row)(row)
