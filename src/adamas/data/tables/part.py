"""What every format's reader is asked for, and what it gives."""

import reprlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches

import polars as pl

from adamas.data.tables.column_names import MissingColumnError
from adamas.data.tables.csv.sample import MAX_COLUMNS
from adamas.errors import AdamasError

FRAME_BYTES = 8 << 20
FRAME_ROWS = 1 << 16


@dataclass(frozen=True)
class Request:
    columns: Sequence[str] | None
    types: Mapping[str, pl.DataType]
    missing: Sequence[str]
    dates: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        """The columns that a source must have."""
        return [*(self.columns or ()), *self.types, *self.dates]

    def renamed(self, spellings: Mapping[str, str]) -> "Request":
        """The request for a source that has other names for some columns."""
        return Request(
            list(dict.fromkeys(spellings.get(name, name) for name in self.columns or ())) or None,
            {spellings.get(name, name): kind for name, kind in self.types.items()},
            self.missing,
            [spellings.get(name, name) for name in self.dates],
        )

    def without(self, names: Collection[str]) -> "Request":
        """The request for a source that need not have these columns."""
        return Request(
            [name for name in self.columns or () if name not in names] or None,
            {name: kind for name, kind in self.types.items() if name not in names},
            self.missing,
            [name for name in self.dates if name not in names],
        )

    def choose(self, present: Iterable[str]) -> list[str]:
        """The columns to read, of those that a source has."""
        names = list(present)
        known = set(names)
        if len(known) < len(names):
            raise AdamasError(f"it has two columns named {Counter(names).most_common(1)[0][0]!r}.")
        for name in self.names:
            if name not in known:
                close = get_close_matches(name, names, 1)
                hint = f" Did you mean {close[0]!r}?" if close else ""
                message = f"it has no column {name!r}. Its columns are {listed(names)}.{hint}"
                raise MissingColumnError(message, names)
        chosen = list(self.columns or names)
        if not chosen:
            raise AdamasError("it has no columns.")
        check_width(len(chosen))
        return chosen


@dataclass(frozen=True)
class Part:
    """One file or table in memory."""

    schema: Mapping[str, pl.DataType]
    read: Callable[[list[str]], Iterator[pl.DataFrame]]
    """Frames with these columns. Their types may be narrower than the schema's."""
    untyped: Collection[str] = ()
    """The text columns that may hold numbers or dates, because the format has no other way to store them."""
    place: Callable[[int], str] = "row {:,}".format
    """Where the row with an index is, for messages."""

    def with_aliases(self, aliases: Mapping[str, str]) -> "Part":
        """The part with a further name for some columns. `aliases` maps each such name to its column."""

        def read(columns: list[str]) -> Iterator[pl.DataFrame]:
            for frame in self.read(list({aliases.get(name, name) for name in columns})):
                yield pl.DataFrame({name: frame[aliases.get(name, name)] for name in columns})

        schema = {**self.schema, **{alias: self.schema[name] for alias, name in aliases.items()}}
        return Part(schema, read, {n for n in schema if aliases.get(n, n) in self.untyped}, self.place)


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise AdamasError(f"its {columns:,} columns are past the limit of {MAX_COLUMNS:,}.")


def selected(table: pl.LazyFrame, names: Sequence[str]) -> pl.LazyFrame:
    """By place, since Polars takes a name such as `*` or `^a$` for a pattern."""
    places = {name: place for place, name in enumerate(table.collect_schema())}
    return table.select(pl.nth([places[name] for name in names]))


def rows_per_frame(row_bytes: int) -> int:
    return min(max(FRAME_BYTES // max(row_bytes, 1), 1), FRAME_ROWS)


def listed(names: Sequence[str], most: int = 40) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest


def shown(value: object) -> str:
    return reprlib.repr(value)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Put the source's name before an error, which is a clause such as "it has no columns."."""
    try:
        yield
    except AdamasError as error:
        if not str(error).startswith("Cannot read "):
            error.args = (f"Cannot read {name}: {error}",)
        raise
    except OSError as error:
        raise AdamasError(f"Cannot read {name}: {error.strerror or error}.") from None


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Round a library's decoder, which on damaged bytes may raise an exception of any class."""
    try:
        yield
    except (AdamasError, Warning):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        raise AdamasError(f"it is truncated or damaged, or is not {kind} ({reason_of(error)}).") from None


def reason_of(error: BaseException) -> str:
    """Another library's message, shortened to fit inside one of ours."""
    return " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
