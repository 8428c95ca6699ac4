"""Where Adamas keeps files, and how it writes them so that a reader never sees half of one."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def cache_folder() -> Path:
    """Return the folder for kernels and downloads. It may not exist yet, and may not be writable."""
    if chosen := os.environ.get("ADAMAS_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("adamas", appauthor=False)


def hidden_sibling(path: Path, suffix: str) -> Path:
    """Return an unused, hidden path in the same folder, from which a rename to `path` is atomic."""
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(6)}.{suffix}")


def sync(file: BinaryIO) -> None:
    """Wait until all that was written to the file is on the disk."""
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a new file that takes the place of `path` only once the block has ended without an error.

    `durable` also waits for the disk, so that a power cut cannot leave an empty file under that name.
    """
    path = Path(os.path.realpath(path))  # Write through a link instead of replacing the link.
    draft = hidden_sibling(path, "part")
    try:
        with draft.open("xb") as file:
            yield file
            if durable:
                sync(file)
        with suppress(OSError):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
