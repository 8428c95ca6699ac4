"""The ways in which a column's words can be read as something other than text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import polars as pl

from adamas.data.tables.csv.date_cells import (
    COMPACT,
    DATE_SCREEN,
    SERIAL,
    ZONED,
    DateFormat,
    day_formats,
    month_formats,
    to_dates,
)
from adamas.data.tables.csv.number_cells import NUMBER_SCREEN, number_pattern, to_numbers

_ERRORS_BY_LANGUAGE = (
    "DIV/0! VALUE! REF! NAME? NUM! NULL! N/A SPILL! CALC! ERROR! FIELD! BLOCKED! UNKNOWN! GETTING_DATA",
    "WERT! BEZUG! ZAHL! NV ÜBERLAUF!",
    "VALEUR! NOM? NOMBRE! NUL!",
    "¡DIV/0! ¡VALOR! ¡REF! ¿NOMBRE? ¡NUM! ¡NULO! N/D",
    "VALORE! RIF! NOME? NULLO!",
    "VALOR! NÚM! NULO!",
    "DEEL/0! DELING.DOOR.0! WAARDE! VERW! NAAM? GETAL! LEEG! N/B",
    "DZIEL/0! ARG! ADR! NAZWA? LICZBA! ZERO! N/D!",
    "DIVISION/0! VÄRDEFEL! REFERENS! NAMN? OGILTIGT! SAKNAS!",
    "VÆRDI! VERDI! REFERENCE! NAVN? I/T",
    "JAKO/0! ARVO! VIITTAUS! NIMI? LUKU! PUUTTUU!",
    "SAYI/0! DEĞER! BAŞV! AD? SAYI! YOK",
    "ДЕЛ/0! ЗНАЧ! ССЫЛКА! ИМЯ? ЧИСЛО! ПУСТО! Н/Д",  # noqa: RUF001
)
SPREADSHEET_ERRORS = frozenset(f"#{name}" for names in _ERRORS_BY_LANGUAGE for name in names.split())
"""These are missing values in columns of text too."""
NOT_A_NUMBER = frozenset({"NaN", "nan", "NAN", "-nan", "-NaN"})
USUAL_MARKERS = NOT_A_NUMBER | {
    *("", "?", "-", "--", ".", "\u2013", "\u2014", "\\N", "NA", "na", "N/A", "n/a", "n.a.", "<NA>"),
    *("NaT", "NULL", "null", "Null", "None", "none", "missing"),
    *SPREADSHEET_ERRORS,
    *(f"Err:{code}" for code in range(501, 541)),  # LibreOffice's.
}
"""Missing among numbers, dates and booleans, but not in text."""

_PLAIN = re.compile("-?[0-9]+(?:[.][0-9]+)?")
_LONGEST_VALUE = 2_000
"""A longer cell is text. Even a float64 that is written out in full has fewer characters."""


@dataclass(frozen=True, eq=False)
class Reading:
    dtype: pl.DataType
    pattern: str
    """For both Python and Polars."""
    convert: Callable[[pl.Series], pl.Series]
    convention: str | None = None
    """What it assumes of the file: the decimal mark, or whether "day" or "month" comes first."""
    screen: re.Pattern[str] | None = None
    """A quick test that every fitting word passes."""
    has_short_year: bool = False

    def read(self, words: pl.Series) -> pl.Series:
        """Null where a word cannot be read so."""
        values = self.convert(words)
        return values.set(~words.str.contains(f"^(?:{self.pattern})$").fill_null(False), None)

    def fits(self, word: str) -> bool:
        if self.screen and not _passes(self.screen, word):
            return False
        return re.fullmatch(self.pattern, word) is not None


def _passes(screen: re.Pattern[str], word: str) -> bool:
    return len(word) <= _LONGEST_VALUE and screen.search(word) is not None


def _number(
    dtype: pl.DataType, decimal: str | None, thousands: str | None, *, is_forced: bool, is_padded: bool
) -> Reading:
    pattern = number_pattern(dtype, decimal, thousands, is_forced=is_forced, is_padded=is_padded)
    return Reading(
        dtype, pattern, partial(to_numbers, dtype, decimal, thousands, is_forced), decimal, NUMBER_SCREEN
    )


def _boolean(truths: str, falsehoods: str) -> Reading:
    return Reading(pl.Boolean(), f"(?i:{truths}|{falsehoods})", lambda w: w.str.contains(f"^(?i:{truths})$"))


def _date(dtype: pl.DataType, style: DateFormat, max_year: int | None) -> Reading:
    convert = partial(to_dates, dtype, style, max_year)
    screen = NUMBER_SCREEN if style is SERIAL else DATE_SCREEN
    return Reading(
        dtype, style.pattern, convert, style.convention, screen, style.has_short_year and not max_year
    )


@cache
def readings(
    wanted: pl.DataType | str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    day_first: bool | None = None,
    max_year: int | None = None,
) -> list[Reading]:
    """All that a column might have, with the narrowest types first. Text has none.

    `wanted` is a type, or "number" or "date" for any type of that kind, or None for any type at all.
    """
    is_forced = isinstance(wanted, pl.DataType)
    numbers, dates = [pl.Int64(), pl.UInt64(), pl.Float64()], [pl.Date(), pl.Datetime("us")]
    kinds: dict[object, Sequence[pl.DataType]] = {"number": numbers, "date": dates}
    kinds[None] = [*numbers, pl.Boolean(), *dates]
    wrong_order = {None: "", True: "month", False: "day"}[day_first]
    found: list[Reading] = []
    for dtype in [wanted] if isinstance(wanted, pl.DataType) else kinds[wanted]:
        if dtype.is_numeric():
            for mark in [decimal] if decimal else [None] * dtype.is_integer() + [".", ","]:
                found.append(_number(dtype, mark, thousands, is_forced=is_forced, is_padded=bool(wanted)))
        elif dtype == pl.Boolean:
            words = ("true|t|yes|y|1", "false|f|no|n|0") if is_forced else ("true", "false")
            found.append(_boolean(*words))
        elif dtype.is_temporal():
            styles = day_formats(has_year_last=bool(wanted) or day_first is not None)
            styles = [style for style in styles if style.convention != wrong_order]
            styles = styles if dtype == pl.Date else [style.with_time() for style in styles]
            styles += month_formats() + [COMPACT, SERIAL] * bool(wanted)
            found += [_date(dtype, style, max_year) for style in styles]
    if isinstance(wanted, pl.Datetime):
        found.append(_date(wanted, ZONED, None))
    elif not is_forced and wanted != "number":
        found.append(_date(pl.Datetime("us", "UTC"), ZONED, None))
    return found


@cache
def _matcher(decimal: str | None) -> re.Pattern[str]:
    """The pattern of numbers with that decimal mark, or of dates if it is None."""
    if decimal:
        return re.compile(number_pattern(pl.Float64(), decimal, None, is_forced=True, is_padded=True))
    others = [reading.pattern for reading in readings() if reading.dtype == pl.Datetime]
    return re.compile("|".join(dict.fromkeys(others)))


def marks_of(word: str) -> str:
    """The decimal marks with which it is a number."""
    if not _passes(NUMBER_SCREEN, word) or ("(" in word) != (")" in word):
        return ""
    return "".join(mark for mark in ".," if _matcher(mark).fullmatch(word))


def is_number(word: str) -> bool:
    return bool(_PLAIN.fullmatch(word) or marks_of(word))


def is_value(word: str) -> bool:
    """Whether it looks like a number, a date or a boolean."""
    if is_number(word) or word.lower() in ("true", "false"):
        return True
    return bool(_passes(DATE_SCREEN, word) and _matcher(None).fullmatch(word))
