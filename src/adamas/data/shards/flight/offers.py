"""One served data set, and the rows of it that a ticket asks for."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from adamas.data.batches import Array, Batch
from adamas.data.shards.flight import records, tickets
from adamas.data.shards.flight.tickets import Ticket
from adamas.data.shards.folder import MANIFEST
from adamas.data.shards.reading import read
from adamas.data.shards.shuffling import Rooms, permutation
from adamas.data.shards.store import wanted_places
from adamas.errors import AdamasError

_KEPT_ROWS = 1 << 21
_KEPT_WINDOWS = 32


class Offer:
    def __init__(self, folder: Path) -> None:
        self.name = Path(os.path.abspath(folder)).name  # noqa: PTH100 - A link keeps its own name.
        self.store = read(folder)
        try:
            records.check_size(self.store.like, self.store.rows)
            if not self.name.isprintable():
                raise AdamasError("its name must be printable.")
            self.manifest = (folder / MANIFEST).read_bytes()
        except (AdamasError, OSError) as error:
            raise AdamasError(f"Cannot serve {folder}: {error}") from None
        self.digest, self.schema = records.digest_of(self.store), records.schema_of(self.store.like)
        self._shared = lru_cache(min(_KEPT_ROWS // self.store.order.most, _KEPT_WINDOWS))(self._shuffled)

    def rows(self, ticket: Ticket, rooms: list[Rooms]) -> Iterator[Batch]:
        """A refusal comes at once, and not from the iterator."""
        store = self.store
        if ticket.digest != self.digest:
            raise AdamasError(
                f"Its {self.name!r} is other data than was opened: the values, the pipeline or the labels "
                "differ. Every server of a run must have copies of the same shards."
            )
        if ticket.window is None:
            if ticket.seed is None:
                return store.in_turn(None, ticket.start, ticket.share)
            return store.shuffled(ticket.seed, ticket.epoch, None, ticket.start, ticket.share)
        rooms = rooms[: len(store.like.arrays)]
        if ticket.ranks == 1:
            numbers, random = self._window(ticket)
            wanted = wanted_places(ticket.done, len(numbers), ticket.start, None)
            return iter([store.window(numbers, random, wanted, rooms)])
        numbers, origins = self._shared(replace(ticket, start=0, done=0, batch=1, rank=0, ranks=1))
        own = origins[wanted_places(ticket.done, len(numbers), ticket.start, ticket.share)]
        is_own, places = np.zeros(len(numbers), bool), np.empty(len(numbers), np.int64)
        is_own[own] = True
        places[rising := np.flatnonzero(is_own)] = np.arange(len(own))
        return iter([store.window(numbers[rising], None, places[own], rooms)])

    def _window(self, ticket: Ticket) -> "tuple[Array, np.random.Generator | None]":
        assert ticket.window is not None
        if ticket.window >= (count := ticket.windows_in(self.store.order)):
            raise AdamasError(f"window must be below {count}, but is {ticket.window}.")
        numbers, random = ticket.rows_in(self.store.order, ticket.window)
        if ticket.check != tickets.check_of(numbers):
            raise AdamasError(
                "It has other rows in this window than the client. Use one Adamas and NumPy on both sides."
            )
        if ticket.chosen is not None:
            numbers = numbers[tickets.unpacked(ticket.chosen, len(numbers))]
        return numbers, random

    def _shuffled(self, ticket: Ticket) -> tuple[Array, Array]:
        """A window's rows, and which of them comes to each place. Every rank asks for the same."""
        numbers, random = self._window(ticket)
        origins = np.arange(len(numbers), dtype=np.int32)
        if random is not None:
            origins[permutation(len(numbers), random)] = origins.copy()
        return numbers, origins
