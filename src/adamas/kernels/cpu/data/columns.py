"""The two passes that a pipeline makes over columns of numbers: measuring moments, and writing rows.

Each column is described by a `DESCRIPTOR`. Its values are float64, or float32 if it has a divisor other than
0, by which they are divided in float64. A value is missing if it is NaN or equals one of the two markers.
"""

import math
import operator
from collections.abc import Iterator

import numpy as np

from adamas.kernels.cpu.native import Native
from adamas.kernels.language import Expr

_LANE_SHIFT = 2
_LANES = 1 << _LANE_SHIFT
_TILE_SHIFT = 7  # A tile of output rows stays in the L1 cache while each column in turn is written to it.

DESCRIPTOR = np.dtype(
    [
        ("address", "int64"),
        ("offset", "int64"),  # The element of an output row to write.
        ("is_indicator", "int64"),  # If not 0, every value that is not missing gives 0.
        ("marker", "float64"),  # An unused marker is NaN.
        ("other_marker", "float64"),
        ("divisor", "float64"),
        ("centre", "float64"),  # The scaled value is (x - centre) * factor.
        ("factor", "float64"),
        ("if_missing", "float64"),
        ("curvature", "float64"),  # If not 0, the scaled value is clamped, and then clipped smoothly.
        ("least", "float64"),
        ("most", "float64"),
    ]
)


def _field(k: Native, descriptor: Expr, name: str) -> Expr:
    assert DESCRIPTOR.fields
    dtype, offset, *_ = DESCRIPTOR.fields[name]
    return k.peek(descriptor + offset, dtype.name)


def _vectors(k: Native, start: Expr, stop: Expr) -> Iterator[tuple[Expr, int]]:
    """Loop over whole vectors of rows and then over the remaining rows. Yield the first row and the lanes."""
    vectors = (stop - start) >> _LANE_SHIFT
    for vector in k.each(vectors):
        yield start + vector * _LANES, _LANES
    for row in k.each((stop - start) & (_LANES - 1)):
        yield start + vectors * _LANES + row, 1


def _load_column(k: Native, descriptor: Expr, start: Expr, stop: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Loop over some rows of a column. Yield the first row and the values, with NaN for the markers."""
    address = _field(k, descriptor, "address")
    markers = [_field(k, descriptor, name) for name in ("marker", "other_marker")]
    divisor = _field(k, descriptor, "divisor")
    for dtype, size, applies in (("float64", 8, k.same(divisor, 0)), ("float32", 4, divisor > 0)):
        with k.when(applies):
            for row, lanes in _vectors(k, start, stop):
                values = k.load(k.memory(address + row * size, dtype)[0], lanes)
                if dtype == "float32":
                    values = k.convert(values, "float64") / divisor
                for marker in markers:  # One mask for both would be packed and unpacked on AVX2.
                    values = k.select(k.same(values, marker), math.nan, values)
                yield row, values


def write_rows() -> Native:
    """Build `f(descriptors, column_count, row_count, out, row_bytes)`, which fills in float32 rows.

    It returns whether every value that it wrote is finite.
    """
    k = Native()
    descriptors, column_count, row_count, out, row_bytes = (k.argument() for _ in range(5))
    # This sums every value times 0, so it becomes NaN exactly if some value is not finite.
    zero_if_finite = k.variable(k.literal(0, "float32", _LANES))
    for tile in k.each((row_count + (1 << _TILE_SHIFT) - 1) >> _TILE_SHIFT):
        start, end = tile << _TILE_SHIFT, (tile + 1) << _TILE_SHIFT
        for column in k.each(column_count):
            descriptor = descriptors + column * DESCRIPTOR.itemsize
            first_cell = out + _field(k, descriptor, "offset") * 4
            is_indicator = k.differ(_field(k, descriptor, "is_indicator"), 0)
            centre, factor, if_missing, curvature, least, most = (
                _field(k, descriptor, name)
                for name in ("centre", "factor", "if_missing", "curvature", "least", "most")
            )
            for row, values in _load_column(k, descriptor, start, k.select(end < row_count, end, row_count)):
                is_present = k.same(values, values)
                scaled = k.variable(k.select(is_indicator, 0, (values - centre) * factor))
                with k.when(curvature > 0):
                    z = k.select(scaled.get() < least, least, scaled.get())
                    z = k.select(z > most, most, z)
                    clipped = z / k.apply("sqrt", z * z * curvature + 1)
                    scaled.set(k.select(abs(values) < math.inf, clipped, values))
                results = k.convert(k.select(is_present, scaled.get(), if_missing), "float32")
                zero_if_finite.set(zero_if_finite.get() + results * 0)
                for lane in range(values.lanes):
                    result = results if values.lanes == 1 else k.shuffle(results, results, [lane])
                    k.store(k.memory(first_cell + (row + lane) * row_bytes, "float32")[0], result)
    k.returns(k.convert(k.same(k.fold(zero_if_finite.get(), operator.add), 0), "int64"))
    return k


def measure_moments() -> Native:
    """Build `f(descriptor, row_count, out)`, which measures the values of a column that are not missing.

    It writes five float64s: their count, mean, sum of squared distances from the mean, least and greatest.
    The first pass finds a rough mean, and the second sums the distances from it, which also correct it.
    """
    k = Native()
    descriptor, row_count, out = (k.argument() for _ in range(3))
    counts, sums, gaps, squares, least, most = (
        k.variable(k.literal(initial, "float64", _LANES)) for initial in (0, 0, 0, 0, math.inf, -math.inf)
    )

    def vectors() -> Iterator[tuple[Expr, Expr]]:
        for _, values in _load_column(k, descriptor, k.word(0), row_count):
            if values.lanes == 1:
                values = k.vector([values, *[k.literal(math.nan, "float64")] * (_LANES - 1)])
            yield values, k.same(values, values)

    for values, is_present in vectors():
        counts.set(counts.get() + k.select(is_present, k.literal(1, "float64"), 0))
        sums.set(sums.get() + k.select(is_present, values, 0))
        least.set(k.select(values < least.get(), values, least.get()))
        most.set(k.select(values > most.get(), values, most.get()))
    count = k.fold(counts.get(), operator.add)
    rough_mean = k.fold(sums.get(), operator.add) / count
    for values, is_present in vectors():
        gap = k.select(is_present, values - rough_mean, 0)
        gaps.set(gaps.get() + gap)
        squares.set(squares.get() + gap * gap)
    correction = k.fold(gaps.get(), operator.add) / count
    results = [
        count,
        rough_mean + correction,
        k.fold(squares.get(), operator.add) - correction * correction * count,
        k.fold(least.get(), lambda a, b: k.select(a < b, a, b)),
        k.fold(most.get(), lambda a, b: k.select(a > b, a, b)),
    ]
    for index, result in enumerate(results):
        k.store(k.memory(out + 8 * index, "float64")[0], result)
    k.returns(k.word(0))
    return k
