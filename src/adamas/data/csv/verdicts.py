"""Choosing each column's type, once every row of every file has been seen."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from adamas.data.csv.columns import Cell, Column
from adamas.data.csv.options import named, spelled
from adamas.data.csv.readings import Reading, is_number
from adamas.errors import AdamasError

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


@dataclass(frozen=True)
class Evidence:
    """What some files show of one column's type."""

    types: list[pl.DataType]
    """Those that fit every cell, the narrowest first."""
    has_values: bool
    has_markers: bool
    numbers: int = 0
    filled: int = 0
    """The cells that are plain numbers, and all that are not empty."""


def evidence_of(left: dict[Column, list[Reading]]) -> Evidence:
    """From the readings left to a column in each of one or more files."""
    columns = list(left)
    if (forced := columns[0].forced) is not None:
        for column in columns:
            if column.readings and not left[column]:
                cell = max(column.refusals.values())
                raise AdamasError(
                    f"{_quoted(column, cell)}, but its type is to be {forced}. Mend the cell, "
                    f"or declare it missing with {spelled('missing', cell.word[:40])}."
                )
        return Evidence([forced], True, False)
    return Evidence(
        _common([[reading.dtype for reading in readings] for readings in left.values()]),
        any(column.has_values for column in columns),
        any(column.has_markers for column in columns),
        sum(column.numbers for column in columns),
        sum(column.filled for column in columns),
    )


def _common(choices: Sequence[list[pl.DataType]]) -> list[pl.DataType]:
    return [dtype for dtype in choices[0] if all(dtype in others for others in choices)]


def type_of(evidence: Sequence[Evidence]) -> pl.DataType | None:
    """None if it has values that are nothing but text."""
    if not any(each.has_values for each in evidence):
        return pl.String() if any(each.has_markers for each in evidence) else pl.Float64()
    return next(iter(_common([each.types for each in evidence])), None)


def doubt_about_text(columns: Sequence[Column], evidence: Sequence[Evidence]) -> str | None:
    """Why a column that is text may have been meant as numbers. The evidence is that of all files."""
    numbers, filled = sum(each.numbers for each in evidence), sum(each.filled for each in evidence)
    for column in columns:
        cells = [column.refusals.get(reading) for reading in column.readings if reading.dtype.is_float()]
        if not all(cells):
            continue
        cell = max(filter(None, cells))
        is_code = cell.word.isdecimal()
        if 2 * numbers > filled and not (is_code and cell.word[0] == "0"):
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
