"""Reading files into one table: a pass over them on all threads, and then replays from the spool."""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from adamas.data.csv.chunks import Chunk, Cutter, uneven
from adamas.data.csv.columns import Column
from adamas.data.csv.layout import Layout, layout_of
from adamas.data.csv.options import CsvOptions
from adamas.data.csv.pieces import Numbers
from adamas.data.csv.readings import Reading
from adamas.data.csv.spool import Spool
from adamas.data.csv.text import text_of
from adamas.data.csv.verdicts import Evidence, doubt_about_text, evidence_of, settled, type_of
from adamas.data.decoding import Text, warn_of_code_pages
from adamas.data.frames import from_frames
from adamas.devices.cpu.system import thread_count
from adamas.errors import AdamasError, DataWarning
from adamas.ranks.apart import on_each, stop_if_another_failed
from adamas.ranks.group import ALONE, Ranks

_MOST_THREADS = 8  # More would only wait for their turn to cut a chunk.


@dataclass(frozen=True)
class _File:
    layout: Layout
    columns: dict[str, Column]


def read_csv(paths: Sequence[Path | Text], options: CsvOptions, ranks: Ranks = ALONE) -> pl.LazyFrame:
    """The rows of all the files, in order. Every cell is read and checked before this returns.

    Each rank passes its own files, or none, and gets the columns and types that all ranks' files call for.
    """
    chunks = [Chunk() for _ in range(min(thread_count(), _MOST_THREADS))]
    files: list[_File] = []
    left: dict[Column, list[Reading]] = {}

    def read_all() -> tuple[Layout, dict[str, Evidence]] | None:
        for path in paths:
            text = path if isinstance(path, Text) else text_of(path, options.encoding)
            files.append(_read(text, files[0].layout if files else None, options, spool, chunks))
        warn_of_code_pages([file.layout.text for file in files])
        for file in files:
            left.update(settled([*file.columns.values()]))
        if not files:
            return None
        columns = {name: [file.columns[name] for file in files] for name in files[0].columns}
        return files[0].layout, {n: evidence_of({c: left[c] for c in own}) for n, own in columns.items()}

    def recover_all() -> None:
        for file in files:
            _recover_words(file, schema, chunks)

    with closing(Spool()) as spool:
        if not (found := [each for each in on_each(ranks, "reading CSV files", read_all) if each]):
            raise AdamasError("Expected at least one file to read, but there is none.")
        for layout, _ in found[1:] if options.columns is None else ():
            _require(found[0][0].names, layout)
            _require(layout.names, found[0][0])
        schema = _decide(files, left, [evidence for _, evidence in found], ranks)
        on_each(ranks, "reading text again", recover_all)
        spool.finish()

    def narrow(names: Collection[str]) -> tuple[pl.LazyFrame, dict[str, float]]:
        each = {name: set().union(*(file.columns[name].divisors for file in files)) for name in names}
        divisors = {
            n: min(own) for n, own in each.items() if len(own) == 1 and min(own) and schema[n] == pl.Float64
        }
        return from_frames(
            pl.Schema(schema | dict.fromkeys(divisors, pl.Float32)), partial(replay, divisors)
        ), divisors

    def replay(narrow: Collection[str], names: list[str] | None) -> Iterator[pl.DataFrame]:
        for file in files:
            columns = [file.columns[name] for name in names or schema]
            for number in sorted(columns[0].pieces):
                yield pl.DataFrame(
                    [
                        c.undivided(number) if c.name in narrow else c.series(number, schema[c.name])
                        for c in columns
                    ]
                )

    return from_frames(schema, partial(replay, ()), narrow)


def _read(text: Text, first: Layout | None, options: CsvOptions, spool: Spool, chunks: list[Chunk]) -> _File:
    layout = layout_of(text, options)
    places = {name: index for index, name in enumerate(layout.names)}
    names = options.columns or (first or layout).names
    _require(names, layout)
    if options.columns is None:
        _require(layout.names, first or layout)
    _require([name for name in options.types if first is None or name in names], layout)
    columns = [Column(name, layout, places[name], options, spool) for name in names]

    totals: dict[int, int | None] = {}

    def add(chunk: Chunk) -> None:
        stop_if_another_failed()
        totals[chunk.number] = _total_row(chunk)
        for spare in range(len(layout.names), layout.width):
            _, codes, count = chunk.words(spare, np.arange(chunk.rows), trims=True)
            if count:
                raise uneven(layout, chunk.offset(int(np.argmax(codes > 0)), 0), layout.width)
        numeric, others = list[Column](), list[Column]()
        for column in columns:
            (numeric if column.wants_numbers else others).append(column)
        values, tallies = chunk.numbers([column.index for column in numeric], layout.decimal)
        for number, column in enumerate(numeric):
            column.add_numbers(chunk, values[number], tallies[number])
        for column in others:
            column.add_words(chunk)

    hollow_rows = _scan(layout, chunks, add)
    layout.warn()
    if hollow_rows:
        note = f"{text.path} has rows of nothing but delimiters, which were skipped: {hollow_rows:,} in all."
        warnings.warn(note, DataWarning, stacklevel=2)
    if totals and (offset := totals[max(totals)]):
        note = f"{text.place(offset)} looks like a row of totals, but was read as data. If it is, remove it."
        warnings.warn(note, DataWarning, stacklevel=2)
    return _File(layout, {column.name: column for column in columns})


def _total_row(chunk: Chunk) -> int | None:
    """The offset of the last row, if it is labelled as a spreadsheet's sum."""
    before, stop = chunk.bounds[-1, :2]
    label = chunk.text[before + 1 : stop].tobytes().strip(b' ":').lower()
    return chunk.offset(-1, 0) if label in (b"total", b"totals", b"grand total") else None


def _require(names: Sequence[str], layout: Layout) -> None:
    present = set(layout.names)
    if absent := [name for name in names if name not in present]:
        listed = ", ".join(map(repr, layout.names[:50])) + (", and more" if layout.names[50:] else "")
        raise AdamasError(
            f"{layout.text.path} has no column {', '.join(map(repr, absent[:10]))}. Its columns are {listed}."
        )


def _decide(
    files: list[_File], left: dict[Column, list[Reading]], evidence: list[dict[str, Evidence]], ranks: Ranks
) -> pl.Schema:
    schema, doubts = pl.Schema(), {}
    for name in evidence[0]:
        columns = [file.columns[name] for file in files]
        if (dtype := type_of(shown := [each[name] for each in evidence])) is None:
            doubts[name] = doubt_about_text(columns, shown)
        schema[name] = dtype = pl.String() if dtype is None else dtype
        for column in columns:
            column.reading = next((reading for reading in left[column] if reading.dtype == dtype), None)
    everyones = ranks.gather("choosing columns' types", doubts)
    for name in doubts if ranks.rank == 0 else ():
        if doubt := next(filter(None, (theirs[name] for theirs in everyones)), None):
            warnings.warn(doubt, DataWarning, stacklevel=2)
    return schema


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
                column.add_words(chunk, judges=False)

    if columns:
        _scan(file.layout, chunks, add)
    if any(column.has_number_pieces for column in columns):
        raise AdamasError(
            f"{file.layout.text.path} changed while it was read. Try again once it is complete."
        )


def _scan(layout: Layout, chunks: list[Chunk], add: Callable[[Chunk], None]) -> int:
    """Call `add` on each chunk of the file, and count the hollow rows. Of several errors, the first wins."""
    errors: dict[int, BaseException] = {}

    def work(chunk: Chunk) -> None:
        try:
            while not errors and cutter.fill(chunk):
                add(chunk)
        except BaseException as error:  # Ctrl-C must stop the other threads too.
            errors[chunk.number] = error

    with layout.text.open() as file, ThreadPoolExecutor(len(chunks)) as pool:
        cutter = Cutter(file, layout)
        for chunk in chunks[1:]:
            pool.submit(work, chunk)
        work(chunks[0])
        pool.shutdown()
        if errors:
            raise errors[min(errors)]
    return cutter.hollow_rows
