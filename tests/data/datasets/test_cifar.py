import gzip
import tarfile
import tracemalloc

import numpy as np
import pytest

from adamas.data.datasets import load, reading
from adamas.errors import AdamasError
from tests.data.dataset_files import (
    ARCHIVE,
    PHOTOS,
    assert_loaded,
    cifar_files,
    flip,
    gzip_bomb,
    random_split,
    tar_bytes,
    write,
)

FILES = cifar_files()
TAR = tar_bytes(FILES | {"readme.html": b"<html>", "._test_batch.bin": b"resource fork"})
TAR_GZ = gzip.compress(TAR)
BATCH = "data_batch_4.bin"
INCOMPLETE = {name: content for name, content in FILES.items() if name != BATCH}


@pytest.mark.parametrize("subfolder", [".", "cifar-10-batches-bin"])
def test_loose_batches_of_unequal_sizes_load_in_order(tmp_path, subfolder):
    write(tmp_path / subfolder, FILES)
    assert_loaded(load("cifar10", tmp_path), PHOTOS)


def test_colour_planes_become_the_last_axis(tmp_path):
    record = bytes([7]) + bytes(range(32)) * 32 + bytes([100]) * 1024 + bytes([200]) * 1024
    _, (images, labels) = load("cifar10", write(tmp_path, FILES | {"test_batch.bin": record}))
    assert (images[0, 2, 5].tolist(), labels.tolist()) == ([5, 100, 200], [7])


@pytest.mark.parametrize("name", [ARCHIVE, "cifar-10-binary.tar"])
def test_the_archive_is_read_without_extracting(tmp_path, name):
    write(tmp_path, {name: TAR_GZ if name == ARCHIVE else TAR})
    assert_loaded(load("cifar10", tmp_path), PHOTOS)
    assert_loaded(load("cifar10", tmp_path / name), PHOTOS)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_half_extracted_archive_is_read_from_the_archive(tmp_path):
    assert_loaded(load("cifar10", write(tmp_path, INCOMPLETE | {ARCHIVE: TAR_GZ})), PHOTOS)


@pytest.mark.slow
def test_full_batches_load_with_no_second_copy(tmp_path):
    images, labels = random_split(10_000, (32, 32, 3))
    batch = cifar_files((PHOTOS[0], (images, labels)))["test_batch.bin"]
    write(tmp_path, {"test_batch.bin": batch})
    for number in range(1, 6):
        (tmp_path / f"data_batch_{number}.bin").hardlink_to(tmp_path / "test_batch.bin")
    tracemalloc.start()
    try:
        (x_train, y_train), (x_test, _) = load("cifar10", tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(x_train[40_000:], images)
    assert np.array_equal(y_train, np.tile(labels, 5))
    assert peak < 1.05 * (x_train.nbytes + x_test.nbytes)


@pytest.mark.parametrize("archived", [False, True], ids=["loose", "archived"])
@pytest.mark.parametrize(
    ("files", "message"),
    [
        (INCOMPLETE, f"Expected {BATCH} in"),
        (FILES | {BATCH: b""}, "is empty"),
        (FILES | {BATCH: FILES[BATCH][:-1]}, "records of 3,073 bytes, but it holds 24,583 bytes"),
        (FILES | {BATCH: bytes(3073) + bytes([10]) * 3073}, "Row 1 .* label 10"),
    ],
    ids=["missing", "empty", "truncated", "label ten"],
)
def test_a_faulty_batch_is_named_with_its_fault(tmp_path, files, message, archived):
    write(tmp_path, {ARCHIVE: tar_bytes(files)} if archived else files)
    with pytest.raises(AdamasError, match=message) as caught:
        load("cifar10", tmp_path)
    assert BATCH in str(caught.value)


def test_a_batch_over_the_published_size_is_refused(tmp_path):
    with pytest.raises(AdamasError, match=f"{BATCH} is over the limit.*10,000 records"):
        load("cifar10", write(tmp_path, FILES | {BATCH: gzip_bomb(b"", 4096)}))


def header_claiming(size, kind=tarfile.REGTYPE):
    entry = tarfile.TarInfo("padding")
    entry.size, entry.type = size, kind
    return entry.tobuf()


ARCHIVE_FAULTS = {
    "empty": (b"", "expected a tar archive"),
    "web page": (b"<html>" * 200, "expected a tar archive"),
    "short gzip": (TAR_GZ[:-2], "truncated"),
    "short tar": (TAR[:100_000], "truncated"),
    "changed pixel": (flip(TAR_GZ, 100_000), "damaged"),
    "wrong checksum after padding": (flip(gzip.compress(TAR + bytes(2**20)), -6), "damaged"),
    "pickled version": (tar_bytes({"data_batch_1": b"\x80\x02"}), "binary version"),
    "repeated batch": (tar_bytes(FILES | {f"old/{BATCH}": FILES[BATCH]}), f"one {BATCH}.*several"),
    "huge entry": (gzip_bomb(header_claiming(2**32), 4096), "4,294,967,296 bytes.*256 MiB"),
    "many entries": (header_claiming(0) * 101, "100 entries"),
    "chained long names": (header_claiming(0, tarfile.GNUTYPE_LONGNAME) * 2000, "damaged"),
}


@pytest.mark.parametrize("fault", ARCHIVE_FAULTS)
def test_a_faulty_archive_is_named_with_its_fault(tmp_path, fault):
    content, message = ARCHIVE_FAULTS[fault]
    with pytest.raises(AdamasError, match=message) as caught:
        load("cifar10", write(tmp_path, {ARCHIVE: content}))
    assert str(tmp_path / ARCHIVE) in str(caught.value)


@pytest.mark.parametrize(
    "start", [TAR, header_claiming(2**32, tarfile.GNUTYPE_LONGNAME)], ids=["padding", "long name"]
)
def test_bytes_outside_the_entries_count_towards_the_limit(tmp_path, monkeypatch, start):
    monkeypatch.setattr(reading, "MAX_BYTES", 2**21)
    with pytest.raises(AdamasError, match="unpacks to more than the limit"):
        load("cifar10", write(tmp_path, {ARCHIVE: gzip_bomb(start, 4096)}))


def test_a_folder_with_the_pickled_version_is_told_which_version_to_get(tmp_path):
    (tmp_path / "cifar-10-batches-py").mkdir()
    with pytest.raises(AdamasError, match=r"holds cifar-10-batches-py.*binary version"):
        load("cifar10", tmp_path)
