"""Marking, filling and scaling a number in the same native pass that measures it or writes it to its row.

Polars makes a pass for each step, and takes ten times as long over the usual three.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from adamas.data.batches import Array
from adamas.data.pipeline.chunk import Chunk
from adamas.data.pipeline.columns import Column
from adamas.data.pipeline.operations import Fill, IsMissing, Mark, Scale, SoftClip
from adamas.data.statistics import Moments, as_floats
from adamas.devices.cpu.objects import callable_function
from adamas.kernels.cpu.data import columns as kernels

_NO_MARKERS = (math.nan, math.nan)
_IDENTITY = Scale(0.0, 1.0)


@dataclass(frozen=True)
class FusedColumn:
    """A column of scalars, as the kernels compute it from an earlier column, `source`."""

    source: Column
    markers: tuple[float, float]
    scale: Scale | SoftClip
    if_missing: float
    """The result where the source is missing or has a marker."""
    is_indicator: bool
    """Whether the result is 0 everywhere else."""


def fuse_markers(column: Column) -> tuple[Column, tuple[float, float]]:
    """Return the column to read in place of this one, and the two markers (or NaN) that are missing in it."""
    mark = column.operation
    if isinstance(mark, Mark) and column.dtype.is_numeric() and len(mark.markers) <= 2:
        markers = [float(marker) for marker in mark.markers]
        if max(map(abs, markers)) < 2**53:  # Past that, neighbouring integers would count as equal.
            return column.inputs[0], (markers[0], markers[1] if len(markers) == 2 else math.nan)
    return column, _NO_MARKERS


def fuse(column: Column) -> FusedColumn:
    """Fuse a column's marking, filling and scaling. The last two may come in either order."""
    scale: Scale | SoftClip = _IDENTITY
    fill_value = math.nan
    is_indicator = False
    if isinstance(column.operation, Scale | SoftClip):
        scale = column.operation
        column = column.inputs[0]
    if isinstance(column.operation, Fill):
        fill_value = float(column.operation.value)
        column = column.inputs[0]
    elif isinstance(column.operation, IsMissing) and column.inputs[0].dtype.is_numeric():
        fill_value = 1.0
        is_indicator = True
        column = column.inputs[0]
    if_missing = scale.apply(fill_value)
    if scale is _IDENTITY and isinstance(column.operation, Scale | SoftClip):
        scale = column.operation
        column = column.inputs[0]
    source, markers = fuse_markers(column)
    return FusedColumn(source, markers, scale, if_missing, is_indicator)


class FusedWriter:
    """Writes fused columns into float32 rows, given each column by its offset in the row."""

    def __init__(self, columns: Mapping[int, FusedColumn]) -> None:
        self.sources = [column.source for column in columns.values()]
        self._descriptors = np.zeros(len(columns), kernels.DESCRIPTOR)
        for descriptor, (offset, column) in zip(self._descriptors, columns.items(), strict=True):
            scale = column.scale
            if isinstance(scale, SoftClip):
                if not column.is_indicator:
                    descriptor["curvature"] = scale.curvature
                    descriptor["least"] = scale.least
                    descriptor["most"] = scale.most
                scale = scale.scale
            descriptor["offset"] = offset
            descriptor["is_indicator"] = column.is_indicator
            descriptor["marker"], descriptor["other_marker"] = column.markers
            descriptor["centre"] = scale.centre
            descriptor["factor"] = 1 / scale.spread
            descriptor["if_missing"] = column.if_missing

    def write(self, chunk: Chunk, out: Array) -> bool:
        """Write the chunk's values into `out`, of shape (rows, width). Return whether all are finite."""
        keys = [source.key for source in self.sources]
        divisors = chunk.state.divisors
        arrays = {key: as_floats(chunk.frame[key], divisors.get(key, 0)) for key in set(keys)}
        descriptors = self._descriptors.copy()
        descriptors["address"] = [arrays[key].ctypes.data for key in keys]
        descriptors["divisor"] = [divisors.get(key, 0) for key in keys]
        write_rows = callable_function("table rows", kernels.write_rows, "float64 float32")
        return bool(write_rows(descriptors.view(np.float64), len(keys), len(chunk), out, out.strides[0]))


def measure_moments(values: pl.Series, markers: Sequence[float], divisor: float) -> Moments:
    """Measure numbers, counting NaN and the two markers as missing. See `as_floats` for `divisor`."""
    array = as_floats(values, divisor)
    descriptor = np.zeros(1, kernels.DESCRIPTOR)
    descriptor["address"] = array.ctypes.data
    descriptor["marker"], descriptor["other_marker"] = markers
    descriptor["divisor"] = divisor
    results = np.zeros(5)
    measure = callable_function("table moments", kernels.measure_moments, "float64 float64")
    measure(descriptor.view(np.float64), len(array), results)
    count, mean, squares, least, most = results.tolist()
    if not count:
        return Moments(missing=len(array))
    return Moments(int(count), len(array) - int(count), mean, max(squares, 0.0), least, most)
