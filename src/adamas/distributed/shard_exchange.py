"""Giving every rank the rows that each has made. Those on one machine map the same temporary files."""

import math
import platform
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from adamas.data.batches import Batch
from adamas.data.prefetch import Prefetch
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards import folder as files
from adamas.data.shards.mapping import mapped_array
from adamas.data.shards.store import Store
from adamas.process_group import ProcessGroup

_TOPIC = "handing rows out"
_BYTES_AT_ONCE = 1 << 26  # From all ranks together.
_MAX_OPEN_FILES = 64


def pooled(
    batches: Iterator[Batch],
    arrays: int,
    preprocessing: Preprocessing,
    ranks: ProcessGroup,
    warn: Callable[[], None] = lambda: None,
) -> Store:
    """Each rank's rows, of that many arrays, follow the last one's. Do this within `ranks.together`."""
    if ranks.count == 1:
        return files.spooled(batches, preprocessing, warn)

    def make() -> tuple[int, Batch | None]:
        rows, like = 0, None
        with Prefetch(batches) as parts:
            for part in parts:
                common.append(ranks.rank, part)
                rows, like = rows + len(part), part[:0]
        return rows, like

    keepers = _keepers(ranks)
    with ExitStack() as stack:
        common = _CommonFiles(stack, arrays, keepers[ranks.rank], ranks)
        counts, likes = zip(*ranks.on_each("transforming rows", make), strict=True)
        warn()
        if (like := next((each for each in likes if each is not None), None)) is None:
            raise files.no_rows()
        own = common.mapped(ranks.rank, counts[ranks.rank], like)
        if any(keepers):
            for rank, part in _sent_round(own, max(counts), ranks):
                if keepers[rank] != keepers[ranks.rank] == ranks.rank:
                    common.append(rank, part)
            ranks.gather(_TOPIC, None)
        shards = [
            own if rank == ranks.rank else common.mapped(rank, rows, like)
            for rank, rows in enumerate(counts)
            if rows
        ]
        if common.are_named:  # No rank may delete them before all have mapped them.
            ranks.gather(_TOPIC, None)
    return Store(shards, preprocessing)


def handed_out(store: Store | None, ranks: ProcessGroup) -> Store:
    """The same for rows that only rank 0 has."""
    if store is not None and ranks.count == 1:
        return store
    found = ranks.gather(_TOPIC, None if store is None else (len(store.like.arrays), store.preprocessing))[0]
    assert found is not None
    return pooled(iter(()) if store is None else store.in_turn(), *found, ranks)


def _keepers(ranks: ProcessGroup) -> list[int]:
    """For each rank, the first that sees its temporary files. That one keeps other machines' rows for it."""
    with files.temporary_space():
        folder = Path(tempfile.gettempdir()).stat()
    homes = ranks.gather(_TOPIC, (platform.node(), folder.st_dev, folder.st_ino))
    return [homes.index(home) for home in homes]


class _CommonFiles:
    """A temporary file for each array of each rank, which all ranks on a machine can open.

    If they are few, they stay open and lose their names while empty, so even a killed job leaves no rows.
    Otherwise they keep their names until `stack` closes, and are opened only while in use.
    """

    def __init__(self, stack: ExitStack, arrays: int, keeper: int, ranks: ProcessGroup) -> None:
        self.are_named = ranks.count * arrays > _MAX_OPEN_FILES
        self._arrays, self._kept_open = arrays, list[list[BinaryIO]]()
        with files.temporary_space(), ExitStack() as until_open:
            made = ""
            if keeper == ranks.rank:
                folder = tempfile.TemporaryDirectory(prefix="adamas-", ignore_cleanup_errors=True)
                made = (stack if self.are_named else until_open).enter_context(folder)
            self._folder = Path(ranks.gather(_TOPIC, made)[keeper])
            if not self.are_named:
                self._kept_open = [self._open(stack, rank) for rank in range(ranks.count)]
                ranks.gather(_TOPIC, None)

    def _open(self, stack: ExitStack, rank: int) -> list[BinaryIO]:
        paths = (self._folder / files.file_name(rank, array) for array in range(self._arrays))
        return [stack.enter_context(files.new_file(path, "a+b")) for path in paths]

    @contextmanager
    def _of(self, rank: int) -> Iterator[list[BinaryIO]]:
        with files.temporary_space(), ExitStack() as stack:
            yield self._open(stack, rank) if self.are_named else self._kept_open[rank]

    def append(self, rank: int, part: Batch) -> None:
        with self._of(rank) as opened:
            files.append(opened, part)
            for file in opened:
                file.flush()

    def mapped(self, rank: int, rows: int, like: Batch) -> Batch:
        if not rows:
            return like
        with self._of(rank) as opened:
            return like.holding(
                mapped_array(file, array, rows) for file, array in zip(opened, like.arrays, strict=True)
            )


def _sent_round(own: Batch, most_rows: int, ranks: ProcessGroup) -> Iterator[tuple[int, Batch]]:
    """Every rank's rows, a part at a time."""
    row_bytes = sum(array.itemsize * math.prod(array.shape[1:]) for array in own.arrays)
    step = max(_BYTES_AT_ONCE // ranks.count // row_bytes, 1)
    for start in range(0, most_rows, step):
        parts = ranks.gather(_TOPIC, own[start : start + step])
        yield from ((rank, part) for rank, part in enumerate(parts) if len(part))
