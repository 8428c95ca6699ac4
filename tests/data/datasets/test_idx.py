import gzip
import tracemalloc

import numpy as np
import pytest

from adamas.data.datasets import load
from adamas.errors import AdamasError
from tests.data.dataset_files import (
    DIGITS,
    TEST_IMAGES,
    TEST_LABELS,
    TRAIN_IMAGES,
    TRAIN_LABELS,
    assert_loaded,
    flip,
    gzip_bomb,
    idx_bytes,
    idx_files,
    idx_header,
    write,
)

PACKED, PLAIN = idx_files(), idx_files(pack=bytes)


@pytest.mark.parametrize("files", [PACKED, PLAIN], ids=["gzipped", "plain"])
@pytest.mark.parametrize(
    "spell",
    [
        lambda name: name,
        lambda name: name.removesuffix(".gz"),
        lambda name: name.replace("-idx", ".idx"),
        lambda name: name.replace("-idx", ".idx").removesuffix(".gz"),
        lambda name: name.replace("-", "_").upper(),
    ],
)
def test_usual_names_load_whether_or_not_the_content_is_gzipped(tmp_path, files, spell):
    write(tmp_path, {spell(name): content for name, content in files.items()})
    assert_loaded(load("mnist", str(tmp_path)), DIGITS)


def test_each_name_finds_its_own_torchvision_folder(tmp_path):
    write(tmp_path / "MNIST/raw", PACKED)
    write(tmp_path / "FashionMNIST/raw", idx_files(DIGITS[::-1]))
    assert_loaded(load("mnist", tmp_path), DIGITS)
    assert_loaded(load("mnist", tmp_path / "MNIST"), DIGITS)
    assert_loaded(load("fashion-mnist", tmp_path), DIGITS[::-1])


def test_files_of_different_folders_are_not_mixed(tmp_path):
    write(tmp_path / "MNIST/raw", {name: PACKED[name] for name in (TRAIN_IMAGES, TRAIN_LABELS, TEST_IMAGES)})
    write(tmp_path, {TEST_LABELS: PACKED[TEST_LABELS]})
    with pytest.raises(AdamasError, match=f"Expected {TEST_LABELS} in .*raw, but it holds {TEST_IMAGES}"):
        load("mnist", tmp_path)


def test_a_folder_named_like_a_file_is_passed_over(tmp_path):
    (write(tmp_path, PACKED) / "train-images-idx3-ubyte").mkdir()
    assert_loaded(load("mnist", tmp_path), DIGITS)


FAULTS = {
    "empty": (TRAIN_IMAGES, b"", "00 00 08 03, but it is empty"),
    "web page": (TRAIN_IMAGES, b"<!DOCTYPE html>", "like a web page"),
    "floats": (TRAIN_IMAGES, b"\0\0\x0d\x03" + PLAIN[TRAIN_IMAGES][4:], "starts with 00 00 0d 03"),
    "labels for images": (TRAIN_IMAGES, PACKED[TRAIN_LABELS], "holds labels.*swapped"),
    "images for labels": (TEST_LABELS, PACKED[TEST_IMAGES], "holds images.*swapped"),
    "short header": (TEST_IMAGES, PLAIN[TEST_IMAGES][:9], "header of 16 bytes, but it ends after 9"),
    "short body": (TEST_IMAGES, PLAIN[TEST_IMAGES][:-1], "5 images in 3,920 bytes, but only 3,919"),
    "long body": (TEST_LABELS, PLAIN[TEST_LABELS] + b"\0", "5 labels in 5 bytes, but more follow"),
    "short gzip": (TRAIN_IMAGES, PACKED[TRAIN_IMAGES][:-4], "truncated"),
    "changed pixel": (TRAIN_IMAGES, flip(PACKED[TRAIN_IMAGES], 5000), "damaged"),
    "broken deflate": (TRAIN_IMAGES, PACKED[TRAIN_IMAGES][:10] + b"\xff" * 99, "damaged"),
    "other split's labels": (TRAIN_LABELS, PACKED[TEST_LABELS], "12 images.*5 labels"),
    "label ten": (TEST_LABELS, idx_bytes(np.array([0, 9, 10, 1, 255])), "Row 2 .* label 10.*0 to 9"),
    "other size": (TEST_IMAGES, idx_bytes(np.zeros((5, 32, 32))), r"\(28, 28\).*\(32, 32\)"),
    "no rows": (TEST_IMAGES, idx_header(0, 28, 28), "holds none"),
    "huge count": (TRAIN_IMAGES, idx_header(2**32 - 1, 28, 28), "4,294,967,295 images.*256 MiB"),
    "huge sides": (TRAIN_IMAGES, idx_header(2**31, 2**31, 4), "256 MiB"),
    "bomb": (TRAIN_IMAGES, gzip_bomb(idx_header(12, 28, 28), 4096), "more follow"),
    "honest bomb": (TRAIN_IMAGES, gzip_bomb(idx_header(2**22, 28, 28), 3136), "256 MiB"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_file_is_named_with_its_fault(tmp_path, fault):
    name, content, message = FAULTS[fault]
    with pytest.raises(AdamasError, match=message) as caught:
        load("mnist", write(tmp_path, PACKED | {name: content}))
    assert str(tmp_path / name) in str(caught.value)


@pytest.mark.parametrize("files", [PACKED, PLAIN], ids=["gzipped", "plain"])
def test_a_file_cut_at_any_byte_is_refused(tmp_path, files):
    for length in range(len(files[TEST_LABELS])):
        with pytest.raises(AdamasError, match=TEST_LABELS):
            load("mnist", write(tmp_path, files | {TEST_LABELS: files[TEST_LABELS][:length]}))


@pytest.mark.slow
def test_published_mnist_loads_with_no_second_copy(shared_data):
    tracemalloc.start()
    try:
        (x_train, y_train), (x_test, y_test) = load("mnist", shared_data / "mnist")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (x_train.shape, x_test.shape) == ((60_000, 28, 28, 1), (10_000, 28, 28, 1))
    assert (y_train[:5].tolist(), y_test[:5].tolist()) == ([5, 0, 4, 1, 9], [7, 2, 1, 0, 4])
    assert x_test.tobytes() == gzip.decompress((shared_data / "mnist" / TEST_IMAGES).read_bytes())[16:]
    assert peak < 1.1 * (x_train.nbytes + x_test.nbytes)
