"""Reading CSV files as one table: one pass that stores and types their columns, and then replays."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from adamas.data.decoding import TextFile, warn_of_code_pages
from adamas.data.tables.cells.inference import Evidence, TypeInference, resolve_conventions
from adamas.data.tables.conventions import Conventions
from adamas.data.tables.csv.chunks import Chunk
from adamas.data.tables.csv.file import CsvFile, require_columns, totals_message
from adamas.data.tables.csv.layout import Layout, layout_of
from adamas.data.tables.csv.spool import Spool
from adamas.data.tables.csv.text import drop_footer, text_of
from adamas.data.tables.options import ReadOptions
from adamas.data.tables.table import Table, from_frames, numbered_row
from adamas.devices.cpu.system import thread_count
from adamas.errors import AdamasError

_MAX_THREADS = 8  # More would only wait for their turn to read a chunk.
_OTHER_TYPES = (pl.String, pl.Categorical, pl.Boolean, pl.Date, pl.Datetime)


class CsvReader(TypeInference):
    """Some CSV files, or sheets as CSV text, which are typed together.

    That matters because 00123 in one file makes text of 1.50 in another. `files` and `table` give the rows
    once the inference is complete.
    """

    def __init__(self, sources: Sequence[Path | TextFile], options: ReadOptions) -> None:
        super().__init__(options)
        for name, dtype in options.types.items():
            if not (dtype.is_integer() or dtype.is_float() or isinstance(dtype, _OTHER_TYPES)):
                raise AdamasError(
                    f"The type of {name!r} must be Polars' String, Categorical, Boolean, Date or Datetime, "
                    f"or one of its integers or floats, but is {dtype!r}."
                )
        self.files: list[CsvFile] = []
        self._sources = sources
        self._spool = Spool()
        self._chunks = [Chunk() for _ in range(min(thread_count(), _MAX_THREADS))]

    def scan(self) -> Evidence:
        options, code_page = self.options, self.options.code_page
        for source in self._sources:
            text = source if isinstance(source, TextFile) else text_of(source, options.encoding, code_page)
            if options.skip_footer:
                drop_footer(text, options.skip_footer)
            first = self.files[0].layout if self.files else None
            file = CsvFile(layout_of(text, options), first, options, self._spool)
            file.scan(self._chunks)
            self.files.append(file)
        warn_of_code_pages([file.layout.text for file in self.files])
        if not self.files:
            return Evidence()
        for file in self.files:
            marks = set(file.layout.decimals)
            mark = marks.pop() if len(marks) == 1 else None
            resolve_conventions(list(file.columns.values()), options, file.layout.delimiter, mark)
        self._scans = {name: [file.columns[name] for file in self.files] for name in self.files[0].columns}
        layout = self.files[0].layout
        return Evidence(self._column_evidence(), [(layout.text.path, _conventions_of(layout, options))])

    def choose_types(self, evidence: Evidence) -> None:
        if self.options.columns is None:
            (first_path, first), *others = evidence.layouts
            for path, other in others:
                require_columns(first.names, path, other.names)
                require_columns(other.names, first_path, first.names)
        super().choose_types(evidence)
        for file in self.files:
            file.restore_words(self.schema, self._chunks)
        self._spool.finish()

    def find_problems(self, samples: Mapping[str, Counter[str]]) -> list[str | None]:
        checked = self.files if self.options.skip_footer is None else []
        totals = (totals_message(file, self.schema, self._chunks) for file in checked)
        return [next(filter(None, totals), None), *super().find_problems(samples)]

    def close(self) -> None:
        self._chunks.clear()
        self._spool.close()

    def table(self) -> Table:
        """Return the rows of all the files, in order."""
        return from_frames(
            self.schema,
            partial(self._frames, ()),
            conventions=self.conventions,
            place=self._place,
            narrow=self._narrowed,
            row_count=sum(file.row_count for file in self.files),
        )

    def _frames(self, narrow: Collection[str], names: list[str] | None) -> Iterator[pl.DataFrame]:
        for file in self.files:
            yield from file.frames(self.schema, names, narrow)

    def _place(self, row: int) -> str:
        rows_before = 0
        for file in self.files:
            if row < rows_before + file.row_count:
                return file.place(row - rows_before)
            rows_before += file.row_count
        return numbered_row(row)

    def _narrowed(self, names: Collection[str]) -> tuple[Table, dict[str, float]]:
        """Implement `Table.narrowed`. A column stays narrow if all of its blocks have the same divisor."""
        divisors = {}
        for name in names:
            found = set().union(*(file.columns[name].divisors for file in self.files))
            if len(found) == 1 and 0 not in found and self.schema[name] == pl.Float64:
                divisors[name] = found.pop()
        schema = pl.Schema(self.schema | dict.fromkeys(divisors, pl.Float32))
        return from_frames(schema, partial(self._frames, divisors)), divisors


def _conventions_of(layout: Layout, options: ReadOptions) -> Conventions:
    """Return the conventions that concern a file's layout, and not its cells."""
    encoding = layout.text.encoding
    return Conventions(
        header=layout.header is not None,
        names=tuple(layout.names),
        replaced_header=tuple(layout.header) if layout.header and options.names else (),
        delimiter=layout.delimiter,
        quoting=layout.quoting,
        skip_lines=int(options.skip_lines) if options.skip_lines else None,
        encoding=None if encoding is None or encoding.startswith(("utf", "ascii")) else encoding,
    )
