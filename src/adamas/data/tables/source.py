"""What a format's reader returns: one file or table in memory, as a schema and a stream of frames."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from adamas.data.decoding import TextFile

FRAME_BYTES = 8 << 20
FRAME_ROWS = 1 << 16
"""A reader's frames should stay within both limits."""

ReadColumns = Callable[[list[str]], Iterator[pl.DataFrame]]


@dataclass(frozen=True)
class TableSource:
    """One of the files or tables in memory that are bound into a table."""

    schema: Mapping[str, pl.DataType]
    read: ReadColumns
    """Yields frames with the named columns, whose types may be narrower than the schema's."""
    untyped: Collection[str] = ()
    """The text columns that may hold numbers or dates, because the format has no other way to store them."""
    place: Callable[[int], str] = "row {:,}".format
    """Turns a row's index into its location for messages, such as "row 12"."""
    text: TextFile | None = None
    """The file as text, if its encoding was detected."""

    # `TableReader` sets these two, so a format's reader leaves them out.
    name: str = ""
    markers: Sequence[str] = ()
    """The markers of missing values that `read` has not applied."""

    def with_aliases(self, aliases: Mapping[str, str]) -> "TableSource":
        """Return the source with a further name for some columns. `aliases` maps each name to its column."""

        def read(columns: list[str]) -> Iterator[pl.DataFrame]:
            for frame in self.read(list({aliases.get(name, name) for name in columns})):
                yield pl.DataFrame({name: frame[aliases.get(name, name)] for name in columns})

        added = {alias: self.schema[name] for alias, name in aliases.items() if name in self.schema}
        schema = {**self.schema, **added}
        untyped = {name for name in schema if aliases.get(name, name) in self.untyped}
        return replace(self, schema=schema, read=read, untyped=untyped)

    def with_constants(self, values: Mapping[str, str | None]) -> "TableSource":
        """Return the source with further text columns, each of which has one value in every row."""

        def read(columns: list[str]) -> Iterator[pl.DataFrame]:
            stored = [name for name in columns if name not in values]
            for frame in self.read(stored or list(self.schema)[:1]):  # Any column gives the number of rows.
                added = [pl.Series(name, [value], pl.String) for name, value in values.items()]
                yield frame.hstack([column.new_from_index(0, frame.height) for column in added])[columns]

        return replace(self, schema={**self.schema, **dict.fromkeys(values, pl.String())}, read=read)


def rows_per_frame(row_bytes: int) -> int:
    """Return how many rows of this size a frame should have."""
    return min(max(FRAME_BYTES // max(row_bytes, 1), 1), FRAME_ROWS)
