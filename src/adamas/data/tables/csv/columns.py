"""One column of one CSV file: storing its cells from each chunk as a block, and giving them back typed."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.data.tables.cells.column_scan import SAMPLE_ROWS, SAMPLE_WORDS, Cell, ColumnScan
from adamas.data.tables.cells.parsers import USUAL_MARKERS, CellParser, is_number
from adamas.data.tables.csv.chunks import Chunk, texts_of
from adamas.data.tables.csv.layout import Layout
from adamas.data.tables.csv.spool import Span, Spool
from adamas.data.tables.csv.text import nul_byte_error
from adamas.data.tables.messages import option_with
from adamas.data.tables.options import ReadOptions

_SAMPLED_BLOCKS = 32
_EXACT_IN_FLOAT32 = 2**24
_MAX_EXACT_POWER = 1e22


@dataclass(frozen=True, slots=True)
class NumberBlock:
    """Numbers, with NaN where they are missing.

    Short decimals are stored as whole float32 numbers, in half the space. Dividing those by `divisor` in
    float64 gives the parsed bits back.
    """

    values: Span
    divisor: float
    has_missing: bool


@dataclass(frozen=True, slots=True)
class _WordBlock:
    """Cells as they are written, in the dictionary encoding of `Chunk.words`."""

    texts: Span
    codes: Span


class CsvColumn(ColumnScan):
    """Plain numbers come parsed from the native kernel. Other cells come as words, for the cell parsers."""

    def __init__(self, name: str, layout: Layout, index: int, options: ReadOptions, spool: Spool) -> None:
        super().__init__(name, options, layout.text.place)
        self.index = index
        self.decimal = layout.decimals[index]
        """The decimal mark of the numbers that the kernel parses."""
        self.expects_numbers = self.wanted in (None, "number", pl.Int64(), pl.Float64(), pl.Float32())
        self.blocks: dict[int, NumberBlock | _WordBlock] = {}
        """The blocks, by the numbers of their chunks."""
        self.last_row_offset = 0
        self._layout, self._spool = layout, spool
        # These describe only the cells that the kernel parsed.
        self._has_numbers = self._has_fractions = self._has_negatives = False

    def add_numbers(self, chunk: Chunk, values: NDArray[np.float64], statistics: list[float]) -> None:
        """Store the values that `Chunk.numbers` gave, or the cells as words if they are not all numbers."""
        unparsed, empty, scale, largest = statistics
        parsed = chunk.rows - int(unparsed + empty)
        if parsed:
            self._has_numbers = True
        # How many of the kernel's unparsed cells are numbers after all, or None if the block must be words.
        late: int | None = None
        if self.parsers_to_try(chunk.offset(0, 0)) and not (scale and self.forced == pl.Int64):
            late = self._parse_in_python(chunk, values) if unparsed else 0
        if late is None or not (parsed or late):
            self.add_words(chunk)
            if not self._has_numbers and self.first and not is_number(self.first.word) and not self.wanted:
                self.expects_numbers = False  # Words can still be parsed as numbers, only more slowly.
            return
        if late:
            scale = np.inf
        has_missing = bool(unparsed or empty)
        for marker in self.marker_numbers:
            is_marker = values == marker
            if is_marker.any():
                values[is_marker] = np.nan
                has_missing = True
        divisor = max(scale, 1)
        if divisor > _MAX_EXACT_POWER or largest * divisor >= _EXACT_IN_FLOAT32:
            block = NumberBlock(self._spool.add(values), 1, has_missing)
        else:
            narrow = np.multiply(values, divisor, out=chunk.buffer("narrow", chunk.rows, np.float32))
            block = NumberBlock(self._spool.add(narrow), divisor, has_missing)
        has_negatives = not scale and bool(np.fmin.reduce(values) < 0)
        with self._lock:
            self.blocks[chunk.number] = block
            self._has_fractions |= scale > 0
            self._has_negatives |= has_negatives
            self.has_plain_numbers |= largest > 0
            self.has_values = True

    def _parse_in_python(self, chunk: Chunk, values: NDArray[np.float64]) -> int | None:
        """Fill in the cells that the kernel left as infinity, and count the distinct numbers among them.

        Returns None if any cell is neither a plain float nor missing.
        """
        rows = np.flatnonzero(np.isinf(values)).astype(np.int64, copy=False)
        joined, codes, count = chunk.words(self.index, trims=True, rows=rows)
        point = f"[{self.decimal}]" if self.decimal else "(?!)"
        digits = f"[0-9]+{point}[0-9]*|{point}[0-9]+|[0-9]+(?=[eE])"
        is_float = re.compile(f"[-+]?(?:(?:{digits})(?:[eE][-+]?[0-9]+)?|(?ai:inf|infinity))").fullmatch
        numbers = [np.nan]
        for word in self._decode(chunk, joined, count):
            if word in USUAL_MARKERS or word in self.markers:
                numbers.append(np.nan)
            elif is_float(word) and self.forced != pl.Int64:
                numbers.append(float(word.replace(",", ".")))
            else:
                return None
        values[rows] = np.array(numbers)[codes]
        return int(np.count_nonzero(~np.isnan(numbers)))

    def add_words(self, chunk: Chunk) -> None:
        """Store the column's cells as they are written, and try the cell parsers on them."""
        joined, codes, count = chunk.words(self.index, self._layout.is_padded)
        texts = self._decode(chunk, joined, count)
        narrow = codes.astype(np.min_scalar_type(count))
        self.blocks[chunk.number] = _WordBlock(self._spool.add(joined), self._spool.add(narrow))

        def first_offset(code: int) -> int:
            return chunk.offset(int(np.argmax(codes == code)), self.index)

        if parsers := self.parsers_to_try(chunk.offset(0, 0)):
            self.try_parsers(parsers, [None, *texts], first_offset)

    def _decode(self, chunk: Chunk, joined: NDArray[np.uint8], count: int) -> list[str]:
        texts = texts_of(joined)
        if len(texts) != count:  # A NUL inside a cell has split it in two.
            first_nul = int(np.argmax(chunk.text[chunk.bounds[0, 0] + 1 :] == 0))
            raise nul_byte_error(self._layout.text, chunk.offset(0, 0) + first_nul)
        return texts

    @property
    def row_count(self) -> int:
        return sum((b.values if isinstance(b, NumberBlock) else b.codes).count for b in self.blocks.values())

    @property
    def has_number_blocks(self) -> bool:
        return any(isinstance(block, NumberBlock) for block in self.blocks.values())

    @property
    def divisors(self) -> set[float]:
        """The divisors of the blocks that are stored as float32, and 0 if any block is not."""
        return {
            block.divisor if isinstance(block, NumberBlock) and block.values.dtype == np.float32 else 0
            for block in self.blocks.values()
        }

    def fitting_parsers(self) -> list[CellParser]:
        has_numbers = self.has_number_blocks
        return [
            parser
            for parser in super().fitting_parsers()
            if (parser.dtype.is_float() or not self._has_fractions)
            and (parser.dtype.is_numeric() or not has_numbers)
            and not (parser.dtype == pl.UInt64 and self._has_negatives)
            and not (self._has_fractions and self.decimal and parser.convention != self.decimal)
        ]

    def sample(self) -> Counter[str]:
        counts = Counter[str]()
        for number in sorted(self.blocks)[:: len(self.blocks) // _SAMPLED_BLOCKS + 1]:
            block = self.blocks[number]
            if isinstance(block, _WordBlock) and len(counts) < SAMPLE_WORDS:
                codes = self._spool[block.codes][:: block.codes.count // SAMPLE_ROWS + 1]
                texts = self._text_by_code(block)
                counts += self.count_words((texts[code], n) for code, n in Counter(codes.tolist()).items())
        return counts

    def advice_for(self, cell: Cell) -> str:
        if cell.position >= self.last_row_offset:
            return f" If this last line is no row of the table, drop it with {option_with('skip_footer', 1)}."
        layout = self._layout
        line = layout.text.line(cell.position)
        if line > layout.text.line(layout.start) or layout.header is None:
            return ""
        return (
            f" If this line holds units, pass {option_with('skip_lines', line)} "
            f"and names={layout.names} (--names {shlex.quote(','.join(layout.names))})."
        )

    def series(self, number: int, dtype: pl.DataType, is_narrow: bool = False) -> pl.Series:
        """Return a block as the column's type, or if `is_narrow` as it is stored, before its division."""
        block = self.blocks[number]
        if isinstance(block, _WordBlock):
            texts = pl.Series(self._text_by_code(block), dtype=pl.String)
            return self.convert(texts, dtype).gather(self._spool[block.codes]).alias(self.name)
        values = self._spool[block.values]
        if is_narrow:
            return pl.Series(self.name, values, nan_to_null=block.has_missing)
        if dtype == pl.Int64 and not block.has_missing:
            return pl.Series(self.name, values.astype(np.int64))
        if values.dtype == np.float32:
            values = np.divide(values, block.divisor, dtype=np.float64)
        series = pl.Series(self.name, values, nan_to_null=block.has_missing)
        return series if dtype == pl.Float64 else series.cast(dtype)

    def floats(self, number: int, dtype: pl.DataType) -> NDArray[np.float64]:
        """Return a block of a numeric column as floats, with NaN where they are missing."""
        block = self.blocks[number]
        if isinstance(block, NumberBlock):
            return self._spool[block.values].astype(np.float64) / block.divisor
        return self.series(number, dtype).cast(pl.Float64).to_numpy()

    def _text_by_code(self, block: _WordBlock) -> list[str | None]:
        return [None, *texts_of(self._spool[block.texts])]
