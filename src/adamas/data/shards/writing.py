"""Writing a folder of shards, on one rank or several. It has another name until all is on the disk."""

import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from adamas.data.batches import Batch, mapped
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards import folder as files
from adamas.data.shards.folder import FORMAT, MANIFEST, VERSION, file_name
from adamas.data.shards.reading import open_shard
from adamas.data.shards.store import Digest
from adamas.errors import AdamasError, failing_to
from adamas.process_group import SINGLE_PROCESS, ProcessGroup

_OWN_FILE = re.compile(rf"\d{{5}}-(0|[1-9]\d{{0,2}})\.bin|{re.escape(MANIFEST)}")


@dataclass(frozen=True)
class _Written:
    """By one rank."""

    counts: list[int]
    """Of the rows in each of its shards."""
    like: Batch | None
    """With no rows."""


def check_destination(folder: Path, overwrite: bool, ranks: ProcessGroup = SINGLE_PROCESS) -> None:
    """Better to refuse before any rows are read."""
    ranks.on_first("checking the folder for shards", lambda: _check_replaceable(folder, overwrite))
    if ranks.count > 1:
        ranks.agree("checking the folder for shards", {"folders for the shards": folder.name})
        with _draft_of(folder, ranks):
            pass


def _check_replaceable(folder: Path, overwrite: bool) -> None:
    """Only shards are ever replaced."""
    with _writing(folder):
        if not os.access(folder.parent, os.W_OK) or not folder.parent.is_dir():
            raise AdamasError(f"{folder.parent} is not a folder that you can write in.")
        names = [path.name for path in folder.iterdir()] if folder.exists() else []
        if folder.exists() and folder.samefile(os.curdir):
            raise AdamasError("it is the working folder, which cannot be replaced. Name a new one.")
        is_ours = MANIFEST in names and _is_ours(folder / MANIFEST)
        own = {
            name for name in names if is_ours and _OWN_FILE.fullmatch(name) and not (folder / name).is_dir()
        }
        if strangers := set(names) - own:
            raise AdamasError(f"it holds {min(strangers)!r}, which is no shard. Name a new folder.")
        if names and not overwrite:
            raise AdamasError("it holds shards already. To replace them, use overwrite=True (--overwrite).")


def _is_ours(manifest: Path) -> bool:
    with manifest.open("rb") as file:
        return FORMAT.encode() in file.read(100)


def _writing(folder: Path) -> AbstractContextManager[None]:
    return failing_to(f"write shards to {folder}")


def _hidden(folder: Path, end: str) -> Path:
    return folder.with_name(f".{folder.name[:40]}.{secrets.token_hex(6)}.{end}")


@contextmanager
def _draft_of(folder: Path, ranks: ProcessGroup) -> Iterator[Path]:
    """A new folder that all ranks see. Each removes what is left of it, as any may be the last to write."""
    draft = folder.with_name(ranks.gather("naming a draft of shards", _hidden(folder, "part").name)[0])
    try:
        with ranks.together("writing a draft of shards"):
            if ranks.rank == 0:
                with _writing(folder):
                    draft.mkdir()
            ranks.gather("making a draft of shards", None)
            if not all(seen := ranks.gather("looking for a draft of shards", os.path.isdir(draft))):  # noqa: PTH112
                ranks.refuse(
                    f"Cannot write shards to {folder}: rank {seen.index(False)} does not see what rank 0 "
                    "writes there. Name a folder on a file system that all ranks share."
                )
            yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write(
    batches: Iterable[Batch],
    preprocessing: Preprocessing,
    folder: Path,
    overwrite: bool,
    ranks: ProcessGroup = SINGLE_PROCESS,
    warn: Callable[[], None] = lambda: None,
) -> None:
    """Each rank's batches follow the last one's. `warn` may raise, so it comes before the folder does."""
    digest = Digest()

    def write_own() -> _Written:
        if ranks.rank == 0:
            return _write_arrays(batches, draft, folder, digest)
        with _writing(folder):
            (own := draft / str(ranks.rank)).mkdir()
        return _write_arrays(batches, own, folder, None)

    def finish() -> None:
        if (like := next((each.like for each in written if each.like is not None), None)) is None:
            raise files.no_rows()
        with _writing(folder):
            manifest = _joined(written, like, draft, digest) | preprocessing.to_json()
        _publish(manifest, draft, folder, overwrite)

    with _draft_of(folder, ranks) as draft:
        written = ranks.on_each("writing shards", write_own)
        warn()
        ranks.on_first("joining shards", finish)


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _write_arrays(batches: Iterable[Batch], draft: Path, folder: Path, digest: Digest | None) -> _Written:
    counts: list[int] = []
    like, room = None, 0
    with ExitStack() as stack:
        opened: list[BinaryIO] = []
        for like in batches:
            if digest:
                digest.add(like)
            rest = like
            with _writing(folder):
                while len(rest):
                    if not room:
                        names = [file_name(len(counts), place) for place in range(len(like.arrays))]
                        opened = [stack.enter_context(files.new_file(draft / name)) for name in names]
                        room = max(files.SHARD_BYTES // sum(array[:1].nbytes for array in like.arrays), 1)
                        counts.append(0)
                    files.append(opened, part := rest[:room])
                    counts[-1], rest, room = counts[-1] + len(part), rest[room:], room - len(part)
                    for file in () if room else opened:
                        _sync(file)
                        file.close()
        with _writing(folder):
            for file in opened if room else ():
                _sync(file)
    return _Written(counts, None if like is None else like[:0])


def _joined(written: Sequence[_Written], like: Batch, draft: Path, digest: Digest) -> dict[str, Any]:
    """Number the other ranks' shards on from rank 0's. The digest is one chain, so it takes them in here."""
    counts = list(written[0].counts)
    for rank, theirs in enumerate(written[1:], 1):
        for shard, rows in enumerate(theirs.counts):
            for array in range(len(like.arrays)):
                (draft / str(rank) / file_name(shard, array)).rename(draft / file_name(len(counts), array))
            digest.add(open_shard(draft, len(counts), rows, like))
            counts.append(rows)
        (draft / str(rank)).rmdir()
    places = like.holding(np.array(place) for place in range(len(like.arrays)))
    return {
        "format": FORMAT,
        "version": VERSION,
        "arrays": [{"dtype": array.dtype.name, "shape": list(array.shape[1:])} for array in like.arrays],
        **{name: mapped(getattr(places, name), int) for name in ("x", "y", "weights")},
        "rows": counts,
        "sha256": str(digest),
    }


def _publish(manifest: dict[str, Any], draft: Path, folder: Path, overwrite: bool) -> None:
    _check_replaceable(folder, overwrite)
    old = _hidden(folder, "old")
    with _writing(folder):
        with (draft / MANIFEST).open("xb") as file:
            file.write(files.compact(manifest | {"checksum": files.checksum(manifest)}))
            _sync(file)
        if folder.exists():
            folder.rename(old)
        try:
            draft.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)
    shutil.rmtree(old, ignore_errors=True)
