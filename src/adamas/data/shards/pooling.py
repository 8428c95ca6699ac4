"""Giving every rank the rows that each has made. Those on one machine map the same temporary files."""

import math
import platform
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from adamas.data.batches import Batch
from adamas.data.legend import Legend
from adamas.data.prefetch import Prefetch
from adamas.data.shards import folder as files
from adamas.data.shards.store import Store
from adamas.ranks.apart import on_each
from adamas.ranks.group import Ranks

_TOPIC = "handing rows out"
_BYTES_AT_ONCE = 1 << 26  # From all ranks together.


def pooled(
    batches: Iterator[Batch],
    arrays: int,
    legend: Legend,
    ranks: Ranks,
    warn: Callable[[], None] = lambda: None,
) -> Store:
    """Each rank's rows, of that many arrays, follow the last one's. Do this within `ranks.together`."""
    if ranks.count == 1:
        return files.spooled(batches, legend, warn)

    def make() -> tuple[int, Batch | None]:
        rows, like = 0, None
        with Prefetch(batches) as parts:
            for part in parts:
                _append(opened[ranks.rank], part)
                rows, like = rows + len(part), part[:0]
        return rows, like

    keepers = _keepers(ranks)
    with ExitStack() as stack:
        opened = _common_files(stack, arrays, keepers[ranks.rank], ranks)
        counts, likes = zip(*on_each(ranks, "transforming rows", make), strict=True)
        warn()
        if (like := next((each for each in likes if each is not None), None)) is None:
            raise files.no_rows()
        own = _mapped(opened[ranks.rank], counts[ranks.rank], like)
        if any(keepers):
            for rank, part in _sent_round(own, max(counts), ranks):
                if keepers[rank] != keepers[ranks.rank] == ranks.rank:
                    _append(opened[rank], part)
            ranks.gather(_TOPIC, None)
        shards = [
            own if rank == ranks.rank else _mapped(opened[rank], rows, like)
            for rank, rows in enumerate(counts)
            if rows
        ]
    return Store(shards, legend)


def handed_out(store: Store | None, ranks: Ranks) -> Store:
    """The same for rows that only rank 0 has."""
    if store is not None and ranks.count == 1:
        return store
    found = ranks.gather(_TOPIC, None if store is None else (len(store.like.arrays), store.legend))[0]
    assert found is not None
    return pooled(iter(()) if store is None else store.in_turn(), *found, ranks)


def _keepers(ranks: Ranks) -> list[int]:
    """For each rank, the first that sees its temporary files. That one keeps other machines' rows for it."""
    with files.temporary_space():
        folder = Path(tempfile.gettempdir()).stat()
    homes = ranks.gather(_TOPIC, (platform.node(), folder.st_dev, folder.st_ino))
    return [homes.index(home) for home in homes]


def _common_files(stack: ExitStack, arrays: int, keeper: int, ranks: Ranks) -> list[list[BinaryIO]]:
    """For each rank's arrays. They lose their names while empty, so even a killed job leaves no rows."""
    with files.temporary_space(), ExitStack() as named:
        made = ""
        if keeper == ranks.rank:
            made = named.enter_context(
                tempfile.TemporaryDirectory(prefix="adamas-", ignore_cleanup_errors=True)
            )
        folder = Path(ranks.gather(_TOPIC, made)[keeper])
        paths = [[folder / files.file_name(rank, n) for n in range(arrays)] for rank in range(ranks.count)]
        opened = [[stack.enter_context(files.new_file(path, "a+b")) for path in own] for own in paths]
        ranks.gather(_TOPIC, None)
    return opened


def _append(opened: list[BinaryIO], part: Batch) -> None:
    with files.temporary_space():
        files.append(opened, part)
        for file in opened:
            file.flush()


def _mapped(opened: Sequence[BinaryIO], rows: int, like: Batch) -> Batch:
    """It closes the files, since each mapping takes a descriptor of its own."""
    if not rows:
        return like
    arrays = []
    with files.temporary_space():
        for file, array in zip(opened, like.arrays, strict=True):
            with file:
                arrays.append(files.mapped_array(file, array, rows))
    return like.holding(arrays)


def _sent_round(own: Batch, most_rows: int, ranks: Ranks) -> Iterator[tuple[int, Batch]]:
    """Every rank's rows, a part at a time."""
    row_bytes = sum(array.itemsize * math.prod(array.shape[1:]) for array in own.arrays)
    step = max(_BYTES_AT_ONCE // ranks.count // row_bytes, 1)
    for start in range(0, most_rows, step):
        parts = ranks.gather(_TOPIC, own[start : start + step])
        yield from ((rank, part) for rank, part in enumerate(parts) if len(part))
