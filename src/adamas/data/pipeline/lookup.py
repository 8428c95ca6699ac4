"""Finding a column's values among known categories or labels, whichever type a file gave them."""

from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from adamas.data.tables.column_names import by_folded, folded

_MAX_COMPARISONS = 4
"""Comparing a column with each of so few texts is quicker than hashing it."""


def canonical_value(value: Any) -> Any:
    """Return the Decimal that a value spells, or else its text. 1, True, "1.0" and "TRUE" give the same."""
    if not isinstance(value, str):
        return Decimal(str(value + 0))  # Adding 0 turns a boolean into an integer.
    if value.lower() in ("true", "false"):
        return Decimal(value.lower() == "true")
    try:
        number = Decimal(value)
    except InvalidOperation:
        return value
    return number if number.is_finite() else value


def unique_indices(keys: Iterable[Hashable]) -> dict[Hashable, int | None]:
    """Return each key's index, or None for a key that occurs more than once."""
    indices: dict[Hashable, int | None] = {}
    for index, key in enumerate(keys):
        indices[key] = None if key in indices else index
    return indices


class Vocabulary:
    """A list of known values, in which to look up the values of a column."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.values)

    @cached_property
    def _by_canonical_value(self) -> dict[Hashable, int | None]:
        return unique_indices(map(canonical_value, self.values))

    @cached_property
    def _by_folded(self) -> dict[str, list[str]]:
        return by_folded(value for value in self.values if isinstance(value, str))

    def spellings_of(self, text: str) -> list[str]:
        """Return the known texts that differ from this one only in case or spaces."""
        return self._by_folded.get(folded(text), [])

    def index_of(self, value: Any) -> int | None:
        """Return the index of the one known value that has the same `canonical_value`, or None."""
        return self._by_canonical_value.get(canonical_value(value))

    def indices(self, column: pl.Series) -> pl.Series:
        """Return each value's index, or null if it is missing or unknown. Text must match text exactly."""
        if column.dtype != pl.String or not isinstance(self.values[0], str):
            present = column.drop_nulls().unique()
            matches = pl.Series([self.index_of(value) for value in present], dtype=pl.Int32)
            return column.replace_strict(present, matches, default=None, return_dtype=pl.Int32)
        if len(self.values) > _MAX_COMPARISONS:
            return column.cast(self._enum, strict=False).to_physical().cast(pl.Int32)
        indices = np.full(len(column), -1, np.int32)
        for index, text in enumerate(self.values):
            indices += column.eq_missing(text).to_numpy() * np.int32(index + 1)
        return pl.Series(indices).set(pl.Series(indices < 0), None)
