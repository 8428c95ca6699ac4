"""Handing each of a table's sources to its format's reader."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from adamas.data.csv import CsvOptions, read_csv
from adamas.data.tables import arrow_files, numpy_files
from adamas.data.tables.binding import Source
from adamas.data.tables.json_files import json_records
from adamas.data.tables.memory import in_memory
from adamas.data.tables.part import Part, Request, reading
from adamas.data.tables.paths import File
from adamas.data.tables.root_files import root
from adamas.errors import AdamasError
from adamas.ranks.apart import on_each, stop_if_another_failed
from adamas.ranks.group import Ranks

_READERS = {
    "json": json_records,
    "parquet": arrow_files.parquet,
    "arrow": arrow_files.arrow,
    "arrow stream": arrow_files.arrow_stream,
    "npy": numpy_files.npy,
    "npz": numpy_files.npz,
}
_AS_IT_IS = Request(None, {}, ())


def is_csv(entry: object) -> bool:
    return isinstance(entry, File) and entry.format == "csv"


@dataclass(frozen=True)
class Opening:
    given: list[Any]
    """Files, and tables in memory."""
    own: range
    """The places of those that this rank reads. The others have their columns, but no rows."""
    ranks: Ranks
    request: Request
    csv: CsvOptions
    tree: str | None
    is_labelled: bool

    def sources(self) -> list[Source]:
        found: list[Source] = []
        for are_csv, run in groupby(range(len(self.given)), lambda place: is_csv(self.given[place])):
            found += (self._csv_sources if are_csv else self._other_sources)(list(run))
        return found

    def _parts(self, places: Sequence[int], open_one: Callable[[int], Part]) -> list[Part]:
        parts: dict[int, Part] = {}

        def open_own() -> dict[int, Any]:
            for place in filter(self.own.__contains__, places):
                stop_if_another_failed()
                parts[place] = open_one(place)
            return {place: dict(part.schema) for place, part in parts.items()}

        schemas = {
            p: own for each in on_each(self.ranks, "opening files", open_own) for p, own in each.items()
        }
        return [parts.get(place) or Part(schemas[place], lambda _: iter(())) for place in places]

    def _other_sources(self, places: list[int]) -> Iterator[Source]:
        for place, part in zip(places, self._parts(places, self._open), strict=True):
            yield Source(self._name(place), self._label(place), part, self.request.missing)

    def _open(self, place: int) -> Part:
        with reading(self._name(place)):
            if not isinstance(entry := self.given[place], File):
                if self.is_labelled:
                    raise AdamasError("it is in memory, so it has no name for file_column.")
                return in_memory(entry, self.request)
            path = entry.path.absolute()  # The table is read later, perhaps from another working folder.
            if entry.format == "root":
                return root(path, self.request, entry.tree or self.tree)
            return _READERS[entry.format](path, self.request)

    def _csv_sources(self, places: list[int]) -> Iterator[Source]:
        own_paths = [self.given[place].path for place in places if place in self.own]

        def one_by_one(options: CsvOptions) -> list[Part]:
            return self._parts(
                places, lambda p: in_memory(read_csv([self.given[p].path], options), _AS_IT_IS)
            )

        if not self.is_labelled:
            parts = [in_memory(read_csv(own_paths, self.csv, self.ranks), _AS_IT_IS)]
        else:
            parts = one_by_one(self.csv)
            if any(dict(part.schema) != dict(parts[0].schema) for part in parts):
                # Only the text can say how to widen: 00123 in one file makes text of another's 1.50.
                schema = read_csv(own_paths, self.csv, self.ranks).collect_schema()
                parts = one_by_one(replace(self.csv, types={**self.csv.types, **schema}))
        for place, part in zip(places, parts, strict=False):
            yield Source(self._name(place), self._label(place), part, ())

    def _name(self, place: int) -> str:
        if isinstance(entry := self.given[place], File):
            return str(entry.path)
        return "the table" if len(self.given) == 1 else f"table {place + 1}"

    def _label(self, place: int) -> str | None:
        if not isinstance(entry := self.given[place], File):
            return None
        return self._labels[entry.path] + (f":{entry.tree}" if entry.tree else "")

    @cached_property
    def _labels(self) -> dict[Path, str]:
        """Each file's name, after as many of its folders as it takes to tell them all apart."""
        paths = [entry.path for entry in self.given if isinstance(entry, File)]
        parts = {path: Path(os.path.abspath(path)).parts for path in paths}  # noqa: PTH100 - keeps links' names.
        depth = 1
        while len({whole[-depth:] for whole in parts.values()}) < len(set(parts.values())):
            depth += 1
        return {path: "/".join(whole[-depth:]) for path, whole in parts.items()}
