"""The Arrow Flight server of shards."""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import flight

from adamas.data.shards.flight import credentials, records, tickets
from adamas.data.shards.flight.addresses import Address, is_loopback, numeric
from adamas.data.shards.flight.gate import Gate
from adamas.data.shards.flight.offers import Offer
from adamas.errors import AdamasError


class Server(flight.FlightServerBase):  # type: ignore[misc]
    """It listens at once, but gives no rows before `check` has passed."""

    def __init__(
        self,
        folders: Sequence[Path],
        host: str,
        port: int,
        token: str | None,
        identity: tuple[bytes, bytes] | None,
        streams: int,
        tell: Callable[[str], None],
    ) -> None:
        """`identity` is a certificate and its key. `tell` hears of failures that are no client's fault."""
        if token is None and not is_loopback(host):
            raise AdamasError(
                f"Other machines could read the data at {host!r}, so it needs a token. "
                f"Put one in {credentials.VARIABLE}, or in a file that --token-file names."
            )
        self._offers: dict[str, Offer] = {}
        for offer in map(Offer, folders):
            if self._offers.setdefault(offer.name, offer) is not offer:
                raise AdamasError(
                    f"Two folders are named {offer.name!r}, and clients go by that. Rename one."
                )
        self._tell = tell
        self._percent: int | None = 0
        gate = Gate(token, streams, max(len(offer.store.like.arrays) for offer in self._offers.values()))
        try:
            self._address = Address(_free_address(numeric(host), port), port, identity is not None)
            super().__init__(
                self._address.location, tls_certificates=identity and [identity], middleware={"gate": gate}
            )
        except (OSError, UnicodeError, pa.ArrowException) as error:
            raise AdamasError(
                f"Cannot listen on port {port} of {host!r}: {getattr(error, 'strerror', None) or error}. "
                "Give another --host or --port. Port 0 is any free one."
            ) from None
        is_everywhere = self._address.host in ("0.0.0.0", "::")
        self._address = replace(
            self._address, host=socket.gethostname() if is_everywhere else host, port=self.port
        )

    @property
    def addresses(self) -> list[Address]:
        return [replace(self._address, name=name) for name in self._offers]

    def check(self) -> None:
        """Read every row, and raise if the files are not as they were written."""
        stores, done = [offer.store for offer in self._offers.values()], 0
        total = sum(store.rows * records.row_bytes(store.like) for store in stores)
        for store in stores:
            for part in store.verified():
                done += len(part) * records.row_bytes(part)
                self._percent = 100 * done // total
            next(store.shuffled(0, 0))  # Compiles the kernels, for which no client should wait.
        self._percent = None

    def list_flights(self, _: object, __: object) -> Iterator[flight.FlightInfo]:
        with self._answering():
            return iter([_info(offer) for offer in self._offers.values()])

    def get_flight_info(self, _: object, descriptor: flight.FlightDescriptor) -> flight.FlightInfo:
        with self._answering():
            if len(path := descriptor.path or []) != 1:
                raise AdamasError("A descriptor must be a path of one part, which is a data set's name.")
            return _info(self._offer(path[0][:1024].decode(errors="replace")))

    def do_get(self, context: Any, request: flight.Ticket) -> flight.FlightDataStream:
        with self._answering():
            ticket = tickets.parse(request.ticket)
            offer = self._offer(ticket.name)
            parts = offer.rows(ticket, context.get_middleware("gate").rooms)

        def stream() -> Iterator[pa.RecordBatch]:
            with self._answering():
                yield from records.records_of(parts, offer.schema)

        return flight.GeneratorStream(offer.schema, stream())

    def _offer(self, name: str) -> Offer:
        if not name and len(self._offers) == 1:
            (name,) = self._offers
        if name not in self._offers:
            served = ", ".join(map(repr, self._offers))[:300]
            raise AdamasError(f"It serves no data set named {name[:60]!r}, only {served}.")
        return self._offers[name]

    @contextmanager
    def _answering(self) -> Iterator[None]:
        """PyArrow would send the client the traceback of any error but its own."""
        if (percent := self._percent) is not None:
            raise flight.FlightUnavailableError(
                f"It is still checking its shards, at {percent}%.", records.CHECKING + b"%d" % percent
            )
        try:
            yield
        except AdamasError as error:
            raise flight.FlightServerError(str(error), records.REFUSED) from None
        except Exception as error:
            self._tell(f"A request failed: {type(error).__name__}: {error}")
            raise flight.FlightInternalError("It failed, and its log says why.") from None


def _free_address(host: str, port: int) -> str:
    """One number for the host, since gRPC is content if it can bind any of a name's.

    Binding it here first gives a failure its reason, and holds whatever options gRPC gives its own socket.
    """
    family, _, _, _, place = min(
        socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda own: own[0]
    )
    with socket.socket(family) as trial:
        if os.name == "posix":  # For a restart. On Windows it would let the port be shared.
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        trial.bind(place)
    return str(place[0])


def _info(offer: Offer) -> flight.FlightInfo:
    ticket = tickets.Ticket(offer.name, offer.digest, seed=0)
    return flight.FlightInfo(
        offer.schema,
        flight.FlightDescriptor.for_path(offer.name),
        [flight.FlightEndpoint(ticket.to_bytes(), [])],
        offer.store.rows,
        offer.store.rows * records.row_bytes(offer.store.like),
        ordered=True,
        app_metadata=offer.manifest,
    )
