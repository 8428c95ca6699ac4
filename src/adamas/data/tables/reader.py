"""`read_table`: checking its arguments, and handing each source to its format's reader."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from adamas.data.forks import check_polars_usable
from adamas.data.tables import is_table
from adamas.data.tables.binding import bind
from adamas.data.tables.csv import Conventions, CsvOptions, read_csv, with_conventions
from adamas.data.tables.frames import Table
from adamas.data.tables.opening import Opening
from adamas.data.tables.part import Request, listed, shown
from adamas.data.tables.paths import File, find_files
from adamas.data.tables.row_order import is_ordered, mark_ordered
from adamas.data.tables.small_files import are_many_and_small
from adamas.distributed.division import UNDIVIDED, Division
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
    """A lazy table from a path, glob or folder, a table in memory, or a list of those.

    `columns` chooses and orders columns, `types` gives some of them types, `dates` names those that must be
    dates, and `missing` lists markers such as -999. `sheet` chooses a workbook's sheet, by name or by number
    from 1, and `tree` a ROOT file's tree. `file_column` names a further column, with each row's file name.
    The other options say how a CSV file or a sheet is laid out and how text spells numbers and dates. They
    are detected when left out.
    """
    if unknown:
        options = ", ".join(read_table.__kwdefaults__ or ())
        raise AdamasError(f"read_table has no option {listed(list(unknown))}. Its options are {options}.")
    read = partial(
        read_own,
        source,
        UNDIVIDED,
        sheet=sheet,
        tree=tree,
        file_column=file_column,
        columns=columns,
        names=names,
        header=header,
        delimiter=delimiter,
        decimal=decimal,
        thousands=thousands,
        skip_lines=skip_lines,
        encoding=encoding,
        missing=missing,
        day_first=day_first,
        dates=dates,
        max_year=max_year,
        skip_footer=skip_footer,
        quoting=quoting,
    )
    table = read(types=types)
    if table.conventions and table is not source:
        return Table.of(table, reread=lambda more: read(types={**more, **(types or {})}))
    return table


def read_again(table: pl.LazyFrame, types: Mapping[str, Any]) -> pl.LazyFrame | None:
    """A table that `read_table` gave, with these types where it was given none. None for any other table."""
    return read(types) if (read := Table.of(table).reread) else None


def open_table(source: object, **options: Any) -> Table:
    return read_own(source, UNDIVIDED, **options)


def read_own(
    source: object,
    division: Division,
    *,
    types: Mapping[str, Any] | None = None,
    sheet: str | int | None = None,
    tree: str | None = None,
    file_column: str | None = None,
    **csv_options: Any,
) -> Table:
    """This rank's rows of what `read_table` gives, with the same schema. Only files can be shared out."""
    check_polars_usable()
    for option, value in (("tree", tree), ("file_column", file_column)):
        if value is not None and not (isinstance(value, str) and value):
            raise AdamasError(f"{option} should be a name, but is {shown(value)}.")
    if isinstance(sheet, bool) or not isinstance(sheet, str | int | None):
        raise AdamasError(f"sheet should be a name, or a number from 1, but is {shown(sheet)}.")
    csv, ranks = CsvOptions(**csv_options), division.ranks
    markers = tuple(dict.fromkeys(map(str, csv.missing)))
    request = Request(csv.columns, _types(types), markers, csv.dates)
    given = ranks.on_first("finding files", lambda: _given(source))
    own = range(len(given)) if ranks.count == 1 else division.of_files([file.path for file in given])
    files = [entry for entry in given if isinstance(entry, File)]
    path_columns = {key for file in files for key, _ in file.partition}
    if file_column is not None:
        path_columns.add(file_column)
    is_cached = are_many_and_small([file.size for file in files], ranks.count)
    if sum(file.format == "csv" for file in files) == len(given) and not (path_columns or is_cached):
        paths = [given[place].path for place in own]
        return mark_ordered(read_csv(paths, replace(csv, types=request.types), ranks))
    opening = Opening(given, own, ranks, request.without(path_columns), csv, tree, sheet, file_column)
    sources, conventions = opening.sources()
    if isinstance(source, pl.DataFrame | pl.LazyFrame) and request == Request(None, {}, ()):
        table = Table.of(source.lazy())
    else:
        table, parsed = bind(sources, request, csv, ranks, is_cached, file_column)
        only_markers = Conventions(missing=markers) if markers else None
        table = with_conventions(table, conventions or parsed or only_markers)
    return mark_ordered(table) if is_ordered(source) else table


def _types(types: object) -> dict[str, pl.DataType]:
    if types is None:
        return {}
    if not isinstance(types, Mapping):
        raise AdamasError(f"types should be a dict such as {{'id': pl.String}}, but is {shown(types)}.")
    checked = {}
    for name, kind in types.items():
        try:
            checked[str(name)] = pl.Series(dtype=pl.Null if kind is None else kind).dtype
        except (TypeError, ValueError, pl.exceptions.PolarsError):
            checked[str(name)] = pl.Null()
        if checked[str(name)] in (pl.Null, pl.Object):
            raise AdamasError(
                f"The type of {name!r} should be int, float, str, bool or one of Polars' such as pl.Float32, "
                f"but is {shown(kind)}."
            )
    return checked


def _given(source: object) -> list[Any]:
    """Files, and tables in memory."""
    is_list = isinstance(source, list | tuple)
    entries = list(source) if isinstance(source, list | tuple) else [source]
    if entries and all(isinstance(entry, Mapping) for entry in entries):
        return [entries if is_list else source]
    if not is_table(entries):
        raise AdamasError(
            "Expected a table: a path, a glob, a Polars, pandas or Arrow table, a list of those, a dict of "
            f"columns or a list of dicts. Got {type(source).__name__} {shown(source)}."
        )
    return [
        found
        for entry in entries
        for found in (find_files(entry) if isinstance(entry, str | os.PathLike) else [entry])
    ]
