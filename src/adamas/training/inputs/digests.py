"""Digests of what a fit is given: for a checkpoint to keep, and for ranks to compare."""

import hashlib
import json
import mmap
import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from adamas.devices.base import Array
from adamas.process_group import ProcessGroup

DIGEST = "sha256 "
_SAMPLED_ROWS = 256


def digest(record: object, arrays: Iterable[Array | None] = ()) -> str:
    found = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for array in arrays:
        found.update(b"none" if array is None else f"{array.dtype.name}{array.shape}".encode())
        found.update(b"" if array is None else array.reshape(-1).view("u1").data)
    return DIGEST + found.hexdigest()


def quick_digest(record: object, arrays: Iterable[Array | None] = ()) -> str:
    """For ranks, which differ only by mistake."""
    return digest([record, *(None if array is None else _summary(array) for array in arrays)])


def _summary(array: Array) -> list[object]:
    return [array.dtype.name, array.shape, zlib.crc32(array.reshape(-1).view("u1").data)]


def sampled(x: Sequence[Array], ranks: ProcessGroup) -> list[Array]:
    """A few rows of each input that any rank has as a mapped file, of which it is to read only its share."""
    found = ranks.gather("looking for mapped files", [_is_mapped(array) for array in x])
    return [
        array[np.linspace(0, len(array) - 1, min(len(array), _SAMPLED_ROWS)).astype(np.intp)]
        if any(are_mapped)
        else array
        for array, *are_mapped in zip(x, *found, strict=True)
    ]


def _is_mapped(array: object) -> bool:
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)
