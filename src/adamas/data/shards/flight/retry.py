"""Trying a call on one server after another, until one answers."""

import atexit
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, wait
from itertools import count
from typing import Any, Generic, TypeVar

from adamas.data.prefetch import stop_if_abandoned
from adamas.data.shards.flight.connection import TIMED_OUT, Connection, OutageError, check_not_forked
from adamas.errors import AdamasError

Result = TypeVar("Result")

_POLL_SECONDS = 0.1
_FIRST_TIMEOUT_SECONDS = 10
_MAX_BACKOFF_SECONDS = 0.5
_SECONDS_AT_EXIT = 0.5
_running: "weakref.WeakSet[RetryingCall[Any]]" = weakref.WeakSet()


class UnansweredError(AdamasError):
    """No server answered in time."""


class RetryingCall(Generic[Result]):
    """A call that starts at once, on its own thread, since Ctrl-C cannot end a wait inside gRPC.

    Args:
        connections: The servers, in order of preference.
        call: A function of a connection and a timeout in seconds, which makes one attempt.
        patience: The seconds for which `result` waits.
        initial_patience: A shorter wait, which holds until a server says that it is starting.
    """

    def __init__(
        self,
        connections: Sequence[Connection],
        call: Callable[[Connection, float], Result],
        patience: float,
        initial_patience: float | None = None,
    ) -> None:
        check_not_forked()
        self._connections = connections
        self._call = call
        self._patience = patience
        self._initial_patience = initial_patience or patience
        self._reasons = dict.fromkeys(connections, TIMED_OUT)
        self._percent = -1  # The furthest progress that a starting server has reported.
        self._has_had_outage = False
        self._future: Future[Result] = Future()
        self._is_cancelled = threading.Event()
        _running.add(self)
        threading.Thread(target=self._run, name="adamas-retry", daemon=True).start()

    def result(self, *, retry: bool = True) -> Result:
        """Wait for the call's result. Without `retry`, give up at the first outage.

        Only the time spent here counts against the patience, and not while the process is suspended. The wait
        begins anew whenever a starting server reports progress.
        """
        patience, waited, percent = self._initial_patience, 0.0, -1
        try:
            while not wait([self._future], _POLL_SECONDS).done:
                stop_if_abandoned()
                waited += _POLL_SECONDS
                if self._percent > percent:
                    patience, waited, percent = self._patience, 0.0, self._percent
                if waited >= patience or (self._has_had_outage and not retry):
                    raise UnansweredError(
                        f"No server answered in {patience:g} s. {self.reasons} Is `adamas serve` running "
                        "there, and does the address begin with grpc+tls:// just if it has a certificate? "
                        "To wait longer, use Shards(address, patience=SECONDS)."
                    )
        finally:
            self.cancel()
        return self._future.result()

    @property
    def reasons(self) -> str:
        """A sentence for each server, which says why it has not answered."""
        return " ".join(f"{connection.address}: {reason}." for connection, reason in self._reasons.items())

    def cancel(self) -> None:
        """Make no further attempt. One that is under way runs until its timeout."""
        self._is_cancelled.set()

    def _run(self) -> None:
        try:
            self._future.set_result(self._retry())
        except BaseException as error:
            self._future.set_exception(error)

    def _retry(self) -> Result:
        servers = len(self._connections)
        timeout = min(_FIRST_TIMEOUT_SECONDS, self._initial_patience / (servers + 1))
        for attempt in count():
            began = time.monotonic()
            available = (connection for connection in self._connections if connection.avoid_until <= began)
            connection = next(available, self._connections[attempt % servers])
            try:
                result = self._call(connection, timeout)
                connection.avoid_until = 0
                return result
            except OutageError as outage:
                # With this delay, a server that hangs costs at most a tenth of the time.
                connection.avoid_until = time.monotonic() + 1 + 10 * min(time.monotonic() - began, timeout)
                self._reasons[connection] = str(outage)
                self._has_had_outage = True
                if outage.percent is not None:
                    self._percent = max(self._percent, outage.percent)
                if outage.is_timeout and attempt + 1 >= servers:  # The network may just be slow.
                    timeout = min(2 * timeout, self._patience)
            if self._is_cancelled.wait(min(0.01 * (attempt // servers) ** 2, _MAX_BACKOFF_SECONDS)):
                break
        raise CancelledError


@atexit.register
def _cancel_all() -> None:
    """Give the threads a moment to end. Returning from gRPC to a dying Python can abort the process."""
    calls = list(_running)
    for call in calls:
        call.cancel()
    wait([call._future for call in calls], _SECONDS_AT_EXIT)
