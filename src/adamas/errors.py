"""The exceptions that Adamas raises."""


class AdamasError(Exception):
    """A mistake that the caller can mend. The message says what was expected and what came."""


class DivergenceError(AdamasError):
    """Training reached a loss or a weight that is not finite, and the last finite state was restored."""


class DataWarning(UserWarning):
    """Data was used, but not all of it as it stood: rows were skipped, or values were new."""
