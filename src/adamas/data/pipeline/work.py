"""The one bound on a pipeline's work, so that a small stored file cannot take great time or memory.

Work is estimated from the steps alone, before Polars sees them. A unit is about a nanosecond spent on
planning or computing one row, or a byte of that row.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from adamas.errors import AdamasError

MAX_WORK = 1 << 29
PER_COLUMN_MADE = 2_048
# So that wide tables pass, the full cost counts only past a usual number for each of the table's columns.
SHARE_OF_COLUMNS, PER_EXTRA_COLUMN = 8, 50_000
SHARE_OF_MARKERS, PER_EXTRA_MARKER = 8, 10_000
PER_COLUMN_IN_STEP = 100
PER_TEXT_CHARACTER = 128
CELL_LENGTH = 256
"""The length that is assumed of a text in the table."""


def check(work: int) -> int:
    if work > MAX_WORK:
        raise AdamasError(
            "the pipeline is past the limit on its work for one row, which counts its SQL, the columns that "
            "it makes, and the size of their arrays and texts. Do the largest computations beforehand, in "
            "Polars."
        )
    return work


@dataclass(frozen=True)
class TextSize:
    """An upper bound on the length of a computed text, and on how often any one character is in it.

    Counting characters shows that most chains of replacements do not feed one another, so do not multiply.
    """

    length: int = CELL_LENGTH
    unknown: int = CELL_LENGTH
    """How many characters may be anything."""
    known: Counter[str] = field(default_factory=Counter)
    """The characters that come from literals, case-folded."""

    @staticmethod
    def of_literal(text: str) -> "TextSize":
        return TextSize(len(text), 0, Counter(text.casefold()))

    @staticmethod
    def joined(parts: Sequence["TextSize"]) -> "TextSize":
        known = Counter[str]()
        for part in parts:
            known.update(part.known)
        return TextSize(sum(part.length for part in parts), sum(part.unknown for part in parts), known)

    @staticmethod
    def any_of(choices: Sequence["TextSize"]) -> "TextSize":
        known = Counter[str]()
        for choice in choices:
            known |= choice.known
        return TextSize(max(each.length for each in choices), max(each.unknown for each in choices), known)

    def replaced(self, pattern: str | None, new: "TextSize") -> "TextSize":
        """After every match of `pattern`, which is None if it is not a literal, has become `new`."""
        counts = (self.unknown + self.known[character] for character in (pattern or "").casefold())
        matches = min([self.length + 1, *counts])
        length = self.length + matches * max(new.length - len(pattern or ""), 0)
        known = self.known + Counter({character: n * matches for character, n in new.known.items()})
        unknown = min(self.unknown + matches * new.unknown, length)
        return TextSize(length, unknown, Counter({c: min(count, length) for c, count in known.items()}))

    @property
    def growth(self) -> int:
        """How much longer it is than a text in the table."""
        return max(self.length - CELL_LENGTH, 0)
