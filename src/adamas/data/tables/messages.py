"""The wording that the readers' messages share.

Python and the command line show the same messages, so an option is always written both ways.
"""

import reprlib
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from adamas.errors import AdamasError

shown = reprlib.repr
"""Returns a value's `repr`, shortened to fit in a message."""


def listed(names: Sequence[str], most: int = 40) -> str:
    """Return the first `most` names in quotes, and the number of any others."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest


def option_name(option: str) -> str:
    """Return text like `skip_lines= (--skip-lines)`."""
    return f"{option}= (--{option.replace('_', '-')})"


def option_with(option: str, value: object) -> str:
    """Return text like `skip_lines=2 (--skip-lines 2)`."""
    flag = option.replace("_", "-")
    if isinstance(value, bool):
        negative = "month-first" if option == "day_first" else f"no-{flag}"
        return f"{option}={value} (--{flag if value else negative})"
    return f"{option}={value!r} (--{flag} {value!r})"


def type_flag(column: str, role: str) -> str:
    """Return text like `--type zip=category`."""
    return f"--type {shlex.quote(f'{column}={role}')}"


def type_option(column: str, role: str) -> str:
    """Return text like `types={'zip': str} (--type zip=category)`, for a role that `--type` takes."""
    python_type = "float" if role == "number" else "str"
    return f"types={{{column!r}: {python_type}}} ({type_flag(column, role)})"


def missing_option(words: Sequence[str]) -> str:
    """Return text like `missing=['n.d.'] (--missing n.d.)`."""
    return f"missing={list(words)!r} ({' '.join(f'--missing {shlex.quote(word)}' for word in words)})"


def reason_of(error: BaseException) -> str:
    """Return another library's message, shortened to fit inside one of ours."""
    return " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Prefix "Cannot read NAME:" to errors such as "it has no columns.", and keep their class."""
    try:
        yield
    except AdamasError as error:
        if not str(error).startswith("Cannot read "):
            error.args = (f"Cannot read {name}: {error}",)
        raise
    except OSError as error:
        raise AdamasError(f"Cannot read {name}: {error.strerror or error}.") from None


@contextmanager
def decoding(expected: str) -> Iterator[None]:
    """Report any exception of another library's decoder as damage. `expected` names the format."""
    try:
        yield
    except (AdamasError, Warning):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        raise AdamasError(f"it is truncated or damaged, or is not {expected} ({reason_of(error)}).") from None
