"""Opening each of a table's sources with its format's reader, and combining them into one table."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import polars as pl

from adamas.cancellation import raise_if_cancelled
from adamas.data.decoding import warn_of_code_pages
from adamas.data.tables.binding import CACHE_BYTES, Binding, are_many_and_small
from adamas.data.tables.cells.inference import TypeInference
from adamas.data.tables.cells.strings import StringParsers
from adamas.data.tables.column_names import MissingColumnError, respelled
from adamas.data.tables.csv.reader import CsvReader
from adamas.data.tables.formats import WORKBOOK, Format
from adamas.data.tables.formats.workbooks import Sheet, sheet_options
from adamas.data.tables.memory import open_in_memory
from adamas.data.tables.messages import reading
from adamas.data.tables.options import ReadOptions
from adamas.data.tables.paths import TableFile
from adamas.data.tables.source import TableSource
from adamas.data.tables.table import Table, frames, from_frames
from adamas.errors import AdamasError

SourceOutline = TableSource | str | None
"""What opening an entry shows: a source without its rows, or the decimal mark of a sheet's numbers."""


class TableReader:
    """Reads a table in three steps: `open`, then each of `inferences` in turn, and then `table`.

    `entries` are the table's files and tables in memory. If `chosen` is given, only the entries with those
    indices are read, and the others give the table their columns but no rows. Many small files are kept in
    memory if their sizes add up to at most `cache_bytes`.
    """

    table: Table
    """The result, once `inferences` is exhausted."""

    def __init__(
        self,
        entries: Sequence[Any],
        options: ReadOptions,
        chosen: range | None = None,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self._entries = entries
        self._chosen = range(len(entries)) if chosen is None else chosen
        self._files = [entry for entry in entries if isinstance(entry, TableFile)]
        self._is_cached = are_many_and_small([file.size for file in self._files], cache_bytes)
        self._path_columns = {key for file in self._files for key, _ in file.partition}
        if options.file_column is not None:
            self._path_columns.add(options.file_column)
        self._options = options
        self._source_options = (
            options.renamed(dict.fromkeys(self._path_columns)) if self._path_columns else options
        )
        self._opened: dict[int, Any] = {}

    def open(self) -> dict[int, SourceOutline]:
        """Open the chosen entries, and return their outlines by index."""
        outlines: dict[int, SourceOutline] = {}
        for index in self._chosen:
            raise_if_cancelled()
            with reading(self._name(index)):
                opened = self._opened[index] = self._open(self._entries[index])
            if isinstance(opened, TableSource):
                outlines[index] = TableSource(dict(opened.schema), _no_rows, opened.untyped)
            else:
                outlines[index] = opened.decimal if isinstance(opened, Sheet) else None
        sources = [opened for opened in self._opened.values() if isinstance(opened, TableSource)]
        warn_of_code_pages([source.text for source in sources if source.text])
        return outlines

    def inferences(self, outlines: Mapping[int, Any]) -> Iterator[TypeInference]:
        """Yield the type inferences that the table needs, given the outlines of all of the entries.

        The caller must complete each before it asks for the next.
        """
        yield from self._read_and_bind(outlines)
        if self._options.parse_text:
            yield from self._parse_text()

    def _read_and_bind(self, outlines: Mapping[int, Any]) -> Iterator[TypeInference]:
        sources: list[TableSource] = []
        conventions = None
        for cell_format, run in groupby(range(len(self._entries)), self._cell_format):
            indices = list(run)
            if cell_format is None:
                sources += [
                    self._typed_source(index, self._opened.get(index) or outlines[index]) for index in indices
                ]
                continue
            options = self._source_options
            if cell_format == WORKBOOK:
                options = sheet_options(options, (outlines[index] for index in indices))
            csv = CsvReader([self._opened[index] for index in indices if index in self._chosen], options)
            yield csv
            if len(indices) == len(self._entries) and not (self._path_columns or self._is_cached):
                # There is nothing to bind, so the frames come straight from the spool.
                self.table = csv.table()
                return
            sources += self._cell_sources(indices, csv)
            conventions = conventions or csv.conventions
        binding = Binding(sources, self._options, self._is_cached)
        if binding.parsers:
            yield binding.parsers
        self.table = binding.table(conventions)

    def _parse_text(self) -> Iterator[TypeInference]:
        """Parse the text columns that nothing has typed yet. Their writer may have kept prices as text."""
        table, options = self.table, self._options
        earlier, schema = table.conventions, table.collect_schema()
        typed = {*(earlier.types if earlier else ()), *options.types, *options.dates, *options.unused}
        texts = [name for name, dtype in schema.items() if dtype == pl.String and name not in typed]
        if not texts:
            return
        parsers = StringParsers(frames(table, columns=texts), options, table.place)
        yield parsers
        self.table = from_frames(
            pl.Schema(schema | parsers.schema),
            lambda columns: map(parsers.convert, frames(table, columns=columns)),
            conventions=earlier.with_columns(parsers.conventions) if earlier else parsers.conventions,
            place=table.place,
        )

    def _cell_format(self, index: int) -> Format | None:
        entry = self._entries[index]
        return entry.format if isinstance(entry, TableFile) and entry.format.has_cells else None

    def _open(self, entry: Any) -> TableSource | Sheet | Path:
        """Open an entry. The columns of a pipeline are found in another case or with other spaces too."""
        options = self._source_options
        try:
            return _open_with(entry, options)
        except MissingColumnError as error:
            spellings = respelled(options.required_columns, error.present, options.training_columns)
            if not spellings:
                raise
        source = _open_with(entry, options.renamed(spellings))
        assert isinstance(source, TableSource)  # Cells are not looked at until later.
        return source.with_aliases(spellings)

    def _typed_source(self, index: int, source: TableSource) -> TableSource:
        name = self._name(index)
        named = replace(
            source, name=name, place=lambda row: f"{name}, {source.place(row)}", markers=self._options.markers
        )
        return self._with_path_columns(named, self._entries[index])

    def _cell_sources(self, indices: list[int], csv: CsvReader) -> Iterator[TableSource]:
        files = iter(csv.files)
        for index in indices:
            source = TableSource(csv.schema, _no_rows, name=self._name(index))
            if index in self._chosen:
                file = next(files)
                source = replace(source, read=partial(file.frames, csv.schema), place=file.place)
            yield self._with_path_columns(source, self._entries[index])

    def _with_path_columns(self, source: TableSource, entry: Any) -> TableSource:
        """Add a column for each `key=value` folder that the file is in, and the file column."""
        wanted, file_column = self._options.columns, self._options.file_column
        if not isinstance(entry, TableFile):
            if file_column is not None:
                raise AdamasError(f"As {source.name} is in memory, it has no name for file_column.")
            return source
        absent = [(key, value) for key, value in entry.partition if key not in source.schema]
        values = {key: value for key, value in absent if wanted is None or key in wanted}
        untyped = {*source.untyped, *values}
        if file_column is not None:
            if file_column in source.schema or file_column in values:
                raise AdamasError(
                    f"{entry.path} already has a column {file_column!r}. Choose another file column."
                )
            values[file_column] = self._labels[entry.path] + (f":{entry.member}" if entry.member else "")
        return replace(source.with_constants(values), untyped=untyped) if values else source

    def _name(self, index: int) -> str:
        entry = self._entries[index]
        if isinstance(entry, TableFile):
            return str(entry.path)
        return "the table" if len(self._entries) == 1 else f"table {index + 1}"

    @cached_property
    def _labels(self) -> dict[Path, str]:
        """Each file's name, after as many of its folders as it takes to tell them all apart."""
        # Unlike `Path.resolve`, `abspath` keeps the names of links.
        parts = {file.path: Path(os.path.abspath(file.path)).parts for file in self._files}  # noqa: PTH100
        distinct = set(parts.values())
        depth = 1
        while len({names[-depth:] for names in distinct}) < len(distinct):
            depth += 1
        return {path: "/".join(names[-depth:]) for path, names in parts.items()}


def _open_with(entry: Any, options: ReadOptions) -> TableSource | Sheet | Path:
    if not isinstance(entry, TableFile):
        return open_in_memory(entry, options)
    if entry.member:
        options = replace(options, sheet=entry.member, tree=entry.member)
    # Cells are stored at once. Other formats are read later, perhaps from another working folder.
    return entry.format.open(entry.path if entry.format.has_cells else entry.path.absolute(), options)


def _no_rows(_columns: list[str]) -> Iterator[pl.DataFrame]:
    return iter(())
