"""Judging from a file's first rows where its table starts, and what its columns are called."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, zip_longest

from adamas.data.decoding import TextFile
from adamas.data.tables.cells.parsers import decimal_marks_of, is_number, is_value
from adamas.data.tables.conventions import Conventions
from adamas.data.tables.csv import headers
from adamas.data.tables.csv.sample import Rows, Sample, SampleRow, below_comments, has_row_names, usual_width
from adamas.data.tables.messages import option_name, option_with
from adamas.data.tables.option_checks import WHITESPACE
from adamas.data.tables.options import MAX_COLUMNS, ReadOptions
from adamas.errors import AdamasError

_CELLS_FOR_DECIMAL_MARK = 40
_HEADER_OPTIONS = f"{option_with('header', True)} or {option_with('header', False)}"


@dataclass(frozen=True)
class Layout:
    """All that must be known of a file before its rows can be split into cells."""

    text: TextFile
    start: int
    """The offset of the first row of data."""
    delimiter: str
    quoting: bool | None
    width: int
    """The number of cells in a row. Any past the named ones come from trailing delimiters, and are empty."""
    names: list[str]
    header: list[str] | None
    """The header's own cells, if there is a header."""
    decimals: list[str | None]
    """The decimal mark of each column, or None if its first rows do not show one."""
    is_padded: bool
    """Whether spaces round the cells are only layout, and no part of their text."""
    table_start: int | None
    """The offset of the first row of the usual width, if rows of other widths come before it."""
    notes: list[str]
    """Warnings about what was guessed, to give once the file has been read."""


def layout_of(text: TextFile, options: ReadOptions) -> Layout:
    """Detect whatever the options leave open, or raise if the first rows could be taken two ways."""
    sample = Sample(text, options)
    notes = []
    comments, titles, rows = _comments_titles_and_table(sample, options)
    first = rows[0]
    if titles:
        notes.append(
            f"{sample.place(first)}: the table was taken to start here, below the title "
            f"{_longest_cell(titles[0])}. Confirm or change that with {option_name('skip_lines')}."
        )
    if sample.skip_lines is None:
        _refuse_preamble(sample, rows, options)

    start = first.start
    header = _header_cells(sample, rows, options)
    if header is not None:
        unit_rows = headers.count_unit_rows(rows[1:], options.markers)
        if unit_rows:
            notes.append(
                f"{sample.place(rows[1])} holds units, such as {_longest_cell(rows[1])}, and was skipped."
            )
        if options.header is None and options.conventions is None and any(map(is_number, header)):
            notes.append(
                f"{sample.place(first)} was taken for the header, though it has numbers. "
                f"Say whether it is, with {_HEADER_OPTIONS}."
            )
        start = rows[unit_rows].stop
        rows = rows[1 + unit_rows :]
    elif options.header is None and comments:
        header = _commented_header(comments[-1], len(first.raw))

    width, written = _width_and_names(header, rows)
    if width > MAX_COLUMNS:
        raise AdamasError(f"{text.path} has more columns than the limit of {MAX_COLUMNS:,}.")
    if options.names and len(options.names) not in (width, len(written)):
        raise AdamasError(
            f"{text.path} has {len(written)} columns, but {option_name('names')} gives "
            f"{len(options.names)} names."
        )
    names = list(options.names or _earlier_names(written, header, options) or _distinct(written, text, notes))
    padded_rows = sum(any(cell != cell.strip(" \t") for cell in row.raw) for row in [first, *rows])
    usual = usual_width(rows)
    return Layout(
        text=text,
        start=sample.offset(start),
        delimiter=sample.delimiter,
        quoting=sample.quoting,
        width=width,
        names=names,
        header=None if header is None else written,
        decimals=_decimal_marks(rows, len(names), sample.delimiter, options),
        is_padded=sample.delimiter == WHITESPACE or (width > 1 and padded_rows >= 0.8 * max(len(rows), 1)),
        table_start=next((sample.offset(row.start) for row in rows if len(row.raw) == usual != width), None),
        notes=notes,
    )


def _longest_cell(row: SampleRow) -> str:
    return repr(max(row.cells, key=len)[:40])


def _first_cells(row: SampleRow) -> str:
    return ", ".join(repr(cell[:40]) for cell in row.cells[:4]) + (", ..." if row.cells[4:] else "")


def _comments_titles_and_table(sample: Sample, options: ReadOptions) -> tuple[Rows, Rows, Rows]:
    """Divide the sample's rows into these three runs."""
    rows = below_comments(sample.rows)
    comments = sample.rows[: len(sample.rows) - len(rows)]
    width = usual_width(rows)
    # A last comment as wide as the table may be its header, or a row that starts with such as #ff0000.
    while comments and len(comments[-1].raw) == width > 1 and sample.delimiter != WHITESPACE:
        is_prose = comments[-1].raw[0].startswith("# ") and options.header is not True
        if is_prose or headers.is_evident_header(rows):
            break
        rows.insert(0, comments.pop())
    if sample.skip_lines is not None or width == 1 or has_row_names(rows, sample.delimiter):
        return comments, [], rows
    titles = _count_titles(rows, width)
    return comments, rows[:titles], rows[titles:]


def _count_titles(rows: Rows, width: int) -> int:
    """Return the number of rows above the table, which has this width."""
    first_full = next((n for n, row in enumerate(rows) if len(row.raw) == width and row.filled_count > 1), 0)
    table = rows[first_full:]

    def is_title(index: int) -> bool:
        row = rows[index]
        if row.is_comment and index:
            return True
        if row.filled_count > 1 or any(map(is_value, row.cells)):
            return False
        is_over_names = width > 2 and all(table[0].cells) and not any(map(is_value, table[0].cells))
        return len(row.raw) == 1 or is_over_names or headers.is_evident_header(table)

    titles = next((index for index in range(first_full) if not is_title(index)), first_full)
    in_doubt = rows[titles:first_full]
    if in_doubt and not (all(len(row.raw) != width for row in in_doubt) and headers.is_evident_header(table)):
        return titles
    return first_full + 1 if _names_groups_of_columns(table) else first_full


def _names_groups_of_columns(rows: Rows) -> bool:
    """Return whether the first row is a spreadsheet's merged cells above its header."""
    if len(rows) < 3 or all(rows[0].cells[1:]) or not all(rows[1].cells):
        return False
    return not any(map(is_value, rows[0].cells + rows[1].cells)) and headers.is_evident_header(rows[1:])


def _refuse_preamble(sample: Sample, rows: Rows, options: ReadOptions) -> None:
    if header := headers.header_below_preamble(rows, options.markers):
        line = sample.text.line(sample.offset(header.start))
        raise AdamasError(
            f"{sample.place(header)} looks like the header, below lines that are no part of the table: "
            f"{_first_cells(header)}. Give the number of lines above the header, as with "
            f"{option_with('skip_lines', line - 1)}, or 0 to read them all."
        )


def _header_cells(sample: Sample, rows: Rows, options: ReadOptions) -> list[str] | None:
    """Return the first row's cells if it is a header, or None if it is data."""
    first = rows[0]
    if options.header is not False and has_row_names(rows, sample.delimiter):
        return ["", *first.cells]
    is_header = headers.has_header(rows, options) if options.header is None else options.header
    # A first row of another width is a preamble, which the scan reports as an uneven row.
    if is_header is None and len(first.raw) == usual_width(rows):
        raise AdamasError(
            f"{sample.place(first)} could be a header or a row of data: {_first_cells(first)}. "
            f"Say which, with {_HEADER_OPTIONS}."
        )
    return first.cells if is_header else None


def _commented_header(comment: SampleRow, width: int) -> list[str] | None:
    """Return the names in a comment, if it is a header such as `np.savetxt` writes."""
    first = comment.cells[0].lstrip("# ")
    cells = [first, *comment.cells[1:]] if first else comment.cells[1:]
    return cells if len(cells) == width and not any(map(is_value, cells)) else None


def _width_and_names(header: list[str] | None, rows: Rows) -> tuple[int, list[str]]:
    """Return the number of cells in a row, and the header without the cells of its trailing delimiters."""
    if header is None:
        return len(rows[0].raw), [""] * len(rows[0].raw)
    count, width = len(header), usual_width(rows) or len(header)
    while count > 1 and not header[count - 1] and not any(any(row.cells[count - 1 :]) for row in rows):
        count -= 1
    rest_is_empty = all(len(row.raw) == width and not any(row.cells[count:]) for row in rows)
    return width if width >= count and rest_is_empty else len(header), header[:count]


def _earlier_names(written: list[str], header: list[str] | None, options: ReadOptions) -> tuple[str, ...]:
    """Return the names of an earlier file of this form. Its last column, often a target, may be absent."""
    earlier = options.conventions
    if earlier is None or len(earlier.names) - len(written) not in (0, 1):
        return ()
    if header is None:
        is_alike = earlier.header is False
    else:
        is_alike = tuple(written) == earlier.replaced_header[: len(written)]
    return earlier.names[: len(written)] if is_alike else ()


def _distinct(header: list[str], text: TextFile, notes: list[str]) -> list[str]:
    """Name the columns that have no name, and number those whose name repeats, with a note of that."""
    names, renamed = [], []
    taken, copies = set(header), Counter[str]()
    for number, written in enumerate(header, 1):
        name = stem = written or f"column_{number}"
        copies[stem] += 1
        if copies[stem] > 1 or (not written and stem in taken):
            while (name := f"{stem}_{copies[stem]}") in taken:
                copies[stem] += 1
            renamed.append(f"column {number} is {name!r}")
        taken.add(name)
        names.append(name)
    if renamed:
        more = ", and so on" if renamed[3:] else ""
        notes.append(f"{text.path} has the same name for several columns, so {', '.join(renamed[:3])}{more}.")
    return names


def _decimal_marks(rows: Rows, count: int, delimiter: str, options: ReadOptions) -> list[str | None]:
    """Return each column's decimal mark. One whose own cells show none gets the mark that the others show."""
    if options.decimal_mark:
        return [options.decimal_mark] * count
    columns = [
        [cell for cell in cells if "," in cell or "." in cell][:_CELLS_FOR_DECIMAL_MARK]
        for cells in islice(zip_longest(*(row.cells for row in rows), fillvalue=""), min(count, 200))
    ]
    votes = [Counter(map(decimal_marks_of, cells)) for cells in columns]
    marks = [max(".,", key=vote.__getitem__) if vote["."] or vote[","] else None for vote in votes]
    shown = set(marks) - {None}
    earlier = (options.conventions or Conventions()).for_delimiter(delimiter)
    if not shown and delimiter == "," and "," not in (earlier.decimal, *earlier.exceptions.values()):
        # Among commas that delimit, 1.234 is a fraction unless some number has a comma in it too.
        cells = [cell for column in columns for cell in column]
        has_commas = any("," in cell and is_number(cell) for cell in cells)
        if not has_commas and any(re.fullmatch("[-+]?[0-9]+[.][0-9]+", cell) for cell in cells):
            shown = {"."}
    common = shown.pop() if len(shown) == 1 and not earlier.exceptions else None
    return [mark or common for mark in marks] + [common] * (count - len(marks))
