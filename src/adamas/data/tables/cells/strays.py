"""Telling numbers or dates with a few stray words, which is an error, from text that has some numbers."""

import re
from collections import Counter
from collections.abc import Sequence

import polars as pl

from adamas.data.tables.cells.column_scan import SAMPLE_WORDS, ColumnScan
from adamas.data.tables.cells.dates import DASHED
from adamas.data.tables.cells.parsers import candidate_parsers, decimal_marks_of, is_number, is_value
from adamas.data.tables.conventions import cell_type
from adamas.data.tables.messages import missing_option, option_name, option_with, type_option

_FEW_LEVELS = 12
_FEW_WORDS = 5
_BOUND = re.compile("(?:[<>]=?|[~\u2264\u2265\u2248]) ?(.+)")
_PADDED_OR_HUGE = re.compile("[-+]?(?:0[0-9]+|[0-9]{19,})")
_CODE = re.compile("(?=.*[0-9])[A-Z0-9][A-Z0-9 ./_-]{4,}")
_SEASON = re.compile("[0-9]{2}([0-9]{2})[-/]([0-9]{2})")


def sample_of(scans: Sequence[ColumnScan]) -> Counter[str]:
    """Count some of one column's words, from all of its files.

    A lone stray word is seldom in a sample, so the cells that ruled out parsers are added.
    """
    sample = Counter[str]()
    for scan in scans:
        if scan.forced is None and len(sample) < SAMPLE_WORDS:
            sample.update(scan.sample())
        for cell in scan.rejections.values():
            sample.setdefault(cell.word, 1)
    return sample


def intended_type(sample: Counter[str]) -> str | None:
    """Guess what a column that no parser fits should hold: "number", "date", "boolean", or None for text."""
    numbers, booleans, dates = Counter[str](), Counter[str](), Counter[str]()
    for word, count in sample.items():
        if is_number(word):
            numbers[word] = count
        elif word.lower() in ("true", "false"):
            booleans[word] = count
        elif is_value(word) or re.fullmatch(DASHED, word):
            dates[word] = count
    if dates.total() > numbers.total():
        return "date" if _are_dates(dates, sample - dates) else None
    if booleans.total() > numbers.total():
        return "boolean" if 100 * (sample - booleans).total() <= booleans.total() else None
    return "number" if numbers and _are_numbers(numbers, sample - numbers) else None


def _is_real_date(word: str) -> bool:
    series = pl.Series([word])
    return any(p.matches(word) and not p.convert(series).has_nulls() for p in candidate_parsers("date"))


def _are_dates(dates: Counter[str], others: Counter[str]) -> bool:
    """Return whether a column with these date-like words and these other words is meant to be dates."""
    seasons = [_SEASON.fullmatch(word) for word in dates + others]
    if all(match and (int(match[1]) + 1) % 100 == int(match[2]) for match in seasons):
        return False  # Such as 2011-12 and 2012-13.
    tried = list(dates)[:: len(dates) // 10 + 1]
    if 2 * sum(map(_is_real_date, tried)) < len(tried):
        return False  # Codes that only have the form of dates, such as 12/34/56.
    return dates.total() >= others.total() or len(others) < min(len(dates), _FEW_WORDS + 1)


def _are_numbers(numbers: Counter[str], others: Counter[str]) -> bool:
    """Return whether a column with these numbers and these other words is meant to be numbers."""
    number_cells, other_cells = numbers.total(), others.total()
    are_integers = all(word.lstrip("-+").isdecimal() for word in numbers)
    codes = sum(count for word, count in numbers.items() if _PADDED_OR_HUGE.fullmatch(word))
    if codes and (are_integers or not others or 100 * codes > number_cells):
        return False  # Postcodes and identifiers.
    if not others:
        return not are_integers  # The decimal marks differ, or else no type holds these integers.
    words = [word for word in others if not _is_bound(word)]
    with_digits = [word for word in words if re.search("[0-9]", word)]
    if are_integers and len(with_digits) == len(others) and all(map(_CODE.fullmatch, others)):
        return False  # Tickets, invoices and foreign postcodes.
    if are_integers and len(numbers) <= _FEW_LEVELS:
        # As in 2, 3, 4 and 5more, a word is one more category unless it is rare.
        is_lone = other_cells == 1 and number_cells >= (5 if with_digits else 3)
        never_repeat = len(numbers) == number_cells > 2 * other_cells and not with_digits
        return is_lone or 100 * other_cells <= number_cells or never_repeat
    if len(words) <= _FEW_WORDS:
        return len(numbers) > len(words) or number_cells > other_cells
    if are_integers:
        return number_cells > 4 * other_cells and 2 * len(with_digits) < len(words)
    return number_cells > other_cells


def _is_bound(word: str) -> bool:
    """Return whether the word is such as `<0.01`."""
    bound = _BOUND.fullmatch(word)
    return bound is not None and is_number(bound[1])


def stray_message(scans: Sequence[ColumnScan], intended: str, sample: Counter[str]) -> str | None:
    """Return a message about the first cell that rules out the best parser, if these files have one."""
    for scan in scans:
        parsers = [p for p in scan.candidates if cell_type(p.dtype) == intended and not p.dtype.is_integer()]
        if not parsers or not all(parser in scan.rejections for parser in parsers):
            continue
        matched = {parser: sum(sample[word] for word in sample if parser.matches(word)) for parser in parsers}
        best = max(parsers, key=lambda parser: (matched[parser], scan.rejections[parser]))
        cell = scan.rejections[best]
        as_text = f"keep the column as it is written with {type_option(scan.name, 'category')}"
        if not matched[best] and re.fullmatch(DASHED, cell.word):
            return (
                f"{scan.describe(cell)}, whose year could come first or last. If it comes last, pass "
                f"{option_with('day_first', True)} or {option_with('day_first', False)}. Otherwise write the "
                f"years with four digits, or {as_text}."
            )
        others = [word for word in sample if word != cell.word and not is_value(word)]
        markers = [cell.word, *others] if len(others) < _FEW_WORDS else [cell.word]
        cause = f"{intended}s"
        if intended == "number" and len(decimal_marks_of(cell.word)) == 1:
            cause += f" with another decimal mark, which {option_name('decimal')} can set"
        elif intended == "date" and is_value(cell.word):
            cause += ", and is no date in their format"
        return (
            f"{scan.describe(cell)} among {cause}. Mend the cell, or make it a missing value with "
            f"{missing_option([word[:200] for word in markers])}, or {as_text}.{scan.advice_for(cell)}"
        )
    return None
