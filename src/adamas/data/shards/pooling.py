"""Giving every rank the rows that each has made. Those on one machine map the same temporary files."""

import math
import platform
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from adamas.data.batches import Batch
from adamas.data.legend import Legend
from adamas.data.prefetch import Prefetch
from adamas.data.shards import folder as files
from adamas.data.shards.reading import open_shard
from adamas.data.shards.store import Store
from adamas.ranks.apart import on_each
from adamas.ranks.group import Ranks

_TOPIC = "handing rows out"
_BYTES_AT_ONCE = 1 << 26  # From all ranks together.


@dataclass(frozen=True)
class _Made:
    """By one rank, as the shard of its number."""

    home: object
    """Equal for ranks that see each other's temporary files."""
    folder: Path
    rows: int
    like: Batch | None


def pooled(batches: Iterator[Batch], legend: Legend, ranks: Ranks) -> Store:
    """Each rank's rows follow the last one's. Do this within `ranks.together`."""
    if ranks.count == 1:
        return files.spooled(batches, legend)
    with ExitStack() as stack:
        with files.temporary_space():
            own = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="adamas-", ignore_cleanup_errors=True))
            )
            home = platform.node(), own.parent.stat().st_dev, own.parent.stat().st_ino

        def make() -> _Made:
            rows, like = 0, None
            with Prefetch(batches) as parts:
                for part in parts:
                    _append(own, ranks.rank, part)
                    rows, like = rows + len(part), part[:0]
            return _Made(home, own, rows, like)

        made = on_each(ranks, "transforming rows", make)
        if (like := next((each.like for each in made if each.like is not None), None)) is None:
            raise files.no_rows()
        keeper = next(each for each in made if each.home == home)
        if any(each.home != home for each in made):
            _send_round(made, like, ranks, is_keeper=keeper is made[ranks.rank])
        with files.temporary_space():
            shards = [
                open_shard((each if each.home == home else keeper).folder, rank, each.rows, like)
                for rank, each in enumerate(made)
                if each.rows
            ]
        ranks.gather(_TOPIC, None)  # Mapped files outlast their names.
    return Store(shards, legend)


def handed_out(store: Store | None, ranks: Ranks) -> Store:
    """The same for rows that only rank 0 has."""
    if store is not None and ranks.count == 1:
        return store
    legend = ranks.gather(_TOPIC, None if store is None else store.legend)[0]
    assert legend is not None
    return pooled(iter(()) if store is None else store.in_turn(), legend, ranks)


def _append(folder: Path, shard: int, part: Batch) -> None:
    with files.temporary_space(), ExitStack() as stack:
        names = (files.file_name(shard, number) for number in range(len(part.arrays)))
        files.append([stack.enter_context((folder / name).open("ab")) for name in names], part)


def _send_round(made: Sequence[_Made], like: Batch, ranks: Ranks, *, is_keeper: bool) -> None:
    """One rank on each machine keeps what the other machines have made."""
    own = made[ranks.rank]
    with files.temporary_space():
        rows = open_shard(own.folder, ranks.rank, own.rows, like) if own.rows else like
    row_bytes = sum(array.itemsize * math.prod(array.shape[1:]) for array in like.arrays)
    step = max(_BYTES_AT_ONCE // ranks.count // row_bytes, 1)
    for start in range(0, max(each.rows for each in made), step):
        for rank, part in enumerate(ranks.gather(_TOPIC, rows[start : start + step])):
            if is_keeper and made[rank].home != own.home and len(part):
                _append(own.folder, rank, part)
    ranks.gather(_TOPIC, None)
