"""Making a lazy table safe to read more than once.

A Polars query may return other rows, or another order, each time it runs: a group-by, a join and an unseeded
sample all do. Nothing public in Polars says which queries those are. So a table is streamed only if the code
that made it has marked it as ordered, and any other table is run once and its result is kept.
"""

import io
import mmap
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import polars as pl

from adamas.data.tables.attributes import TableAttribute
from adamas.data.tables.frames import explained, frames, from_frames

_MAX_BYTES_IN_MEMORY = 64 << 20
_ordered = TableAttribute[bool]()


def mark_ordered(table: pl.LazyFrame) -> pl.LazyFrame:
    """Declare that `table` gives the same rows in the same order every time, and return it.

    The mark belongs to this object. A query built on it, even a filter, needs its own mark.
    """
    return _ordered.set(table, True)


def is_ordered(table: object) -> bool:
    """Whether `table` is a marked lazy table, or a source that is no query, such as a path or a frame."""
    if isinstance(table, list | tuple):
        return all(map(is_ordered, table))
    return not isinstance(table, pl.LazyFrame) or bool(_ordered.get(table))


def ordered(table: pl.LazyFrame) -> pl.LazyFrame:
    """The table itself if it is marked. Otherwise its result, in memory or, if large, in a temporary file."""
    if is_ordered(table):
        return table
    with explained("read the table"):
        schema = table.collect_schema()
    parts, kept, size = frames(table), [], 0
    for part in parts:
        kept.append(part)
        size += int(part.estimated_size())
        # Python objects cannot be written to a file.
        if size > _MAX_BYTES_IN_MEMORY and pl.Object not in schema.dtypes():
            return mark_ordered(_in_temporary_file(schema, chain(kept, parts)))
    return mark_ordered(pl.concat(kept).lazy() if kept else pl.LazyFrame(schema=schema))


def _in_temporary_file(schema: pl.Schema, parts: Iterable[pl.DataFrame]) -> pl.LazyFrame:
    """The file has no name, so it is deleted with the last query that reads it, or with the process."""
    offsets = [0]
    with (
        explained("keep the query's result in a temporary file (see TMPDIR)"),
        tempfile.TemporaryFile() as file,
    ):
        for part in parts:
            part.write_ipc(buffer := io.BytesIO())
            offsets.append(offsets[-1] + file.write(buffer.getbuffer()))
        file.flush()
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def read(columns: list[str] | None) -> Iterator[pl.DataFrame]:
        return (pl.read_ipc(memory[start:stop], columns=columns) for start, stop in pairwise(offsets))

    return from_frames(schema, read)
