"""Shards keep no files open, however many there are."""

import gc
import os

import numpy as np
import pytest

import adamas as ad
from adamas.data.shards import folder
from tests.conftest import missing


@pytest.fixture
def few_descriptors():
    if os.name != "posix":
        missing("a limit on open files")
    import resource

    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    in_use = max(map(int, os.listdir("/dev/fd")))  # noqa: PTH208
    resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + 30, before[1]))
    yield in_use + 30
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_more_shards_than_descriptors_are_written_and_read(tmp_path, monkeypatch, few_descriptors):
    monkeypatch.setattr(folder, "SHARD_BYTES", 1)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    numbers = np.arange(2 * few_descriptors)
    shards = ad.data.prepare([(numbers[:, None], numbers)], tmp_path / "shards")
    assert len(list((tmp_path / "shards").iterdir())) > 4 * few_descriptors
    ((x, y),) = shards.batches(len(numbers))
    assert sorted(y) == sorted(x[:, 0]) == numbers.tolist()


def test_rows_outlive_their_shards_and_are_read_only(tmp_path):
    shards = ad.data.prepare([(np.ones((5, 2)), np.arange(5))], tmp_path / "shards")
    _, y = next(shards.batches(5, shuffle=False))
    del shards
    gc.collect()
    assert y.tolist() == [0, 1, 2, 3, 4]
    assert not y.flags.writeable


@pytest.mark.parametrize("name", ["2024-01.bin", "00007-0.bin/notes.txt"])
def test_overwrite_deletes_nothing_that_only_resembles_a_shard(tmp_path, name):
    batches = [(np.ones((5, 2)), np.arange(5))]
    ad.data.prepare(batches, tmp_path / "shards")
    (own := tmp_path / "shards" / name).parent.mkdir(exist_ok=True)
    own.write_text("mine")
    with pytest.raises(ad.AdamasError, match="which is no shard"):
        ad.data.prepare(batches, tmp_path / "shards", overwrite=True)
    assert own.read_text() == "mine"
