"""Reading an HDF5 file that anyone may have written.

Links, external storage and filters are refused, so that no other file is opened and no array is larger than
its bytes in this one.
"""

import io
import itertools
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import h5py
import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError
from adamas.formats.keras.compatibility import printable

MAX_OBJECTS = 200_000
MAX_PATH = 2_000
MAX_NAMES = 20_000

_HEAP_SIGNATURE = b"GCOL\x01"
_HEAP_HEADER = struct.Struct("<H6xQ")
"""The number and the size of an entry of a heap. The heap's own header has its size at the same offset."""


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, LookupError, ValueError, TypeError, OverflowError, MemoryError) as error:
        fault = "truncated" if "truncated" in str(error) else "damaged"
        raise AdamasError(f"it is {fault}: HDF5 says {printable(error)!r}.") from None


class Hdf5File:
    """An open file's groups and arrays, by path.

    Paths use "/", also where Keras on Windows wrote a backslash.
    """

    def __init__(self, source: BinaryIO, size: int) -> None:
        self.size = size
        self.groups: dict[str, Any] = {}
        self.arrays: dict[str, Any] = {}
        with _explaining_errors():
            self._file = h5py.File(_HeapCheckingFile(source, size), "r")
            try:
                self._walk()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._file.close()

    def _walk(self) -> None:
        pending = [("", self._file)]
        seen = {self._file["/"].id}
        count = 0
        for path, group in pending:
            self.groups[path] = group
            count += len(group)
            if count > MAX_OBJECTS or len(path) > MAX_PATH:
                raise AdamasError(
                    f"it is past the limits of {MAX_OBJECTS:,} HDF5 objects and {MAX_PATH:,} characters in "
                    "a path."
                )
            for name in group:
                if not isinstance(name, str):
                    raise AdamasError(f"it is damaged: the name {name!r:.60} is not UTF-8 text.")
                item_path = f"{path}/{name}".lstrip("/").replace("\\", "/")
                if group.id.links.get_info(name.encode()).type != h5py.h5l.TYPE_HARD:
                    raise _not_from_keras(item_path, "is a link to another place or file")
                if (item := group[name]).id in seen:
                    raise _not_from_keras(item_path, "is a second link to one object")
                seen.add(item.id)
                if isinstance(item, h5py.Group):
                    pending.append((item_path, item))
                elif isinstance(item, h5py.Dataset):
                    _check_storage(item_path, item)
                    self.arrays[item_path] = item

    def _attribute(self, path: str, name: str, max_count: int) -> list[str] | None:
        """Return the strings in an attribute of a group, or None if there is no such attribute."""
        with _explaining_errors():
            if path not in self.groups or name not in (attributes := self.groups[path].attrs):
                return None
            attribute = attributes.get_id(name)
            if not (count := math.prod((0,) if attribute.shape is None else attribute.shape)):
                return []
            if count > max_count or h5py.check_string_dtype(attribute.dtype) is None:
                raise AdamasError(f"it is damaged: its {name} must be text, in at most {max_count:,} pieces.")
            return [
                t.decode() if isinstance(t, bytes) else str(t) for t in np.ravel(attributes[name]).tolist()
            ]

    def text(self, name: str) -> str | None:
        """Return a text attribute of the root group, or None."""
        return next(iter(self._attribute("", name, 1) or ()), None)

    def names(self, path: str, name: str) -> list[str]:
        """Return a group's list of names, which Keras splits into numbered attributes if it is long."""
        if (names := self._attribute(path, name, MAX_NAMES)) is not None:
            return names
        pieces = (self._attribute(path, f"{name}{number}", MAX_NAMES) for number in itertools.count())
        return [text for piece in itertools.takewhile(bool, pieces) for text in piece or ()]

    def stored_bytes(self, path: str, shape: tuple[int, ...], title: str) -> int:
        """Return an array's size in the file, and raise unless it holds numbers of this shape."""
        with _explaining_errors():
            array = self.arrays[path]
            if array.shape != shape:
                raise AdamasError(f"it is damaged: {title} must have shape {shape}, but has {array.shape}.")
            if array.dtype.kind not in "fiu" and not (array.dtype.kind == "V" and _is_bfloat16(array)):
                raise AdamasError(f"{title} must hold real numbers, but holds {printable(array.dtype)}.")
            size = int(array.id.get_storage_size())
            if not array.nbytes <= size <= self.size:
                raise AdamasError(
                    f"it is damaged: {title} needs {array.nbytes:,} bytes, but the file holds "
                    f"{min(size, self.size):,}."
                )
            return size

    def floats(self, path: str) -> NDArray[Any]:
        """Read an array as float32."""
        with _explaining_errors(), np.errstate(over="ignore", invalid="ignore"):
            array = np.asarray(self.arrays[path][...])
            if array.dtype.kind == "V":
                array = (array.view("<u2").astype(np.uint32) << 16).view(np.float32)
            return np.asarray(array, np.float32, order="C")


def _is_bfloat16(array: Any) -> bool:
    """Return whether an array is bfloat16, which Keras stores as opaque pairs of bytes with an attribute."""
    is_pair = array.dtype.itemsize == 2 and array.dtype.fields is None
    is_labelled = is_pair and "dtype" in array.attrs and array.attrs.get_id("dtype").shape == ()
    return bool(is_labelled and array.attrs["dtype"] == "bfloat16")


def _check_storage(path: str, array: Any) -> None:
    """Refuse an array that is not plain bytes in this file.

    Even asking for its shape may open other files.
    """
    storage = array.id.get_create_plist()
    if storage.get_layout() == h5py.h5d.VIRTUAL:
        raise _not_from_keras(path, "is a virtual dataset, made of other files")
    if storage.get_external_count():
        raise _not_from_keras(path, "is stored in another file")
    if storage.get_nfilters():
        raise _not_from_keras(path, "is compressed, or needs another filter")


def _not_from_keras(path: str, fault: str) -> AdamasError:
    return AdamasError(
        f"its {printable(path)!r} {fault}. Keras does not write that, and Adamas does not read it. "
        "Save the model again from Keras."
    )


class _HeapCheckingFile(io.RawIOBase):
    """A file that checks each global heap just before the HDF5 library reads it.

    Text is kept in heaps that have no checksum, and the library loops forever on an entry of no length.
    """

    def __init__(self, source: BinaryIO, size: int) -> None:
        self._source, self._size = source, size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._source.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        start = self._source.tell()
        if self._source.read(len(_HEAP_SIGNATURE)) == _HEAP_SIGNATURE and not self._is_valid_heap(start):
            raise OSError(f"the entries of the heap at byte {start:,} do not fill it")
        self._source.seek(start)
        return int(self._source.readinto(buffer))  # type: ignore[attr-defined]

    def _is_valid_heap(self, start: int) -> bool:
        offset = start + _HEAP_HEADER.size
        if offset > self._size or (end := start + self._header(start)[1]) > self._size:
            return False
        while offset + _HEAP_HEADER.size <= end:
            number, size = self._header(offset)
            if not number:  # The free space comes last, and its size counts its header.
                return offset + size == end
            offset += _HEAP_HEADER.size + size + -size % 8
        return offset <= end

    def _header(self, offset: int) -> tuple[int, ...]:
        self._source.seek(offset)
        return _HEAP_HEADER.unpack(self._source.read(_HEAP_HEADER.size))
