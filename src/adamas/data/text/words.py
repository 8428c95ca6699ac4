"""What counts as a word, as a regular expression for Polars."""

from collections.abc import Sequence

UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Extended_Pictographic")
"""The Unicode scripts that are written without spaces between words, and the property of emoji."""


def character_class(scripts: Sequence[str]) -> str:
    """Return the pattern of one character from any of these scripts."""
    return "[" + "".join(rf"\p{{{script}}}" for script in scripts) + "]"


def word_pattern(unspaced: Sequence[str] = UNSPACED_SCRIPTS) -> str:
    """Return the pattern of a word: letters and digits with inner apostrophes, or one unspaced character."""
    single = character_class(unspaced)
    letters = rf"[\w--{single}]+"
    return rf"{single}|{letters}(?:'{letters})*"
