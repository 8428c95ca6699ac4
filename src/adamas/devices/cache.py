"""The cache of compiled kernels and of measured choices, in memory and on disk.

It only ever saves time: any failure to read or write it counts as a miss.
"""

import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from adamas._version import __version__
from adamas.files import cache_folder, replacing

_MAX_ENTRIES_IN_MEMORY = 1024
_MAX_ENTRIES_ON_DISK = 20_000
_CHECKSUM_BYTES = 32

_recent: OrderedDict[str, bytes] = OrderedDict()

building = threading.RLock()
"""The lock to hold while compiling, so that no two threads compile the same kernel and none forks."""


@cache
def _generator_digest() -> bytes:
    """Return a digest of the source that generates code, so that an edit to it never meets a stale kernel."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256(__version__.encode())
    for folder in ("graph", "compiler", "kernels", "devices"):
        for file in sorted((package / folder).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.digest()


def key_for(description: bytes) -> str:
    """Return the key for an entry, given everything that it depends on other than Adamas's own source."""
    return hashlib.sha256(_generator_digest() + description).hexdigest()[:40]


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """Return the entry under `key`. If there is none, call `build` to make it, and store that."""
    entry = _recent.pop(key, None)
    if entry is None:
        entry = _read(key)
    return store(key, build()) if entry is None else _remember(key, entry)


def fetch_in_memory(key: str, build: Callable[[], bytes]) -> bytes:
    """Like `fetch`, for an entry that is not worth a file."""
    entry = _recent.pop(key, None)
    return _remember(key, build() if entry is None else entry)


def store(key: str, entry: bytes) -> bytes:
    """Store an entry in place of any earlier one, and return it."""
    _write(key, entry)
    return _remember(key, entry)


def _remember(key: str, entry: bytes) -> bytes:
    _recent[key] = entry  # Each of these operations is atomic, so threads need no lock.
    if len(_recent) > _MAX_ENTRIES_IN_MEMORY:
        _recent.popitem(last=False)
    return entry


def _checksum(key: str, entry: bytes) -> bytes:
    return hashlib.sha256(key.encode() + entry).digest()


def _read(key: str) -> bytes | None:
    try:
        stored = (cache_folder() / "kernels" / key).read_bytes()
    except (OSError, RuntimeError):  # RuntimeError: the user has no home folder.
        return None
    entry = stored[_CHECKSUM_BYTES:]
    return entry if stored[:_CHECKSUM_BYTES] == _checksum(key, entry) else None


def _write(key: str, entry: bytes) -> None:
    with suppress(OSError, RuntimeError):
        folder = cache_folder() / "kernels"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(folder / key, durable=False) as file:
            file.write(_checksum(key, entry) + entry)
        if key.startswith("00"):  # Listing the folder is slow, so one write in 256 does it.
            for stale in sorted(folder.iterdir(), key=os.path.getmtime)[:-_MAX_ENTRIES_ON_DISK]:
                stale.unlink()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=building.acquire, after_in_parent=building.release, after_in_child=building.release
    )
