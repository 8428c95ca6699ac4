"""Two passes over a table's columns that a pipeline makes for every number: moments, and rows.

A value is missing if it is NaN or equals one of two markers. An unused marker is NaN. A column is
float64, or else float32 with a divisor that is not 0.
"""

import math
from collections.abc import Iterator
from enum import IntEnum

from adamas.kernels.cpu.native import Native
from adamas.kernels.language import Expr

_LANE_SHIFT = 2
_LANES = 1 << _LANE_SHIFT
_TILE_SHIFT = 7  # Rows that are written together, and stay in the first cache while each column is added.


class Line(IntEnum):
    """The words that describe one element of a row. The first three are integers, and the rest float64."""

    SOURCE = 0
    PLACE = 1
    IS_INDICATOR = 2
    MARKER = 3
    OTHER_MARKER = 4
    DIVISOR = 5
    CENTRE = 6
    FACTOR = 7
    IF_MISSING = 8
    CURVATURE = 9
    """If it is not 0, the scaled value is held between the next two words and then clipped smoothly."""
    LEAST = 10
    MOST = 11


def _groups(k: Native, start: Expr, stop: Expr) -> Iterator[tuple[Expr, int]]:
    """The first row of each whole vector, and then each row that is left, with their lanes."""
    vectors = (stop - start) >> _LANE_SHIFT
    for each in k.each(vectors):
        yield start + each * _LANES, _LANES
    for each in k.each((stop - start) & (_LANES - 1)):
        yield start + vectors * _LANES + each, 1


def _values(k: Native, line: Expr, start: Expr, stop: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Each group's first row and its values, with NaN for the markers."""
    source = k.peek(line + 8 * Line.SOURCE)
    *markers, divisor = (k.peek(line + 8 * n, "float64") for n in list(Line)[Line.MARKER : Line.CENTRE])
    for dtype, size, applies in (("float64", 8, k.same(divisor, 0)), ("float32", 4, divisor > 0)):
        with k.when(applies):
            for row, lanes in _groups(k, start, stop):
                values = k.load(k.memory(source + row * size, dtype)[0], lanes)
                values = values if size == 8 else k.convert(values, "float64") / divisor
                for marker in markers:  # Masks that are combined get packed and unpacked on AVX2.
                    values = k.select(k.same(values, marker), math.nan, values)
                yield row, values


def rows() -> Native:
    """From lines, their count, the rows, the float32 output and its row's bytes, to whether all is finite."""
    k = Native()
    lines, count, total, out, stride = (k.argument() for _ in range(5))
    poison = k.variable(k.literal(0, "float32", _LANES))
    for tile in k.each((total + (1 << _TILE_SHIFT) - 1) >> _TILE_SHIFT):
        start, end = tile << _TILE_SHIFT, (tile + 1) << _TILE_SHIFT
        for number in k.each(count):
            line = lines + number * (8 * len(Line))
            first = out + k.peek(line + 8 * Line.PLACE) * 4
            is_indicator = k.differ(k.peek(line + 8 * Line.IS_INDICATOR), 0)
            centre, factor, filler, curvature, least, most = (
                k.peek(line + 8 * n, "float64") for n in list(Line)[Line.CENTRE :]
            )
            for row, values in _values(k, line, start, k.select(end < total, end, total)):
                is_there, lanes = k.same(values, values), values.lanes
                own = k.variable(k.select(is_indicator, 0, (values - centre) * factor))
                with k.when(curvature > 0):
                    z = k.select(own.get() < least, least, own.get())
                    z = k.select(z > most, most, z)
                    clipped = z / k.apply("sqrt", z * z * curvature + 1)
                    own.set(k.select(abs(values) < math.inf, clipped, values))
                narrow = k.convert(k.select(is_there, own.get(), filler), "float32")
                poison.set(poison.get() + narrow * 0)
                for lane in range(lanes):
                    one = narrow if lanes == 1 else k.shuffle(narrow, narrow, [lane])
                    k.store(k.memory(first + (row + lane) * stride, "float32")[0], one)
    k.returns(k.convert(k.same(k.fold(poison.get(), lambda a, b: a + b), 0), "int64"))
    return k


def moments() -> Native:
    """For a line and its rows, writes the count, the mean, the squares about it, the least and the most."""
    k = Native()
    line, total, out = (k.argument() for _ in range(3))
    count, summed, gaps, squares, least, most = (
        k.variable(k.literal(first, "float64", _LANES)) for first in (0, 0, 0, 0, math.inf, -math.inf)
    )

    def each() -> Iterator[tuple[Expr, Expr]]:
        for _, values in _values(k, line, k.word(0), total):
            if values.lanes == 1:
                values = k.vector([values, *[k.literal(math.nan, "float64")] * (_LANES - 1)])
            yield values, k.same(values, values)

    def added(vector: Expr) -> Expr:
        return k.fold(vector, lambda a, b: a + b)

    for values, is_there in each():
        count.set(count.get() + k.select(is_there, k.literal(1, "float64"), 0))
        summed.set(summed.get() + k.select(is_there, values, 0))
        least.set(k.select(values < least.get(), values, least.get()))
        most.set(k.select(values > most.get(), values, most.get()))
    number = added(count.get())
    rough = added(summed.get()) / number
    for values, is_there in each():
        gap = k.select(is_there, values - rough, 0)
        gaps.set(gaps.get() + gap)
        squares.set(squares.get() + gap * gap)
    error = added(gaps.get()) / number
    results = [
        number,
        rough + error,
        added(squares.get()) - error * error * number,
        k.fold(least.get(), lambda a, b: k.select(a < b, a, b)),
        k.fold(most.get(), lambda a, b: k.select(a > b, a, b)),
    ]
    for place, result in enumerate(results):
        k.store(k.memory(out + 8 * place, "float64")[0], result)
    k.returns(k.word(0))
    return k
