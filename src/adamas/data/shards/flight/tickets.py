"""A request for rows. It says all that there is to know, so a server remembers nothing of its clients.

A trainer asks for one window at a time, with a bit for each of its rows where only some count. So a request
stays small however large the data is, any server can answer it, and a trainer that pauses holds no stream.
"""

import base64
import json
import zlib
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from adamas import untrusted
from adamas.data.batch_share import Share
from adamas.data.batches import Array
from adamas.data.shards.order import Order
from adamas.errors import AdamasError

VERSION = 1
MOST_BYTES = 2 << 20
MOST_WINDOW_ROWS = 1 << 23
"""Their bits fit in a ticket."""
_LARGEST = 1 << 60


@dataclass(frozen=True)
class Ticket:
    name: str
    digest: str
    seed: int | None = None
    """None for the rows in turn."""
    epoch: int = 0
    start: int = 0
    batch: int = 1
    rank: int = 0
    ranks: int = 1
    window: int | None = None
    """None for the whole epoch, and then the fields below are not used."""
    done: int = 0
    """The chosen rows in earlier windows."""
    check: int = 0
    """The `check_of` the rows that the client takes the window to hold."""
    chosen: str | None = None

    @property
    def share(self) -> Share:
        return Share(self.batch, self.rank, self.ranks)

    def rows_in(self, order: Order, window: int) -> "tuple[Array, np.random.Generator | None]":
        """Their numbers, and what to shuffle them with."""
        if self.seed is not None:
            return order.window(self.seed, self.epoch, window)
        rows = order.turn(window)
        return np.arange(rows.start, rows.stop, dtype=np.int64), None

    def windows_in(self, order: Order) -> int:
        return order.turns if self.seed is None else order.windows

    def to_bytes(self) -> bytes:
        return json.dumps({"version": VERSION} | asdict(self)).encode()


def check_of(numbers: Array) -> int:
    """Another NumPy might draw other windows, and the bits would then silently choose the wrong rows."""
    return zlib.crc32(numbers[:: len(numbers) // 1024 + 1].astype("<i8").tobytes(), len(numbers))


def packed(bits: Array) -> str:
    return base64.b64encode(np.packbits(bits).tobytes()).decode()


def unpacked(text: str, rows: int) -> Array:
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise AdamasError("chosen must be in base64.") from None
    if len(data) != (expected := -(-rows // 8)):
        raise AdamasError(f"chosen must have {expected:,} bytes for this window, but has {len(data):,}.")
    return np.unpackbits(np.frombuffer(data, np.uint8), count=rows).view(bool)


def parse(text: bytes) -> Ticket:
    if len(text) > MOST_BYTES:
        raise AdamasError(f"The request has {len(text):,} bytes, past the limit of {MOST_BYTES >> 20} MiB.")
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
    known = [each.name for each in fields(Ticket)]
    if strangers := record.keys() - {"version", *known}:
        raise AdamasError(f"A request has no field {min(strangers)[:40]!r}. They are {', '.join(known)}.")
    given = {name for name in known if record.get(name) is not None} | {"name", "digest"}
    ticket = Ticket(**{name: _value(record, name) for name in known if name in given})
    if not ticket.rank < ticket.ranks <= ticket.batch:
        raise AdamasError(
            f"A request needs rank < ranks <= batch, but has {ticket.rank}, {ticket.ranks} and "
            f"{ticket.batch}."
        )
    if ticket.window is None and ticket.chosen is not None:
        raise AdamasError("chosen goes only with a window.")
    return ticket


def _value(record: dict[str, Any], name: str) -> Any:
    if name in ("name", "digest", "chosen"):
        return untrusted.field(record, name, str)
    value = untrusted.field(record, name, int)
    if value < 0 or (value > _LARGEST and name not in ("seed", "epoch")):
        raise AdamasError(f"{name} must be from 0 to 2^60, but is {str(value)[:30]}.")
    return value
