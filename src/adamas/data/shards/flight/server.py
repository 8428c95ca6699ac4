"""The Arrow Flight server behind `adamas serve`."""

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
from adamas.data.shards.flight.addresses import Address, is_loopback, pin_localhost
from adamas.data.shards.flight.authorization import Authorizer
from adamas.data.shards.flight.served_dataset import ServedDataset
from adamas.errors import AdamasError


class Server(flight.FlightServerBase):  # type: ignore[misc]
    """A server of folders of shards. It listens at once, but gives no rows until `check` has passed.

    Args:
        folders: The data sets, each of which is served under its folder's name.
        host: The address to listen on. Any but loopback needs a token.
        port: The port, or 0 for any free one.
        token: The token that every call must carry, or None.
        identity: A certificate and its key, to serve with TLS, or None.
        streams: The most calls to answer at once.
        log: A function that is told of failures that are no client's fault.
    """

    def __init__(
        self,
        folders: Sequence[Path],
        host: str,
        port: int,
        token: str | None,
        identity: tuple[bytes, bytes] | None,
        streams: int,
        log: Callable[[str], None],
    ) -> None:
        if token is None and not is_loopback(host):
            raise AdamasError(
                f"Other machines could read the data at {host!r}, so it needs a token. "
                f"Put one in {credentials.TOKEN_VARIABLE}, or in a file that --token-file names."
            )
        self.datasets: dict[str, ServedDataset] = {}
        for dataset in map(ServedDataset, folders):
            if dataset.name in self.datasets:
                raise AdamasError(
                    f"Two folders are named {dataset.name!r}, and clients go by that. Rename one."
                )
            self.datasets[dataset.name] = dataset
        self._log = log
        self._percent_checked: int | None = 0  # None once the check has passed.
        try:
            bound = Address(_resolve_and_try_binding(pin_localhost(host), port), port, identity is not None)
            super().__init__(
                bound.location,
                tls_certificates=identity and [identity],
                middleware={"slot": Authorizer(token, streams)},
            )
        except (OSError, UnicodeError, pa.ArrowException) as error:
            raise AdamasError(
                f"Cannot listen on port {port} of {host!r}: {getattr(error, 'strerror', None) or error}. "
                "Give another --host or --port. Port 0 is any free one."
            ) from None
        public_host = socket.gethostname() if bound.host in ("0.0.0.0", "::") else host
        self.addresses = [
            replace(bound, host=public_host, port=self.port, name=name) for name in self.datasets
        ]

    def check(self) -> None:
        """Read every row, and raise if the files are not as they were written."""
        total = sum(dataset.total_bytes for dataset in self.datasets.values())
        done = 0
        for dataset in self.datasets.values():
            for batch in dataset.store.verified():
                done += len(batch) * batch.row_bytes
                self._percent_checked = 100 * done // total
            next(dataset.store.shuffled(0, 0))  # This compiles the kernels, so that no client waits for them.
        self._percent_checked = None

    def list_flights(self, _: object, __: object) -> Iterator[flight.FlightInfo]:
        with self._answering():
            return iter([_flight_info(dataset) for dataset in self.datasets.values()])

    def get_flight_info(self, _: object, descriptor: flight.FlightDescriptor) -> flight.FlightInfo:
        with self._answering():
            path = descriptor.path or []
            if len(path) != 1:
                raise AdamasError("A descriptor must be a path of one part, which is a data set's name.")
            return _flight_info(self._find_dataset(path[0][:1024].decode(errors="replace")))

    def do_get(self, context: Any, request: flight.Ticket) -> flight.FlightDataStream:
        with self._answering():
            ticket = tickets.parse(request.ticket)
            dataset = self._find_dataset(ticket.name)
            batches = dataset.read(ticket, context.get_middleware("slot").pool)

        def stream() -> Iterator[pa.RecordBatch]:
            with self._answering():
                yield from records.to_records(batches, dataset.schema)

        return flight.GeneratorStream(dataset.schema, stream())

    def _find_dataset(self, name: str) -> ServedDataset:
        if not name and len(self.datasets) == 1:
            (name,) = self.datasets
        if name not in self.datasets:
            served = ", ".join(map(repr, self.datasets))[:300]
            raise AdamasError(f"It serves no data set named {name[:60]!r}, only {served}.")
        return self.datasets[name]

    @contextmanager
    def _answering(self) -> Iterator[None]:
        """Refuse calls during the check, and turn errors into Flight's, for which no traceback is sent."""
        if (percent := self._percent_checked) is not None:
            raise flight.FlightUnavailableError(
                f"It is still checking its shards, at {percent}%.", records.CHECKING + b"%d" % percent
            )
        try:
            yield
        except AdamasError as error:
            raise flight.FlightServerError(str(error), records.REFUSED) from None
        except Exception as error:
            self._log(f"A request failed: {type(error).__name__}: {error}")
            raise flight.FlightInternalError("It failed, and its log says why.") from None


def _resolve_and_try_binding(host: str, port: int) -> str:
    """Return one IP address of the host, or raise the `OSError` that binding it gives.

    gRPC is content if it can bind any one of a name's addresses, and gives no reason when it cannot. This
    trial also finds a port in use, whatever options gRPC sets on its own socket.
    """
    candidates = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    family, _, _, _, address = min(candidates, key=lambda candidate: candidate[0])  # IPv4 comes first.
    with socket.socket(family) as trial:
        if os.name == "posix":  # This allows a quick restart. On Windows it would let the port be shared.
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        trial.bind(address)
    return str(address[0])


def _flight_info(dataset: ServedDataset) -> flight.FlightInfo:
    ticket = tickets.Ticket(dataset.name, dataset.digest, seed=0)
    return flight.FlightInfo(
        dataset.schema,
        flight.FlightDescriptor.for_path(dataset.name),
        [flight.FlightEndpoint(ticket.to_bytes(), [])],
        dataset.store.rows,
        dataset.total_bytes,
        ordered=True,
        app_metadata=dataset.manifest,
    )
