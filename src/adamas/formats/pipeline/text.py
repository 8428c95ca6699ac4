"""Building the lookup tables with which an exported file encodes a column of text."""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache

from adamas.data.pipeline.arithmetic import Arithmetic, Fill, Mark
from adamas.data.tables.column_names import by_folded, folded
from adamas.formats.pipeline.operations import TextLookup

_CHARACTERS = 0x30000
"""No later code point has a case or a decomposition."""


def text_lookup(
    known: Sequence[str],
    earlier: Sequence[Arithmetic],
    *,
    missing: int,
    unknown: int,
    ambiguous: int | None,
    can_fold: bool,
) -> TextLookup:
    """Marking and filling text as `earlier` does, and then numbering the `known` categories from 1.

    `ambiguous` is the code of a text that matches several categories but for case and spaces, or None if
    text must match exactly. A format that cannot fold text gets the usual spellings of each category instead.
    """
    codes = {text: code for code, text in enumerate(known, 1)}
    groups = {} if ambiguous is None else by_folded(known)
    loose = {key: codes[own[0]] if len(own) == 1 else ambiguous or 0 for key, own in groups.items()}

    def code_of(text: str | None) -> int:
        for each in earlier:
            if isinstance(each, Mark) and text in each.markers:
                text = None
            elif isinstance(each, Fill) and text is None:
                text = str(each.value)
        return missing if text is None else codes.get(text) or loose.get(folded(text), unknown)

    markers = [str(marker) for each in earlier if isinstance(each, Mark) for marker in each.markers]
    spellings = (own for text in known for own in _usual_spellings(text)) if loose and not can_fold else ()
    exact = {text: code_of(text) for text in spellings} | {"": code_of(None)}
    exact |= {text: code_of(text) for text in (*known, *markers)}
    keys = {unicodedata.normalize("NFD", key): code for key, code in loose.items() if can_fold}
    alphabet = set("".join(keys))
    characters = {old: new for old, new in _folds().items() if alphabet.issuperset(new)} if keys else {}
    return TextLookup(
        tuple(sorted(exact.items())), tuple(sorted(keys.items())), tuple(characters.items()), unknown
    )


def _usual_spellings(text: str) -> Iterator[str]:
    yield folded(text)
    for spaced in {text, " ".join(text.split()), "".join(text.split())}:
        for cased in {spaced, spaced.lower(), spaced.upper(), spaced.title(), spaced.capitalize()}:
            yield from (cased, f" {cased}", f"{cased} ", f" {cased} ")


@cache
def _folds() -> dict[str, str]:
    """The characters that folding changes. Decomposed forms let a text be folded a character at a time."""
    pairs = ((old, unicodedata.normalize("NFD", folded(old))) for old in map(chr, range(_CHARACTERS)))
    return {old: new for old, new in pairs if new != old}
