"""Going through a lazy table in bounded memory, and making one from a stream of frames."""

import atexit
import math
import threading
import time
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import NamedTuple

import polars as pl
from polars.io.plugins import register_io_source

from adamas.cancellation import raise_if_cancelled
from adamas.data.forks import check_polars_usable
from adamas.data.tables.attributes import TableAttribute
from adamas.errors import AdamasError

Read = Callable[[list[str] | None], Iterator[pl.DataFrame]]
Narrow = Callable[[Collection[str]], tuple[pl.LazyFrame, Mapping[str, float]]]


class _Own(NamedTuple):
    read: Read
    narrow: Narrow | None


_FEW_ROWS = 4096
_QUIET_SECONDS = 0.1
_SECONDS_TO_END = 10
_queries: dict[object, Iterator[pl.DataFrame]] = {}
_own_tables = TableAttribute[_Own]()
_reading: set[object] = set()
_last_read = -math.inf
_is_ending = threading.Event()


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn Polars' errors into ours. `doing` is such as "read a.parquet"."""
    check_polars_usable()
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise AdamasError(f"Cannot {doing}: {reason}.") from None


def frames(
    table: pl.LazyFrame, rows: int = 1 << 15, columns: list[str] | None = None
) -> Generator[pl.DataFrame, None, None]:
    """The table's rows in order, in frames of at most `rows`. None is empty."""
    with explained("read the table"), closing(_parts(table, columns)) as parts:
        waiting: list[pl.DataFrame] = []
        count = 0
        # Parts keep the size that they come in, since cutting them evenly would copy them. Only crumbs join.
        for part in parts:
            raise_if_cancelled()
            waiting.append(part if columns in (None, part.columns) else part.select(columns))
            if (count := count + part.height) >= min(rows, _FEW_ROWS):
                joined = waiting[-1] if count == part.height else pl.concat(waiting)
                slices = math.ceil(count / rows)
                yield from joined.iter_slices(math.ceil(count / slices))
                waiting, count = [], 0
        if count:
            yield pl.concat(waiting)


def _parts(table: pl.LazyFrame, columns: list[str] | None) -> Generator[pl.DataFrame, None, None]:
    if own := _own_tables.get(table):  # Polars would only pass its frames on.
        yield from own.read(columns)
        return
    _queries[key := object()] = (table if columns is None else table.select(columns)).collect_batches()
    try:
        while (frame := next(_queries.get(key, iter(())), None)) is not None:
            yield frame
    finally:
        _queries.pop(key, None)


def narrowed(table: pl.LazyFrame, names: Collection[str]) -> tuple[pl.LazyFrame, Mapping[str, float]]:
    """The table with any of these columns that it keeps as float32 left so, and the divisor of each.

    That spares a reader who can do the division a pass over twice the memory.
    """
    own = _own_tables.get(table)
    return own.narrow(names) if own and own.narrow else (table, {})


def from_frames(schema: pl.Schema, read: Read, narrow: Narrow | None = None) -> pl.LazyFrame:
    """A table that calls `read` each time that it runs, with the only columns needed, or None for all."""
    check_polars_usable()

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, most: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for frame in _watched(read(columns or None)):
            if most is not None:
                frame = frame.head(most)
                most -= frame.height
            frame = frame if predicate is None else frame.filter(predicate)
            if columns is not None:
                # Selecting no columns would lose the number of rows, which a row index still needs.
                frame = frame.select(columns) if columns else frame.drop(frame.columns)
            yield frame
            if most == 0:
                return

    return _own_tables.set(register_io_source(source, schema=schema), _Own(read, narrow))


def _watched(parts: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    global _last_read
    while not _is_ending.is_set():
        _reading.add(key := object())
        try:
            frame = next(parts, None)
        finally:
            _last_read = time.monotonic()
            _reading.discard(key)
        if frame is None:
            return
        yield frame
    raise AdamasError("Python is exiting, so the table cannot be read to its end.")


@atexit.register
def _wind_down() -> None:
    """A query that was left unfinished reads ahead, and aborts the process if it calls a dying Python."""
    global _last_read
    _is_ending.set()
    if _queries:
        _queries.clear()
        _last_read = time.monotonic()
    deadline = time.monotonic() + _SECONDS_TO_END
    while time.monotonic() < deadline and (_reading or time.monotonic() < _last_read + _QUIET_SECONDS):
        time.sleep(0.005)
