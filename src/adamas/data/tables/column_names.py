"""Matching column names and categories whose spellings differ only in case or spaces."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence

from adamas.errors import AdamasError


class MissingColumnError(AdamasError):
    """A table lacks a column that was asked for. `present` has the names that it does have."""

    def __init__(self, message: str, present: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.present = list(present)


def folded(text: str) -> str:
    """Return the form in which texts that differ only in case, spaces or the width of letters are equal."""
    return "".join(unicodedata.normalize("NFKC", text).split()).casefold()


def by_folded(texts: Iterable[str]) -> dict[str, list[str]]:
    """Group the texts by their folded form."""
    groups: dict[str, list[str]] = {}
    for text in texts:
        groups.setdefault(folded(text), []).append(text)
    return groups


def misspellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Map rare spellings to the usual one, given each text's number of rows.

    A spelling is rare if it has at most two rows, and one other text with the same folded form has at least
    five times as many.
    """
    if min(counts.values(), default=3) > 2:
        return {}
    found: dict[str, str] = {}
    for spellings in by_folded(counts).values():
        usual = [text for text in spellings if counts[text] > 2]
        if len(usual) == 1:
            found |= {text: usual[0] for text in spellings if 5 * counts[text] <= counts[usual[0]]}
    return found


def respelled(wanted: Iterable[str], present: Collection[str], known: Collection[str]) -> dict[str, str]:
    """Map each wanted column that is present only in another case or with other spaces to its name there.

    `known` are the training table's columns. Only those are matched, and only if no two of them are alike.
    """
    exact = set(present)
    absent = [name for name in wanted if name not in exact]
    if not known or not absent:
        return {}
    in_training, in_table = by_folded(known), by_folded(present)
    found = {}
    for name in absent:
        if in_training.get(folded(name)) == [name] and (spellings := in_table.get(folded(name))):
            if len(spellings) > 1:
                raise AdamasError(
                    f"The columns {spellings[0]!r} and {spellings[1]!r} could both be the column {name!r} of "
                    "the training table. Give that name to the right one."
                )
            found[name] = spellings[0]
    return found
