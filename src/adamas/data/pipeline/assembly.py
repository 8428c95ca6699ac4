"""From columns to the contiguous rows that a network takes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from adamas.data.batches import Array
from adamas.data.pipeline import kinds
from adamas.data.pipeline.flow import row_shape
from adamas.data.pipeline.plan import Column
from adamas.data.pipeline.rows import Rows, shown
from adamas.errors import AdamasError


class Assembly:
    """One array from some columns. Bytes and codes keep their type, if they are all that there is."""

    def __init__(self, columns: Mapping[str, Column], floats: type = np.float32) -> None:
        self._names, self._columns = list(columns), list(columns.values())
        self.shape = row_shape(self._columns)
        types = {kinds.element(column.dtype) for column in self._columns}
        self._dtype = np.uint8 if types == {pl.UInt8()} else np.int32 if types == {pl.Int32()} else floats
        self._ends = np.cumsum([math.prod(kinds.shape_of(column.dtype)) for column in self._columns])
        self.wanted: Sequence[Column] = self._columns

    def __call__(self, rows: Rows) -> Array:
        """Floats, with NaN, if anything is missing."""
        count = len(rows.numbers)
        parts = [kinds.as_rows(c.name, rows.frame[c.key]).reshape(count, -1) for c in self._columns]
        is_whole = all(part.dtype.kind != "f" for part in parts)
        dtype = self._dtype if is_whole or np.dtype(self._dtype).kind == "f" else np.float32
        with np.errstate(over="ignore"):
            flat: Array = (
                np.asarray(parts[0], dtype)
                if len(parts) == 1
                else np.hstack(parts, dtype=dtype, casting="unsafe")
            )
        return np.ascontiguousarray(flat).reshape(count, *self.shape)

    def faults(self, array: Array) -> tuple[Array, Array] | None:
        """The rows that are not finite, and for each the place of its first such element."""
        if array.dtype.kind != "f" or np.isfinite([array.min(), array.max()]).all():
            return None
        is_bad = ~np.isfinite(array.reshape(len(array), -1))
        rows = np.flatnonzero(is_bad.any(axis=1))
        return rows, is_bad[rows].argmax(axis=1)

    def name_at(self, element: int) -> str:
        return shown(self._names[np.searchsorted(self._ends, element, "right")])

    def checked(self, rows: Rows) -> Array:
        array = self(rows)
        if found := self.faults(array):
            row, element = found[0][0], found[1][0]
            start = f"Row {rows.numbers[row]} has"
            if np.isnan(array[row].flat[element]):
                raise AdamasError(
                    f"{start} no value in the column {self.name_at(element)}. "
                    "Add an Impute step, or leave such rows out with a Filter."
                )
            raise AdamasError(
                f"{start} a value in the column {self.name_at(element)} that is infinite in float32. "
                "Mend it, or leave such rows out with a Filter."
            )
        return array
