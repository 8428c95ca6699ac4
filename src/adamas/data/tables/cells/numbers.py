"""Numbers as people write them: grouped, with either decimal mark, as money, or as percentages."""

import re

import polars as pl

PERCENT = "%"
NUMBER_PREFILTER = re.compile("(?<![A-Za-z0-9_])[0-9]|(?ai:inf)")
"""Every number has a match. Most other cells have none, which saves compiling the full patterns."""

_GROUPING = "' \u00a0\u202f\u2019"
_MINUSES = "\u2212\u2013"
_SIGN = f"[-+{_MINUSES}]?"
_SPACE = "[ \u00a0\u202f]"
_SYMBOL = "(?:(?:US|AU|CA|HK|MX|NT|NZ|[ACRS])?[$]|[\u00a3\u00a5\u0e3f\u20a0-\u20bf\u5143\u5186\uffe5])"
_CODE = (
    "(?:USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RUB|INR|BRL|MXN|KRW|ZAR|HKD|SGD"
    "|(?:kr|Rs|Fr|\u0440\u0443\u0431)[.]?|z\u0142|K\u010d)"
)
UNIT = f"{PERCENT}|{_SYMBOL}|{_CODE}"
"""The pattern of a currency or a percent sign."""


def _separators(decimal: str | None, thousands: str | None) -> str:
    """Return the characters that may separate thousands."""
    return thousands or _GROUPING + {".": ",", ",": ".", None: ""}[decimal]


def number_pattern(
    dtype: pl.DataType, decimal: str | None, thousands: str | None, is_forced: bool, allows_zeros: bool
) -> str:
    """Return the regular expression for a number of this type.

    An integer with leading zeros is a code and no number, unless `allows_zeros`. `is_forced` means that the
    user gave the type, and then an integer may end in `.0`.
    """
    marks = _separators(decimal, thousands)
    groups = [f"[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+" for mark in marks]
    if "," in marks:
        groups.append("[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # As in India.
    grouped = "|".join(groups)
    alternatives = [grouped, "[0-9]+" if allows_zeros else "0|[1-9][0-9]*"]
    if dtype.is_float():
        point, exponent = f"[{decimal}]", "[eE][-+]?[0-9]+"
        alternatives += [
            f"(?:(?:{grouped}|[0-9]+){point}[0-9]*|{point}[0-9]+)(?:{exponent})?",
            f"[0-9]+{exponent}",
        ]
        alternatives.append("(?i:inf|infinity)")
    elif is_forced and decimal:
        alternatives.append(f"(?:{grouped}|[0-9]+)[{decimal}]0*")
    # This also matches two signs, two units or a lone bracket, which `to_numbers` then makes null.
    before = f"[(]?{_SIGN}(?:(?:{_SYMBOL}{_SPACE}*|{_CODE}{_SPACE}+)[(]?{_SIGN})?"
    return f"{before}(?:{'|'.join(alternatives)})[)]?(?:{_SPACE}*(?:{UNIT})[)]?)?"


def to_numbers(
    dtype: pl.DataType, decimal: str | None, thousands: str | None, is_forced: bool, words: pl.Series
) -> pl.Series:
    """Convert words to numbers. Unless `is_forced`, an integer that a float would round is null."""
    if words.str.contains(f"[(]|{UNIT}").any():
        exponents = words.str.contains(PERCENT).replace_strict({True: "e-2", False: ""}, default=None)
        words = words.str.replace(f"{_SPACE}*(?:{UNIT}){_SPACE}*", "").str.replace(r"^\((.*)\)$", "-$1")
        words += exponents  # Unlike dividing by 100, this gives the nearest float.
    swaps = dict.fromkeys(_separators(decimal, thousands), "") | dict.fromkeys(_MINUSES, "-")
    if decimal == ",":
        swaps[","] = "."
    words = words.str.replace_many(list(swaps), list(swaps.values()))
    if dtype.is_integer():
        return (words.str.replace(r"\.0*$", "") if is_forced else words).cast(dtype, strict=False)
    values = words.cast(pl.Float64, strict=False)
    if not is_forced:
        values = values.set((values.abs() >= 2**53) & words.str.contains("^[-+]?[0-9]+$"), None)
    return values.cast(dtype)
