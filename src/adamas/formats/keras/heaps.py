"""HDF5 keeps text in heaps with no checksum, and never returns from one in which an entry has no length."""

import io
import struct
from typing import Any, BinaryIO

_SIGNATURE = b"GCOL\x01"
_HEADER = struct.Struct("<H6xQ")
"""An entry's number and size. The heap's own header has its size in the same place."""


class CheckedHeaps(io.RawIOBase):
    """A file that checks each heap as the library is about to read it."""

    def __init__(self, source: BinaryIO, size: int) -> None:
        self._source, self._size = source, size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._source.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        start = self._source.tell()
        if self._source.read(len(_SIGNATURE)) == _SIGNATURE and not self._is_sound(start):
            raise OSError(f"the entries of the heap at byte {start:,} do not fill it")
        self._source.seek(start)
        return int(self._source.readinto(buffer))  # type: ignore[attr-defined]

    def _is_sound(self, start: int) -> bool:
        place = start + _HEADER.size
        if place > self._size or (end := start + self._header(start)[1]) > self._size:
            return False
        while place + _HEADER.size <= end:
            number, size = self._header(place)
            if not number:  # The free space comes last, and its size counts its header.
                return place + size == end
            place += _HEADER.size + size + -size % 8
        return place <= end

    def _header(self, place: int) -> tuple[int, ...]:
        self._source.seek(place)
        return _HEADER.unpack(self._source.read(_HEADER.size))
