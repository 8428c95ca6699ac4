"""Making a lazy table safe to read more than once.

A Polars query may return other rows, or another order, each time it runs: a group-by, a join and an unseeded
sample all do. Nothing public in Polars says which queries those are. So a table is streamed only if the code
that made it has set `Table.is_ordered`, and any other table is run once and its result is kept.
"""

import io
import mmap
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import polars as pl

from adamas.data.tables.table import Table, explained, frames, from_frames

_MAX_BYTES_IN_MEMORY = 64 << 20


def is_ordered(source: object) -> bool:
    """Return whether a source is an ordered `Table`, or is no query at all, such as a path or a frame."""
    if isinstance(source, list | tuple):
        return all(map(is_ordered, source))
    return not isinstance(source, pl.LazyFrame) or Table.of(source).is_ordered


def ordered(query: pl.LazyFrame) -> Table:
    """Return an ordered table as it is. Run any other, and keep its result in memory or a temporary file."""
    table = Table.of(query)
    if table.is_ordered:
        return table
    return Table.of(_result_of(table), conventions=table.conventions, is_ordered=True)


def _result_of(table: Table) -> pl.LazyFrame:
    with explained("read the table"):
        schema = table.collect_schema()
    remaining, kept, size = frames(table), [], 0
    for frame in remaining:
        kept.append(frame)
        size += int(frame.estimated_size())
        # Python objects cannot be written to a file.
        if size > _MAX_BYTES_IN_MEMORY and pl.Object not in schema.dtypes():
            return _in_temporary_file(schema, chain(kept, remaining))
    return pl.concat(kept).lazy() if kept else pl.LazyFrame(schema=schema)


def _in_temporary_file(schema: pl.Schema, result: Iterable[pl.DataFrame]) -> Table:
    """Write the frames to a file with no name, which is deleted with the last query that reads it."""
    offsets = [0]
    with (
        explained("keep the query's result in a temporary file (see TMPDIR)"),
        tempfile.TemporaryFile() as file,
    ):
        for frame in result:
            buffer = io.BytesIO()
            frame.write_ipc(buffer)
            offsets.append(offsets[-1] + file.write(buffer.getbuffer()))
        file.flush()
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def read(columns: list[str] | None) -> Iterator[pl.DataFrame]:
        return (pl.read_ipc(memory[start:stop], columns=columns) for start, stop in pairwise(offsets))

    return from_frames(schema, read)
