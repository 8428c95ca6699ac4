"""Reading the IDX files of MNIST and Fashion-MNIST.

A file holds two zero bytes, a type code (8 for unsigned bytes), the number of axes, each axis's length
as a big-endian 32-bit integer, and then the values in C order.
"""

import math
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from adamas.data.datasets.folders import find_files, missing_files_error
from adamas.data.datasets.reading import LIMIT, MAX_BYTES, LimitedReader, Split, checked_labels, open_limited
from adamas.errors import AdamasError

TRAIN_FILES = ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz")
TEST_FILES = ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz")
FILES = TRAIN_FILES + TEST_FILES

_MAGIC = {"images": b"\x00\x00\x08\x03", "labels": b"\x00\x00\x08\x01"}
_ROW_SHAPE = {"images": (28, 28), "labels": ()}


def find(folder: Path, torchvision_name: str) -> dict[str, Path]:
    """Return the path of each of `FILES`, in `folder` itself or where torchvision puts it."""
    found = find_files(folder, (f"{torchvision_name}/raw", ".", "raw"), FILES)
    if len(found) < len(FILES):
        raise missing_files_error(folder, FILES, found, advice="The files may be gzipped or unpacked.")
    return found


def read(files: Mapping[str, Path]) -> tuple[Split, Split]:
    """Return the training and test splits, given the path of each of `FILES`."""
    train, test = (_read_split(files[images], files[labels]) for images, labels in (TRAIN_FILES, TEST_FILES))
    return train, test


def _read_split(images_path: Path, labels_path: Path) -> Split:
    images = _read_array(images_path, "images")
    labels = _read_array(labels_path, "labels")
    if len(images) != len(labels):
        raise AdamasError(
            f"Expected a label for each image, but {images_path} holds {len(images):,} images and "
            f"{labels_path} holds {len(labels):,} labels. Are training and test files mixed up?"
        )
    return images.reshape(*images.shape, 1), checked_labels(labels, str(labels_path))


def _read_array(path: Path, kind: str) -> NDArray[np.uint8]:
    with open_limited(path) as stream:
        array = np.empty(_read_shape(stream, path, kind), np.uint8)
        promise = f"its header promises {len(array):,} {kind} in {array.nbytes:,} bytes"
        if (filled := stream.read_into(array)) < array.nbytes:
            raise AdamasError(
                f"{path} is truncated: {promise}, but only {filled:,} follow. Download or copy it again."
            )
        if stream.read(1):
            raise AdamasError(f"{path} is damaged: {promise}, but more follow. Download or copy it again.")
    return array


def _read_shape(stream: LimitedReader, path: Path, kind: str) -> tuple[int, ...]:
    _check_magic(stream.read(4), path, kind)
    row_shape = _ROW_SHAPE[kind]
    lengths = struct.Struct(f">{1 + len(row_shape)}I")
    if len(header := stream.read(lengths.size)) < lengths.size:
        raise AdamasError(
            f"{path} is truncated: expected a header of {4 + lengths.size} bytes, but it ends after "
            f"{4 + len(header)}. Download or copy it again."
        )
    shape: tuple[int, ...] = lengths.unpack(header)
    if (size := math.prod(shape)) > MAX_BYTES:
        raise AdamasError(f"{path} claims {shape[0]:,} {kind} in {size:,} bytes, which is over {LIMIT}.")
    if shape[1:] != row_shape:
        raise AdamasError(f"Expected {kind} of shape {row_shape} in {path}, but they have shape {shape[1:]}.")
    if shape[0] == 0:
        raise AdamasError(f"Expected {kind} in {path}, but its header says that it holds none.")
    return shape


def _check_magic(magic: bytes, path: Path, kind: str) -> None:
    if magic == _MAGIC[kind]:
        return
    actual = f"it starts with {magic.hex(' ')}" if magic else "it is empty"
    if other := next((name for name, known in _MAGIC.items() if magic == known), None):
        actual += f", so it holds {other}. Are the images and labels swapped?"
    elif magic.lstrip().startswith(b"<"):
        actual += ", like a web page. Download it again."
    else:
        actual += "."
    raise AdamasError(
        f"Expected {path} to be an IDX file of {kind}, with magic number {_MAGIC[kind].hex(' ')}, "
        f"but {actual}"
    )
