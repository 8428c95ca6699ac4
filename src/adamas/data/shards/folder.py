"""The files of shards: raw little-endian arrays, and a manifest that is written last."""

import json
import math
import mmap
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from adamas import untrusted
from adamas.data.batches import Array, Batch, leaves, mapped
from adamas.data.legend import Legend
from adamas.data.prefetch import Prefetch
from adamas.data.shards.store import Digest, Store
from adamas.errors import AdamasError
from adamas.untrusted import field, list_of

VERSION = 1
MANIFEST = "shards.json"
SHARD_BYTES = 1 << 30
MAX_SHARDS = 100_000
MAX_ARRAYS = 256
MAX_MANIFEST_BYTES = 64 << 20
_FORMAT = "adamas shards"
_TYPES = (
    "bool",
    "float32",
    "float64",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
_OWN_FILE = re.compile(rf"\d+-\d+\.bin|{re.escape(MANIFEST)}")


def is_shards(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isfile(os.path.join(source, MANIFEST))  # noqa: PTH113, PTH118


def _file_name(shard: int, array: int) -> str:
    return f"{shard:05}-{array}.bin"


def _mapped_array(file: BinaryIO, like: Array, rows: int) -> Array:
    memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(memory, like.dtype).reshape(rows, *like.shape[1:])


def _append(files: list[Any], batch: Batch) -> None:
    for file, array in zip(files, batch.arrays, strict=True):
        file.write(array.reshape(-1).view(np.uint8).data)


def spooled(batches: Iterator[Batch], legend: Legend) -> Store:
    """In temporary files that have no name, and so go with the store or the process."""
    files: list[BinaryIO] = []
    rows, like = 0, None
    with ExitStack() as stack:
        for batch in stack.enter_context(Prefetch(batches)):
            with _temporary_space():
                files = files or [stack.enter_context(tempfile.TemporaryFile()) for _ in batch.arrays]
                _append(files, batch)
            rows, like = rows + len(batch), batch
        if like is None:
            raise _no_rows()
        with _temporary_space():
            for file in files:
                file.flush()
            arrays = [_mapped_array(file, own, rows) for file, own in zip(files, like.arrays, strict=True)]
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
        if strangers := [name for name in names if MANIFEST not in names or not _OWN_FILE.fullmatch(name)]:
            raise OSError(f"it holds {min(strangers)!r}, which is no shard. Name a new folder")
        if names and not overwrite:
            raise OSError("it holds shards already. To replace them, use overwrite=True (--overwrite)")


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
                file.write(json.dumps(manifest, separators=(",", ":")).encode())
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
                        names = [_file_name(len(counts), place) for place in range(len(like.arrays))]
                        files = [stack.enter_context((draft / name).open("xb")) for name in names]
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
        "format": _FORMAT,
        "version": VERSION,
        "arrays": [{"dtype": array.dtype.name, "shape": list(array.shape[1:])} for array in like.arrays],
        **{name: mapped(getattr(places, name), int) for name in ("x", "y", "weights")},
        "rows": counts,
        "sha256": str(digest),
    }


def read(folder: Path) -> Store:
    try:
        if not is_shards(folder):
            why = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
            raise AdamasError(f"{why}. `adamas prepare` makes shards.")
        with (folder / MANIFEST).open("rb") as file:
            if len(text := file.read(MAX_MANIFEST_BYTES + 1)) > MAX_MANIFEST_BYTES:
                raise AdamasError(f"{MANIFEST} is past the limit of {MAX_MANIFEST_BYTES >> 20} MiB.")
        manifest = untrusted.parse(text)
        if field(manifest, "format", str) != _FORMAT or (version := field(manifest, "version", int)) < 1:
            raise AdamasError(f"{MANIFEST} does not describe shards.")
        if version > VERSION:
            raise AdamasError(f"they are of format version {version}, not {VERSION}. Upgrade Adamas.")
        like, counts = _layout(manifest), list_of(manifest, "rows", int, MAX_SHARDS)
        if min(counts, default=0) < 1:
            raise AdamasError("a shard has no rows.")
        shards = [_shard(folder, place, rows, like) for place, rows in enumerate(counts)]
        return Store(shards, Legend.from_json(manifest), field(manifest, "sha256", str))
    except OSError as error:
        name = f"{Path(error.filename).name}: " if error.filename else ""
        raise AdamasError(f"Cannot read the shards in {folder}: {name}{error.strerror or error}.") from None
    except AdamasError as error:
        raise AdamasError(f"Cannot read the shards in {folder}: {error}") from None


def _layout(manifest: dict[str, Any]) -> Batch:
    """With no rows."""
    arrays = []
    for record in list_of(manifest, "arrays", dict, MAX_ARRAYS):
        dtype, shape = field(record, "dtype", str), list_of(record, "shape", int, 8)
        if dtype not in _TYPES or min(shape, default=1) < 1 or math.prod(shape) >= 2**31:
            raise AdamasError(f"there can be no array of {dtype[:20]!r} with rows of shape {shape}.")
        arrays.append(np.empty((0, *shape), np.dtype(dtype).newbyteorder("<")))
    places = Batch(
        *(mapped(manifest.get(name), lambda n: np.array(str(n))) for name in ("x", "y", "weights"))
    )
    is_whole = list(map(str, places.arrays)) == list(map(str, range(len(arrays))))
    if not is_whole or not leaves(places.x) or not leaves(places.y):
        raise AdamasError("x, y and weights must number the arrays in turn.")
    return places.holding(arrays)


def _shard(folder: Path, place: int, rows: int, like: Batch) -> Batch:
    arrays = []
    for number, own in enumerate(like.arrays):
        with (folder / (name := _file_name(place, number))).open("rb") as file:
            size, expected = os.fstat(file.fileno()).st_size, rows * math.prod(own.shape[1:]) * own.itemsize
            if size != expected:
                raise AdamasError(f"{name} has {size:,} bytes, not {expected:,}. Prepare or copy them again.")
            arrays.append(_mapped_array(file, own, rows))
    return like.holding(arrays)
