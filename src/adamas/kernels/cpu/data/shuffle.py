"""Copying rows to shuffled places. They are read in rising order, which memory and disks foresee."""

from adamas.kernels.cpu.native import Native
from adamas.kernels.language import Expr

MOST_PIECE = 32
_ROWS_AHEAD = 8
_LINE = 64


def shuffle(piece: int) -> Native:
    """`out[places[n]] = source[numbers[n]]`, for rows of at least `piece` bytes, which is a power of two.

    Its arguments are the source, the numbers, the places, their count, the output and a row's bytes.
    """
    k = Native()
    source, numbers, places, count, out, size = (k.argument() for _ in range(6))
    for row in k.each(count):
        later = k.select(row + _ROWS_AHEAD < count, row + _ROWS_AHEAD, row)
        next_from, next_to = (
            source + k.peek(numbers + later * 8) * size,
            out + k.peek(places + later * 8) * size,
        )
        for address in (next_from, next_from + _LINE, next_to, next_to + _LINE, next_to + size - 1):
            k.do("prefetch", k.memory(address)[0])
        start, end = source + k.peek(numbers + row * 8) * size, out + k.peek(places + row * 8) * size

        def copy(offset: Expr) -> None:
            k.store(k.memory(end + offset, "uint8")[0], k.load(k.memory(start + offset, "uint8")[0], piece))

        for number in k.each((size - 1) >> piece.bit_length() - 1):
            copy(number * piece)
        copy(size - piece)  # It overlaps the one before, unless the pieces divide the row.
    k.returns(k.word(0))
    return k


def long_shuffle() -> Native:
    """The same through C's `memmove`, whose address comes last. It writes lines without reading them."""
    k = Native()
    source, numbers, places, count, out, size, memmove = (k.argument() for _ in range(7))
    for row in k.each(count):
        k.call(
            memmove, out + k.peek(places + row * 8) * size, source + k.peek(numbers + row * 8) * size, size
        )
    k.returns(k.word(0))
    return k


def permutation() -> Native:
    """From an int64 array, its length below 2**32, and a key: Fisher and Yates's shuffle, on SplitMix64."""
    k = Native()
    out, count, key = (k.argument() for _ in range(3))
    for place in k.each(count):
        bits = k.convert(key, "uint64") + k.convert(place, "uint64") * 0x9E3779B97F4A7C15
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ (bits >> shift)) * factor
        other = k.memory(out + k.convert((bits >> 32) * k.convert(place + 1, "uint64") >> 32, "int64") * 8)
        k.store(k.memory(out + place * 8)[0], k.load(other[0]))
        k.store(other[0], place)
    k.returns(k.word(0))
    return k
