"""One column of one file: its pieces, and what they have shown about its type."""

import re
import shlex
from collections import Counter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.data.tables.csv.cell_parsers import USUAL_MARKERS, Reading, is_number
from adamas.data.tables.csv.chunks import Chunk
from adamas.data.tables.csv.layout import Layout
from adamas.data.tables.csv.options import CsvOptions, spelled
from adamas.data.tables.csv.pieces import Numbers, Words, texts_of
from adamas.data.tables.csv.spool import Spool
from adamas.data.tables.csv.strays import SAMPLE_ROWS, SAMPLE_WORDS
from adamas.data.tables.csv.text import damaged
from adamas.data.tables.csv.type_evidence import Cell, Inference

_SAMPLED_PIECES = 32


class Column(Inference):
    """Plain numbers come parsed from the native scanner. Other cells come as words, and are judged."""

    def __init__(self, name: str, layout: Layout, index: int, options: CsvOptions, spool: Spool) -> None:
        super().__init__(name, options, layout.text.place)
        self.layout, self.index, self._spool = layout, index, spool
        self.decimal = layout.decimals[index]
        """The mark of the numbers that the scanner parses."""
        self.pieces: dict[int, Numbers | Words] = {}
        self.last_row = 0
        """The offset of the file's last row."""
        self._has_numbers = self._has_fractions = self._has_negatives = False
        """These three describe only the cells that the scanner parsed."""
        self.wants_numbers = self.wanted in (None, "number", pl.Int64(), pl.Float64(), pl.Float32())

    def add_numbers(self, chunk: Chunk, values: NDArray[np.float64], tallies: list[float]) -> None:
        """Or as words, if these are not all numbers."""
        hard, empty, scale, largest = tallies
        count = chunk.rows - int(hard + empty)
        if count:
            self._has_numbers = True
        found = None
        if self.open_readings(chunk.offset(0, 0)) and not (scale and self.forced == pl.Int64):
            found = self._fill_hard_cells(chunk, values) if hard else False
        if found is None or not (count or found):
            self.add_words(chunk)
            if not self._has_numbers and self.first and not is_number(self.first.word) and not self.wanted:
                self.wants_numbers = False  # Words can still be read as numbers, only more slowly.
            return
        scale = np.inf if found else scale
        has_gaps = bool(hard or empty)
        for marker in self.marker_numbers:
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
            self.has_plain_numbers |= largest > 0
            self.has_values = True

    def _fill_hard_cells(self, chunk: Chunk, values: NDArray[np.float64]) -> bool | None:
        """Whether any was a number, or None if any is neither a plain float nor missing."""
        rows = np.flatnonzero(np.isinf(values)).astype(np.int64, copy=False)
        joined, codes, count = chunk.words(self.index, rows, trims=True)
        point = f"[{self.decimal}]" if self.decimal else "(?!)"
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

    def add_words(self, chunk: Chunk) -> None:
        joined, codes, count = chunk.words(self.index, chunk.all_rows(), self.layout.is_padded)
        texts = self._texts(chunk, joined, count)
        narrow = codes.astype(np.min_scalar_type(count))
        self.pieces[chunk.number] = Words(self._spool.add(joined), self._spool.add(narrow))

        def offset(code: int) -> int:
            return chunk.offset(int(np.argmax(codes == code)), self.index)

        if candidates := self.open_readings(chunk.offset(0, 0)):
            self.judge([None, *texts], offset, candidates)

    def _texts(self, chunk: Chunk, joined: NDArray[np.uint8], count: int) -> list[str]:
        if len(texts := texts_of(joined)) != count:
            start = int(chunk.bounds[0, 0]) + 1
            raise damaged(self.layout.text, chunk.base + start + int(np.argmax(chunk.text[start:] == 0)))
        return texts

    @property
    def row_count(self) -> int:
        return sum((p.values if isinstance(p, Numbers) else p.codes).count for p in self.pieces.values())

    @property
    def has_number_pieces(self) -> bool:
        return any(isinstance(piece, Numbers) for piece in self.pieces.values())

    def possible(self) -> list[Reading]:
        has_numbers = self.has_number_pieces
        return [
            reading
            for reading in super().possible()
            if (reading.dtype.is_float() or not self._has_fractions)
            and (reading.dtype.is_numeric() or not has_numbers)
            and not (reading.dtype == pl.UInt64 and self._has_negatives)
            and not (self._has_fractions and self.decimal and reading.convention != self.decimal)
        ]

    def sample(self) -> Counter[str]:
        counts = Counter[str]()
        for number in sorted(self.pieces)[:: len(self.pieces) // _SAMPLED_PIECES + 1]:
            if isinstance(piece := self.pieces[number], Words) and len(counts) < SAMPLE_WORDS:
                codes = self._spool[piece.codes][:: piece.codes.count // SAMPLE_ROWS + 1]
                texts = [None, *texts_of(self._spool[piece.texts])]
                counts += self.counted((texts[code], n) for code, n in Counter(codes.tolist()).items())
        return counts

    def advice_for(self, cell: Cell) -> str:
        if cell.position >= self.last_row:
            return f" If this last line is no row of the table, drop it with {spelled('skip_footer', 1)}."
        line, start = (self.layout.text.line(offset) for offset in (cell.position, self.layout.start))
        if line > start or not self.layout.has_header:
            return ""
        names = shlex.quote(",".join(self.layout.names))
        return (
            f" If this line holds units, pass {spelled('skip_lines', line)} "
            f"and names={self.layout.names} (--names {names})."
        )

    @property
    def divisors(self) -> set[float]:
        """Of the pieces that are kept as float32, and 0 for any other."""
        return {
            piece.divisor if isinstance(piece, Numbers) and piece.values.dtype == np.float32 else 0
            for piece in self.pieces.values()
        }

    def floats(self, number: int, dtype: pl.DataType) -> NDArray[np.float64]:
        """One piece of a column of numbers, with NaN where they are missing."""
        if isinstance(piece := self.pieces[number], Numbers):
            return self._spool[piece.values].astype(np.float64) / piece.divisor
        return self.series(number, dtype).cast(pl.Float64).to_numpy()

    def undivided(self, number: int) -> pl.Series:
        piece = self.pieces[number]
        assert isinstance(piece, Numbers)
        return pl.Series(self.name, self._spool[piece.values], nan_to_null=piece.has_gaps)

    def series(self, number: int, dtype: pl.DataType) -> pl.Series:
        piece = self.pieces[number]
        if isinstance(piece, Numbers):
            return piece.series(self._spool, dtype).alias(self.name)
        return self.convert(piece.words(self._spool), dtype).gather(self._spool[piece.codes]).alias(self.name)
