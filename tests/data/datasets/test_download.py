import gzip
import hashlib
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from adamas.data.datasets import NAMES, cifar, download, idx, load
from adamas.errors import AdamasError
from tests.data.dataset_files import (
    ARCHIVE,
    DIGITS,
    PHOTOS,
    TEST_IMAGES,
    TRAIN_IMAGES,
    assert_loaded,
    cifar_files,
    flip,
    idx_files,
    tar_bytes,
)

PUBLISHED = download.SOURCES
SERVED = {
    "mnist": idx_files(),
    "fashion-mnist": idx_files(DIGITS[::-1]),
    "cifar10": {ARCHIVE: gzip.compress(tar_bytes(cifar_files()))},
}


class Mirror(BaseHTTPRequestHandler):
    """Serves /behaviour/data set/file."""

    def do_GET(self):
        _, behaviour, name, file = self.path.split("/")
        self.server.requested.append(file)
        content = SERVED[name][file]
        if behaviour == "absent":
            self.send_error(404)
        elif behaviour != "silent":
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write({"good": content, "altered": flip(content, 20), "cut": content[:20]}[behaviour])

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """A local server that stands in for every source, and an empty cache."""

    def use_mirrors(*behaviours):
        sources = {
            name: download.PublishedFiles(
                tuple(f"http://127.0.0.1:{server.server_port}/{each}/{name}/" for each in behaviours),
                {file: hashlib.sha256(content).hexdigest() for file, content in files.items()},
            )
            for name, files in SERVED.items()
        }
        monkeypatch.setattr(download, "SOURCES", sources)

    monkeypatch.setenv("ADAMAS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.requested, server.use_mirrors = [], use_mirrors
        use_mirrors("good")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "expected"), [("mnist", DIGITS), ("fashion-mnist", DIGITS[::-1]), ("cifar10", PHOTOS)]
)
def test_files_are_downloaded_once(server, tmp_path, monkeypatch, capsys, name, expected):
    assert_loaded(load(name), expected)
    monkeypatch.setitem(sys.modules, "pooch", None)
    assert_loaded(load(name), expected)
    assert server.requested == list(SERVED[name])
    assert {path.name for path in (tmp_path / "cache/datasets" / name).iterdir()} == set(SERVED[name])
    assert capsys.readouterr().out == ""


def test_only_a_damaged_cached_file_is_fetched_again(server, tmp_path):
    load("mnist")
    cached = tmp_path / "cache/datasets/mnist" / TEST_IMAGES
    cached.write_bytes(flip(cached.read_bytes(), 100))
    server.requested.clear()
    assert_loaded(load("mnist"), DIGITS)
    assert server.requested == [TEST_IMAGES]
    assert cached.read_bytes() == SERVED["mnist"][TEST_IMAGES]


@pytest.mark.parametrize("behaviour", ["absent", "silent", "altered", "cut"])
def test_the_next_mirror_makes_up_for_a_bad_one(server, behaviour):
    server.use_mirrors(behaviour, "good")
    assert_loaded(load("mnist"), DIGITS)


@pytest.mark.parametrize(
    ("behaviour", "cause"), [("absent", "HTTP 404"), ("silent", "connection failed"), ("altered", "SHA-256")]
)
def test_a_failed_download_gives_its_cause_and_the_ways_round(server, tmp_path, behaviour, cause):
    server.use_mirrors(behaviour)
    with pytest.raises(AdamasError) as caught:
        load("mnist")
    for part in (TRAIN_IMAGES, cause, "--data", "folder=", "mnist-sample"):
        assert part in str(caught.value)
    assert not list((tmp_path / "cache/datasets/mnist").iterdir())


def test_an_unwritable_cache_still_loads_and_leaves_nothing_behind(tmp_path, monkeypatch):
    (tmp_path / "cache").touch()  # A file in the way stops root too, which permissions do not.
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    assert_loaded(load("mnist"), DIGITS)
    assert not list(scratch.iterdir())


def test_with_nowhere_to_write_the_error_names_the_setting(tmp_path, monkeypatch):
    (tmp_path / "cache").touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "cache"))
    with pytest.raises(AdamasError, match="Set ADAMAS_CACHE"):
        load("mnist")


def test_several_loads_share_a_cold_cache():
    with ThreadPoolExecutor(4) as pool:
        for splits in pool.map(load, ["mnist"] * 4):
            assert_loaded(splits, DIGITS)


def test_every_source_lists_the_files_that_its_reader_needs():
    files = {name: tuple(source.checksums) for name, source in PUBLISHED.items()}
    assert files == {"mnist": idx.FILES, "fashion-mnist": idx.FILES, "cifar10": (cifar.ARCHIVE,)}
    assert set(NAMES) == {"mnist-sample", *PUBLISHED}


def test_the_mnist_checksums_are_those_of_the_published_files(shared_data):
    for file, checksum in PUBLISHED["mnist"].checksums.items():
        assert hashlib.sha256((shared_data / "mnist" / file).read_bytes()).hexdigest() == checksum
