"""`Table`, the lazy table that the library passes around, and iterating over one in bounded memory."""

import atexit
import functools
import math
import threading
import time
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from adamas.cancellation import raise_if_cancelled
from adamas.data.forks import check_polars_usable
from adamas.data.tables.conventions import Conventions
from adamas.errors import AdamasError

ReadFrames = Callable[[list[str] | None], Iterator[pl.DataFrame]]
"""Yields a table's rows, with at least the named columns, or with all of them for None."""
Place = Callable[[int], str]
"""Maps a row's index to where it came from, such as "a.csv, line 7", for messages."""
Narrow = Callable[[Collection[str]], tuple["Table", Mapping[str, float]]]
"""Implements `Table.narrowed`."""
Reread = Callable[[Mapping[str, Any]], "Table"]
"""Reads a table's files again, with these types for the columns that the user gave no type."""

ROW_NUMBER = "adamas: row number"
"""The name by which a condition of `Table.where` refers to each row's index."""

_IS_KEPT = "adamas: is kept"
_MIN_FRAME_ROWS = 4096
_QUERIES_KEEPING_CONVENTIONS = (
    *("filter", "remove", "drop_nulls", "drop_nans", "unique", "sort", "reverse", "head", "tail", "slice"),
    *("select", "drop", "rename", "cast", "with_columns", "with_row_index", "join"),
)


def numbered_row(row: int) -> str:
    """Return the place of a row that has no file or line."""
    return f"Row {row + 1:,}"


class Table(pl.LazyFrame):
    """A Polars LazyFrame, together with what Adamas knows about its rows. It is never changed once made.

    A table that `from_frames` made has a frame source, which `frames` calls directly: that is the fast path.
    Polars gives any query of a `Table` this class too, but with the defaults below, since a query may change
    the rows. Only the conventions carry over, and only through the usual queries. `where` and `only` keep
    the fast path and the order as well.
    """

    conventions: Conventions | None = None
    """How the table's files were written, so that a pipeline fitted on it reads later files alike."""
    is_ordered: bool = False
    """Whether it is known to give the same rows in the same order every time. See `row_order`."""
    reread: Reread | None = None
    place: Place = staticmethod(numbered_row)
    """Gives the file and line of a row, or else its number. It may read the file again."""
    _read: ReadFrames | None = None
    _narrow: Narrow | None = None
    _row_count: int | None = None

    @staticmethod
    def of(
        query: pl.LazyFrame,
        *,
        conventions: Conventions | None = None,
        is_ordered: bool = False,
        reread: Reread | None = None,
    ) -> "Table":
        """Return the query as a `Table`, which knows all that the query knew and what the arguments add."""
        if isinstance(query, Table) and not (conventions or is_ordered or reread):
            return query
        table = Table.__new__(Table)
        vars(table).update(vars(query))
        table.conventions = conventions or table.conventions
        table.is_ordered = is_ordered or table.is_ordered
        table.reread = reread or table.reread
        return table

    def count_rows(self) -> int:
        """Return the number of rows, without a pass over them if the reader has counted them."""
        if self._read is None:
            with explained("read the table"):
                return int(self.select(pl.len()).collect(engine="streaming").item())
        if self._row_count is not None:
            return self._row_count
        return sum(frame.height for frame in frames(self.only(self.collect_schema().names()[:1])))

    def narrowed(self, names: Collection[str]) -> tuple["Table", Mapping[str, float]]:
        """Return the table with some of these Float64 columns as they are stored, and a divisor for each.

        The CSV reader stores short decimals as whole float32 numbers. A caller that does the division in its
        own loop saves a pass over twice the memory.
        """
        return self._narrow(names) if self._narrow else (self, {})

    def only(self, names: Sequence[str]) -> "Table":
        """Return these columns, as `select` would, but keeping the fast path."""
        chosen, schema = list(names), self.collect_schema()
        if (read := self._read) is None or not chosen:
            return Table.of(select_by_name(self, chosen), is_ordered=self.is_ordered)

        def narrow(wanted: Collection[str]) -> tuple[Table, Mapping[str, float]]:
            table, divisors = self.narrowed(wanted)
            return table.only(chosen), divisors

        return from_frames(
            pl.Schema({name: schema[name] for name in chosen}),
            lambda columns: (frame[columns or chosen] for frame in read(columns or chosen)),
            conventions=self.conventions,
            is_ordered=self.is_ordered,
            place=self.place,
            narrow=narrow,
            row_count=self._row_count,
        )

    def where(self, condition: pl.Expr) -> "Table":
        """Return the rows that meet a condition, as `filter` would, but keeping the fast path.

        The condition must be elementwise, and refer to columns by name. `ROW_NUMBER` is one such name.
        """
        tested = list(dict.fromkeys(condition.meta.root_names()))
        if (read_all := self._read) is None:
            numbered = self.with_row_index(ROW_NUMBER) if ROW_NUMBER in tested else self
            # Polars would pickle a bare filter to hand it to a frame source, which needs cloudpickle.
            query = numbered.with_columns(condition.alias(_IS_KEPT)).filter(pl.col(_IS_KEPT))
            return Table.of(query.drop(ROW_NUMBER, _IS_KEPT, strict=False), is_ordered=self.is_ordered)
        schema = self.collect_schema()
        stored = [name for name in tested if name != ROW_NUMBER]

        def read(columns: list[str] | None) -> Iterator[pl.DataFrame]:
            wanted, start = columns or schema.names(), 0
            for frame in read_all(list(dict.fromkeys([*wanted, *stored]))):
                numbers = pl.int_range(start, start + frame.height, eager=True).alias(ROW_NUMBER)
                is_kept = pl.DataFrame([numbers, *map(frame.get_column, stored)]).select(condition)
                start += frame.height
                yield frame[wanted].filter(is_kept.to_series())

        def narrow(wanted: Collection[str]) -> tuple[Table, Mapping[str, float]]:
            table, divisors = self.narrowed([name for name in wanted if name not in stored])
            return table.where(condition), divisors

        return from_frames(
            schema, read, conventions=self.conventions, is_ordered=self.is_ordered, narrow=narrow
        )


def _keeping_conventions(method: Callable[..., pl.LazyFrame]) -> Callable[..., Table]:
    @functools.wraps(method)
    def query(table: Table, /, *args: Any, **kwargs: Any) -> Table:
        return Table.of(method(table, *args, **kwargs), conventions=table.conventions)

    return query


for _name in _QUERIES_KEEPING_CONVENTIONS:
    setattr(Table, _name, _keeping_conventions(getattr(pl.LazyFrame, _name)))


def select_by_name(table: pl.LazyFrame, names: Sequence[str]) -> pl.LazyFrame:
    """Select columns by their exact names, although Polars takes a name such as `*` for a pattern."""
    indices = {name: index for index, name in enumerate(table.collect_schema())}
    return table.select(pl.nth([indices[name] for name in names]))


def from_frames(
    schema: pl.Schema,
    read: ReadFrames,
    *,
    conventions: Conventions | None = None,
    is_ordered: bool = False,
    place: Place = numbered_row,
    narrow: Narrow | None = None,
    row_count: int | None = None,
) -> Table:
    """Return a table that calls `read` each time that it runs. `Table` describes the other arguments."""
    check_polars_usable()

    def read_for_polars(
        columns: list[str] | None, predicate: pl.Expr | None, rows_left: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        for frame in _exit_guard.watch(read(columns or None)):
            if rows_left is not None:
                frame = frame.head(rows_left)
                rows_left -= frame.height
            if predicate is not None:
                frame = frame.filter(predicate)
            if columns is not None:
                # Selecting no columns would lose the number of rows, which a row index still needs.
                frame = frame.select(columns) if columns else frame.drop(frame.columns)
            yield frame
            if rows_left == 0:
                return

    query = register_io_source(read_for_polars, schema=schema)
    table = Table.of(query, conventions=conventions, is_ordered=is_ordered)
    table.place = place
    table._read, table._narrow, table._row_count = read, narrow, row_count
    return table


def frames(
    table: pl.LazyFrame, rows: int = 1 << 15, columns: list[str] | None = None
) -> Generator[pl.DataFrame, None, None]:
    """Yield the table's rows in order, in frames of 1 to `rows` rows, with only `columns` if it is given."""
    with explained("read the table"), closing(_raw_frames(table, columns)) as raw:
        waiting: list[pl.DataFrame] = []
        count = 0
        # Cutting frames evenly would copy them, so they keep their sizes, and only small ones are joined.
        for frame in raw:
            raise_if_cancelled()
            waiting.append(frame if columns in (None, frame.columns) else frame.select(columns))
            count += frame.height
            if count >= min(rows, _MIN_FRAME_ROWS):
                joined = waiting[-1] if count == frame.height else pl.concat(waiting)
                slices = math.ceil(count / rows)
                yield from joined.iter_slices(math.ceil(count / slices))
                waiting, count = [], 0
        if count:
            yield pl.concat(waiting)


def _raw_frames(table: pl.LazyFrame, columns: list[str] | None) -> Generator[pl.DataFrame, None, None]:
    if isinstance(table, Table) and table._read:
        yield from table._read(columns)
    else:
        yield from _exit_guard.run(table if columns is None else table.select(columns))


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn an error of Polars into "Cannot DOING: reason.", where `doing` is such as "read a.parquet"."""
    check_polars_usable()
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise AdamasError(f"Cannot {doing}: {reason}.") from None


class _ExitGuard:
    """Stops unfinished queries when Python exits.

    Polars reads ahead on its own threads, and aborts the process if one of them calls a frame source while
    the interpreter is shutting down.
    """

    _QUIET_SECONDS = 0.1
    _MAX_WAIT_SECONDS = 10

    def __init__(self) -> None:
        self._queries: dict[object, Iterator[pl.DataFrame]] = {}
        self._reads_in_progress: set[object] = set()
        self._last_read = -math.inf
        self._is_exiting = threading.Event()

    def run(self, query: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        """Yield a query's frames. Only this object refers to the running query, so that it can drop it."""
        key = object()
        self._queries[key] = query.collect_batches()
        try:
            while (frame := next(self._queries.get(key, iter(())), None)) is not None:
                yield frame
        finally:
            self._queries.pop(key, None)

    def watch(self, source: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Pass on the frames that Polars asks of a frame source, noting when it does."""
        key = object()
        while not self._is_exiting.is_set():
            self._reads_in_progress.add(key)
            try:
                frame = next(source, None)
            finally:
                self._last_read = time.monotonic()
                self._reads_in_progress.discard(key)
            if frame is None:
                return
            yield frame
        raise AdamasError("Python is exiting, so the table cannot be read to its end.")

    def stop(self) -> None:
        """Drop every running query, and wait until Polars has stopped calling frame sources."""
        self._is_exiting.set()
        if self._queries:
            self._queries.clear()
            self._last_read = time.monotonic()
        deadline = time.monotonic() + self._MAX_WAIT_SECONDS
        while time.monotonic() < deadline and (
            self._reads_in_progress or time.monotonic() < self._last_read + self._QUIET_SECONDS
        ):
            time.sleep(0.005)


_exit_guard = _ExitGuard()
atexit.register(_exit_guard.stop)
