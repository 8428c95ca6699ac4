"""The exceptions that Adamas raises."""

import errno
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_REFUSALS = ("can't start new thread", "failed to map segment", "could not spawn threads")
"""How Python, the dynamic loader and Polars report exhaustion. None has an exception class for it."""


class AdamasError(Exception):
    """A mistake that the caller can mend. The message says what was expected and what came."""


class DivergenceError(AdamasError):
    """Training reached a loss or a weight that is not finite, and the last finite state was restored."""


class ExhaustedError(AdamasError, MemoryError):
    """The system refused this process more memory, or another thread."""


class DataWarning(UserWarning):
    """Data was used, but not all of it as it stood: rows were skipped, or values were new."""


@contextmanager
def failing_to(what: str) -> Iterator[None]:
    """Put "Cannot WHAT:" before the system's reason, or before a clause of ours such as "it is empty."."""
    try:
        yield
    except OSError as error:
        raise AdamasError(f"Cannot {what}: {error.strerror or error}.") from None
    except AdamasError as error:
        raise AdamasError(f"Cannot {what}: {error}") from None


def raise_if_exhausted(error: BaseException) -> None:
    """Turn the system's refusal of memory or of a thread into an `ExhaustedError`."""
    if isinstance(error, AdamasError):
        return
    # A library that cannot be loaded may wrap the loader's error in its own.
    for cause in filter(
        None, (error, error.__context__ if isinstance(error, ImportError | OSError) else None)
    ):
        text = str(cause).strip().partition("\n")[0]
        is_refusal = isinstance(cause, MemoryError) or getattr(cause, "errno", None) == errno.ENOMEM
        if is_refusal or any(words in text for words in _REFUSALS):
            raise ExhaustedError(
                f"This process has run out of memory or threads{f' ({text})' if text else ''}. Use less data "
                "at once, or raise its limits, which `ulimit -a` shows."
            ) from error


def reporting_exhaustion(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Apply `raise_if_exhausted` to whatever a function raises."""

    @functools.wraps(function)
    def reporting(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except BaseException as error:  # A panic in Polars is no Exception.
            raise_if_exhausted(error)
            raise

    return reporting
