"""Built kernels, kept on disk. The cache only ever saves time: any failure to use it is a miss."""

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

_MOST_IN_MEMORY = 1024
_MOST_ON_DISK = 20_000
_DIGEST_BYTES = 32

_recent: OrderedDict[str, bytes] = OrderedDict()
_lock = threading.Lock()

building = threading.RLock()
"""One build at a time, so that threads do not compile the same kernels, and no fork comes during one."""


@cache
def _generator_digest() -> bytes:
    """Covers the source that generates code, so that editing it never meets a stale kernel."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256(__version__.encode())
    for folder in ("graph", "compiler", "kernels", "devices"):
        for file in sorted((package / folder).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.digest()


def key_for(description: bytes) -> str:
    return hashlib.sha256(_generator_digest() + description).hexdigest()[:40]


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    with _lock:
        entry = _recent.pop(key, None)
    if entry is None:
        entry = _read(key)
    if entry is None:
        return store(key, build())
    return _remember(key, entry)


def store(key: str, entry: bytes) -> bytes:
    _write(key, entry)
    return _remember(key, entry)


def _remember(key: str, entry: bytes) -> bytes:
    with _lock:
        _recent[key] = entry
        if len(_recent) > _MOST_IN_MEMORY:
            _recent.popitem(last=False)
    return entry


def _seal(key: str, entry: bytes) -> bytes:
    return hashlib.sha256(key.encode() + entry).digest()


def _read(key: str) -> bytes | None:
    try:
        stored = (cache_folder() / "kernels" / key).read_bytes()
    except (OSError, RuntimeError):  # RuntimeError: the user has no home folder.
        return None
    entry = stored[_DIGEST_BYTES:]
    return entry if stored[:_DIGEST_BYTES] == _seal(key, entry) else None


def _write(key: str, entry: bytes) -> None:
    with suppress(OSError, RuntimeError):
        folder = cache_folder() / "kernels"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(folder / key, durable=False) as file:
            file.write(_seal(key, entry) + entry)
        if key.startswith("00"):  # Listing the folder is slow, so one write in 256 does it.
            _trim(folder)


def _trim(folder: Path) -> None:
    oldest_first = sorted(os.scandir(folder), key=lambda file: file.stat().st_mtime)
    for file in oldest_first[:-_MOST_ON_DISK]:
        Path(file.path).unlink()


def _new_lock() -> None:
    """Another thread may have held the lock when this process was forked."""
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)
    os.register_at_fork(
        before=building.acquire, after_in_parent=building.release, after_in_child=building.release
    )
