"""The helper threads. They sleep in Python between runs, and run native code without the GIL."""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

Work = Callable[[int], None]

_inboxes: list[SimpleQueue[Work]] = []
_growing = threading.Lock()


def share(work: Work, threads: int) -> None:
    """Call `work(0)` here, and `work(n)` on helper `n` once it is free, which may be too late to help."""
    if len(_inboxes) < threads - 1:
        _grow(threads - 1)
    for inbox in _inboxes[: threads - 1]:
        inbox.put(work)
    work(0)


def nudge(work: Work, helpers: int) -> None:
    """Have `work(n)` called on each helper `n` that has nothing else waiting."""
    if len(_inboxes) < helpers:
        _grow(helpers)
    for inbox in _inboxes[: max(helpers, 0)]:
        if inbox.empty():
            inbox.put(work)


def _grow(helpers: int) -> None:
    with _growing:
        while len(_inboxes) < helpers:
            inbox: SimpleQueue[Work] = SimpleQueue()
            number = len(_inboxes) + 1
            try:
                threading.Thread(
                    target=_serve, args=(inbox, number), name=f"adamas-{number}", daemon=True
                ).start()
            except RuntimeError:  # No more threads may start. Fewer workers give the same result.
                return
            _inboxes.append(inbox)


def _serve(inbox: SimpleQueue[Work], number: int) -> None:
    while True:
        inbox.get()(number)


def _forget_helpers() -> None:
    """A child of fork has none of its parent's threads."""
    global _growing
    _inboxes.clear()
    _growing = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)
