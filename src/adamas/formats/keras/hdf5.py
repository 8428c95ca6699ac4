"""Reading an HDF5 file that anyone may have written. No array is larger than its bytes in the file."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import h5py
import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError
from adamas.formats.keras.findings import printable
from adamas.formats.keras.heaps import CheckedHeaps

MAX_OBJECTS = 200_000
MAX_PATH = 2_000
MAX_NAMES = 20_000


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, LookupError, ValueError, TypeError, OverflowError, MemoryError) as error:
        fault = "truncated" if "truncated" in str(error) else "damaged"
        raise AdamasError(f"it is {fault}: HDF5 says {printable(error)!r}.") from None


class Hdf5:
    """Every group and array by its path, with "/" also where Keras on Windows wrote a backslash."""

    def __init__(self, source: BinaryIO, size: int) -> None:
        self.size = size
        self.groups: dict[str, Any] = {}
        self.arrays: dict[str, Any] = {}
        with _reading():
            self._file = h5py.File(CheckedHeaps(source, size), "r")
            try:
                self._walk()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._file.close()

    def _walk(self) -> None:
        pending, seen, count = [("", self._file)], {self._file["/"].id}, 0
        for path, group in pending:
            self.groups[path] = group
            if (count := count + len(group)) > MAX_OBJECTS or len(path) > MAX_PATH:
                raise AdamasError(
                    f"it is past the limits of {MAX_OBJECTS:,} HDF5 objects and {MAX_PATH:,} characters in "
                    "a path."
                )
            for name in group:
                if not isinstance(name, str):
                    raise AdamasError(f"it is damaged: the name {name!r:.60} is not UTF-8 text.")
                own = f"{path}/{name}".lstrip("/").replace("\\", "/")
                if group.id.links.get_info(name.encode()).type != h5py.h5l.TYPE_HARD:
                    raise _foreign(own, "is a link to another place or file")
                if (item := group[name]).id in seen:
                    raise _foreign(own, "is a second link to one object")
                seen.add(item.id)
                if isinstance(item, h5py.Group):
                    pending.append((own, item))
                elif isinstance(item, h5py.Dataset):
                    _check_storage(own, item)
                    self.arrays[own] = item

    def _attribute(self, path: str, name: str, most: int) -> list[str] | None:
        with _reading():
            if path not in self.groups or name not in (attributes := self.groups[path].attrs):
                return None
            described = attributes.get_id(name)
            if not (count := math.prod((0,) if described.shape is None else described.shape)):
                return []
            if count > most or h5py.check_string_dtype(described.dtype) is None:
                raise AdamasError(f"it is damaged: its {name} must be text, in at most {most:,} pieces.")
            return [
                t.decode() if isinstance(t, bytes) else str(t) for t in np.ravel(attributes[name]).tolist()
            ]

    def text(self, name: str) -> str | None:
        return next(iter(self._attribute("", name, 1) or ()), None)

    def names(self, path: str, name: str) -> list[str]:
        """Keras cuts a long list into numbered attributes."""
        if (whole := self._attribute(path, name, MAX_NAMES)) is not None:
            return whole
        pieces = (self._attribute(path, f"{name}{number}", MAX_NAMES) for number in itertools.count())
        return [each for piece in itertools.takewhile(bool, pieces) for each in piece or ()]

    def stored_bytes(self, path: str, shape: tuple[int, ...], title: str) -> int:
        """Refuse an array that is not numbers of this shape, all of which the file holds."""
        with _reading():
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
        with _reading(), np.errstate(over="ignore", invalid="ignore"):
            array = np.asarray(self.arrays[path][...])
            if array.dtype.kind == "V":
                array = (array.view("<u2").astype(np.uint32) << 16).view(np.float32)
            return np.asarray(array, np.float32, order="C")


def _is_bfloat16(array: Any) -> bool:
    """Keras stores these as opaque pairs of bytes, and names their type beside them."""
    is_pair = array.dtype.itemsize == 2 and array.dtype.fields is None
    return bool(
        is_pair
        and "dtype" in array.attrs
        and array.attrs.get_id("dtype").shape == ()
        and array.attrs["dtype"] == "bfloat16"
    )


def _check_storage(path: str, array: Any) -> None:
    """Before even its shape is asked for, which may open other files."""
    storage = array.id.get_create_plist()
    if storage.get_layout() == h5py.h5d.VIRTUAL:
        raise _foreign(path, "is a virtual dataset, made of other files")
    if storage.get_external_count():
        raise _foreign(path, "is stored in another file")
    if storage.get_nfilters():
        raise _foreign(path, "is compressed, or needs another filter")


def _foreign(path: str, fault: str) -> AdamasError:
    return AdamasError(
        f"its {printable(path)!r} {fault}. Keras does not write that, and Adamas does not read it. "
        "Save the model again from Keras."
    )
