"""Small files in the published formats, written without the readers' help."""

import gzip
import io
import struct
import tarfile

import numpy as np

TRAIN_IMAGES, TRAIN_LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"
TEST_IMAGES, TEST_LABELS = "t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"
ARCHIVE = "cifar-10-binary.tar.gz"


def random_split(rows, image_shape):
    random = np.random.default_rng(rows)
    return random.integers(0, 256, (rows, *image_shape), np.uint8), random.integers(0, 10, rows)


DIGITS = random_split(12, (28, 28, 1)), random_split(5, (28, 28, 1))
PHOTOS = random_split(110, (32, 32, 3)), random_split(4, (32, 32, 3))


def idx_header(*shape):
    return struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape)


def idx_bytes(array):
    return idx_header(*array.shape) + array.astype(np.uint8).tobytes()


def idx_files(splits=DIGITS, pack=gzip.compress):
    (x_train, y_train), (x_test, y_test) = splits
    return {
        TRAIN_IMAGES: pack(idx_bytes(x_train[..., 0])),
        TRAIN_LABELS: pack(idx_bytes(y_train)),
        TEST_IMAGES: pack(idx_bytes(x_test[..., 0])),
        TEST_LABELS: pack(idx_bytes(y_test)),
    }


def cifar_records(images, labels):
    planes = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
    return np.column_stack([labels.astype(np.uint8), planes])


def cifar_files(splits=PHOTOS, cuts=(3, 4, 100, 108)):
    batches = np.split(cifar_records(*splits[0]), cuts)
    files = {f"data_batch_{number}.bin": batch.tobytes() for number, batch in enumerate(batches, 1)}
    return files | {"test_batch.bin": cifar_records(*splits[1]).tobytes()}


def tar_bytes(files):
    """The entries go in backwards, since an archive's order need not be the batches' order."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in reversed(files.items()):
            entry = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def gzip_bomb(start, mebibytes):
    return gzip.compress(start) + gzip.compress(bytes(2**20)) * mebibytes


def flip(content, position):
    changed = bytearray(content)
    changed[position] ^= 0xFF
    return bytes(changed)


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def assert_loaded(splits, expected):
    for (images, labels), (expected_images, expected_labels) in zip(splits, expected, strict=True):
        assert (images.dtype, labels.dtype) == (np.uint8, np.int64)
        assert np.array_equal(images, expected_images)
        assert np.array_equal(labels, expected_labels)
        assert all(array.flags.c_contiguous and array.flags.writeable for array in (images, labels))
