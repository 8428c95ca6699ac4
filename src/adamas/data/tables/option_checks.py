"""Checking the values of reading options, whether a caller passed them or a stored pipeline has them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import polars as pl

from adamas.data.tables.messages import shown
from adamas.errors import AdamasError

WHITESPACE = " "
"""The delimiter that stands for any run of spaces and tabs."""

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": WHITESPACE, "whitespace": WHITESPACE}


def check_dialect(options: Mapping[str, Any]) -> None:
    """Check the options that say how text is laid out and spelled. Any of them may be absent or None."""
    for option in ("header", "day_first", "quoting"):
        _require(option, options.get(option), isinstance(options.get(option), bool), "True or False")
    decimal, thousands = options.get("decimal"), options.get("thousands")
    _require("decimal", decimal, decimal in (".", ","), "'.' or ','")
    separators = [mark for mark in ".,'_ \u00a0\u202f\u2019" if mark != decimal]
    wanted = "a comma, point, apostrophe, underscore or space, other than the decimal mark"
    _require("thousands", thousands, thousands in separators, wanted)
    for option in ("skip_lines", "skip_footer"):
        lines: Any = options.get(option)
        _require(option, lines, _is_whole(lines) and lines >= 0, "a whole number of at least 0")
    year: Any = options.get("max_year")
    _require("max_year", year, _is_whole(year) and 1000 <= year <= 9999, "a year of four digits")
    encoding = options.get("encoding")
    _require("encoding", encoding, _is_encoding(encoding), "a name such as 'utf-8' or 'cp1252'")


def checked_names(option: str, given: object) -> tuple[str, ...] | None:
    """Return one or more distinct column names as a tuple, or None if there are none."""
    names = _as_tuple(given)
    _require(option, given, all(isinstance(name, str) and name for name in names), "a list of names")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise AdamasError(f"The option {option} has {repeated[0]!r} more than once. Name each column once.")
    return names or None


def checked_markers(given: object) -> tuple[str | float, ...]:
    """Return one or more markers of missing values as a tuple."""
    markers = _as_tuple(given)
    are_valid = all(isinstance(marker, str | Real) and not isinstance(marker, bool) for marker in markers)
    _require("missing", given, are_valid, "a list of words and numbers, such as ['n.d.', -999]")
    return markers


def checked_delimiter(given: Any) -> str | None:
    """Return a delimiter's character, given that or its name."""
    mark = _DELIMITER_NAMES.get(given, given) if isinstance(given, str) else given
    is_mark = isinstance(mark, str) and len(mark) == 1 and mark.isascii() and not mark.isalnum()
    wanted = "one ASCII mark such as ';', or 'tab' or 'whitespace'"
    _require("delimiter", given, is_mark and mark not in '"\r\n\0', wanted)
    return None if mark is None else str(mark)


def checked_types(given: object) -> dict[str, pl.DataType]:
    """Return a Polars type for each column, given those or Python's types."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise AdamasError(f"types should be a dict such as {{'id': pl.String}}, but is {shown(given)}.")
    types = {}
    for name, wanted in given.items():
        try:
            dtype = pl.Series(dtype=pl.Null if wanted is None else wanted).dtype
        except (TypeError, ValueError, pl.exceptions.PolarsError):
            dtype = pl.Null()
        if dtype in (pl.Null, pl.Object):
            raise AdamasError(
                f"The type of {name!r} should be int, float, str, bool or one of Polars' such as pl.Float32, "
                f"but is {shown(wanted)}."
            )
        types[str(name)] = dtype
    return types


def _require(option: str, value: object, is_valid: bool, wanted: str) -> None:
    if value is not None and not is_valid:
        raise AdamasError(f"The option {option} must be {wanted}, but is {value!r}.")


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_encoding(name: Any) -> bool:
    try:
        "a".encode(name)
    except (LookupError, TypeError, ValueError):
        return False
    return True


def _as_tuple(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else (value,)
