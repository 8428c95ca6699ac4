"""Choosing each column's type, once every row of every file has been seen."""

import warnings
from collections.abc import Sequence

import polars as pl

from adamas.data.csv.columns import Cell, Column
from adamas.data.csv.options import spelled
from adamas.data.csv.readings import Reading
from adamas.errors import AdamasError, DataWarning

_RIVALS = ({".", ","}, {"day", "month"})


def type_of(columns: Sequence[Column]) -> pl.DataType:
    """Of one column, given as it is in each file."""
    if (forced := columns[0].forced) is not None:
        for column in columns:
            if column.readings and not column.possible():
                cell = max(column.refusals.values())
                raise AdamasError(
                    f"{_quoted(column, cell)}, but its type is to be {forced}. Mend the cell, "
                    f"or declare it missing with {spelled('missing', cell.word[:40])}."
                )
        return forced
    if not any(column.has_values for column in columns):
        return pl.String() if any(column.has_markers for column in columns) else pl.Float64()
    choices = [[reading.dtype for reading in column.possible()] for column in columns]
    for dtype in choices[0]:
        if all(dtype in others for others in choices):
            return dtype
    _warn_of_strays(columns)
    return pl.String()


def _quoted(column: Column, cell: Cell) -> str:
    return f"{column.layout.text.place(cell.offset)}: column {column.name!r} has {cell.word[:40]!r}"


def _warn_of_strays(columns: Sequence[Column]) -> None:
    if 2 * sum(column.numbers for column in columns) <= sum(column.filled for column in columns):
        return
    for column in columns:
        cells = [column.refusals.get(reading) for reading in column.readings if reading.dtype.is_float()]
        if all(cells):
            cell = max(filter(None, cells))
            if not (
                cell.word.isdecimal() and cell.word.startswith("0")
            ):  # Codes such as 00123 are no mistake.
                warnings.warn(
                    f"{_quoted(column, cell)} among numbers, so the whole column was read as text. If that "
                    f"marks a missing value, pass {spelled('missing', cell.word[:40])}.",
                    DataWarning,
                    stacklevel=2,
                )
            return


def readings_of(columns: Sequence[Column], schema: pl.Schema) -> list[Reading | None]:
    """For the columns of one file. Any column can show the convention for the others."""
    choices = [[r for r in column.possible() if r.dtype == schema[column.name]] for column in columns]
    conventions = [{reading.convention for reading in readings} for readings in choices]
    shown = {convention for found in conventions if len(found) == 1 for convention in found}
    chosen: list[Reading | None] = []
    for column, readings, found in zip(columns, choices, conventions, strict=True):
        if column.first is not None and found in _RIVALS:
            settled = found & shown
            convention = settled.pop() if len(settled) == 1 else _assumed(column, column.first, found)
            readings = [reading for reading in readings if reading.convention == convention]
        chosen.append(readings[0] if readings else None)
    return chosen


def _assumed(column: Column, first: Cell, conventions: set[str | None]) -> str:
    if "day" in conventions:
        raise AdamasError(
            f"{_quoted(column, first)}, which could be day-first or month-first, and no row settles it. "
            f"Pass {spelled('day_first', True)} or {spelled('day_first', False)}."
        )
    cell = column.first_marked
    if cell is None or ("," not in cell.word and column.layout.delimiter != ";"):
        return "."
    raise AdamasError(
        f"{_quoted(column, cell)}, whose mark could be a decimal one or separate thousands, and no row "
        f"settles it. Pass {spelled('decimal', '.')} or {spelled('decimal', ',')}."
    )
