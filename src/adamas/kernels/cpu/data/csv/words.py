"""`words(text, bounds, stride, rows, count, trims, out, codes, table)`: the texts of a column's cells.

`bounds` points at the column in the first row, and `rows` at the int64 numbers of the rows to read. Each text
goes to `out` without its quotes and with a NUL after it, and the result is the bytes written: at most one
more than each cell has. `out` needs `MARGIN` more. A cell's uint32 code is its text's number from 1, or 0 if
it is empty and has no quotes. A text is written again only if `table`, zeroed at first, has forgotten it.
"""

from adamas.kernels.cpu.data.csv.scanner import Scanner
from adamas.kernels.language import Builder, Expr, Variable

_SLOT_BITS = 12
TABLE_WORDS = 2 << _SLOT_BITS
"""The uint32 size of `table`, a hash table whose slots hold a text's position in `out`, and its code."""
_PREFETCH_ROWS = 16
_MULTIPLIER = 0x9E3779B97F4A7C15


def words(*, quoting: bool) -> Builder:
    k = Scanner(quoting)
    bounds, stride, rows, count, trims, out, codes, table = (k.argument() for _ in range(8))
    out_size, text_count = k.variable(k.word(0)), k.variable(k.word(0))
    for number in k.each(count):
        later = k.peek(rows + k.minimum(number + _PREFETCH_ROWS, count - 1) * 8) * stride
        k.do("prefetch", k.memory(k.text + k.get32(bounds, later))[0])
        k.do("prefetch", k.memory(bounds + (later + stride * _PREFETCH_ROWS) * 4)[0])
        slot = k.peek(rows + number * 8) * stride
        cell = k.get32(bounds, slot) + 1, k.get32(bounds, slot + 1)
        trimmed = k.trim(*cell)
        length, is_plain = k.variable(k.word(0)), k.variable(k.negate(k.is_quoted(*trimmed)))
        copy = out + out_size.get()
        with k.when(k.negate(is_plain.get())):
            _unquote(k, trimmed[0] + 1, trimmed[1] - 1, copy, length, is_plain)
        with k.when(is_plain.get()):
            start, stop = (k.select(trims > 0, *pair) for pair in zip(trimmed, cell, strict=True))
            length.set(stop - start)
            for step in k.each((stop - start + 7) >> 3):
                k.put(copy, step, k.peek(k.text + start + step * 8), "int64")

        code = k.variable(k.word(0))
        with k.when((length.get() > 0) | k.negate(is_plain.get())):
            entry = table + _hash(k, copy, length.get()) * 8
            k.store(k.memory(copy + length.get(), "uint8")[0], k.word(0))
            is_same = _are_same(k, copy, out + k.get32(entry, k.word(0)), length.get() + 1)
            code.set(k.select(is_same, k.get32(entry, k.word(1)), 0))
            with k.when(k.same(code.get(), 0)):
                k.advance(text_count)
                code.set(text_count.get())
                k.put(entry, k.word(0), out_size.get())
                k.put(entry, k.word(1), code.get())
                k.advance(out_size, length.get() + 1)
        k.put(codes, number, code.get())
    k.returns(out_size.get())
    return k


def _unquote(k: Scanner, start: Expr, stop: Expr, out: Expr, length: Variable, is_plain: Variable) -> None:
    """Copy a quoted cell's inside to `out`, with each doubled quote as one.

    A lone quote, as in `"yes" or "no"`, shows that the outer quotes are text, and sets `is_plain`.
    """
    at = k.variable(start)
    with k.loop_while(lambda: at.get() < stop):
        byte = k.byte(at.get())
        k.put(out, length.get(), byte, "uint8")
        k.advance(length)
        k.advance(at)
        with k.when(k.is_one_of(byte, '"')):
            is_doubled = (at.get() < stop) & k.is_at(at.get(), '"')
            is_plain.set(is_plain.get() | k.negate(is_doubled))
            k.advance(at)


def _hash(k: Scanner, text: Expr, length: Expr) -> Expr:
    mixed = k.variable(length)
    for step in k.each(length >> 3):
        mixed.set((mixed.get() ^ k.peek(text + step * 8)) * _MULTIPLIER)
    for step in k.each(length & 7):
        byte = k.convert(k.peek(text + length - 1 - step, "uint8"), "int64")
        mixed.set((mixed.get() ^ byte) * _MULTIPLIER)
    return (mixed.get() >> (64 - _SLOT_BITS)) & ((1 << _SLOT_BITS) - 1)


def _are_same(k: Scanner, a: Expr, b: Expr, length: Expr) -> Expr:
    difference = k.variable(k.word(0))
    for step in k.each(length >> 3):
        difference.set(difference.get() | (k.peek(a + step * 8) ^ k.peek(b + step * 8)))
    for step in k.each(length & 7):
        byte_a, byte_b = (k.peek(text + length - 1 - step, "uint8") for text in (a, b))
        difference.set(difference.get() | k.convert(byte_a ^ byte_b, "int64"))
    return k.same(difference.get(), 0)
