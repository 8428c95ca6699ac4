"""Building, grafting, saving and loading a network take work in proportion to its depth."""

import cProfile

import pytest

import adamas as ad
from adamas import ops

BLOCKS = {
    "dense": lambda h: ad.Dense(2, "relu")(h),
    "residual": lambda h: h + ad.Dense(2)(h),
    "convolution": lambda h: ad.Conv1D(2, 2)(h),
    "normalized by ops": lambda h: h + ad.Dense(2)(h / ops.sqrt(h * h + 1)),
}


def function_calls(block, depth, path):
    """Count the calls, which unlike seconds are the same on every run."""
    with cProfile.Profile() as profile:
        x = ad.Input((None, 2))
        h = ad.Masking(depth)(x)
        for _ in range(depth):
            h = block(h)
        model = ad.Model(x, ad.Dense(1, name="last")(h), device="cpu")
        model.with_head([ad.Dense(1)], after="last").save(path)
        ad.load(path, device="cpu")
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.slow
@pytest.mark.parametrize("name", BLOCKS)
def test_the_work_is_linear_in_the_depth_of_a_masked_network(name, tmp_path):
    _, small, medium, large = (function_calls(BLOCKS[name], n, tmp_path / "m") for n in (1, 10, 30, 50))
    assert large - medium < 1.03 * (medium - small)
