"""Printing messages, which may quote users' files, to a terminal or a pipe."""

import errno
import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from adamas.errors import AdamasError, DataWarning

_is_quiet = False


def printable(text: str) -> str:
    """Return the text with its control characters spelled out, so that a terminal does not obey them."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def keep_quiet() -> None:
    """Silence `tell` from here on, for a rank whose messages would only repeat another's."""
    global _is_quiet
    _is_quiet = True


def tell(message: str) -> None:
    """Print a message on standard error."""
    if not _is_quiet:
        try:
            print("adamas:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
        except OSError:  # There is nowhere left to report it.
            _discard(sys.stderr)


@contextmanager
def showing_log() -> Iterator[None]:
    """Print what `adamas.auto` logs about its choices."""
    import logging

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tell(record.getMessage())

    logger, handler = logging.getLogger("adamas.auto"), Handler()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def plain_streams() -> Iterator[None]:
    """Show a `DataWarning` as one line. End quietly at a closed pipe, and with an error at a full disk."""
    show_other = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any) -> None:
        if issubclass(category, DataWarning):
            tell(f"warning: {message}")
        else:
            show_other(message, category, *where)

    if sys.stdout is None:
        raise AdamasError("Standard output is closed. To discard it, use > /dev/null.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", DataWarning)
            vars(warnings)["showwarning"] = show
            try:
                yield
            finally:
                _flush_output()
    except BrokenPipeError:
        sys.exit(1)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise AdamasError(f"Cannot write {error.filename or 'the output'}: {error.strerror}.") from None


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        _discard(sys.stdout)
        raise


def _discard(stream: TextIO) -> None:
    """Point a broken stream at the null device, since Python flushes it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
