"""Reading ahead on a thread, through a bounded queue."""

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
_SECONDS_TO_STOP = 0.5
_SECONDS_AT_EXIT = 3
_open: "weakref.WeakSet[Prefetch[Any]]" = weakref.WeakSet()
_reader = threading.local()


def stop_if_abandoned() -> None:
    """For a reader that takes long over one item: it ends here if its consumer has gone."""
    if (closed := getattr(_reader, "closed", None)) and closed.is_set():
        raise CancelledError


class Prefetch(Generic[Item]):
    """It starts at once. An error in the reader is raised where its item would have come."""

    def __init__(self, items: Iterator[Item], depth: int = 2) -> None:
        self.waited = 0.0
        """The seconds for which the consumer had nothing to do."""
        self._queue: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(depth)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._read, args=(items,), name="adamas-prefetch", daemon=True)
        _open.add(self)
        try:
            self._thread.start()
        except BaseException:  # Starting waits, so Ctrl-C often comes here.
            self.close()
            raise

    def _read(self, items: Iterator[Item]) -> None:
        failure, _reader.closed = None, self._closed
        try:
            try:
                while not self._closed.is_set() and (item := next(items, _END)) is not _END:
                    self._put(item, None)
            finally:
                getattr(items, "close", lambda: None)()
        except BaseException as error:
            failure = error
        self._put(_END, failure)

    def _put(self, item: object, error: BaseException | None) -> None:
        if not self._closed.is_set():
            self._queue.put((item, error))

    def __iter__(self) -> Iterator[Item]:
        while True:
            began, found = time.perf_counter(), None
            while found is None:
                stop_if_abandoned()
                if self._closed.is_set():
                    raise CancelledError
                with suppress(queue.Empty):  # On Windows, Ctrl-C cannot end a wait that has no limit.
                    found = self._queue.get(timeout=0.1)
            self.waited += time.perf_counter() - began
            if found[1] is not None:
                raise found[1]
            if found[0] is _END:
                return
            yield found[0]

    def close(self, patience: float | None = None) -> None:
        """A reader that is stuck in the user's code is left to end by itself."""
        self._closed.set()
        with suppress(queue.Empty):
            while True:
                self._queue.get_nowait()
        if self._thread.is_alive():
            self._thread.join(_SECONDS_TO_STOP if patience is None else patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@atexit.register
def _close_all() -> None:
    """A thread that comes back from Polars to a dying Python aborts the process."""
    for each in list(_open):
        each.close(0)
    for each in list(_open):
        each.close(_SECONDS_AT_EXIT)
