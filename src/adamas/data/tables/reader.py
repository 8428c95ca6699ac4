"""`read_table`: checking its arguments, and handing each source to its format's reader."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from adamas.data.csv import CsvOptions, read_csv
from adamas.data.division import UNDIVIDED, Division
from adamas.data.tables import is_table
from adamas.data.tables.binding import bind
from adamas.data.tables.opening import Opening, is_csv
from adamas.data.tables.part import Request, listed, selected, shown
from adamas.data.tables.paths import find_files
from adamas.errors import AdamasError
from adamas.ranks.apart import on_first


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
    tree: str | None = None,
    file_column: str | None = None,
    **unknown: object,
) -> pl.LazyFrame:
    """A lazy table from a path, glob or folder, a table in memory, or a list of those.

    `columns` chooses and orders columns, `types` gives some of them types, and `missing` lists markers
    such as -999. `tree` chooses a ROOT file's tree. `file_column` names a further column, with each row's
    file name. The other options are for CSV files, and are detected when left out.
    """
    if unknown:
        options = ", ".join(read_table.__kwdefaults__ or ())
        raise AdamasError(f"read_table has no option {listed(list(unknown))}. Its options are {options}.")
    return read_own(
        source,
        UNDIVIDED,
        types=types,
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
    )


def read_own(
    source: object,
    division: Division,
    *,
    types: Mapping[str, Any] | None = None,
    tree: str | None = None,
    file_column: str | None = None,
    **csv_options: Any,
) -> pl.LazyFrame:
    """This rank's rows of what `read_table` gives, with the same schema. Only files can be shared out."""
    for option, value in (("tree", tree), ("file_column", file_column)):
        if value is not None and not (isinstance(value, str) and value):
            raise AdamasError(f"{option} should be a name, but is {shown(value)}.")
    csv, ranks = CsvOptions(**csv_options), division.ranks
    columns = [name for name in csv.columns or () if name != file_column] or None
    request, wanted = Request(columns, _types(types), tuple(map(str, csv.missing))), csv.columns
    given = on_first(ranks, "finding files", lambda: _given(source))
    own = range(len(given)) if ranks.count == 1 else division.of_files([file.path for file in given])
    if any(map(is_csv, given)):
        csv = replace(csv, columns=columns, types=request.types)
    if file_column is None and all(map(is_csv, given)):
        return read_csv([given[place].path for place in own], csv, ranks)
    sources = Opening(given, own, ranks, request, csv, tree, file_column is not None).sources()
    if isinstance(source, pl.DataFrame | pl.LazyFrame) and not (
        wanted or types or request.missing or file_column
    ):
        return source.lazy()
    table = bind(sources, request, file_column)
    return selected(table, csv.columns) if csv.columns and file_column in csv.columns else table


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
