"""What every format's reader is asked for, and what it gives."""

import reprlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches

import polars as pl

from adamas.data.csv.sample import MAX_COLUMNS
from adamas.errors import AdamasError

FRAME_BYTES = 8 << 20
FRAME_ROWS = 1 << 16


@dataclass(frozen=True)
class Request:
    columns: Sequence[str] | None
    types: Mapping[str, pl.DataType]
    missing: Sequence[str]

    def choose(self, present: Iterable[str]) -> list[str]:
        """The columns to read, of those that a source has."""
        names = list(present)
        known = set(names)
        if len(known) < len(names):
            raise AdamasError(f"it has two columns named {Counter(names).most_common(1)[0][0]!r}.")
        for name in (*(self.columns or ()), *self.types):
            if name not in known:
                close = get_close_matches(name, names, 1)
                hint = f" Did you mean {close[0]!r}?" if close else ""
                raise AdamasError(f"it has no column {name!r}. Its columns are {listed(names)}.{hint}")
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
        if str(error).startswith("Cannot read "):
            raise
        raise AdamasError(f"Cannot read {name}: {error}") from None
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
        reason = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        raise AdamasError(f"it is truncated or damaged, or is not {kind} ({reason}).") from None
