"""Reading a data set's file, compressed or not, in bounded time and memory."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError

MAX_BYTES = 256 * 2**20
"""The most that one file may unpack to. The largest published one, CIFAR-10's archive, is 176 MiB."""
LIMIT = f"the limit of {MAX_BYTES >> 20} MiB for one file"

# Python inflates into a buffer of its own, so one large read would hold everything twice.
CHUNK_BYTES = 2**18

# The first bytes of each module's format. Modules are imported on use: some Pythons lack bz2 and lzma.
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh\d1AY&SY", "lzma": rb"\xfd7zXZ"}


class Stream:
    """The unpacked bytes of a file, from first to last."""

    def __init__(self, file: io.BufferedIOBase, path: Path) -> None:
        self._file = file
        self._path = path
        self._position = 0

    def read(self, size: int) -> bytes:
        """The next `size` bytes, or fewer if the file ends."""
        chunk = self._file.read(size)
        self._position += len(chunk)
        if self._position > MAX_BYTES:
            raise AdamasError(f"{self._path} unpacks to more than {LIMIT}.")
        return chunk

    def fill(self, array: NDArray[np.uint8]) -> int:
        """Read into a contiguous array until it is full or the file ends, and count the bytes."""
        target = array.reshape(-1).data
        filled = 0
        while chunk := self.read(min(CHUNK_BYTES, len(target) - filled)):
            target[filled : filled + len(chunk)] = chunk
            filled += len(chunk)
        return filled


@contextmanager
def open_stream(path: Path) -> Iterator[Stream]:
    with open_unpacked(path) as file:
        yield Stream(file, path)


@contextmanager
def open_unpacked(path: Path) -> Iterator[io.BufferedIOBase]:
    """Open `path`, and report any failure to read it as an `AdamasError`.

    The content decides whether it is compressed, because browsers unpack a file and keep its name.
    The checksum is at the end: a caller must read that far to know that the bytes were intact.
    """
    kind, damage = None, zlib.error
    try:
        with path.open("rb") as file:
            start = file.peek()
            if kind := next((k for k, magic in _COMPRESSIONS.items() if re.match(magic, start)), None):
                module = _decompressor(kind, path)
                damage = getattr(module, "LZMAError", damage)
                with module.open(file) as unpacked:
                    yield unpacked
            else:
                yield file
    except EOFError:
        raise AdamasError(
            f"{path} is truncated: expected a whole {kind} file, but it stops before its end marker. "
            "Download or copy it again."
        ) from None
    except (gzip.BadGzipFile, damage) as error:
        raise AdamasError(
            f"{path} is damaged: expected an intact {kind} file, but unpacking it failed ({error}). "
            "Download or copy it again."
        ) from None
    except OSError as error:
        raise AdamasError(f"Cannot read {path}: {error.strerror or error}.") from None


def _decompressor(name: str, path: Path) -> ModuleType:
    try:
        return import_module(name)
    except ImportError:
        raise AdamasError(
            f"This Python lacks the module {name}, which {path} needs. Unpack it first."
        ) from None
