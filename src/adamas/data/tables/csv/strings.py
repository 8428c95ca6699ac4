"""Reading columns of strings from any format by the same rules as a CSV file's cells."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from adamas.data.tables.csv.conventions import Conventions
from adamas.data.tables.csv.options import CsvOptions
from adamas.data.tables.csv.places import Place, numbered_row
from adamas.data.tables.csv.strays import SAMPLE_ROWS, SAMPLE_WORDS
from adamas.data.tables.csv.type_evidence import Inference
from adamas.data.tables.csv.type_inference import Decision, Evidence, Left, evidence_of, settled
from adamas.process_group import SINGLE_PROCESS, ProcessGroup


class _Strings(Inference):
    def __init__(self, name: str, options: CsvOptions, place: Place) -> None:
        super().__init__(name, options, place)
        self._sample = Counter[str]()

    def add(self, texts: pl.Series, start: int) -> None:
        if candidates := self.open_readings(start):
            rows = texts.arg_unique()
            self.judge(texts.gather(rows).to_list(), lambda index: start + rows[index], candidates)
        if self.forced is None and len(self._sample) < SAMPLE_WORDS:
            self._sample += self.counted(Counter(texts.gather_every(len(texts) // SAMPLE_ROWS + 1)).items())

    def sample(self) -> Counter[str]:
        return self._sample


@dataclass(frozen=True)
class Parsers:
    """The types that were inferred for columns of strings, and the way to convert them."""

    schema: pl.Schema
    conventions: Conventions
    _columns: dict[str, _Strings]

    def convert(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame with each of these columns that it has as strings converted."""
        names = [name for name, dtype in frame.schema.items() if name in self.schema and dtype == pl.String]
        return frame.with_columns(
            self._columns[name].convert(frame[name], self.schema[name]).alias(name) for name in names
        )


def infer_parsers(
    frames: Iterable[pl.DataFrame],
    options: CsvOptions,
    place: Place = numbered_row,
    ranks: ProcessGroup = SINGLE_PROCESS,
) -> Parsers:
    """Go through the frames once, and choose a type for each `String` column, or raise as for a CSV file.

    Each rank passes its own rows, or none, and gets the types that all ranks' rows call for.
    """
    options, columns = options, dict[str, _Strings]()
    left: Left = {}

    def add_all() -> list[str]:
        start = 0
        for frame in frames:
            for texts in frame:
                if texts.dtype == pl.String:
                    if texts.name not in columns:
                        columns[texts.name] = _Strings(texts.name, options, place)
                    columns[texts.name].add(texts, start)
            start += frame.height
        return list(columns)

    def evidence() -> dict[str, Evidence]:
        left.update(settled(list(columns.values()), options, None, None))
        return {column.name: evidence_of({column: own}) for column, own in left.items()}

    names = [name for each in ranks.on_each("reading columns of text", add_all) for name in each]
    columns = {name: columns.get(name) or _Strings(name, options, place) for name in names}
    decision = Decision(left, ranks.on_each("typing columns of text", evidence), options, ranks)
    decision.check()
    return Parsers(decision.schema, decision.conventions(), columns)
