"""Reading a file's first rows in Python, and detecting the delimiter from them."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from adamas.data.decoding import TextFile
from adamas.data.tables.cells.parsers import USUAL_MARKERS, is_number
from adamas.data.tables.column_names import folded
from adamas.data.tables.conventions import Conventions
from adamas.data.tables.csv.text import long_row_error, nul_byte_error
from adamas.data.tables.messages import option_name, option_with
from adamas.data.tables.option_checks import WHITESPACE
from adamas.data.tables.options import MAX_COLUMNS, MAX_ROW_BYTES, ReadOptions
from adamas.errors import AdamasError

_SAMPLE_BYTES = 1 << 17
_SAMPLE_ROWS = 200
_DELIMITERS = "\t;|,"  # In a tie the earlier wins, since a later one is likelier to be inside a cell.


@dataclass(frozen=True)
class SampleRow:
    """One row. `start` and `stop` count the sample's characters, and `raw` has the cells as written."""

    start: int
    stop: int
    raw: list[str]
    quoting: bool = True

    @cached_property
    def cells(self) -> list[str]:
        """The cells without the spaces and quotes round them."""
        cells = (cell.strip(" \t") for cell in self.raw)
        if not self.quoting:
            return list(cells)
        return [c[1:-1].replace('""', '"') if len(c) > 1 and c[0] == c[-1] == '"' else c for c in cells]

    @property
    def filled_count(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def is_comment(self) -> bool:
        return self.raw[0].lstrip().startswith("#")


Rows = list[SampleRow]


class Sample:
    """A file's first rows that are not blank, after any skipped lines, and its delimiter."""

    def __init__(self, text: TextFile, options: ReadOptions) -> None:
        self.text = text
        self.skip_lines = options.skip_lines
        self.quoting = options.quoting
        earlier = options.conventions
        self._start = 0
        self._content, self._skipped = self._read(self.skip_lines or 0)
        if self.skip_lines is None and earlier and earlier.skip_lines and self._has_preamble(earlier):
            self.skip_lines = earlier.skip_lines
            self._content, self._skipped = self._read(self.skip_lines)
        if "\0" in self._content:
            raise nul_byte_error(text, self.offset(self._content.index("\0")))
        if options.delimiter is None and _is_libsvm(self._content):
            raise AdamasError(
                f"Expected a table, but {text.path} is in the sparse LIBSVM (SVMlight) format, which cannot "
                "be read. Convert it first, such as with scikit-learn's load_svmlight_file."
            )
        declared = re.match(r'"?sep=([\t -/:-@|~^])"?[;,\t]*(?:\r\n?|\n)', self._content)
        if declared:
            self._start = declared.end()
        self.delimiter = options.delimiter or (declared[1] if declared else self._detect_delimiter(options))
        if self.quoting is None and earlier:
            self.quoting = earlier.for_delimiter(self.delimiter).quoting
        self.rows = self._filled_rows(self.delimiter)
        if not self.rows:
            after = f" after the {options.skip_lines} lines that were skipped" if options.skip_lines else ""
            raise AdamasError(f"{text.path} is empty{after}. Expected a header or rows.")

    def offset(self, position: int) -> int:
        """Convert a position in the sample's characters to a byte offset in the file."""
        return self._skipped + len(self._content[:position].encode())

    def place(self, row: SampleRow) -> str:
        """Return a row's file and line."""
        return self.text.place(self.offset(row.start))

    def _has_preamble(self, earlier: Conventions) -> bool:
        """Return whether the lines that an earlier read skipped are no part of the table here either."""
        rows = list(islice(self._split_rows(earlier.delimiter or ","), earlier.skip_lines))
        if not earlier.header and rows[1:] and all(_has_words_for_numbers(row, earlier) for row in rows):
            return True  # They are a header and its units.
        if not rows or is_earlier_header(rows[0].cells, earlier):
            return False
        first = rows[0]
        is_as_wide = len(earlier.names) - len(first.raw) in (0, 1)
        return not is_as_wide or (bool(earlier.header) and not any(map(is_number, first.cells)))

    def _read(self, skip_lines: int) -> tuple[str, int]:
        """Return enough whole lines to get past any preamble, and the number of bytes skipped before them."""
        head, skipped = b"", 0
        with self.text.open() as file:
            while block := file.read(max(_SAMPLE_BYTES, len(head))):
                head += block
                *lines, last = head.splitlines(keepends=True)
                dropped = sum(map(len, lines[:skip_lines]))
                head = head[dropped:]
                skipped += dropped
                lines, skip_lines = lines[skip_lines:], max(skip_lines - len(lines), 0)
                if len(last.rstrip(b"\r\n")) > MAX_ROW_BYTES:
                    raise long_row_error(self.text, skipped + len(head) - len(last))
                useful = (line for line in lines if line.strip() and not line.startswith(b"#"))
                is_full = len(head) > 2 * MAX_ROW_BYTES or len(lines) > _SAMPLE_BYTES
                if len(block) >= _SAMPLE_BYTES and (is_full or len(list(islice(useful, 10))) == 10):
                    return head[: -len(last)].decode(), skipped
            return "" if skip_lines else head.decode(), skipped

    def _filled_rows(self, delimiter: str) -> Rows:
        """Return the first rows that are not blank. Comments do not count towards the limit."""
        rows, wanted = [], _SAMPLE_ROWS
        for row in self._split_rows(delimiter):
            if any(cell.strip(" \t") for cell in row.raw):
                rows.append(row)
                if not row.is_comment:
                    wanted -= 1
            if not wanted:
                break
        return rows

    def _split_rows(self, delimiter: str) -> Iterator[SampleRow]:
        """Split the sample as the native kernel would. Too wide a row, or an open quote, ends the sample."""
        content, at = self._content, self._start
        marks = " \t" if delimiter == WHITESPACE else re.escape(delimiter)
        padding = "[ ]*+" if delimiter == "\t" else "[ \t]*+"
        quote = "(?!)" if self.quoting is False else '"'
        cell = re.compile(rf'({padding}(?:{quote}(?:[^"]++|"")*+"|({quote}))?[^{marks}\r\n]*+)([{marks}]?)')
        while at < len(content):
            start, raw = at, list[str]()
            while (match := cell.match(content, at)) and len(raw) <= MAX_COLUMNS:
                written, open_quote, delimiter_after = match.groups()
                if open_quote and start > self._start:
                    return
                raw.append(written)
                at = match.end()
                if not delimiter_after:
                    break
            at += 2 if content.startswith("\r\n", at) else 1
            if delimiter == WHITESPACE and len(raw) > 1 and not raw[-1].strip():
                raw.pop()
            yield SampleRow(start, at, raw, self.quoting is not False)
            if len(raw) > MAX_COLUMNS:
                return

    def _detect_delimiter(self, options: ReadOptions) -> str:
        """Return an earlier file's delimiter if it gives that file's columns, or else the likeliest."""
        if (earlier := options.conventions) and earlier.delimiter:
            rows = below_comments(self._filled_rows(earlier.delimiter))
            if earlier.header and rows and is_earlier_header(rows[0].cells, earlier):
                return earlier.delimiter
            width = usual_width(rows)
            if earlier.header is False and len(earlier.names) - width in (0, 1):
                has_other = width == 1 < len(earlier.names) and any(map(self._content.count, "\t;|"))
                if not has_other:
                    return earlier.delimiter
        return self._likeliest_delimiter(options)

    def _likeliest_delimiter(self, options: ReadOptions) -> str:
        """Return the delimiter that gives all rows one width, or else gives that to the most rows."""
        best, best_rows = "", Rows()
        best_is_even, best_count = False, 0
        for delimiter in (mark for mark in _DELIMITERS if mark in self._content):
            rows = below_comments(self._filled_rows(delimiter))
            width = usual_width(rows)
            if width > 1:
                count = sum(len(row.raw) == width for row in rows)
            elif rows and len(rows[0].raw) > 1:
                count = 1  # A header alone shows its delimiter too, so that short rows below it are errors.
            else:
                continue
            if (count == len(rows), count) > (best_is_even, best_count):
                best, best_rows = delimiter, rows
                best_is_even, best_count = count == len(rows), count
        if best == "," and self._is_one_number_column(best_rows, options):
            return ";"
        if not best_is_even and self._is_aligned(best_count):
            return WHITESPACE
        return best or (";" if options.decimal == "," else ",")

    def _is_aligned(self, rival_count: int) -> bool:
        """Return whether runs of spaces delimit the cells, given how many rows the best rival fits.

        Sentences have spaces too, so rows must be all numbers, or even and each with a number.
        """
        rows = below_comments(self._filled_rows(WHITESPACE))
        if not rival_count and has_row_names(rows, WHITESPACE):
            return True
        width = usual_width(rows)
        fitting = [row for row in rows if len(row.raw) == width]
        if width < 2 or len(fitting) <= rival_count:
            return False
        if any(cell.endswith((",", ";")) for cell in fitting[-1].raw):  # Only spaces after delimiters.
            return False
        if len(rows[0].raw) == 1 and all(is_number("".join(row.raw)) for row in fitting):  # Such as 1 000.
            return False
        enough = any if len(fitting) == len(rows) and not rival_count else all
        return all(enough(map(is_number, row.cells)) for row in fitting[1:] or fitting)

    def _is_one_number_column(self, rows: Rows, options: ReadOptions) -> bool:
        """Return whether the commas are inside the numbers of a single column."""
        body = [",".join(row.raw) for row in rows[1:]]
        if not any("," in line for line in body) or not all(is_number(n) or n in USUAL_MARKERS for n in body):
            return False
        has_title = len(rows[0].raw) == 1
        if "," in (options.decimal, options.thousands):
            return has_title or is_number(",".join(rows[0].raw))
        if has_title:
            raise AdamasError(
                f"{self.place(rows[1])}: the rows could be one column of numbers with commas in them, or two "
                f"columns under a title. Say which, with {option_with('decimal', ',')}, "
                f"{option_with('thousands', ',')} or {option_name('delimiter')}."
            )
        return False


def _is_libsvm(content: str) -> bool:
    """Return whether the lines have a label and then index:value pairs, which are not all times of day."""
    lines = [line.partition("#")[0].split() for line in content[:_SAMPLE_BYTES].splitlines()[:10]]
    pairs = [pair[:100] for line in lines for pair in line[1:100] if not pair.startswith("qid:")]
    return (
        all(re.fullmatch(r"[-+]?[0-9][0-9.,eE+-]*", line[0]) for line in lines if line)
        and all(re.fullmatch(r"[0-9]+:[-+]?[0-9.][0-9.eE+-]*", pair) for pair in pairs[:-1] or pairs)
        and not all(re.fullmatch(r"[0-9]{1,2}:[0-5][0-9](?:\.[0-9]+)?", pair) for pair in pairs)
    )


def is_earlier_header(cells: list[str], earlier: Conventions) -> bool:
    """Return whether most of a row's cells are an earlier file's column names, or most of those are there."""
    names = {folded(name) for name in (*earlier.names, *earlier.replaced_header)}
    return 2 * sum(folded(cell) in names for cell in cells) > min(len(cells), len(earlier.names))


def _has_words_for_numbers(row: SampleRow, earlier: Conventions) -> bool:
    """Return whether the row has no number, but has a word where an earlier file had numbers."""
    gaps = {*USUAL_MARKERS, *earlier.missing}
    return not any(map(is_number, row.cells)) and any(
        earlier.types.get(name) == "number" and cell not in gaps
        for name, cell in zip(earlier.names, row.cells, strict=False)
    )


def has_row_names(rows: Rows, delimiter: str) -> bool:
    """Return whether each row starts with its own name, for which the header has no cell, as R writes it."""
    if len(rows) < 2 or any(len(row.raw) != len(rows[0].raw) + 1 for row in rows[1:]):
        return False
    names = [row.cells[0] for row in rows[1:]]
    if len(set(names)) < len(names) or not any(row.cells[-1] for row in rows[1:]):
        return False
    if all(cell.lstrip().startswith('"') for cell in (*rows[0].raw, *(row.raw[0] for row in rows[1:]))):
        return True
    if delimiter == "," or len(rows[0].raw) < 2 or any(map(is_number, rows[0].cells)):
        return False  # The extra cell may come from a decimal comma, and a lone cell may be a title.
    are_counted = names == [str(number) for number in range(1, len(rows))]
    is_matrix = all(is_number(cell) or cell in USUAL_MARKERS for row in rows[1:] for cell in row.cells[1:50])
    return are_counted or (is_matrix and not any(map(is_number, names)))


def below_comments(rows: Rows) -> Rows:
    """Return the rows from the first that is no comment, or all of them if there is none."""
    return rows[next((number for number, row in enumerate(rows) if not row.is_comment), 0) :]


def usual_width(rows: Rows) -> int:
    """Return the commonest number of cells. In a tie, a single cell loses, and then the earlier wins."""
    counts = Counter(len(row.raw) for row in rows)
    return max(counts, key=lambda width: (counts[width], width > 1), default=0)
