"""Hashing a table's rows, to find duplicates. An image file counts by its content, not by its path."""

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.data.images.folders import IMAGES
from adamas.data.splits.row_hashes import MAX_LEVELS, Hashes, entropy_of
from adamas.data.tables.table import Table, explained, frames

_MAX_CATEGORY_BYTES = 24  # Text that is longer than this on average is prose, not the names of categories.
_READ_BYTES = 1 << 18


class TableHasher:
    """The `RowHasher` of some feature and target columns of a table."""

    def __init__(self, table: Table, features: Sequence[str], targets: Sequence[str] = ()) -> None:
        self._table = table.only(list(dict.fromkeys([*features, *targets])))
        self._features = features
        self._has_images = False

    def hashes(self) -> Iterator[Hashes]:
        for frame in frames(self._table):
            with explained("compare the table's rows"):
                hashes = _hash_rows([self._comparable(column) for column in frame])
            yield hashes

    def entropy(self, sample: NDArray[np.int64]) -> float:
        if self._has_images:
            return math.inf
        start, parts = 0, []
        for frame in frames(self._table):
            parts.append(frame[sample[(sample >= start) & (sample < start + frame.height)] - start])
            start += frame.height
        rows = pl.concat(parts)
        return sum(_column_entropy(self._comparable(rows.get_column(name))) for name in self._features)

    def _comparable(self, column: pl.Series) -> pl.Series:
        """Return a column that Polars can hash, and whose values are equal where the rows count as equal."""
        if column.dtype == pl.Object:
            return pl.Series([*map(id, column)], dtype=pl.UInt64)
        if column.name == "path" and "path" in self._features and column.dtype == pl.String:
            return pl.Series([*map(self._digest_of_image, column)], dtype=pl.String)
        return column

    def _digest_of_image(self, path: str | None) -> str | None:
        """Return the file's SHA-256, or else the path. An unreadable image is reported when it is decoded."""
        if path is not None and IMAGES.fits(path) and os.path.isfile(path):  # noqa: PTH113
            with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
                self._has_images = True
                digest = hashlib.sha256()
                while block := file.read(_READ_BYTES):
                    digest.update(block)
                return digest.hexdigest()
        return path


def _hash_rows(columns: Sequence[pl.Series]) -> Hashes:
    # The columns are renamed, since Polars takes some names for patterns.
    return pl.DataFrame({str(index): column for index, column in enumerate(columns)}).hash_rows().to_numpy()


def _column_entropy(column: pl.Series) -> float:
    counts = np.unique(_hash_rows([column]), return_counts=True)[1]
    if column.dtype == pl.String:
        is_category = column.alias("").str.len_bytes().sum() <= _MAX_CATEGORY_BYTES * len(column)
    else:
        is_category = isinstance(column.dtype, pl.Categorical | pl.Enum)
    return entropy_of(counts, len(column)) if is_category or len(counts) <= MAX_LEVELS else math.inf
