import pytest

from benchmarks import own_step


def test_the_two_loops_do_the_same_training():
    by_fit, by_jit = own_step.epochs("higgs_mlp", 3)
    assert [by_jit(), by_jit()] == pytest.approx([by_fit(), by_fit()], rel=1e-4)
