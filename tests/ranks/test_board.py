"""Sums through the memory that the ranks of one machine share."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from adamas.ranks.board import Board
from tests.support.jobs import job


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_all_get_the_same_sums_of_any_length_one_after_another(count, dtype):
    random, cells = np.random.default_rng(count), np.zeros((count, count, 64), np.uint8)
    sums = [random.normal(size=(count, size)).astype(dtype) for size in random.integers(0, 300, 40)]
    wanted, barrier = [each.sum(0, float) for each in sums], threading.Barrier(count, timeout=60)

    def work(rank):
        for each in sums:
            Board(cells, rank, barrier.wait).add_up(each[rank])

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(work, range(count)))
    for found, total in zip(sums, wanted, strict=True):
        np.testing.assert_allclose(found[0], total, atol=32 * np.finfo(dtype).eps)
        assert (found == found[0]).all()


LARGE_SUM = """
import numpy as np, warnings
from adamas.ranks.world import world
warnings.simplefilter("error")
ranks, ramp = world(), np.arange(3_000_001, dtype=np.float32)
array = ramp * (ranks.rank - 0.5)
array[-1] = 3e38
ranks.start_sum(array)()
assert ranks._board.cells.any()
assert np.array_equal(array, [*1.5 * ramp[:-1], np.inf])
"""


def test_real_ranks_use_it_for_a_sum_that_is_larger_than_it_and_overflows():
    done = job(3, "-c", LARGE_SUM)
    assert done.returncode == 0, done.stderr
