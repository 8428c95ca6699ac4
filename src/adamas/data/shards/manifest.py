"""The JSON file that describes a folder of shards. Anyone may have written it, so every field is checked."""

import hashlib
import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from adamas import untrusted
from adamas.data.batches import Batch, leaves, map_arrays
from adamas.data.preprocessing import Preprocessing
from adamas.errors import AdamasError
from adamas.untrusted import field, list_of

MANIFEST = "shards.json"
FORMAT = "adamas shards"
VERSION = 1
MAX_ARRAYS = 256
MAX_SHARDS = 100_000
MAX_MANIFEST_BYTES = 64 << 20
_PARTS = ("x", "y", "weights")
_DTYPES = (
    "bool",
    "float32",
    "float64",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


@dataclass(frozen=True)
class Manifest:
    layout: Batch
    """A batch with no rows, which has the structure, types and row shapes of the stored arrays."""
    counts: list[int]
    """The number of rows in each shard."""
    preprocessing: Preprocessing
    digest: str
    """The `RowDigest` of all rows."""

    def to_bytes(self) -> bytes:
        arrays = self.layout.arrays
        indices = self.layout.with_arrays(range(len(arrays)))
        record = {
            "format": FORMAT,
            "version": VERSION,
            "arrays": [{"dtype": array.dtype.name, "shape": list(array.shape[1:])} for array in arrays],
            **{part: getattr(indices, part) for part in _PARTS},
            "rows": self.counts,
            "sha256": self.digest,
            **self.preprocessing.to_json(),
        }
        return _compact_json(record | {"checksum": checksum(record)})

    @staticmethod
    def parse(text: bytes) -> "Manifest":
        if len(text) > MAX_MANIFEST_BYTES:
            raise AdamasError(f"{MANIFEST} is past the limit of {MAX_MANIFEST_BYTES >> 20} MiB.")
        record = untrusted.parse(text)
        if field(record, "format", str) != FORMAT or (version := field(record, "version", int)) < 1:
            raise AdamasError(f"{MANIFEST} does not describe shards.")
        if version > VERSION:
            raise AdamasError(f"they are of format version {version}, not {VERSION}. Upgrade Adamas.")
        if record.pop("checksum", None) != checksum(record):
            raise AdamasError(f"{MANIFEST} was altered. Prepare or copy them again.")
        layout = _parse_layout(record)
        counts = list_of(record, "rows", int, MAX_SHARDS)
        if min(counts, default=0) < 1:
            raise AdamasError("a shard has no rows.")
        return Manifest(layout, counts, Preprocessing.from_json(record), field(record, "sha256", str))


def checksum(record: dict[str, Any]) -> str:
    """Return the SHA-256 of a JSON object."""
    return hashlib.sha256(_compact_json(record)).hexdigest()


def _compact_json(record: dict[str, Any]) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode()


def _parse_layout(record: dict[str, Any]) -> Batch:
    arrays = []
    for entry in list_of(record, "arrays", dict, MAX_ARRAYS):
        dtype, shape = field(entry, "dtype", str), list_of(entry, "shape", int, 8)
        if dtype not in _DTYPES or min(shape, default=1) < 1 or math.prod(shape) >= 2**31:
            raise AdamasError(f"there can be no array of {dtype[:20]!r} with rows of shape {shape}.")
        arrays.append(np.empty((0, *shape), np.dtype(dtype).newbyteorder("<")))
    # An index may be any JSON value here, so each is compared as text.
    indices = Batch(*(map_arrays(record.get(part), lambda index: np.array(str(index))) for part in _PARTS))
    is_in_order = list(map(str, indices.arrays)) == list(map(str, range(len(arrays))))
    if not is_in_order or not leaves(indices.x) or (indices.y is not None and not leaves(indices.y)):
        raise AdamasError("x, y and weights must number the arrays in turn.")
    return indices.with_arrays(arrays)
