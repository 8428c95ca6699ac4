"""Trying every parser on one column of one file, and noting the first cell that rules each one out."""

import re
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import TypeVar

import polars as pl

from adamas.data.tables.cells.numbers import UNIT
from adamas.data.tables.cells.parsers import (
    NOT_A_NUMBER,
    SPREADSHEET_ERRORS,
    USUAL_MARKERS,
    CellParser,
    candidate_parsers,
)
from adamas.data.tables.options import ReadOptions

Key = TypeVar("Key")
_Position = Callable[[int], int]

YEARS_AHEAD = 10
"""How far into the future a two-digit year may land before it is in doubt."""
SAMPLE_ROWS = 1000
"""How many rows `ColumnScan.sample` takes from each block of a column."""
SAMPLE_WORDS = 900
"""No further block is sampled once the sample has this many distinct words."""

_PADDING = " \t\u00a0"


@dataclass(frozen=True, order=True)
class Cell:
    """A cell that a message may quote. Cells sort by their position."""

    position: int
    """A byte offset in a CSV file, and otherwise a row's index."""
    word: str


class ColumnScan(ABC):
    """What one column's cells have shown so far.

    Threads may add blocks of cells in any order, and the outcome is the same. `place` turns a cell's
    position into its file and line, for messages.
    """

    def __init__(self, name: str, options: ReadOptions, place: Callable[[int], str]) -> None:
        self.name = name
        self.is_unused = name in options.unused
        earlier = options.conventions
        self._earlier_type = earlier.types.get(name) if earlier and not self.is_unused else None
        expected = "date" if name in options.dates else self._earlier_type
        default = {"text": pl.String(), "boolean": pl.Boolean()}.get(expected or "", expected)
        self.wanted: pl.DataType | str | None = options.types.get(name, default)
        """A type, "number", "date", or None if the cells decide."""
        self.forced = self.wanted if isinstance(self.wanted, pl.DataType) else None
        self.markers, self.marker_numbers = _markers(tuple(options.missing))

        self.candidates = candidate_parsers(
            self.wanted, options.decimal_mark, options.thousands, options.day_first, options.max_year
        )
        self.remaining = self.candidates
        """The candidates that are left after the scan and `resolve_conventions`."""
        self.parser: CellParser | None = None
        """The parser that is chosen in the end, or None if the column is text."""

        self.rejections: dict[CellParser, Cell] = {}
        """The first cell that rules each parser out."""
        self.far_dates: dict[CellParser, Cell] = {}
        """The first cell whose two-digit year each parser puts far into the future."""
        self.units: dict[str, Cell] = {}
        """The first cell with each currency or percent sign."""
        self.first: Cell | None = None
        """The first word that is not missing."""
        self.first_with_mark: Cell | None = None
        """The first such word with a point or a comma."""
        self.has_values = self.has_markers = False
        self.has_plain_numbers = False
        """Whether any number but zero has no unit."""
        self._place = place
        self._lock = threading.Lock()

    @abstractmethod
    def sample(self) -> Counter[str]:
        """Count some of the words that are not missing, from all over a column that no parser fits."""

    def advice_for(self, cell: Cell) -> str:
        """Return any further remedy that a stray word's position suggests, as a sentence after a space."""
        return ""

    def describe(self, cell: Cell) -> str:
        """Return the start of a message about a cell."""
        return f"{self._place(cell.position)}: column {self.name!r} has {cell.word[:40]!r}"

    def fitting_parsers(self) -> list[CellParser]:
        """Return the candidates that fit every cell."""
        return [parser for parser in self.candidates if parser not in self.rejections]

    def parser_for(self, dtype: pl.DataType) -> CellParser | None:
        return next((parser for parser in self.remaining if parser.dtype == dtype), None)

    def parsers_to_try(self, start: int) -> list[CellParser]:
        """Return the candidates that no cell before the position `start` has ruled out."""
        rejections = self.rejections
        return [p for p in self.candidates if p not in rejections or rejections[p].position >= start]

    def count_words(self, texts: Iterable[tuple[str | None, int]]) -> Counter[str]:
        """Add up the counts of texts by their words, leaving out the missing ones."""
        counts = Counter[str]()
        for text, count in texts:
            if (word := self._word_of(text)) is not None:
                counts[word] += count
        return counts

    def convert(self, texts: pl.Series, dtype: pl.DataType) -> pl.Series:
        """Parse the texts with the chosen parser."""
        if self.parser is None:
            markers = list(self.markers)
            # Text that was asked for is kept as it is written, unless an earlier read inferred it.
            if (self.forced is None or self._earlier_type == "text") and texts.str.starts_with("#").any():
                markers += SPREADSHEET_ERRORS
            if markers:
                texts = texts.set(texts.str.strip_chars(" \t").is_in(markers), None)
            return texts.cast(dtype)
        values = self.parser.convert(self._words_of(texts))
        if self.marker_numbers and dtype.is_numeric():
            values = values.set(values.cast(pl.Float64).is_in(self.marker_numbers), None)
        return values.cast(dtype)

    def try_parsers(self, parsers: list[CellParser], texts: list[str | None], position: _Position) -> None:
        """Try the parsers on a block's distinct texts, which come in the order of their first rows.

        `position` maps an index in `texts` to the position of the first cell with that text.
        """
        index = next((index for index, text in enumerate(texts) if self._word_of(text)), None)
        if index is None:
            if set(texts) - {None, *NOT_A_NUMBER}:
                self.has_markers = True
            return
        # The first word rules out most parsers, without any work for Polars.
        first = Cell(position(index), self._word_of(texts[index]) or "")
        matching = [parser for parser in parsers if parser.matches(first.word)]
        with self._lock:
            self.has_values = True
            self.first = min(self.first or first, first)
            _keep_first(self.rejections, {parser: first for parser in parsers if parser not in matching})
        if matching:
            self._parse_block(matching, self._words_of(pl.Series(texts, dtype=pl.String)), position)

    def _parse_block(self, parsers: list[CellParser], words: pl.Series, position: _Position) -> None:
        def first_where(flags: pl.Series) -> Cell | None:
            if not flags.any():
                return None
            index = flags.fill_null(False).arg_max() or 0
            return Cell(position(index), words[index])

        is_present = words.is_not_null()
        with_mark = first_where(words.str.contains("[.,]"))
        rejections: dict[CellParser, Cell | None] = {}
        far_dates: dict[CellParser, Cell | None] = {}
        outcomes: dict[object, Cell | None] = {}
        for parser in parsers:
            # Without a point or a comma, all parsers of one type of number have the same outcome.
            key = parser.dtype if parser.dtype.is_numeric() and with_mark is None else parser
            if key not in outcomes:
                values = parser.parse(words)
                outcomes[key] = first_where(values.is_null() & is_present)
                if parser.guesses_century:
                    far_dates[parser] = first_where(values.dt.year() > date.today().year + YEARS_AHEAD)
            rejections[parser] = outcomes[key]
        units: dict[str, Cell | None] = {}
        if any(parser.dtype.is_numeric() and rejections[parser] is None for parser in parsers):
            signs = words.str.extract(UNIT, 0)
            units = {unit: first_where(signs == unit) for unit in signs.drop_nulls().unique()}
            if (signs.is_null() & words.str.contains("[1-9]")).any():
                self.has_plain_numbers = True
        with self._lock:
            self.first_with_mark = min(filter(None, (self.first_with_mark, with_mark)), default=None)
            _keep_first(self.rejections, rejections)
            _keep_first(self.far_dates, far_dates)
            _keep_first(self.units, units)

    def _words_of(self, texts: pl.Series) -> pl.Series:
        """Strip the texts, and make null those that mark a missing number or date."""
        words = texts.str.strip_chars(_PADDING)
        return words.set(words.is_in([*USUAL_MARKERS, *self.markers]), None)

    def _word_of(self, text: str | None) -> str | None:
        """Do as `_words_of` for one text, which is quicker than Polars where there are few."""
        word = (text or "").strip(_PADDING)
        return None if word in USUAL_MARKERS or word in self.markers else word


@cache
def _markers(missing: tuple[str | float, ...]) -> tuple[list[str], list[float]]:
    """Return the declared markers as words, and those that are numbers as floats too."""
    words = [str(marker).strip() for marker in missing]
    plain = r"[-+]?(?:0|[1-9][0-9]*|[0-9]*[.,][0-9]+)(?:[eE][-+]?[0-9]+)?"
    numbers = [float(word.replace(",", ".")) for word in words if re.fullmatch(plain, word)]
    # As a float, a long integer would match its neighbours too.
    numbers = [number for number in numbers if abs(number) < 2**53 or f"{number:.0f}" not in words]
    numbers += [float(word) for word in words if word in ("inf", "-inf")]
    words += [str(int(number)) for number in numbers if number.is_integer()]
    return words, numbers


def _keep_first(known: dict[Key, Cell], new: dict[Key, Cell | None]) -> None:
    for key, cell in new.items():
        if cell is not None:
            known[key] = min(known.get(key, cell), cell)
