"""Reading Excel and OpenDocument workbooks.

A sheet's cells are written as CSV text in memory, and the CSV reader takes it from there. So titles, headers,
totals and cell types follow the same rules in both formats.
"""

import io
import re
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import IO

import polars as pl

from adamas.data.decoding import TextFile
from adamas.data.tables.messages import decoding, listed, option_with
from adamas.data.tables.options import ReadOptions
from adamas.errors import AdamasError
from adamas.extras import require

_DAY = r"^\d{4}-\d\d-\d\d"
_TIME_OF_DAY = r"^(1899-12-3[01]|1904-01-01) "  # A time with no date falls on the calendar's day zero.
_MAX_SPARSE_CELLS = 20_000_000
_EXTENT = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"')
_FILLED_CELL = re.compile(rb'[<:]c [^<>]*?\br="([A-Z]{1,3})(\d{1,7})"[^<>]*(?<!/)><[^/]')


class Sheet(TextFile):
    """A sheet as comma-separated UTF-8, with one record for each of its rows.

    `decimal` is the mark that its number cells were written with, if any has a fraction.
    """

    def __init__(self, path: Path, name: str, content: bytes, decimal: str | None) -> None:
        super().__init__(path, "utf-8")
        self.name, self.content, self.decimal = name, content, decimal

    def unpacked(self) -> io.BytesIO:
        return io.BytesIO(self.content)

    def line(self, offset: int) -> int:
        """Return the row's number. A line break inside a cell starts no row."""
        return 1 + sum(unquoted.count(b"\n") for unquoted in self.content[:offset].split(b'"')[::2])

    def place(self, offset: int) -> str:
        return f"{self.path}, sheet {self.name!r}, row {self.line(offset)}"


def sheet_options(options: ReadOptions, decimal_marks: Iterable[str | None]) -> ReadOptions:
    """Return the options for parsing sheets, which leave nothing to detect about how the text was written."""
    decimal = next(filter(None, decimal_marks), options.decimal)
    footer = None if options.skip_footer is None else 0  # `open_sheet` has dropped it.
    return replace(options, delimiter=",", quoting=True, encoding=None, decimal=decimal, skip_footer=footer)


def open_sheet(path: Path, options: ReadOptions) -> Sheet:
    """Return the sheet that the options name, or else the only one with data, as CSV text."""
    require("fastexcel", "Reading a workbook")
    book = path.read_bytes()
    _refuse_far_cells(book)
    sheets = _read_cells(book)
    name = _choose_sheet(sheets, options.sheet)
    texts = sheets[name]
    # fastexcel gives a column one type, so no single view of a sheet is enough. As text, numbers are rounded
    # to nine decimal places, and 1e-12 is 0. As floats they are exact, but text such as 00123 is a number
    # too. As booleans, text is null.
    numbers, booleans = (
        _read_cells(book, list(sheets).index(name) + 1, dict.fromkeys(texts.columns, dtype))[name]
        for dtype in (pl.Float64(), pl.Boolean())
    )
    decimal = options.decimal_mark or "."
    top = _top_row(texts, options)
    columns, has_fractions = [], False
    for cells, values, flags in zip(texts, numbers, booleans, strict=True):
        if not _is_empty(cells[top:]):
            is_number = flags.is_not_null() & ~cells.is_in(["true", "false"])
            written = _written(values).str.replace(".", decimal, literal=True)
            columns.append(_short_dates(written.zip_with(is_number, cells)))
            has_fractions |= written.filter(is_number).str.contains(decimal, literal=True).any()
    content = _as_csv(pl.DataFrame(columns), options)
    return Sheet(path, name, content, decimal if has_fractions else None)


def _refuse_far_cells(book: bytes) -> None:
    """Raise for a nearly empty sheet with a far cell: fastexcel would allocate every cell, and abort."""
    if not book.startswith(b"PK"):
        return
    with decoding("a workbook without a password"), zipfile.ZipFile(io.BytesIO(book)) as archive:
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            with archive.open(name) as xml:
                start = xml.read(4096)
                extent = _EXTENT.search(start)
                if extent and _cell_count(extent[1], int(extent[2])) <= _MAX_SPARSE_CELLS:
                    continue
                # The stated extent includes cells that are only formatted, which take no memory.
                column, row, filled = _filled_extent(xml, start)
            if _cell_count(column, row) > max(_MAX_SPARSE_CELLS, 100 * filled):
                raise AdamasError(
                    f"a sheet reaches column {column.decode()} and row {row:,}, but is nearly empty, and "
                    "would not fit in memory. Delete the cells far from the table, which Ctrl+End finds."
                )


def _filled_extent(xml: IO[bytes], block: bytes) -> tuple[bytes, int, int]:
    """Return the last column and row with a value, and the number of values. `block` has been read."""
    column, row, filled = b"", 0, 0
    while block:
        if cells := _FILLED_CELL.findall(block):
            columns = {column, *(letters for letters, _ in cells)}
            column = max(columns, key=lambda letters: (len(letters), letters))
            row = max(row, int(cells[-1][1]))
            filled += len(cells)
        more = xml.read(1 << 22)
        block = block[-200:] + more if more else b""  # A cell's tag may span two blocks.
    return column, row, filled


def _cell_count(column: bytes, row: int) -> int:
    """Return the number of cells from A1 to the cell with these letters and this number."""
    return row * sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(column)))


def _read_cells(
    book: bytes, number: int | None = None, schema: dict[str, pl.DataType] | None = None
) -> dict[str, pl.DataFrame]:
    """Return all sheets as text, or one with these types. Rows start at row 1, and errors are null."""
    with decoding("a workbook without a password"):
        return pl.read_excel(
            book,
            sheet_id=0 if number is None else [number],
            has_header=False,
            read_options={"skip_rows": 0, "column_names": schema and list(schema)},
            schema_overrides=schema,
            infer_schema_length=1 if schema else 0,
            drop_empty_rows=False,
            drop_empty_cols=False,
            raise_if_empty=False,
        )


def _choose_sheet(sheets: dict[str, pl.DataFrame], wanted: str | int | None) -> str:
    names = list(sheets)
    filled = [name for name in names if not all(map(_is_empty, sheets[name]))]
    if not filled:
        raise AdamasError("all its sheets are empty.")
    if wanted is None:
        if len(filled) > 1:
            largest = max(filled, key=lambda name: sheets[name].height * sheets[name].width)
            raise AdamasError(
                f"it has data in the sheets {listed(filled)}. Choose one: {option_with('sheet', largest)}."
            )
        return filled[0]
    # A flag's value is always text, so "2" is the second sheet unless one has that name.
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    name = wanted if wanted in sheets else by_number.get(str(wanted))
    if name not in filled:
        problem = f"it has no sheet {wanted!r}" if name is None else f"its sheet {name!r} is empty"
        raise AdamasError(f"{problem}. The sheets with data are {listed(filled)}.")
    return str(name)


def _top_row(cells: pl.DataFrame, options: ReadOptions) -> int:
    """Return the row from which a column must have cells, so that a title in the margin adds no column."""
    if options.skip_lines is not None or options.header is False:
        return min(options.skip_lines or 0, cells.height - 1)
    return cells.select(pl.sum_horizontal(pl.all().is_not_null()) > 1).to_series().arg_max() or 0


def _is_empty(column: pl.Series) -> bool:
    return column.null_count() == len(column) or not column.str.contains(r"\S").any()


def _written(numbers: pl.Series) -> pl.Series:
    """Write numbers with all their digits, and integers with no fraction."""
    return numbers.cast(pl.String).str.strip_suffix(".0")


def _short_dates(cells: pl.Series) -> pl.Series:
    """Spreadsheets store dates and times as timestamps. Drop the half that no cell of the column uses."""
    stamps = cells.filter(cells.str.contains(rf"{_DAY} \d\d:\d\d:\d\d"))
    if stamps.str.ends_with(" 00:00:00").all():
        return cells.str.replace(f"({_DAY}) 00:00:00$", "$1")
    return cells.str.replace(_TIME_OF_DAY, "") if stamps.str.contains(_TIME_OF_DAY).all() else cells


def _as_csv(cells: pl.DataFrame, options: ReadOptions) -> bytes:
    """Write the cells as CSV. Empty and skipped rows become blank lines, so that lines keep rows' numbers.

    Rows are skipped here because the CSV reader counts lines, and a cell may hold several.
    """
    cell = pl.all().fill_null("").str.replace_all("\0", "", literal=True)  # Some .xls files pad with NULs.
    quoted = '"' + cell.str.replace_all('"', '""', literal=True) + '"'
    line = pl.concat_str(pl.when(cell.str.contains('[",\r\n]')).then(quoted).otherwise(cell), separator=",")
    skipped = min(options.skip_lines or 0, cells.height)
    lines = cells.slice(skipped).select(line.str.replace(r"^[,\s]*$", "")).to_series()
    if options.skip_footer:
        lines = lines.head(min((lines != "").arg_true().tail(options.skip_footer), default=0))
    return b"\n" * skipped + str(lines.str.join("\n").item()).encode() + b"\n"
