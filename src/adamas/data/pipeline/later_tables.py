"""Reading a later table as the training table was read: the same names, types, markers and conventions."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from adamas.data.pipeline import kinds
from adamas.data.pipeline.tables import check_has, schema_of
from adamas.data.tables.casts import TEXTS, without_markers
from adamas.data.tables.column_names import respelled
from adamas.data.tables.csv import (
    Conventions,
    CsvOptions,
    Parsers,
    conventions_of,
    infer_parsers,
    with_conventions,
)
from adamas.data.tables.frames import frames, from_frames
from adamas.data.tables.reader import read_again
from adamas.data.tables.row_order import is_ordered, mark_ordered
from adamas.errors import AdamasError

Schema = Mapping[str, pl.DataType]


def _cell_type(dtype: pl.DataType) -> str | None:
    """What text must be parsed as, for a column that had this type in training."""
    if dtype.is_numeric():
        return "number"
    return "date" if kinds.is_moment(dtype) else "boolean" if dtype == pl.Boolean else None


def _needs_parsing(dtype: pl.DataType, trained: pl.DataType) -> bool:
    """Integers are parsed only as dates, such as 20240131."""
    cell_type = _cell_type(trained)
    return bool(cell_type) if dtype in TEXTS else dtype.is_integer() and cell_type == "date"


def _with_types(conventions: Conventions, needed: Schema) -> Conventions:
    types = {name: cell_type for name, dtype in needed.items() if (cell_type := _cell_type(dtype))}
    return replace(conventions, types={**conventions.types, **types})


def file_options(
    given: Mapping[str, Any], needed: Schema, trained: Collection[str], conventions: Conventions | None
) -> dict[str, Any]:
    """The caller's options for `read_own`, with what training learned."""
    options = {**given, "training_columns": tuple(trained)}
    if conventions:
        options["conventions"] = _with_types(conventions, needed)
    return options


def with_texts_unparsed(table: pl.LazyFrame, needed: Schema, encoded: Collection[str]) -> pl.LazyFrame:
    """The table, read again if cells such as `$5` were parsed in a column that was text in training.

    `encoded` are the columns that categories are made from.
    """
    if not (own := conventions_of(table)):
        return table
    texts = [n for n, dtype in needed.items() if kinds.is_text(dtype) and own.types.get(n, "text") != "text"]
    schema = schema_of(table) if texts else {}
    if not (parsed := [name for name in texts if name in schema and _cell_type(schema[name])]):
        return table
    if (again := read_again(table, dict.fromkeys(parsed, str))) is not None:
        return again
    for name in parsed:
        if name in own.units or (own.types[name] == "date" and name in encoded):
            raise AdamasError(
                f"The column {name!r} was text in training, but here its cells were parsed as "
                f"{own.types[name]}s, and have lost their spelling. Pass the file's path, or read it with "
                f"read_table(..., types={{{name!r}: str}})."
            )
    return table


def adapted(
    table: pl.LazyFrame,
    schema: Schema,
    needed: Schema,
    trained: Collection[str],
    conventions: Conventions | None,
    options: Mapping[str, Any],
) -> pl.LazyFrame:
    """The table with the needed columns under training's names, with strings parsed and markers missing.

    If that would change nothing, it is the same object.
    """
    renamed = respelled(needed, schema, trained)
    sources = {name: source for name in needed if (source := renamed.get(name, name)) in schema}
    strings = [name for name, source in sources.items() if _needs_parsing(schema[source], needed[name])]
    applied = own.missing if (own := conventions_of(table)) else ()
    markers = [marker for marker in (conventions.missing if conventions else ()) if marker not in applied]
    if len(sources) < len(needed):
        check_has(schema, {name: needed[name] for name in needed if name not in renamed})
    if not (renamed or strings or markers):
        return table

    def renamed_frames(names: list[str]) -> Iterator[pl.DataFrame]:
        for frame in frames(table, columns=list(dict.fromkeys(sources[name] for name in names))):
            columns = {name: frame[sources[name]] for name in names}
            yield pl.DataFrame(columns | {n: columns[n].cast(pl.String) for n in strings if n in columns})

    def read(names: list[str] | None) -> Iterator[pl.DataFrame]:
        for frame in renamed_frames(names or list(sources)):
            frame = parsers.convert(frame) if parsers else frame
            yield pl.DataFrame({column.name: without_markers(column, markers) for column in frame})

    parsers: Parsers | None = None
    if strings:
        earlier = _with_types(conventions or Conventions(decimal="."), needed)
        cells = CsvOptions(missing=options.get("missing", ()), conventions=earlier)
        parsers = infer_parsers(renamed_frames(strings), cells, "Row {}".format)
    types = {name: schema[source] for name, source in sources.items()} | dict(
        parsers.schema if parsers else {}
    )
    result = with_conventions(from_frames(pl.Schema(types), read), conventions)
    return mark_ordered(result) if is_ordered(table) else result
