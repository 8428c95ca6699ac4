"""Giving every rank the rows that rank 0 has. Those on one machine map the same temporary files."""

import platform
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from adamas.data.batches import Batch
from adamas.data.shards.reading import read
from adamas.data.shards.store import Store
from adamas.data.shards.writing import write
from adamas.ranks.apart import on_each
from adamas.ranks.group import Ranks

_TOPIC = "handing rows out"


def copied(store: Store | None, ranks: Ranks) -> Store:
    """Only rank 0 passes a store."""
    if store is not None and ranks.count == 1:
        return store
    temporary = Path(tempfile.gettempdir()).stat()
    own = platform.node(), temporary.st_dev, temporary.st_ino
    found = ranks.gather(_TOPIC, (own, None if store is None else store.legend))
    homes, legend = [home for home, _ in found], found[0][1]
    assert legend is not None
    parts = iter(()) if store is None else store.in_turn()
    if is_spread := len(set(homes)) > 1:
        parts = _sent(parts, ranks)
    keeper = homes.index(own)

    def keep() -> Path | None:
        if keeper != ranks.rank:
            deque(parts, 0)
            return None
        made = stack.enter_context(tempfile.TemporaryDirectory(prefix="adamas-", ignore_cleanup_errors=True))
        write(parts, legend, Path(made, "rows"), overwrite=False)
        return Path(made, "rows")

    with ExitStack() as stack:
        folder = (ranks.gather(_TOPIC, keep()) if is_spread else on_each(ranks, _TOPIC, keep))[keeper]
        assert folder is not None
        copy = read(folder)
        ranks.gather(_TOPIC, None)  # Mapped files outlast their names.
    return copy


def _sent(parts: Iterator[Batch], ranks: Ranks) -> Iterator[Batch]:
    while (part := ranks.gather(_TOPIC, next(parts, None))[0]) is not None:
        yield part
