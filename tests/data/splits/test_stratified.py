import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from adamas.data.splits.stratified import hold_out_in_memory, hold_out_streaming

SHARES = st.floats(0.01, 0.99)


def held_by(classes, share, seed=0, chunk=1000):
    classes = np.asarray(classes)
    mask = hold_out_streaming(
        lambda: (classes[i : i + chunk] for i in range(0, len(classes), chunk)), share, seed
    )
    return np.unpackbits(mask, count=len(classes)).astype(bool)


def test_the_choice_is_the_same_in_every_release():
    assert np.flatnonzero(held_by([0] * 20, 0.25)).tolist() == [2, 3, 7, 8, 11]
    assert np.flatnonzero(hold_out_in_memory(20, np.arange(20) % 2, 0.25, 0)).tolist() == [1, 9, 10, 15, 18]


def test_every_row_is_as_likely_to_be_held_out_whatever_its_neighbour():
    held = held_by(np.repeat(np.arange(4000), 10), 0.3).reshape(4000, 10).astype(float)
    together = held.T @ held / 4000
    np.testing.assert_allclose(np.diag(together), 0.3, atol=0.03)
    np.testing.assert_allclose(together[~np.eye(10, dtype=bool)], 0.3 * 2 / 9, atol=0.02)


@pytest.mark.filterwarnings("ignore::adamas.errors.DataWarning")
@settings(max_examples=60)
@given(st.lists(st.integers(0, 6), min_size=8, max_size=200), SHARES, st.integers(1, 50))
def test_each_class_gives_its_share_to_within_a_row_in_chunks_of_any_size(classes, share, chunk):
    held = held_by(classes, share)
    assert (held_by(classes, share, chunk=chunk) == held).all()
    counts, taken = np.bincount(classes), np.bincount(classes, held)
    assert (abs(taken - counts * share) <= 1).all()
    assert (taken < np.maximum(counts, 1)).all()
