"""Opening whatever a user gives a pipeline, and binding its columns by name."""

import os
from collections.abc import Collection, Mapping
from typing import Any

import polars as pl

from adamas.data.forks import check_polars_usable
from adamas.data.pipeline import kinds
from adamas.data.pipeline.plan import absent
from adamas.data.pipeline.rows import listed, shown
from adamas.data.tables import read_table
from adamas.data.tables.column_names import MissingColumnError
from adamas.data.tables.frames import explained
from adamas.data.tables.reader import read_own
from adamas.distributed.division import UNDIVIDED, Division
from adamas.errors import AdamasError


def is_files(source: object) -> bool:
    paths = source if isinstance(source, list | tuple) and source else [source]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def opened(
    source: Any,
    needed: Mapping[str, pl.DataType] | None = None,
    options: Mapping[str, Any] | None = None,
    division: Division = UNDIVIDED,
) -> pl.LazyFrame:
    """Of files, only the `needed` columns are read, and text as text even where it looks like numbers."""
    check_polars_usable()
    if isinstance(source, pl.LazyFrame):
        return source
    if not is_files(source):
        is_record = isinstance(source, Mapping) and not any(map(_is_column, source.values()))
        return read_table([source] if is_record else source)
    from adamas.data.images import is_images

    if division.ranks.on_first("looking at files", lambda: is_images(source)):
        return own_images(source, division)
    options = dict(options or {})
    if needed:
        texts = {name: dtype for name, dtype in needed.items() if kinds.is_text(dtype)}
        options = {"columns": list(needed), **options, "types": {**options.get("types", {}), **texts}}
    return read_own(source, division, **options)


def own_images(source: Any, division: Division) -> pl.LazyFrame:
    from adamas.data.images import read_images

    listing = division.ranks.on_first("listing images", lambda: read_images(source).collect())
    own = division.of_rows(listing.height)
    return listing[own.start : own.stop].lazy()


def _is_column(value: object) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str)


def schema_of(table: Any) -> dict[str, pl.DataType]:
    """From a table or its schema."""
    if isinstance(table, Mapping) and all(isinstance(t, pl.DataType | type) for t in table.values()):
        table = pl.LazyFrame(schema=table)
    with explained("read the table"):
        return dict(opened(table).collect_schema())


def check_has(schema: Mapping[str, pl.DataType], needed: Mapping[str, pl.DataType]) -> None:
    if len(lacking := [name for name in needed if name not in schema]) > 1:
        raise MissingColumnError(
            f"The table lacks the columns {listed(lacking)}, which the pipeline needs. It has "
            f"{listed(list(schema), 40)}.",
            list(schema),
        )
    if lacking:
        message = f"The table lacks what the pipeline needs: {absent(lacking[0], schema)}"
        raise MissingColumnError(message, list(schema))
    for name, dtype in needed.items():
        if dtype == kinds.OTHER:
            raise AdamasError(f"A pipeline cannot use the column {shown(name)}, of {schema[name]}. Drop it.")
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            raise AdamasError(f"Polars takes the name {shown(name)} for a pattern. Give that column another.")
