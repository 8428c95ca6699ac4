"""Calls to one server. A failure raises `OutageError` if a retry may succeed, and else `AdamasError`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import pyarrow as pa
from pyarrow import flight

from adamas.data.batches import Batch
from adamas.data.shards.flight import credentials, records
from adamas.data.shards.flight.addresses import Address, pin_localhost
from adamas.data.shards.flight.tickets import Ticket
from adamas.errors import AdamasError

TIMED_OUT = "No answer in time"
_GRPC_OPTIONS = [
    ("grpc.enable_http_proxy", 0),  # A proxy for the web would get the token and the rows.
    ("grpc.max_receive_message_length", 2 * records.MAX_ROW_BYTES),
]
_UNTRUSTED_CERTIFICATE = re.compile(
    "certificate.verify.failed|Hostname Verification|not in peer certificate", re.IGNORECASE
)


class OutageError(Exception):
    """The server is unreachable, busy or starting. A starting one reports the `percent` it has checked."""

    def __init__(self, reason: str, is_timeout: bool = False, percent: int | None = None) -> None:
        super().__init__(reason)
        self.is_timeout = is_timeout
        self.percent = percent


@cache
def _first_pid() -> int:
    return os.getpid()


def check_not_forked() -> None:
    """Raise if an ancestor of this process made the first call. Call this before each use of gRPC."""
    if _first_pid() != os.getpid():
        raise AdamasError(
            "gRPC does not work in a process that was forked from one that had used it. "
            'Start workers with the "spawn" method.'
        )


class Connection:
    """A client of one server. It connects on first use, and again after an outage."""

    def __init__(self, address: Address, token: str | None, authority: bytes | None) -> None:
        if token is not None:
            credentials.check_may_send_token(address)
        self.address = address
        self.avoid_until = 0.0
        """After an outage, other servers are tried first until this `time.monotonic()`."""
        self._token = token
        self._authority = authority
        self._client: flight.FlightClient | None = None

    def read_manifest(self, timeout: float) -> bytes:
        with self._calling(timeout) as (client, options):
            info = client.get_flight_info(flight.FlightDescriptor.for_path(self.address.name), options)
            return bytes(info.app_metadata)

    def read_rows(self, ticket: Ticket, schema: pa.Schema, out: Batch, timeout: float) -> None:
        """Fill `out` with the rows that the ticket asks for."""
        with self._calling(timeout) as (client, options):
            reader = client.do_get(flight.Ticket(replace(ticket, name=self.address.name).to_bytes()), options)
            try:
                records.copy_records((chunk.data for chunk in reader), schema, out.arrays)
            finally:
                reader.cancel()

    @contextmanager
    def _calling(self, timeout: float) -> Iterator[tuple[Any, flight.FlightCallOptions]]:
        headers = [(b"authorization", credentials.bearer_header(self._token))] if self._token else []
        try:
            client = self._client = self._client or self._connect()
            yield client, flight.FlightCallOptions(timeout=timeout, headers=headers)
        except AdamasError as error:
            raise AdamasError(f"Cannot read from {self.address}. {error}") from None
        except (pa.ArrowException, flight.FlightError, OSError, ValueError) as error:
            raise self._translate(error) from None

    def _connect(self) -> flight.FlightClient:
        pinned = replace(self.address, host=pin_localhost(self.address.host))
        is_renamed = self.address.is_tls and pinned != self.address
        return flight.FlightClient(
            pinned.location,
            tls_root_certs=self._authority,
            override_hostname=self.address.host if is_renamed else None,  # The certificate lists the name.
            generic_options=_GRPC_OPTIONS,
        )

    def _translate(self, error: Exception) -> AdamasError | OutageError:
        extra_info, reason = getattr(error, "extra_info", b""), self._describe(error)
        is_denied = isinstance(error, flight.FlightUnauthenticatedError | flight.FlightUnauthorizedError)
        if is_denied or extra_info == records.REFUSED:
            return AdamasError(f"{self.address} refused the request. {reason}.")
        if not isinstance(error, flight.FlightError):
            return AdamasError(f"{self.address} does not answer as `adamas serve` does: {reason}.")
        if _UNTRUSTED_CERTIFICATE.search(str(error)):
            return AdamasError(
                f"The certificate of {self.address} is not trusted, or is for another host. "
                "Give the certificate that signed it, as ca= or in GRPC_DEFAULT_SSL_ROOTS_FILE_PATH, and use "
                "a host name that it lists."
            )
        self._client = None  # A new client neither backs off, nor waits on a peer that is gone.
        if isinstance(error, flight.FlightTimedOutError):
            return OutageError(TIMED_OUT, is_timeout=True)
        progress = re.fullmatch(records.CHECKING + rb"(\d\d?|100)", extra_info)
        return OutageError(reason, percent=int(progress[1]) if progress else None)

    def _describe(self, error: Exception) -> str:
        """Return the error's text: short, safe to print, and without the token or gRPC's debugging detail."""
        text = str(error)
        if self._token and len(self._token) > 3:
            text = text.replace(self._token, "<token>")
        text = re.split(r"\. Detail: |\. gRPC client debug|\. Client context|\n", text[:2000])[0]
        text = re.sub(r"^.*(with message: |last error: [A-Z]+: (ipv\d:\S+ )?)", "", text)
        return "".join(letter if letter.isprintable() else "?" for letter in text[:400]).rstrip(". ")
