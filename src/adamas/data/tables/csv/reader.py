"""Reading files into one table: a pass over them on all threads, and then replays from the spool."""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from adamas.cancellation import raise_if_cancelled
from adamas.data.decoding import Text, warn_of_code_pages
from adamas.data.tables.column_names import MissingColumnError, respelled
from adamas.data.tables.csv.chunks import Chunk, Cutter, uneven
from adamas.data.tables.csv.columns import Column
from adamas.data.tables.csv.conventions import Conventions, with_conventions
from adamas.data.tables.csv.footer import WithoutFooter
from adamas.data.tables.csv.layout import Layout, layout_of
from adamas.data.tables.csv.options import CsvOptions
from adamas.data.tables.csv.pieces import Numbers, texts_of
from adamas.data.tables.csv.places import numbered_row, with_places
from adamas.data.tables.csv.spool import Spool
from adamas.data.tables.csv.text import text_of
from adamas.data.tables.csv.totals import LastRow, totals_message
from adamas.data.tables.csv.type_inference import Decision, Evidence, Left, evidence_of, report, settled
from adamas.data.tables.frames import from_frames
from adamas.devices.cpu.system import thread_count
from adamas.errors import AdamasError, DataWarning
from adamas.process_group import SINGLE_PROCESS, ProcessGroup

_MOST_THREADS = 8  # More would only wait for their turn to cut a chunk.


@dataclass(frozen=True)
class _File:
    layout: Layout
    columns: dict[str, Column]
    last_row: LastRow | None


@dataclass(frozen=True)
class ParsedFiles:
    schema: pl.Schema
    conventions: Conventions
    _files: list[_File]

    def frames(
        self, number: int, names: list[str] | None, narrow: Collection[str] = ()
    ) -> Iterator[pl.DataFrame]:
        """The rows of one file. The `narrow` columns are left as they are stored."""
        columns = [self._files[number].columns[name] for name in names or self.schema]
        for piece in sorted(columns[0].pieces):
            yield pl.DataFrame(
                [
                    c.undivided(piece) if c.name in narrow else c.series(piece, self.schema[c.name])
                    for c in columns
                ]
            )

    def place(self, number: int, row: int) -> str:
        """The file and line of a row of one file, which is read again to find it."""
        layout, chunk, before = self._files[number].layout, Chunk(), 0
        with layout.text.open() as file:
            cutter = Cutter(file, layout)
            while cutter.fill(chunk):
                if row < before + chunk.rows:
                    return layout.text.place(chunk.offset(row - before, 0))
                before += chunk.rows
        return f"{layout.text.path}, row {row + 1:,}"  # It has been cut short since it was read.

    def table(self) -> pl.LazyFrame:
        """The rows of all the files, in order."""
        table = from_frames(
            self.schema,
            partial(self._replay, ()),
            self._narrow,
            row_count=sum(next(iter(f.columns.values())).row_count for f in self._files),
        )
        return with_places(with_conventions(table, self.conventions), self._place_in_table)

    def _place_in_table(self, row: int) -> str:
        before = 0
        for number, file in enumerate(self._files):
            if row < before + (count := next(iter(file.columns.values())).row_count):
                return self.place(number, row - before)
            before += count
        return numbered_row(row)

    def _replay(self, narrow: Collection[str], names: list[str] | None) -> Iterator[pl.DataFrame]:
        for number in range(len(self._files)):
            yield from self.frames(number, names, narrow)

    def _narrow(self, names: Collection[str]) -> tuple[pl.LazyFrame, dict[str, float]]:
        schema = self.schema
        each = {name: set().union(*(file.columns[name].divisors for file in self._files)) for name in names}
        divisors = {
            n: min(own) for n, own in each.items() if len(own) == 1 and min(own) and schema[n] == pl.Float64
        }
        narrowed = pl.Schema(schema | dict.fromkeys(divisors, pl.Float32))
        return from_frames(narrowed, partial(self._replay, divisors)), divisors


def read_csv(
    paths: Sequence[Path | Text], options: CsvOptions, ranks: ProcessGroup = SINGLE_PROCESS
) -> pl.LazyFrame:
    return parse_files(paths, options, ranks).table()


def parse_files(
    paths: Sequence[Path | Text], options: CsvOptions, ranks: ProcessGroup = SINGLE_PROCESS
) -> ParsedFiles:
    """Every cell is read and checked before this returns.

    Each rank passes its own files, or none, and gets the columns and types that all ranks' files call for.
    """
    for name, dtype in options.types.items():
        others = (pl.String, pl.Categorical, pl.Boolean, pl.Date, pl.Datetime)
        if not (dtype.is_integer() or dtype.is_float() or isinstance(dtype, others)):
            raise AdamasError(
                f"The type of {name!r} must be Polars' String, Categorical, Boolean, Date or Datetime, "
                f"or one of its integers or floats, but is {dtype!r}."
            )
    chunks = [Chunk() for _ in range(min(thread_count(), _MOST_THREADS))]
    files: list[_File] = []
    left: Left = {}
    code_page = options.conventions.encoding if options.conventions else None

    def read_all() -> tuple[Layout, str | None, dict[str, Evidence]] | None:
        texts = []
        for path in paths:
            texts.append(
                text := path if isinstance(path, Text) else text_of(path, options.encoding, code_page)
            )
            text = WithoutFooter(text, options.skip_footer) if options.skip_footer else text
            files.append(_read(text, files[0].layout if files else None, options, spool, chunks))
        warn_of_code_pages(texts)
        for file in files:
            marks = set(file.layout.decimals)
            mark = marks.pop() if len(marks) == 1 else None
            left.update(settled([*file.columns.values()], options, file.layout.delimiter, mark))
        if not files:
            return None
        columns = {name: [file.columns[name] for file in files] for name in files[0].columns}
        evidence = {name: evidence_of({c: left[c] for c in own}) for name, own in columns.items()}
        return files[0].layout, texts[0].encoding, evidence

    def finish_all() -> str | None:
        """The message about any row of totals."""
        for file in files:
            _recover_words(file, schema, chunks)
        spool.finish()
        checked = files if options.skip_footer is None else []
        return next(filter(None, (_totals(file, schema, chunks) for file in checked)), None)

    with closing(Spool()) as spool:
        if not (found := [each for each in ranks.on_each("reading CSV files", read_all) if each]):
            raise AdamasError("Expected at least one file to read, but there is none.")
        first, encoding, _ = found[0]
        for layout, _, _ in found[1:] if options.columns is None else ():
            _require(first.names, layout)
            _require(layout.names, first)
        decision = Decision(left, [evidence for _, _, evidence in found], options, ranks)
        schema = decision.schema
        report(next(filter(None, ranks.on_each("reading text again", finish_all)), None), options, ranks)
        decision.check()

    return ParsedFiles(schema, _with_layout(decision.conventions(), first, encoding, options), files)


def _with_layout(
    cells: Conventions, layout: Layout, encoding: str | None, options: CsvOptions
) -> Conventions:
    return replace(
        cells,
        header=layout.has_header,
        names=tuple(layout.names),
        replaced_header=tuple(layout.header) if layout.header and options.names else (),
        delimiter=layout.delimiter,
        quoting=layout.quoting,
        skip_lines=int(options.skip_lines) if options.skip_lines else None,
        encoding=None if encoding is None or encoding.startswith(("utf", "ascii")) else encoding,
    )


def _read(text: Text, first: Layout | None, options: CsvOptions, spool: Spool, chunks: list[Chunk]) -> _File:
    layout = layout_of(text, options)
    places = {name: index for index, name in enumerate(layout.names)}
    names = options.columns or (first or layout).names
    wanted = [*(options.columns or ()), *options.types, *options.dates]
    spellings = respelled(wanted, layout.names, options.training_columns)
    places |= {name: places[own] for name, own in spellings.items()}
    _require([name for name in names if name not in spellings], layout)
    if options.columns is None:
        _require(layout.names, first or layout)
    _require([name for name in wanted if name not in spellings and (first is None or name in names)], layout)
    columns = [Column(name, layout, places[name], options, spool) for name in names]
    last_rows: dict[int, LastRow] = {}

    def add(chunk: Chunk) -> None:
        raise_if_cancelled()
        last_rows[chunk.number] = LastRow(chunk.offset(-1, 0), chunk.cells(-1))
        last_rows.pop(chunk.number - 1, None)
        for spare in range(len(layout.names), layout.width):
            _, codes, count = chunk.words(spare, chunk.all_rows(), trims=True)
            if count:
                raise uneven(layout, chunk.offset(int(np.argmax(codes > 0)), 0), layout.width)
        by_mark, others = dict[str | None, list[Column]](), list[Column]()
        for column in columns:
            (by_mark.setdefault(column.decimal, []) if column.wants_numbers else others).append(column)
        for mark, numeric in by_mark.items():
            values, tallies = chunk.numbers([column.index for column in numeric], mark)
            for number, column in enumerate(numeric):
                column.add_numbers(chunk, values[number], tallies[number])
        for column in others:
            column.add_words(chunk)

    hollow_rows = _scan(layout, chunks, add)
    layout.warn()
    if hollow_rows:
        note = f"{text.path} has rows of nothing but delimiters, which were skipped: {hollow_rows:,} in all."
        warnings.warn(note, DataWarning, stacklevel=2)
    last_row = last_rows[max(last_rows)] if last_rows else None
    for column in columns:
        column.last_row = last_row.offset if last_row else 0
    return _File(layout, {column.name: column for column in columns}, last_row)


def _totals(file: _File, schema: pl.Schema, chunks: list[Chunk]) -> str | None:
    if (last := file.last_row) is None:
        return None

    def count(index: int) -> int:
        counts = []

        def add(chunk: Chunk) -> None:
            joined, codes, _ = chunk.words(index, chunk.all_rows(), trims=True)
            is_same = np.array([False, *(text.strip() == last.cells[index] for text in texts_of(joined))])
            counts.append(int(is_same[codes].sum()))

        _scan(file.layout, chunks, add)
        return sum(counts)

    return totals_message(file.layout.text, last, list(file.columns.values()), schema, count)


def _require(names: Sequence[str], layout: Layout) -> None:
    present = set(layout.names)
    if absent := [name for name in names if name not in present]:
        listed = ", ".join(map(repr, layout.names[:50])) + (", and more" if layout.names[50:] else "")
        lacking = ", ".join(map(repr, absent[:10]))
        message = f"{layout.text.path} has no column {lacking}. Its columns are {listed}."
        raise MissingColumnError(message, layout.names)


def _recover_words(file: _File, schema: pl.Schema, chunks: list[Chunk]) -> None:
    """A column that turned out to be text needs its numbers as they were written, such as 1.50."""
    columns = [
        column
        for column in file.columns.values()
        if schema[column.name] == pl.String and column.has_number_pieces
    ]

    def add(chunk: Chunk) -> None:
        for column in columns:
            piece = column.pieces.get(chunk.number)
            if isinstance(piece, Numbers) and piece.values.count == chunk.rows:
                column.add_words(chunk)

    if columns:
        _scan(file.layout, chunks, add)
    if any(column.has_number_pieces for column in columns):
        raise AdamasError(
            f"{file.layout.text.path} changed while it was read. Try again once it is complete."
        )


def _scan(layout: Layout, chunks: list[Chunk], add: Callable[[Chunk], None]) -> int:
    """Call `add` on each chunk of the file, and count the hollow rows. Of several errors, the first wins."""
    errors: dict[int, BaseException] = {}

    def work(chunk: Chunk, idle: list[Chunk]) -> None:
        try:
            while not errors and cutter.fill(chunk):
                while idle and not cutter.is_done:  # A small file is read sooner than a thread starts.
                    pool.submit(work, idle.pop(), [])
                add(chunk)
        except BaseException as error:  # Ctrl-C must stop the other threads too.
            errors[chunk.number] = error

    with layout.text.open() as file, ThreadPoolExecutor(len(chunks)) as pool:
        cutter = Cutter(file, layout)
        work(chunks[0], chunks[1:])
        pool.shutdown()
        if errors:
            raise errors[min(errors)]
    return cutter.hollow_rows
