"""The rows of a table that one rank has."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from adamas.data.tables.frames import frames
from adamas.errors import AdamasError
from adamas.process_group import SINGLE_PROCESS, ProcessGroup


def rows_before(table: pl.LazyFrame, ranks: ProcessGroup) -> int:
    """How many the earlier ranks have."""
    if ranks.count == 1:
        return 0
    names = table.collect_schema().names()[:1]
    counts = ranks.on_each("counting rows", lambda: sum(part.height for part in frames(table, columns=names)))
    return sum(counts[: ranks.rank])


class Portion:
    def __init__(
        self, table: pl.LazyFrame, ranks: ProcessGroup = SINGLE_PROCESS, first: int | None = None
    ) -> None:
        self.table, self.ranks = table, ranks
        self._first = rows_before(table, ranks) if first is None else first

    def number_of(self, row: int) -> int:
        """Its number among the rows of all the files."""
        return self._first + row

    @contextmanager
    def numbering(self) -> Iterator[None]:
        """An error's row gets that number."""
        try:
            yield
        except AdamasError as error:
            if not (found := re.match(r"Row ([\d,]*\d)", str(error))):
                raise
            number = self.number_of(int(found[1].replace(",", "")))
            raise AdamasError(f"Row {number}{str(error)[found.end() :]}") from None
