"""Reading ahead on a thread, through a bounded queue."""

import atexit
import queue
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

Item = TypeVar("Item")
_END = object()
_SECONDS_TO_STOP = 0.5
_SECONDS_AT_EXIT = 3
_open: "weakref.WeakSet[Prefetch[Any]]" = weakref.WeakSet()


class Prefetch(Generic[Item]):
    """It starts at once. An error in the reader is raised where its item would have come."""

    def __init__(self, items: Iterator[Item], depth: int = 2) -> None:
        self.waited = 0.0
        """The seconds for which the consumer had nothing to do."""
        self._queue: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(depth)
        self._is_closed = False
        self._thread = threading.Thread(target=self._read, args=(items,), name="adamas-prefetch", daemon=True)
        self._thread.start()
        _open.add(self)

    def _read(self, items: Iterator[Item]) -> None:
        failure = None
        try:
            try:
                while not self._is_closed and (item := next(items, _END)) is not _END:
                    self._put(item, None)
            finally:
                getattr(items, "close", lambda: None)()
        except BaseException as error:
            failure = error
        self._put(_END, failure)

    def _put(self, item: object, error: BaseException | None) -> None:
        if not self._is_closed:
            self._queue.put((item, error))

    def __iter__(self) -> Iterator[Item]:
        while True:
            began, found = time.perf_counter(), None
            while found is None:
                with suppress(queue.Empty):  # On Windows, Ctrl-C cannot end a wait that has no limit.
                    found = self._queue.get(timeout=0.2)
            self.waited += time.perf_counter() - began
            if found[1] is not None:
                raise found[1]
            if found[0] is _END:
                return
            yield found[0]

    def close(self, patience: float = _SECONDS_TO_STOP) -> None:
        """A reader that is stuck in the user's code is left to end by itself."""
        self._is_closed = True
        with suppress(queue.Empty):
            while True:
                self._queue.get_nowait()
        self._thread.join(patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@atexit.register
def _close_all() -> None:
    """A thread that comes back from Polars to a dying Python aborts the process."""
    for each in list(_open):
        each.close(_SECONDS_AT_EXIT)
