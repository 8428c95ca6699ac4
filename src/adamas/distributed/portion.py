"""`Portion`: the consecutive rows of a table that one rank has."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from adamas.data.tables.frames import frames
from adamas.errors import AdamasError, RowError, renumbering_rows
from adamas.process_group import SINGLE_PROCESS, ProcessGroup


def rows_before(table: pl.LazyFrame, ranks: ProcessGroup) -> int:
    """Return how many rows the earlier ranks have, given this rank's. Every rank must call this."""
    if ranks.count == 1:
        return 0
    names = table.collect_schema().names()[:1]
    counts = ranks.on_each(
        "counting rows", lambda: sum(frame.height for frame in frames(table, columns=names))
    )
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

    @contextmanager
    def numbering(self) -> Iterator[None]:
        try:
            with renumbering_rows(self.number_of):
                yield
        except RowError:
            raise
        except AdamasError as error:  # OLD
            if not (found := re.match(r"Row ([\d,]*\d)", str(error))):
                raise
            number = self.number_of(int(found[1].replace(",", "")))
            raise AdamasError(f"Row {number}{str(error)[found.end() :]}") from None
