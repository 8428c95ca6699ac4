"""`read_table`, and the steps by which one process reads a table."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from adamas.data.forks import check_polars_usable
from adamas.data.tables import is_table
from adamas.data.tables.cells.inference import infer_types
from adamas.data.tables.messages import listed, shown
from adamas.data.tables.opening import TableReader
from adamas.data.tables.options import ReadOptions
from adamas.data.tables.paths import find_files
from adamas.data.tables.row_order import is_ordered
from adamas.data.tables.table import Table
from adamas.errors import AdamasError


def read_table(
    source: object,
    *,
    columns: Sequence[str] | None = None,
    types: Mapping[str, Any] | None = None,
    names: Sequence[str] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    skip_lines: int | None = None,
    encoding: str | None = None,
    missing: Sequence[str | float] = (),
    day_first: bool | None = None,
    dates: Sequence[str] = (),
    max_year: int | None = None,
    skip_footer: int | None = None,
    quoting: bool | None = None,
    sheet: str | int | None = None,
    tree: str | None = None,
    file_column: str | None = None,
    **unknown: object,
) -> pl.LazyFrame:
    """Read files or tables in memory as one lazy Polars table.

    The formats are CSV and other delimited text, JSON, Parquet, Arrow, NumPy, ROOT, and Excel and
    OpenDocument workbooks. Several sources are matched by column name. An option that is left out is
    detected, and a file that could be read in two ways is an error that names the option to pass.

    Args:
        source: A path, glob or folder; a Polars, pandas or Arrow table; a list of those; a dict of columns;
            or a list of dicts, one for each row.
        columns: The only columns to read, in this order.
        types: A type for any column: `int`, `float`, `str`, `bool` or one of Polars'.
        names: A name for every column of a CSV file or a sheet, in place of any header.
        header: Whether the first row names the columns.
        delimiter: The character between cells, or "tab" or "whitespace".
        decimal: The decimal mark, "." or ",".
        thousands: The character that separates thousands.
        skip_lines: The number of lines above the table.
        encoding: The encoding of text files, such as "cp1252".
        missing: Further words or numbers that mark a missing value, such as -999, in any column.
        day_first: Whether 01/02/2024 is in February.
        dates: The columns that must be dates, even if they look like numbers.
        max_year: The latest year that a two-digit year can mean.
        skip_footer: The number of lines to drop at the end of each file. 0 keeps a row of totals.
        quoting: False makes quotes plain text. True confirms that a quoted cell may look like several rows.
        sheet: A workbook's sheet, by name or by number from 1.
        tree: A ROOT file's tree.
        file_column: The name of a further column, which holds each row's file name.

    Returns:
        A `polars.LazyFrame`. A pipeline that is fitted on it reads later files by the same conventions.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("prices.csv").write_text("item;price\\ntea;1,50\\ncake;-999\\n")
        >>> ad.data.read_table("prices.csv", missing=[-999]).collect().rows()
        [('tea', 1.5), ('cake', None)]
    """
    arguments = dict(locals())
    if unknown:
        known = ", ".join(_OPTIONS)
        raise AdamasError(f"read_table has no option {listed(list(unknown))}. Its options are {known}.")
    options = {name: arguments[name] for name in _OPTIONS}
    table = open_table(source, **options)
    if table.conventions is None or table is source:
        return table

    def reread(more_types: Mapping[str, Any]) -> Table:
        return open_table(source, **options | {"types": {**more_types, **(types or {})}})

    return Table.of(table, reread=reread)


_OPTIONS = tuple(read_table.__kwdefaults__ or ())


def open_table(source: object, **given: Any) -> Table:
    """Do as `read_table`, with any of the fields of `ReadOptions` as options."""
    check_polars_usable()
    options = ReadOptions(**given)
    reader = TableReader(find_sources(source), options)
    outlines = reader.open()
    changes_columns = options.required_columns or options.missing or options.file_column or options.parse_text
    if isinstance(source, pl.DataFrame | pl.LazyFrame) and not changes_columns:
        return Table.of(source.lazy(), is_ordered=isinstance(source, pl.DataFrame))
    for inference in reader.inferences(outlines):
        infer_types(inference)
    return Table.of(reader.table, is_ordered=is_ordered(source))


def find_sources(source: object) -> list[Any]:
    """Return the files and the tables in memory that the argument of `read_table` stands for."""
    given = list(source) if isinstance(source, list | tuple) else [source]
    if given and all(isinstance(entry, Mapping) for entry in given):
        return [source]  # It is a dict of columns, or a list of rows.
    if not is_table(given):
        raise AdamasError(
            "Expected a table: a path, a glob, a Polars, pandas or Arrow table, a list of those, a dict of "
            f"columns or a list of dicts. Got {type(source).__name__} {shown(source)}."
        )
    entries: list[Any] = []
    for entry in given:
        entries += find_files(entry) if isinstance(entry, str | os.PathLike) else [entry]
    return entries
