"""Digests of a fit's data and settings. Checkpoints store them, so their values must never change."""

import hashlib
import json
from collections.abc import Iterable, Sequence

from adamas.data.shards.store import ShardStore
from adamas.devices.base import Array

DIGEST_PREFIX = "sha256 "


def digest(record: object, arrays: Iterable[Array | None] = ()) -> str:
    """Return the SHA-256 of a value that JSON can hold, and of some contiguous arrays."""
    sha = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for array in arrays:
        if array is None:
            sha.update(b"none")
        else:
            sha.update(f"{array.dtype.name}{array.shape}".encode())
            sha.update(array.reshape(-1).view("u1").data)
    return DIGEST_PREFIX + sha.hexdigest()


class Digester:
    """Digests all of a feed's data, for a checkpoint. Ranks compare their data with a quicker subclass."""

    def of_arrays(self, arrays: Sequence[Array | None], *, inputs: Sequence[Array] = ()) -> str:
        """Return the digest of `inputs`, followed by `arrays`."""
        return digest(None, [*inputs, *arrays])

    def of_store(self, store: ShardStore) -> str | None:
        return store.digest
