"""Parsing columns of strings from any format by the same rules as a CSV file's cells."""

from collections import Counter
from collections.abc import Iterable

import polars as pl

from adamas.data.tables.cells.column_scan import SAMPLE_ROWS, SAMPLE_WORDS, ColumnScan
from adamas.data.tables.cells.inference import Evidence, TypeInference, infer_types, resolve_conventions
from adamas.data.tables.options import ReadOptions
from adamas.data.tables.table import Place, numbered_row


class _StringScan(ColumnScan):
    def __init__(self, name: str, options: ReadOptions, place: Place) -> None:
        super().__init__(name, options, place)
        self._sample = Counter[str]()

    def add(self, texts: pl.Series, first_row: int) -> None:
        if parsers := self.parsers_to_try(first_row):
            rows = texts.arg_unique()
            self.try_parsers(parsers, texts.gather(rows).to_list(), lambda index: first_row + rows[index])
        if self.forced is None and len(self._sample) < SAMPLE_WORDS:
            some = texts.gather_every(len(texts) // SAMPLE_ROWS + 1)
            self._sample += self.count_words(Counter(some).items())

    def sample(self) -> Counter[str]:
        return self._sample


class StringParsers(TypeInference):
    """Infers a type for each `String` column of some frames, and then converts such frames."""

    def __init__(self, frames: Iterable[pl.DataFrame], options: ReadOptions, place: Place) -> None:
        super().__init__(options)
        self._frames, self._place = frames, place

    def scan(self) -> Evidence:
        scans: dict[str, _StringScan] = {}
        first_row = 0
        for frame in self._frames:
            for texts in frame:
                if texts.dtype == pl.String:
                    if texts.name not in scans:
                        scans[texts.name] = _StringScan(texts.name, self.options, self._place)
                    scans[texts.name].add(texts, first_row)
            first_row += frame.height
        resolve_conventions(list(scans.values()), self.options)
        self._scans = {name: [scan] for name, scan in scans.items()}
        return Evidence(self._column_evidence())

    def convert(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return some of the scanned rows with their string columns parsed."""
        names = [name for name, dtype in frame.schema.items() if self._scans.get(name) and dtype == pl.String]
        return frame.with_columns(
            self._scans[name][0].convert(frame[name], self.schema[name]).alias(name) for name in names
        )


def infer_parsers(
    frames: Iterable[pl.DataFrame], options: ReadOptions, place: Place = numbered_row
) -> StringParsers:
    """Go through the frames once, and choose a type for each `String` column, or raise as for a CSV file."""
    parsers = StringParsers(frames, options, place)
    infer_types(parsers)
    return parsers
