"""Returning from native code to Python often enough for progress and Ctrl-C, and no more often."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from adamas.devices.interrupts import exit_on_second_signal

SECONDS_IN_A_RUN = 0.1
_DISTRIBUTED_RUN_FACTOR = 4  # Ranks wait for each other twice between runs, so their runs are longer.
_FIRST_RUN_OPERATIONS = 200_000_000  # This many take a small part of a run's time on any machine.
_MAX_GROWTH = 16


class Pace:
    """Cuts rows into runs of whole batches, which each take a fraction of a second.

    It times each run to size the next. No result depends on where the cuts fall.
    """

    def __init__(
        self, batch: int, max_rows: int = sys.maxsize, work: int = sys.maxsize, ranks: int = 1
    ) -> None:
        """`work` is the number of operations in a step. Unless it is small, the first run is one step."""
        self._batch = batch
        self._seconds = SECONDS_IN_A_RUN * (1 if ranks == 1 else _DISTRIBUTED_RUN_FACTOR)
        self._max_steps = max_rows // batch
        self._steps = max(min(_FIRST_RUN_OPERATIONS // max(work, 1), self._max_steps), 1)

    def runs(self, start: int, stop: int, limit: Callable[[int], int] = int) -> Iterator[slice]:
        """Yield the runs from row `start` to `stop`. `limit` may lower the number of rows in each."""
        while start < stop:
            wanted = min(self._steps * self._batch, stop - start)
            rows = limit(wanted)
            began = time.perf_counter()
            yield slice(start, start + rows)
            if wanted == self._steps * self._batch:
                steps_in_time = rows / self._batch * self._seconds / max(time.perf_counter() - began, 1e-6)
                self._steps = max(1, min(int(steps_in_time), _MAX_GROWTH * self._steps, self._max_steps))
            start += rows


class Interruptions:
    """A context in which SIGTERM raises SystemExit, and in which it and Ctrl-C can be deferred."""

    def __init__(self) -> None:
        self._previous_handlers: dict[int, Any] = {}
        self._pending: list[int] = []
        self._is_deferring = False

    def __enter__(self) -> "Interruptions":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    self._previous_handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._is_deferring:
            self._pending.append(number)
        elif callable(handler := self._previous_handlers[number]):
            handler(number, frame)
        else:
            raise SystemExit(128 + number)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Handle signals only when this block ends. A second signal ends the process if the block is long."""
        was_deferring = self._is_deferring
        self._is_deferring = True
        try:
            with exit_on_second_signal():
                yield
        finally:
            self._is_deferring = was_deferring
            while self._pending and not was_deferring:
                self._handle(self._pending.pop(0), None)
