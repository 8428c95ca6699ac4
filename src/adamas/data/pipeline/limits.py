"""The limit on a pipeline's work, which keeps a small stored file from taking great time or memory.

Work is estimated from the steps alone, before Polars sees them. One unit is about a nanosecond spent on
planning or computing a row, or one byte of that row.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from adamas.errors import AdamasError

MAX_WORK = 1 << 29
WORK_PER_COLUMN = 2_048
# So that wide tables pass, a column or a marker costs in full only once there are more than is usual.
USUAL_COLUMNS_PER_SOURCE = 8
WORK_PER_EXTRA_COLUMN = 50_000
USUAL_MARKERS = 8
WORK_PER_EXTRA_MARKER = 10_000
WORK_PER_COLUMN_IN_STEP = 100
WORK_PER_TEXT_CHARACTER = 128
_CELL_LENGTH = 256
"""The length that a text in the table is assumed to have."""


def check_work(work: int) -> int:
    """Return `work`, or raise if it is past the limit."""
    if work > MAX_WORK:
        raise AdamasError(
            "the pipeline is past the limit on its work for one row, which counts its SQL, the columns that "
            "it makes, and the size of their arrays and texts. Do the largest computations beforehand, in "
            "Polars."
        )
    return work


@dataclass(frozen=True)
class TextSize:
    """An upper bound on the length of a computed text, and on how often each character occurs in it.

    The counts show that most chains of replacements do not feed one another, so their growth does not
    multiply. The default is the size of a text in the table.
    """

    length: int = _CELL_LENGTH
    unknown: int = _CELL_LENGTH
    """How many of the characters may be anything."""
    known: Counter[str] = field(default_factory=Counter)
    """The characters that come from literals, case-folded."""

    @staticmethod
    def of_literal(text: str) -> "TextSize":
        return TextSize(len(text), 0, Counter(text.casefold()))

    @staticmethod
    def joined(parts: Sequence["TextSize"]) -> "TextSize":
        """Return the size of the parts' concatenation."""
        known = Counter[str]()
        for part in parts:
            known.update(part.known)
        return TextSize(sum(part.length for part in parts), sum(part.unknown for part in parts), known)

    @staticmethod
    def any_of(choices: Sequence["TextSize"]) -> "TextSize":
        """Return a size that bounds every one of the choices."""
        known = Counter[str]()
        for choice in choices:
            known |= choice.known
        return TextSize(max(size.length for size in choices), max(size.unknown for size in choices), known)

    def replaced(self, pattern: str, new: "TextSize") -> "TextSize":
        """Return the size once every match of `pattern` has become `new`. An empty pattern is the worst."""
        counts = (self.unknown + self.known[character] for character in pattern.casefold())
        matches = min([self.length + 1, *counts])
        length = self.length + matches * max(new.length - len(pattern), 0)
        known = self.known + Counter({character: n * matches for character, n in new.known.items()})
        unknown = min(self.unknown + matches * new.unknown, length)
        return TextSize(length, unknown, Counter({c: min(count, length) for c, count in known.items()}))

    @property
    def growth(self) -> int:
        """How much longer the text is than one in the table."""
        return max(self.length - _CELL_LENGTH, 0)
