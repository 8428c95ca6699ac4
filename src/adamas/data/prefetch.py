"""Reading an iterator ahead on a thread, through a bounded queue."""

import atexit
import queue
import threading
import time
import weakref
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

Item = TypeVar("Item")
_END = object()
_POLL_SECONDS = 0.1  # On Windows, Ctrl-C cannot end a wait that has no time limit.
_SECONDS_TO_STOP = 0.5
_SECONDS_AT_EXIT = 3
_instances: "weakref.WeakSet[Prefetch[Any]]" = weakref.WeakSet()
_this_thread = threading.local()


def stop_if_abandoned() -> None:
    """Raise if this is the thread of a `Prefetch` that has been closed. Call it within a slow iterator."""
    is_closed = getattr(_this_thread, "is_closed", None)
    if is_closed is not None and is_closed.is_set():
        raise CancelledError


class Prefetch(Generic[Item]):
    """The items of an iterator, which a thread starts at once to read, up to `depth` ahead.

    An error from the iterator is raised in the consumer, where the item would have come. Use this as a
    context manager, or call `close`.
    """

    def __init__(self, items: Iterator[Item], depth: int = 2) -> None:
        self.waited = 0.0
        """The seconds that the consumer has spent waiting for items."""
        self._queue: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(depth)
        self._is_closed = threading.Event()
        self._thread = threading.Thread(target=self._read, args=(items,), name="adamas-prefetch", daemon=True)
        _instances.add(self)
        try:
            self._thread.start()
        except BaseException:  # Starting a thread waits for it, so Ctrl-C often arrives here.
            self.close()
            raise

    def __iter__(self) -> Iterator[Item]:
        while True:
            began = time.perf_counter()
            item, error = self._get()
            self.waited += time.perf_counter() - began
            if error is not None:
                raise error
            if item is _END:
                return
            yield item

    def close(self, timeout: float | None = None) -> None:
        """Stop reading, and wait briefly for the thread. If it is stuck in the user's code, it ends later."""
        self._is_closed.set()
        with suppress(queue.Empty):
            while True:
                self._queue.get_nowait()  # This unblocks a thread that is waiting for room.
        if self._thread.is_alive():
            self._thread.join(_SECONDS_TO_STOP if timeout is None else timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _get(self) -> tuple[Any, BaseException | None]:
        while True:
            stop_if_abandoned()  # The consumer may itself be the thread of another Prefetch.
            if self._is_closed.is_set():
                raise CancelledError
            with suppress(queue.Empty):
                return self._queue.get(timeout=_POLL_SECONDS)

    def _put(self, item: object, error: BaseException | None = None) -> None:
        if not self._is_closed.is_set():
            self._queue.put((item, error))

    def _read(self, items: Iterator[Item]) -> None:
        _this_thread.is_closed = self._is_closed
        try:
            try:
                while not self._is_closed.is_set() and (item := next(items, _END)) is not _END:
                    self._put(item)
            finally:
                if hasattr(items, "close"):
                    items.close()
        except BaseException as error:
            self._put(_END, error)
        else:
            self._put(_END)


@atexit.register
def _close_all() -> None:
    """Stop every thread at exit, since one that returns from Polars to a dying Python aborts the process."""
    for timeout in (0, _SECONDS_AT_EXIT):  # Tell them all first, so that they stop at the same time.
        for prefetch in list(_instances):
            prefetch.close(timeout)
