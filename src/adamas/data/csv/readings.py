"""The ways in which a column's words can be read as something other than text."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import polars as pl

NOT_A_NUMBER = frozenset({"NaN", "nan", "NAN", "-nan", "-NaN"})
USUAL_MARKERS = NOT_A_NUMBER | {
    *("", "?", "-", "--", ".", "\u2013", "\u2014", "\\N", "NA", "na", "N/A", "n/a", "n.a.", "#N/A", "<NA>"),
    *("NaT", "NULL", "null", "Null", "None", "none", "missing"),
}
"""Missing among numbers, dates and booleans, but not in text."""

_SPACES = "_' \u00a0\u202f\u2019"
_SIGN = "[-+\u2212]?"
_CLOCK = r"[ T][0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6}0*)?)?"
_CLOCKS = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"


@dataclass(frozen=True, eq=False)
class Reading:
    dtype: pl.DataType
    pattern: str
    """For both Python and Polars."""
    convert: Callable[[pl.Series], pl.Series]
    convention: str | None = None
    """What it assumes of the file: the decimal mark, or whether "day" or "month" comes first."""

    def read(self, words: pl.Series) -> pl.Series:
        """Null where a word cannot be read so."""
        values = self.convert(words)
        return values.set(~words.str.contains(f"^(?:{self.pattern})$").fill_null(False), None)

    def fits(self, word: str) -> bool:
        return re.fullmatch(self.pattern, word) is not None


def _number(dtype: pl.DataType, decimal: str | None, thousands: str | None, is_forced: bool) -> Reading:
    """Unless the type is forced, integers with leading zeros are codes, and floats do not round integers."""
    separators = thousands or _SPACES[1:] + {".": ",", ",": ".", None: ""}[decimal]
    grouped = "|".join(f"[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+" for mark in separators)
    forms = [grouped, "[0-9]+" if is_forced else "0|[1-9][0-9]*"]
    if dtype.is_float():
        point, exponent = f"[{decimal}]", "[eE][-+]?[0-9]+"
        forms += [f"(?:(?:{grouped}|[0-9]+){point}[0-9]*|{point}[0-9]+)(?:{exponent})?", f"[0-9]+{exponent}"]
        forms.append("(?i:inf|infinity)")
    elif is_forced and decimal:
        forms.append(f"(?:{grouped}|[0-9]+)[{decimal}]0*")

    def convert(words: pl.Series) -> pl.Series:
        swaps = {**dict.fromkeys(separators, ""), "\u2212": "-"} | ({",": "."} if decimal == "," else {})
        words = words.str.replace_many(list(swaps), list(swaps.values()))
        if dtype.is_integer():
            return (words.str.replace(r"\.0*$", "") if is_forced else words).cast(dtype, strict=False)
        values = words.cast(pl.Float64, strict=False)
        if not is_forced:
            values = values.set((values.abs() >= 2**53) & words.str.contains("^[-+]?[0-9]+$"), None)
        return values.cast(dtype)

    return Reading(dtype, f"{_SIGN}(?:{'|'.join(forms)})", convert, decimal)


def _boolean(truths: str, falsehoods: str) -> Reading:
    return Reading(pl.Boolean(), f"(?i:{truths}|{falsehoods})", lambda w: w.str.contains(f"^(?i:{truths})$"))


def _moments(dtype: pl.DataType, formats: list[str], words: pl.Series) -> pl.Series:
    """Each round reads the words that are written like the first one left."""
    if dtype != pl.Date:
        words = words.str.replace("T([0-9])", " $1")
    is_zoned = "z" in formats[0]
    parsed = pl.Datetime("us", "UTC") if is_zoned else pl.Date() if dtype == pl.Date else pl.Datetime("us")

    def parse(part: pl.Series, form: str) -> pl.Series:
        return part.str.strptime(parsed, form, strict=False, cache=False)

    values = pl.Series([None], dtype=parsed).new_from_index(0, len(words))
    while len(first := words.filter(values.is_null() & words.is_not_null()).head(1)):
        form = next((form for form in formats if not parse(first, form).has_nulls()), None)
        if form is None:
            break
        values = values.fill_null(parse(words, form))
    if isinstance(dtype, pl.Datetime) and dtype.time_zone and not is_zoned:
        values = values.dt.replace_time_zone(dtype.time_zone, ambiguous="null", non_existent="null")
    return values.cast(dtype)


def _calendars() -> list[tuple[str, list[str], str | None]]:
    """A pattern, its formats and its convention, for each way to write a day."""
    short, year = "[0-9]{1,2}", "[0-9]{4}"
    calendars: list[tuple[str, list[str], str | None]] = [
        (f"{year}[-/.]{short}[-/.]{short}", ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"], None),
        (f"{short}[- ]{_MONTH}[- ]{year}", ["%d %B %Y", "%d-%B-%Y"], None),
        (f"{short}-{_MONTH}-[0-9]{{2}}", ["%d-%B-%y"], None),
        (f"{_MONTH} {short},? {year}", ["%B %d, %Y", "%B %d %Y"], None),
    ]
    for convention, (a, b) in {"day": ("%d", "%m"), "month": ("%m", "%d")}.items():
        formats = [f"{a}{mark}{b}{mark}%Y" for mark in "/.-"]
        calendars.append((f"{short}[-/.]{short}[-/.]{year}", formats, convention))
        calendars.append((f"{short}/{short}/[0-9]{{2}}", [f"{a}/{b}/%y"], convention))
    return calendars


def _dates(dtype: pl.DataType, day_first: bool | None) -> list[Reading]:
    readings = []
    for pattern, formats, convention in _calendars():
        if convention and day_first is not None and day_first != (convention == "day"):
            continue
        if dtype != pl.Date:
            pattern += f"(?:{_CLOCK}(?: [AaPp][Mm])?)?"
            formats = [day + clock for day in formats for clock in _CLOCKS]
        readings.append(Reading(dtype, pattern, partial(_moments, dtype, formats), convention))
    return readings


def _zoned(dtype: pl.DataType) -> Reading:
    pattern = f"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}{_CLOCK}(?:Z|[-+][0-9]{{2}}(?::?[0-9]{{2}})?)"
    return Reading(dtype, pattern, partial(_moments, dtype, [f"%Y-%m-%d{c}%#z" for c in _CLOCKS[1:3]]))


@cache
def readings(
    forced: pl.DataType | None, decimal: str | None, thousands: str | None, day_first: bool | None
) -> list[Reading]:
    """All that a column might have, with the narrowest types first. Text has none."""
    inferred = [pl.Int64(), pl.UInt64(), pl.Float64(), pl.Boolean(), pl.Date(), pl.Datetime("us")]
    found: list[Reading] = []
    for dtype in inferred if forced is None else [forced]:
        if dtype.is_numeric():
            marks = [decimal] if decimal else [None] * dtype.is_integer() + [".", ","]
            found += [_number(dtype, mark, thousands, forced is not None) for mark in marks]
        elif dtype == pl.Boolean:
            words = ("true", "false") if forced is None else ("true|t|yes|y|1", "false|f|no|n|0")
            found.append(_boolean(*words))
        elif dtype.is_temporal():
            found += _dates(dtype, day_first)
    if forced is None or isinstance(forced, pl.Datetime):
        found.append(_zoned(forced or pl.Datetime("us", "UTC")))
    return found


@cache
def _matcher(decimal: str | None) -> re.Pattern[str]:
    """Of numbers with that decimal mark, or of every value if there is none."""
    if decimal:
        return re.compile(_number(pl.Float64(), decimal, None, True).pattern)
    others = [reading for reading in readings(None, None, None, None) if not reading.dtype.is_numeric()]
    return re.compile("|".join(reading.pattern for reading in others))


def marks_of(word: str) -> str:
    """The decimal marks with which it is a number."""
    return "".join(mark for mark in ".," if _matcher(mark).fullmatch(word))


def is_number(word: str) -> bool:
    return bool(marks_of(word))


def is_value(word: str) -> bool:
    """Whether it looks like a number, a date or a boolean."""
    return is_number(word) or _matcher(None).fullmatch(word) is not None
