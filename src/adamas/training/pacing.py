"""Coming back to Python often enough for progress and Ctrl-C, and no more often."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from adamas.devices.interrupts import exit_on_second_signal

_SECONDS = 0.1
_LONGER_ON_RANKS = 4  # They meet twice between runs, and nothing overlaps that.
_SURELY_QUICK = 200_000_000


class Pace:
    """Cuts rows into runs of whole batches, of a fraction of a second. No result depends on the cuts."""

    def __init__(
        self, batch: int, most_rows: int = sys.maxsize, work: int = sys.maxsize, ranks: int = 1
    ) -> None:
        """A step's `work`, where it is known, spares a cheap one its cautious start."""
        self._batch, self._seconds = batch, _SECONDS * (1 if ranks == 1 else _LONGER_ON_RANKS)
        self._most_steps = most_rows // batch
        self._steps = max(min(_SURELY_QUICK // max(work, 1), self._most_steps), 1)

    def runs(self, start: int, stop: int, granted: Callable[[int], int] = int) -> Iterator[slice]:
        """`granted` may make a run shorter."""
        while start < stop:
            wanted = min(self._steps * self._batch, stop - start)
            rows = granted(wanted)
            began = time.perf_counter()
            yield slice(start, start + rows)
            if wanted >= self._steps * self._batch:
                fitting = rows / self._batch * self._seconds / max(time.perf_counter() - began, 1e-6)
                self._steps = max(1, min(int(fitting), 16 * self._steps, self._most_steps))
            start += rows


class Interruptions:
    """While in force, SIGTERM raises SystemExit, and either it or Ctrl-C waits for a `held` block to end."""

    def __init__(self) -> None:
        self._previous: dict[int, Any] = {}
        self._waiting: list[int] = []
        self._holding = False

    def __enter__(self) -> "Interruptions":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._holding:
            self._waiting.append(number)
        elif callable(handler := self._previous[number]):
            handler(number, frame)
        else:
            raise SystemExit(128 + number)

    @contextmanager
    def held(self) -> Iterator[None]:
        """A second signal does not wait for a long block: it ends the process."""
        was_holding, self._holding = self._holding, True
        try:
            with exit_on_second_signal():
                yield
        finally:
            self._holding = was_holding
            while self._waiting and not was_holding:
                self._handle(self._waiting.pop(0), None)
