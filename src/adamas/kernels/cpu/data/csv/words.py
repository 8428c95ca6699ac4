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
"""uint32: for each slot, where its text is in `out`, and its code."""
_AHEAD = 16
_SCATTER = 0x9E3779B97F4A7C15


def words(*, quoting: bool) -> Builder:
    k = Scanner(quoting)
    bounds, stride, rows, count, trims, out, codes, table = (k.argument() for _ in range(8))
    used, known = k.variable(k.word(0)), k.variable(k.word(0))
    for number in k.each(count):
        later = k.peek(rows + k.least(number + _AHEAD, count - 1) * 8) * stride
        k.do("prefetch", k.memory(k.text + k.get32(bounds, later))[0])
        k.do("prefetch", k.memory(bounds + (later + stride * _AHEAD) * 4)[0])
        slot = k.peek(rows + number * 8) * stride
        cell = k.get32(bounds, slot) + 1, k.get32(bounds, slot + 1)
        trimmed = k.trim(*cell)
        length, is_plain = k.variable(k.word(0)), k.variable(k.no(k.is_quoted(*trimmed)))
        ours = out + used.get()
        with k.when(k.no(is_plain.get())):
            _unquote(k, trimmed[0] + 1, trimmed[1] - 1, ours, length, is_plain)
        with k.when(is_plain.get()):
            start, stop = (k.select(trims > 0, *pair) for pair in zip(trimmed, cell, strict=True))
            length.set(stop - start)
            for step in k.each((stop - start + 7) >> 3):
                k.put(ours, step, k.peek(k.text + start + step * 8), "int64")

        code = k.variable(k.word(0))
        with k.when((length.get() > 0) | k.no(is_plain.get())):
            entry = table + _hash(k, ours, length.get()) * 8
            k.store(k.memory(ours + length.get(), "uint8")[0], k.word(0))
            is_same = _are_same(k, ours, out + k.get32(entry, k.word(0)), length.get() + 1)
            code.set(k.select(is_same, k.get32(entry, k.word(1)), 0))
            with k.when(k.same(code.get(), 0)):
                k.bump(known)
                code.set(known.get())
                k.put(entry, k.word(0), used.get())
                k.put(entry, k.word(1), code.get())
                k.bump(used, length.get() + 1)
        k.put(codes, number, code.get())
    k.returns(used.get())
    return k


def _unquote(k: Scanner, start: Expr, stop: Expr, out: Expr, length: Variable, is_plain: Variable) -> None:
    """A lone quote inside, as in `"yes" or "no"`, shows that the outer ones are part of the text."""
    at = k.variable(start)
    with k.so_long_as(lambda: at.get() < stop):
        byte = k.byte(at.get())
        k.put(out, length.get(), byte, "uint8")
        k.bump(length)
        k.bump(at)
        with k.when(k.among(byte, '"')):
            is_doubled = (at.get() < stop) & k.among(k.byte(at.get()), '"')
            is_plain.set(is_plain.get() | k.no(is_doubled))
            k.bump(at)


def _hash(k: Scanner, text: Expr, length: Expr) -> Expr:
    mixed = k.variable(length)
    for step in k.each(length >> 3):
        mixed.set((mixed.get() ^ k.peek(text + step * 8)) * _SCATTER)
    for step in k.each(length & 7):
        mixed.set((mixed.get() ^ k.convert(k.peek(text + length - 1 - step, "uint8"), "int64")) * _SCATTER)
    return (mixed.get() >> (64 - _SLOT_BITS)) & ((1 << _SLOT_BITS) - 1)


def _are_same(k: Scanner, a: Expr, b: Expr, length: Expr) -> Expr:
    difference = k.variable(k.word(0))
    for step in k.each(length >> 3):
        difference.set(difference.get() | (k.peek(a + step * 8) ^ k.peek(b + step * 8)))
    for step in k.each(length & 7):
        ours, theirs = (k.peek(text + length - 1 - step, "uint8") for text in (a, b))
        difference.set(difference.get() | k.convert(ours ^ theirs, "int64"))
    return k.same(difference.get(), 0)
