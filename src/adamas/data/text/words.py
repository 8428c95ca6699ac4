"""What counts as a word, as a regular expression for Polars."""

from collections.abc import Sequence

UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Extended_Pictographic")
"""The Unicode scripts that are written without spaces between words, and the property of emoji."""


def character_class(scripts: Sequence[str]) -> str:
    return "[" + "".join(rf"\p{{{script}}}" for script in scripts) + "]"


def word_pattern(unspaced: Sequence[str] = UNSPACED_SCRIPTS) -> str:
    """A word is letters and digits, with inner apostrophes, or one character of an unspaced script."""
    single = character_class(unspaced)
    letters = rf"[\w--{single}]+"
    return rf"{single}|{letters}(?:'{letters})*"
