"""Where a file's table starts and what its columns are called, judged from its first rows."""

import re
import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import islice, zip_longest

from adamas.data.decoding import Text
from adamas.data.tables.csv.cell_parsers import is_number, is_value, marks_of
from adamas.data.tables.csv.conventions import Conventions
from adamas.data.tables.csv.header import has_header, header_below_preamble, is_evident_header, unit_rows
from adamas.data.tables.csv.options import WHITESPACE, CsvOptions, named, spelled
from adamas.data.tables.csv.sample import MAX_COLUMNS, Row, Sample, has_row_names, uncommented, usual_width
from adamas.errors import AdamasError, DataWarning

_MARKED_CELLS = 40
"""How many cells of each column are looked at for its decimal mark."""


@dataclass(frozen=True)
class Layout:
    text: Text
    start: int
    """The offset of the first row of values."""
    delimiter: str
    width: int
    """The cells in a row. Those after the named ones come from trailing delimiters, and must be empty."""
    names: list[str]
    header: list[str] | None
    """The header's own cells."""
    decimals: list[str | None]
    """The decimal mark of each column, or None if its first rows do not show one."""
    is_padded: bool
    quoting: bool | None
    table_start: int | None
    """The offset of the first row of the usual width, if rows of other widths come before it."""
    notes: list[str]

    @property
    def has_header(self) -> bool:
        return self.header is not None

    def warn(self) -> None:
        for note in self.notes:
            warnings.warn(note, DataWarning, stacklevel=2)


def layout_of(text: Text, options: CsvOptions) -> Layout:
    sample, notes = Sample(text, options), list[str]()
    comments, titles, rows = _parts(sample, options)
    if titles:
        notes.append(
            f"{text.place(sample.offset(rows[0].start))}: the table was taken to start here, below the title "
            f"{max(titles[0].cells, key=len)[:40]!r}. Confirm or change that with {named('skip_lines')}."
        )
    if sample.skip_lines is None and (named_row := header_below_preamble(rows, tuple(options.missing))):
        offset = sample.offset(named_row.start)
        raise AdamasError(
            f"{text.place(offset)} looks like the header, below lines that are no part of the table: "
            f"{_shown(named_row)}. Give the number of lines above the header, as with "
            f"{spelled('skip_lines', text.line(offset) - 1)}, or 0 to read them all."
        )
    first, header = rows[0], None
    is_from_r = options.header is not False and has_row_names(rows, sample.delimiter)
    is_header = is_from_r or (has_header(rows, options) if options.header is None else options.header)
    if is_header is None and len(first.raw) == usual_width(rows):  # Otherwise it is a preamble.
        raise AdamasError(
            f"{text.place(sample.offset(first.start))} could be a header or a row of data: {_shown(first)}. "
            f"Say which, with {spelled('header', True)} or {spelled('header', False)}."
        )
    start = first.start
    if is_header:
        units = unit_rows(rows[1:], tuple(options.missing))
        if units:
            place = text.place(sample.offset(rows[1].start))
            notes.append(
                f"{place} holds units, such as {max(rows[1].cells, key=len)[:40]!r}, and was skipped."
            )
        header, start, rows = [""] * is_from_r + first.cells, rows[units].stop, rows[1 + units :]
        if options.header is None and options.conventions is None and any(map(is_number, header)):
            notes.append(
                f"{text.place(sample.offset(first.start))} was taken for the header, though it has numbers. "
                f"Say whether it is, with {spelled('header', True)} or {spelled('header', False)}."
            )
    if header is None and options.header is None and comments:
        header = _commented_header(comments[-1], len(first.raw))
    width, given = _widths(header, rows)
    if width > MAX_COLUMNS:
        raise AdamasError(f"{text.path} has more columns than the limit of {MAX_COLUMNS:,}.")
    if options.names and len(options.names) not in (width, len(given)):
        raise AdamasError(
            f"{text.path} has {len(given)} columns, but {named('names')} gives {len(options.names)} names."
        )
    names = list(options.names or _earlier_names(given, header, options) or _distinct(given, text, notes))
    padded = sum(any(cell != cell.strip(" \t") for cell in row.raw) for row in [first, *rows])
    is_padded = sample.delimiter == WHITESPACE or (width > 1 and padded >= 0.8 * max(len(rows), 1))
    usual = usual_width(rows)
    table_start = next((row.start for row in rows if len(row.raw) == usual != width), None)
    return Layout(
        text,
        sample.offset(start),
        sample.delimiter,
        width,
        names,
        None if header is None else given,
        _decimals(rows, len(names), sample.delimiter, options),
        is_padded,
        sample.quoting,
        None if table_start is None else sample.offset(table_start),
        notes,
    )


def _shown(row: Row) -> str:
    return ", ".join(repr(cell[:40]) for cell in row.cells[:4]) + (", ..." if row.cells[4:] else "")


def _earlier_names(given: list[str], header: list[str] | None, options: CsvOptions) -> tuple[str, ...]:
    """The column names of an earlier file of this form. Its last column, often a target, may be absent."""
    earlier = options.conventions
    if earlier is None or len(earlier.names) - len(given) not in (0, 1):
        return ()
    is_alike = (
        earlier.header is False if header is None else (*given,) == earlier.replaced_header[: len(given)]
    )
    return earlier.names[: len(given)] if is_alike else ()


def _parts(sample: Sample, options: CsvOptions) -> tuple[list[Row], list[Row], list[Row]]:
    """The comments, the titles and the table."""
    rows = uncommented(sample.rows)
    comments = sample.rows[: len(sample.rows) - len(rows)]
    width = usual_width(rows)
    # A last comment as wide as the table may be its header, or a row that starts with such as #ff0000.
    while comments and len(comments[-1].raw) == width > 1 and sample.delimiter != WHITESPACE:
        last = comments[-1]
        is_prose = last.raw[0].startswith("# ") and options.header is not True
        if is_prose or is_evident_header(rows):
            break
        rows.insert(0, comments.pop())
    if sample.skip_lines is not None or width == 1 or has_row_names(rows, sample.delimiter):
        return comments, [], rows

    def is_title(number: int) -> bool:
        row = rows[number]
        if row.is_comment and number:
            return True
        if row.filled > 1 or any(map(is_value, row.cells)):
            return False
        below = rows[full].cells
        is_over_names = width > 2 and all(below) and not any(map(is_value, below))
        return len(row.raw) == 1 or is_over_names or is_evident_header(rows[full:])

    full = next((n for n, row in enumerate(rows) if len(row.raw) == width and row.filled > 1), 0)
    start = next((number for number in range(full) if not is_title(number)), full)
    if start < full and all(len(row.raw) != width for row in rows[start:full]):
        start = full if is_evident_header(rows[full:]) else start
    if start == full and _is_grouping(rows[start:]):
        start += 1
    return comments, rows[:start], rows[start:]


def _is_grouping(rows: list[Row]) -> bool:
    """Whether the first row names groups of columns, as a spreadsheet's merged cells do above its header."""
    if len(rows) < 3 or all(rows[0].cells[1:]) or not all(rows[1].cells):
        return False
    return not any(map(is_value, rows[0].cells + rows[1].cells)) and is_evident_header(rows[1:])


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


def _decimals(rows: list[Row], count: int, delimiter: str, options: CsvOptions) -> list[str | None]:
    """A column whose own cells show no mark gets the one that the others show."""
    if options.decimal or options.thousands in (".", ","):
        return [options.decimal or ("," if options.thousands == "." else ".")] * count
    columns = [
        [cell for cell in cells if "," in cell or "." in cell][:_MARKED_CELLS]
        for cells in islice(zip_longest(*(row.cells for row in rows), fillvalue=""), min(count, 200))
    ]
    marks = [Counter(map(marks_of, cells)) for cells in columns]
    own = [max(".,", key=found.__getitem__) if found["."] or found[","] else None for found in marks]
    shown = set(own) - {None}
    earlier = (options.conventions or Conventions()).for_delimiter(delimiter)
    if not shown and delimiter == "," and "," not in (earlier.decimal, *earlier.exceptions.values()):
        has_commas = any("," in cell and is_number(cell) for cells in columns for cell in cells)
        has_points = any(re.fullmatch("[-+]?[0-9]+[.][0-9]+", cell) for cells in columns for cell in cells)
        shown = {"."} if has_points and not has_commas else shown
    shared = shown.pop() if len(shown) == 1 and not earlier.exceptions else None
    return [mark or shared for mark in own] + [shared] * (count - len(own))
