"""`Portion`: the consecutive rows of a table that one rank has."""

from contextlib import AbstractContextManager

import polars as pl

from adamas.data.tables.table import frames
from adamas.errors import renumbering_rows
from adamas.process_group import SINGLE_PROCESS, ProcessGroup


def rows_before(table: pl.LazyFrame, ranks: ProcessGroup) -> int:
    """Return how many rows the earlier ranks have, given this rank's. Every rank must call this."""
    if ranks.count == 1:
        return 0
    names = table.collect_schema().names()[:1]
    counts = ranks.on_each("counting rows", lambda: sum(map(len, frames(table, columns=names))))
    return sum(counts[: ranks.rank])


class Portion:
    """This rank's rows of a table. Unless the number of the `first` is given, all ranks count their rows."""

    def __init__(
        self, table: pl.LazyFrame, ranks: ProcessGroup = SINGLE_PROCESS, first: int | None = None
    ) -> None:
        self.table = table
        self.ranks = ranks
        self._first = rows_before(table, ranks) if first is None else first

    def number_of(self, row: int) -> int:
        """Return the number in the whole table of this rank's row."""
        return self._first + row

    def numbering(self) -> AbstractContextManager[None]:
        """Return a context in which a `RowError` gets its row's number in the whole table."""
        return renumbering_rows(self.number_of)
