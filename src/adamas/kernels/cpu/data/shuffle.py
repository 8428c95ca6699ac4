"""Kernels that shuffle rows. They read rows in ascending order, which memory and disks can prefetch."""

from adamas.kernels.cpu.native import Native
from adamas.kernels.language import Expr

MAX_COPY_BYTES = 32
_PREFETCH_ROWS = 8
_CACHE_LINE = 64


def shuffle(copy_bytes: int) -> Native:
    """Build `out[places[n]] = source[numbers[n]]`, which copies `copy_bytes` at a time.

    `copy_bytes` is a power of two, and at most the size of a row. The kernel's arguments are the source, the
    numbers, the places, their count, the output, and a row's size in bytes.
    """
    k = Native()
    source, numbers, places, count, out, size = (k.argument() for _ in range(6))
    for row in k.each(count):
        later = k.select(row + _PREFETCH_ROWS < count, row + _PREFETCH_ROWS, row)
        next_from = source + k.peek(numbers + later * 8) * size
        next_to = out + k.peek(places + later * 8) * size
        for address in (
            next_from,
            next_from + _CACHE_LINE,
            next_to,
            next_to + _CACHE_LINE,
            next_to + size - 1,
        ):
            k.do("prefetch", k.memory(address)[0])
        row_from = source + k.peek(numbers + row * 8) * size
        row_to = out + k.peek(places + row * 8) * size

        def copy(offset: Expr) -> None:
            k.store(
                k.memory(row_to + offset, "uint8")[0],
                k.load(k.memory(row_from + offset, "uint8")[0], copy_bytes),
            )

        for step in k.each((size - 1) >> (copy_bytes.bit_length() - 1)):
            copy(step * copy_bytes)
        copy(size - copy_bytes)  # This overlaps the previous copy, unless `copy_bytes` divides the row.
    k.returns(k.word(0))
    return k


def long_shuffle() -> Native:
    """Build `shuffle` for long rows, with the address of C's `memmove` as a further argument.

    `memmove` can write whole cache lines without reading them first.
    """
    k = Native()
    source, numbers, places, count, out, size, memmove = (k.argument() for _ in range(7))
    for row in k.each(count):
        row_to = out + k.peek(places + row * 8) * size
        k.call(memmove, row_to, source + k.peek(numbers + row * 8) * size, size)
    k.returns(k.word(0))
    return k


def permutation() -> Native:
    """Build the Fisher-Yates shuffle, with random numbers from SplitMix64.

    The kernel's arguments are the int64 array to fill, its length (below 2**32), and a random key.
    """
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
