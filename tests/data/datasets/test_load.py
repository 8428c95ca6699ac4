import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from adamas.data.datasets import NAMES, load
from adamas.errors import AdamasError
from tests.data.dataset_files import DIGITS, assert_loaded, idx_files, write


def test_every_ten_rows_of_the_sample_hold_each_digit_once():
    for (images, labels), rows in zip(load("mnist-sample"), (4000, 1000), strict=True):
        assert (images.shape, labels.shape) == ((rows, 28, 28, 1), (rows,))
        rounds = labels.reshape(-1, 10)
        assert (np.sort(rounds) == np.arange(10)).all()
        assert len(np.unique(rounds, axis=0)) > 0.9 * len(rounds)


@pytest.mark.slow
def test_the_sample_is_what_its_notice_describes(shared_data):
    (images, labels), _ = load("mnist", shared_data / "mnist")
    source = np.concatenate([np.flatnonzero(labels == digit)[:500] for digit in range(10)])
    random = np.random.RandomState(0)
    order = source[np.concatenate([500 * random.permutation(10) + k for k in range(500)])]
    assert_loaded(load("mnist-sample"), [(images[rows], labels[rows]) for rows in np.split(order, [4000])])


def test_changing_a_result_does_not_change_the_next():
    load("mnist-sample")[0][0][:] = 0
    assert load("mnist-sample")[0][0].any()


def test_the_sample_refuses_a_folder(tmp_path):
    with pytest.raises(AdamasError, match=r"takes no folder.*ask for mnist"):
        load("mnist-sample", tmp_path)


@pytest.mark.parametrize("name", ["cifar100", "../mnist", None, ["mnist"]])
def test_an_unknown_name_lists_the_known_ones(tmp_path, name):
    with pytest.raises(AdamasError, match=", ".join(NAMES)):
        load(name, tmp_path)


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist", "cifar10"])
@pytest.mark.parametrize(
    ("folder", "message"),
    [("absent", "does not exist"), ("file", "is not a folder"), ("empty", "holds nothing")],
)
def test_a_wrong_folder_is_named(tmp_path, name, folder, message):
    (tmp_path / "file").touch()
    (tmp_path / "empty").mkdir()
    with pytest.raises(AdamasError, match=message) as caught:
        load(name, tmp_path / folder)
    assert str(tmp_path / folder) in str(caught.value)


@pytest.mark.parametrize("method", ["open", "iterdir"])
def test_a_refused_permission_is_reported(tmp_path, monkeypatch, method):
    def refuse(path, *args):
        raise PermissionError(13, "Permission denied", str(path))

    write(tmp_path, idx_files())
    with monkeypatch.context() as patch:
        patch.setattr(Path, method, refuse)
        with pytest.raises(AdamasError, match=r"Cannot read .*Permission denied"):
            load("mnist", tmp_path)


@pytest.mark.parametrize("folder", [3, "a\0b"])
def test_a_folder_that_is_no_path_is_refused(folder):
    with pytest.raises(AdamasError, match="path of a folder"):
        load("mnist", folder)


def test_a_tilde_means_the_home_folder(tmp_path, monkeypatch):
    write(tmp_path / "digits", idx_files())
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert_loaded(load("mnist", "~/digits"), DIGITS)


@pytest.mark.slow
def test_loading_without_a_download_imports_no_http_library():
    code = (
        "import sys; from adamas.data.datasets import load; load('mnist-sample');"
        "assert not {'pooch', 'requests'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
