"""A column's cells from one chunk, as they are kept in the spool."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.data.tables.csv.spool import Span, Spool

_EXACT_IN_FLOAT32 = 2**24
_EXACT_POWER = 1e22


@dataclass(frozen=True, slots=True)
class Numbers:
    """Short decimals take half the room, as whole float32 numbers. Dividing them gives the same bits back."""

    values: Span
    divisor: float
    has_gaps: bool

    @staticmethod
    def keep(
        spool: Spool, values: NDArray[np.float64], scale: float, largest: float, room: NDArray[np.float32]
    ) -> tuple[Span, float]:
        if scale > _EXACT_POWER or largest * scale >= _EXACT_IN_FLOAT32:
            return spool.add(values), 1
        return spool.add(np.multiply(values, scale, out=room)), scale

    def series(self, spool: Spool, dtype: pl.DataType) -> pl.Series:
        values = spool[self.values]
        if dtype == pl.Int64 and not self.has_gaps:
            return pl.Series(values.astype(np.int64))
        if values.dtype == np.float32:
            values = np.divide(values, self.divisor, dtype=np.float64)
        series = pl.Series(values, nan_to_null=self.has_gaps)
        return series if dtype == pl.Float64 else series.cast(dtype)


@dataclass(frozen=True, slots=True)
class Words:
    """Texts with few repeats, and for each row the number of its text from 1, or 0 for none."""

    texts: Span
    codes: Span

    def words(self, spool: Spool) -> pl.Series:
        """The text for each code."""
        return pl.Series([None, *texts_of(spool[self.texts])], dtype=pl.String)


def texts_of(joined: NDArray[np.uint8]) -> list[str]:
    return joined.tobytes().decode().split("\0")[:-1]
