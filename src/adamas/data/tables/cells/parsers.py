"""The ways in which a cell can be parsed as a number, a date or a boolean, and the words that mean missing.

A *word* is a cell's text without the spaces round it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import polars as pl

from adamas.data.tables.cells import dates
from adamas.data.tables.cells.numbers import NUMBER_PREFILTER, number_pattern, to_numbers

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
"""These are missing values among numbers, dates and booleans, but not in text."""

_PLAIN_NUMBER = re.compile("-?[0-9]+(?:[.][0-9]+)?")
_MAX_VALUE_LENGTH = 2_000
"""A longer cell is text. Even a float64 that is written out in full has fewer characters."""
_NUMBER_TYPES = (pl.Int64(), pl.UInt64(), pl.Float64())
_DATE_TYPES = (pl.Date(), pl.Datetime("us"))
_TYPES_TO_TRY: dict[str | None, tuple[pl.DataType, ...]] = {
    "number": _NUMBER_TYPES,
    "date": _DATE_TYPES,
    None: (*_NUMBER_TYPES, pl.Boolean(), *_DATE_TYPES),
}


@dataclass(frozen=True, eq=False)
class CellParser:
    """One way to parse a column's words, such as "floats with a decimal comma"."""

    dtype: pl.DataType
    pattern: str
    """The regular expression of the words that it accepts, in a syntax that Python and Polars share."""
    convert: Callable[[pl.Series], pl.Series]
    """Converts words that are known to match the pattern."""
    convention: str | None = None
    """What it assumes of the file: the decimal mark, or whether "day" or "month" comes first."""
    prefilter: re.Pattern[str] | None = None
    """A quick test that every accepted word passes."""
    guesses_century: bool = False

    def parse(self, words: pl.Series) -> pl.Series:
        """Convert any words, with null for those that it cannot parse."""
        values = self.convert(words)
        return values.set(~words.str.contains(f"^(?:{self.pattern})$").fill_null(False), None)

    def matches(self, word: str) -> bool:
        """Return whether the word has the right form. Its value may still be invalid, as 30 February is."""
        if self.prefilter and not _passes(self.prefilter, word):
            return False
        return re.fullmatch(self.pattern, word) is not None


def _passes(prefilter: re.Pattern[str], word: str) -> bool:
    return len(word) <= _MAX_VALUE_LENGTH and prefilter.search(word) is not None


@cache
def candidate_parsers(
    wanted: pl.DataType | str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    day_first: bool | None = None,
    max_year: int | None = None,
) -> list[CellParser]:
    """Return every parser that a column might need under these options, the narrowest types first.

    `wanted` is a type, or "number" or "date" for any such type, or None for any type at all. Text needs no
    parser.
    """
    is_forced = isinstance(wanted, pl.DataType)
    parsers: list[CellParser] = []
    for dtype in [wanted] if isinstance(wanted, pl.DataType) else _TYPES_TO_TRY[wanted]:
        if dtype.is_numeric():
            possible_marks = [None, ".", ","] if dtype.is_integer() else [".", ","]
            for mark in [decimal] if decimal else possible_marks:
                pattern = number_pattern(dtype, mark, thousands, is_forced, allows_zeros=bool(wanted))
                convert = partial(to_numbers, dtype, mark, thousands, is_forced)
                parsers.append(CellParser(dtype, pattern, convert, mark, NUMBER_PREFILTER))
        elif dtype == pl.Boolean:
            words = ("true|t|yes|y|1", "false|f|no|n|0") if is_forced else ("true", "false")
            parsers.append(_boolean_parser(*words))
        elif dtype.is_temporal():
            styles = _date_formats(dtype, day_first, must_be_dates=bool(wanted))
            parsers += [_date_parser(dtype, style, max_year) for style in styles]
    if isinstance(wanted, pl.Datetime):
        parsers.append(_date_parser(wanted, dates.ZONED, None))
    elif not is_forced and wanted != "number":
        parsers.append(_date_parser(pl.Datetime("us", "UTC"), dates.ZONED, None))
    return parsers


def _boolean_parser(true_words: str, false_words: str) -> CellParser:
    pattern = f"(?i:{true_words}|{false_words})"
    return CellParser(pl.Boolean(), pattern, lambda words: words.str.contains(f"^(?i:{true_words})$"))


def _date_formats(dtype: pl.DataType, day_first: bool | None, must_be_dates: bool) -> list[dates.DateFormat]:
    wrong_order = {None: "", True: "month", False: "day"}[day_first]
    days = dates.day_formats(has_year_last=must_be_dates or day_first is not None)
    styles = [day if dtype == pl.Date else day.with_time() for day in days if day.convention != wrong_order]
    styles += dates.month_formats()
    return [*styles, dates.COMPACT, dates.SERIAL] if must_be_dates else styles


def _date_parser(dtype: pl.DataType, style: dates.DateFormat, max_year: int | None) -> CellParser:
    convert = partial(dates.to_dates, dtype, style, max_year)
    prefilter = NUMBER_PREFILTER if style is dates.SERIAL else dates.DATE_PREFILTER
    guesses_century = style.has_short_year and not max_year
    return CellParser(dtype, style.pattern, convert, style.convention, prefilter, guesses_century)


@cache
def _any_number(decimal: str) -> re.Pattern[str]:
    return re.compile(number_pattern(pl.Float64(), decimal, None, is_forced=True, allows_zeros=True))


@cache
def _any_date() -> re.Pattern[str]:
    patterns = [parser.pattern for parser in candidate_parsers() if parser.dtype == pl.Datetime]
    return re.compile("|".join(dict.fromkeys(patterns)))


def decimal_marks_of(word: str) -> str:
    """Return the decimal marks with which the word is a number: "", ".", "," or ".,"."""
    if not _passes(NUMBER_PREFILTER, word) or ("(" in word) != (")" in word):
        return ""
    return "".join(mark for mark in ".," if _any_number(mark).fullmatch(word))


def is_number(word: str) -> bool:
    """Return whether the word is a number with either decimal mark."""
    return bool(_PLAIN_NUMBER.fullmatch(word) or decimal_marks_of(word))


def is_value(word: str) -> bool:
    """Return whether the word looks like a number, a date or a boolean."""
    if is_number(word) or word.lower() in ("true", "false"):
        return True
    return bool(_passes(dates.DATE_PREFILTER, word) and _any_date().fullmatch(word))
