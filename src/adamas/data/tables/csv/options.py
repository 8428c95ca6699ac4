"""What a caller may say about a file, where detection would fail or be wrong."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import polars as pl

from adamas.errors import AdamasError

if TYPE_CHECKING:
    from adamas.data.tables.csv.conventions import Conventions

WHITESPACE = " "
"""The delimiter that stands for any run of spaces and tabs."""

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": WHITESPACE, "whitespace": WHITESPACE}


def spelled(option: str, value: object) -> str:
    """An option with a value, for messages that Python and the command line share."""
    flag = option.replace("_", "-")
    if isinstance(value, bool):
        negative = "month-first" if option == "day_first" else f"no-{flag}"
        return f"{option}={value} (--{flag if value else negative})"
    return f"{option}={value!r} (--{flag} {value!r})"


def type_flag(column: str, role: str) -> str:
    return f"--type {shlex.quote(f'{column}={role}')}"


def spelled_type(column: str, role: str) -> str:
    """How to give a column one of the roles that `--type` takes."""
    kind = "float" if role == "number" else "str"
    option = f"dates=[{column!r}]" if role == "date" else f"types={{{column!r}: {kind}}}"
    return f"{option} ({type_flag(column, role)})"


def spelled_missing(words: Sequence[str]) -> str:
    return f"missing={list(words)!r} ({' '.join(f'--missing {shlex.quote(word)}' for word in words)})"


def named(option: str) -> str:
    return f"{option}= (--{option.replace('_', '-')})"


@dataclass(frozen=True)
class CsvOptions:
    """Whatever is left out is detected."""

    columns: Sequence[str] | None = None
    """The only columns to read, in this order."""
    types: Mapping[str, Any] = field(default_factory=dict)
    """A Polars type for any column."""
    names: Sequence[str] | None = None
    """A name for every column of the file, in place of any header."""
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    skip_lines: int | None = None
    encoding: str | None = None
    missing: Sequence[str | float] = ()
    """Further markers of a missing value. These count in text columns too."""
    day_first: bool | None = None
    dates: Sequence[str] = ()
    """Columns that must be dates: `Date` or `Datetime`, as their cells have it."""
    max_year: int | None = None
    """The latest year that a two-digit year can mean."""
    skip_footer: int | None = None
    """Lines to drop at the end of each file. 0 keeps a row of totals."""
    quoting: bool | None = None
    """False makes quotes plain text. True confirms that a quoted cell may hold what looks like rows."""
    conventions: "Conventions | None" = None
    """What an earlier read learned. It settles only what the other options and the file leave in doubt."""
    training_columns: Sequence[str] = ()
    """The columns that a pipeline was fitted on. A header may spell these in another case or spacing."""
    unused: Sequence[str] = ()
    """Columns that the caller will not use. Where their cells are in doubt they are text, with no error."""
    lenient: bool = False
    """Warn of stray words, mixed units and totals instead of raising, so that the table can be shown."""

    def __post_init__(self) -> None:
        tidied = {
            "columns": _names("columns", self.columns),
            "names": _names("names", self.names),
            "dates": _names("dates", self.dates) or (),
            "types": _types(self.types or {}),
            "missing": _markers(self.missing),
            "delimiter": _delimiter(self.delimiter),
        }
        for option, value in tidied.items():
            object.__setattr__(self, option, value)
        for option in ("header", "day_first", "quoting"):
            _require(option, value := getattr(self, option), isinstance(value, bool), "True or False")
        _require("decimal", self.decimal, self.decimal in (".", ","), "'.' or ','")
        separators = [mark for mark in ".,'_ \u00a0\u202f\u2019" if mark != self.decimal]
        wanted = "a comma, point, apostrophe, underscore or space, other than the decimal mark"
        _require("thousands", self.thousands, self.thousands in separators, wanted)
        for option in ("skip_lines", "skip_footer"):
            lines = getattr(self, option)
            _require(option, lines, _is_whole(lines) and lines >= 0, "a whole number of at least 0")
        year: Any = self.max_year
        _require("max_year", year, _is_whole(year) and 1000 <= year <= 9999, "a year of four digits")
        _require("encoding", self.encoding, _is_encoding(self.encoding), "a name such as 'utf-8' or 'cp1252'")


def _require(option: str, value: object, is_valid: bool, wanted: str) -> None:
    if value is not None and not is_valid:
        raise AdamasError(f"The option {option} must be {wanted}, but is {value!r}.")


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else (value,)


def _names(option: str, given: object) -> tuple[str, ...] | None:
    names = () if given is None else _listed(given)
    _require(option, given, all(isinstance(name, str) and name for name in names), "a list of names")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise AdamasError(f"The option {option} has {repeated[0]!r} more than once. Name each column once.")
    return names or None


def _markers(given: object) -> tuple[str | float, ...]:
    markers = () if given is None else _listed(given)
    are_valid = all(isinstance(marker, str | Real) and not isinstance(marker, bool) for marker in markers)
    _require("missing", given, are_valid, "a list of words and numbers, such as ['n.d.', -999]")
    return markers


def _delimiter(given: Any) -> str | None:
    mark = _DELIMITER_NAMES.get(given, given) if isinstance(given, str) else given
    is_mark = isinstance(mark, str) and len(mark) == 1 and mark.isascii() and not mark.isalnum()
    wanted = "one ASCII mark such as ';', or 'tab' or 'whitespace'"
    _require("delimiter", given, is_mark and mark not in '"\r\n\0', wanted)
    return None if mark is None else str(mark)


def _is_encoding(name: Any) -> bool:
    try:
        "a".encode(name)
    except (LookupError, TypeError, ValueError):
        return False
    return True


def _types(given: Mapping[str, Any]) -> dict[str, pl.DataType]:
    _require("types", given, isinstance(given, Mapping), "a dict such as {'zip': pl.String}")
    types = {}
    for name, wanted in given.items():
        try:
            dtype = pl.Series(dtype=wanted).dtype
        except (TypeError, ValueError, pl.exceptions.PolarsError):
            dtype = pl.Null()
        others = (pl.String, pl.Categorical, pl.Boolean, pl.Date, pl.Datetime)
        if not (dtype.is_integer() or dtype.is_float() or isinstance(dtype, others)):
            raise AdamasError(
                f"The type of {name!r} must be Polars' String, Categorical, Boolean, Date or Datetime, "
                f"or one of its integers or floats, but is {wanted!r}."
            )
        types[name] = dtype
    return types
