"""The files of shards: raw little-endian arrays, and a manifest that is written last."""

import hashlib
import json
import mmap
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from adamas.data.batches import Array, Batch, mapped
from adamas.data.legend import Legend
from adamas.data.prefetch import Prefetch
from adamas.data.shards.store import Digest, Store
from adamas.errors import AdamasError

VERSION = 1
MANIFEST = "shards.json"
MAX_ARRAYS = 256
FORMAT = "adamas shards"
SHARD_BYTES = 1 << 30
_WRITTEN_AT_ONCE = 1 << 18  # For larger writes Linux seeks huge pages, which made them several times as slow.
_OWN_FILE = re.compile(rf"\d+-\d+\.bin|{re.escape(MANIFEST)}")


def is_shards(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isfile(os.path.join(source, MANIFEST))  # noqa: PTH113, PTH118


def _compact(manifest: dict[str, Any]) -> bytes:
    return json.dumps(manifest, separators=(",", ":")).encode()


def checksum(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(_compact(manifest)).hexdigest()


def file_name(shard: int, array: int) -> str:
    return f"{shard:05}-{array}.bin"


def mapped_array(file: BinaryIO, like: Array, rows: int) -> Array:
    memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(memory, like.dtype).reshape(rows, *like.shape[1:])


@contextmanager
def _new_file(path: Path | None = None) -> Iterator[Any]:
    """What matters was flushed before. On a full disk, closing would fail again and hide the first error."""
    file = path.open("xb") if path else tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):
            file.close()


def _append(files: list[Any], batch: Batch) -> None:
    for file, array in zip(files, batch.arrays, strict=True):
        data = array.reshape(-1).view(np.uint8).data
        for start in range(0, len(data), _WRITTEN_AT_ONCE):
            file.write(data[start : start + _WRITTEN_AT_ONCE])


def spooled(batches: Iterator[Batch], legend: Legend) -> Store:
    """In temporary files that have no name, and so go with the store or the process."""
    files: list[BinaryIO] = []
    rows, like = 0, None
    with ExitStack() as stack:
        for batch in stack.enter_context(Prefetch(batches)):
            with _temporary_space():
                files = files or [stack.enter_context(_new_file()) for _ in batch.arrays]
                _append(files, batch)
            rows, like = rows + len(batch), batch
        if like is None:
            raise _no_rows()
        with _temporary_space():
            for file in files:
                file.flush()
            arrays = [mapped_array(file, own, rows) for file, own in zip(files, like.arrays, strict=True)]
    return Store([like.holding(arrays)], legend)


@contextmanager
def _temporary_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AdamasError(
            f"Cannot keep the transformed rows in a temporary file: {error.strerror or error}. "
            "Set TMPDIR to a folder with room for them, or prepare shards."
        ) from None


def _no_rows() -> AdamasError:
    return AdamasError("There are no rows, or the pipeline keeps none.")


def check_destination(folder: Path, overwrite: bool) -> None:
    """Only shards are ever replaced."""
    with _writing(folder):
        if not os.access(folder.parent, os.W_OK) or not folder.parent.is_dir():
            raise OSError(f"{folder.parent} is not a folder that you can write in")
        names = [path.name for path in folder.iterdir()] if folder.exists() else []
        if folder.exists() and folder.samefile(os.curdir):
            raise OSError("it is the working folder, which cannot be replaced. Name a new one")
        is_ours = MANIFEST in names and _is_ours(folder / MANIFEST)
        if strangers := [name for name in names if not is_ours or not _OWN_FILE.fullmatch(name)]:
            raise OSError(f"it holds {min(strangers)!r}, which is no shard. Name a new folder")
        if names and not overwrite:
            raise OSError("it holds shards already. To replace them, use overwrite=True (--overwrite)")


def _is_ours(manifest: Path) -> bool:
    with manifest.open("rb") as file:
        return FORMAT.encode() in file.read(100)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AdamasError(f"Cannot write shards to {folder}: {error.strerror or error}.") from None


def write(batches: Iterable[Batch], legend: Legend, folder: Path, overwrite: bool) -> None:
    """Under another name until all is on the disk."""
    draft, old = (
        folder.with_name(f".{folder.name[:40]}.{secrets.token_hex(6)}.{end}") for end in ("part", "old")
    )
    try:
        with _writing(folder):
            draft.mkdir()
        manifest = _write_arrays(batches, draft, folder) | legend.to_json()
        check_destination(folder, overwrite)
        with _writing(folder):
            with (draft / MANIFEST).open("xb") as file:
                file.write(_compact(manifest | {"checksum": checksum(manifest)}))
                _sync(file)
            if folder.exists():
                folder.rename(old)
            try:
                draft.rename(folder)
            finally:
                if old.exists() and not folder.exists():
                    old.rename(folder)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _write_arrays(batches: Iterable[Batch], draft: Path, folder: Path) -> dict[str, Any]:
    counts: list[int] = []
    digest, like, room = Digest(), None, 0
    with ExitStack() as stack:
        files: list[BinaryIO] = []
        for like in batches:
            digest.add(rest := like)
            with _writing(folder):
                while len(rest):
                    if not room:
                        names = [file_name(len(counts), place) for place in range(len(like.arrays))]
                        files = [stack.enter_context(_new_file(draft / name)) for name in names]
                        room = max(SHARD_BYTES // sum(array[:1].nbytes for array in like.arrays), 1)
                        counts.append(0)
                    _append(files, part := rest[:room])
                    counts[-1], rest, room = counts[-1] + len(part), rest[room:], room - len(part)
                    for file in () if room else files:
                        _sync(file)
                        file.close()
        with _writing(folder):
            for file in files if room else ():
                _sync(file)
    if like is None:
        raise _no_rows()
    places = like.holding(np.array(place) for place in range(len(like.arrays)))
    return {
        "format": FORMAT,
        "version": VERSION,
        "arrays": [{"dtype": array.dtype.name, "shape": list(array.shape[1:])} for array in like.arrays],
        **{name: mapped(getattr(places, name), int) for name in ("x", "y", "weights")},
        "rows": counts,
        "sha256": str(digest),
    }
