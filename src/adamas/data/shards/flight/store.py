"""The rows of shards that one or more servers have copies of."""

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
from adamas.data.batch_share import Share
from adamas.data.batches import Array, Batch
from adamas.data.prefetch import stop_if_abandoned
from adamas.data.shards.flight import credentials, records, tickets
from adamas.data.shards.flight.addresses import Address
from adamas.data.shards.flight.link import Link
from adamas.data.shards.flight.retry import Errand, UnansweredError
from adamas.data.shards.flight.tickets import Ticket
from adamas.data.shards.reading import described
from adamas.data.shards.shuffling import Rooms
from adamas.data.shards.store import BaseStore, Choice, wanted_places
from adamas.errors import AdamasError, DataWarning

_PATIENCE_SECONDS = 120
_OPENING_SECONDS = 10
"""Unless told otherwise, since a server that was never reached is most likely a wrong address."""
_MOST_AHEAD = 8


def opened(addresses: Sequence[Address], token: object, ca: Path | None, patience: object) -> "ServedStore":
    seconds = _PATIENCE_SECONDS if patience is None else number("patience", patience, 0.1, 10**7)
    opening = _OPENING_SECONDS if patience is None else seconds
    if ca is not None and not all(address.is_tls for address in addresses):
        raise AdamasError("ca is for TLS, so every address must begin with grpc+tls://.")
    authority = None if ca is None else credentials.authority_in(ca)
    links = [Link(address, credentials.token_of(token), authority) for address in addresses]

    def store_at(link: Link, limit: float) -> tuple[Link, ServedStore]:
        return link, ServedStore(link.manifest(limit), link.address, links, seconds)

    first, store = Errand(links, store_at, seconds, opening).answer()
    with ExitStack() as stack:
        others = [Errand([link], store_at, opening) for link in links if link is not first]
        for errand in others:
            stack.callback(errand.stop)
        for errand in others:
            try:
                link, other = errand.answer(tries_once=True)
            except UnansweredError:
                warnings.warn(
                    f"{errand.reasons} The other servers stand in for it.", DataWarning, stacklevel=4
                )
                continue
            if records.digest_of(other) != records.digest_of(store):
                raise AdamasError(
                    f"{link.address} has other data than {first.address}. Several servers share the load of "
                    "one data set, so each must have a copy of the same shards."
                )
    store.read_first_row()
    return store


class ServedStore(BaseStore):
    """It works out each window's rows as a local store would, and asks a server only for their values."""

    is_trusted = False

    def __init__(self, manifest: bytes, origin: Address, links: Sequence[Link], patience: float) -> None:
        try:
            form, counts, preprocessing, digest = described(manifest)
            records.check_size(form, sum(counts))
            if not re.fullmatch("[0-9a-f]{64}", digest):
                raise AdamasError(f"sha256 must be a digest, but is {digest[:20]!r}.")
        except AdamasError as error:
            raise AdamasError(f"Cannot use what {origin} says of its shards: {error}") from None
        like = form.holding(np.zeros((1, *array.shape[1:]), array.dtype) for array in form.arrays)
        super().__init__(like, counts, preprocessing, digest, ", ".join(str(link.address) for link in links))
        self._links, self._patience, self._schema = links, patience, records.schema_of(like)
        self._whole = Ticket("", records.digest_of(self))

    @property
    def digest(self) -> str:
        return str(self._digest)

    def read_first_row(self) -> None:
        errand, _ = next(self._asked(self._whole, lambda numbers: numbers == 0, 0, None))
        self.like = errand.answer()

    def in_turn(
        self, chosen: Choice | None = None, start: int = 0, share: Share | None = None
    ) -> Iterator[Batch]:
        """Cut where a local store's parts end, so that sums over them round alike."""
        with closing(self._windows(self._whole, chosen, start, share)) as windows:
            for window, numbers in windows:
                cuts = np.unique(np.searchsorted(numbers, self._starts)).tolist()
                yield from (
                    window.holding(window.arrays, numbers)[first:end] for first, end in pairwise(cuts)
                )

    def shuffled(
        self, seed: int, epoch: int, chosen: Choice | None = None, start: int = 0, share: Share | None = None
    ) -> Iterator[Batch]:
        ticket = replace(self._whole, seed=int(seed), epoch=int(epoch))
        with closing(self._windows(ticket, chosen, start, share)) as windows:
            yield from (window for window, _ in windows)

    def _windows(
        self, whole: Ticket, chosen: Choice | None, start: int, share: Share | None
    ) -> Generator[tuple[Batch, Array], None, None]:
        """A window is given only once all of it has come, so asking again loses and repeats nothing."""
        asked = self._asked(whole, chosen, start, share)
        ahead = deque(islice(asked, min(len(self._links) + 1, _MOST_AHEAD)))
        try:
            while ahead:
                found = ahead[0][0].answer(), ahead.popleft()[1]
                ahead.extend(islice(asked, 1))
                yield found
        finally:
            for errand, _ in ahead:
                errand.stop()

    def _asked(
        self, whole: Ticket, chosen: Choice | None, start: int, share: Share | None
    ) -> Iterator[tuple[Errand[Batch], Array]]:
        """An errand for each window that has wanted rows, and their numbers if it is not shuffled."""
        share, rooms, done = share or Share(1), [Rooms() for _ in self.like.arrays], 0
        whole = replace(whole, start=int(start), batch=share.batch, rank=share.rank, ranks=share.ranks)
        for window in range(whole.windows_in(self.order)):
            stop_if_abandoned()
            numbers = whole.rows_in(self.order, window)[0]
            ticket = replace(whole, window=window, done=done, check=tickets.check_of(numbers))
            if chosen is not None:
                bits = chosen(numbers)
                ticket, numbers = replace(ticket, chosen=tickets.packed(bits)), numbers[bits]
            wanted, done = numbers[wanted_places(done, len(numbers), start, share)], done + len(numbers)
            if len(wanted):
                arrays = [
                    own.empty(len(wanted), like) for own, like in zip(rooms, self.like.arrays, strict=True)
                ]
                yield self._errand(ticket, arrays, window + whole.epoch), wanted

    def _errand(self, ticket: Ticket, arrays: list[Array], turn: int) -> Errand[Batch]:
        def call(link: Link, seconds: float) -> Batch:
            link.fill(arrays, ticket, self._schema, seconds)
            return self.like.holding(arrays)

        turn %= len(self._links)
        return Errand([*self._links[turn:], *self._links[:turn]], call, self._patience)
