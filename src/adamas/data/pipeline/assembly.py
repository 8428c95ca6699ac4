"""From columns to the contiguous rows that a network takes."""

import math
from collections.abc import Mapping

import numpy as np
import polars as pl

from adamas.data.batches import Array
from adamas.data.pipeline import fused, kinds
from adamas.data.pipeline.flow import row_shape
from adamas.data.pipeline.plan import Column
from adamas.data.pipeline.rows import Rows, shown
from adamas.errors import RowError

Faults = tuple[Array, Array]
"""The rows that are not finite, and for each the place of its first such element."""


class Assembly:
    """One array from some columns. Bytes and codes keep their type, if they are all that there is."""

    def __init__(self, columns: Mapping[str, Column], floats: type = np.float32) -> None:
        self._names, self._columns = list(columns), list(columns.values())
        self.shape = row_shape(self._columns)
        types = {kinds.element(column.dtype) for column in self._columns}
        self._dtype = np.uint8 if types == {pl.UInt8()} else np.int32 if types == {pl.Int32()} else floats
        self._ends = np.cumsum([math.prod(kinds.shape_of(column.dtype)) for column in self._columns])
        singles = {
            int(end) - 1: fused.formula_of(column)
            for column, end in zip(self._columns, self._ends, strict=True)
            if self._dtype is np.float32 and not column.dtype.is_nested()
        }
        self._lines = fused.Lines(list(singles.values()), list(singles))
        self._others = {
            int(e): c for c, e in zip(self._columns, self._ends, strict=True) if e - 1 not in singles
        }
        self.wanted, self.fused = list(self._others.values()), [own.source for own in singles.values()]
        """What the rows must have: as it is, and for the fused pass alone."""

    def __call__(self, rows: Rows) -> tuple[Array, Faults | None]:
        count, dtype = len(rows.numbers), self._dtype
        parts = {
            end: kinds.as_rows(c.name, rows.frame[c.key]).reshape(count, -1)
            for end, c in self._others.items()
        }
        if np.dtype(dtype).kind != "f" and any(part.dtype.kind == "f" for part in parts.values()):
            dtype = np.float32  # For NaN, since an array is missing.
        with np.errstate(over="ignore"):
            if len(parts) == len(self._columns) == 1:
                flat: Array = np.ascontiguousarray(parts[self._ends[-1]], dtype)
            else:
                flat = np.empty((count, self._ends[-1]), dtype)
                for end, part in parts.items():
                    flat[:, end - part.shape[1] : end] = part
        is_finite = len(parts) == len(self._columns) or self._lines.write(rows, flat)
        if is_finite and any(part.dtype.kind == "f" for part in parts.values()):
            is_finite = bool(np.isfinite([flat.min(), flat.max()]).all())
        array = flat.reshape(count, *self.shape)
        if is_finite:
            return array, None
        is_bad = ~np.isfinite(flat)
        places = np.flatnonzero(is_bad.any(axis=1))
        return array, (places, is_bad[places].argmax(axis=1))

    def name_at(self, element: int) -> str:
        return shown(self._names[np.searchsorted(self._ends, element, "right")])

    def checked(self, rows: Rows) -> Array:
        array, found = self(rows)
        if found:
            row, element = found[0][0], found[1][0]
            if np.isnan(array[row].flat[element]):
                raise RowError(
                    int(rows.numbers[row]),
                    f"has no value in the column {self.name_at(element)}. "
                    "Add an Impute step, or leave such rows out with a Filter.",
                )
            raise RowError(
                int(rows.numbers[row]),
                f"has a value in the column {self.name_at(element)} that is infinite in float32. "
                "Mend it, or leave such rows out with a Filter.",
            )
        return array
