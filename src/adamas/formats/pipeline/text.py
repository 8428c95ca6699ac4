"""Building the lookup tables with which an exported file encodes a column of text."""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache

from adamas.data.pipeline.operations import Fill, Mark, Operation
from adamas.data.tables.column_names import by_folded, folded
from adamas.formats.pipeline.operations import TextLookup

_CODE_POINTS = 0x30000
"""No later code point has a case or a decomposition."""


def text_lookup(
    categories: Sequence[str],
    earlier: Sequence[Operation],
    *,
    missing: int,
    unknown: int,
    ambiguous: int | None,
    can_fold: bool,
) -> TextLookup:
    """Return the lookup that marks and fills text as `earlier` does, and then numbers the categories from 1.

    `ambiguous` is the code of a text that matches several categories but for case and spaces, or None if
    text must match exactly. A format that cannot fold text gets the usual spellings of each category instead.
    """
    codes = {text: code for code, text in enumerate(categories, 1)}
    folded_codes = {}
    if ambiguous is not None:
        for key, spellings in by_folded(categories).items():
            folded_codes[key] = codes[spellings[0]] if len(spellings) == 1 else ambiguous

    def code_of(text: str | None) -> int:
        for operation in earlier:
            if isinstance(operation, Mark) and text in operation.markers:
                text = None
            elif isinstance(operation, Fill) and text is None:
                text = str(operation.value)
        return missing if text is None else codes.get(text) or folded_codes.get(folded(text), unknown)

    exact = {}
    if folded_codes and not can_fold:
        exact = {spelling: code_of(spelling) for text in categories for spelling in _usual_spellings(text)}
    exact[""] = code_of(None)
    markers = [str(marker) for op in earlier if isinstance(op, Mark) for marker in op.markers]
    exact |= {text: code_of(text) for text in (*categories, *markers)}

    decomposed, characters = {}, {}
    if folded_codes and can_fold:
        decomposed = {unicodedata.normalize("NFD", key): code for key, code in folded_codes.items()}
        alphabet = set("".join(decomposed))
        characters = {old: new for old, new in _folds().items() if alphabet.issuperset(new)}
    return TextLookup(
        tuple(sorted(exact.items())), tuple(sorted(decomposed.items())), tuple(characters.items()), unknown
    )


def _usual_spellings(text: str) -> Iterator[str]:
    yield folded(text)
    for spaced in {text, " ".join(text.split()), "".join(text.split())}:
        for cased in {spaced, spaced.lower(), spaced.upper(), spaced.title(), spaced.capitalize()}:
            yield from (cased, f" {cased}", f"{cased} ", f" {cased} ")


@cache
def _folds() -> dict[str, str]:
    """Return the characters that folding changes, decomposed so that text can be folded one at a time."""
    pairs = ((old, unicodedata.normalize("NFD", folded(old))) for old in map(chr, range(_CODE_POINTS)))
    return {old: new for old, new in pairs if new != old}
