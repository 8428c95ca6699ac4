"""Choosing each column's type, once every row of every file has been seen."""

import warnings
from collections.abc import Sequence

import polars as pl

from adamas.data.csv.columns import Cell, Column
from adamas.data.csv.options import named, spelled
from adamas.data.csv.readings import Reading, is_number
from adamas.errors import AdamasError, DataWarning

_RIVALS = ({".", ","}, {"day", "month"})
_UNITS = "$\u20ac\u00a3\u00a5% "


def settled(columns: Sequence[Column]) -> dict[Column, list[Reading]]:
    """The readings left to each column of one file. Any column can show the convention for the others."""
    left = {column: column.possible() for column in columns}
    conventions = {c: {reading.convention for reading in left[c]} for c in columns}
    shown = {convention for found in conventions.values() if len(found) == 1 for convention in found}
    for column, found in conventions.items():
        if column.first is not None and found in _RIVALS:
            chosen = found & shown if len(found & shown) == 1 else {_assumed(column, column.first, found)}
            left[column] = [reading for reading in left[column] if reading.convention in chosen]
    return left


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


def type_of(left: dict[Column, list[Reading]]) -> pl.DataType:
    """Of one column, from the readings left to it in each file."""
    columns = list(left)
    if (forced := columns[0].forced) is not None:
        for column in columns:
            if column.readings and not left[column]:
                cell = max(column.refusals.values())
                raise AdamasError(
                    f"{_quoted(column, cell)}, but its type is to be {forced}. Mend the cell, "
                    f"or declare it missing with {spelled('missing', cell.word[:40])}."
                )
        return forced
    if not any(column.has_values for column in columns):
        return pl.String() if any(column.has_markers for column in columns) else pl.Float64()
    choices = [[reading.dtype for reading in readings] for readings in left.values()]
    for dtype in choices[0]:
        if all(dtype in others for others in choices):
            return dtype
    if doubt := _doubt_about_text(columns):
        warnings.warn(doubt, DataWarning, stacklevel=2)
    return pl.String()


def _doubt_about_text(columns: Sequence[Column]) -> str | None:
    """Why a column that is text may have been meant as numbers."""
    numbers = sum(column.numbers for column in columns)
    for column in columns:
        cells = [column.refusals.get(reading) for reading in column.readings if reading.dtype.is_float()]
        if not all(cells):
            continue
        cell = max(filter(None, cells))
        is_code = cell.word.isdecimal()
        if 2 * numbers > sum(column.filled for column in columns) and not (is_code and cell.word[0] == "0"):
            return (
                f"{_quoted(column, cell)} among numbers, so the whole column was read as text. Mend or "
                f"remove that row. If it marks a missing value, pass {spelled('missing', cell.word[:40])}."
            )
        if not numbers and not is_code and is_number(cell.word.strip(_UNITS)):
            return (
                f"{_quoted(column, cell)}, so it was read as text. A number can have no unit, "
                f"and a file has one decimal mark, which {named('decimal')} can set."
            )
        break
    return None


def _quoted(column: Column, cell: Cell) -> str:
    return f"{column.layout.text.place(cell.offset)}: column {column.name!r} has {cell.word[:40]!r}"
