"""Opening a folder of shards: a manifest, and a raw little-endian file for each array of each shard."""

import math
import os
from pathlib import Path

from adamas.data.batches import Batch
from adamas.data.shards.array_files import map_array
from adamas.data.shards.manifest import MANIFEST, MAX_MANIFEST_BYTES, Manifest
from adamas.data.shards.store import MappedStore
from adamas.errors import AdamasError

SHARD_BYTES = 1 << 30
"""The size, over all of its arrays, at which a writer ends a shard."""


def is_shards(source: object) -> bool:
    """Return whether `source` is the path of a folder with a manifest."""
    return isinstance(source, str | os.PathLike) and os.path.isfile(os.path.join(source, MANIFEST))  # noqa: PTH113, PTH118


def file_name(shard: int, array: int) -> str:
    return f"{shard:05}-{array}.bin"


def open_folder(folder: Path) -> MappedStore:
    """Map all the shards of a folder. Their sizes are checked, and their values are not read."""
    try:
        if not is_shards(folder):
            problem = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
            raise AdamasError(f"{problem}. `adamas prepare` makes shards.")
        with (folder / MANIFEST).open("rb") as file:
            manifest = Manifest.parse(file.read(MAX_MANIFEST_BYTES + 1))
        shards = [open_shard(folder, n, rows, manifest.layout) for n, rows in enumerate(manifest.counts)]
        return MappedStore(shards, manifest.preprocessing, manifest.digest, str(folder))
    except OSError as error:
        name = f"{Path(error.filename).name}: " if error.filename else ""
        raise AdamasError(f"Cannot read the shards in {folder}: {name}{error.strerror or error}.") from None
    except AdamasError as error:
        raise AdamasError(f"Cannot read the shards in {folder}: {error}") from None


def open_shard(folder: Path, shard: int, rows: int, layout: Batch) -> Batch:
    """Map the files of one shard, which must have exactly `rows` rows."""
    arrays = []
    for index, like in enumerate(layout.arrays):
        name = file_name(shard, index)
        with (folder / name).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            expected = rows * math.prod(like.shape[1:]) * like.itemsize
            if size != expected:
                raise AdamasError(f"{name} has {size:,} bytes, not {expected:,}. Prepare or copy them again.")
            arrays.append(map_array(file, like, rows))
    return layout.with_arrays(arrays)
