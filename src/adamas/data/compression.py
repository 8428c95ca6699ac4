"""Opening a file that may be compressed with gzip, bzip2 or xz."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

from adamas.errors import AdamasError

CHUNK_BYTES = 2**18
"""A good size for one read. Python inflates into its own buffer, so a large read holds everything twice."""

# The first bytes of each module's format. Modules are imported on use: some Pythons lack bz2 and lzma.
_MAGIC_NUMBERS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh\d1AY&SY", "lzma": rb"\xfd7zXZ"}


@contextmanager
def open_unpacked(path: Path) -> Iterator[io.BufferedIOBase]:
    """Open a file to read its unpacked bytes, and turn any failure to read it into an `AdamasError`.

    The content decides whether it is compressed, because browsers unpack a file and keep its name. The
    checksum is at the end, so a caller must read that far to know that the bytes were intact.
    """
    compression, damage_error = None, zlib.error
    try:
        with path.open("rb") as file:
            start = file.peek()
            compression = next(
                (name for name, magic in _MAGIC_NUMBERS.items() if re.match(magic, start)), None
            )
            if compression is None:
                yield file
                return
            module = _import_decompressor(compression, path)
            damage_error = getattr(module, "LZMAError", damage_error)
            with module.open(file) as unpacked:
                yield unpacked
    except EOFError:
        raise AdamasError(
            f"{path} is truncated: expected a whole {compression} file, but it stops before its end marker. "
            "Download or copy it again."
        ) from None
    except (gzip.BadGzipFile, damage_error) as error:
        raise AdamasError(
            f"{path} is damaged: expected an intact {compression} file, but unpacking it failed ({error}). "
            "Download or copy it again."
        ) from None
    except OSError as error:
        raise AdamasError(f"Cannot read {path}: {error.strerror or error}.") from None


def _import_decompressor(name: str, path: Path) -> ModuleType:
    try:
        return import_module(name)
    except ImportError:
        raise AdamasError(
            f"This Python lacks the module {name}, which {path} needs. Unpack it first."
        ) from None
