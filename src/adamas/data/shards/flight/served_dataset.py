"""One data set on a server, and the rows of it that a ticket asks for."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from adamas.data.batches import Array, Batch
from adamas.data.shards.flight import records, tickets
from adamas.data.shards.flight.tickets import Ticket
from adamas.data.shards.folder import open_folder
from adamas.data.shards.manifest import MANIFEST
from adamas.data.shards.shuffling import BufferPool, permutation
from adamas.data.shards.store import places_to_read
from adamas.errors import AdamasError

_MAX_CACHED_ROWS = 1 << 21
_MAX_CACHED_WINDOWS = 32


class ServedDataset:
    def __init__(self, folder: Path) -> None:
        self.name = Path(os.path.abspath(folder)).name  # noqa: PTH100 - A link keeps its own name.
        self.store = open_folder(folder)
        try:
            records.check_size(self.store.first_row, self.store.rows)
            if not self.name.isprintable():
                raise AdamasError("its name must be printable.")
            self.manifest = (folder / MANIFEST).read_bytes()
        except (AdamasError, OSError) as error:
            raise AdamasError(f"Cannot serve {folder}: {error}") from None
        self.digest = records.dataset_digest(self.store)
        self.schema = records.schema_of(self.store.first_row)
        self.total_bytes = self.store.rows * self.store.first_row.row_bytes
        # Every rank of a job asks for a share of the same window, so its shuffle is computed once.
        cache_size = min(_MAX_CACHED_ROWS // self.store.order.window_rows, _MAX_CACHED_WINDOWS)
        self._cached_shuffle = lru_cache(cache_size)(self._shuffle)

    def read(self, ticket: Ticket, pool: BufferPool) -> Iterator[Batch]:
        """Return the ticket's rows. A bad ticket raises here, and not later from the iterator."""
        if ticket.digest != self.digest:
            raise AdamasError(
                f"Its {self.name!r} is other data than was opened: the values, the pipeline or the labels "
                "differ. Every server of a run must have copies of the same shards."
            )
        if ticket.window is None and ticket.seed is None:
            return self.store.in_order(None, ticket.start, ticket.share)
        if ticket.window is None and ticket.seed is not None:
            return self.store.shuffled(ticket.seed, ticket.epoch, None, ticket.start, ticket.share)
        if ticket.ranks > 1:
            return iter([self._read_share(ticket, pool)])
        numbers, random = self._window_rows(ticket)
        wanted = places_to_read(ticket.done, len(numbers), ticket.start, None)
        return iter([self.store.read_window(numbers, random, wanted, pool)])

    def _read_share(self, ticket: Ticket, pool: BufferPool) -> Batch:
        numbers, order = self._cached_shuffle(replace(ticket, start=0, done=0, batch=1, rank=0, ranks=1))
        wanted = order[places_to_read(ticket.done, len(numbers), ticket.start, ticket.share)]
        # A store reads rows in ascending order, so read them so, and then put them in the order of `wanted`.
        is_wanted = np.zeros(len(numbers), bool)
        is_wanted[wanted] = True
        ascending = np.flatnonzero(is_wanted)
        places = np.empty(len(numbers), np.int64)
        places[ascending] = np.arange(len(wanted))
        return self.store.read_window(numbers[ascending], None, places[wanted], pool)

    def _window_rows(self, ticket: Ticket) -> "tuple[Array, np.random.Generator | None]":
        """Return the numbers of the chosen rows in the ticket's window, and what to shuffle them with."""
        assert ticket.window is not None
        count = ticket.window_count(self.store.order)
        if ticket.window >= count:
            raise AdamasError(f"window must be below {count}, but is {ticket.window}.")
        numbers, random = ticket.window_rows(self.store.order, ticket.window)
        if ticket.check != tickets.window_checksum(numbers):
            raise AdamasError(
                "It has other rows in this window than the client. Use one Adamas and NumPy on both sides."
            )
        if ticket.chosen is not None:
            numbers = numbers[tickets.decode_mask(ticket.chosen, len(numbers))]
        return numbers, random

    def _shuffle(self, ticket: Ticket) -> tuple[Array, Array]:
        """Return a window's row numbers, and an `order` such that `numbers[order]` is shuffled."""
        numbers, random = self._window_rows(ticket)
        order = np.arange(len(numbers), dtype=np.int32)
        if random is not None:
            order[permutation(len(numbers), random)] = order.copy()
        return numbers, order
