"""Products that skip the zeros of one operand, as ReLU, dropout, pooling and blank pixels leave them.

A *word* has a bit for each of 64 numbers that is not zero. Sums stay in registers while its bits go by, and
each bit brings a *piece* of the other operand: as many vectors as there are sums. A word's pieces fit in the
first cache, since here every multiplication takes a load.
"""

from collections.abc import Callable, Iterator, Sequence

from adamas.kernels.cpu.chip import Chip
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.index import Index, ceil_div, minimum
from adamas.kernels.language import Builder, Expr, Place

WORD = 64
_SAMPLE_LINES = 6
_MAX_DENSITY = 0.55  # With a larger share of numbers that are not zero, the register tiles are faster.


def most_vectors(chip: Chip) -> int:
    """Return the most vectors in a piece, as the registers and the first cache allow."""
    return min(chip.registers - 4, chip.l1_bytes * 3 // 4 // (4 * WORD * chip.lanes))


def piece_width(chip: Chip, columns: int) -> int:
    """Return the width of the equal pieces that cover these columns."""
    vectors = ceil_div(columns, chip.lanes)
    return ceil_div(vectors, ceil_div(vectors, most_vectors(chip))) * chip.lanes


def word_of(f: Builder, flags: Expr) -> Expr:
    """Pack a vector of flags into the bits of a word."""
    if flags.lanes == 1:
        return f.convert(flags, "uint64")
    lanes = max(1 << (flags.lanes - 1).bit_length(), 8)
    if lanes != flags.lanes:
        picks = [min(lane, flags.lanes) for lane in range(lanes)]
        flags = f.shuffle(flags, f.literal(False, "bool", flags.lanes), picks)
    return f.convert(f.emit("reinterpret", (flags,), f"uint{lanes}", 1), "uint64")


def is_nonzero(f: CpuFrame, numbers: Expr) -> Expr:
    """Return whether each number is not zero, which is also true of NaN."""
    return f.apply("not_equal", numbers, 0)


def is_mostly_zero(f: CpuFrame, lines: Index, length: Index, place: Callable[[Index, Index], Place]) -> Expr:
    """Estimate, from its first few lines, whether a block of contiguous lines is mostly zeros."""
    lanes, sampled = f.chip.lanes, minimum(lines, _SAMPLE_LINES)
    nonzero = f.variable(f.literal(0, lanes=lanes))
    for line, vector in f.grid(sampled, length // lanes):
        nonzero.set(nonzero.get() + f.select(is_nonzero(f, f.load(place(line, vector * lanes), lanes)), 1, 0))
    seen = f.number(sampled, "float32") * f.number(length // lanes * lanes, "float32")
    return f.fold(nonzero.get(), lambda a, b: a + b) < _MAX_DENSITY * seen


def set_bits(f: CpuFrame, word: Expr) -> Iterator[Index]:
    """Loop over the positions of the set bits in a word that is not 0."""
    left, more = f.variable(word), f.variable(f.literal(True, "bool"))
    with f.repeat_while(more):
        bits = left.get()
        left.set(bits & (bits - 1))
        more.set(f.apply("not_equal", left.get(), 0))
        yield f.index(f.emit("cttz", (bits,), "int64", 1), 0, WORD - 1)


def add_products(
    f: CpuFrame, word: Expr, sums: Sequence[Place], operands: Callable[[Index], tuple[Place, Sequence[Place]]]
) -> None:
    """For each set bit, add to `sums` the product of the number and the piece that `operands` gives."""
    lanes = f.chip.lanes
    with f.when(f.apply("not_equal", word, 0)):
        totals = [f.variable(f.load(place, lanes)) for place in sums]
        for bit in set_bits(f, word):
            number, piece = operands(bit)
            factor = f.load(number)
            for total, place in zip(totals, piece, strict=True):
                total.set(f.fma(factor, f.load(place, lanes), total.get()))
        for place, total in zip(sums, totals, strict=True):
            f.store(place, total.get())


def is_finite(f: CpuFrame, lines: Index, length: Index, place: Callable[[Index, Index], Place]) -> Expr:
    """Return whether a block of contiguous lines holds no NaN and no infinity."""
    width = 4 * f.chip.lanes
    vectors, rest = divmod(length, width)
    # Zero times a finite number is zero, and zero times any other is NaN.
    wide, narrow = f.variable(f.literal(0, lanes=width)), f.variable(f.literal(0))
    for line in f.range(lines):
        for vector in f.range(vectors):
            wide.set(f.fma(f.load(place(line, vector * width), width), 0, wide.get()))
        for at in f.range(rest):
            narrow.set(f.fma(f.load(place(line, vectors * width + at)), 0, narrow.get()))
    return f.apply("equal", f.fold(wide.get(), Expr.__add__) + narrow.get(), 0)
