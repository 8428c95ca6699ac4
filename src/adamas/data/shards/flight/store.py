"""The store that reads shards from one or more servers, each of which has a copy."""

import re
import warnings
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from adamas.arguments import number
from adamas.data.batch_share import BatchShare
from adamas.data.batches import Array, Batch
from adamas.data.prefetch import stop_if_abandoned
from adamas.data.shards.flight import credentials, records, tickets
from adamas.data.shards.flight.addresses import Address
from adamas.data.shards.flight.connection import Connection
from adamas.data.shards.flight.retry import RetryingCall, UnansweredError
from adamas.data.shards.flight.tickets import Ticket
from adamas.data.shards.manifest import Manifest
from adamas.data.shards.shuffling import BufferPool
from adamas.data.shards.store import RowFilter, ShardStore, places_to_read
from adamas.errors import AdamasError, DataWarning

_PATIENCE_SECONDS = 120
_INITIAL_PATIENCE_SECONDS = 10  # A server that has never answered is most likely a wrong address.
_MAX_WINDOWS_AHEAD = 8


def connect(addresses: Sequence[Address], token: object, ca: Path | None, patience: object) -> "RemoteStore":
    """Open the data set through the first server that answers, and check that the others have the same."""
    seconds = _PATIENCE_SECONDS if patience is None else number("patience", patience, 0.1, 10**7)
    initial_seconds = _INITIAL_PATIENCE_SECONDS if patience is None else seconds
    if ca is not None and not all(address.is_tls for address in addresses):
        raise AdamasError("ca is for TLS, so every address must begin with grpc+tls://.")
    authority = None if ca is None else credentials.read_authority(ca)
    connections = [Connection(address, credentials.resolve_token(token), authority) for address in addresses]

    def open_through(connection: Connection, timeout: float) -> tuple[Connection, RemoteStore]:
        manifest = _parse_manifest(connection.read_manifest(timeout), connection.address)
        return connection, RemoteStore(manifest, connections, seconds)

    first, store = RetryingCall(connections, open_through, seconds, initial_seconds).result()
    with ExitStack() as stack:
        calls = [
            RetryingCall([other], open_through, initial_seconds)
            for other in connections
            if other is not first
        ]
        for call in calls:
            stack.callback(call.cancel)
        for call in calls:
            try:
                other, other_store = call.result(retry=False)
            except UnansweredError:
                warnings.warn(f"{call.reasons} The other servers stand in for it.", DataWarning, stacklevel=4)
                continue
            if records.dataset_digest(other_store) != records.dataset_digest(store):
                raise AdamasError(
                    f"{other.address} has other data than {first.address}. Several servers share the load of "
                    "one data set, so each must have a copy of the same shards."
                )
    store.read_first_row()
    return store


def _parse_manifest(text: bytes, origin: Address) -> Manifest:
    try:
        manifest = Manifest.parse(text)
        records.check_size(manifest.layout, sum(manifest.counts))
        if not re.fullmatch("[0-9a-f]{64}", manifest.digest):
            raise AdamasError(f"sha256 must be a digest, but is {manifest.digest[:20]!r}.")
    except AdamasError as error:
        raise AdamasError(f"Cannot use what {origin} says of its shards: {error}") from None
    return manifest


class RemoteStore(ShardStore):
    """A store that works out each window's rows as a local one does, and asks servers only for the values."""

    is_trusted = False

    def __init__(self, manifest: Manifest, connections: Sequence[Connection], patience: float) -> None:
        layout = manifest.layout
        zeros = layout.with_arrays(np.zeros((1, *array.shape[1:]), array.dtype) for array in layout.arrays)
        location = ", ".join(str(connection.address) for connection in connections)
        super().__init__(zeros, manifest.counts, manifest.preprocessing, manifest.digest, location)
        self._connections = connections
        self._patience = patience
        self._schema = records.schema_of(zeros)
        self._ordered_epoch = Ticket("", records.dataset_digest(self))

    def read_first_row(self) -> None:
        """Replace the zeros in `first_row` with the data set's own."""
        call, _ = next(self._request_windows(self._ordered_epoch, lambda numbers: numbers == 0, 0, None))
        self.first_row = call.result()

    def in_order(
        self, keep: RowFilter | None = None, start: int = 0, share: BatchShare | None = None
    ) -> Iterator[Batch]:
        with closing(self._read_windows(self._ordered_epoch, keep, start, share)) as windows:
            for window, numbers in windows:
                # A local store's batches also end with each shard. Sums over both must round alike.
                cuts = np.unique(np.searchsorted(numbers, self._shard_starts)).tolist()
                numbered = replace(window, numbers=numbers)
                yield from (numbered[first:stop] for first, stop in pairwise(cuts))

    def shuffled(
        self,
        seed: int,
        epoch: int,
        keep: RowFilter | None = None,
        start: int = 0,
        share: BatchShare | None = None,
    ) -> Iterator[Batch]:
        ticket = replace(self._ordered_epoch, seed=int(seed), epoch=int(epoch))
        with closing(self._read_windows(ticket, keep, start, share)) as windows:
            yield from (window for window, _ in windows)

    def _read_windows(
        self, epoch: Ticket, keep: RowFilter | None, start: int, share: BatchShare | None
    ) -> Generator[tuple[Batch, Array], None, None]:
        """Yield the results of `_request_windows`, with a few requests under way at a time.

        A window is yielded only once all of it has come, so a retry neither loses nor repeats a row.
        """
        requests = self._request_windows(epoch, keep, start, share)
        pending = deque(islice(requests, min(len(self._connections) + 1, _MAX_WINDOWS_AHEAD)))
        try:
            while pending:
                call, numbers = pending.popleft()
                window = call.result()
                pending.extend(islice(requests, 1))
                yield window, numbers
        finally:
            for call, _ in pending:
                call.cancel()

    def _request_windows(
        self, epoch: Ticket, keep: RowFilter | None, start: int, share: BatchShare | None
    ) -> Iterator[tuple[RetryingCall[Batch], Array]]:
        """Start a call for each window with rows to read. Yield it with their numbers, if not shuffled."""
        share = share or BatchShare(1)
        epoch = replace(epoch, start=int(start), batch=share.batch, rank=share.rank, ranks=share.ranks)
        pool, done = BufferPool(), 0
        for window in range(epoch.window_count(self.order)):
            stop_if_abandoned()
            numbers, _ = epoch.window_rows(self.order, window)
            ticket = replace(epoch, window=window, done=done, check=tickets.window_checksum(numbers))
            if keep is not None:
                is_kept = keep(numbers)
                ticket = replace(ticket, chosen=tickets.encode_mask(is_kept))
                numbers = numbers[is_kept]
            wanted = numbers[places_to_read(done, len(numbers), start, share)]
            done += len(numbers)
            if len(wanted):
                yield (
                    self._request(ticket, pool.empty(len(wanted), self.first_row), window + epoch.epoch),
                    wanted,
                )

    def _request(self, ticket: Ticket, out: Batch, turn: int) -> RetryingCall[Batch]:
        """Start to fill `out`. Successive values of `turn` prefer successive servers, to share the load."""

        def read(connection: Connection, timeout: float) -> Batch:
            connection.read_rows(ticket, self._schema, out, timeout)
            return out

        first = turn % len(self._connections)
        return RetryingCall([*self._connections[first:], *self._connections[:first]], read, self._patience)
