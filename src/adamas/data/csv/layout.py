"""Where a file's table starts and what its columns are called, judged from its first rows."""

import re
import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from adamas.data.csv.options import WHITESPACE, CsvOptions, named, spelled
from adamas.data.csv.readings import USUAL_MARKERS, is_number, is_value, marks_of
from adamas.data.csv.sample import MAX_COLUMNS, Row, Sample, uncommented, usual_width
from adamas.data.decoding import Text
from adamas.errors import AdamasError, DataWarning

_PLAIN_GAPS = {"?", "NA", "N/A", "NaN", "nan"}
"""The markers that are no column's name."""


@dataclass(frozen=True)
class Layout:
    text: Text
    start: int
    """The offset of the first row of values."""
    delimiter: str
    width: int
    """The cells in a row. Those after the named ones come from trailing delimiters, and must be empty."""
    names: list[str]
    decimal: str | None
    """None leaves it to the whole file."""
    is_padded: bool
    notes: list[str]

    def warn(self) -> None:
        for note in self.notes:
            warnings.warn(note, DataWarning, stacklevel=2)


def layout_of(text: Text, options: CsvOptions) -> Layout:
    sample, notes = Sample(text, options), list[str]()
    comments, titles, rows = _parts(sample, options)
    if titles:
        notes.append(
            f"{text.place(sample.offset(rows[0].start))}: the table was taken to start here, below the title "
            f"{titles[0].cells[0][:40]!r}. Confirm or change that with {named('skip_lines')}."
        )
    first, header = rows[0], None
    if _has_header(rows, options) if options.header is None else options.header:
        header, rows = first.cells, rows[1:]
        if options.header is None and any(map(is_number, header)):
            notes.append(
                f"{text.place(sample.offset(first.start))} was taken for the header, though it has numbers. "
                f"Say whether it is, with {spelled('header', True)} or {spelled('header', False)}."
            )
    start = first.stop if header else first.start
    if header is None and options.header is None and comments:
        header = _commented_header(comments[-1], len(first.raw))
    width, given = _widths(header, rows)
    if width > MAX_COLUMNS:
        raise AdamasError(f"{text.path} has more columns than the limit of {MAX_COLUMNS:,}.")
    if options.names and len(options.names) not in (width, len(given)):
        raise AdamasError(
            f"{text.path} has {len(given)} columns, but {named('names')} gives {len(options.names)} names."
        )
    names = list(options.names or _distinct(given, text, notes))
    padded = sum(any(cell != cell.strip(" \t") for cell in row.raw) for row in [first, *rows])
    is_padded = sample.delimiter == WHITESPACE or (width > 1 and padded >= 0.8 * max(len(rows), 1))
    decimal = _decimal(rows, sample.delimiter, options)
    return Layout(text, sample.offset(start), sample.delimiter, width, names, decimal, is_padded, notes)


def _parts(sample: Sample, options: CsvOptions) -> tuple[list[Row], list[Row], list[Row]]:
    """The comments, the titles and the table."""
    rows = uncommented(sample.rows)
    comments = sample.rows[: len(sample.rows) - len(rows)]
    width = usual_width(rows)
    # A last comment as wide as the table may be its header, or a row that starts with such as #ff0000.
    while comments and len(comments[-1].raw) == width > 1 and sample.delimiter != WHITESPACE:
        last = comments[-1]
        is_prose = last.raw[0].startswith("# ") and options.header is not True
        if is_prose or _is_evident_header(rows):
            break
        rows.insert(0, comments.pop())
    if options.skip_lines is not None or width == 1:
        return comments, [], rows

    def is_title(number: int) -> bool:
        row = rows[number]
        if row.is_comment and number:
            return True
        if row.filled > 1 or any(map(is_value, row.cells)):
            return False
        return len(row.raw) == 1 or (bool(row.cells[0]) and _is_evident_header(rows[full:]))

    full = next((n for n, row in enumerate(rows) if len(row.raw) == width and row.filled > 1), 0)
    start = next((number for number in range(full) if not is_title(number)), full)
    if start < full and all(len(row.raw) != width for row in rows[start:full]):
        start = full if _is_evident_header(rows[full:]) else start
    if start == full and _is_grouping(rows[start:]):
        start += 1
    return comments, rows[:start], rows[start:]


def _is_grouping(rows: list[Row]) -> bool:
    """Whether the first row names groups of columns, as a spreadsheet's merged cells do above its header."""
    if len(rows) < 3 or all(rows[0].cells[1:]) or not all(rows[1].cells):
        return False
    return not any(map(is_value, rows[0].cells + rows[1].cells)) and _is_evident_header(rows[1:])


def _columns(rows: list[Row]) -> list[tuple[str, list[str]]]:
    """Each cell of the first row, with some of the values below it."""
    below = [row.cells for row in rows[1:50] if len(row.raw) >= len(rows[0].raw)]
    return [
        (cell, [cells[number] for cells in below if cells[number] not in USUAL_MARKERS])
        for number, cell in enumerate(rows[0].cells[:200])
    ]


def _is_evident_header(rows: list[Row], markers: tuple[str | float, ...] = ()) -> bool:
    """Whether a word stands over a column of numbers or dates."""
    return any(
        cell not in USUAL_MARKERS
        and cell not in markers
        and not is_value(cell)
        and 2 * sum(map(is_value, values)) > len(values)
        for cell, values in _columns(rows)
    )


def _has_header(rows: list[Row], options: CsvOptions) -> bool:
    first, columns = rows[0].cells, _columns(rows)
    known = {*(options.columns or ()), *options.types} if options.names is None else set(options.names)
    if (known and known <= set(first)) or _is_evident_header(rows, tuple(options.missing)):
        return True
    if any(map(is_value, first)):
        return _are_numbered(columns)
    recurring = sum(cell in values for cell, values in columns)
    gaps = (*_PLAIN_GAPS, *options.missing)
    has_gap = any(any(map(is_value, values)) for cell, values in columns if cell in gaps)
    return options.names is None and 2 * recurring <= len(columns) and not has_gap


def _are_numbered(columns: list[tuple[str, list[str]]]) -> bool:
    """Whether the first row counts years, or columns from 0 as pandas does, and the rows below do not."""
    numbered = [(cell, values) for cell, values in columns if is_value(cell)]
    if len(numbered) < 2 or not all(re.fullmatch(r"\d{1,4}", cell) and values for cell, values in numbered):
        return False
    numbers = [int(cell) for cell, _ in numbered]
    below = [value for _, values in numbered for value in values]
    if numbers == list(range(len(numbers))):
        return not any(value.lstrip("-").isdecimal() for value in below) or not columns[0][0]
    are_years = all(1800 <= a < b <= 2100 for a, b in pairwise(numbers))
    return are_years and 2 * sum(bool(re.fullmatch(r"(18|19|20)\d\d", value)) for value in below) < len(below)


def _commented_header(comment: Row, width: int) -> list[str] | None:
    """As `np.savetxt` writes one."""
    first = comment.cells[0].lstrip("# ")
    cells = [first, *comment.cells[1:]] if first else comment.cells[1:]
    return cells if len(cells) == width and not any(map(is_value, cells)) else None


def _widths(header: list[str] | None, rows: list[Row]) -> tuple[int, list[str]]:
    """The cells in a row, and the header without what trailing delimiters added to it."""
    if header is None:
        return len(rows[0].raw), [""] * len(rows[0].raw)
    count, width = len(header), usual_width(rows) or len(header)
    while count > 1 and not header[count - 1] and not any(any(row.cells[count - 1 :]) for row in rows):
        count -= 1
    has_spares = width >= count and all(len(row.raw) == width and not any(row.cells[count:]) for row in rows)
    return width if has_spares else len(header), header[:count]


def _distinct(header: list[str], text: Text, notes: list[str]) -> list[str]:
    names, taken, copies, renamed = [], set(header), Counter[str](), []
    for number, given in enumerate(header, 1):
        name = stem = given or f"column_{number}"
        copies[stem] += 1
        if copies[stem] > 1 or (not given and stem in taken):
            while (name := f"{stem}_{copies[stem]}") in taken:
                copies[stem] += 1
            renamed.append(f"column {number} is {name!r}")
        taken.add(name)
        names.append(name)
    if renamed:
        more = ", and so on" if renamed[3:] else ""
        notes.append(f"{text.path} has the same name for several columns, so {', '.join(renamed[:3])}{more}.")
    return names


def _decimal(rows: list[Row], delimiter: str, options: CsvOptions) -> str | None:
    if options.decimal or options.thousands in (".", ","):
        return options.decimal or ("," if options.thousands == "." else ".")
    cells = [cell for row in rows for cell in row.cells[:200] if "," in cell or "." in cell]
    marks = Counter(map(marks_of, cells))
    points, commas = marks["."], marks[","]
    if commas and (commas > points if delimiter == ";" else not points):
        return ","
    is_plain = delimiter == "," and marks[".,"] and not any("," in cell for cell in cells if is_number(cell))
    return "." if points or is_plain else None
