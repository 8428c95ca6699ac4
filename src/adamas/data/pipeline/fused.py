"""Marking, filling and scaling a number in the same pass that measures it or puts it in its row.

Polars makes a pass for each step, and takes ten times as long over the usual three.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from adamas.data.batches import Array
from adamas.data.pipeline.arithmetic import Fill, IsMissing, Mark, Scale, SoftClip
from adamas.data.pipeline.plan import Column
from adamas.data.pipeline.rows import Rows
from adamas.devices.cpu.objects import callable_function
from adamas.kernels.cpu.data import columns
from adamas.kernels.cpu.data.columns import Line

_UNMARKED = (math.nan, math.nan)


@dataclass(frozen=True)
class Formula:
    """A column of single numbers, in terms of an earlier one."""

    source: Column
    markers: tuple[float, ...] = _UNMARKED
    if_missing: float = math.nan
    """The result for a missing value."""
    scale: Scale | SoftClip = Scale(0.0, 1.0)  # noqa: RUF009
    is_indicator: bool = False


def unmarked(column: Column) -> Formula:
    mark = column.arithmetic
    if not isinstance(mark, Mark) or not column.dtype.is_numeric() or len(mark.markers) > 2:
        return Formula(column)
    markers = tuple(map(float, mark.markers))
    if max(map(abs, markers)) >= 2**53:  # Whole numbers near it would count as equal.
        return Formula(column)
    return Formula(column.inputs[0], (*markers, math.nan)[:2])


def formula_of(column: Column) -> Formula:
    """Fuse a column's marking, filling and scaling. The last two may come in either order."""
    scale, filler, is_indicator = Formula.scale, math.nan, False
    if isinstance(column.arithmetic, Scale | SoftClip):
        scale, column = column.arithmetic, column.inputs[0]
    if isinstance(column.arithmetic, Fill):
        filler, column = float(column.arithmetic.value), column.inputs[0]
    elif isinstance(column.arithmetic, IsMissing) and column.inputs[0].dtype.is_numeric():
        filler, is_indicator, column = 1.0, True, column.inputs[0]
    if_missing = scale(filler)
    if scale is Formula.scale and isinstance(column.arithmetic, Scale | SoftClip):
        scale, column = column.arithmetic, column.inputs[0]
    rest = unmarked(column)
    return Formula(rest.source, rest.markers, if_missing, scale, is_indicator)


def _floats(values: pl.Series, divisor: float) -> Array:
    dtype = pl.Float32 if divisor else pl.Float64
    return np.ascontiguousarray((values if values.dtype == dtype else values.cast(dtype)).to_numpy())


class Lines:
    """Formulas for some places of a row."""

    def __init__(self, formulas: Sequence[Formula], places: Sequence[int]) -> None:
        self._keys = [formula.source.key for formula in formulas]
        self._table = np.zeros((len(formulas), len(Line)))
        for line, own, place in zip(self._table, formulas, places, strict=True):
            line[Line.MARKER : Line.DIVISOR] = own.markers
            scale = own.scale
            if isinstance(scale, SoftClip):
                if not own.is_indicator:
                    line[Line.CURVATURE :] = scale.CURVATURE, scale.least, scale.most
                scale = scale.scale
            line[Line.CENTRE : Line.CURVATURE] = scale.centre, 1 / scale.spread, own.if_missing
            line.view(np.int64)[Line.PLACE : Line.MARKER] = place, own.is_indicator

    def write(self, rows: Rows, out: Array) -> bool:
        """Into contiguous float32 rows, as many as the frame's. Tells whether all that it wrote is finite."""
        frame, divisors, table = rows.frame, rows.whole.divisors, self._table.copy()
        sources = {key: _floats(frame[key], divisors.get(key, 0)) for key in set(self._keys)}
        table[:, Line.DIVISOR] = [divisors.get(key, 0) for key in self._keys]
        table.view(np.int64)[:, Line.SOURCE] = [sources[key].ctypes.data for key in self._keys]
        write = callable_function("table rows", columns.rows, "float64 float32")
        return bool(write(table, len(table), frame.height, out, out.strides[0]))


def sorted_values(values: pl.Series, markers: Sequence[float] = _UNMARKED, divisor: float = 0) -> Array:
    """The values that are not missing, in ascending order, as float64."""
    ordered = np.sort(_floats(values, divisor))
    ordered = ordered[: ordered.searchsorted(ordered.dtype.type("nan"))].astype(np.float64, copy=False)
    if divisor:
        ordered /= divisor
    ordered += 0.0  # This turns -0.0, which has other bits, into 0.0.
    for marker in markers:
        start, stop = ordered.searchsorted(marker), ordered.searchsorted(marker, "right")
        if start < stop:
            ordered = np.concatenate([ordered[:start], ordered[stop:]])
    return ordered


def moments_of(values: pl.Series, markers: Sequence[float] = _UNMARKED, divisor: float = 0) -> list[float]:
    """The count of those that are there, their mean, their squares about it, the least and the most."""
    source, line, found = _floats(values, divisor), np.zeros(len(Line)), np.zeros(5)
    line.view(np.int64)[Line.SOURCE], line[Line.MARKER : Line.CENTRE] = (
        source.ctypes.data,
        (*markers, divisor),
    )
    callable_function("table moments", columns.moments, "float64 float64")(line, len(source), found)
    return list(found.tolist())
