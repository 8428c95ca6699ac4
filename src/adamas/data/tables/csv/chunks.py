"""Cutting a file into chunks of whole rows, and reading their cells with the native scanner."""

import io
import re
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.data.datasets.streams import CHUNK_BYTES as READ_BYTES
from adamas.data.tables.csv.cell_parsers import is_value
from adamas.data.tables.csv.layout import Layout
from adamas.data.tables.csv.options import WHITESPACE, named, spelled
from adamas.data.tables.csv.sample import MAX_ROW_BYTES, too_long
from adamas.devices.cpu.objects import callable_function
from adamas.errors import AdamasError
from adamas.kernels.cpu.data.csv import MARGIN
from adamas.kernels.cpu.data.csv.numbers import Tally, numbers, powers
from adamas.kernels.cpu.data.csv.split import Report, split
from adamas.kernels.cpu.data.csv.words import TABLE_WORDS, words
from adamas.kernels.language import Builder

CHUNK_BYTES = 16 << 20

_FUNCTIONS: dict[str, tuple[Callable[..., Builder], str]] = {
    "split": (partial(split, aligned=False), "uint8 uint32 int64"),
    "split aligned": (partial(split, aligned=True), "uint8 uint32 int64"),
    "numbers": (numbers, "uint8 uint32 int64 uint64 float64 float64"),
    "words": (words, "uint8 uint32 int64 uint8 uint32 uint32"),
}
"""Each native function's generator, and the types of its arrays."""


@cache
def _native(name: str, quoting: bool) -> Callable[..., int]:
    write, dtypes = _FUNCTIONS[name]
    return callable_function(f"csv {name} {quoting=}", partial(write, quoting=quoting), dtypes)


class Chunk:
    """One thread's rows. Its memory serves again for the next chunk, since fresh pages are slow."""

    def __init__(self) -> None:
        self._rooms: dict[str, NDArray[np.uint8]] = {}
        self.text = np.empty(0, np.uint8)
        self.bounds = np.empty((0, 0), np.uint32)
        self.number = self.base = 0
        """Its place among the chunks, and what to add to a position in `text` for an offset in the file."""
        self.quoting = True

    @property
    def rows(self) -> int:
        return len(self.bounds)

    def room(self, purpose: str, count: int, dtype: Any) -> NDArray[Any]:
        size = count * np.dtype(dtype).itemsize
        if purpose not in self._rooms or len(self._rooms[purpose]) < size:
            self._rooms[purpose] = np.empty(size + size // 4, np.uint8)
        return np.frombuffer(self._rooms[purpose].data, dtype, count)

    def offset(self, row: int, column: int) -> int:
        return self.base + int(self.bounds[row, column]) + 1

    def all_rows(self) -> NDArray[np.int64]:
        return np.arange(self.rows, dtype=np.int64)

    def cells(self, row: int) -> list[str]:
        """One row's cells, without the spaces and quotes round them."""
        ends = self.bounds[row].tolist()
        return [self.text[a + 1 : b].tobytes().decode().strip(' \t"') for a, b in pairwise(ends)]

    def numbers(self, columns: Sequence[int], decimal: str | None) -> tuple[NDArray[np.float64], list[Any]]:
        """The values of each column, and its tallies."""
        values = self.room("values", len(columns) * self.rows, np.float64).reshape(-1, self.rows)
        tallies = np.zeros((len(columns), len(Tally)), np.float64)
        cells = self.text, self.bounds, self.bounds.shape[1], self.rows, np.array(columns, np.int64)
        _native("numbers", self.quoting)(*cells, len(columns), ord(decimal or "0"), powers(), values, tallies)
        return values, tallies.tolist()

    def words(
        self, column: int, rows: NDArray[np.int64], trims: bool
    ) -> tuple[NDArray[np.uint8], NDArray[np.uint32], int]:
        """The texts, each with a NUL after it; the code of each row's text; and how many there are."""
        out = self.room("words", len(self.text), np.uint8)
        codes, table = self.room("codes", len(rows), np.uint32), np.zeros(TABLE_WORDS, np.uint32)
        cells = self.text, self.bounds[:, column:], self.bounds.shape[1], rows, len(rows)
        size = _native("words", self.quoting)(*cells, trims, out, codes, table)
        return out[:size], codes, int(codes.max())


class Cutter:
    """Threads take turns here, since only the text before a line's end says whether it is inside quotes."""

    def __init__(self, file: io.BufferedIOBase, layout: Layout) -> None:
        self._file, self._layout = file, layout
        self._quoting = layout.quoting is not False
        self._split = _native("split aligned" if layout.delimiter == WHITESPACE else "split", self._quoting)
        self._lock = threading.Lock()
        self._rest, self._offset, self._count = b"", layout.start, 0
        self.is_done = False
        self.hollow_rows = 0
        for start in range(0, layout.start, READ_BYTES):
            file.read(min(READ_BYTES, layout.start - start))

    def fill(self, chunk: Chunk) -> bool:
        """Put the next rows in `chunk`, if there are any."""
        with self._lock:
            chunk.number, self._count = self._count, self._count + 1
            while not self.is_done:
                self.is_done = True  # After an error, no other thread may go on.
                if self._cut(chunk):
                    return True
            return False

    def _cut(self, chunk: Chunk) -> bool:
        layout, carried = self._layout, len(self._rest)
        wanted = max(CHUNK_BYTES, carried)
        text = chunk.text = chunk.room("text", carried + wanted + 1 + 2 * MARGIN, np.uint8)
        text.data[MARGIN : MARGIN + carried] = self._rest
        count = self._file.readinto(text.data[MARGIN + carried :][:wanted])
        end, is_last = MARGIN + carried + count, count < wanted
        text[end] = ord("\n")
        # The last row may lack its line's end. Elsewhere, a final CR waits for any LF that belongs to it.
        stop = end + 1 if is_last else end - int(text[end - 1] == ord("\r"))
        bounds, report = chunk.room("bounds", 2 * stop, np.uint32), np.zeros(len(Report), np.int64)
        rows = self._split(text, MARGIN, stop, ord(layout.delimiter), layout.width, bounds, report)
        chunk.base, chunk.quoting = self._offset - MARGIN, self._quoting
        chunk.bounds = bounds[: rows * (layout.width + 1)].reshape(rows, layout.width + 1)
        self._check(chunk, report.tolist(), end, is_last)
        self._rest = text[report[Report.REST] : end].tobytes()
        self._offset = chunk.base + int(report[Report.REST])
        self.hollow_rows += int(report[Report.HOLLOW_ROWS])
        self.is_done = is_last
        return rows > 0

    def _check(self, chunk: Chunk, report: list[int], end: int, is_last: bool) -> None:
        layout = self._layout
        if at := report[Report.UNEVEN_ROW]:
            raise uneven(layout, chunk.base + at, report[Report.CELLS])
        if at := report[Report.BROKEN_QUOTE] or (is_last and report[Report.OPEN_QUOTE]):
            cause = "closes in the middle of a cell" if report[Report.BROKEN_QUOTE] else "never closes"
            raise AdamasError(
                f"{layout.text.place(chunk.base + at)}: a quote opens here and {cause}. "
                'Is the file cut short? A quote inside a quoted cell must be doubled, as in "5"" disk". '
                f"If quotes are plain text in this file, pass {spelled('quoting', False)}."
            )
        if (at := report[Report.MERGING_QUOTE]) and layout.quoting is None and _hides_rows(chunk, layout, at):
            raise AdamasError(
                f"{layout.text.place(chunk.base + at)}: a quote opens here and takes in the following lines, "
                f"which look like rows. If quotes are plain text here, pass {spelled('quoting', False)}. "
                f"If those lines are one cell, pass {spelled('quoting', True)}."
            )
        # Only the first row can have begun in an earlier chunk.
        if chunk.rows and chunk.bounds[0, -1] - chunk.bounds[0, 0] > MAX_ROW_BYTES + 1:
            raise too_long(layout.text, chunk.offset(0, 0))
        if end - report[Report.REST] > MAX_ROW_BYTES + 1:
            raise too_long(layout.text, chunk.base + report[Report.REST])


def _hides_rows(chunk: Chunk, layout: Layout, at: int) -> bool:
    """Whether each line of the row with this quote would be a row by itself."""
    row = int(np.searchsorted(chunk.bounds[:, -1], at))
    if row == chunk.rows or layout.delimiter == WHITESPACE:  # A row that is cut off comes again.
        return False
    text = chunk.text[chunk.bounds[row, 0] + 1 : chunk.bounds[row, -1]].tobytes().decode()
    lines = [line.split(layout.delimiter) for line in re.split("[\r\n]+", text)]
    if any(len(cells) != layout.width for cells in lines):
        return False
    if layout.delimiter in "\t|":
        return True
    # Sentences have commas too, so the lines must also have the numbers or labels that rows have.
    rows = [chunk.cells(number) for number in range(min(chunk.rows, 200))]
    quoted = int(np.searchsorted(chunk.bounds[row], at)) - 1
    for index in set(range(layout.width)) - {quoted}:
        known = {cells[index] for cells in rows}
        has_values = all(map(is_value, known - {""}))
        if not all(c[index].strip() in known or (has_values and is_value(c[index].strip())) for c in lines):
            return False
    return True


def uneven(layout: Layout, offset: int, cells: int) -> AdamasError:
    expected = layout.width if cells != layout.width else len(layout.names)
    question = (
        "Is it cut short?" if cells < expected else f"Does a cell with {layout.delimiter!r} lack quotes?"
    )
    advice = (
        f"if the table was misjudged, set {named('delimiter')}, {named('skip_lines')}, "
        f"{named('skip_footer')} or {spelled('quoting', False)}"
    )
    if layout.table_start is not None:
        line = layout.text.line(layout.table_start)
        advice = f"if the table starts at line {line}, pass {spelled('skip_lines', line - 1)}; {advice}"
    return AdamasError(
        f"{layout.text.place(offset)}: the row has {cells} {'cell' if cells == 1 else 'cells'}, but the "
        f"table has {expected}. {question} Mend or remove it; or, {advice}."
    )
