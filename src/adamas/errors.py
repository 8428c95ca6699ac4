"""The exceptions that Adamas raises."""

import errno
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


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
    text = str(error).strip().partition("\n")[0]
    if isinstance(error, AdamasError):
        return
    if (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and text == "can't start new thread")
        or (isinstance(error, ImportError | OSError) and "failed to map segment" in text)
    ):
        raise ExhaustedError(
            f"This process has run out of memory or threads{f' ({text})' if text else ''}. Use less data at "
            "once, or raise its limits, which `ulimit -a` shows."
        ) from error


def reporting_exhaustion(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Apply `raise_if_exhausted` to whatever a function raises."""

    @functools.wraps(function)
    def reporting(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            raise_if_exhausted(error)
            raise

    return reporting
