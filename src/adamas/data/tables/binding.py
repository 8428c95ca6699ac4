"""Several sources as one table: bound by column name, with their rows in the order given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from adamas.data.frames import from_frames
from adamas.data.tables.casts import cast, wider, without_markers
from adamas.data.tables.part import Part, Request, reading
from adamas.errors import AdamasError


@dataclass(frozen=True)
class Source:
    name: str
    """For messages."""
    label: str | None
    """For the file column."""
    part: Part
    markers: Sequence[str]
    """Those that the part does not apply itself."""


def bind(sources: Sequence[Source], request: Request, file_column: str | None) -> pl.LazyFrame:
    schema = _schema(sources, request)
    if file_column in schema:
        raise AdamasError(
            f"{sources[0].name} already has a column {file_column!r}. Choose another file_column."
        )

    def read(columns: list[str] | None) -> Iterator[pl.DataFrame]:
        # The file column alone still needs the number of rows.
        names = [name for name in columns or schema if name in schema] or list(schema)[:1]
        for source in sources:
            with reading(source.name):
                for frame in source.part.read(names):
                    found = {name: without_markers(frame[name], source.markers) for name in names}
                    frame = pl.DataFrame({n: cast(found[n], schema[n], n in request.types) for n in names})
                    if file_column is not None:
                        frame = frame.with_columns(pl.lit(source.label, pl.String).alias(file_column))
                    yield frame

    return from_frames(
        pl.Schema(schema if file_column is None else {**schema, file_column: pl.String()}), read
    )


def _schema(sources: Sequence[Source], request: Request) -> dict[str, pl.DataType]:
    first = sources[0]
    schema = {name: request.types.get(name, kind) for name, kind in first.part.schema.items()}
    deciders = dict.fromkeys(schema, first)
    for source in sources[1:]:
        for having, lacking in ((first, source), (source, first)):
            for name in having.part.schema:
                if name not in lacking.part.schema:
                    raise AdamasError(
                        f"{lacking.name} has no column {name!r}, which {having.name} has. "
                        "Choose the columns that all have with columns=."
                    )
        for name, kind in source.part.schema.items():
            if name in request.types:
                continue
            if (both := wider(schema[name], kind)) is None:
                other = deciders[name]
                raise AdamasError(
                    f"Column {name!r} is {kind} in {source.name}, but {other.part.schema[name]} in "
                    f"{other.name}. Choose one type with types=, or leave the column out."
                )
            if both != schema[name]:
                schema[name], deciders[name] = both, source
    return schema
