"""Destroying the driver's objects once Python has dropped them.

A finalizer may run at any moment: in the middle of a capture, on any thread, in a forked child, or while
queued work still uses the object. So it only joins a queue, which the runtime empties when that is safe.
"""

import os
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Destructor = Callable[[Any], object]


@dataclass(frozen=True, eq=False)
class Handle:
    """The owner of one of the driver's objects. `raw` is valid only while the handle is held."""

    raw: Any


class Handles:
    """The maker of a runtime's handles, with the queue of the objects whose handles were dropped."""

    def __init__(self, on_drop: Callable[[], None]) -> None:
        self._on_drop = on_drop
        self._process = os.getpid()
        self._dropped: deque[tuple[Destructor, Any, object]] = deque()

    def own(self, raw: Any, destructor: Destructor, needs: object = None) -> Handle:
        """Return a handle that owns `raw`. `needs` is kept alive until `raw` has been destroyed."""
        handle = Handle(raw)
        # At exit the driver takes everything back, and may already have shut down.
        weakref.finalize(handle, self._drop, destructor, raw, needs).atexit = False
        return handle

    def _drop(self, destructor: Destructor, raw: Any, needs: object) -> None:
        if os.getpid() == self._process:
            self._dropped.append((destructor, raw, needs))
            self._on_drop()

    def destroy_dropped(self, finish: Callable[[], None]) -> None:
        """Empty the queue, once `finish` has waited for the device to be idle.

        Call this only in a session, and outside any capture.
        """
        if self._dropped:
            finish()
        while self._dropped:
            destructor, raw, needs = self._dropped.popleft()
            destructor(raw)
            del needs
