"""Printing what comes from users' files, to a terminal or a pipe."""

import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from adamas.errors import DataWarning

_is_quiet = False


def printable(text: str) -> str:
    """With control characters spelled out, so that a terminal does not obey them."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def keep_quiet() -> None:
    """From now on, for a rank whose messages would only repeat another's."""
    global _is_quiet
    _is_quiet = True


def tell(message: str) -> None:
    if not _is_quiet:
        print("adamas:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


@contextmanager
def plain_streams() -> Iterator[None]:
    """A `DataWarning` is one line, and a pipe that is closed early ends the command quietly."""
    show_other = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any) -> None:
        if issubclass(category, DataWarning):
            tell(f"warning: {message}")
        else:
            show_other(message, category, *where)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", DataWarning)
            vars(warnings)["showwarning"] = show
            try:
                yield
            finally:
                sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
