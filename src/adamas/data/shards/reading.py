"""Opening a folder of shards, whose manifest may be from anyone."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from adamas import untrusted
from adamas.data.batches import Batch, leaves, mapped
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards.folder import (
    FORMAT,
    MANIFEST,
    MAX_ARRAYS,
    VERSION,
    checksum,
    file_name,
    is_shards,
)
from adamas.data.shards.mapping import mapped_array
from adamas.data.shards.store import Store
from adamas.errors import AdamasError
from adamas.untrusted import field, list_of

MAX_SHARDS = 100_000
MAX_MANIFEST_BYTES = 64 << 20
_TYPES = (
    "bool",
    "float32",
    "float64",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


def read(folder: Path) -> Store:
    try:
        if not is_shards(folder):
            why = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
            raise AdamasError(f"{why}. `adamas prepare` makes shards.")
        with (folder / MANIFEST).open("rb") as file:
            like, counts, preprocessing, digest = described(file.read(MAX_MANIFEST_BYTES + 1))
        shards = [open_shard(folder, place, rows, like) for place, rows in enumerate(counts)]
        return Store(shards, preprocessing, digest, str(folder))
    except OSError as error:
        name = f"{Path(error.filename).name}: " if error.filename else ""
        raise AdamasError(f"Cannot read the shards in {folder}: {name}{error.strerror or error}.") from None
    except AdamasError as error:
        raise AdamasError(f"Cannot read the shards in {folder}: {error}") from None


def described(text: bytes) -> tuple[Batch, list[int], Preprocessing, str]:
    """From a manifest: the arrays with no rows, each shard's count of rows, the legend and the digest."""
    if len(text) > MAX_MANIFEST_BYTES:
        raise AdamasError(f"{MANIFEST} is past the limit of {MAX_MANIFEST_BYTES >> 20} MiB.")
    manifest = untrusted.parse(text)
    if field(manifest, "format", str) != FORMAT or (version := field(manifest, "version", int)) < 1:
        raise AdamasError(f"{MANIFEST} does not describe shards.")
    if version > VERSION:
        raise AdamasError(f"they are of format version {version}, not {VERSION}. Upgrade Adamas.")
    if manifest.pop("checksum", None) != checksum(manifest):
        raise AdamasError(f"{MANIFEST} was altered. Prepare or copy them again.")
    like, counts = _layout(manifest), list_of(manifest, "rows", int, MAX_SHARDS)
    if min(counts, default=0) < 1:
        raise AdamasError("a shard has no rows.")
    return like, counts, Preprocessing.from_json(manifest), field(manifest, "sha256", str)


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


def open_shard(folder: Path, place: int, rows: int, like: Batch) -> Batch:
    arrays = []
    for number, own in enumerate(like.arrays):
        with (folder / (name := file_name(place, number))).open("rb") as file:
            size, expected = os.fstat(file.fileno()).st_size, rows * math.prod(own.shape[1:]) * own.itemsize
            if size != expected:
                raise AdamasError(f"{name} has {size:,} bytes, not {expected:,}. Prepare or copy them again.")
            arrays.append(mapped_array(file, own, rows))
    return like.holding(arrays)
