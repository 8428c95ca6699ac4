"""Judging whether a table's first row names its columns, and whether rows of units follow it.

A *value* is a number, a date or a boolean. `markers` are the user's markers of missing values.
"""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from statistics import median

from adamas.data.tables.cells.parsers import USUAL_MARKERS, is_number, is_value
from adamas.data.tables.column_names import folded
from adamas.data.tables.csv.sample import Rows, SampleRow, is_earlier_header
from adamas.data.tables.options import ReadOptions

_Columns = list[tuple[str, list[str]]]
"""Each cell of the first row, with some of the cells below it that are not missing."""

_MARKERS_THAT_ARE_NO_NAMES = {"?", "NA", "N/A", "NaN", "nan"}
_MAX_UNIT_ROWS = 3
_MAX_PREAMBLE_ROWS = 100
_PLAIN_NUMBER = re.compile(r"[-+]?[0-9]{1,30}(?:[.,][0-9]*)?(?:[eE][-+]?[0-9]{1,2})?")


def _columns(rows: Rows, depth: int = 50) -> _Columns:
    rows_below = [row.cells for row in rows[1:depth] if len(row.raw) >= len(rows[0].raw)]
    return [
        (top, [cells[index] for cells in rows_below if cells[index] not in USUAL_MARKERS])
        for index, top in enumerate(rows[0].cells[:200])
    ]


def _mostly(test: Callable[[str], bool], cells: list[str]) -> bool:
    return 2 * sum(map(test, cells)) > len(cells)


def is_evident_header(rows: Rows, markers: Sequence[str | float] = ()) -> bool:
    """Return whether the first row has a word over a column of values, or a date over one of numbers."""
    return any(
        top not in USUAL_MARKERS
        and top not in markers
        and not is_number(top)
        and _mostly(is_number if is_value(top) else is_value, below)
        for top, below in _columns(rows)
    )


def has_header(rows: Rows, options: ReadOptions) -> bool | None:
    """Return whether the first row names the columns, or None if it could be names or data."""
    first, columns, earlier = rows[0].cells, _columns(rows), options.conventions
    if _has_expected_names(first, options):
        return True
    numbered = [(top, below) for top, below in columns if is_number(top)]
    if is_evident_header(rows, options.missing):
        # One word among numbers that are like those below them may be a stray cell in a row of data.
        words = [top for top, below in columns if top and not is_number(top) and _mostly(is_value, below)]
        like_data = [top for top, below in numbered if _mostly(is_number, below)]
        return True if len(words) > len(like_data) or _are_rising(like_data) or _is_axis(numbered) else None
    if earlier and earlier.header is False:
        return False
    if any(map(is_value, first)):
        if _counts_columns_or_years(numbered, has_index=not first[0]):
            return True
        return None if _is_axis(numbered) else False
    markers = (*_MARKERS_THAT_ARE_NO_NAMES, *options.missing)
    if options.names or any(any(map(is_value, below)) for top, below in columns if top in markers):
        return False
    return _has_header_over_words(_columns(rows, len(rows)))


def _has_expected_names(cells: list[str], options: ReadOptions) -> bool:
    """Return whether a row has the names that an earlier file, the options or a pipeline have."""
    if options.conventions and is_earlier_header(cells, options.conventions):
        return True
    expected = set(options.names or options.required_columns)
    if expected and expected <= set(cells):
        return True
    trained = {folded(name) for name in options.training_columns}
    return 2 * sum(folded(cell) in trained for cell in cells) >= len(cells) and not any(map(is_number, cells))


def _has_header_over_words(columns: _Columns) -> bool | None:
    """Judge a table of words. A name seldom recurs in its own column, and is seldom a sentence."""
    repeats = [below.count(top) for top, below in columns]
    if 2 * sum(map(bool, repeats)) > len(columns) or max(repeats) > 1:
        return False
    wordy = [below for top, below in columns if len(top.split()) > 3 and not re.search(r"[_(]|[?:]$", top)]
    has_sentence = any(median(len(cell.split()) for cell in below) > 2 for below in wordy if below)
    return None if any(repeats) or has_sentence else True


def _are_rising(cells: list[str]) -> bool:
    """Return whether the cells are integers in rising order, as the headings of a pivot table are."""
    numbers = [int(cell) for cell in cells if re.fullmatch("[0-9]{1,9}", cell)]
    return len(numbers) == len(cells) and all(a < b for a, b in pairwise(numbers))


def _counts_columns_or_years(numbered: _Columns, has_index: bool) -> bool:
    """Return whether the first row counts years, or columns from 0 as pandas does, and no other row does."""
    if len(numbered) < 2 or not all(re.fullmatch(r"\d{1,4}", top) and below for top, below in numbered):
        return False
    numbers = [int(top) for top, _ in numbered]
    others = [cell for _, below in numbered for cell in below]
    if numbers == list(range(len(numbers))):
        return has_index or (len(numbers) > 2 and not any(cell.lstrip("-").isdecimal() for cell in others))
    are_years = all(1800 <= a < b <= 2100 for a, b in pairwise(numbers))
    return are_years and 2 * sum(bool(re.fullmatch(r"(18|19|20)\d\d", cell)) for cell in others) < len(others)


def _is_axis(numbered: _Columns) -> bool:
    """Return whether the first row's numbers run in order, as wavelengths do, and are unlike the others."""
    written = [[top, *filter(_PLAIN_NUMBER.fullmatch, below)] for top, below in numbered]
    if len(written) < 2 or not all(len(cells) > 1 and _PLAIN_NUMBER.fullmatch(cells[0]) for cells in written):
        return False
    columns = [[float(cell.replace(",", ".")) for cell in cells] for cells in written]
    first, *rows = zip(*columns, strict=False)
    steps = [b - a for a, b in pairwise(first)]
    if min(steps) <= 0 <= max(steps):
        return False
    are_integers_over_fractions = (
        all(cells[0].isdecimal() for cells in written)
        and all(any(not value.is_integer() for value in column[1:]) for column in columns)
        and not any(cell.isdecimal() for cells in written for cell in cells[1:10])
    )
    are_outliers = all(_is_outlier(column[0], column[1:]) for column in columns)
    if len(first) == 2:
        return are_integers_over_fractions and (are_outliers or first == (0, 1))
    is_even = _is_evenly_spaced(first)
    is_grid = is_even and (len(first) > 3 or abs(steps[0]) >= 5)
    is_only_grid = is_grid and len(rows) > 1 and not any(map(_is_evenly_spaced, rows))
    return are_outliers or is_only_grid or (are_integers_over_fractions and (is_even or len(first) > 4))


def _is_evenly_spaced(row: Sequence[float]) -> bool:
    return all(abs(b - a - (row[1] - row[0])) <= 1e-6 * abs(b - a) for a, b in pairwise(row))


def _is_outlier(value: float, others: list[float]) -> bool:
    span = max(others) - min(others)
    return len(others) > 2 and not min(others) - 2 * span <= value <= max(others) + 2 * span


def header_below_preamble(rows: Rows, markers: Sequence[str]) -> SampleRow | None:
    """Return the row that names the columns, if only settings such as `Serial,1234` come before it."""
    if all(any(map(is_value, row.cells)) for row in rows[1:_MAX_PREAMBLE_ROWS]):
        return None
    missing = {*USUAL_MARKERS, *markers}
    columns = _columns(rows, len(rows))
    value_columns = [index for index, (_, below) in enumerate(columns) if _mostly(is_value, below)]

    def is_data(row: SampleRow) -> bool:
        return all(is_value(cell) for index, cell in enumerate(row.cells) if index in value_columns)

    above_data = list(takewhile(lambda row: not is_data(row), rows[:_MAX_PREAMBLE_ROWS]))
    only_words = list(takewhile(lambda row: not any(map(is_value, row.cells)), reversed(above_data)))
    if len(only_words) == len(above_data):
        return None
    return next((row for row in reversed(only_words) if missing.isdisjoint(row.cells)), None)


def count_unit_rows(rows: Rows, markers: Sequence[str]) -> int:
    """Return how many of these rows below a header hold units: words over all the columns of numbers."""
    missing = {*USUAL_MARKERS, *markers}
    have_values = [any(map(is_value, row.cells)) for row in rows[: _MAX_UNIT_ROWS + 1]]
    first_data = have_values.index(True) if True in have_values else 0
    for index, row in enumerate(rows[:first_data]):
        columns = _columns([row, *rows[first_data:]])
        units = [top for top, below in columns if top not in missing and _mostly(is_number, below)]
        in_brackets = {top for top, _ in columns if re.fullmatch(r"\[.*\]|\(.*\)", top)}
        is_like_data = any(
            top in below or (below and not _mostly(is_value, below) and top not in missing | in_brackets)
            for top, below in columns
        )
        # "m" can be the unit of every column, but a longer word that is repeated may be such as "error".
        has_units = len(set(units)) > 1 or (len(units) > 1 and len(units[0]) < 5) or in_brackets & {*units}
        if is_like_data or not has_units:
            return index
    return first_data
