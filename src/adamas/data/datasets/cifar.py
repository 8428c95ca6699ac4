"""Reading CIFAR-10's binary batches, loose or in the published archive.

A batch has no header. Each record is a label byte and then the red, green and blue planes of one image.
"""

import tarfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import IO, cast

import numpy as np
from numpy.typing import NDArray

from adamas.data.compression import CHUNK_BYTES
from adamas.data.datasets.folders import find_files, missing_files_error
from adamas.data.datasets.reading import LIMIT, MAX_BYTES, LimitedReader, Split, checked_labels, open_limited
from adamas.errors import AdamasError

ARCHIVE = "cifar-10-binary.tar.gz"
TRAIN_BATCHES = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
TEST_BATCHES = ("test_batch.bin",)
BATCHES = TRAIN_BATCHES + TEST_BATCHES

_SIDE, _CHANNELS = 32, 3
_RECORD_BYTES = 1 + _CHANNELS * _SIDE * _SIDE
_MAX_BATCH_ROWS = 10_000
_MAX_ARCHIVE_ENTRIES = 100
_BINARY_ONLY = "Only CIFAR-10's binary version is read, because the Python version is pickled."


def find(folder: Path) -> dict[str, Path]:
    """Return the path of each of `BATCHES`, or else of the `ARCHIVE`, which may be given for the folder."""
    if folder.name.lower().endswith((".tar.gz", ".tgz", ".tar")):
        return {ARCHIVE: folder}
    batches = find_files(folder, ("cifar-10-batches-bin", "."), BATCHES)
    if len(batches) == len(BATCHES):
        return batches
    if archive := find_files(folder, (".",), (ARCHIVE,)):
        return archive
    raise missing_files_error(folder, BATCHES, batches, advice=f"{ARCHIVE} would serve too. {_BINARY_ONLY}")


def read(files: Mapping[str, Path]) -> tuple[Split, Split]:
    """Return the training and test splits, given what `find` returns."""
    train, test = _SplitReader(TRAIN_BATCHES), _SplitReader(TEST_BATCHES)
    readers = dict.fromkeys(TRAIN_BATCHES, train) | dict.fromkeys(TEST_BATCHES, test)
    if ARCHIVE in files:
        _read_archive(files[ARCHIVE], readers)
    else:
        for name, reader in readers.items():
            with open_limited(files[name]) as stream:
                reader.read_batch(name, stream, str(files[name]))
    return train.finish(), test.finish()


class _SplitReader:
    """A decoder of batches, in any order, straight into the array that is returned.

    An archive is inflated only once, so neither the batches' order nor their sizes are known ahead. Each
    gets a slot of the published size, and `finish` closes the gaps that smaller batches leave.
    """

    def __init__(self, names: tuple[str, ...]) -> None:
        self._starts = {name: slot * _MAX_BATCH_ROWS for slot, name in enumerate(names)}
        self._images = np.empty((len(names) * _MAX_BATCH_ROWS, _SIDE, _SIDE, _CHANNELS), np.uint8)
        self._labels: dict[str, NDArray[np.int64]] = {}

    def read_batch(self, name: str, stream: LimitedReader | IO[bytes], source: str) -> None:
        images = self._images[self._starts[name] :]
        labels = np.empty(_MAX_BATCH_ROWS, np.uint8)
        rows = 0
        while chunk := stream.read(CHUNK_BYTES // _RECORD_BYTES * _RECORD_BYTES):
            _check_size(rows * _RECORD_BYTES + len(chunk), source)
            records = np.frombuffer(chunk, np.uint8).reshape(-1, _RECORD_BYTES)
            block = slice(rows, rows + len(records))
            labels[block] = records[:, 0]
            planes = records[:, 1:].reshape(-1, _CHANNELS, _SIDE, _SIDE)
            # Copy a plane at a time: NumPy's inner loop would otherwise be three bytes long.
            for channel in range(_CHANNELS):
                images[block, :, :, channel] = planes[:, channel]
            rows = block.stop
        if rows == 0:
            raise AdamasError(f"Expected records of {_RECORD_BYTES:,} bytes in {source}, but it is empty.")
        self._labels[name] = checked_labels(labels[:rows], source)

    def finish(self) -> Split:
        rows = 0
        for name, start in self._starts.items():
            count = len(self._labels[name])
            if start != rows:
                self._images[rows : rows + count] = self._images[start : start + count]
            rows += count
        # No view outlives `read_batch`, so the array can shrink in place.
        self._images.resize((rows, _SIDE, _SIDE, _CHANNELS), refcheck=False)
        return self._images, np.concatenate([self._labels[name] for name in self._starts])


def _check_size(size: int, source: str) -> None:
    if size > _MAX_BATCH_ROWS * _RECORD_BYTES:
        raise AdamasError(
            f"{source} is over the limit for a batch: expected at most {_MAX_BATCH_ROWS:,} records "
            f"({_MAX_BATCH_ROWS * _RECORD_BYTES:,} bytes), but more follow."
        )
    if size % _RECORD_BYTES:
        raise AdamasError(
            f"{source} is truncated, or is not a binary batch: expected whole records of "
            f"{_RECORD_BYTES:,} bytes, but it holds {size:,} bytes. Download or copy it again."
        )


def _read_archive(path: Path, readers: Mapping[str, _SplitReader]) -> None:
    unread = dict(readers)
    with open_limited(path) as stream:
        try:
            # In the mode with a bar, tarfile calls nothing but `read`.
            with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|", bufsize=CHUNK_BYTES) as archive:
                for number, entry in enumerate(archive, 1):
                    _check_entry(entry, number, path)
                    name = PurePosixPath(entry.name).name
                    if name in readers and entry.isfile() and (batch := archive.extractfile(entry)):
                        if name not in unread:
                            raise AdamasError(f"Expected one {name} in {path}, but it holds several.")
                        unread.pop(name).read_batch(name, batch, f"{name} in {path}")
        except (tarfile.TarError, RecursionError) as error:  # tarfile recurses along chained headers.
            raise AdamasError(
                f"{path} is truncated or damaged: expected a tar archive, but reading it failed ({error}). "
                "Download or copy it again."
            ) from None
        while stream.read(CHUNK_BYTES):  # Read on to gzip's checksum, which lies past the last entry.
            pass
    if unread:
        raise AdamasError(f"Expected {', '.join(unread)} in {path}, but found no such entry. {_BINARY_ONLY}")


def _check_entry(entry: tarfile.TarInfo, number: int, path: Path) -> None:
    if number > _MAX_ARCHIVE_ENTRIES:
        raise AdamasError(
            f"Expected {len(BATCHES)} batches in {path}, but it holds more than the limit of "
            f"{_MAX_ARCHIVE_ENTRIES} entries."
        )
    if entry.offset_data + entry.size > MAX_BYTES:
        raise AdamasError(
            f"{path} claims {entry.size:,} bytes for {entry.name}, which takes it over {LIMIT}."
        )
