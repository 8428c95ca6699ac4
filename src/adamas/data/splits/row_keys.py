"""Comparing a table's rows, to find copies. An image file counts by its content, not by its path."""

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.data.images.folders import IMAGES
from adamas.data.splits.row_hashes import MAX_LEVELS, entropy_of
from adamas.data.tables.frames import explained, frames

_MAX_CATEGORY_BYTES = 24
"""Text that is longer than this on average is prose, not the names of categories."""


class TableRows:
    def __init__(
        self, table: pl.LazyFrame, features: Sequence[str | pl.Expr], targets: Sequence[str] = ()
    ) -> None:
        # Columns are chosen by position, since Polars takes some names for patterns.
        places = {name: place for place, name in enumerate(table.collect_schema())}
        columns = [pl.nth(places[each]) if isinstance(each, str) else each for each in (*features, *targets)]
        self._table = table.select(column.alias(str(place)) for place, column in enumerate(columns))
        self._features = [str(place) for place in range(len(features))]
        self._paths = [str(n) for n, each in enumerate(features) if isinstance(each, str) and each == "path"]
        self._has_images = False

    def hashes(self) -> Iterator[NDArray[np.uint64]]:
        for frame in frames(self._table):
            with explained("compare the table's rows"):
                hashes = pl.DataFrame([self._comparable(column) for column in frame]).hash_rows()
            yield hashes.to_numpy()

    def _comparable(self, column: pl.Series) -> pl.Series:
        if column.dtype == pl.Object:
            return pl.Series(column.name, [*map(id, column)], pl.UInt64)
        if column.name in self._paths and column.dtype == pl.String:
            return pl.Series(column.name, [*map(self._content, column)], pl.String)
        return column

    def _content(self, path: str | None) -> str | None:
        """A file that cannot be read keeps its path, and is reported when it is decoded."""
        if path is not None and IMAGES.fits(path) and os.path.isfile(path):  # noqa: PTH113
            with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
                self._has_images, digest = True, hashlib.sha256()
                while block := file.read(1 << 18):
                    digest.update(block)
                return digest.hexdigest()
        return path

    def entropy(self, sample: NDArray[np.int64]) -> float:
        if self._has_images:
            return math.inf
        start, parts = 0, []
        for frame in frames(self._table):
            parts.append(frame[sample[(sample >= start) & (sample < start + frame.height)] - start])
            start += frame.height
        rows = pl.concat(parts)
        return sum(_entropy(self._comparable(rows[name])) for name in self._features)


def _entropy(column: pl.Series) -> float:
    counts = np.unique(column.to_frame().hash_rows().to_numpy(), return_counts=True)[1]
    if column.dtype == pl.String:
        is_category = column.str.len_bytes().sum() <= _MAX_CATEGORY_BYTES * len(column)
    else:
        is_category = isinstance(column.dtype, pl.Categorical | pl.Enum)
    return entropy_of(counts, len(column)) if is_category or len(counts) <= MAX_LEVELS else math.inf
