"""Several sources as one table: bound by column name, with their rows in the order given."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import polars as pl

from adamas.data.tables.casts import TEXTS, cast, frame_without_markers, wider
from adamas.data.tables.csv import Conventions, CsvOptions, infer_parsers, with_places
from adamas.data.tables.csv.options import named, spelled_type
from adamas.data.tables.frames import from_frames
from adamas.data.tables.part import Part, Request, reading
from adamas.data.tables.small_files import Cached, Read
from adamas.errors import AdamasError
from adamas.process_group import ProcessGroup


@dataclass(frozen=True)
class Source:
    name: str
    """For messages."""
    part: Part
    markers: Sequence[str]
    """Those that the part does not apply itself."""
    place: Callable[[int], str]
    """Maps a row's index to its location, such as "a.jsonl, line 7"."""


def bind(
    sources: Sequence[Source],
    request: Request,
    options: CsvOptions,
    ranks: ProcessGroup,
    is_cached: bool,
    file_column: str | None,
) -> tuple[pl.LazyFrame, Conventions | None]:
    """The table, and the conventions of any text in it that was parsed as numbers or dates."""
    names = list(request.columns or sources[0].part.schema)
    if file_column is not None and file_column not in names:
        names.append(file_column)
    _check_names(sources, names, request.columns is None)
    parsed = [name for name in names if _needs_parsing(name, sources, request, options)]
    schema = {
        name: pl.String() if name in parsed else request.types.get(name) or _common_type(name, sources)
        for name in names
    }

    def read_sources(columns: list[str]) -> Iterator[pl.DataFrame]:
        for source in sources:
            with reading(source.name):
                for frame in source.part.read(columns):
                    frame = frame_without_markers(frame, source.markers)
                    if frame.columns != columns or frame.dtypes != [schema[name] for name in columns]:
                        frame = pl.DataFrame(
                            {n: cast(frame[n], schema[n], n in request.types) for n in columns}
                        )
                    yield frame

    def place(row: int) -> str:
        for source in sources:
            if row < (rows := sum(frame.height for frame in source.part.read(names[:1]))):
                break
            row -= rows
        return source.place(row)

    read: Read = Cached(read_sources, names) if is_cached else read_sources
    if not parsed:
        table = from_frames(pl.Schema(schema), lambda columns: read(columns or names))
        return with_places(table, place), None
    options = replace(
        options,
        columns=None,
        types={name: kind for name, kind in request.types.items() if name in parsed},
        dates=[name for name in options.dates if name in parsed],
    )
    parsers = infer_parsers(read(parsed), options, place, ranks)
    table = from_frames(
        pl.Schema({**schema, **parsers.schema}), lambda columns: map(parsers.convert, read(columns or names))
    )
    return with_places(table, place), parsers.conventions


def _check_names(sources: Sequence[Source], names: list[str], is_every_column: bool) -> None:
    """Each source needs these columns and, if they are all of the first one's, no others."""
    for name in dict.fromkeys(chain(names, *(s.part.schema for s in sources if is_every_column))):
        if lacking := next((source for source in sources if name not in source.part.schema), None):
            having = next(source for source in sources if name in source.part.schema)
            raise AdamasError(
                f"{lacking.name} has no column {name!r}, which {having.name} has. Choose the columns that "
                f"all have with {named('columns')}."
            )


def _needs_parsing(name: str, sources: Sequence[Source], request: Request, options: CsvOptions) -> bool:
    """Whether the column is read as text from every source, and then parsed as a CSV file's cells are."""
    kinds = {source.part.schema[name] for source in sources}
    if any(kind.is_nested() for kind in kinds):
        return False
    wanted = request.types.get(name)
    if isinstance(wanted, pl.Date | pl.Datetime) or (wanted is None and name in options.dates):
        return not all(isinstance(kind, pl.Date | pl.Datetime) for kind in kinds)
    if wanted is None:
        return any(name in source.part.untyped for source in sources)
    is_parsable = wanted.is_integer() or wanted.is_float() or wanted == pl.Boolean
    return is_parsable and any(isinstance(kind, TEXTS) for kind in kinds)


def _common_type(name: str, sources: Sequence[Source]) -> pl.DataType:
    decider = sources[0]
    common = decider.part.schema[name]
    for source in sources[1:]:
        if (both := wider(common, kind := source.part.schema[name])) is None:
            role = "number" if common.is_numeric() or kind.is_numeric() else "text"
            raise AdamasError(
                f"Column {name!r} is {kind} in {source.name}, but {decider.part.schema[name]} in "
                f"{decider.name}. Choose one type, as with {spelled_type(name, role)}."
            )
        if both != common:
            common, decider = both, source
    return common
