"""Tickets, the requests for rows. A ticket is complete in itself, so a server keeps no state for a client.

A client asks for one window at a time, with a bit for each of its rows if only some are wanted. So a request
stays small however large the data is, any server can answer it, and a client that pauses holds no stream.
"""

import base64
import json
import zlib
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from adamas import untrusted
from adamas.data.batch_share import BatchShare
from adamas.data.batches import Array
from adamas.data.shards.order import EpochOrder
from adamas.errors import AdamasError

VERSION = 1
_MAX_BYTES = 2 << 20
MAX_WINDOW_ROWS = 1 << 23  # A bit for each of these fits in a ticket.
_MAX_INTEGER = 1 << 60


@dataclass(frozen=True)
class Ticket:
    """A request, which travels as a flat JSON object with these keys and "version"."""

    name: str
    digest: str
    """The `dataset_digest` that the client expects."""
    seed: int | None = None
    """The seed of the shuffle, or None for the stored order."""
    epoch: int = 0
    start: int = 0
    """The number of the epoch's rows to skip."""
    batch: int = 1
    rank: int = 0
    ranks: int = 1
    window: int | None = None
    """The window to read, or None for the whole epoch. The fields below go only with a window."""
    done: int = 0
    """The number of chosen rows in the epoch's earlier windows."""
    check: int = 0
    """The `window_checksum` of the rows that the client takes the window to hold."""
    chosen: str | None = None
    """The window's rows that are in the epoch, from `encode_mask`, or None for all of them."""

    @property
    def share(self) -> BatchShare:
        return BatchShare(self.batch, self.rank, self.ranks)

    def window_count(self, order: EpochOrder) -> int:
        return order.ordered_windows if self.seed is None else order.shuffled_windows

    def window_rows(self, order: EpochOrder, window: int) -> "tuple[Array, np.random.Generator | None]":
        """Return a window's row numbers, in ascending order, and the generator that shuffles them, if any."""
        if self.seed is not None:
            return order.shuffled_window(self.seed, self.epoch, window)
        rows = order.ordered_window(window)
        return np.arange(rows.start, rows.stop, dtype=np.int64), None

    def to_bytes(self) -> bytes:
        return json.dumps({"version": VERSION} | asdict(self)).encode()


def window_checksum(numbers: Array) -> int:
    """Return a checksum of row numbers. With another NumPy, a server might draw other rows for a window."""
    return zlib.crc32(numbers[:: len(numbers) // 1024 + 1].astype("<i8").tobytes(), len(numbers))


def encode_mask(mask: Array) -> str:
    return base64.b64encode(np.packbits(mask).tobytes()).decode()


def decode_mask(text: str, rows: int) -> Array:
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise AdamasError("chosen must be in base64.") from None
    expected = (rows + 7) // 8
    if len(data) != expected:
        raise AdamasError(f"chosen must have {expected:,} bytes for this window, but has {len(data):,}.")
    return np.unpackbits(np.frombuffer(data, np.uint8), count=rows).view(bool)


def parse(text: bytes) -> Ticket:
    """Parse and check a ticket that anyone may have sent."""
    if len(text) > _MAX_BYTES:
        raise AdamasError(f"The request has {len(text):,} bytes, past the limit of {_MAX_BYTES >> 20} MiB.")
    try:
        record = untrusted.parse(text)
    except AdamasError:
        record = None
    if not isinstance(record, dict):
        raise AdamasError("A request must be a flat JSON object, such as the ticket that list_flights gives.")
    if (version := untrusted.field(record, "version", int)) != VERSION:
        raise AdamasError(
            f"The request is of version {str(version)[:20]}, not {VERSION}. Use one Adamas on both sides."
        )
    known = [field.name for field in fields(Ticket)]
    if unknown := record.keys() - {"version", *known}:
        raise AdamasError(f"A request has no field {min(unknown)[:40]!r}. They are {', '.join(known)}.")
    names = [name for name in known if name in ("name", "digest") or record.get(name) is not None]
    ticket = Ticket(**{name: _parse_field(record, name) for name in names})
    if not ticket.rank < ticket.ranks <= ticket.batch:
        raise AdamasError(
            f"A request needs rank < ranks <= batch, but has {ticket.rank}, {ticket.ranks} and "
            f"{ticket.batch}."
        )
    if ticket.window is None and ticket.chosen is not None:
        raise AdamasError("chosen goes only with a window.")
    return ticket


def _parse_field(record: dict[str, Any], name: str) -> Any:
    if name in ("name", "digest", "chosen"):
        return untrusted.field(record, name, str)
    value = untrusted.field(record, name, int)
    if value < 0 or (value > _MAX_INTEGER and name not in ("seed", "epoch")):
        raise AdamasError(f"{name} must be from 0 to 2^60, but is {str(value)[:30]}.")
    return value
