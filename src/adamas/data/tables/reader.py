"""`read_table`: checking its arguments, and handing each source to its format's reader."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import polars as pl

from adamas.data.csv import CsvOptions, read_csv
from adamas.data.tables import arrow_files, is_table, numpy_files
from adamas.data.tables.binding import Source, bind
from adamas.data.tables.json_files import json_records
from adamas.data.tables.memory import in_memory
from adamas.data.tables.part import Part, Request, listed, reading, selected, shown
from adamas.data.tables.paths import File, find_files
from adamas.data.tables.root_files import root
from adamas.errors import AdamasError

_READERS = {
    "json": json_records,
    "parquet": arrow_files.parquet,
    "arrow": arrow_files.arrow,
    "arrow stream": arrow_files.arrow_stream,
    "npy": numpy_files.npy,
    "npz": numpy_files.npz,
}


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
    for option, value in (("tree", tree), ("file_column", file_column)):
        if value is not None and not (isinstance(value, str) and value):
            raise AdamasError(f"{option} should be a name, but is {shown(value)}.")
    csv = CsvOptions(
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
    own = [name for name in csv.columns or () if name != file_column] or None
    request = Request(own, _types(types), tuple(map(str, csv.missing)))
    given = _given(source)
    if any(map(_is_csv, given)):
        csv = replace(csv, columns=own, types=request.types)
    if file_column is None and all(map(_is_csv, given)):
        return read_csv([file.path for file in given], csv)
    sources = list(_sources(given, request, csv, tree, file_column is not None))
    if isinstance(source, pl.DataFrame | pl.LazyFrame) and not (
        columns or types or request.missing or file_column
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


def _is_csv(entry: object) -> bool:
    return isinstance(entry, File) and entry.format == "csv"


def _sources(
    given: list[Any], request: Request, csv: CsvOptions, tree: str | None, is_labelled: bool
) -> Iterator[Source]:
    labels = _labels([entry.path for entry in given if isinstance(entry, File)])
    for is_csv, run in groupby(enumerate(given, 1), lambda pair: _is_csv(pair[1])):
        if is_csv:
            yield from _csv_sources([file.path for _, file in run], csv, labels if is_labelled else None)
            continue
        for number, entry in run:
            if isinstance(entry, File):
                name, label = str(entry.path), labels[entry.path] + (f":{entry.tree}" if entry.tree else "")
                with reading(name):
                    part = _file_part(entry, request, tree)
            else:
                name, label = "the table" if len(given) == 1 else f"table {number}", None
                with reading(name):
                    if is_labelled:
                        raise AdamasError("it is in memory, so it has no name for file_column.")
                    part = in_memory(entry, request)
            yield Source(name, label, part, request.missing)


def _file_part(file: File, request: Request, tree: str | None) -> Part:
    # The table is read later, perhaps from another working folder.
    path = file.path.absolute()
    if file.format == "root":
        return root(path, request, file.tree or tree)
    return _READERS[file.format](path, request)


def _csv_sources(paths: list[Path], options: CsvOptions, labels: dict[Path, str] | None) -> Iterator[Source]:
    if labels is None:
        tables = [read_csv(paths, options)]
    else:
        tables = [read_csv([path], options) for path in paths]
        schemas = [table.collect_schema() for table in tables]
        if any(dict(schema) != dict(schemas[0]) for schema in schemas):
            # Only the text can say how to widen: 00123 in one file makes text of another's 1.50.
            typed = replace(options, types={**options.types, **read_csv(paths, options).collect_schema()})
            tables = [read_csv([path], typed) for path in paths]
    for path, table in zip(paths, tables, strict=False):
        yield Source(str(path), labels[path] if labels else None, in_memory(table, Request(None, {}, ())), ())


def _labels(paths: list[Path]) -> dict[Path, str]:
    """Each file's name, after as many of its folders as it takes to tell them all apart."""
    parts = {path: Path(os.path.abspath(path)).parts for path in paths}  # noqa: PTH100 - keeps links' names.
    depth = 1
    while len({whole[-depth:] for whole in parts.values()}) < len(set(parts.values())):
        depth += 1
    return {path: "/".join(whole[-depth:]) for path, whole in parts.items()}
