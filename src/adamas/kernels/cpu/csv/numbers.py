"""`numbers(text, bounds, stride, rows, columns, count, point, powers, values, tallies)`: cells as float64.

`columns` points at `count` int64 numbers of columns. Each gets a row of `values`, as long as `rows` rounded
up to `LANES`, and `LANES` float64 for each `Tally`, which the caller zeroes. `point` is the decimal mark, or
-1 to allow none. A value has the bits that Python's `float` gives. An empty cell is NaN. A *hard* cell is
infinity: that is a word, a whole number with a leading zero or above 2**53, or the rare number whose rounding
is in doubt.

Cells of up to 8 bytes are read `LANES` at a time, each as one integer. The rest take a loop over their bytes.
"""

from enum import IntEnum
from functools import cache

import numpy as np
from numpy.typing import NDArray

from adamas.kernels.cpu.csv.scanner import Scanner
from adamas.kernels.language import Builder, Expr, Variable

LANES = 8
_BLOCK_ROWS = 64  # Their text stays in the first cache while each column is read.
_EXACT_POWER = 22
_MOST_POWER = 280
_MOST_DIGITS = 19
_INFINITY, _NAN = 0x7FF << 52, 0xFFF << 51
_LOW_HALF = 2**32 - 1


class Tally(IntEnum):
    HARD = 0
    """A count, in the first lane."""
    EMPTY = 1
    SCALE = 2
    """The greatest is a power of ten that makes every value whole. It is 0 if all are written as integers."""
    LARGEST = 3
    """The greatest is the largest magnitude."""


@cache
def powers() -> NDArray[np.uint64]:
    """For each power of ten: its leading 64 bits, what 2**65 of their unit is worth, and its float64."""
    table = np.empty((2 * _MOST_POWER + 1, 3), np.uint64)
    for row, exponent in enumerate(range(-_MOST_POWER, _MOST_POWER + 1)):
        fixed = (10 ** max(exponent, 0) << 1024) // 10 ** max(-exponent, 0)
        dropped = fixed.bit_length() - 64
        table[row, 0] = fixed >> dropped
        table[row, 1:].view(np.float64)[:] = 2.0 ** (dropped - 1024 + 65), float(f"1e{exponent}")
    return table


def numbers() -> Builder:
    return _Numbers().k


class _Numbers:
    def __init__(self) -> None:
        k = self.k = Scanner()
        bounds, stride, rows, columns, count, self.point, self.powers, values, tallies = (
            k.argument() for _ in range(9)
        )
        for block in k.each((rows + _BLOCK_ROWS - 1) / _BLOCK_ROWS):
            groups = (k.least(rows - block * _BLOCK_ROWS, _BLOCK_ROWS) + LANES - 1) / LANES
            for number in k.each(count):
                column = bounds + k.peek(columns + number * 8) * 4
                out = values + number * ((rows + LANES - 1) & -LANES) * 8
                self.tally = k.memory(tallies + number * (len(Tally) * LANES * 8), "float64")
                for group in k.each(groups):
                    first = block * _BLOCK_ROWS + group * LANES
                    left = k.variable((k.word(1) << k.least(rows - first, LANES)) - 1)
                    with k.when(first + LANES <= rows):
                        left.set(self._short_cells(column + first * stride * 4, stride, out + first * 8))
                    for lane in k.set_bits(left.get()):
                        slot = (first + lane) * stride
                        value = self._cell(k.get32(column, slot) + 1, k.get32(column, slot + 1))
                        k.put(out, first + lane, value, "float64")
        k.returns(k.word(0))

    def _raise(self, tally: Tally, value: Expr) -> None:
        place = self.tally[tally * LANES]
        self.k.store(place, self.k.greatest(value, self.k.load(place, value.lanes)))

    def _count(self, tally: Tally) -> None:
        self.k.add_to(self.tally[tally * LANES], self._float(1))

    def _float(self, number: int) -> Expr:
        return self.k.convert(self.k.word(number), "float64")

    def _view(self, value: Expr, dtype: str) -> Expr:
        lanes = value.lanes * np.dtype(value.dtype).itemsize // np.dtype(dtype).itemsize
        return self.k.emit("reinterpret", (value,), dtype, lanes)

    def _short_cells(self, bounds: Expr, stride: Expr, out: Expr) -> Expr:
        """The result has a bit for each lane that this could not read."""
        k = self.k
        pairs = [bounds + stride * (4 * lane) for lane in range(LANES)]
        ends = k.vector([k.peek(pair, "uint64") for pair in pairs])
        text = k.vector([k.peek(k.text + 1 + k.get32(pair, k.word(0)), "uint64") for pair in pairs])
        length = (ends >> 32) - (ends & _LOW_HALF) - 1
        sign = k.convert(k.same(text & 0xFF, ord("-")), "uint64")
        text = (text ^ 0x3030303030303030) >> (sign << 3)
        unsigned = length - sign
        digits = text << ((64 - (unsigned << 3)) & 63)

        def bytes_where(condition: Expr) -> Expr:
            return self._view(k.select(condition, k.literal(0xFF, "uint8"), 0), "uint64")

        as_bytes = self._view(digits, "uint8")
        points = bytes_where(k.same(as_bytes, k.convert(self.point ^ 0x30, "uint8")))
        points &= k.convert(k.select(self.point < 0, k.word(0), -1), "uint64")
        mark = points & (0 - points)
        is_whole = k.same(points, 0)
        is_number = k.same(bytes_where(as_bytes > 9), (mark << 8) - mark) & (length <= 8)
        needed = k.select(is_whole, k.literal(0, "int64"), 1)
        is_code = is_whole & k.same(text & 0xFF, 0) & k.differ(unsigned, 1)
        is_read = is_number & (k.convert(unsigned, "int64") > needed) & k.no(is_code)

        before = k.select(is_whole, 0, mark - 1)
        digits = (digits & ((before | points) ^ -1)) | ((digits & before) << 8)
        # A 1 in the point's place, read as digits, is the divisor.
        whole, scale = (self._eight_digits(k.select(is_read, part, 0)) for part in (digits, mark))
        size = whole / k.greatest(scale, self._float(1))
        self._raise(Tally.SCALE, scale)
        self._raise(Tally.LARGEST, size)
        k.store(k.memory(out, "uint64")[0], k.reinterpret(size, "uint64") | (sign << 63))
        return k.bits(k.no(is_read))

    def _eight_digits(self, digits: Expr) -> Expr:
        pairs = (self._view(digits, "uint16") * (10 << 8 | 1)) >> 8
        fours = self._view((self._view(pairs, "uint32") * (100 << 16 | 1)) >> 16, "uint64")
        eight = (fours & _LOW_HALF) * 10_000 + (fours >> 32)
        return self.k.reinterpret(eight | (0x433 << 52), "float64") - self._float(2**52)

    def _cell(self, start: Expr, stop: Expr) -> Expr:
        k = self.k
        start, stop = k.trim(start, stop)
        is_quoted = k.convert(k.is_quoted(start, stop), "int64")
        at, stop = k.variable(start + is_quoted), stop - is_quoted
        is_empty = k.same(start, stop + is_quoted)
        bits = k.variable(k.select(is_empty, k.word(_NAN), _INFINITY))
        with k.when(is_empty):
            self._count(Tally.EMPTY)

        is_negative = self._sign(at, stop)
        has_zero = k.among(k.byte(at.get()), "0")
        whole = k.variable(k.word(0))
        count = self._digits(at, stop, whole)
        has_point = (at.get() < stop) & k.same(k.byte(at.get()), self.point)
        k.bump(at, has_point)
        places = self._digits(at, stop, whole)
        with k.when(count + places > 0):
            has_exponent = (at.get() < stop) & k.among(k.byte(at.get()), "eE")
            exponent, is_sound = k.variable(0 - places), k.variable(k.flag(True))
            with k.when(has_exponent):
                k.bump(at)
                is_down, given = self._sign(at, stop), k.variable(k.word(0))
                length = self._digits(at, stop, given)
                is_sound.set((length > 0) & (length < 5))
                k.bump(exponent, k.select(is_down, 0 - given.get(), given.get()))
            is_integer = k.no(has_point | has_exponent)
            mantissa = k.convert(whole.get(), "uint64")
            is_code = is_integer & ((has_zero & (count > 1)) | (mantissa > 2**53))
            fits = count + places - k.convert(has_zero, "int64") <= _MOST_DIGITS
            fits &= (exponent.get() >= -_MOST_POWER) & (exponent.get() <= _MOST_POWER)
            with k.when(k.same(at.get(), stop) & is_sound.get() & fits & k.no(is_code)):
                size = self._scaled(mantissa, exponent.get())
                with k.when(k.differ(k.reinterpret(size, "int64"), _INFINITY)):
                    bits.set(k.reinterpret(size, "int64") | (k.convert(is_negative, "int64") << 63))
                    scale = self._power(k.greatest(0 - exponent.get(), k.word(0)), 2, "float64")
                    self._raise(Tally.SCALE, k.select(is_integer, self._float(0), scale))
                    self._raise(Tally.LARGEST, size)
        with k.when(k.same(bits.get(), _INFINITY)):
            self._count(Tally.HARD)
        return k.reinterpret(bits.get(), "float64")

    def _sign(self, at: Variable, stop: Expr) -> Expr:
        byte = self.k.byte(at.get())
        self.k.bump(at, (at.get() < stop) & self.k.among(byte, "+-"))
        return self.k.among(byte, "-")

    def _digits(self, at: Variable, stop: Expr, total: Variable) -> Expr:
        """Add the next digits to `total`, which wraps round if there are too many, and count them."""
        k, first = self.k, at.get()
        with k.so_long_as(lambda: (at.get() < stop) & ((k.byte(at.get()) ^ 0x30) < 10)):
            total.set(total.get() * 10 + (k.byte(at.get()) ^ 0x30))
            k.bump(at)
        return at.get() - first

    def _power(self, exponent: Expr, part: int, dtype: str) -> Expr:
        return self.k.peek(self.powers + ((exponent + _MOST_POWER) * 3 + part) * 8, dtype)

    def _scaled(self, mantissa: Expr, exponent: Expr) -> Expr:
        """`mantissa * 10**exponent`, correctly rounded, or infinity."""
        k = self.k
        # Where both numbers are exact as floats, their quotient is rounded only once.
        is_exact = ((mantissa <= 2**53) & (exponent <= 0) & (exponent >= -_EXACT_POWER)) | k.same(mantissa, 0)
        divisor = self._power(0 - exponent, 2, "float64")
        size = k.variable(k.convert(k.convert(mantissa, "int64"), "float64") / divisor)
        with k.when(k.no(is_exact)):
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
