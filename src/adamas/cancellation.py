"""Letting long work stop early, once its result can no longer be used.

In a distributed job, the work of every rank is in vain as soon as one rank has failed.
"""

reasons: list[BaseException] = []
"""Whoever cancels the work in this process appends the error to raise, and removes it afterwards."""


def raise_if_cancelled() -> None:
    """Raise the reason for cancelling, if there is one. Call this in the loops of long work."""
    if reasons:
        raise reasons[0]
