"""A chunk of a table's rows on its way through a pipeline, and the state that outlives one chunk."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.errors import DataWarning

_MAX_EXAMPLES = 3


class RowWarnings:
    """Counts the rows that each problem affected, so that a whole table gives one warning for each."""

    def __init__(self) -> None:
        self._problems: dict[str, tuple[int, list[str]]] = {}

    def add(self, problem: str, count: int, examples: Sequence[str] = ()) -> None:
        """Count `count` more rows. `problem` completes a sentence that starts like "3 rows"."""
        total, earlier = self._problems.get(problem, (0, []))
        self._problems[problem] = total + count, list(dict.fromkeys([*earlier, *examples]))[:_MAX_EXAMPLES]

    def merge(self, other: "RowWarnings") -> None:
        for problem, (count, examples) in other._problems.items():
            self.add(problem, count, examples)

    def emit(self) -> None:
        for problem, (count, examples) in self._problems.items():
            rows = "rows" if count > 1 else "row"
            details = f": {'; '.join(examples)}".rstrip(".") if examples else ""
            warnings.warn(f"{count:,} {rows} {problem}{details}.", DataWarning, stacklevel=2)


@dataclass
class PassState:
    """What all the chunks of one pass over a table share."""

    warnings: RowWarnings = field(default_factory=RowWarnings)
    carried: dict[Hashable, Any] = field(default_factory=dict)
    """What a column keeps from one chunk for the next, such as its statistics or a window's last rows."""
    divisors: dict[str, float] = field(default_factory=dict)
    """The keys of the columns that the table gives as float32, and what to divide each by for its values."""


@dataclass
class Chunk:
    """Consecutive rows of a table, less any that steps have dropped."""

    raw: pl.DataFrame
    """All the rows as they were read, the first of which has the index `start` in the table."""
    start: int
    frame: pl.DataFrame
    """The values computed so far, named by their columns' keys."""
    row_numbers: NDArray[np.int64]
    """Each row's index in the whole table."""
    state: PassState

    def __len__(self) -> int:
        return len(self.row_numbers)

    def keep(self, mask: NDArray[np.bool_]) -> None:
        """Drop the rows in which `mask` is false."""
        if not mask.all():
            self.frame = self.frame.filter(mask)
            self.row_numbers = self.row_numbers[mask]


def first_true(mask: pl.Series) -> int | None:
    """Return the index of the first true value, or None if there is none."""
    return int(mask.arg_true()[0]) if mask.any() else None
