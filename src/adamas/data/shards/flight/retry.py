"""A call that is tried on one server after another until one answers.

It runs on a thread of its own, since Ctrl-C cannot end a wait inside gRPC.
"""

import atexit
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, Generic, TypeVar

from adamas.data.prefetch import stop_if_abandoned
from adamas.data.shards.flight.link import Link, OutageError, check_not_forked
from adamas.errors import AdamasError

Answer = TypeVar("Answer")

_TICK_SECONDS = 0.1
_FIRST_TRY_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 0.5
_SECONDS_AT_EXIT = 0.5
_running: "weakref.WeakSet[Errand[Any]]" = weakref.WeakSet()


class UnansweredError(AdamasError):
    """No server answered in time."""


class Errand(Generic[Answer]):
    """It starts at once. `links` are in the order of preference, and `call` takes one and a time limit."""

    def __init__(
        self,
        links: Sequence[Link],
        call: Callable[[Link, float], Answer],
        patience: float,
        at_first: float | None = None,
    ) -> None:
        """`at_first` is a shorter patience, which holds until a server says that it is starting."""
        check_not_forked()
        self._links, self._call, self._patience = links, call, patience
        self._at_first = at_first or patience
        self._reasons = dict.fromkeys(links, "No answer in time")
        self._percent = -1
        self._answers: list[Answer] = []
        self._failure: BaseException | None = None
        self._stopped, self._ended = threading.Event(), threading.Event()
        self._has_failed = False
        _running.add(self)
        threading.Thread(target=self._run, name="adamas-errand", daemon=True).start()

    def _run(self) -> None:
        try:
            self._try()
        except BaseException as error:
            self._failure = error
        finally:
            self._ended.set()

    def _try(self) -> None:
        links = self._links
        seconds = min(_FIRST_TRY_SECONDS, self._at_first / (len(links) + 1))
        for tries in count():
            began = time.monotonic()
            link = next((own for own in links if own.rests_until <= began), links[tries % len(links)])
            try:
                self._answers.append(self._call(link, seconds))
                link.rests_until = 0
                return
            except OutageError as outage:
                # So a server that hangs costs a tenth of the time at most.
                link.rests_until = time.monotonic() + 1 + 10 * min(time.monotonic() - began, seconds)
                self._reasons[link], self._has_failed = str(outage), True
                self._percent = max(self._percent, -1 if outage.percent is None else outage.percent)
                if outage.is_timeout and tries + 1 >= len(links):  # The network may just be slow.
                    seconds = min(2 * seconds, self._patience)
            if self._stopped.wait(min(0.01 * (tries // len(links)) ** 2, _LONGEST_PAUSE_SECONDS)):
                return

    def answer(self, *, tries_once: bool = False) -> Answer:
        """Only the time spent waiting here counts, and not even that while this process is suspended.

        Each step that a starting server makes renews the wait.
        """
        patience, waited, percent = self._at_first, 0.0, -1
        try:
            while not self._ended.wait(_TICK_SECONDS):
                stop_if_abandoned()
                waited += _TICK_SECONDS
                if self._percent > percent:
                    patience, waited, percent = self._patience, 0, self._percent
                if waited >= patience or (tries_once and self._has_failed):
                    raise UnansweredError(
                        f"No server answered in {patience:g} s. {self.reasons} Is `adamas serve` running "
                        "there, and does the address begin with grpc+tls:// just if it has a certificate? "
                        "To wait longer, use Shards(address, patience=SECONDS)."
                    )
        finally:
            self.stop()
        if self._failure is not None:
            raise self._failure
        return self._answers.pop()

    @property
    def reasons(self) -> str:
        return " ".join(f"{link.address}: {reason}." for link, reason in self._reasons.items())

    def stop(self) -> None:
        """A try that is under way is left to run out."""
        self._stopped.set()


@atexit.register
def _end_all() -> None:
    """A thread that comes back from gRPC to a dying Python can abort the process."""
    errands, end = list(_running), time.monotonic() + _SECONDS_AT_EXIT
    for errand in errands:
        errand.stop()
    for errand in errands:
        errand._ended.wait(max(end - time.monotonic(), 0))
