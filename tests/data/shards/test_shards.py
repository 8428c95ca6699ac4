import json
import os
import pickle
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import adamas as ad
from adamas import data
from adamas.data.shards.manifest import checksum
from adamas.data.shards.order import EpochOrder
from tests.support import processes
from tests.support.networks import classifier, points
from tests.support.streams import cut, no_thread_outlives_a_call, numbered, small_parts  # noqa: F401

RELEASED = Path(__file__).parents[2] / "formats" / "released"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and resource limits")


@pytest.fixture
def path(tmp_path):
    data.prepare(cut(*points(100)), tmp_path / "shards")
    return tmp_path / "shards"


def concatenated(batches):
    return [np.concatenate(each) for each in zip(*batches, strict=True)]


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@settings(max_examples=30)
@given(st.integers(1, 3000), st.integers(1, 300))
def test_the_windows_hold_every_row_once(rows, row_bytes):
    order = EpochOrder(rows, row_bytes)
    shuffled = [order.shuffled_window(1, 2, window)[0] for window in range(order.shuffled_windows)]
    assert sorted(np.concatenate(shuffled)) == list(range(rows))
    assert [row for n in range(order.ordered_windows) for row in order.ordered_window(n)] == list(range(rows))


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_an_epoch_gives_every_row_once_with_its_own_target_and_weight(tmp_path, size):
    x, y = numbered(601)
    shards = data.prepare(cut(x, y, x[:, 0] / 2), tmp_path / "s")
    assert len(list((tmp_path / "s").glob("*-0.bin"))) > 10
    assert (len(shards), shards.shape, shards.labels, shards.pipeline) == (601, (4,), None, None)
    batches = list(shards.batches(size))
    assert {len(batch[0]) for batch in batches[:-1]} <= {size}
    found = concatenated(batches)
    order = found[0][:, 0].astype(int)
    assert sorted(order) == list(range(601)) != list(order)
    np.testing.assert_equal(found, [x[order], y[order], order / 2])
    np.testing.assert_equal(concatenated(shards.batches(size, shuffle=False)), [x, y, x[:, 0] / 2])
    np.testing.assert_equal(concatenated(pickle.loads(pickle.dumps(shards)).batches(5)), found)
    for other in ({"epoch": 1}, {"seed": 1}):
        assert (concatenated(shards.batches(size, **other))[0] != found[0]).any()


def test_every_window_has_its_share_of_files_that_each_hold_one_class(tmp_path):
    windows = list(data.prepare(cut(*numbered(1200)), tmp_path / "s")._store.shuffled(0, 0))
    assert len(windows) > 20
    for window in windows:
        assert (abs(np.bincount(window.y, minlength=3) / len(window) - 1 / 3) < 0.1).all()


def test_a_kept_folder_of_version_1_opens_whole():
    shards = data.Shards(RELEASED / "shards-v1")
    expected = json.loads((RELEASED / "model-v3.json").read_text())
    np.testing.assert_equal(concatenated(shards.batches(shuffle=False)), [expected["x"], expected["y"]])
    assert shards.labels == shards.pipeline.labels == expected["labels"]
    found = ad.load(RELEASED / "model-v3.safetensors").predict(shards)
    np.testing.assert_allclose(found, expected["predict"], rtol=1e-5)


def test_an_iterable_may_fill_the_same_array_again(tmp_path):
    def refilled(x=np.zeros((5, 1))):  # noqa: B008
        for number in range(9):
            x[:] = number
            yield x, x

    x, _ = concatenated(data.prepare(refilled, tmp_path / "s").batches(shuffle=False))
    assert x[:, 0].tolist() == np.arange(9).repeat(5).tolist()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "no rows"),
        (np.ones((3, 2)), "prepare takes"),
        ([np.ones((3, 2))], "batch 0 is a ndarray"),
        ([(np.ones((3, 2)), np.ones(2))], "same number of rows"),
        ([({}, np.ones(2), np.ones(2))], "an x and a y"),
        ([(np.ones((1, 2)), [1]), (np.ones((1, 3)), [1])], "Batch 1 has"),
        ([([[1.0]], [1]), ([[1.0], [1e300]], [1, 1])], "In batch 1: row 1 of x"),
    ],
)
def test_a_refused_prepare_leaves_the_earlier_shards_and_nothing_else(path, source, message):
    before = contents(path.parent)
    with pytest.raises(ad.AdamasError, match=message):
        data.prepare(source, path, overwrite=True)
    assert contents(path.parent) == before
    assert list(path.parent.iterdir()) == [path]


@posix
@pytest.mark.slow
def test_a_killed_prepare_leaves_nothing_that_opens(path):
    before = contents(path)
    process = processes.start(f"""
        import os, signal
        def batches():
            yield from [networks.points(1000)] * 10
            os.kill(os.getpid(), signal.SIGKILL)
        ad.data.prepare(batches, {str(path)!r}, overwrite=True)
    """)
    process.communicate(timeout=240)
    assert process.returncode == -signal.SIGKILL
    assert contents(path) == before
    (draft,) = set(path.parent.iterdir()) - {path}
    with pytest.raises(ad.AdamasError, match=r"has no shards\.json"):
        data.Shards(draft)


@posix
@pytest.mark.parametrize("rows", [5, 60])
def test_a_full_disk_is_explained_and_keeps_the_earlier_shards(path, rows):
    import resource

    before, limits = contents(path.parent), resource.getrlimit(resource.RLIMIT_FSIZE)
    pipeline = data.Pipeline(target="y").fit(table := {"x": range(rows * 9), "y": [0, 1, 2] * rows * 3})
    model = ad.Sequential([ad.Input((1,)), ad.Dense(3, "softmax")])
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        with pytest.raises(ad.AdamasError, match="Cannot write shards"):
            data.prepare(cut(*points(rows)), path, overwrite=True)
        with pytest.raises(ad.AdamasError, match="Set TMPDIR"):
            model.fit(table, pipeline=pipeline)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(path.parent) == before


def test_overwrite_replaces_shards_and_nothing_else(path, monkeypatch):
    batches, root = cut(*points(7)), path.parent
    with pytest.raises(ad.AdamasError, match="overwrite=True"):
        data.prepare(batches, path)
    assert len(data.prepare(batches, path, overwrite=True)) == 7
    assert list(root.iterdir()) == [path]
    for name in ("shards/notes.txt", "other/shards.json", "bins/00000-0.bin", "file"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("{}")
    (root / "here").mkdir()
    monkeypatch.chdir(root / "here")
    before = contents(root)
    for name in ("shards", "other", "bins", "file", "here", "absent/deep"):
        with pytest.raises(ad.AdamasError, match="Cannot write shards"):
            data.prepare(batches, root / name, overwrite=True)
    assert contents(root) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade Adamas"),
        ({"format": "other"}, "does not describe"),
        ({"rows": []}, "no rows"),
        ({"rows": [10**15]}, "bytes, not"),
        ({"x": 1, "y": 0}, "in turn"),
        ({"arrays": [{"dtype": "object", "shape": []}]}, "no array of 'object'"),
        ({"labels": ["a", "a"]}, "distinct"),
    ],
)
def test_a_newer_or_senseless_manifest_is_refused(path, change, message):
    manifest = json.loads((path / "shards.json").read_text()) | change
    del manifest["checksum"]
    (path / "shards.json").write_text(json.dumps(manifest | {"checksum": checksum(manifest)}))
    with pytest.raises(ad.AdamasError, match=message):
        data.Shards(path)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("00001-0.bin", lambda file: os.truncate(file, 16), r"00001-0\.bin has 16 bytes"),
        ("00001-1.bin", Path.unlink, r"00001-1\.bin"),
        ("shards.json", lambda file: os.truncate(file, 50), "Cannot read the shards"),
        ("shards.json", lambda file: file.write_text(file.read_text().replace("float", "int")), "altered"),
    ],
)
def test_truncated_or_edited_files_are_refused_on_opening(path, name, change, message):
    change(path / name)
    with pytest.raises(ad.AdamasError, match=message):
        data.Shards(path)


@pytest.mark.parametrize("call", ["fit", "evaluate", "predict"])
def test_one_changed_bit_is_found(path, call):
    values = bytearray((path / "00001-0.bin").read_bytes())
    values[8] ^= 1
    (path / "00001-0.bin").write_bytes(values)
    with pytest.raises(ad.AdamasError, match="were altered"):
        getattr(classifier(), call)(path)
