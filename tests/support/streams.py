"""Sources of batches, and fixtures that make a few hundred rows span many shards and windows."""

import threading

import numpy as np
import pytest

import adamas as ad


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr("adamas.data.shards.folder.SHARD_BYTES", 1000)
    monkeypatch.setattr("adamas.data.shards.order._BLOCK_BYTES", 64)
    monkeypatch.setattr("adamas.data.shards.order._WINDOW_BYTES", 1000)
    monkeypatch.setattr("adamas.data.shards.order._FEWEST_STRATA", 4)
    monkeypatch.setattr("adamas.training.inputs.iterable_feed._CHUNK_BYTES", 500)
    monkeypatch.setattr("adamas.training.inputs.iterable_feed._SHUFFLED_BYTES", 1500)


@pytest.fixture(autouse=True)
def no_thread_outlives_a_call(monkeypatch):
    """However slow the machine, closing waits for a reader."""
    monkeypatch.setattr("adamas.data.prefetch._SECONDS_TO_STOP", 60)
    before = set(readers())
    yield
    assert set(readers()) <= before


def readers():
    return [thread for thread in threading.enumerate() if thread.name == "adamas-prefetch"]


def cut(*arrays, size=23):
    """Cut arrays into a list of batches. An entry that is a dictionary is cut by its values."""

    def part(array, rows):
        return (
            {name: column[rows] for name, column in array.items()} if isinstance(array, dict) else array[rows]
        )

    starts = range(0, len(arrays[1]), size)
    return [tuple(part(array, slice(at, at + size)) for array in arrays) for at in starts]


def numbered(rows):
    """Return (x, y), where each row of x holds its number, and y has three classes in order."""
    return np.arange(rows, dtype=np.float32)[:, None].repeat(4, 1), np.arange(rows) * 3 // rows


def two_inputs():
    a, b = ad.Input((2,), name="a"), ad.Input((2,), name="b")
    return ad.Model([a, b], ad.Dense(3, "softmax")(ad.Concatenate()([a, b])), seed=0, device="cpu")
