"""Calls to one server, whose failures are sorted into those that may pass and those that will not."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyarrow import flight

from adamas.data.batches import Array
from adamas.data.shards.flight import credentials, records
from adamas.data.shards.flight.addresses import Address, numeric
from adamas.data.shards.flight.tickets import Ticket
from adamas.errors import AdamasError

_OPTIONS = [
    ("grpc.enable_http_proxy", 0),  # A proxy for the web would get the token and the rows.
    ("grpc.max_receive_message_length", 2 * records.MOST_ROW_BYTES),
]
_UNTRUSTED = re.compile(
    "certificate.verify.failed|Hostname Verification|not in peer certificate", re.IGNORECASE
)
_first_process: list[int] = []


class OutageError(Exception):
    """The server is away, busy or starting."""

    def __init__(self, reason: str, is_timeout: bool, percent: int | None) -> None:
        super().__init__(reason)
        self.is_timeout, self.percent = is_timeout, percent


def check_not_forked() -> None:
    _first_process[:] = _first_process or [os.getpid()]
    if _first_process != [os.getpid()]:
        raise AdamasError(
            "gRPC does not work in a process that was forked from one that had used it. "
            'Start workers with the "spawn" method.'
        )


class Link:
    def __init__(self, address: Address, token: str | None, authority: bytes | None) -> None:
        if token is not None:
            credentials.check_may_send(address)
        self.address, self._token, self._authority = address, token, authority
        self._client: flight.FlightClient | None = None
        self.rests_until = 0.0
        """After an outage, other servers are asked first until this time."""

    def manifest(self, seconds: float) -> bytes:
        with self._calling(seconds) as (client, options):
            info = client.get_flight_info(flight.FlightDescriptor.for_path(self.address.name), options)
            return bytes(info.app_metadata)

    def fill(self, arrays: Sequence[Array], ticket: Ticket, schema: pa.Schema, seconds: float) -> None:
        with self._calling(seconds) as (client, options):
            reader = client.do_get(flight.Ticket(replace(ticket, name=self.address.name).to_bytes()), options)
            try:
                records.fill(arrays, (chunk.data for chunk in reader), schema)
            finally:
                reader.cancel()

    @contextmanager
    def _calling(self, seconds: float) -> Iterator[tuple[Any, flight.FlightCallOptions]]:
        headers = [(b"authorization", credentials.header(self._token))] if self._token else []
        try:
            client = self._client = self._client or self._connected()
            yield client, flight.FlightCallOptions(timeout=seconds, headers=headers)
        except AdamasError as error:
            raise AdamasError(f"Cannot read from {self.address}. {error}") from None
        except (pa.ArrowException, flight.FlightError, OSError, ValueError) as error:
            raise self._sorted(error) from None

    def _connected(self) -> flight.FlightClient:
        host = numeric(self.address.host)
        return flight.FlightClient(
            replace(self.address, host=host).location,
            tls_root_certs=self._authority,
            override_hostname=self.address.host
            if self.address.is_tls and host != self.address.host
            else None,
            generic_options=_OPTIONS,
        )

    def _sorted(self, error: Exception) -> Exception:
        mark, reason = getattr(error, "extra_info", b""), self._reason(error)
        if mark == records.REFUSED or isinstance(
            error, flight.FlightUnauthenticatedError | flight.FlightUnauthorizedError
        ):
            return AdamasError(f"{self.address} refused the request. {reason}.")
        if not isinstance(error, flight.FlightError):
            return AdamasError(f"{self.address} does not answer as `adamas serve` does: {reason}.")
        if _UNTRUSTED.search(str(error)):
            return AdamasError(
                f"The certificate of {self.address} is not trusted, or is for another host. "
                "Give the certificate that signed it, as ca= or in GRPC_DEFAULT_SSL_ROOTS_FILE_PATH, and use "
                "a host name that it lists."
            )
        self._client = None  # A new connection neither backs off, nor waits on a peer that is gone.
        checked = re.fullmatch(records.CHECKING + rb"(\d\d?|100)", mark)
        is_timeout = isinstance(error, flight.FlightTimedOutError)
        return OutageError(
            "No answer in time" if is_timeout else reason, is_timeout, checked and int(checked[1])
        )

    def _reason(self, error: Exception) -> str:
        """Short, safe to print, and without what gRPC adds for its own developers."""
        text = (
            str(error).replace(self._token, "<token>") if self._token and len(self._token) > 3 else str(error)
        )
        text = re.split(r"\. Detail: |\. gRPC client debug|\. Client context|\n", text[:2000])[0]
        text = re.sub(r"^.*(with message: |last error: [A-Z]+: (ipv\d:\S+ )?)", "", text)
        return "".join(letter if letter.isprintable() else "?" for letter in text[:400]).rstrip(". ")
