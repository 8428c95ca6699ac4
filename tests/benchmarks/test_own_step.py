import pytest

from benchmarks import own_step


def test_the_loops_do_the_same_training():
    first, *others = ([loop(), loop()] for loop in own_step.epochs("higgs_mlp", 3).values())
    assert others == [pytest.approx(first, rel=1e-4)] * 2
