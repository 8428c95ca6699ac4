"""Part of a table on its way through a pipeline."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.errors import AdamasError, DataWarning

_MOST_EXAMPLES = 3


def shown(value: object) -> str:
    """A user's value, for a message."""
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def encodable(text: str) -> str:
    """Polars holds UTF-8, which has no form for half of a surrogate pair."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise AdamasError(f"{shown(text)} is not valid Unicode.") from None
    return text


def listed(values: list[Any], most: int = 12) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(shown, values[:most])) + more


@dataclass
class Pass:
    """What lasts from the first row of a table to its last."""

    kept: dict[Hashable, Any] = field(default_factory=dict)
    """By steps that need to remember."""
    divisors: dict[str, float] = field(default_factory=dict)
    """By key, for the columns that the fused passes get undivided."""
    _notes: dict[str, tuple[int, list[Any]]] = field(default_factory=dict)

    def note(self, what: str, count: int, examples: list[Any]) -> None:
        """Count rows for a warning. `what` goes on from "3 rows"."""
        so_far, known = self._notes.get(what, (0, []))
        self._notes[what] = so_far + count, list(dict.fromkeys(known + examples))[:_MOST_EXAMPLES]

    def notes(self) -> "Pass":
        """Without what only its own rows needed."""
        return Pass(_notes=self._notes)

    def add_notes(self, other: "Pass") -> None:
        for what, (count, examples) in other._notes.items():
            self.note(what, count, examples)

    def warn(self) -> None:
        for what, (count, examples) in self._notes.items():
            such = f": {'; '.join(map(str, examples))}".rstrip(".") if examples else ""
            warnings.warn(f"{count:,} row{'s' * (count > 1)} {what}{such}.", DataWarning, stacklevel=2)


@dataclass
class Rows:
    frame: pl.DataFrame
    """Under the columns' keys."""
    numbers: NDArray[np.int64]
    """Each row's place in the whole table, from 0."""
    whole: Pass

    def keep(self, mask: NDArray[np.bool_]) -> None:
        if not mask.all():
            self.frame, self.numbers = self.frame.filter(mask), self.numbers[mask]

    def first(self, is_bad: pl.Series) -> tuple[int, int] | None:
        """The first row that is bad: its place here, and its number."""
        if not is_bad.any():
            return None
        place = int(is_bad.arg_true()[0])
        return place, int(self.numbers[place])
