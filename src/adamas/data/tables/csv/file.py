"""One CSV file: the pass that stores its columns, replaying them, and checking its last row for totals."""

import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from adamas.cancellation import raise_if_cancelled
from adamas.data.tables.cells.parsers import is_number
from adamas.data.tables.column_names import MissingColumnError, respelled
from adamas.data.tables.csv.chunks import Chunk, ChunkReader, for_each_chunk, texts_of, uneven_row_error
from adamas.data.tables.csv.columns import CsvColumn, NumberBlock
from adamas.data.tables.csv.layout import Layout
from adamas.data.tables.csv.spool import Spool
from adamas.data.tables.messages import option_with
from adamas.data.tables.options import ReadOptions
from adamas.errors import AdamasError, DataWarning

_TOTAL = (
    "(?:grand |sub-?|overall )?totals?|sum|summe|gesamt(?:summe|ergebnis)?|insgesamt|(?:eind)?totaal"
    "|total g[eé]n[eé]ral|total geral|totale(?: complessivo)?|totaux|somme|suma|soma|summa|totalt|i alt|razem"
    "|celkem|összesen|yhteensä|toplam|итого|всего|общий итог|разом|合計|総計|總計|合计|总计|합계|총계"
)
_LABEL = re.compile(f"(?:{_TOTAL})[ :.]*")
_LONGER_LABEL = re.compile(rf".*\b(?:{_TOTAL})\b.*")
_MEAN = re.compile("(?:average|avg|mean|mittelwert|durchschnitt|moyenne|media|promedio|среднее|平均)[ :.]*")
_MAX_SUMMED_COLUMNS = 50


class CsvFile:
    """The wanted columns of one file. `first` is the layout of the table's first file, if this is not it."""

    def __init__(self, layout: Layout, first: Layout | None, options: ReadOptions, spool: Spool) -> None:
        self.layout = layout
        self.last_cells: list[str] = []
        self.last_offset = 0
        indices = {name: index for index, name in enumerate(layout.names)}
        spellings = respelled(options.required_columns, layout.names, options.training_columns)
        indices |= {name: indices[spelling] for name, spelling in spellings.items()}
        names = options.columns or (first or layout).names
        require_columns([name for name in names if name not in indices], layout.text.path, layout.names)
        if first is None:
            absent = [name for name in options.required_columns if name not in indices]
            require_columns(absent, layout.text.path, layout.names)
        elif options.columns is None:
            require_columns(layout.names, first.text.path, first.names)
        self.columns = {name: CsvColumn(name, layout, indices[name], options, spool) for name in names}

    @property
    def row_count(self) -> int:
        return next(iter(self.columns.values())).row_count

    def scan(self, chunks: Sequence[Chunk]) -> None:
        """Read and store every cell of the columns."""
        layout = self.layout
        last_rows: dict[int, tuple[int, list[str]]] = {}

        def visit(chunk: Chunk) -> None:
            raise_if_cancelled()
            last_rows[chunk.number] = chunk.offset(-1, 0), chunk.cells(-1)
            last_rows.pop(chunk.number - 1, None)
            for unnamed in range(len(layout.names), layout.width):
                _, codes, count = chunk.words(unnamed, trims=True)
                if count:
                    raise uneven_row_error(layout, chunk.offset(int(np.argmax(codes > 0)), 0), layout.width)
            self._add(chunk)

        skipped = for_each_chunk(layout, chunks, visit)
        for note in layout.notes:
            warnings.warn(note, DataWarning, stacklevel=2)
        if skipped:
            note = f"has rows of nothing but delimiters, which were skipped: {skipped:,} in all."
            warnings.warn(f"{layout.text.path} {note}", DataWarning, stacklevel=2)
        if last_rows:
            self.last_offset, self.last_cells = last_rows[max(last_rows)]
            for column in self.columns.values():
                column.last_row_offset = self.last_offset

    def _add(self, chunk: Chunk) -> None:
        """Store a chunk. One call of the kernel parses all the numbers that have the same decimal mark."""
        by_mark: dict[str | None, list[CsvColumn]] = {}
        others = []
        for column in self.columns.values():
            if column.expects_numbers:
                by_mark.setdefault(column.decimal, []).append(column)
            else:
                others.append(column)
        for mark, columns in by_mark.items():
            values, statistics = chunk.numbers([column.index for column in columns], mark)
            for number, column in enumerate(columns):
                column.add_numbers(chunk, values[number], statistics[number])
        for column in others:
            column.add_words(chunk)

    def restore_words(self, schema: pl.Schema, chunks: Sequence[Chunk]) -> None:
        """Read again the numbers of any column that turned out to be text, to keep spellings like 1.50."""
        columns = [c for name, c in self.columns.items() if schema[name] == pl.String and c.has_number_blocks]

        def visit(chunk: Chunk) -> None:
            for column in columns:
                block = column.blocks.get(chunk.number)
                if isinstance(block, NumberBlock) and block.values.count == chunk.rows:
                    column.add_words(chunk)

        if columns:
            for_each_chunk(self.layout, chunks, visit)
        if any(column.has_number_blocks for column in columns):
            raise AdamasError(
                f"{self.layout.text.path} changed while it was read. Try again once it is complete."
            )

    def count_cells(self, index: int, word: str, chunks: Sequence[Chunk]) -> int:
        """Read the file again, and count the rows that have this word in the column with this index."""
        counts = []

        def visit(chunk: Chunk) -> None:
            joined, codes, _ = chunk.words(index, trims=True)
            is_same = np.array([False, *(text.strip() == word for text in texts_of(joined))])
            counts.append(int(is_same[codes].sum()))

        for_each_chunk(self.layout, chunks, visit)
        return sum(counts)

    def place(self, row: int) -> str:
        """Return the file and line of a row. The file is read again to find it."""
        text, chunk, rows_before = self.layout.text, Chunk(), 0
        with text.open() as file:
            reader = ChunkReader(file, self.layout)
            while reader.fill(chunk):
                if row < rows_before + chunk.rows:
                    return text.place(chunk.offset(row - rows_before, 0))
                rows_before += chunk.rows
        return f"{text.path}, row {row + 1:,}"  # The file has been cut short since it was read.

    def frames(
        self, schema: pl.Schema, names: list[str] | None, narrow: Collection[str] = ()
    ) -> Iterator[pl.DataFrame]:
        """Yield a frame for each chunk, from the spool. The `narrow` columns are left as they are stored."""
        columns = [self.columns[name] for name in names or schema]
        for number in sorted(columns[0].blocks):
            yield pl.DataFrame([c.series(number, schema[c.name], c.name in narrow) for c in columns])


def require_columns(wanted: Sequence[str], path: Path, present: Sequence[str]) -> None:
    """Raise if a file, which has the `present` columns, lacks any of the wanted ones."""
    known = set(present)
    if absent := [name for name in wanted if name not in known]:
        listed = ", ".join(map(repr, present[:50])) + (", and more" if present[50:] else "")
        lacking = ", ".join(map(repr, absent[:10]))
        raise MissingColumnError(f"{path} has no column {lacking}. Its columns are {listed}.", present)


@dataclass(frozen=True)
class _LastValue:
    """How a column's last value compares with the values above it."""

    is_sum: bool = False
    is_mean: bool = False
    is_largest: bool = False
    """Whether it is the largest in magnitude."""
    terms: int = 0
    """The number of values above that are not zero."""
    are_integers: bool = True


def totals_message(file: CsvFile, schema: pl.Schema, chunks: Sequence[Chunk]) -> str | None:
    """Return a message if the file's last row looks like the sums or the means of the other rows."""
    last = file.last_cells
    if not any(map(is_number, last)):
        return None
    numeric = [
        c for name, c in file.columns.items() if schema[name].is_numeric() and is_number(last[c.index])
    ]
    values = [_compare_last(column, schema[column.name]) for column in numeric[:_MAX_SUMMED_COLUMNS]]
    sums = [value for value in values if value.is_sum and value.terms > 1]

    def is_labelled(pattern: re.Pattern[str]) -> bool:
        # A label that other rows have too is a category.
        labels = [index for index, cell in enumerate(last) if pattern.fullmatch(cell.lower()[:100])]
        return any(file.count_cells(index, last[index], chunks) == 1 for index in labels)

    # Small integers add up by chance, as 1, 2 and 3 do, so a row without a label needs more evidence.
    are_mostly_sums = len(sums) > max(1, len(values) // 2)
    has_enough_rows = file.row_count > 2 or (file.row_count == 2 and any(value.is_sum for value in values))
    is_total = (
        any(value.is_largest and value.terms > (4 if value.are_integers else 2) for value in sums)
        or (are_mostly_sums and not all(value.are_integers for value in sums))
        or (are_mostly_sums and "" in last)
        or (are_mostly_sums and all(value.is_largest and value.terms > 2 for value in sums))
        or (has_enough_rows and is_labelled(_LABEL))
        or (bool(sums) and is_labelled(_LONGER_LABEL))
        or (any(value.is_mean and value.terms > 2 for value in values) and is_labelled(_MEAN))
    )
    if not is_total:
        return None
    place = file.layout.text.place(file.last_offset)
    return (
        f"{place} looks like a row of totals, not of data. Drop each file's last line with "
        f"{option_with('skip_footer', 1)}, or keep it with {option_with('skip_footer', 0)}."
    )


@np.errstate(over="ignore", invalid="ignore")
def _compare_last(column: CsvColumn, dtype: pl.DataType) -> _LastValue:
    *earlier_blocks, last_block = sorted(column.blocks)
    values = column.floats(last_block, dtype)
    above, last = values[:-1], float(values[-1])
    # A large file is added up only if its last value stands out, since that takes a pass over the column.
    recent = np.nan_to_num(above[-1000:], posinf=0, neginf=0)
    is_ordinary = abs(last) < max(abs(recent.sum()) / 2, np.abs(recent).max(initial=0))
    if not np.isfinite(last) or (earlier_blocks and is_ordinary):
        return _LastValue()
    total = largest = 0.0
    count = terms = 0
    are_integers = last.is_integer()
    for block in chain([above], (column.floats(number, dtype) for number in earlier_blocks)):
        finite = block[np.isfinite(block)]
        total += finite.sum()
        largest = np.abs(finite).max(initial=largest)
        count += len(finite)
        terms += int(np.count_nonzero(finite))
        are_integers = are_integers and bool((finite == np.rint(finite)).all())
    is_largest = abs(last) > largest
    # A spreadsheet adds up more digits than it shows.
    relative_error = 1e-3 if is_largest and terms > 4 else 1e-9
    tolerance = 0 if are_integers else relative_error * abs(last)
    is_sum = last != 0 and abs(total - last) <= tolerance
    is_mean = count > 0 and abs(total / count - last) <= 0.01 * abs(last)
    return _LastValue(is_sum, is_mean, is_largest, terms, are_integers)
