"""Binding several sources into one table, by column name and with their rows in the order given."""

from collections.abc import Iterator, Sequence
from itertools import chain

import polars as pl

from adamas.data.tables.casts import TEXTS, cast, common_type, frame_without_markers
from adamas.data.tables.cells.strings import StringParsers
from adamas.data.tables.conventions import Conventions
from adamas.data.tables.messages import option_name, reading, type_option
from adamas.data.tables.options import ReadOptions
from adamas.data.tables.source import FRAME_BYTES, FRAME_ROWS, ReadColumns, TableSource
from adamas.data.tables.table import Table, from_frames
from adamas.errors import AdamasError

CACHE_BYTES = 128 << 20
"""The most bytes of small files whose rows one process tries to keep in memory."""

_MAX_UNPACKED_BYTES = 2 * CACHE_BYTES
_MIN_CACHED_FILES = 50
_MAX_MEAN_FILE_BYTES = 256 << 10


class Binding:
    """The columns and types that some sources have in common, and their rows converted to those.

    If some columns are text that must be parsed, the caller completes the inference `parsers` before it asks
    for the `table`.
    """

    def __init__(self, sources: Sequence[TableSource], options: ReadOptions, is_cached: bool) -> None:
        self._sources, self._options = sources, options
        self._names = list(options.columns or sources[0].schema)
        if options.file_column is not None and options.file_column not in self._names:
            self._names.append(options.file_column)
        self._check_names()
        parsed = [name for name in self._names if self._needs_parsing(name)]
        self._schema = {
            name: pl.String() if name in parsed else options.types.get(name) or self._common_type(name)
            for name in self._names
        }
        self._read: ReadColumns = _Cache(self._read_sources, self._names) if is_cached else self._read_sources
        self.parsers = StringParsers(self._read(parsed), options, self._place) if parsed else None

    def table(self, conventions: Conventions | None) -> Table:
        """Return the table. `conventions` are those of any CSV files or workbooks among the sources."""
        schema, parsers = self._schema, self.parsers
        if parsers:
            schema = {**schema, **parsers.schema}
            conventions = conventions or parsers.conventions
        elif self._options.markers:
            conventions = conventions or Conventions(missing=self._options.markers)

        def read(columns: list[str] | None) -> Iterator[pl.DataFrame]:
            frames = self._read(columns or self._names)
            return map(parsers.convert, frames) if parsers else frames

        return from_frames(pl.Schema(schema), read, conventions=conventions, place=self._place)

    def _read_sources(self, columns: list[str]) -> Iterator[pl.DataFrame]:
        dtypes = [self._schema[name] for name in columns]
        for source in self._sources:
            with reading(source.name):
                for stored in source.read(columns):
                    frame = frame_without_markers(stored, source.markers)
                    if frame.columns != columns or frame.dtypes != dtypes:
                        frame = pl.DataFrame({name: self._cast(name, frame[name]) for name in columns})
                    yield frame

    def _cast(self, name: str, column: pl.Series) -> pl.Series:
        return cast(column, self._schema[name], may_round=name in self._options.types)

    def _place(self, row: int) -> str:
        for source in self._sources:
            rows = sum(frame.height for frame in source.read(self._names[:1]))
            if row < rows:
                break
            row -= rows
        return source.place(row)

    def _check_names(self) -> None:
        """Raise if a source lacks a chosen column or, if none were chosen, a column that another has."""
        sources = self._sources
        others = [source.schema for source in sources] if self._options.columns is None else []
        for name in dict.fromkeys(chain(self._names, *others)):
            if lacking := next((source for source in sources if name not in source.schema), None):
                having = next(source for source in sources if name in source.schema)
                raise AdamasError(
                    f"{lacking.name} has no column {name!r}, which {having.name} has. Choose the columns "
                    f"that all have with {option_name('columns')}."
                )

    def _needs_parsing(self, name: str) -> bool:
        """Return whether a column is read as text from every source, and then parsed as CSV cells are."""
        dtypes = {source.schema[name] for source in self._sources}
        if any(dtype.is_nested() for dtype in dtypes):
            return False
        wanted = self._options.types.get(name)
        if isinstance(wanted, pl.Date | pl.Datetime) or (wanted is None and name in self._options.dates):
            return not all(isinstance(dtype, pl.Date | pl.Datetime) for dtype in dtypes)
        if wanted is None:
            return any(name in source.untyped for source in self._sources)
        is_parsable = wanted.is_integer() or wanted.is_float() or wanted == pl.Boolean
        return is_parsable and any(isinstance(dtype, TEXTS) for dtype in dtypes)

    def _common_type(self, name: str) -> pl.DataType:
        widest = self._sources[0]
        common = widest.schema[name]
        for source in self._sources[1:]:
            dtype = source.schema[name]
            both = common_type(common, dtype)
            if both is None:
                role = "number" if common.is_numeric() or dtype.is_numeric() else "text"
                raise AdamasError(
                    f"Column {name!r} is {dtype} in {source.name}, but {widest.schema[name]} in "
                    f"{widest.name}. Choose one type, as with {type_option(name, role)}."
                )
            if both != common:
                common, widest = both, source
        return common


def are_many_and_small(sizes: Sequence[int], cache_bytes: int) -> bool:
    """Return whether opening files of these sizes costs so much more than their rows that a cache pays."""
    limit = min(len(sizes) * _MAX_MEAN_FILE_BYTES, cache_bytes)
    return len(sizes) >= _MIN_CACHED_FILES and sum(sizes) <= limit


class _Cache:
    """Reads every column in its first complete pass, and replays them afterwards if they fit in memory."""

    def __init__(self, read: ReadColumns, names: list[str]) -> None:
        self._read, self._names = read, names
        self._frames: list[pl.DataFrame] | None = None
        self._fits = True

    def __call__(self, columns: list[str]) -> Iterator[pl.DataFrame]:
        if not self._fits:
            return _joined(self._read(columns))
        return (frame[columns] for frame in (self._first_pass() if self._frames is None else self._frames))

    def _first_pass(self) -> Iterator[pl.DataFrame]:
        kept, size = list[pl.DataFrame](), 0.0
        for frame in _joined(self._read(self._names)):
            kept.append(frame)
            size += frame.estimated_size()
            if size > _MAX_UNPACKED_BYTES:
                self._fits = False
                kept.clear()
            yield frame
        if self._fits:
            self._frames = kept


def _joined(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join small frames into frames of the usual size."""
    waiting, rows, size = list[pl.DataFrame](), 0, 0.0
    for frame in frames:
        waiting.append(frame)
        rows += frame.height
        size += frame.estimated_size()
        if rows >= FRAME_ROWS or size >= FRAME_BYTES:
            yield pl.concat(waiting, rechunk=True)
            waiting, rows, size = [], 0, 0
    if waiting:
        yield pl.concat(waiting, rechunk=True)
