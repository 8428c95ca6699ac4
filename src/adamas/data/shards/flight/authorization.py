"""The checks that every call to a server passes first: its token, its method, and the limit on open calls."""

import hashlib
import hmac
from collections import deque
from typing import Any

from pyarrow import flight

from adamas.data.shards.flight import credentials
from adamas.data.shards.shuffling import BufferPool

_METHODS = (flight.FlightMethod.LIST_FLIGHTS, flight.FlightMethod.GET_FLIGHT_INFO, flight.FlightMethod.DO_GET)


class StreamSlot(flight.ServerMiddleware):  # type: ignore[misc]
    """An admitted call. It holds one of the server's buffer pools until it ends, however it ends."""

    def __init__(self, free_pools: deque[BufferPool]) -> None:
        self._free_pools = free_pools
        self.pool = free_pools.pop()

    def call_completed(self, _: object) -> None:
        self._free_pools.append(self.pool)


class Authorizer(flight.ServerMiddlewareFactory):  # type: ignore[misc]
    def __init__(self, token: str | None, max_streams: int) -> None:
        # Comparing digests keeps even the token's length from showing in the time that a refusal takes.
        self._expected = token and hashlib.sha256(credentials.bearer_header(token)).digest()
        self._max_streams = max_streams
        self._free_pools = deque(BufferPool() for _ in range(max_streams))

    def start_call(self, info: Any, headers: dict[str, list[str]]) -> StreamSlot:
        header = "".join(headers.get("authorization", ())).encode(errors="replace")
        if self._expected and not hmac.compare_digest(hashlib.sha256(header).digest(), self._expected):
            raise flight.FlightUnauthenticatedError(
                f"{'The token is wrong' if header else 'It needs a token'}. "
                f"Give the server's own, as token= or in {credentials.TOKEN_VARIABLE}."
            )
        if info.method not in _METHODS:
            raise flight.FlightUnauthorizedError("It answers only ListFlights, GetFlightInfo and DoGet.")
        try:
            return StreamSlot(self._free_pools)
        except IndexError:
            raise flight.FlightUnavailableError(
                f"It is at its limit of {self._max_streams} open streams (--streams)."
            ) from None
