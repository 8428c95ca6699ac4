"""What every call to a server passes first: the token, the kind of call, and the limit on open calls."""

import hashlib
import hmac
from collections import deque
from typing import Any

from pyarrow import flight

from adamas.data.shards.flight import credentials
from adamas.data.shards.shuffling import Rooms

_METHODS = (flight.FlightMethod.LIST_FLIGHTS, flight.FlightMethod.GET_FLIGHT_INFO, flight.FlightMethod.DO_GET)


class Seat(flight.ServerMiddleware):  # type: ignore[misc]
    """One call's memory, which goes to another when it ends, however it ends."""

    def __init__(self, free: deque[list[Rooms]]) -> None:
        self._free, self.rooms = free, free.pop()

    def call_completed(self, _: object) -> None:
        self._free.append(self.rooms)


class Gate(flight.ServerMiddlewareFactory):  # type: ignore[misc]
    def __init__(self, token: str | None, streams: int, arrays: int) -> None:
        # Digests are compared, so that the time tells nothing even of the length.
        self._expected = token and hashlib.sha256(credentials.header(token)).digest()
        self._streams = streams
        self._free = deque([Rooms() for _ in range(arrays)] for _ in range(streams))

    def start_call(self, info: Any, headers: dict[str, list[str]]) -> Seat:
        given = "".join(headers.get("authorization", ())).encode(errors="replace")
        if self._expected and not hmac.compare_digest(hashlib.sha256(given).digest(), self._expected):
            raise flight.FlightUnauthenticatedError(
                f"{'The token is wrong' if given else 'It needs a token'}. "
                f"Give the server's own, as token= or in {credentials.VARIABLE}."
            )
        if info.method not in _METHODS:
            raise flight.FlightUnauthorizedError("It answers only ListFlights, GetFlightInfo and DoGet.")
        try:
            return Seat(self._free)
        except IndexError:
            raise flight.FlightUnavailableError(
                f"It is at its limit of {self._streams} open streams (--streams)."
            ) from None
