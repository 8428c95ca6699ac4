import pytest

from adamas.bench.workloads import WORKLOADS
from benchmarks.scaling import command
from benchmarks.scaling.step_time import Link, Step, Traffic
from benchmarks.scaling.traffic import traffic
from tests.support.jobs import mpiexec


def test_the_model_adds_arithmetic_messages_and_bytes():
    step, link = Step(fixed=1, per_row=0.5), Link(latency=0.25, bandwidth=100)
    assert step.seconds(64, 1, Traffic(2, 0), link) == 1 + 32
    assert step.seconds(64, 8, Traffic(2, 1400), link) == 1 + 4 + 2 * 3 * 0.25 + 14


def test_traffic_is_of_strips_until_the_batch_outgrows_them():
    matrix, others = 9216 * 128, 1_199_882 - 9216 * 128
    strips = 2 * others + 128 * (9216 + 3 * 128)
    small, large = (traffic(WORKLOADS["mnist_cnn"], batch, 2) for batch in (128, 1024))
    assert (small.messages, large.messages) == (5, 2)
    assert small.bytes == pytest.approx(4 * strips / 2, abs=1024)
    assert large.bytes == pytest.approx(4 * (matrix + others), abs=1024)


@pytest.mark.slow
def test_two_ranks_are_measured_and_a_wrong_loss_is_no_result():
    mpiexec(2)  # Only to skip without MPI.
    found = command.measure("higgs_mlp", steps=2, rounds=1)
    assert "64 ranks" in command.report("higgs_mlp", found)[-1]
    found["losses"]["two"] *= 1.1
    with pytest.raises(SystemExit, match="on two ranks"):
        command.report("higgs_mlp", found)
