"""How a pipeline's error messages quote the user's values and columns."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


def shown(value: object) -> str:
    """Return the value in at most 80 characters, with quotes if it is text."""
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def listed(values: Sequence[object], most: int = 12) -> str:
    """Return the first `most` values, separated by commas, and how many more there are."""
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(shown, values[:most])) + rest


def no_such_column(name: str, names: Iterable[str]) -> str:
    """Return a clause which says that `name` is not among `names`, and suggests the closest."""
    names = list(names)
    closest = get_close_matches(name, names[:2000], 1)
    hint = f" Did you mean {shown(closest[0])}?" if closest else ""
    return f"there is no column {shown(name)}.{hint} The columns are {listed(names, 40)}."
