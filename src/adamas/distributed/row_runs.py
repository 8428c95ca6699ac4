"""Sharing out the rows of a table that every rank has whole. Each gets a run of them."""

import zlib
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import polars as pl

from adamas.data.tables.frames import explained, frames, from_frames
from adamas.distributed.division import Division
from adamas.distributed.portion import Portion
from adamas.errors import AdamasError

_ADVICE = (
    "A lazy query with unique, group_by, join, or a sort with ties, has no fixed order. Give those "
    "maintain_order, or save the rows and pass the files."
)


class _Mark(NamedTuple):
    """Of a table's first rows, however they were cut into frames."""

    rows: int = 0
    checksum: int = 0

    def after(self, frame: pl.DataFrame) -> "_Mark":
        with explained("read the table"):
            hashes = frame.hash_rows().to_numpy()
        return _Mark(self.rows + frame.height, zlib.crc32(hashes.data, self.checksum))


def own_run(table: pl.LazyFrame, names: list[str], division: Division, *, is_query: bool) -> Portion:
    """It refuses tables that differ in these columns. A query may give other rows each time that it runs."""
    ranks, marks, whole = division.ranks, [_Mark()], table.collect_schema()
    schema = pl.Schema({name: whole[name] for name in names})

    def mark_all() -> _Mark:
        for frame in frames(table, columns=names):
            marks.append(marks[-1].after(frame))
        return marks[-1]

    ends = ranks.on_each("comparing tables", mark_all)
    sizes = {"tables' numbers of rows": f"{marks[-1].rows:,}", "tables' types": repr(dict(schema))}
    ranks.agree("comparing tables", sizes)
    if other := next((rank for rank, end in enumerate(ends) if end != ends[0]), None):
        ranks.refuse(
            f"Ranks 0 and {other} differ in their tables' rows, or the order of those. Every rank must pass "
            f"the same.{f' {_ADVICE}' * is_query}"
        )
    own = division.of_rows(marks[-1].rows)
    if not is_query:
        return Portion(table.slice(own.start, len(own)), ranks, own.start)
    end = next(mark for mark in marks if mark.rows >= own.stop)
    return Portion(from_frames(schema, lambda _: _again(table, names, own, end)), ranks, own.start)


def _again(table: pl.LazyFrame, names: list[str], own: range, end: _Mark) -> Iterator[pl.DataFrame]:
    """Polars would plan each rank's slice of a query anew, and so lose some rows and repeat others."""
    if not own:
        return
    mark = _Mark()
    with closing(frames(table, columns=names)) as parts:
        while mark.rows < end.rows and (frame := next(parts, None)) is not None:
            start, mark = mark.rows, mark.after(frame.head(end.rows - mark.rows))
            if start < own.stop and own.start < mark.rows:
                yield frame[max(own.start - start, 0) : own.stop - start]
    if mark != end:
        raise AdamasError(f"The table gave other rows, or another order, when it was read again. {_ADVICE}")
