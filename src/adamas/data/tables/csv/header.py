"""Whether a table's first row names its columns, and whether rows of units follow it."""

import re
from itertools import pairwise, takewhile
from statistics import median

from adamas.data.tables.column_names import folded
from adamas.data.tables.csv.cell_parsers import USUAL_MARKERS, is_number, is_value
from adamas.data.tables.csv.options import CsvOptions
from adamas.data.tables.csv.sample import Row, has_names

Columns = list[tuple[str, list[str]]]

_PLAIN_GAPS = {"?", "NA", "N/A", "NaN", "nan"}
"""The markers that are no column's name."""
_MOST_UNIT_ROWS = 3
_MOST_PREAMBLE_ROWS = 100
_PLAIN_NUMBER = re.compile(r"[-+]?[0-9]{1,30}(?:[.,][0-9]*)?(?:[eE][-+]?[0-9]{1,2})?")


def _columns(rows: list[Row], depth: int = 50) -> Columns:
    """Each cell of the first row, with some of the values below it."""
    below = [row.cells for row in rows[1:depth] if len(row.raw) >= len(rows[0].raw)]
    return [
        (cell, [cells[number] for cells in below if cells[number] not in USUAL_MARKERS])
        for number, cell in enumerate(rows[0].cells[:200])
    ]


def _mostly(words: list[str], kind: str = "value") -> bool:
    return 2 * sum(map(is_number if kind == "number" else is_value, words)) > len(words)


def is_evident_header(rows: list[Row], markers: tuple[str | float, ...] = ()) -> bool:
    """Whether a word stands over a column of numbers or dates, or a date over a column of numbers."""
    return any(
        cell not in USUAL_MARKERS
        and cell not in markers
        and not is_number(cell)
        and _mostly(values, "number" if is_value(cell) else "value")
        for cell, values in _columns(rows)
    )


def has_header(rows: list[Row], options: CsvOptions) -> bool | None:
    """None if the first row could be names or data."""
    first, columns, earlier = rows[0].cells, _columns(rows), options.conventions
    if earlier and has_names(first, earlier):
        return True
    known = {*(options.columns or ()), *options.types, *options.dates}
    known = known if options.names is None else set(options.names)
    if known and known <= set(first):
        return True
    fitted = {folded(name) for name in options.training_columns}
    if 2 * sum(folded(cell) in fitted for cell in first) >= len(first) and not any(map(is_number, first)):
        return True
    numbered = [(cell, values) for cell, values in columns if is_number(cell)]
    if is_evident_header(rows, tuple(options.missing)):
        # One word among numbers that are like those below them may be a stray cell in a row of data.
        words = sum(bool(cell) and not is_number(cell) and _mostly(values) for cell, values in columns)
        alike = [cell for cell, values in numbered if _mostly(values, "number")]
        return True if words > len(alike) or _are_labels(alike) or _is_axis(numbered) else None
    if earlier and earlier.header is False:
        return False
    if any(map(is_value, first)):
        if _are_numbered(numbered, has_index=not first[0]):
            return True
        return None if _is_axis(numbered) else False
    gaps = (*_PLAIN_GAPS, *options.missing)
    if options.names or any(any(map(is_value, values)) for cell, values in columns if cell in gaps):
        return False
    return _has_header_over_words(_columns(rows, len(rows)))


def _has_header_over_words(columns: Columns) -> bool | None:
    """A name seldom recurs in its own column, and is seldom a sentence."""
    repeats = [values.count(cell) for cell, values in columns]
    if 2 * sum(map(bool, repeats)) > len(columns) or max(repeats) > 1:
        return False
    has_sentence = any(
        len(cell.split()) > 3
        and not re.search(r"[_(]|[?:]$", cell)
        and median(len(v.split()) for v in values) > 2
        for cell, values in columns
        if values
    )
    return None if any(repeats) or has_sentence else True


def _are_labels(cells: list[str]) -> bool:
    """Whether these are whole numbers in rising order, as the headings of a pivot table are."""
    numbers = [int(cell) for cell in cells if re.fullmatch("[0-9]{1,9}", cell)]
    return len(numbers) == len(cells) and all(a < b for a, b in pairwise(numbers))


def _are_numbered(numbered: Columns, has_index: bool) -> bool:
    """Whether the first row counts years, or columns from 0 as pandas does, and the rows below do not."""
    if len(numbered) < 2 or not all(re.fullmatch(r"\d{1,4}", cell) and values for cell, values in numbered):
        return False
    numbers = [int(cell) for cell, _ in numbered]
    below = [value for _, values in numbered for value in values]
    if numbers == list(range(len(numbers))):
        return has_index or (len(numbers) > 2 and not any(value.lstrip("-").isdecimal() for value in below))
    are_years = all(1800 <= a < b <= 2100 for a, b in pairwise(numbers))
    return are_years and 2 * sum(bool(re.fullmatch(r"(18|19|20)\d\d", value)) for value in below) < len(below)


def _is_axis(numbered: Columns) -> bool:
    """Whether the first row's numbers run in order, as wavelengths do, and are unlike the rows below."""
    words = [[cell, *filter(_PLAIN_NUMBER.fullmatch, values)] for cell, values in numbered]
    if len(words) < 2 or not all(len(own) > 1 and _PLAIN_NUMBER.fullmatch(own[0]) for own in words):
        return False
    columns = [[float(word.replace(",", ".")) for word in own] for own in words]
    first, *rows = zip(*columns, strict=False)
    steps = [b - a for a, b in pairwise(first)]
    if min(steps) <= 0 <= max(steps):
        return False

    def is_even(row: tuple[float, ...]) -> bool:
        return all(abs(b - a - (row[1] - row[0])) <= 1e-6 * abs(b - a) for a, b in pairwise(row))

    def is_far(value: float, below: list[float]) -> bool:
        span = max(below) - min(below)
        return len(below) > 2 and not min(below) - 2 * span <= value <= max(below) + 2 * span

    are_whole = all(own[0].isdecimal() for own in words)
    over_fractions = are_whole and all(any(not value.is_integer() for value in own[1:]) for own in columns)
    over_fractions = over_fractions and not any(word.isdecimal() for own in words for word in own[1:10])
    are_far = all(is_far(own[0], own[1:]) for own in columns)
    if len(first) == 2:
        return over_fractions and (are_far or first == (0, 1))
    is_grid = is_even(first) and (len(first) > 3 or abs(steps[0]) >= 5) and not any(map(is_even, rows))
    return are_far or (is_grid and len(rows) > 1) or (over_fractions and (is_even(first) or len(first) > 4))


def header_below_preamble(rows: list[Row], markers: tuple[str | float, ...]) -> Row | None:
    """The row that names the columns, if settings such as `Serial,1234`, and no data, come before it."""
    if all(any(map(is_value, row.cells)) for row in rows[1:_MOST_PREAMBLE_ROWS]):
        return None
    declared = {*USUAL_MARKERS, *map(str, markers)}
    of_values = [place for place, (_, values) in enumerate(_columns(rows, len(rows))) if _mostly(values)]

    def is_data(row: Row) -> bool:
        return all(is_value(cell) for place, cell in enumerate(row.cells) if place in of_values)

    above = list(takewhile(lambda row: not is_data(row), rows[:_MOST_PREAMBLE_ROWS]))
    wordy = list(takewhile(lambda row: not any(map(is_value, row.cells)), reversed(above)))
    if len(wordy) == len(above):
        return None
    return next((row for row in reversed(wordy) if declared.isdisjoint(row.cells)), None)


def unit_rows(rows: list[Row], markers: tuple[str | float, ...]) -> int:
    """How many of the first rows below a header hold units: words over all the columns of numbers."""
    declared = {*USUAL_MARKERS, *map(str, markers)}
    count = next((n for n, row in enumerate(rows[: _MOST_UNIT_ROWS + 1]) if any(map(is_value, row.cells))), 0)
    for number, row in enumerate(rows[:count]):
        columns = _columns([row, *rows[count:]])
        units = [cell for cell, values in columns if cell not in declared and _mostly(values, "number")]
        in_brackets = {cell for cell, _ in columns if re.fullmatch(r"\[.*\]|\(.*\)", cell)}
        is_like_data = any(
            cell in values or (values and not _mostly(values) and cell not in declared | in_brackets)
            for cell, values in columns
        )
        # "m" can be the unit of every column, but a longer word that is repeated may be such as "error".
        has_units = len(set(units)) > 1 or (len(units) > 1 and len(units[0]) < 5) or in_brackets & {*units}
        if is_like_data or not has_units:
            return number
    return count
