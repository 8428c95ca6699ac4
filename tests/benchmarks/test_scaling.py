import pytest

from benchmarks.scaling import command
from benchmarks.scaling.step_time import Link, Step
from tests.support.jobs import mpiexec


def test_the_model_adds_arithmetic_messages_and_bytes():
    step, link = Step(fixed=1, per_row=0.5, buckets=2, bytes=800), Link(latency=0.25, bandwidth=100)
    assert step.seconds(64, 1, link) == 1 + 32
    assert step.seconds(64, 8, link) == 1 + 4 + 2 * 3 * 0.25 + 14


def test_two_ranks_are_measured_and_a_wrong_loss_is_no_result():
    mpiexec(2)  # Only to skip without MPI.
    found = command.measure("mnist_mlp", steps=2, rounds=1)
    parameters = 784 * 512 + 512 * 512 + 512 * 10 + 1034
    assert 0 <= found["bytes"] - 4 * parameters < 1024
    assert "64 ranks" in command.report("mnist_mlp", found)[-1]
    found["losses"]["two"] *= 1.1
    with pytest.raises(SystemExit, match="on two ranks"):
        command.report("mnist_mlp", found)
