"""Cutting a file into chunks of whole rows on several threads, and reading their cells with native code."""

import io
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.data.compression import CHUNK_BYTES as READ_BYTES
from adamas.data.tables.cells.parsers import is_value
from adamas.data.tables.csv.layout import Layout
from adamas.data.tables.csv.text import long_row_error
from adamas.data.tables.messages import option_name, option_with
from adamas.data.tables.option_checks import WHITESPACE
from adamas.data.tables.options import MAX_ROW_BYTES
from adamas.devices.cpu.objects import callable_function
from adamas.errors import AdamasError
from adamas.kernels.cpu.data.csv import MARGIN
from adamas.kernels.cpu.data.csv.numbers import Statistic, numbers, powers_of_ten
from adamas.kernels.cpu.data.csv.split import SplitReport, split
from adamas.kernels.cpu.data.csv.words import TABLE_WORDS, words

CHUNK_BYTES = 16 << 20

_KERNELS: dict[str, tuple[Callable[..., Any], str]] = {
    "split": (partial(split, aligned=False), "uint8 uint32 int64"),
    "split aligned": (partial(split, aligned=True), "uint8 uint32 int64"),
    "numbers": (numbers, "uint8 uint32 int64 uint64 float64 float64"),
    "words": (words, "uint8 uint32 int64 uint8 uint32 uint32"),
}
"""Each kernel's generator, and the types of its arrays."""


@cache
def _kernel(name: str, quoting: bool) -> Callable[..., int]:
    generate, dtypes = _KERNELS[name]
    return callable_function(f"csv {name} {quoting=}", partial(generate, quoting=quoting), dtypes)


class Chunk:
    """The rows that one thread is working on. It is filled again and again, since fresh pages are slow."""

    def __init__(self) -> None:
        self._buffers: dict[str, NDArray[np.uint8]] = {}
        self.text = np.empty(0, np.uint8)
        self.bounds = np.empty((0, 0), np.uint32)
        """For each row, the position in `text` before its first cell, and then the one after each cell."""
        self.number = 0
        """Its index among the file's chunks."""
        self.base = 0
        """What to add to a position in `text` to get an offset in the file."""
        self.quoting = True

    @property
    def rows(self) -> int:
        return len(self.bounds)

    def buffer(self, purpose: str, count: int, dtype: Any) -> NDArray[Any]:
        """Return an uninitialized array, whose memory the next call for the same purpose reuses."""
        size = count * np.dtype(dtype).itemsize
        if purpose not in self._buffers or len(self._buffers[purpose]) < size:
            self._buffers[purpose] = np.empty(size + size // 4, np.uint8)
        return np.frombuffer(self._buffers[purpose].data, dtype, count)

    def offset(self, row: int, column: int) -> int:
        """Return a cell's offset in the file."""
        return self.base + int(self.bounds[row, column]) + 1

    def cells(self, row: int) -> list[str]:
        """Return one row's cells, without the spaces and quotes round them."""
        ends = self.bounds[row].tolist()
        return [self.text[a + 1 : b].tobytes().decode().strip(' \t"') for a, b in pairwise(ends)]

    def numbers(self, columns: Sequence[int], decimal: str | None) -> tuple[NDArray[np.float64], list[Any]]:
        """Parse columns as plain numbers, and return a row of values and a row of `Statistic`s for each."""
        values = self.buffer("values", len(columns) * self.rows, np.float64).reshape(-1, self.rows)
        statistics = np.zeros((len(columns), len(Statistic)), np.float64)
        cells = self.text, self.bounds, self.bounds.shape[1], self.rows, np.array(columns, np.int64)
        point = ord(decimal or "0")
        _kernel("numbers", self.quoting)(*cells, len(columns), point, powers_of_ten(), values, statistics)
        return values, statistics.tolist()

    def words(
        self, column: int, trims: bool, rows: NDArray[np.int64] | None = None
    ) -> tuple[NDArray[np.uint8], NDArray[np.uint32], int]:
        """Dictionary-encode a column's cells, in some rows or in all.

        Returns the texts, each followed by a NUL; for each row the number of its text from 1, or 0 if the
        cell is empty; and the number of texts. A text may be there more than once.
        """
        if rows is None:
            rows = np.arange(self.rows, dtype=np.int64)
        joined = self.buffer("words", len(self.text), np.uint8)
        codes = self.buffer("codes", len(rows), np.uint32)
        cells = self.text, self.bounds[:, column:], self.bounds.shape[1], rows, len(rows)
        size = _kernel("words", self.quoting)(*cells, trims, joined, codes, np.zeros(TABLE_WORDS, np.uint32))
        return joined[:size], codes, int(codes.max())


def texts_of(joined: NDArray[np.uint8]) -> list[str]:
    """Decode the texts that `Chunk.words` returns."""
    return joined.tobytes().decode().split("\0")[:-1]


def for_each_chunk(layout: Layout, chunks: Sequence[Chunk], visit: Callable[[Chunk], None]) -> int:
    """Call `visit` on each chunk of a file, with up to one thread for each of `chunks`.

    Returns the number of skipped rows that held nothing but delimiters. Of several errors, the one earliest
    in the file is raised.
    """
    errors: dict[int, BaseException] = {}

    def work(chunk: Chunk, idle: list[Chunk]) -> None:
        try:
            while not errors and reader.fill(chunk):
                while idle and not reader.is_done:  # A small file is read sooner than a thread starts.
                    pool.submit(work, idle.pop(), [])
                visit(chunk)
        except BaseException as error:  # Ctrl-C must stop the other threads too.
            errors[chunk.number] = error

    with layout.text.open() as file, ThreadPoolExecutor(len(chunks)) as pool:
        reader = ChunkReader(file, layout)
        work(chunks[0], list(chunks[1:]))
        pool.shutdown()
        if errors:
            raise errors[min(errors)]
    return reader.delimiter_only_rows


class ChunkReader:
    """Reads a file's next rows into a chunk, and finds their cells.

    Threads take turns, since only the text before a line's end says whether that is inside quotes.
    """

    def __init__(self, file: io.BufferedIOBase, layout: Layout) -> None:
        self._file, self._layout = file, layout
        self._quoting = layout.quoting is not False
        self._split = _kernel("split aligned" if layout.delimiter == WHITESPACE else "split", self._quoting)
        self._lock = threading.Lock()
        self._unfinished_row = b""
        self._offset = layout.start
        self._chunk_count = 0
        self.is_done = False
        self.delimiter_only_rows = 0
        for start in range(0, layout.start, READ_BYTES):
            file.read(min(READ_BYTES, layout.start - start))

    def fill(self, chunk: Chunk) -> bool:
        """Put the next rows in `chunk`, and return whether there were any."""
        with self._lock:
            chunk.number = self._chunk_count
            self._chunk_count += 1
            while not self.is_done:
                self.is_done = True  # After an error, no other thread may go on.
                self.is_done = self._read_block(chunk)
                if chunk.rows:
                    return True
            return False

    def _read_block(self, chunk: Chunk) -> bool:
        """Read more text and split it, and return whether the file has ended. No row may be complete yet."""
        layout, carried = self._layout, len(self._unfinished_row)
        wanted = max(CHUNK_BYTES, carried)
        text = chunk.text = chunk.buffer("text", carried + wanted + 1 + 2 * MARGIN, np.uint8)
        text.data[MARGIN : MARGIN + carried] = self._unfinished_row
        count = self._file.readinto(text.data[MARGIN + carried :][:wanted])
        end = MARGIN + carried + count
        is_last = count < wanted
        text[end] = ord("\n")
        stop = end
        if is_last:  # The last row may lack its line's end.
            stop += 1
        elif text[end - 1] == ord("\r"):  # An LF may belong to it.
            stop -= 1
        bounds = chunk.buffer("bounds", 2 * stop, np.uint32)
        results = np.zeros(len(SplitReport), np.int64)
        rows = self._split(text, MARGIN, stop, ord(layout.delimiter), layout.width, bounds, results)
        report = results.tolist()
        chunk.base, chunk.quoting = self._offset - MARGIN, self._quoting
        chunk.bounds = bounds[: rows * (layout.width + 1)].reshape(rows, layout.width + 1)
        self._check(chunk, report, end, is_last)
        self._unfinished_row = text[report[SplitReport.REST] : end].tobytes()
        self._offset = chunk.base + report[SplitReport.REST]
        self.delimiter_only_rows += report[SplitReport.DELIMITER_ONLY_ROWS]
        return is_last

    def _check(self, chunk: Chunk, report: list[int], end: int, is_last: bool) -> None:
        layout = self._layout
        if at := report[SplitReport.UNEVEN_ROW]:
            raise uneven_row_error(layout, chunk.base + at, report[SplitReport.UNEVEN_ROW_CELLS])
        if at := report[SplitReport.BROKEN_QUOTE] or (is_last and report[SplitReport.OPEN_QUOTE]):
            cause = "closes in the middle of a cell" if report[SplitReport.BROKEN_QUOTE] else "never closes"
            raise AdamasError(
                f"{layout.text.place(chunk.base + at)}: a quote opens here and {cause}. "
                'Is the file cut short? A quote inside a quoted cell must be doubled, as in "5"" disk". '
                f"If quotes are plain text in this file, pass {option_with('quoting', False)}."
            )
        at = report[SplitReport.MERGING_QUOTE]
        if at and layout.quoting is None and _quote_hides_rows(chunk, layout, at):
            raise AdamasError(
                f"{layout.text.place(chunk.base + at)}: a quote opens here and takes in the following lines, "
                f"which look like rows. If quotes are plain text here, pass {option_with('quoting', False)}. "
                f"If those lines are one cell, pass {option_with('quoting', True)}."
            )
        # Only the first row can have begun in an earlier block.
        if chunk.rows and chunk.bounds[0, -1] - chunk.bounds[0, 0] > MAX_ROW_BYTES + 1:
            raise long_row_error(layout.text, chunk.offset(0, 0))
        if end - report[SplitReport.REST] > MAX_ROW_BYTES + 1:
            raise long_row_error(layout.text, chunk.base + report[SplitReport.REST])


def _quote_hides_rows(chunk: Chunk, layout: Layout, at: int) -> bool:
    """Return whether each line of the row with a quote at this position would be a row by itself."""
    row = int(np.searchsorted(chunk.bounds[:, -1], at))
    if row == chunk.rows or layout.delimiter == WHITESPACE:  # An unfinished row is checked in the next chunk.
        return False
    text = chunk.text[chunk.bounds[row, 0] + 1 : chunk.bounds[row, -1]].tobytes().decode()
    lines = [line.split(layout.delimiter) for line in re.split("[\r\n]+", text)]
    if any(len(cells) != layout.width for cells in lines):
        return False
    if layout.delimiter in "\t|":
        return True
    # Sentences have commas too, so the lines must also have the numbers or labels that rows have.
    rows = [chunk.cells(number) for number in range(min(chunk.rows, 200))]
    quoted_column = int(np.searchsorted(chunk.bounds[row], at)) - 1
    for column in set(range(layout.width)) - {quoted_column}:
        known = {cells[column] for cells in rows}
        has_values = all(map(is_value, known - {""}))
        candidates = (cells[column].strip() for cells in lines)
        if not all(word in known or (has_values and is_value(word)) for word in candidates):
            return False
    return True


def uneven_row_error(layout: Layout, offset: int, cells: int) -> AdamasError:
    """Return the error for the row at this offset, which has too few or too many cells."""
    expected = layout.width if cells != layout.width else len(layout.names)
    question = (
        "Is it cut short?" if cells < expected else f"Does a cell with {layout.delimiter!r} lack quotes?"
    )
    advice = (
        f"if the table was misjudged, set {option_name('delimiter')}, {option_name('skip_lines')}, "
        f"{option_name('skip_footer')} or {option_with('quoting', False)}"
    )
    if layout.table_start is not None:
        line = layout.text.line(layout.table_start)
        advice = f"if the table starts at line {line}, pass {option_with('skip_lines', line - 1)}; {advice}"
    return AdamasError(
        f"{layout.text.place(offset)}: the row has {cells} {'cell' if cells == 1 else 'cells'}, but the "
        f"table has {expected}. {question} Mend or remove it; or, {advice}."
    )
