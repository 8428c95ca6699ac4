"""Correcting the outputs of a Winograd tile whose sign is in doubt.

An output's rounding error is proportional to the largest values in its whole tile. That is harmless until it
decides a branch. Beside a bright pixel, a blank window should give exactly 0, and noise there would open half
of the ReLUs and break a max pool's ties, which changes the gradients by far more than rounding.

So each vector of a tile's outputs is compared with a bound on its error. Nearly always all are clear of it.
An output that is within it of 0, with or without its bias, is summed directly from the pixels that are not
blank. The anchor's inputs are the images, the transformed kernel, and the kernel as it is.
"""

import math
from collections.abc import Callable
from functools import reduce
from operator import add

from adamas.compiler.fusion import unshaped
from adamas.graph.value import Value
from adamas.graph.walk import topological
from adamas.kernels.cpu import sparse
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.index import Count, Index
from adamas.kernels.language import Expr

_ERROR = 2e-6
"""The bound, relative to the Euclidean norm of the tile's points."""

Read = Callable[[int, Index], Expr]
Write = Callable[[Index, Count, Expr], None]


class TileCorrector:
    """Emits the correction for the tile of `side` by `side` outputs whose corner is (`top`, `left`)."""

    def __init__(self, f: CpuFrame, side: int, image: Index, top: Index, left: Index) -> None:
        self._f, self._side, self._image = f, side, image
        self._window = f.anchor.attrs["window"]
        self._top, self._left = top - self._window.before[0], left - self._window.before[1]
        self._input_side = side + self._window.size[0] - 1
        self._outputs = f.scratch(side, side, f.chip.lanes)
        self._nonzero = f.variable(f.literal(0, "uint64"))
        """A bit for each input pixel that is not blank. It is 0 until it is first needed."""

    def run(
        self, at: Index, lanes: int, transform: Callable[[Read, Write], None], read: Read, write: Write
    ) -> None:
        """Call `transform(read, write)` for these filters, and correct its outputs."""
        f, bias = self._f, _bias(self._f)
        offset = None if bias is None else f.fused.read(bias, at, lanes)
        squares = [f.variable(f.literal(0, lanes=lanes)) for _ in range(3)]
        nearest = [f.variable(f.literal(float("inf"), lanes=lanes)) for _ in range(self._side)]

        def measure(row: int, column: Index) -> Expr:
            point, total = read(row, column), squares[row % len(squares)]
            total.set(f.fma(point, point, total.get()))
            return point

        def keep(row: Index, column: Count, output: Expr) -> None:
            f.store(self._outputs[row, column, 0], output)
            least = nearest[Index.of(column).constant]
            least.set(_least(_distance(output, offset), least.get()))

        transform(measure, keep)
        bound = _ERROR * f.apply("sqrt", reduce(add, (total.get() for total in squares)))
        with f.when(_any(reduce(_least, (least.get() for least in nearest)) < bound)):
            self._correct(at, lanes, offset, bound)
        for row in f.range(self._side):
            for column in range(self._side):
                write(row, column, f.load(self._outputs[row, column, 0], lanes))

    def _correct(self, at: Index, lanes: int, offset: Expr | None, bound: Expr) -> None:
        f, taps = self._f, range(self._window.size[0])
        with f.when(f.apply("equal", self._nonzero.get(), 0)):
            self._find_nonzero_pixels()
        window_bits = sum(1 << self._input_side * y + x for y in taps for x in taps)
        for row, column in f.grid(self._side, self._side):
            place = self._outputs[row, column, 0]
            with f.when(_any(_distance(f.load(place, lanes), offset) < bound)):
                bits = self._nonzero.get() >> f.number(row * self._input_side + column, "uint64")
                f.store(place, self._direct_sum(row, column, bits & window_bits, at, lanes))

    def _find_nonzero_pixels(self) -> None:
        f, (_, height, width, channels) = self._f, self._f.anchor.inputs[0].shape
        for row, column in f.grid(self._input_side, self._input_side):
            y, x = self._top + row, self._left + column
            with f.inside((y, height), (x, width)):
                found = f.variable(f.literal(0, "uint64"))
                for at, lanes in f.vectors(channels):
                    values = f.load(f.input(0)[self._image, y, x, at], lanes)
                    found.set(found.get() | sparse.word_of(f, sparse.is_nonzero(f, values)))
                bit = f.convert(f.apply("not_equal", found.get(), 0), "uint64")
                self._nonzero.set(
                    self._nonzero.get() | bit << f.number(row * self._input_side + column, "uint64")
                )

    def _direct_sum(self, row: Index, column: Index, bits: Expr, at: Index, lanes: int) -> Expr:
        """Return one output, summed over the taps in `bits`, which leave out blank pixels and padding."""
        f, channels = self._f, self._f.anchor.inputs[0].shape[3]
        # Several sums hide the latency of each multiplication.
        totals = [f.variable(f.literal(0, lanes=lanes)) for _ in range(math.gcd(channels, 4))]
        with f.when(f.apply("not_equal", bits, 0)):
            for bit in sparse.set_bits(f, bits):
                y, x = divmod(bit, self._input_side)
                for group in f.range(channels // len(totals)):
                    for number, total in enumerate(totals):
                        channel = group * len(totals) + number
                        pixel = f.input(0)[self._image, self._top + row + y, self._left + column + x, channel]
                        total.set(
                            f.fma(f.load(pixel), f.load(f.input(2)[y, x, channel, at], lanes), total.get())
                        )
        return reduce(add, (total.get() for total in totals))


def _bias(f: CpuFrame) -> Value | None:
    """Return the value that the epilogue first adds to each filter's outputs, if there is one."""
    for value in topological(stored for _, stored in f.kernel.stores):
        if value.op == "add" and f.anchor in map(unshaped, value.inputs):
            other: Value = value.inputs[unshaped(value.inputs[0]) == f.anchor]
            if not other.has_rows and other.size == f.anchor.shape[3] and other.shape[-1:] == (other.size,):
                return other
    return None


def _distance(output: Expr, bias: Expr | None) -> Expr:
    """Return the output's distance from 0, with or without the bias, whichever is less."""
    return abs(output) if bias is None else _least(abs(output), abs(output + bias))


def _least(a: Expr, b: Expr) -> Expr:
    return a.builder.select(a < b, a, b)


def _any(flags: Expr) -> Expr:
    return flags.builder.apply("not_equal", sparse.word_of(flags.builder, flags), 0)
