"""Finding a column's values among known ones, whichever type each file gave them."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from adamas.data.tables.column_names import by_folded, folded

_QUICKER_TO_COMPARE = 4


def meaning(value: Any) -> Any:
    """The same for 1, 1.0, True, "1.0" and "TRUE"."""
    if not isinstance(value, str):
        return Decimal(str(value + 0))
    if value.lower() in ("true", "false"):
        return Decimal(value.lower() == "true")
    try:
        return number if (number := Decimal(value)).is_finite() else value
    except InvalidOperation:
        return value


class Lookup:
    def __init__(self, known: Sequence[Any]) -> None:
        self.known = known

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.known)

    @cached_property
    def _by_meaning(self) -> dict[Any, int | None]:
        """None for a meaning that two known values share."""
        places: dict[Any, int | None] = {}
        for place, key in enumerate(map(meaning, self.known)):
            places[key] = None if key in places else place
        return places

    @cached_property
    def _by_folded(self) -> dict[str, list[str]]:
        return by_folded(value for value in self.known if isinstance(value, str))

    def spellings_of(self, text: str) -> list[str]:
        """The known texts that differ from this one only in case or spaces."""
        return self._by_folded.get(folded(text), [])

    def place_by_meaning(self, value: Any) -> int | None:
        return self._by_meaning.get(meaning(value))

    def places(self, values: pl.Series) -> pl.Series:
        """From 0, with null for a value that is missing or unknown. Text must match text exactly."""
        if values.dtype == pl.String and isinstance(self.known[0], str):
            if len(self.known) <= _QUICKER_TO_COMPARE:
                places = np.full(len(values), -1, np.int32)
                for place, own in enumerate(self.known):
                    places += values.eq_missing(own).to_numpy() * np.int32(place + 1)
                return pl.Series(places).set(pl.Series(places < 0), None)
            return values.cast(self._enum, strict=False).to_physical().cast(pl.Int32)
        present = values.drop_nulls().unique()
        found = pl.Series([self.place_by_meaning(value) for value in present], dtype=pl.Int32)
        return values.replace_strict(present, found, default=None, return_dtype=pl.Int32)
