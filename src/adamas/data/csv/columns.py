"""One column of one file: its pieces, and what they have shown about its type."""

import re
import threading
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.data.csv.chunks import Chunk
from adamas.data.csv.layout import Layout
from adamas.data.csv.options import CsvOptions
from adamas.data.csv.pieces import Numbers, Words, texts_of, word_series
from adamas.data.csv.readings import NOT_A_NUMBER, USUAL_MARKERS, Reading, is_number, readings
from adamas.data.csv.spool import Spool
from adamas.data.csv.text import damaged


@dataclass(frozen=True, order=True)
class Cell:
    offset: int
    word: str


@cache
def _markers(missing: tuple[str | float, ...]) -> tuple[list[str], list[float]]:
    """The declared markers as words, and those that are numbers as numbers."""
    words = [str(marker).strip() for marker in missing]
    plain = r"[-+]?(?:0|[1-9][0-9]*|[0-9]*[.,][0-9]+)(?:[eE][-+]?[0-9]+)?"
    numbers = [float(word.replace(",", ".")) for word in words if re.fullmatch(plain, word)]
    numbers = [number for number in numbers if abs(number) < 2**53 or f"{number:.0f}" not in words]
    words += [str(int(number)) for number in numbers if number.is_integer()]
    return words, numbers


class Column:
    """Threads add chunks in any order, and the outcome is the same."""

    def __init__(self, name: str, layout: Layout, index: int, options: CsvOptions, spool: Spool) -> None:
        self.name, self.layout, self.index, self._spool = name, layout, index, spool
        self.forced: pl.DataType | None = options.types.get(name)
        self.readings = readings(self.forced, layout.decimal, options.thousands, options.day_first)
        self.markers, self._marker_numbers = _markers(tuple(options.missing))
        self.reading: Reading | None = None
        """The one that is chosen in the end, unless the column is text."""
        self.pieces: dict[int, Numbers | Words] = {}
        self.refusals: dict[Reading, Cell] = {}
        """The first cell that rules each reading out."""
        self.first: Cell | None = None
        self.first_marked: Cell | None = None
        """The first word that was read as a value, and the first such with a point or comma."""
        self.filled = self.numbers = 0
        self.has_values = self.has_markers = False
        self._has_fractions = self._has_negatives = False
        """Of the pieces that are `Numbers`."""
        self.wants_numbers = self.forced is None or self.forced in (pl.Int64, pl.Float64, pl.Float32)
        self._lock = threading.Lock()

    def add_numbers(self, chunk: Chunk, values: NDArray[np.float64], tallies: list[float]) -> None:
        """Or as words, if these are not all numbers."""
        hard, empty, scale, largest = tallies
        count = chunk.rows - int(hard + empty)
        with self._lock:
            self.filled += chunk.rows - int(empty)
            self.numbers += count
        found = None
        if self._open_readings(chunk) and not (scale and self.forced == pl.Int64):
            found = self._fill_hard_cells(chunk, values) if hard else False
        if found is None or not (count or found):
            self.add_words(chunk)
            if not self.numbers and self.first and not is_number(self.first.word) and self.forced is None:
                self.wants_numbers = False  # Words can still be read as numbers, only more slowly.
            return
        scale = np.inf if found else scale
        has_gaps = bool(hard or empty)
        for marker in self._marker_numbers:
            is_marker = values == marker
            if is_marker.any():
                values[is_marker], has_gaps = np.nan, True
        room = chunk.room("narrow", chunk.rows, np.float32)
        kept = Numbers.keep(self._spool, values, max(scale, 1), largest, room)
        has_negatives = not scale and bool(np.fmin.reduce(values) < 0)
        with self._lock:
            self.pieces[chunk.number] = Numbers(*kept, has_gaps)
            self._has_fractions |= scale > 0
            self._has_negatives |= has_negatives
            self.has_values = True

    def _fill_hard_cells(self, chunk: Chunk, values: NDArray[np.float64]) -> bool | None:
        """Whether any was a number, or None if any is neither a plain float nor missing."""
        rows = np.flatnonzero(np.isinf(values))
        joined, codes, count = chunk.words(self.index, rows, trims=True)
        point = f"[{self.layout.decimal}]" if self.layout.decimal else "(?!)"
        digits = f"[0-9]+{point}[0-9]*|{point}[0-9]+|[0-9]+(?=[eE])"
        is_float = re.compile(f"[-+]?(?:(?:{digits})(?:[eE][-+]?[0-9]+)?|(?ai:inf|infinity))").fullmatch
        numbers = [np.nan]
        for word in self._texts(chunk, joined, count):
            if word in USUAL_MARKERS or word in self.markers:
                numbers.append(np.nan)
            elif is_float(word) and self.forced != pl.Int64:
                numbers.append(float(word.replace(",", ".")))
            else:
                return None
        values[rows] = np.array(numbers)[codes]
        return not np.isnan(numbers).all()

    def add_words(self, chunk: Chunk, *, judges: bool = True) -> None:
        joined, codes, count = chunk.words(self.index, np.arange(chunk.rows), self.layout.is_padded)
        texts = self._texts(chunk, joined, count)
        narrow = codes.astype(np.min_scalar_type(count))
        self.pieces[chunk.number] = Words(self._spool.add(joined), self._spool.add(narrow))
        if judges and (candidates := self._open_readings(chunk)):
            self._judge(chunk, word_series(texts, self.markers, is_text=False), codes, candidates)
            if not self.has_values and set(texts) - NOT_A_NUMBER:
                self.has_markers = True

    def _texts(self, chunk: Chunk, joined: NDArray[np.uint8], count: int) -> list[str]:
        if len(texts := texts_of(joined)) != count:
            start = int(chunk.bounds[0, 0]) + 1
            raise damaged(self.layout.text, chunk.base + start + int(np.argmax(chunk.text[start:] == 0)))
        return texts

    def _open_readings(self, chunk: Chunk) -> list[Reading]:
        """Those that no earlier chunk has ruled out."""
        start = chunk.offset(0, 0)
        return [r for r in self.readings if r not in self.refusals or self.refusals[r].offset >= start]

    def _judge(self, chunk: Chunk, words: pl.Series, codes: NDArray[np.uint32], open_: list[Reading]) -> None:
        def first_of(flags: pl.Series) -> Cell | None:
            """Codes are given out in the order of the rows."""
            if not flags.any():
                return None
            code = flags.arg_max() or 0
            return Cell(chunk.offset(int(np.argmax(codes == code)), self.index), words[code])

        is_present = words.is_not_null()
        first = first_of(is_present)
        if first is None:
            return
        refusals: dict[Reading, Cell | None] = dict.fromkeys(open_, first)
        fitting = [reading for reading in open_ if reading.fits(first.word)]
        marked = first_of(words.str.contains("[.,]").fill_null(False)) if fitting else None
        outcomes: dict[object, Cell | None] = {}
        for reading in fitting:
            # Without a point or a comma, the decimal mark makes no difference.
            kind = reading.dtype if reading.dtype.is_numeric() and marked is None else reading
            if kind not in outcomes:
                outcomes[kind] = first_of(reading.read(words).is_null() & is_present)
            refusals[reading] = outcomes[kind]
        with self._lock:
            self.has_values = True
            self.first = min(self.first or first, first)
            self.first_marked = min(filter(None, (self.first_marked, marked)), default=None)
            for reading, cell in refusals.items():
                if cell is not None:
                    self.refusals[reading] = min(self.refusals.get(reading, cell), cell)

    @property
    def has_number_pieces(self) -> bool:
        return any(isinstance(piece, Numbers) for piece in self.pieces.values())

    def possible(self) -> list[Reading]:
        """The readings that fit every cell."""
        has_numbers = self.has_number_pieces
        return [
            reading
            for reading in self.readings
            if reading not in self.refusals
            and (reading.dtype.is_float() or not self._has_fractions)
            and (reading.dtype.is_numeric() or not has_numbers)
            and not (reading.dtype == pl.UInt64 and self._has_negatives)
        ]

    @property
    def divisors(self) -> set[float]:
        """Of the pieces that are kept as float32, and 0 for any other."""
        return {
            piece.divisor if isinstance(piece, Numbers) and piece.values.dtype == np.float32 else 0
            for piece in self.pieces.values()
        }

    def undivided(self, number: int) -> pl.Series:
        piece = self.pieces[number]
        assert isinstance(piece, Numbers)
        return pl.Series(self.name, self._spool[piece.values], nan_to_null=piece.has_gaps)

    def series(self, number: int, dtype: pl.DataType) -> pl.Series:
        piece = self.pieces[number]
        if isinstance(piece, Numbers):
            return piece.series(self._spool, dtype).alias(self.name)
        series = piece.series(self._spool, self.reading, self.markers)
        if self._marker_numbers and dtype.is_numeric():
            series = series.set(series.cast(pl.Float64).is_in(self._marker_numbers), None)
        return series.cast(dtype).alias(self.name)
