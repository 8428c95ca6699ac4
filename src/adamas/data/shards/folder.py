"""The files of shards: raw little-endian arrays, and a manifest that is written last."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from adamas.data.batches import Batch
from adamas.data.prefetch import Prefetch
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards.mapping import mapped_array
from adamas.data.shards.store import Store
from adamas.errors import AdamasError

VERSION = 1
MANIFEST = "shards.json"
MAX_ARRAYS = 256
FORMAT = "adamas shards"
SHARD_BYTES = 1 << 30
_WRITTEN_AT_ONCE = 1 << 18  # For larger writes Linux seeks huge pages, which made them several times as slow.


def is_shards(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isfile(os.path.join(source, MANIFEST))  # noqa: PTH113, PTH118


def compact(manifest: dict[str, Any]) -> bytes:
    return json.dumps(manifest, separators=(",", ":")).encode()


def checksum(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(compact(manifest)).hexdigest()


def file_name(shard: int, array: int) -> str:
    return f"{shard:05}-{array}.bin"


@contextmanager
def new_file(path: Path | None = None, mode: str = "xb") -> Iterator[Any]:
    """What matters was flushed before. On a full disk, closing would fail again and hide the first error."""
    file = path.open(mode) if path else tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):
            file.close()


def append(files: list[Any], batch: Batch) -> None:
    for file, array in zip(files, batch.arrays, strict=True):
        data = array.reshape(-1).view(np.uint8).data
        for start in range(0, len(data), _WRITTEN_AT_ONCE):
            file.write(data[start : start + _WRITTEN_AT_ONCE])


def spooled(
    batches: Iterator[Batch], preprocessing: Preprocessing, warn: Callable[[], None] = lambda: None
) -> Store:
    """In temporary files that have no name, and so go with the store or the process.

    `warn` comes after the last batch, and may say why there was none.
    """
    files: list[BinaryIO] = []
    rows, like = 0, None
    with ExitStack() as stack:
        for batch in stack.enter_context(Prefetch(batches)):
            with temporary_space():
                files = files or [stack.enter_context(new_file()) for _ in batch.arrays]
                append(files, batch)
            rows, like = rows + len(batch), batch
        warn()
        if like is None:
            raise no_rows()
        with temporary_space():
            for file in files:
                file.flush()
            arrays = [mapped_array(file, own, rows) for file, own in zip(files, like.arrays, strict=True)]
    return Store([like.holding(arrays)], preprocessing)


@contextmanager
def temporary_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AdamasError(
            f"Cannot keep the transformed rows in a temporary file: {error.strerror or error}. "
            "Set TMPDIR to a folder with room for them, or prepare shards."
        ) from None


def no_rows() -> AdamasError:
    return AdamasError("There are no rows, or the pipeline keeps none.")
