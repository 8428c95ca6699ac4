"""Dividing the rows of a table in memory, of which every rank has its own copy, into a run for each rank."""

import zlib
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import polars as pl

from adamas.data.tables.table import explained, frames, from_frames
from adamas.distributed.division import Division
from adamas.distributed.portion import Portion
from adamas.errors import AdamasError

_ADVICE = (
    "A lazy query with unique, group_by, join, or a sort with ties, has no fixed order. Give those "
    "maintain_order, or save the rows and pass the files."
)


class _Checksum(NamedTuple):
    """Identifies a table's first rows, however they were cut into frames."""

    rows: int = 0
    crc: int = 0

    def after(self, frame: pl.DataFrame) -> "_Checksum":
        with explained("read the table"):
            hashes = frame.hash_rows().to_numpy()
        return _Checksum(self.rows + frame.height, zlib.crc32(hashes.data, self.crc))


def rows_of_rank(table: pl.LazyFrame, names: list[str], division: Division, *, is_query: bool) -> Portion:
    """Return this rank's rows, or raise on all ranks if their tables differ in the named columns.

    `is_query` means that the table may give other rows each time that it runs, so every pass is checked.
    """
    ranks, all_types = division.ranks, table.collect_schema()
    schema = pl.Schema({name: all_types[name] for name in names})
    checksums = [_Checksum()]  # There is one for the end of each frame.

    def checksum_all() -> _Checksum:
        for frame in frames(table, columns=names):
            checksums.append(checksums[-1].after(frame))
        return checksums[-1]

    by_rank = ranks.on_each("comparing tables", checksum_all)
    row_count = checksums[-1].rows
    ranks.agree(
        "comparing tables", {"tables' numbers of rows": f"{row_count:,}", "tables' types": repr(dict(schema))}
    )
    for rank, checksum in enumerate(by_rank):
        if checksum != by_rank[0]:
            ranks.refuse(
                f"Ranks 0 and {rank} differ in their tables' rows, or the order of those. Every rank must "
                f"pass the same.{f' {_ADVICE}' if is_query else ''}"
            )
    run = division.of_rows(row_count)
    if not is_query:
        return Portion(table.slice(run.start, len(run)), ranks, run.start)
    expected = next(checksum for checksum in checksums if checksum.rows >= run.stop)
    return Portion(from_frames(schema, lambda _: _checked_run(table, names, run, expected)), ranks, run.start)


def _checked_run(
    table: pl.LazyFrame, names: list[str], run: range, expected: _Checksum
) -> Iterator[pl.DataFrame]:
    """Run the query from its start, yield the run's rows, and raise unless the rows so far are as expected.

    Polars would plan each rank's `slice` of a query anew, and so lose some rows and repeat others.
    """
    if not run:
        return
    checksum = _Checksum()
    with closing(frames(table, columns=names)) as remaining:
        while checksum.rows < expected.rows and (frame := next(remaining, None)) is not None:
            start = checksum.rows
            checksum = checksum.after(frame.head(expected.rows - start))
            if start < run.stop and run.start < checksum.rows:
                yield frame[max(run.start - start, 0) : run.stop - start]
    if checksum != expected:
        raise AdamasError(f"The table gave other rows, or another order, when it was read again. {_ADVICE}")
