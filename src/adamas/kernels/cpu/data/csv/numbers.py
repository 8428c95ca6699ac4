"""`numbers(text, bounds, stride, rows, columns, count, point, powers, values, statistics)`: cells as float64.

`columns` points at `count` int64 numbers of columns. Each gets a row of `values`, and a float64 for each
`Statistic`, which the caller zeroes. `point` is the decimal mark, or a digit to allow none.

A value has the bits that Python's `float` gives. An empty cell is NaN. A cell that the kernel leaves unparsed
is infinity: that is a word, an integer with a leading zero or above 2**53, or the rare number whose rounding
is in doubt.

Short cells are parsed four at a time, with each cell's bytes in one or two 64-bit lanes of a vector. The rest
are parsed one by one.
"""

from enum import IntEnum
from functools import cache

import numpy as np
from numpy.typing import NDArray

from adamas.kernels.cpu.data.csv.scanner import Scanner
from adamas.kernels.language import Builder, Expr, Variable

_LANES = 4
_BLOCK_ROWS = 64  # Their text stays in the first cache while each column is read.
_EXACT_POWER = 22
_MAX_POWER = 280
_MAX_DIGITS = 19
_INFINITY, _NAN = 0x7FF << 52, 0xFFF << 51
_LOW_HALF = 2**32 - 1
_ZEROS = 0x3030303030303030


class Statistic(IntEnum):
    """What the kernel finds out about a column."""

    UNPARSED = 0
    """The number of cells that it left unparsed."""
    EMPTY = 1
    """The number of empty cells."""
    SCALE = 2
    """A power of ten that makes every value whole. It is 0 if all are written as integers."""
    LARGEST = 3
    """The largest magnitude of a value."""


@cache
def powers_of_ten() -> NDArray[np.uint64]:
    """Return a row for each power of ten: its leading 64 bits, 2**65 times their unit, and its float64."""
    table = np.empty((2 * _MAX_POWER + 1, 3), np.uint64)
    for row, exponent in enumerate(range(-_MAX_POWER, _MAX_POWER + 1)):
        fixed = (10 ** max(exponent, 0) << 1024) // 10 ** max(-exponent, 0)
        dropped = fixed.bit_length() - 64
        table[row, 0] = fixed >> dropped
        table[row, 1:].view(np.float64)[:] = 2.0 ** (dropped - 1024 + 65), float(f"1e{exponent}")
    return table


def numbers(*, quoting: bool) -> Builder:
    return _NumbersKernel(quoting).k


class _NumbersKernel:
    def __init__(self, quoting: bool) -> None:
        k = self.k = Scanner(quoting)
        bounds, stride, rows, columns, count, self.point, self.powers, values, statistics = (
            k.argument() for _ in range(9)
        )
        self.scale, self.largest = (k.variable(k.widen(self._float(0), _LANES)) for _ in range(2))
        self.cell_scale, self.cell_largest = (k.variable(self._float(0)) for _ in range(2))
        for block in k.each((rows + _BLOCK_ROWS - 1) / _BLOCK_ROWS):
            first = block * _BLOCK_ROWS
            stop = k.minimum(first + _BLOCK_ROWS, rows)
            self.ahead = [
                k.variable(k.text + k.get32(bounds, stop * stride - 1)),
                k.variable(bounds + stop * stride * 4),
            ]
            for number in k.each(count):
                self.statistics = k.memory(statistics + number * (len(Statistic) * 8), "float64")
                column = bounds + (first * stride + k.peek(columns + number * 8)) * 4
                self._parse_block(column, stride, stop - first, values + (number * rows + first) * 8)
        k.returns(k.word(0))

    def _parse_block(self, bounds: Expr, stride: Expr, rows: Expr, out: Expr) -> None:
        """Parse up to 64 rows of one column. `done` has a bit for each row that vector code has parsed."""
        k = self.k
        for variable in (self.scale, self.largest, self.cell_scale, self.cell_largest):
            variable.set(self._float(0))
        groups, done = rows / _LANES, k.variable(k.word(0))
        for group in k.each(groups):
            row = group * _LANES
            for address in self.ahead:  # The processor cannot foresee the next block from a column's steps.
                k.do("prefetch", k.memory(address.get())[0])
                k.advance(address, 32)
            cells = bounds + row * stride * 4, stride, out + row * 8
            read = k.variable(self._short_cells(*cells, has_tail=False))
            with k.when(k.differ(read.get(), 2**_LANES - 1)):
                read.set(self._short_cells(*cells, has_tail=True))
            done.set(done.get() | (read.get() << row))
        wanted = k.convert(k.literal(-1, "uint64") >> k.convert(_BLOCK_ROWS - rows, "uint64"), "int64")
        for row in k.set_bits(wanted ^ done.get()):
            value = self._cell(k.get32(bounds, row * stride) + 1, k.get32(bounds, row * stride + 1))
            k.put(out, row, value, "float64")
        for statistic, lanes, cell in (
            (Statistic.SCALE, self.scale, self.cell_scale),
            (Statistic.LARGEST, self.largest, self.cell_largest),
        ):
            most = k.maximum(k.fold(lanes.get(), k.maximum), cell.get())
            k.store(self.statistics[statistic], k.maximum(most, k.load(self.statistics[statistic])))

    def _keep_maximum(self, most: Variable, value: Expr) -> None:
        most.set(self.k.maximum(value, most.get()))

    def _count(self, statistic: Statistic) -> None:
        self.k.add_to(self.statistics[statistic], self._float(1))

    def _float(self, number: int) -> Expr:
        return self.k.convert(self.k.word(number), "float64")

    def _view(self, value: Expr, dtype: str) -> Expr:
        lanes = value.lanes * np.dtype(value.dtype).itemsize // np.dtype(dtype).itemsize
        return self.k.emit("reinterpret", (value,), dtype, lanes)

    def _short_cells(self, bounds: Expr, stride: Expr, out: Expr, *, has_tail: bool) -> Expr:
        """Parse a cell in each lane, and return a mask of the lanes that succeeded.

        A cell may have up to 8 bytes, and with `has_tail` up to 8 more digits.
        """
        k = self.k

        def ones_where(condition: Expr, dtype: str = "uint64") -> Expr:
            return self._view(k.select(condition, k.literal(-1, dtype), 0), "uint64")

        pairs = [bounds + stride * (4 * lane) for lane in range(_LANES)]
        ends = k.vector([k.peek(pair, "uint64") for pair in pairs])
        starts = [k.text + 1 + k.get32(pair, k.word(0)) for pair in pairs]
        text, tail = (k.vector([k.peek(start + by, "uint64") for start in starts]) for by in (0, 8))
        last = (ends >> 32) - (ends & _LOW_HALF) - 2  # The length, less one.
        if has_tail:
            is_long = ones_where(k.same(last >> 3, 1))
            shift = (last & 7 ^ 7) << 3
            tail, tail_mark = ((tail ^ _ZEROS) << shift) & is_long, (is_long & 1) << shift
            last ^= (last ^ 7) & is_long
        # Drop any minus sign, turn digits into their values, and shift the cell to the top of its lane.
        is_negative = ones_where(k.same(text & 0xFF, ord("-")))
        text = (text ^ _ZEROS) >> (is_negative & 8)
        last_unsigned = last + is_negative
        digits = text << ((last_unsigned & 7 ^ 7) << 3)

        # A lane fails if it is too long, has any byte but digits and one point, or is a code such as 007.
        as_bytes = self._view(digits, "uint8")
        others = ones_where(as_bytes > 9, "uint8")
        points = ones_where(k.same(as_bytes, k.convert(self.point ^ 0x30, "uint8")), "uint8") & others
        mark = points & (0 - points)
        has_point = ones_where(k.differ(points, 0))
        is_code = ones_where(k.same((text & 0xFF) | points, 0)) & last_unsigned
        failures = (others ^ ((mark << 8) - mark)) | ((last | (last_unsigned + has_point)) >> 3) | is_code
        if has_tail:  # Sixteen digits may be too many to be exact.
            is_full = ones_where(k.same(shift | points, 0)) & is_long
            failures |= ones_where(self._view(tail, "uint8") > 9, "uint8") | is_full
        is_read = k.same(failures, 0)

        # Remove the point, by moving up the digits before it.
        moved = has_point & ((mark << 8) - 1)
        digits ^= (digits ^ (digits << 8)) & moved
        # A 1 in the point's place, read as digits, is the divisor.
        whole, scale = (self._eight_digits(part & ones_where(is_read)) for part in (digits, mark))
        if has_tail:
            tail, unit = (self._eight_digits(part & ones_where(is_read)) for part in (tail, tail_mark))
            unit = k.maximum(unit * self._float(10), self._float(1))
            whole, scale = whole * unit + tail, scale * unit
        size = whole / k.maximum(scale, self._float(1))
        self._keep_maximum(self.scale, scale)
        self._keep_maximum(self.largest, size)
        k.store(k.memory(out, "uint64")[0], k.reinterpret(size, "uint64") | (is_negative << 63))
        return k.lane_mask(is_read)

    def _eight_digits(self, digits: Expr) -> Expr:
        """Convert the eight digit values in each lane to a float, by joining neighbours three times."""
        pairs = (self._view(digits, "uint16") * (10 << 8 | 1)) >> 8
        fours = self._view((self._view(pairs, "uint32") * (100 << 16 | 1)) >> 16, "uint64")
        eight = (fours & _LOW_HALF) * 10_000 + (fours >> 32)
        return self.k.reinterpret(eight | (0x433 << 52), "float64") - self._float(2**52)

    def _cell(self, start: Expr, stop: Expr) -> Expr:
        """Parse one cell of any length, which may have spaces, quotes and an exponent."""
        k = self.k
        start, stop = k.trim(start, stop)
        is_quoted = k.convert(k.is_quoted(start, stop), "int64")
        at, stop = k.variable(start + is_quoted), stop - is_quoted
        is_empty = k.same(start, stop + is_quoted)
        bits = k.variable(k.select(is_empty, k.word(_NAN), _INFINITY))
        with k.when(is_empty):
            self._count(Statistic.EMPTY)

        is_negative = self._sign(at, stop)
        has_zero = k.is_at(at.get(), "0")
        whole = k.variable(k.word(0))
        count = self._digits(at, stop, whole)
        has_point = (at.get() < stop) & k.same(k.byte(at.get()), self.point)
        k.advance(at, has_point)
        places = self._digits(at, stop, whole)
        with k.when(count + places > 0):
            has_exponent = (at.get() < stop) & k.is_at(at.get(), "eE")
            exponent, is_valid = k.variable(0 - places), k.variable(k.flag(True))
            with k.when(has_exponent):
                k.advance(at)
                is_down, given = self._sign(at, stop), k.variable(k.word(0))
                length = self._digits(at, stop, given)
                is_valid.set((length > 0) & (length < 5))
                k.advance(exponent, k.select(is_down, 0 - given.get(), given.get()))
            is_integer = k.negate(has_point | has_exponent)
            mantissa = k.convert(whole.get(), "uint64")
            is_code = is_integer & ((has_zero & (count > 1)) | (mantissa > 2**53))
            fits = count + places - k.convert(has_zero, "int64") <= _MAX_DIGITS
            fits &= (exponent.get() >= -_MAX_POWER) & (exponent.get() <= _MAX_POWER)
            with k.when(k.same(at.get(), stop) & is_valid.get() & fits & k.negate(is_code)):
                size = self._scaled(mantissa, exponent.get())
                with k.when(k.differ(k.reinterpret(size, "int64"), _INFINITY)):
                    bits.set(k.reinterpret(size, "int64") | (k.convert(is_negative, "int64") << 63))
                    scale = self._power(k.maximum(0 - exponent.get(), k.word(0)), 2, "float64")
                    self._keep_maximum(self.cell_scale, k.select(is_integer, self._float(0), scale))
                    self._keep_maximum(self.cell_largest, size)
        with k.when(k.same(bits.get(), _INFINITY)):
            self._count(Statistic.UNPARSED)
        return k.reinterpret(bits.get(), "float64")

    def _sign(self, at: Variable, stop: Expr) -> Expr:
        """Step over any sign, and return whether it is a minus."""
        byte = self.k.byte(at.get())
        self.k.advance(at, (at.get() < stop) & self.k.is_one_of(byte, "+-"))
        return self.k.is_one_of(byte, "-")

    def _digits(self, at: Variable, stop: Expr, total: Variable) -> Expr:
        """Add the next digits to `total`, which wraps round if there are too many, and count them."""
        k, first = self.k, at.get()
        with k.repeat_while(going := k.variable(k.flag(True))):
            text = k.peek(k.text + at.get(), "uint64") ^ _ZEROS
            others = ((text + 0x7676767676767676) | text) & 0x8080808080808080
            count = k.minimum(k.convert(k.apply("cttz", others) >> 3, "int64"), stop - at.get())
            half = k.convert(32 - count * 4, "uint64")  # One shift by all 64 bits would be undefined.
            pairs = ((text << half << half) * (10 << 8 | 1) >> 8) & 0x00FF00FF00FF00FF
            fours = (pairs * (100 << 16 | 1) >> 16) & 0x0000FFFF0000FFFF
            eight = k.convert(fours * (10_000 << 32 | 1) >> 32, "int64")
            total.set(total.get() * k.convert(self._power(count, 2, "float64"), "int64") + eight)
            k.advance(at, count)
            going.set(k.same(count, 8))
        return at.get() - first

    def _power(self, exponent: Expr, part: int, dtype: str) -> Expr:
        """Load one of the three entries that `powers_of_ten` has for an exponent."""
        return self.k.peek(self.powers + ((exponent + _MAX_POWER) * 3 + part) * 8, dtype)

    def _scaled(self, mantissa: Expr, exponent: Expr) -> Expr:
        """Return `mantissa * 10**exponent` correctly rounded, or infinity if the rounding is in doubt."""
        k = self.k
        # Where both numbers are exact as floats, their quotient is rounded only once.
        is_exact = ((mantissa <= 2**53) & (exponent <= 0) & (exponent >= -_EXACT_POWER)) | k.same(mantissa, 0)
        divisor = self._power(0 - exponent, 2, "float64")
        size = k.variable(k.convert(k.convert(mantissa, "int64"), "float64") / divisor)
        with k.when(k.negate(is_exact)):
            # The dropped low bits put the product's top 63 bits less than 3 too low. If both ends of that
            # range round alike, so does the true product.
            shift = k.apply("ctlz", mantissa)
            a, b = mantissa << shift, self._power(exponent, 0, "uint64")
            top = (a >> 32) * (b >> 32) + ((a >> 32) * (b & _LOW_HALF) >> 32)
            top = (top + ((a & _LOW_HALF) * (b >> 32) >> 32)) >> 1
            low, high = k.convert(top, "float64"), k.convert(top + 3, "float64")
            unit = self._power(exponent, 1, "float64") * k.reinterpret((1023 - shift) << 52, "float64")
            size.set(k.select(k.same(low, high), low * unit, k.reinterpret(k.word(_INFINITY), "float64")))
        return size.get()
