"""Snapshot isolation for a model's weights: a call reads one version while other threads write the next.

Training updates the weights in place. A reader *pins* the current version, which copies nothing. A writer
that finds pinned readers first moves them to a copy. So a writer waits for at most one run of a program, no
lock is held while a user's code runs, and a model that one thread uses never pays for a copy.
"""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

from adamas.devices.base import Memory, Program

Weights = Mapping[str, Memory]


class PinnedWeights:
    """One version of the weights, which stays readable for as long as this object lives."""

    def __init__(self, weights: Weights, version: int | None) -> None:
        self.version = version
        """None for weights that this thread has not finished writing, as a signal handler may find them."""
        self._weights, self._is_copy = weights, False
        self._running = threading.RLock()

    def run(self, program: Program, arrays: Mapping[str, Memory], rows: int) -> None:
        """Run a program that reads the weights and these other arrays."""
        # Taking the lock to read a copy could starve the writer that waits for it in `move_to`.
        with nullcontext() if self._is_copy else self._running:
            program.run({**self._weights, **arrays}, rows, self.version)

    def move_to(self, copy: Weights) -> None:
        """Read this copy from now on. Returns when no run is using the original."""
        self._weights = copy
        self._is_copy = True
        with self._running:
            pass


class WeightVersions:
    """The readers and the writer of one model's weights, in one process."""

    def __init__(self) -> None:
        self._lock, self._queue = threading.RLock(), threading.RLock()
        self._owner: int | None = None
        self._changed = threading.Condition()
        """Guards the fields below."""
        self._readers: weakref.WeakSet[PinnedWeights] = weakref.WeakSet()
        self._is_writing = False
        self._previous: tuple[Weights, int] | None = None
        """During a write, a copy of the version before it, if readers are likely to need one."""
        self._has_contention = False

    @property
    def is_writing(self) -> bool:
        return self._is_writing

    def locked(self) -> AbstractContextManager[None]:
        """Keep other threads from writing. The lock is reentrant."""
        return nullcontext() if self._owner == threading.get_ident() else self._acquired()

    @contextmanager
    def _acquired(self) -> Iterator[None]:
        # Python's locks are not fair. A thread that is already waiting holds the queue, and so goes first.
        with self._queue, self._lock:
            pass
        with self._lock:
            try:
                self._owner = threading.get_ident()
                yield
            finally:
                self._owner = None

    def pin(self, current: Callable[[], tuple[Weights, int]]) -> PinnedWeights:
        """Pin the newest complete version. `current` gives the weights and their version number."""
        with self._changed:
            while self._is_writing:
                self._has_contention = True
                if self._previous:
                    return PinnedWeights(*self._previous)
                if self._owner == threading.get_ident():
                    return PinnedWeights(current()[0], None)
                self._changed.wait()
            self._readers.add(reader := PinnedWeights(*current()))
            return reader

    @contextmanager
    def writing(self, copy: Callable[[], tuple[Weights, int]]) -> Iterator[None]:
        """Wrap a write, inside `locked`. `copy` gives a copy of the weights, and their version number."""
        try:
            with self._changed:
                self._is_writing = True
                readers = list(self._readers) if self._readers else []
                is_contended, self._has_contention = self._has_contention, False
            if readers or is_contended:
                previous = copy()
                for reader in readers:
                    reader.move_to(previous[0])
                with self._changed:
                    self._readers.clear()
                    self._previous = previous
                    self._changed.notify_all()
            yield
        finally:
            with self._changed:
                self._is_writing, self._previous = False, None
                self._changed.notify_all()
