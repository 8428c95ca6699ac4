from collections import Counter
from itertools import permutations

import numpy as np
import pytest

from adamas.data.batches import Batch
from adamas.data.shards.shuffling import BufferPool, copy_rows, permutation


@pytest.mark.parametrize("size", [*range(1, 10), 16, 31, 32, 33, 64, 120, 3072])
def test_rows_of_any_size_reach_their_places_and_touch_nothing_else(size):
    random = np.random.default_rng(size)
    source = random.integers(1, 256, (50, size), np.uint8)
    numbers, places = np.array([0, 3, 4, *range(20, 50)]), 1 + 2 * random.permutation(33)
    out, expected = np.zeros((2, 67, size), np.uint8)
    expected[places] = source[numbers]
    copy_rows(source, numbers, out, places)
    assert (out == expected).all()


def test_every_order_is_as_likely():
    random = np.random.default_rng(0)
    counts = Counter(tuple(permutation(4, random)) for _ in range(4800))
    assert counts.keys() == set(permutations(range(4)))
    assert sum((count - 200) ** 2 / 200 for count in counts.values()) < 50  # Chi-squared, at 23 degrees.
    assert sorted(permutation(70_000, random)) == list(range(70_000))


def test_memory_serves_again_only_once_no_view_of_it_is_left():
    pool, layout = BufferPool(), Batch(np.empty((0, 3), np.float32))
    view = pool.empty(100, layout).x[:5, 1]
    address = view.ctypes.data - 4
    assert not np.shares_memory(other := pool.empty(100, layout).x, view)
    del view
    assert pool.empty(90, layout).x.ctypes.data == address != other.ctypes.data
