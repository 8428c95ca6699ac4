"""Dates and times as people write them."""

import re
from dataclasses import dataclass

import polars as pl

_CLOCK = r"[ T][0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?"
_CLOCKS = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
_MONTH = (
    "(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
DATE_PREFILTER = re.compile(
    r"[0-9](?:[-/M]|[.][0-9]+[.])[0-9]|^[0-9]{8}$|Q[1-4]"
    r"|^(?=.{0,12}[0-9]).{0,5}(?ai:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
)
"""Every date has a match. Most other cells have none, which saves compiling the formats' patterns."""
_SEPTEMBER = ((r"(?i)\bsept\b", "Sep"),)
_FIRST_DAY = (*_SEPTEMBER, ("^", "1 "))


@dataclass(frozen=True)
class DateFormat:
    """One way to write a date, with its small variations."""

    pattern: str
    formats: tuple[str, ...]
    """The formats to try with `strptime`."""
    convention: str | None = None
    """Whether "day" or "month" comes first, if the other order would match the pattern too."""
    edits: tuple[tuple[str, str], ...] = ()
    """Replacements that turn a cell into something that `strptime` knows."""

    @property
    def has_short_year(self) -> bool:
        return "%y" in self.formats[0]

    def with_time(self) -> "DateFormat":
        """Return this format with an optional time of day after the date."""
        formats = tuple(day + clock for day in self.formats for clock in _CLOCKS)
        pattern = f"(?:{self.pattern})(?:{_CLOCK}(?: [AaPp][Mm])?)?"
        return DateFormat(pattern, formats, self.convention, (*self.edits, ("T([0-9])", " $1")))


COMPACT = DateFormat("[0-9]{8}", ("%Y%m%d",))
"""This is tried only on a column that must be dates, since it is a number too."""
SERIAL = DateFormat("(?:2[6-9]|[3-5][0-9])[0-9]{3}(?:[.][0-9]+)?", ("days",))
"""A spreadsheet's count of days, also tried only on a column that must be dates.

It spans 1971 to 2064. A lower number could as well count the days from 1970, as other programs do.
"""
_SERIAL_OF_1970 = 25_569
DASHED = "[0-9]{2}-[0-9]{2}-[0-9]{2}"
"""Such dates often start with the year, so no cell can show their order."""
ZONED = DateFormat(
    f"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}{_CLOCK}(?:Z| UTC| ?[-+][0-9]{{2}}(?::?[0-9]{{2}})?)",
    tuple(f"%Y-%m-%d{clock}%#z" for clock in _CLOCKS[1:3]),
    edits=((" UTC", "Z"), (" ([-+])", "$1"), ("T([0-9])", " $1")),
)


def day_formats(*, has_year_last: bool) -> list[DateFormat]:
    """Return the formats of a single day. `DASHED` is among them only if the year is known to come last."""
    short, two, year = "[0-9]{1,2}", "[0-9]{2}", "[0-9]{4}"
    found = [
        DateFormat(f"{year}[-/.]{short}[-/.]{short}", ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")),
        DateFormat(f"{short}[- ]{_MONTH}[- ]{year}", ("%d %B %Y", "%d-%B-%Y"), edits=_SEPTEMBER),
        DateFormat(f"{short}[- ]{_MONTH}[- ]{two}", ("%d-%B-%y", "%d %B %y"), edits=_SEPTEMBER),
        DateFormat(f"{_MONTH} {short},? {year}", ("%B %d, %Y", "%B %d %Y"), edits=_SEPTEMBER),
    ]
    for convention, (a, b) in {"day": ("%d", "%m"), "month": ("%m", "%d")}.items():
        formats = tuple(f"{a}{mark}{b}{mark}%Y" for mark in "/.-")
        found.append(DateFormat(f"{short}[-/.]{short}[-/.]{year}", formats, convention))
        pattern = f"{short}/{short}/{two}|{two}[.]{two}[.]{two}"
        found.append(DateFormat(pattern, (f"{a}/{b}/%y", f"{a}.{b}.%y"), convention))
        if has_year_last:
            found.append(DateFormat(DASHED, (f"{a}-{b}-%y",), convention))
    return found


def month_formats() -> list[DateFormat]:
    """Return the formats of a month or a quarter, which is read as its first day."""
    year = "(?:1[6-9]|2[01])[0-9]{2}"  # Narrow, since part numbers look much the same.
    quarters = tuple((f"Q{quarter + 1}", f"-{3 * quarter + 1:02}-") for quarter in range(4))
    tidy = (("[- ]+", "-"), ("^-|-$", ""), *_FIRST_DAY)
    return [
        DateFormat(f"{year}[-/M][0-9]{{2}}", ("%d %Y-%m", "%d %Y/%m", "%d %YM%m"), edits=_FIRST_DAY),
        DateFormat(f"[0-9]{{1,2}}[-/]{year}", ("%d %m/%Y", "%d %m-%Y"), edits=_FIRST_DAY),
        DateFormat(f"{_MONTH}[- ]{year}", ("%d %B-%Y",), edits=tidy),
        DateFormat(f"{year}[- ]{_MONTH}", ("%d %Y-%B",), edits=tidy),
        DateFormat(f"{_MONTH}-[0-9]{{2}}", ("%d %B-%y",), edits=_FIRST_DAY),  # As Excel saves a month.
        DateFormat(f"{year}[- ]?Q[1-4]", ("%d %Y-%m",), edits=(*quarters, *tidy)),
        DateFormat(f"Q[1-4][- ]{year}", ("%d %m-%Y",), edits=(*quarters, *tidy)),
    ]


def to_dates(dtype: pl.DataType, style: DateFormat, max_year: int | None, words: pl.Series) -> pl.Series:
    """Convert words to dates, with null for any that is none. A two-digit year is at most `max_year`."""
    values = _from_serials(dtype, words) if style is SERIAL else _from_formats(dtype, style, words)
    if style.has_short_year and max_year is not None:
        values = values.dt.offset_by(((max_year - values.dt.year()) // 100 * 100).cast(pl.String) + "y")
    if isinstance(dtype, pl.Datetime) and dtype.time_zone and style is not ZONED:
        values = values.dt.replace_time_zone(dtype.time_zone, ambiguous="null", non_existent="null")
    return values.cast(dtype)


def _from_formats(dtype: pl.DataType, style: DateFormat, words: pl.Series) -> pl.Series:
    """Parse in rounds, each with the `strptime` format that fits the first word that is still unparsed."""
    for pattern, replacement in style.edits:
        words = words.str.replace(pattern, replacement)
    parsed: pl.Date | pl.Datetime = pl.Date() if dtype == pl.Date else pl.Datetime("us")
    if style is ZONED:
        parsed = pl.Datetime("us", "UTC")

    def parse(part: pl.Series, date_format: str) -> pl.Series:
        return part.str.strptime(parsed, date_format, strict=False, cache=False)

    values = pl.Series([None], dtype=parsed).new_from_index(0, len(words))
    while len(first := words.filter(values.is_null() & words.is_not_null()).head(1)):
        date_format = next(
            (date_format for date_format in style.formats if not parse(first, date_format).has_nulls()), None
        )
        if date_format is None:
            break
        values = values.fill_null(parse(words, date_format))
    return values


def _from_serials(dtype: pl.DataType, words: pl.Series) -> pl.Series:
    seconds = ((words.cast(pl.Float64, strict=False) - _SERIAL_OF_1970) * 86_400).round()
    if dtype == pl.Date:
        seconds = seconds.set((seconds % 86_400 != 0).fill_null(False), None)
    return (seconds * 1e6).cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
