"""Opening whatever a user gives a pipeline, and reading a later table as the training table was read."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from adamas.data.forks import check_polars_usable
from adamas.data.images.folders import is_images, read_images
from adamas.data.pipeline import dtypes
from adamas.data.pipeline.columns import source_types
from adamas.data.pipeline.messages import listed, no_such_column, shown
from adamas.data.pipeline.plan import Plan, Schema
from adamas.data.pipeline.steps.numbers import Missing
from adamas.data.tables import reader
from adamas.data.tables.casts import TEXTS, without_markers
from adamas.data.tables.cells.strings import infer_parsers
from adamas.data.tables.column_names import MissingColumnError, respelled
from adamas.data.tables.conventions import Conventions
from adamas.data.tables.options import ReadOptions
from adamas.data.tables.row_order import is_ordered
from adamas.data.tables.table import Table, explained, frames, from_frames
from adamas.errors import AdamasError

Options = Mapping[str, Any]
"""Keyword arguments for reading files, as for `read_table`."""
ReadFiles = Callable[[Any, Options], Table]
"""A function that opens paths, as `read_files` does."""


def is_files(source: object) -> bool:
    entries = source if isinstance(source, list | tuple) and source else [source]
    return all(isinstance(entry, str | os.PathLike) for entry in entries)


def read_files(paths: Any, options: Options) -> Table:
    """Open images as a table of their paths, and any other files as the table that they hold."""
    check_polars_usable()
    if is_images(paths):
        return Table.of(read_images(paths).collect().lazy())
    return reader.open_table(paths, **options)


def open_table(source: Any, options: Options | None = None) -> Table:
    """Open files with these options, or a table in memory, or a dictionary that is a single row."""
    check_polars_usable()
    if isinstance(source, pl.LazyFrame):
        return Table.of(source)
    if is_files(source):
        return read_files(source, options or {})
    is_one_row = isinstance(source, Mapping) and not any(map(_is_column, source.values()))
    return Table.of(reader.read_table([source] if is_one_row else source))


def _is_column(value: object) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str)


def schema_of(source: Any) -> dict[str, pl.DataType]:
    """Return the schema of a table, which may be given as a schema already."""
    if isinstance(source, Mapping) and all(isinstance(v, pl.DataType | type) for v in source.values()):
        source = pl.LazyFrame(schema=source)
    with explained("read the table"):
        return dict(open_table(source).collect_schema())


def check_columns(schema: Schema, needed: Schema) -> None:
    """Raise unless a table of this schema has the needed columns, in a form that a pipeline can use."""
    lacking = [name for name in needed if name not in schema]
    if len(lacking) == 1:
        message = f"The table lacks what the pipeline needs: {no_such_column(lacking[0], schema)}"
        raise MissingColumnError(message, list(schema))
    if lacking:
        raise MissingColumnError(
            f"The table lacks the columns {listed(lacking)}, which the pipeline needs. It has "
            f"{listed(list(schema), 40)}.",
            list(schema),
        )
    for name, dtype in needed.items():
        if dtype == dtypes.UNSUPPORTED:
            raise AdamasError(f"A pipeline cannot use the column {shown(name)}, of {schema[name]}. Drop it.")
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            raise AdamasError(f"Polars takes the name {shown(name)} for a pattern. Give that column another.")


class LaterTableReader:
    """Reads the `needed` columns of a table with the names, types, markers and conventions of training."""

    def __init__(self, plan: Plan, conventions: Conventions | None, needed: Schema, options: Options) -> None:
        self._plan = plan
        self._conventions = conventions
        self._needed = needed
        self._options = dict(options)
        match plan.spec.steps[:1]:
            case [Missing(markers=list(markers), columns=None)]:
                # A text marker in a column of numbers would stop the reading before the step could see it.
                texts = [marker for marker in markers if isinstance(marker, str)]
                self._options["missing"] = [*options.get("missing", ()), *texts]

    def open(self, source: Any, keep: Schema, read: ReadFiles) -> Table:
        """Open the source, with the further columns in `keep`. They are not parsed as training's were."""
        wanted = {**keep, **self._needed}
        if is_files(source):
            table = read(source, self._file_options(wanted))
        elif isinstance(source, pl.LazyFrame):
            table = self._with_texts_unparsed(open_table(source))
        else:
            table = open_table(source)
        table = self._adapted(table, {**dict.fromkeys(keep, pl.Null()), **self._needed})
        check_columns(schema_of(table), wanted)
        return table

    def _file_options(self, wanted: Schema) -> Options:
        """Return options that read only the wanted columns, and text as text even if it looks numeric."""
        options: dict[str, Any] = {**self._options, "training_columns": tuple(self._plan.schema)}
        if self._conventions:
            options["conventions"] = _with_cell_types(self._conventions, self._needed)
        if wanted:
            texts = {name: dtype for name, dtype in wanted.items() if dtypes.is_text(dtype)}
            options.setdefault("columns", list(wanted))
            options["types"] = {**options.get("types", {}), **texts}
        return options

    def _with_texts_unparsed(self, table: Table) -> Table:
        """Read the table again if cells such as `$5` were parsed in a column that was text in training."""
        if not table.conventions:
            return table
        cell_types = table.conventions.types
        texts = [name for name, dtype in self._needed.items() if dtypes.is_text(dtype)]
        texts = [name for name in texts if cell_types.get(name, "text") != "text"]
        schema = schema_of(table) if texts else {}
        parsed = [name for name in texts if name in schema and _cell_type(schema[name])]
        if not parsed:
            return table
        if table.reread:
            return table.reread(dict.fromkeys(parsed, str))
        encoded = source_types(self._plan.graph.categories)
        for name in parsed:
            if name in table.conventions.units or (cell_types[name] == "date" and name in encoded):
                raise AdamasError(
                    f"The column {name!r} was text in training, but here its cells were parsed as "
                    f"{cell_types[name]}s, and have lost their spelling. Pass the file's path, or read it "
                    f"with read_table(..., types={{{name!r}: str}})."
                )
        return table

    def _adapted(self, table: Table, wanted: Schema) -> Table:
        """Return the wanted columns under training's names, with strings parsed and markers made missing."""
        schema = schema_of(table)
        renamed = respelled(wanted, schema, self._plan.schema)
        given_names = {name: renamed.get(name, name) for name in wanted}
        if not all(name in schema for name in given_names.values()):
            check_columns(schema, {name: dtype for name, dtype in wanted.items() if name not in renamed})
        types = {name: schema[given] for name, given in given_names.items()}
        strings = [name for name in wanted if _needs_parsing(types[name], wanted[name])]
        applied = table.conventions.missing if table.conventions else ()
        markers = [m for m in self._conventions.missing if m not in applied] if self._conventions else []
        if not (renamed or strings or markers):
            return table

        def renamed_frames(names: list[str]) -> Iterator[pl.DataFrame]:
            for frame in frames(table, columns=list(dict.fromkeys(given_names[name] for name in names))):
                columns = {name: frame[given_names[name]] for name in names}
                yield pl.DataFrame(columns | {n: columns[n].cast(pl.String) for n in strings if n in columns})

        parsers = None
        if strings:
            conventions = _with_cell_types(self._conventions or Conventions(decimal="."), wanted)
            options = ReadOptions(missing=self._options.get("missing", ()), conventions=conventions)
            parsers = infer_parsers(renamed_frames(strings), options, "Row {}".format)
            types |= parsers.schema

        def read(names: list[str] | None) -> Iterator[pl.DataFrame]:
            for frame in renamed_frames(names or list(wanted)):
                parsed = parsers.convert(frame) if parsers else frame
                yield pl.DataFrame({column.name: without_markers(column, markers) for column in parsed})

        return from_frames(
            pl.Schema(types), read, conventions=self._conventions, is_ordered=is_ordered(table)
        )


def _cell_type(trained: pl.DataType) -> str | None:
    """Return what text must be parsed as, in a column that had this type in training."""
    if trained.is_numeric():
        return "number"
    if dtypes.is_date(trained):
        return "date"
    return "boolean" if trained == pl.Boolean else None


def _needs_parsing(given: pl.DataType, trained: pl.DataType) -> bool:
    if given in TEXTS:
        return _cell_type(trained) is not None
    return given.is_integer() and dtypes.is_date(trained)  # Such as 20240131.


def _with_cell_types(conventions: Conventions, trained: Schema) -> Conventions:
    types = {name: cell_type for name, dtype in trained.items() if (cell_type := _cell_type(dtype))}
    return replace(conventions, types={**conventions.types, **types})
