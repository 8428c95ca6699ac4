"""One CSV file: the pass that stores its columns, and the few things for which it is read again."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from adamas.cancellation import raise_if_cancelled
from adamas.data.tables.column_names import MissingColumnError, respelled
from adamas.data.tables.csv.chunks import Chunk, ChunkReader, for_each_chunk, texts_of, uneven_row_error
from adamas.data.tables.csv.columns import CsvColumn, NumberBlock
from adamas.data.tables.csv.layout import Layout
from adamas.data.tables.csv.spool import Spool
from adamas.data.tables.options import ReadOptions
from adamas.errors import AdamasError, DataWarning


@dataclass(frozen=True)
class LastRow:
    offset: int
    cells: list[str]


class CsvFile:
    """The wanted columns of one file. `first` is the layout of the table's first file, if this is not it."""

    def __init__(self, layout: Layout, first: Layout | None, options: ReadOptions, spool: Spool) -> None:
        self.layout = layout
        self.last_row: LastRow | None = None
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
        last_rows: dict[int, LastRow] = {}

        def visit(chunk: Chunk) -> None:
            raise_if_cancelled()
            last_rows[chunk.number] = LastRow(chunk.offset(-1, 0), chunk.cells(-1))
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
            self.last_row = last_rows[max(last_rows)]
            for column in self.columns.values():
                column.last_row_offset = self.last_row.offset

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
            yield pl.DataFrame(
                [
                    c.stored_series(number) if c.name in narrow else c.series(number, schema[c.name])
                    for c in columns
                ]
            )


def require_columns(wanted: Sequence[str], path: Path, present: Sequence[str]) -> None:
    """Raise if a file, which has the `present` columns, lacks any of the wanted ones."""
    known = set(present)
    if absent := [name for name in wanted if name not in known]:
        listed = ", ".join(map(repr, present[:50])) + (", and more" if present[50:] else "")
        lacking = ", ".join(map(repr, absent[:10]))
        raise MissingColumnError(f"{path} has no column {lacking}. Its columns are {listed}.", present)
