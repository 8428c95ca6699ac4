"""Writing a folder of shards. It is built under a hidden name, and renamed once all of it is on the disk."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from adamas.data.batches import Batch
from adamas.data.prefetch import Prefetch
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards import folder as folders
from adamas.data.shards.array_files import append_rows, open_for_writing
from adamas.data.shards.manifest import FORMAT, MANIFEST, Manifest
from adamas.data.shards.store import RowDigest, no_rows_error
from adamas.errors import AdamasError, failing_to
from adamas.files import hidden_sibling, sync

_SHARD_FILE = re.compile(rf"\d{{5}}-(0|[1-9]\d{{0,2}})\.bin|{re.escape(MANIFEST)}")


def write(batches: Iterator[Batch], preprocessing: Preprocessing, folder: Path, overwrite: bool) -> None:
    """Write batches as a folder of shards. After an error, `folder` is as it was."""
    draft = Draft(folder)
    try:
        draft.create()
        draft.commit([draft.write_part(0, batches)], preprocessing, overwrite)
    finally:
        draft.discard()


def check_destination(folder: Path, overwrite: bool) -> None:
    """Raise unless shards can be put at `folder`. Nothing but other shards is ever replaced."""
    with _writing_to(folder):
        if not os.access(folder.parent, os.W_OK) or not folder.parent.is_dir():
            raise AdamasError(f"{folder.parent} is not a folder that you can write in.")
        if not folder.exists():
            return
        names = {path.name for path in folder.iterdir()}
        if folder.samefile(os.curdir):
            raise AdamasError("it is the working folder, which cannot be replaced. Name a new one.")
        foreign = names
        if MANIFEST in names and _is_manifest(folder / MANIFEST):
            foreign = {name for name in names if not _SHARD_FILE.fullmatch(name) or (folder / name).is_dir()}
        if foreign:
            raise AdamasError(f"it holds {min(foreign)!r}, which is no shard. Name a new folder.")
        if names and not overwrite:
            raise AdamasError("it holds shards already. To replace them, use overwrite=True (--overwrite).")


def _is_manifest(path: Path) -> bool:
    with path.open("rb") as file:
        return FORMAT.encode() in file.read(100)


def _writing_to(folder: Path) -> AbstractContextManager[None]:
    return failing_to(f"write shards to {folder}")


@dataclass(frozen=True)
class WrittenPart:
    """What `Draft.commit` needs to know of the shards that one writer made."""

    counts: list[int]
    """The number of rows in each shard."""
    layout: Batch | None
    """A batch with no rows and the structure of the others, or None if there were none."""


class Draft:
    """The hidden folder in which shards are written, in one or more consecutive parts.

    The parts may be written at the same time, by processes whose drafts have the same `name`. Part 0 goes
    straight into the draft, and each later part into a subfolder. The writer of part 0 then commits them all.
    """

    def __init__(self, folder: Path, name: str | None = None) -> None:
        self.folder = folder
        self.path = folder.with_name(name) if name else hidden_sibling(folder, "part")
        self._digest = RowDigest()

    def create(self) -> None:
        with _writing_to(self.folder):
            self.path.mkdir()

    def discard(self) -> None:
        """Remove whatever is left of the draft."""
        shutil.rmtree(self.path, ignore_errors=True)

    def write_part(self, part: int, batches: Iterator[Batch]) -> WrittenPart:
        """Write batches, which another thread reads ahead, as the shards of one part."""
        directory = self._directory(part)
        with _writing_to(self.folder):
            directory.mkdir(exist_ok=True)
        with Prefetch(batches) as prefetched:
            return self._write_shards(prefetched, directory, is_digested=part == 0)

    def commit(self, parts: Sequence[WrittenPart], preprocessing: Preprocessing, overwrite: bool) -> None:
        """Join the parts, write the manifest, and put the draft in the folder's place."""
        layout = next((part.layout for part in parts if part.layout is not None), None)
        if layout is None:
            raise no_rows_error()
        with _writing_to(self.folder):
            counts = self._join(parts, layout)
        manifest = Manifest(layout, counts, preprocessing, self._digest.hexdigest())
        check_destination(self.folder, overwrite)
        with _writing_to(self.folder):
            with (self.path / MANIFEST).open("xb") as file:
                file.write(manifest.to_bytes())
                sync(file)
            self._replace_folder()

    def _directory(self, part: int) -> Path:
        return self.path / str(part) if part else self.path

    def _write_shards(self, batches: Iterable[Batch], directory: Path, is_digested: bool) -> WrittenPart:
        counts: list[int] = []
        layout = None
        files: list[BinaryIO] = []
        rows_left = 0  # The rows that the open shard can still take.

        def end_shard() -> None:
            for file in files:
                sync(file)
                file.close()
            files.clear()

        with ExitStack() as stack:
            for batch in batches:
                layout, rest = batch[:0], batch
                if is_digested:
                    self._digest.add(batch)
                with _writing_to(self.folder):
                    while len(rest):
                        if not rows_left:
                            end_shard()
                            for index in range(len(batch.arrays)):
                                path = directory / folders.file_name(len(counts), index)
                                files.append(stack.enter_context(open_for_writing(path)))
                            rows_left = max(folders.SHARD_BYTES // batch.row_bytes, 1)
                            counts.append(0)
                        taken = min(rows_left, len(rest))
                        append_rows(files, rest[:taken])
                        counts[-1] += taken
                        rows_left -= taken
                        rest = rest[taken:]
            with _writing_to(self.folder):
                end_shard()
        return WrittenPart(counts, layout)

    def _join(self, parts: Sequence[WrittenPart], layout: Batch) -> list[int]:
        """Number the later parts' shards on from part 0's, and return the rows in every shard.

        The digest covers all rows in order, so those shards are read here, where they join it.
        """
        counts = list(parts[0].counts)
        for number, part in enumerate(parts[1:], 1):
            directory = self._directory(number)
            for shard, rows in enumerate(part.counts):
                for index in range(len(layout.arrays)):
                    source = directory / folders.file_name(shard, index)
                    source.rename(self.path / folders.file_name(len(counts), index))
                self._digest.add(folders.open_shard(self.path, len(counts), rows, layout))
                counts.append(rows)
            directory.rmdir()
        return counts

    def _replace_folder(self) -> None:
        old = hidden_sibling(self.folder, "old")
        if self.folder.exists():
            self.folder.rename(old)
        try:
            self.path.rename(self.folder)
        finally:
            if old.exists() and not self.folder.exists():
                old.rename(self.folder)
        shutil.rmtree(old, ignore_errors=True)
