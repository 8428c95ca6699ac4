"""`split(text, start, stop, delimiter, width, bounds, report)`: find the cells of each whole row.

The result is the number of rows. `bounds` needs room for `2 * (stop - start) + 8` entries. A quote opens
only at the start of a cell, so `5" disk` is plain text. Blank rows are passed over, except between the rows
of a table of one column, where they are its empty cells.
"""

from enum import IntEnum

from adamas.kernels.cpu.data.csv.scanner import Scanner
from adamas.kernels.language import Builder, Expr

_BLOCK = 64
_BATCH = 6


class SplitReport(IntEnum):
    """The int64 entries of `report`, which the caller zeroes."""

    REST = 0
    """Where the next call must start."""
    UNEVEN_ROW = 1
    """Where a row starts that has the wrong number of cells."""
    UNEVEN_ROW_CELLS = 2
    """How many cells that row has."""
    BROKEN_QUOTE = 3
    """Where a quote opens that takes in a delimiter or a line's end, and closes in the middle of a cell."""
    OPEN_QUOTE = 4
    """Where a quote opens that is still open at `stop`."""
    DELIMITER_ONLY_ROWS = 5
    """How many rows were passed over that had nothing but delimiters."""
    MERGING_QUOTE = 6
    """Where the first quote opens that takes in as many delimiters for each line's end as a row has."""


def split(*, aligned: bool, quoting: bool) -> Builder:
    """Generate the kernel. If `aligned`, the delimiter is a space, which means any run of spaces and tabs."""
    return _SplitKernel(aligned, quoting).k


class _SplitKernel:
    """Goes through 64 bytes at a time: delimiters in bulk, and quotes and line ends one by one.

    `slot` is the next entry of `bounds`, and `row_slot` the present row's first. `opened` and `closed` are
    the positions of the latest quotes.
    """

    def __init__(self, aligned: bool, quoting: bool) -> None:
        k = self.k = Scanner(quoting)
        self.aligned = aligned
        start, self.stop, self.delimiter, self.width, self.bounds, report = (k.argument() for _ in range(6))
        self.report = k.memory(report)
        self.slot, self.row_slot, self.rows, self.kept_rows, self.opened, self.closed = (
            k.variable(k.word(0)) for _ in range(6)
        )
        self.row_start, self.last_gap = k.variable(start), k.variable(start - 1)
        self.is_in_quotes, self.quote_spans_cells, self.quote_spans_lines = (
            k.variable(k.flag(False)) for _ in range(3)
        )
        k.write(self.report[SplitReport.REST], start)
        self._begin_row(start)

        for block in k.each((self.stop - start + _BLOCK - 1) / _BLOCK):
            first = start + block * _BLOCK
            text = k.load(k.memory(k.text + first, "uint8")[0], _BLOCK)
            within = k.select(self.stop - first < _BLOCK, (k.word(1) << ((self.stop - first) & 63)) - 1, -1)
            left = k.variable(k.lane_mask(self._delimits(text)) & within)
            for place in k.set_bits(k.lane_mask(k.is_one_of(text, '"\r\n' if quoting else "\r\n")) & within):
                before = left.get() & ((k.word(1) << place) - 1)
                left.set(left.get() ^ before)
                self._record_delimiters(first, before)
                self._quote_or_line_end(first + place)
            self._record_delimiters(first, left.get())
        with k.when(self.is_in_quotes.get()):
            k.write(self.report[SplitReport.OPEN_QUOTE], self.opened.get())
        k.returns(self.kept_rows.get())

    def _record_delimiters(self, first: Expr, mask: Expr) -> None:
        """Record the delimiters in a mask, which have no quote or line's end between them."""
        k = self.k
        self.quote_spans_cells.set(
            self.quote_spans_cells.get() | (self.is_in_quotes.get() & k.differ(mask, 0))
        )
        mask = k.select(self.is_in_quotes.get(), 0, mask)
        if self.aligned:
            for place in k.set_bits(mask):
                self._end_cell(first + place)
            return
        # Whole batches are written, and the surplus overwritten: a branch on each would be mispredicted.
        left, slot = k.variable(mask), k.variable(self.slot.get())
        k.advance(self.slot, k.apply("ctpop", mask))
        with k.loop_while(lambda: k.differ(left.get(), 0)):
            for _ in range(_BATCH):
                k.put(self.bounds, slot.get(), first + k.apply("cttz", left.get()))
                left.set(left.get() & (left.get() - 1))
                k.advance(slot)

    def _quote_or_line_end(self, at: Expr) -> None:
        k, byte, is_in_quotes = self.k, self.k.byte(at), self.is_in_quotes.get()
        is_quote = k.is_one_of(byte, '"')
        with k.when(is_in_quotes):
            self.quote_spans_cells.set(self.quote_spans_cells.get() | k.negate(is_quote))
            self.quote_spans_lines.set(self.quote_spans_lines.get() | k.negate(is_quote))
            with k.when(is_quote):
                self._close_quote(at)
        with k.when(k.negate(is_in_quotes)):
            with k.when(is_quote):
                self._open_quote(at)
            with k.when(k.negate(is_quote) & (at >= self.row_start.get())):  # Not the second half of a CRLF.
                self._end_row(at, byte)

    def _record(self, at: Expr) -> None:
        self.k.put(self.bounds, self.slot.get(), at)
        self.k.advance(self.slot)

    def _end_cell(self, at: Expr) -> None:
        if not self.aligned:
            self._record(at)
            return
        with self.k.when(at > self.last_gap.get() + 1):
            self._record(at)
        self.last_gap.set(at)

    def _open_quote(self, at: Expr) -> None:
        k = self.k
        cell = k.get32(self.bounds, self.slot.get() - 1) + 1
        is_first = k.same(k.trim_end(cell, at), cell)
        with k.when(is_first):
            self.opened.set(at)
            self.quote_spans_cells.set(k.flag(False))
            self.quote_spans_lines.set(k.flag(False))
        with k.when(is_first | k.same(self.closed.get(), at - 1)):
            self.is_in_quotes.set(k.flag(True))

    def _close_quote(self, at: Expr) -> None:
        k = self.k
        self.is_in_quotes.set(k.flag(False))
        self.closed.set(at)
        with k.when(self.quote_spans_cells.get() & k.negate(k.is_at(at + 1, '"'))):
            after = k.skip(
                at + 1, self.stop, lambda byte: k.is_one_of(byte, " \t") & k.negate(self._delimits(byte))
            )
            ends_cell = self._delimits(k.byte(after)) | k.is_at(after, "\r\n")
            with k.when((after < self.stop) & k.negate(ends_cell)):
                k.write(self.report[SplitReport.BROKEN_QUOTE], self.opened.get())
                k.returns(k.word(0))
            with k.when(
                self.quote_spans_lines.get() & k.same(k.load(self.report[SplitReport.MERGING_QUOTE]), 0)
            ):
                self._report_if_rows(self.opened.get(), at)

    def _report_if_rows(self, opened: Expr, closed: Expr) -> None:
        """Report a quoted cell whose lines have as many delimiters as rows would."""
        k = self.k
        lines, delimiters = k.variable(k.word(0)), k.variable(k.word(0))
        for step in k.each(closed - opened):
            byte, following = k.byte(opened + step), k.byte(opened + step + 1)
            k.advance(lines, k.is_one_of(byte, "\r\n") & k.negate(k.is_one_of(following, "\r\n")))
            k.advance(delimiters, self._delimits(byte))
        with k.when((self.width > 1) & k.same(delimiters.get(), lines.get() * (self.width - 1))):
            k.write(self.report[SplitReport.MERGING_QUOTE], opened)

    def _delimits(self, byte: Expr) -> Expr:
        k = self.k
        return (
            k.is_one_of(byte, " \t") if self.aligned else k.same(byte, k.convert(self.delimiter, byte.dtype))
        )

    def _begin_row(self, at: Expr) -> None:
        self.row_slot.set(self.slot.get())
        self.row_start.set(at)
        self.last_gap.set(at - 1)
        self._record(at - 1)

    def _end_row(self, at: Expr, byte: Expr) -> None:
        k, start = self.k, self.row_start.get()
        self._end_cell(at)
        if self.aligned:
            with k.when(k.same(self.slot.get(), self.row_slot.get() + 1)):
                self._record(at)
        cells = self.slot.get() - self.row_slot.get() - 1
        is_blank = k.same(k.skip(start, at, lambda byte: k.is_one_of(byte, " \t") | self._delimits(byte)), at)
        is_even = k.same(cells, self.width)
        with k.when(k.negate(is_blank | is_even)):
            k.write(self.report[SplitReport.UNEVEN_ROW], start)
            k.write(self.report[SplitReport.UNEVEN_ROW_CELLS], cells)
            k.returns(k.word(0))

        is_row = k.negate(is_blank) | k.same(cells * self.width, 1)
        k.advance(self.rows, is_row)
        with k.when(k.negate(is_row)):
            self.slot.set(self.row_slot.get())
            k.add_to(self.report[SplitReport.DELIMITER_ONLY_ROWS], k.convert(cells > 1, "int64"))
        is_crlf = k.is_one_of(byte, "\r") & k.is_at(at + 1, "\n") & (at + 1 < self.stop)
        following = at + 1 + k.convert(is_crlf, "int64")
        # A lone column's blank line waits for a later row, so that those at the file's end count for nothing.
        with k.when(k.negate(is_blank) | (self.width > 1)):
            self.kept_rows.set(self.rows.get())
            k.write(self.report[SplitReport.REST], following)
        self._begin_row(following)
