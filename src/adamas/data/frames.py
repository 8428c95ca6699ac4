"""Going through a lazy table in bounded memory, and making one from a stream of frames."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import polars as pl
from polars.io.plugins import register_io_source

from adamas.errors import AdamasError


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn Polars' errors into ours. `doing` is such as "read a.parquet"."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise AdamasError(f"Cannot {doing}: {reason}.") from None


def frames(table: pl.LazyFrame, rows: int = 1 << 15) -> Iterator[pl.DataFrame]:
    """The table's rows in order, in frames of at most `rows`. None is empty."""
    with explained("read the table"):
        for frame in table.collect_batches(chunk_size=rows):
            if frame.height:
                yield from frame.iter_slices(rows)


def from_frames(
    schema: pl.Schema, read: Callable[[list[str] | None], Iterator[pl.DataFrame]]
) -> pl.LazyFrame:
    """A table that calls `read` each time that it runs, with the only columns needed, or None for all."""

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, most: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for frame in read(columns or None):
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

    return register_io_source(source, schema=schema)
