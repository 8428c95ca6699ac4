"""Handing each of a table's sources to its format's reader."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from adamas.cancellation import raise_if_cancelled
from adamas.data.decoding import Text, warn_of_code_pages
from adamas.data.tables import arrow_files, numpy_files
from adamas.data.tables.binding import Source
from adamas.data.tables.column_names import MissingColumnError, respelled
from adamas.data.tables.csv import Conventions, CsvOptions, parse_files
from adamas.data.tables.json_files import json_records
from adamas.data.tables.memory import in_memory
from adamas.data.tables.part import Part, Request, reading
from adamas.data.tables.paths import File
from adamas.data.tables.root_files import root
from adamas.data.tables.workbooks import Sheet, read_sheet, sheet_options
from adamas.errors import AdamasError
from adamas.process_group import ProcessGroup

Opened = TypeVar("Opened")

_READERS = {
    "parquet": arrow_files.parquet,
    "arrow": arrow_files.arrow,
    "arrow stream": arrow_files.arrow_stream,
    "npy": numpy_files.npy,
    "npz": numpy_files.npz,
}


def _cell_format(entry: object) -> str | None:
    """The format, if it is one that the CSV reader parses."""
    return entry.format if isinstance(entry, File) and entry.format in ("csv", "workbook") else None


@dataclass(frozen=True)
class Opening:
    given: list[Any]
    """Files, and tables in memory."""
    own: range
    """The places of those that this rank reads. The others have their columns, but no rows."""
    ranks: ProcessGroup
    request: Request
    """It leaves out the columns that come from the files' paths."""
    csv: CsvOptions
    tree: str | None
    sheet: str | int | None
    file_column: str | None
    _texts: list[Text] = field(default_factory=list)

    def sources(self) -> tuple[list[Source], Conventions | None]:
        """Each source, and the conventions of the first CSV files or workbooks among them."""
        found, conventions = list[Source](), None
        for kind, run in groupby(range(len(self.given)), lambda place: _cell_format(self.given[place])):
            places = list(run)
            if kind is None:
                parts, markers = self._typed_parts(places), self.request.missing
            else:
                (parts, learned), markers = self._cell_parts(places, kind), ()
                conventions = conventions or learned
            for place, part in zip(places, parts, strict=True):
                name = self._name(place)
                # The CSV reader's places have the file's name already.
                where = part.place if kind else partial(_place_in, name, part)
                found.append(Source(name, self._with_path_columns(place, part), markers, where))
        warn_of_code_pages(self._texts)
        return found, conventions

    def _open_own(
        self, places: Sequence[int], open_one: Callable[[Any], Opened], shared: Callable[[Opened], Any]
    ) -> tuple[dict[int, Opened], dict[int, Any]]:
        """This rank's sources by place, and what `shared` says of every rank's."""
        opened: dict[int, Opened] = {}

        def open_all() -> dict[int, Any]:
            for place in filter(self.own.__contains__, places):
                raise_if_cancelled()
                with reading(self._name(place)):
                    opened[place] = open_one(self.given[place])
            return {place: shared(each) for place, each in opened.items()}

        everyones = self.ranks.on_each("opening files", open_all)
        return opened, {place: facts for each in everyones for place, facts in each.items()}

    def _typed_parts(self, places: list[int]) -> list[Part]:
        parts, facts = self._open_own(places, self._open, lambda part: (dict(part.schema), part.untyped))
        return [parts.get(place) or Part(facts[place][0], _no_rows, facts[place][1]) for place in places]

    def _open(self, entry: Any) -> Part:
        """A pipeline's columns are found in another case or with other spaces too."""
        try:
            return self._open_with(entry, self.request)
        except MissingColumnError as error:
            if not (spellings := respelled(self.request.names, error.present, self.csv.training_columns)):
                raise
        part = self._open_with(entry, self.request.renamed(spellings))
        return part.with_aliases({name: own for name, own in spellings.items() if own in part.schema})

    def _open_with(self, entry: Any, request: Request) -> Part:
        if not isinstance(entry, File):
            return in_memory(entry, request)
        path = entry.path.absolute()  # The table is read later, perhaps from another working folder.
        if entry.format == "root":
            return root(path, request, entry.member or self.tree)
        if entry.format == "json":
            earlier = self.csv.conventions
            self._texts.append(text := Text(path, self.csv.encoding, earlier.encoding if earlier else None))
            return json_records(text, request)
        return _READERS[entry.format](path, request)

    def _cell_parts(self, places: list[int], kind: str) -> tuple[list[Part], Conventions | None]:
        """The files are parsed together, since 00123 in one makes text of another's 1.50."""
        request = self.request
        options = replace(self.csv, columns=request.columns, types=request.types, dates=request.dates)
        texts: dict[int, Any] = {place: self.given[place].path for place in places if place in self.own}
        if kind == "workbook":
            texts, marks = self._open_own(places, self._sheet, lambda sheet: sheet.decimal)
            options = sheet_options(options, marks.values())
        parsed = parse_files(list(texts.values()), options, self.ranks)
        own = {
            place: Part(parsed.schema, partial(parsed.frames, number), place=partial(parsed.place, number))
            for number, place in enumerate(texts)
        }
        return [own.get(place) or Part(parsed.schema, _no_rows) for place in places], parsed.conventions

    def _sheet(self, entry: File) -> Sheet:
        return read_sheet(entry.path, entry.member or self.sheet, self.csv)

    def _with_path_columns(self, place: int, part: Part) -> Part:
        """Add a column for each `key=value` folder that the file is in, and the file column."""
        entry, wanted = self.given[place], self.csv.columns
        partition = entry.partition if isinstance(entry, File) else ()
        values = {k: v for k, v in partition if k not in part.schema and (wanted is None or k in wanted)}
        untyped = {*part.untyped, *values}
        if self.file_column is not None:
            if not isinstance(entry, File):
                raise AdamasError(f"As {self._name(place)} is in memory, it has no name for file_column.")
            if self.file_column in part.schema or self.file_column in values:
                raise AdamasError(
                    f"{entry.path} already has a column {self.file_column!r}. Choose another file column."
                )
            values[self.file_column] = self._labels[entry.path] + (f":{entry.member}" if entry.member else "")
        if not values:
            return part

        def read(columns: list[str]) -> Iterator[pl.DataFrame]:
            # These columns alone still need the number of rows.
            for frame in part.read([name for name in columns if name not in values] or list(part.schema)[:1]):
                added = [pl.Series(name, [value], pl.String) for name, value in values.items()]
                yield frame.hstack([column.new_from_index(0, frame.height) for column in added])[columns]

        return Part({**part.schema, **dict.fromkeys(values, pl.String())}, read, untyped, part.place)

    def _name(self, place: int) -> str:
        if isinstance(entry := self.given[place], File):
            return str(entry.path)
        return "the table" if len(self.given) == 1 else f"table {place + 1}"

    @cached_property
    def _labels(self) -> dict[Path, str]:
        """Each file's name, after as many of its folders as it takes to tell them all apart."""
        paths = [entry.path for entry in self.given if isinstance(entry, File)]
        parts = {path: Path(os.path.abspath(path)).parts for path in paths}  # noqa: PTH100 - keeps links' names.
        depth = 1
        while len({whole[-depth:] for whole in parts.values()}) < len(set(parts.values())):
            depth += 1
        return {path: "/".join(whole[-depth:]) for path, whole in parts.items()}


def _place_in(name: str, part: Part, row: int) -> str:
    return f"{name}, {part.place(row)}"


def _no_rows(_: list[str]) -> Iterator[pl.DataFrame]:
    return iter(())
