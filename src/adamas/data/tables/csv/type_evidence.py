"""What a column's cells have shown about its type, whichever format they come from."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import TypeVar

import polars as pl

from adamas.data.tables.csv.cell_parsers import (
    NOT_A_NUMBER,
    SPREADSHEET_ERRORS,
    USUAL_MARKERS,
    Reading,
    readings,
)
from adamas.data.tables.csv.number_cells import UNIT
from adamas.data.tables.csv.options import CsvOptions

Key = TypeVar("Key")

_PADDING = " \t\u00a0"
YEARS_AHEAD = 10
"""How far into the future a two-digit year may land before it is in doubt."""


@dataclass(frozen=True, order=True)
class Cell:
    position: int
    """A byte offset in a CSV file, and otherwise a row's number."""
    word: str


@cache
def _markers(missing: tuple[str | float, ...]) -> tuple[list[str], list[float]]:
    """The declared markers as words, and those that are numbers as numbers."""
    words = [str(marker).strip() for marker in missing]
    plain = r"[-+]?(?:0|[1-9][0-9]*|[0-9]*[.,][0-9]+)(?:[eE][-+]?[0-9]+)?"
    numbers = [float(word.replace(",", ".")) for word in words if re.fullmatch(plain, word)]
    numbers = [number for number in numbers if abs(number) < 2**53 or f"{number:.0f}" not in words]
    numbers += [float(word) for word in words if word in ("inf", "-inf")]
    words += [str(int(number)) for number in numbers if number.is_integer()]
    return words, numbers


class Inference:
    """Threads add blocks of cells in any order, and the outcome is the same."""

    def __init__(self, name: str, options: CsvOptions, place: Callable[[int], str]) -> None:
        """`place` turns a cell's position into a file and line, for messages."""
        self.name, self.place, self.is_unused = name, place, name in options.unused
        self.earlier_kind = (
            options.conventions.types.get(name) if options.conventions and not self.is_unused else None
        )
        kind = "date" if name in options.dates else self.earlier_kind
        usual = {"text": pl.String(), "boolean": pl.Boolean()}.get(kind or "", kind)
        self.wanted: pl.DataType | str | None = options.types.get(name, usual)
        """A type, "number", "date", or None if the cells decide."""
        self.forced = self.wanted if isinstance(self.wanted, pl.DataType) else None
        decimal = options.decimal or {".": ",", ",": "."}.get(options.thousands or "")
        self.readings = readings(self.wanted, decimal, options.thousands, options.day_first, options.max_year)
        self.markers, self.marker_numbers = _markers(tuple(options.missing))
        self.reading: Reading | None = None
        """The reading that is chosen in the end, or None if the column is text."""
        self.refusals: dict[Reading, Cell] = {}
        """The first cell that rules each reading out."""
        self.far_dates: dict[Reading, Cell] = {}
        """The first cell whose two-digit year each reading puts far into the future."""
        self.units: dict[str, Cell] = {}
        """The first cell with each currency or percent sign."""
        self.first: Cell | None = None
        self.first_marked: Cell | None = None
        """The first word that was read as a value, and the first such with a point or comma."""
        self.has_values = self.has_markers = False
        self.has_plain_numbers = False
        """Whether any number but zero has no unit."""
        self._lock = threading.Lock()

    def sample(self) -> Counter[str]:
        """Some of the cells that are not missing, from all over a column that no reading fits."""
        raise NotImplementedError

    def advice_for(self, cell: Cell) -> str:
        """Any further way out that the place of a stray word suggests, as a sentence after a space."""
        return ""

    def quoted(self, cell: Cell) -> str:
        return f"{self.place(cell.position)}: column {self.name!r} has {cell.word[:40]!r}"

    def possible(self) -> list[Reading]:
        """The readings that fit every cell."""
        return [reading for reading in self.readings if reading not in self.refusals]

    def open_readings(self, start: int) -> list[Reading]:
        """The readings that no cell before `start` has ruled out."""
        return [r for r in self.readings if r not in self.refusals or self.refusals[r].position >= start]

    def value_of(self, text: str | None) -> str | None:
        """`values_of` for one text, which is quicker than Polars where there are few."""
        word = (text or "").strip(_PADDING)
        return None if word in USUAL_MARKERS or word in self.markers else word

    def counted(self, texts: Iterable[tuple[str | None, int]]) -> Counter[str]:
        """The values among texts that come with their counts."""
        counts = Counter[str]()
        for text, count in texts:
            if (word := self.value_of(text)) is not None:
                counts[word] += count
        return counts

    def values_of(self, texts: pl.Series) -> pl.Series:
        """The texts without spaces round them, and null where they mark a missing number or date."""
        words = texts.str.strip_chars(_PADDING)
        return words.set(words.is_in([*USUAL_MARKERS, *self.markers]), None)

    def convert(self, texts: pl.Series, dtype: pl.DataType) -> pl.Series:
        """Parse the texts with the chosen reading."""
        if self.reading is None:
            # Text that was asked for is kept as it is written, unless an earlier read inferred it.
            drops_errors = self.forced is None or self.earlier_kind == "text"
            has_errors = drops_errors and texts.str.starts_with("#").any()
            if markers := [*self.markers, *(SPREADSHEET_ERRORS if has_errors else ())]:
                texts = texts.set(texts.str.strip_chars(" \t").is_in(markers), None)
            return texts.cast(dtype)
        values = self.reading.convert(self.values_of(texts))
        if self.marker_numbers and dtype.is_numeric():
            values = values.set(values.cast(pl.Float64).is_in(self.marker_numbers), None)
        return values.cast(dtype)

    def judge(
        self, texts: list[str | None], position: Callable[[int], int], candidates: list[Reading]
    ) -> None:
        """Try the candidates on a block of texts, which come in the order of their first rows."""
        found = ((index, word) for index, text in enumerate(texts) if (word := self.value_of(text)))
        if (head := next(found, None)) is None:
            if set(texts) - {None, *NOT_A_NUMBER}:
                self.has_markers = True
            return
        first = Cell(position(head[0]), head[1])
        fitting = [reading for reading in candidates if reading.fits(first.word)]
        with self._lock:
            self.has_values = True
            self.first = min(self.first or first, first)
            _keep_first(self.refusals, {reading: first for reading in candidates if reading not in fitting})
        if fitting:
            self._try(self.values_of(pl.Series(texts, dtype=pl.String)), position, fitting)

    def _try(self, words: pl.Series, position: Callable[[int], int], fitting: list[Reading]) -> None:
        def first_of(flags: pl.Series) -> Cell | None:
            if not flags.any():
                return None
            index = flags.fill_null(False).arg_max() or 0
            return Cell(position(index), words[index])

        is_present = words.is_not_null()
        refusals: dict[Reading, Cell | None] = {}
        far_dates: dict[Reading, Cell | None] = {}
        marked = first_of(words.str.contains("[.,]"))
        outcomes: dict[object, Cell | None] = {}
        for reading in fitting:
            # Without a point or a comma, the decimal mark makes no difference.
            kind = reading.dtype if reading.dtype.is_numeric() and marked is None else reading
            if kind not in outcomes:
                values = reading.read(words)
                outcomes[kind] = first_of(values.is_null() & is_present)
                if reading.has_short_year:
                    far_dates[reading] = first_of(values.dt.year() > date.today().year + YEARS_AHEAD)
            refusals[reading] = outcomes[kind]
        units: dict[str, Cell | None] = {}
        if any(reading.dtype.is_numeric() and refusals[reading] is None for reading in fitting):
            found = words.str.extract(UNIT, 0)
            units = {unit: first_of(found == unit) for unit in found.drop_nulls().unique()}
            if (found.is_null() & words.str.contains("[1-9]")).any():
                self.has_plain_numbers = True
        with self._lock:
            self.first_marked = min(filter(None, (self.first_marked, marked)), default=None)
            _keep_first(self.refusals, refusals)
            _keep_first(self.far_dates, far_dates)
            _keep_first(self.units, units)


def _keep_first(known: dict[Key, Cell], found: dict[Key, Cell | None]) -> None:
    for key, cell in found.items():
        if cell is not None:
            known[key] = min(known.get(key, cell), cell)
