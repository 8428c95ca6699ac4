"""Telling numbers or dates with a few stray words, which is an error, from text that has some numbers."""

import re
from collections import Counter
from collections.abc import Sequence

import polars as pl

from adamas.data.tables.csv.cell_parsers import Reading, is_number, is_value, marks_of, readings
from adamas.data.tables.csv.date_cells import DASHED
from adamas.data.tables.csv.options import named, spelled, spelled_missing, spelled_type
from adamas.data.tables.csv.type_evidence import Inference

SAMPLE_ROWS = 1000
"""How many rows are sampled from each block of a column."""
SAMPLE_WORDS = 900
"""No further block is sampled once this many cells differ."""

_FEW_LEVELS = 12
_FEW_WORDS = 5
_BOUND = re.compile("(?:[<>]=?|[~\u2264\u2265\u2248]) ?(.+)")
_PADDED_OR_HUGE = re.compile("[-+]?(?:0[0-9]+|[0-9]{19,})")
_CODE = re.compile("(?=.*[0-9])[A-Z0-9][A-Z0-9 ./_-]{4,}")
_SEASON = re.compile("[0-9]{2}([0-9]{2})[-/]([0-9]{2})")


def _is_of_kind(reading: Reading, kind: str) -> bool:
    dtype = reading.dtype
    return {"number": dtype.is_float(), "date": dtype.is_temporal(), "boolean": dtype == pl.Boolean}[kind]


def sample_of(columns: Sequence[Inference]) -> Counter[str]:
    """A sample of one column's cells, from all its files.

    A lone stray word is seldom in a sample, so the cells that ruled out readings are added.
    """
    sample = Counter[str]()
    for column in columns:
        if len(sample) < SAMPLE_WORDS:
            sample.update(column.sample())
        for cell in column.refusals.values():
            sample.setdefault(cell.word, 1)
    return sample


def intended_kind(sample: Counter[str]) -> str | None:
    """What a column that no reading fits was meant to be: "number", "date", "boolean", or None for text."""
    values = [word for word in sample if is_value(word) or re.fullmatch(DASHED, word)]
    numbers = Counter({word: sample[word] for word in values if is_number(word)})
    truths = Counter({word: sample[word] for word in values if word.lower() in ("true", "false")})
    dates = Counter({word: sample[word] for word in values if word not in numbers and word not in truths})
    if dates.total() > numbers.total():
        return "date" if _are_dates(dates, sample - dates) else None
    if truths.total() > numbers.total():
        return "boolean" if 100 * (sample - truths).total() <= truths.total() else None
    return "number" if numbers and _are_numbers(numbers, sample - numbers) else None


def _is_real_date(word: str) -> bool:
    series = pl.Series([word])
    return any(reading.fits(word) and not reading.convert(series).has_nulls() for reading in readings("date"))


def _are_dates(dates: Counter[str], others: Counter[str]) -> bool:
    seasons = [_SEASON.fullmatch(word) for word in dates + others]
    if all(match and (int(match[1]) + 1) % 100 == int(match[2]) for match in seasons):
        return False  # Such as 2011-12 and 2012-13.
    tried = list(dates)[:: len(dates) // 10 + 1]
    if 2 * sum(map(_is_real_date, tried)) < len(tried):
        return False  # Codes that only have the form of dates, such as 12/34/56.
    return dates.total() >= others.total() or len(others) < min(len(dates), _FEW_WORDS + 1)


def _are_numbers(numbers: Counter[str], others: Counter[str]) -> bool:
    are_whole = all(word.lstrip("-+").isdecimal() for word in numbers)
    codes = sum(count for word, count in numbers.items() if _PADDED_OR_HUGE.fullmatch(word))
    if codes and (are_whole or not others or 100 * codes > numbers.total()):
        return False  # Postcodes and identifiers.
    if not others:
        return not are_whole  # The decimal marks differ, or else no type holds these integers.
    count, strays = numbers.total(), others.total()
    words = [word for word in others if not ((bound := _BOUND.fullmatch(word)) and is_number(bound[1]))]
    have_digits = [word for word in words if re.search("[0-9]", word)]
    if are_whole and len(have_digits) == len(others) and all(map(_CODE.fullmatch, others)):
        return False  # Tickets, invoices and foreign postcodes.
    if are_whole and len(numbers) <= _FEW_LEVELS:
        # As in 2, 3, 4 and 5more, a word is one more category unless it is rare.
        is_lone = strays == 1 and count >= (5 if have_digits else 3)
        return is_lone or 100 * strays <= count or (len(numbers) == count > 2 * strays and not have_digits)
    if len(words) <= _FEW_WORDS:
        return len(numbers) > len(words) or count > strays
    return count > strays if not are_whole else count > 4 * strays and 2 * len(have_digits) < len(words)


def stray_message(columns: Sequence[Inference], kind: str, sample: Counter[str]) -> str | None:
    """An error that names the first cell to break the best reading, or None if these files have none."""
    for column in columns:
        candidates = [reading for reading in column.readings if _is_of_kind(reading, kind)]
        if not candidates or not all(reading in column.refusals for reading in candidates):
            continue
        fitting = {reading: [word for word in sample if reading.fits(word)] for reading in candidates}
        best = max(candidates, key=lambda r: (sum(sample[word] for word in fitting[r]), column.refusals[r]))
        cell = column.refusals[best]
        as_text = f"keep the column as it is written with {spelled_type(column.name, 'category')}"
        if not fitting[best] and re.fullmatch(DASHED, cell.word):
            return (
                f"{column.quoted(cell)}, whose year could come first or last. If it comes last, pass "
                f"{spelled('day_first', True)} or {spelled('day_first', False)}. Otherwise write the years "
                f"with four digits, or {as_text}."
            )
        others = [word for word in sample if word != cell.word and not is_value(word)]
        markers = [cell.word, *others] if len(others) < _FEW_WORDS else [cell.word]
        cause = {"number": "numbers", "date": "dates", "boolean": "booleans"}[kind]
        if kind == "number" and len(marks_of(cell.word)) == 1:
            cause += f" with another decimal mark, which {named('decimal')} can set"
        elif kind == "date" and is_value(cell.word):
            cause += ", and is no date in their format"
        return (
            f"{column.quoted(cell)} among {cause}. Mend the cell, or make it a missing value with "
            f"{spelled_missing([word[:200] for word in markers])}, or {as_text}.{column.advice_for(cell)}"
        )
    return None
