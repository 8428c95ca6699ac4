"""Giving every rank the temporary shards that each rank has made.

Ranks on one machine map the same temporary files, so a machine holds one copy of the rows. Its first rank,
the *leader*, creates the files, and writes the rows that arrive from other machines.
"""

import platform
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from adamas.data.batches import Batch
from adamas.data.prefetch import Prefetch
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards.array_files import append_rows, map_rows, open_for_writing
from adamas.data.shards.folder import file_name
from adamas.data.shards.store import MappedStore, no_rows_error
from adamas.data.shards.temporary import reporting_temporary_file_errors
from adamas.process_group import ProcessGroup

_TOPIC = "handing rows out"
_BYTES_AT_ONCE = 1 << 26  # In one gather, from all ranks together.
_MAX_OPEN_FILES = 64


def broadcast_store(store: MappedStore | None, group: ProcessGroup) -> MappedStore:
    """Give every rank the rows of a store that only rank 0 has. Call this inside `group.together`."""
    if store is not None and group.count == 1:
        return store
    description = None if store is None else (len(store.first_row.arrays), store.preprocessing)
    description = group.gather(_TOPIC, description)[0]
    assert description is not None
    return pool_rows(iter(()) if store is None else store.in_order(), *description, group)


def pool_rows(
    batches: Iterator[Batch],
    arrays: int,
    preprocessing: Preprocessing,
    group: ProcessGroup,
    warn: Callable[[], None] = lambda: None,
) -> MappedStore:
    """Return a store of every rank's batches, in rank order. Call this inside `group.together`.

    `arrays` is the number of arrays in a batch. `warn` is called after the last batch, and may explain why
    there were no rows.
    """

    def write_batches() -> tuple[int, Batch | None]:
        rows, layout = 0, None
        with Prefetch(batches) as prefetched:
            for batch in prefetched:
                files.append(group.rank, batch)
                rows += len(batch)
                layout = batch[:0]
        return rows, layout

    leaders = _find_leaders(group)
    with ExitStack() as stack:
        files = _MachineFiles(stack, arrays, leaders[group.rank], group)
        counts, layouts = zip(*group.on_each("transforming rows", write_batches), strict=True)
        warn()
        layout = next((layout for layout in layouts if layout is not None), None)
        if layout is None:
            raise no_rows_error()
        local_rows = files.map(group.rank, counts[group.rank], layout)
        if len(set(leaders)) > 1:
            is_leader = leaders[group.rank] == group.rank
            for rank, batch in _gather_rows(local_rows, max(counts), group):
                if is_leader and leaders[rank] != group.rank:
                    files.append(rank, batch)
            group.gather(_TOPIC, None)
        shards = [
            local_rows if rank == group.rank else files.map(rank, rows, layout)
            for rank, rows in enumerate(counts)
            if rows
        ]
        if files.keep_names:  # The leader must not delete them before all ranks have mapped them.
            group.gather(_TOPIC, None)
    return MappedStore(shards, preprocessing)


def _find_leaders(group: ProcessGroup) -> list[int]:
    """Return, for each rank, the first rank that has the same folder for temporary files."""
    with reporting_temporary_file_errors():
        folder = Path(tempfile.gettempdir()).stat()
    identities = group.gather(_TOPIC, (platform.node(), folder.st_dev, folder.st_ino))
    return [identities.index(identity) for identity in identities]


def _gather_rows(local_rows: Batch, most_rows: int, group: ProcessGroup) -> Iterator[tuple[int, Batch]]:
    """Yield every rank's rows with its number, a bounded amount at a time."""
    step = max(_BYTES_AT_ONCE // group.count // local_rows.row_bytes, 1)
    for start in range(0, most_rows, step):
        gathered = group.gather(_TOPIC, local_rows[start : start + step])
        yield from ((rank, batch) for rank, batch in enumerate(gathered) if len(batch))


class _MachineFiles:
    """A temporary file for each array of each rank, which all ranks on one machine can open.

    If the files are few, they stay open and lose their names while empty, so even a killed job leaves no rows
    behind. Otherwise they keep their names until `stack` closes, and are open only while in use.
    """

    def __init__(self, stack: ExitStack, arrays: int, leader: int, group: ProcessGroup) -> None:
        self.keep_names = group.count * arrays > _MAX_OPEN_FILES
        self._arrays = arrays
        self._open_files: list[list[BinaryIO]] = []
        with reporting_temporary_file_errors(), ExitStack() as until_opened:
            name = ""
            if group.rank == leader:
                folder = tempfile.TemporaryDirectory(prefix="adamas-", ignore_cleanup_errors=True)
                name = (stack if self.keep_names else until_opened).enter_context(folder)
            self._folder = Path(group.gather(_TOPIC, name)[leader])
            if not self.keep_names:
                self._open_files = [self._open(stack, rank) for rank in range(group.count)]
                group.gather(_TOPIC, None)

    def append(self, rank: int, batch: Batch) -> None:
        with self._files_of(rank) as files:
            append_rows(files, batch)
            for file in files:
                file.flush()

    def map(self, rank: int, rows: int, layout: Batch) -> Batch:
        if not rows:
            return layout
        with self._files_of(rank) as files:
            return map_rows(files, layout, rows)

    def _open(self, stack: ExitStack, rank: int) -> list[BinaryIO]:
        paths = (self._folder / file_name(rank, array) for array in range(self._arrays))
        return [stack.enter_context(open_for_writing(path, "a+b")) for path in paths]

    @contextmanager
    def _files_of(self, rank: int) -> Iterator[list[BinaryIO]]:
        with reporting_temporary_file_errors(), ExitStack() as stack:
            yield self._open(stack, rank) if self.keep_names else self._open_files[rank]
