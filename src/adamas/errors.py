"""The exceptions that Adamas raises."""

from collections.abc import Iterator
from contextlib import contextmanager


class AdamasError(Exception):
    """A mistake that the caller can mend. The message says what was expected and what came."""


class DivergenceError(AdamasError):
    """Training reached a loss or a weight that is not finite, and the last finite state was restored."""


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
