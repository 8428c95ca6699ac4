"""The exceptions that Adamas raises, and its warnings."""

import errno
import functools
import inspect
import itertools
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_REFUSALS = ("can't start new thread", "failed to map segment", "could not spawn threads")
"""How Python, the dynamic loader and Polars report exhaustion. None has an exception class for it."""


class AdamasError(Exception):
    """A mistake that the caller can mend. The message says what was expected and what came."""


class RowError(AdamasError):
    """A mistake in one row of the data. Its message is "Row 17", and then the `problem`.

    Code that checks a part of the data raises it with the row's place in that part. The caller that knows
    where the part came from corrects the number, with `renumbering_rows`.
    """

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row, self.problem = row, problem

    def __str__(self) -> str:
        return f"Row {self.row} {self.problem}"


class DivergenceError(AdamasError):
    """Training reached a loss or a weight that is not finite, and the last finite state was restored."""


class ExhaustedError(AdamasError, MemoryError):
    """The system refused this process more memory, or another thread."""


class DataWarning(UserWarning):
    """Data was used, but not all of it as it stood: rows were skipped, or values were new."""


def warn_at_users_line(message: str, category: type[Warning]) -> None:
    """Give a warning that points to the line from which the user called Adamas."""
    stack = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in stack)
    own_frames = list(itertools.takewhile(lambda name: name.startswith(("adamas.", "contextlib")), modules))
    warnings.warn(message, category, stacklevel=len(own_frames) + 1)


@contextmanager
def renumbering_rows(number_of: Callable[[int], int]) -> Iterator[None]:
    """Give a `RowError` from this block the number that its row has in the whole data set."""
    try:
        yield
    except RowError as error:
        raise RowError(int(number_of(error.row)), error.problem) from None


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
